"""A worker's main program: a server that answers requests, and a supervisor that cleans up after it.

They are two processes because a runtime stuck in native code cannot notice that its client has gone.
"""

from __future__ import annotations

import contextlib
import os
import resource
import select
import shutil
import signal
import sys
import tempfile
import traceback
import types
from typing import Any, BinaryIO, NoReturn

# What precedes this on standard output is not ours: a login script's chatter, say.
GREETING = b"\0offloadlab worker\0"


def main(wire_source: str, program_source: str) -> NoReturn:
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    scratch = os.path.join(tempfile.gettempdir(), f"offloadlab-{os.urandom(8).hex()}")  # noqa: PTH118
    server_gone, server_alive = os.pipe()
    server = os.fork()
    if server:
        os.close(server_alive)
        _supervise(server, server_gone, scratch)
    try:
        _die_with_supervisor()
        _serve(wire_source, program_source, scratch)
    except (EOFError, BrokenPipeError):
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _supervise(server: int, server_gone: int, scratch: str) -> NoReturn:
    """Wait until the server ends or the client hangs up; then leave nothing, and exit as a shell would."""
    client = os.getppid()
    events = select.poll()
    events.register(0, select.POLLHUP | getattr(select, "POLLRDHUP", 0))
    events.register(server_gone, select.POLLIN)
    # A fork of the client may hold our input open after the client has died.
    while not events.poll(1000) and os.getppid() == client:
        pass
    os.kill(server, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(server, 0)[1])
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(128 - code if code < 0 else code)


def _die_with_supervisor() -> None:
    if sys.platform == "linux":
        import ctypes

        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


def _serve(wire_source: str, program_source: str, scratch: str) -> None:
    requests, replies = _take_standard_streams()
    wire = _module("wire", wire_source)
    replies.write(GREETING)
    replies.flush()
    tempfile.tempdir = os.environ["TMPDIR"] = scratch
    objects: dict[int, Any] = {}
    while True:
        request = wire.decode(requests.readinto)  # type: ignore[attr-defined]
        for number in request["release"]:
            objects.pop(number, None)
        # The folder exists only during a request, so an idle worker has nothing to leave behind.
        os.mkdir(scratch, 0o700)  # noqa: PTH102
        try:
            if not objects:
                objects[0] = _module("program", program_source)
            reply = wire.encode({"result": _carry_out(request, objects)})
        except (Exception, SystemExit) as error:
            reply = wire.encode({"error": type(error).__name__, "reason": str(error)})
        shutil.rmtree(scratch, ignore_errors=True)
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        replies.writelines(reply)
        replies.flush()
        del request, reply


def _carry_out(request: dict[str, Any], objects: dict[int, Any]) -> Any:
    """Call a method of a kept object. Object 0 is the program, whose methods are its functions."""
    result = getattr(objects[request["object"]], request["method"])(**request["arguments"])
    if request["keep"] is None:
        return result
    objects[request["keep"]] = result
    return None


def _take_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Move the protocol to private descriptors, so that no library can read from it or print into it."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def _module(name: str, source: str) -> types.ModuleType:
    module = sys.modules[f"offloadlab_{name}"] = types.ModuleType(f"offloadlab_{name}")
    exec(compile(source, f"<{name}>", "exec"), vars(module))
    return module
