"""The set-up's bookkeeping, with an apt-get that hands out one tiny package instead of downloading."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from offloadlab.backends.acl import armnn, installation
from offloadlab.base.errors import SetupError, WorkerError
from offloadlab.workers.worker import stop_all
from tests.support.needs import need

APT_GET = """#!/bin/sh
for word; do case $word in Dir::Cache=*) cache=${word#*=};; install) install=1;; esac; done
[ "$install" ] || exit 0
here=${0%/*}
echo download >> "$here/log"
if [ -e "$here/offline" ]; then echo "E: Failed to fetch tiny"; exit 100; fi
echo "Get:1 mirror tiny [1 kB]"
cp "$here/tiny.deb" "$cache/archives/"
"""


@pytest.fixture
def tools(tmp_path, monkeypatch):
    need(shutil.which("dpkg-deb") and shutil.which("qemu-aarch64"), "dpkg-deb or qemu-user is not installed")
    tools, package = tmp_path / "tools", tmp_path / "package"
    tools.mkdir()
    (package / "DEBIAN").mkdir(parents=True)
    (package / "DEBIAN/control").write_text("Package: tiny\nVersion: 1\nArchitecture: all\n")
    (package / "library").touch()
    subprocess.run(
        ["dpkg-deb", "--nocheck", "-b", package, tools / "tiny.deb"], check=True, capture_output=True
    )
    (tools / "apt-get").write_text(APT_GET)
    (tools / "apt-get").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    monkeypatch.setenv("OFFLOADLAB_CACHE", str(tmp_path / "my cache"))
    return tools


def has_library(launcher):
    if not (launcher.parent / "root/library").exists():
        raise SetupError("The library is gone.")


def install(check=has_library):
    lines = []
    installation.install(lines.append, check)
    return lines


def assert_not_set_up():
    with pytest.raises(SetupError, match="offloadlab setup acl"):
        installation.interpreter()


def test_it_reports_progress_and_leaves_only_the_library(tools):
    assert {"  tiny [1 kB]", "  1/1 tiny.deb"} <= set(install())
    assert installation.interpreter() == str(installation.home() / "python")
    assert {path.name for path in installation.home().parent.iterdir()} <= {"acl", "acl.lock"}


def test_runs_at_once_download_once(tools):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(install, [has_library] * 3))
    assert (tools / "log").read_text() == "download\n"


def test_an_interrupted_run_is_invisible_and_the_next_finishes(tools):
    def interrupt(launcher):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        install(interrupt)
    assert_not_set_up()
    install()
    assert (installation.home() / "root/library").exists()


def test_a_damaged_copy_is_replaced(tools):
    install()
    (installation.home() / "root/library").unlink()
    stop_all()
    with pytest.raises(WorkerError, match="replaces a damaged copy"):
        armnn.library()
    install()
    assert (installation.home() / "root/library").exists()


def test_a_copy_that_does_not_run_is_not_kept(tools):
    with pytest.raises(SetupError, match="does not run"):
        armnn.set_up(print)
    assert_not_set_up()


def test_a_failed_download_quotes_apt(tools):
    (tools / "offline").touch()
    with pytest.raises(SetupError, match=r"(?s)network.*Failed to fetch tiny"):
        install()


def test_a_package_that_is_cut_short_is_named(tools):
    (tools / "tiny.deb").write_bytes((tools / "tiny.deb").read_bytes()[:100])
    with pytest.raises(SetupError, match=r"Cannot unpack tiny\.deb"):
        install()


@pytest.mark.parametrize(("machine", "message"), [("x86_64", "install qemu-user"), ("aarch64", "dpkg-deb")])
def test_missing_tools_are_named_and_arm_needs_no_emulator(tools, monkeypatch, machine, message):
    monkeypatch.setenv("PATH", str(tools))
    monkeypatch.setattr("platform.machine", lambda: machine)
    with pytest.raises(SetupError, match=message):
        install()
