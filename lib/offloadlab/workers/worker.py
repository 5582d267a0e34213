"""Calling a program in a child process that is started on demand, and again after it has died."""

import atexit
import itertools
import os
import threading
import weakref
from collections import deque
from typing import Any

from offloadlab.base.errors import SetupError, WorkerError
from offloadlab.workers import ssh
from offloadlab.workers.device import Device
from offloadlab.workers.process import Channel, Process, legible
from offloadlab.workers.program import BOOTSTRAP, Program
from offloadlab.workers.timeouts import call_timeout

_PROGRAM = 0


class RefusalError(WorkerError):
    """The runtime raised an exception, and lives on. `reason` is its own message."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class Worker:
    """One program on one device. Calls from several threads take turns.

    Arguments and results are JSON values with NumPy arrays and bytes anywhere inside.
    """

    def __init__(self, program: Program, device: Device) -> None:
        self._program = program
        self._device = device
        self._lock = threading.RLock()
        self._channel: Channel | None = None
        self._numbers = itertools.count(_PROGRAM + 1)
        self._created: set[int] = set()
        # Finalizers run at any moment, even inside a request, so they only queue for the next one.
        self._garbage: deque[int] = deque()

    def call(self, function: str, /, **arguments: Any) -> Any:
        """The result of one of the program's functions."""
        with self._lock:
            self._ensure_running()
            return self._request(_PROGRAM, function, arguments)

    def create(self, constructor: str, /, **arguments: Any) -> "Handle":
        """Call one of the program's classes, and keep the instance in the worker."""
        with self._lock:
            handle = Handle(self, next(self._numbers), constructor, arguments)
            weakref.finalize(handle, self._garbage.append, handle.number)
            self._ensure_created(handle)
            return handle

    def stop(self) -> None:
        """End the process. The next call starts another."""
        channel, self._channel, self._created = self._channel, None, set()
        if channel is not None:
            channel.close()

    def _call_method(self, handle: "Handle", method: str, arguments: dict[str, Any]) -> Any:
        with self._lock:
            self._ensure_created(handle)
            return self._request(handle.number, method, arguments)

    def _ensure_running(self) -> None:
        if self._channel is None or not self._channel.alive():
            self.stop()
            self._channel = _launch(self._program, self._device)

    def _ensure_created(self, handle: "Handle") -> None:
        self._ensure_running()
        if handle.number not in self._created:
            self._request(_PROGRAM, handle.constructor, handle.arguments, keep=handle.number)
            self._created.add(handle.number)

    def _request(self, number: int, method: str, arguments: dict[str, Any], keep: int | None = None) -> Any:
        assert self._channel is not None
        timeout = call_timeout()
        release = [self._garbage.popleft() for _ in range(len(self._garbage))]
        self._created.difference_update(release)
        request = {
            "object": number,
            "method": method,
            "arguments": arguments,
            "keep": keep,
            "release": release,
        }
        try:
            reply = self._channel.exchange(request, timeout)
        except BaseException:
            # After Ctrl-C too: half a message may be in the pipes, and the runtime may be stuck.
            self.stop()
            raise
        if "error" not in reply:
            return reply["result"]
        name, reason = self._device.label(self._program.name), legible(reply["reason"]) or reply["error"]
        if reply["error"] in ("ImportError", "ModuleNotFoundError"):
            self.stop()
            raise SetupError(f"{name} is not usable: {reason}. {self._program.remedy}")
        if reply["error"] == "MemoryError":
            reason = f"it ran out of memory ({reason}). Free some, or bind smaller shapes"
        raise RefusalError(f"{name} failed: {reason.rstrip('.')}.{reply['output']}", reason)

    def _disown(self) -> None:
        if self._channel is not None:
            self._channel.disown()
        self._lock, self._channel, self._created = threading.RLock(), None, set()


class Handle:
    """An object in a worker. It is made anew after a restart, and released when the handle is collected."""

    def __init__(self, worker: Worker, number: int, constructor: str, arguments: dict[str, Any]) -> None:
        self._worker = worker
        self.number = number
        self.constructor = constructor
        self.arguments = arguments

    def call(self, method: str, /, **arguments: Any) -> Any:
        return self._worker._call_method(self, method, arguments)


def _launch(program: Program, device: Device) -> Channel:
    if device.connection_type == "remote":
        return ssh.launch(program, device)
    if device.connection_type == "tracker":
        from offloadlab.workers.tracker import Tracked

        return Tracked(program, device)
    timeout = call_timeout()
    process = Process(program.name, [program.interpreter(), "-c", BOOTSTRAP])
    process.greet(program.first_line(), timeout)
    return process


_workers: dict[tuple[Program, Device], Worker] = {}


def worker(program: Program, device: Device | None = None) -> Worker:
    """The one worker that runs `program` on `device`, by default this machine."""
    place = Device.resolve(device)
    return _workers.get((program, place)) or _workers.setdefault((program, place), Worker(program, place))


@atexit.register
def stop_all() -> None:
    for each in list(_workers.values()):
        each.stop()


def _disown_all() -> None:
    for each in _workers.values():
        each._disown()


os.register_at_fork(after_in_child=_disown_all)
