"""Starting a program on a device."""

import math
import shlex
import shutil
from collections.abc import Callable

from offloadlab.base.errors import SetupError, WorkerError
from offloadlab.workers.device import Device
from offloadlab.workers.process import Channel, Process
from offloadlab.workers.program import BOOTSTRAP, Program
from offloadlab.workers.timeouts import call_timeout, connect_timeout

_NO_INTERPRETER = "offloadlab: no interpreter has"


def launch(program: Program, device: Device) -> Channel:
    name = device.label(program.name)
    if device.connection_type == "remote":
        return _over_ssh(name, program, device)
    return start(name, [program.interpreters()[0], "-c", BOOTSTRAP], program.first_line())


def start(name: str, command: list[str], first_line: bytes, cancelled: Callable[[], bool] = bool) -> Process:
    timeout = call_timeout()
    process = Process(name, command, cancelled)
    try:
        process.greet(first_line, timeout)
    except BaseException:
        process.close()
        raise
    return process


def _over_ssh(name: str, program: Program, device: Device) -> Process:
    raise NotImplementedError
