"""A private copy of Debian's arm64 Arm Compute Library, Arm NN and Python, in the user's cache."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from offloadlab.base.errors import SetupError
from offloadlab.base.files import cache_dir

Report = Callable[[str], None]

_PACKAGES = ("python3-pyarmnn", "?name(^libarmnn-cpuacc-backend)")
_SYSTEM_PYTHON = "/usr/bin/python3"
_SYSTEM_PYARMNN = Path("/usr/lib/python3/dist-packages/pyarmnn")
_QEMU = "qemu-aarch64"
_GET_QEMU = "Install it with `sudo apt-get install qemu-user`."

# Stands in for `python`. Unpacking makes no alternatives links, hence blas and lapack on the path.
_LAUNCHER = f"""#!/bin/sh
root=$(cd "${{0%/*}}/root" && pwd) || exit
lib=$root/usr/lib/aarch64-linux-gnu
base=$root/lib/aarch64-linux-gnu
[ -e "$base/ld-linux-aarch64.so.1" ] || base=$lib
for backends in "$lib"/armnn[0-9]*; do export OFFLOADLAB_ARMNN_BACKENDS="$backends"; done
unset LD_PRELOAD
set -- "$base/ld-linux-aarch64.so.1" --library-path "$base:$lib:$lib/blas:$lib/lapack" \\
    "$root/usr/bin/python3" -I "$@"
[ "$(uname -m)" = aarch64 ] && exec "$@"
export OFFLOADLAB_EMULATED=1
exec {_QEMU} -cpu cortex-a72 "$@"
"""

# The system's hooks would act on the system's own apt folders.
_APT_SETTINGS = """#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Architectures;
APT::Architecture "arm64";
APT::Architectures { "arm64"; };
Acquire::Languages "none";
Acquire::Retries "2";
Acquire::http::Timeout "30";
"""


def home() -> Path:
    return cache_dir() / "acl"


def interpreter() -> str:
    """A Python on this machine that has PyArmNN. Without one, the error says how to get it."""
    if (home() / "python").exists():
        _require_processor()
        return str(home() / "python")
    if _is_arm() and _SYSTEM_PYARMNN.exists():
        return _SYSTEM_PYTHON
    raise SetupError("The Arm Compute Library is not set up. Run `offloadlab setup acl`.")


def install(report: Report, check: Callable[[Path], None]) -> None:
    """Make `home()` hold a copy whose launcher passes `check`. Other processes see all of it or nothing."""
    import filelock

    _require_processor()
    if {":", ";", '"'} & set(str(home())):
        raise SetupError(f'Libraries cannot load from a path with : ; or ". Set OFFLOADLAB_CACHE: {home()}')
    try:
        cache_dir().mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(cache_dir() / "acl.lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            report("Waiting for another set-up to finish")
            lock.acquire()
        try:
            _install_alone(report, check)
        finally:
            lock.release()
    except OSError as error:
        raise SetupError(
            f"Cannot set up in {cache_dir()}: {error.strerror or error}. OFFLOADLAB_CACHE moves it."
        ) from error


def _install_alone(report: Report, check: Callable[[Path], None]) -> None:
    # Downloads stay in `work` until the end, so that a run that was interrupted is resumed.
    work = cache_dir() / "acl.partial"
    if not _works(report, check):
        _require_apt()
        draft = work / "draft"
        _unpack(_download(work / "apt", report), draft, report)
        report("Checking that it runs")
        check(draft / "python")
        if home().exists():
            shutil.rmtree(work / "damaged", ignore_errors=True)
            home().rename(work / "damaged")
        draft.rename(home())
    shutil.rmtree(work, ignore_errors=True)


def _works(report: Report, check: Callable[[Path], None]) -> bool:
    if not home().exists():
        return False
    report(f"Checking the copy in {home()}")
    try:
        check(home() / "python")
    except SetupError as error:
        report(f"{error}\nReplacing it")
        return False
    return True


def _download(state: Path, report: Report) -> list[Path]:
    """Run apt with the system's sources and keys, but with its own empty state: no root is needed."""
    for folder in ("lists/partial", "archives/partial"):
        (state / folder).mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    (state / "apt.conf").write_text(_APT_SETTINGS)
    apt = ["apt-get", "-q", "-y", "-c", str(state / "apt.conf")]
    for option, path in (("State", state), ("State::status", state / "status"), ("Cache", state)):
        apt += ["-o", f"Dir::{option}={path}"]

    report("Reading the lists of arm64 packages")
    # An unrelated source may fail or lack arm64. That only matters if the download then fails.
    _, complaints = _run([*apt, "update"], report)
    report("Downloading the packages (about 30 MB)")
    succeeded, more = _run(
        [*apt, "install", "--download-only", "--no-install-recommends", *_PACKAGES], report
    )
    if not succeeded:
        raise SetupError(
            "apt could not download Arm NN for arm64. That needs the network and Debian's sources; "
            "run `offloadlab setup acl` again to resume. apt said:\n  "
            + "\n  ".join(complaints[-3:] + more[-4:])
        )
    # A resumed download can hold an older version of a package as well.
    _run([*apt, "autoclean"], report)
    return sorted((state / "archives").glob("*.deb"))


def _unpack(packages: list[Path], draft: Path, report: Report) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    (draft / "root").mkdir(parents=True)
    report(f"Unpacking {len(packages)} packages")
    for number, package in enumerate(packages, 1):
        report(f"  {number}/{len(packages)} {package.name.partition('_')[0]}")
        succeeded, complaints = _run(["dpkg-deb", "-x", str(package), str(draft / "root")], report)
        if not succeeded:
            package.unlink()
            raise SetupError(
                f"Cannot unpack {package.name}: {' '.join(complaints[-2:])}. "
                "Check that 200 MB are free, and run `offloadlab setup acl` again."
            )
    (draft / "python").write_text(_LAUNCHER)
    (draft / "python").chmod(0o755)


def _run(command: list[str], report: Report) -> tuple[bool, list[str]]:
    """Whether the command succeeded, and its warnings and errors. Downloads are reported as they begin."""
    complaints = []
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        env={**os.environ, "LC_ALL": "C"},
    ) as process:
        try:
            for line in process.stdout or ():
                if line.startswith("Get:"):
                    report(f"  {line.split(maxsplit=2)[-1].strip()}")
                elif line.startswith(("E:", "W:", "dpkg-deb", "tar:")) and "unsandboxed" not in line:
                    complaints.append(line.strip())
        except BaseException:
            process.terminate()
            raise
    return process.returncode == 0, complaints


def _is_arm() -> bool:
    return sys.platform == "linux" and platform.machine() == "aarch64"


def _require_processor() -> None:
    if sys.platform != "linux":
        raise SetupError(
            "The Arm Compute Library runs on Linux only. Use a Debian container or a remote device."
        )
    if not _is_arm() and not shutil.which(_QEMU):
        raise SetupError(f"The Arm Compute Library needs {_QEMU} on this processor. {_GET_QEMU}")


def _require_apt() -> None:
    for tool in ("apt-get", "dpkg-deb"):
        if not shutil.which(tool):
            raise SetupError(
                f"The Arm Compute Library comes from Debian's packages, and {tool} is not here. "
                "Run `offloadlab setup acl` on Debian or in a Debian container, or use a remote device."
            )
