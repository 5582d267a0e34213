"""Real servers on loopback, for the devices that are not local."""

import contextlib
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

from offloadlab.workers.device import Device
from offloadlab.workers.worker import stop_all
from tests.support.needs import need


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


@contextlib.contextmanager
def sshd(folder):
    """A `remote` device: OpenSSH's server with throwaway keys. Its logins print a line, as many do."""
    program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    need(program and shutil.which("ssh"), "OpenSSH's server and client are not installed")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    port, log = free_port(), folder / "log"
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "ssh_config").write_text(
        f"IdentityFile {folder}/user\nIdentitiesOnly yes\nIdentityAgent none\n"
        f"UserKnownHostsFile {folder}/known_hosts\nKexAlgorithms curve25519-sha256\n"
    )
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"PidFile none\nStrictModes no\nPasswordAuthentication no\nUsePAM no\nSetEnv HOME={folder}\n"
        'ForceCommand echo Welcome; eval "$SSH_ORIGINAL_COMMAND"\n'
    )
    log.touch()
    with subprocess.Popen([program, "-D", "-f", folder / "sshd_config", "-E", log]) as server:
        try:
            eventually(lambda: "listening" in log.read_text() or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            yield Device("remote", "127.0.0.1", port, ssh_config=str(folder / "ssh_config"))
        finally:
            stop_all()
            server.terminate()


@contextlib.contextmanager
def cluster():
    """A `tracker` device: a Dask scheduler and one worker process with the key "board"."""
    from distributed import LocalCluster

    loopback = "127.0.0.1:0"
    with LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        resources={"board": 1},
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": loopback},
    ) as running:
        try:
            yield Device("tracker", "127.0.0.1", running.scheduler.port, device_key="board")
        finally:
            stop_all()
