import functools
import hashlib
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.corpus import MODELS, download
from tests.support.needs import corpus


@pytest.fixture
def served(tmp_path, monkeypatch):
    """One model on a loopback server."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "published.tflite").write_bytes(b"weights")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/published.tflite"
        yield {"model.tflite": {"url": url, "sha256": hashlib.sha256(b"weights").hexdigest()}}
        server.shutdown()


def test_a_model_is_downloaded_once_and_a_damaged_copy_again(served, tmp_path):
    (path,) = download(served, tmp_path / "corpus")
    assert (path.name, path.read_bytes()) == ("model.tflite", b"weights")
    path.write_bytes(b"wei")
    assert download(served, tmp_path / "corpus")[0].read_bytes() == b"weights"
    (tmp_path / "published.tflite").unlink()
    assert download(served, tmp_path / "corpus") == [path]


def test_a_download_with_another_checksum_is_not_kept(served, tmp_path):
    (tmp_path / "published.tflite").write_bytes(b"other weights")
    with pytest.raises(ValueError, match="SHA256"):
        download(served, tmp_path / "corpus")
    assert not list((tmp_path / "corpus").iterdir())


@pytest.mark.parametrize("name", MODELS)
def test_the_checksums_are_those_of_the_models_that_the_tests_read(name):
    assert hashlib.sha256(corpus(name).read_bytes()).hexdigest() == MODELS[name]["sha256"]
