"""Starting a program on a `remote` device, with the system's ssh and the user's own keys and settings."""

import contextlib
import math
import shlex
import shutil

from offloadlab.base.errors import SetupError, WorkerError
from offloadlab.base.words import listing
from offloadlab.workers.device import Device
from offloadlab.workers.process import Process
from offloadlab.workers.program import BOOTSTRAP, Program
from offloadlab.workers.timeouts import Timeout, call_timeout, connect_timeout

_SSH_FAILED = 255
_NO_INTERPRETER = 127


def launch(program: Program, device: Device) -> Process:
    name, interpreters = device.label(program.name), _interpreters(program, device)
    to_connect, to_start = connect_timeout(), call_timeout()
    process = Process(name, [*_ssh(device, to_connect), _remote_command(interpreters, program.module)])
    try:
        process.greet(program.first_line(), to_start)
    except WorkerError:
        if process.exit_status == _SSH_FAILED:
            raise WorkerError(
                f"Cannot reach {name}: ssh must log in without a prompt, within {to_connect}."
                f"{process.quoted_output()}"
            ) from None
        if process.exit_status == _NO_INTERPRETER:
            raise SetupError(
                f"Cannot start {name}: found no Python with {program.module} "
                f"(tried {listing(interpreters)}). "
                f'{program.remedy} The device\'s key "python" names another interpreter.'
            ) from None
        raise
    return process


def _interpreters(program: Program, device: Device) -> list[str]:
    if device.python:
        return [device.python.removeprefix("~/")]
    interpreters = list(program.remote_interpreters)
    # The one used here is there too when the machines share a file system.
    with contextlib.suppress(SetupError):
        interpreters.append(program.interpreter())
    return interpreters


def _ssh(device: Device, timeout: Timeout) -> list[str]:
    if not shutil.which("ssh"):
        raise SetupError("A remote device needs the program ssh. Install OpenSSH's client (openssh-client).")
    seconds = math.ceil(timeout.seconds)
    command = ["ssh", "-T"]
    # A host's own RemoteCommand, such as one that starts tmux, would make ssh refuse ours.
    command += ["-o", "RemoteCommand=none"]
    for option in ("BatchMode=yes", f"ConnectTimeout={seconds}", f"ServerAliveInterval={seconds}"):
        command += ["-o", option]
    if device.ssh_config:
        command += ["-F", device.ssh_config]
    if device.port is not None:
        command += ["-p", str(device.port)]
    return [*command, "--", device.host]


def _remote_command(interpreters: list[str], module: str) -> str:
    """Run the first of `interpreters` that has `module`. The login shell may be any, so it only calls sh."""
    probe = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
    script = (
        f'for python; do "$python" -c {shlex.quote(probe)} </dev/null >/dev/null 2>&1 '
        f'&& exec "$python" -c {shlex.quote(BOOTSTRAP)}; done; exit {_NO_INTERPRETER}'
    )
    return "exec " + shlex.join(["sh", "-c", script, "sh", *interpreters])
