import json
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from offloadlab.base.errors import InputError, SetupError, WorkerError
from offloadlab.workers import litert
from offloadlab.workers.device import Device

SETTINGS = {
    "connection_type": "remote",
    "host": "pi@board",
    "port": 2222,
    "target": "llvm -mtriple=aarch64-linux-gnu -mattr=+neon",
    "device_key": "",
    "cross_compile": "g++",
}


@pytest.fixture
def load(tmp_path):
    def write_and_load(content):
        content = json.dumps(content).encode() if isinstance(content, dict) else content
        (tmp_path / "device.json").write_bytes(content)
        return Device.load(tmp_path / "device.json")

    return write_and_load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("port", [2222, "2222", " 2222 ", 2222.0])
def test_a_file_is_read_however_it_was_saved(load, encoding, port):
    text = json.dumps({**SETTINGS, "port": port}, indent=2).replace("\n", "\r\n")
    assert load(text.encode(encoding)) == Device(**SETTINGS)


def test_keys_may_be_left_out_or_null(load):
    assert load({}) == load({"device_key": None}) == Device()


def test_harmless_oddities_are_accepted(load):
    odd = {**SETTINGS, "connection_type": " Remote", "target": "llvm\n\t-mattr=+neon", "_comment": ["lab 2"]}
    assert load(odd) == Device(**{**SETTINGS, "target": odd["target"]})


def test_ssh_config_is_found_beside_the_file(load, tmp_path):
    assert load({**SETTINGS, "ssh_config": "lab.conf"}).ssh_config == str(tmp_path / "lab.conf")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b'{"host": "a",\n"port" 22}', "not JSON .line 2"),
        (b'{"host": "\xe9"}', "Save it as UTF-8"),
        (b"[]", "one JSON object"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"port": 1, "port": 2}', "'port' is given twice"),
        ({"conection_type": "remote"}, "Did you mean 'connection_type'"),
        ({"host": "board"}, "no connection_type"),
        ({"connection_type": "rpc"}, "'local', 'remote' or 'tracker', not 'rpc'"),
        ({"connection_type": "tracker"}, "needs device_key"),
        ({**SETTINGS, "host": 7}, "host must be one line of text"),
        ({**SETTINGS, "host": "board:22"}, "port has a key of its own"),
        *[({**SETTINGS, "port": port}, "1 to 65535") for port in (0, -1, 65536, 22.5, True, "ssh", [22])],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_says_what_is_wrong(load, content, message):
    with pytest.raises(InputError, match=f"device.json: .*{message}"):
        load(content)


def test_a_missing_file_does_not_mean_local(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        Device.load(tmp_path / "absent.json")


def test_a_path_is_not_a_device():
    with pytest.raises(InputError, match=r"ol\.Device\.load"):
        litert.version("test_config.json")


@pytest.mark.parametrize(
    "host", ["-V", "-oProxyCommand=true", "a;b", "$(true)", "`true`", "a b", "pi@-V", ""]
)
def test_a_host_that_is_no_name_never_reaches_ssh(host):
    with pytest.raises(InputError, match="host must be a name or an address"):
        Device("remote", host)


def test_the_interpreters_name_stays_text(remote, tmp_path):
    with pytest.raises(SetupError, match=r"no Python with ai_edge_litert.*pip install"):
        litert.version(replace(remote, python=f"x'; touch {tmp_path}/a; $(touch {tmp_path}/b)"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["remote", "tracker"])
@pytest.mark.parametrize("listening", [False, True], ids=["refusing", "silent"])
def test_an_unreachable_device_is_an_error(kind, listening, request, monkeypatch):
    device = request.getfixturevalue(kind)
    monkeypatch.setenv("OFFLOADLAB_CONNECT_TIMEOUT", "0.5")
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listening:
            server.listen()
        port = server.getsockname()[1]
        with pytest.raises(WorkerError, match=rf"Cannot reach LiteRT .*port {port}.* 0\.5 s"):
            litert.version(replace(device, port=port))


def test_a_hosts_remote_command_is_not_in_the_way(remote, tmp_path):
    (tmp_path / "config").write_text(
        Path(remote.ssh_config).read_text() + "RemoteCommand exit 3\nRequestTTY force\n"
    )
    assert litert.version(replace(remote, ssh_config=str(tmp_path / "config"))) == litert.version()


def test_a_refused_login_quotes_ssh(remote):
    with pytest.raises(WorkerError, match="Permission denied"):
        litert.version(replace(remote, host="no-such-user@127.0.0.1"))


def test_an_unknown_device_key_lists_the_known_ones(tracker):
    with pytest.raises(WorkerError, match=r"'phone'.*known: 'board'"):
        litert.version(replace(tracker, device_key="phone"))
