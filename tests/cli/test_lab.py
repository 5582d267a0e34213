import os
import re
import subprocess
import sys
from urllib.parse import urlsplit

import psutil

from offloadlab.cli import main
from tests.support.browser import browser, page, watch  # noqa: F401
from tests.support.views import until


def listening(pid):
    return [c.laddr.ip for c in psutil.Process(pid).net_connections() if c.status == psutil.CONN_LISTEN]


def test_lab_opens_the_start_page_on_loopback_and_its_links_work(tmp_path, page):  # noqa: F811
    homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = os.environ | {name: str(tmp_path / name) for name in homes}
    command = [
        sys.executable,
        "-m",
        "offloadlab",
        "lab",
        str(tmp_path / "work"),
        "--no-browser",
        "--port",
        "0",
    ]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[0] for line in server.stderr if (found := re.search(r"http://127\S+", line)))
            assert "token=" in address
            assert until(lambda: listening(server.pid)) == ["127.0.0.1"]
            traffic = watch(page)
            page.set_default_timeout(120_000)
            page.goto(address)
            page.get_by_role("link", name="Will my model run on this accelerator").click()
            page.get_by_role("tab", name="01_check.ipynb").wait_for()
            assert "extension:announcements" in page.locator("#jupyter-config-data").text_content()
            assert {urlsplit(request).hostname for request in traffic.requests} == {"127.0.0.1"}
        finally:
            server.terminate()


def test_a_file_in_place_of_the_folder_is_bad_input(tmp_path, capsys):
    (tmp_path / "model.tflite").touch()
    assert main(["lab", str(tmp_path / "model.tflite")]) == 2
    assert "it is a file" in capsys.readouterr().err
