"""The client's end of the pipes to one child process."""

import contextlib
import fcntl
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from typing import IO, Any, Protocol, cast

from offloadlab.base.errors import WorkerError
from offloadlab.workers.child import wire
from offloadlab.workers.child.server import GREETING
from offloadlab.workers.timeouts import Timeout

_OUTPUT_BYTES = 2000
_OUTPUT_LINES = 8
_PIPE_BYTES = 2**20
_EXIT_SECONDS = 2


class Channel(Protocol):
    """The way to a running worker. After any exception from `exchange` it can only be closed."""

    def exchange(self, request: dict[str, Any], timeout: Timeout) -> dict[str, Any]: ...

    def alive(self) -> bool: ...

    def close(self) -> None: ...

    def disown(self) -> None:
        """In a forked copy of the client: let go without disturbing the original's worker."""


class Process:
    """A `Channel` to a command on this machine, which may be ssh."""

    def __init__(self, name: str, command: Sequence[str], cancelled: Callable[[], bool] = bool) -> None:
        self._name = name
        self._cancelled = cancelled
        self._output = b""
        pipe = subprocess.PIPE
        try:
            # A session of its own keeps Ctrl-C, which is meant for the client, away from an idle worker.
            self._child = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, start_new_session=True
            )
        except OSError as error:
            raise WorkerError(f"{name} cannot start: {command[0]}: {error.strerror}.") from error
        self._pipes = cast(list[IO[bytes]], [self._child.stdin, self._child.stdout, self._child.stderr])
        self._requests, self._replies, self._log = (pipe.fileno() for pipe in self._pipes)
        for descriptor in (self._requests, self._replies, self._log):
            os.set_blocking(descriptor, False)
        for descriptor in (self._requests, self._replies):
            # Only Linux has this, and it may refuse. Larger pipes mean fewer context switches.
            with contextlib.suppress(AttributeError, OSError):
                fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def greet(self, first_line: bytes, timeout: Timeout) -> None:
        """Send the worker its source and wait until it listens, or else close it."""
        try:
            self._greet(first_line, timeout)
        except BaseException:
            self.close()
            raise

    def _greet(self, first_line: bytes, timeout: Timeout) -> None:
        deadline = time.monotonic() + timeout.seconds
        seen, chunk = b"", memoryview(bytearray(4096))
        try:
            self._write(memoryview(first_line), deadline)
            while not seen.endswith(GREETING):
                count = self._read_into(chunk, deadline)
                seen = seen[-len(GREETING) :] + chunk[:count].tobytes()
        except TimeoutError:
            raise self._failure(f"did not start within {timeout}") from None
        except (EOFError, BrokenPipeError):
            raise self._failure(f"could not start: it {self._ending()}") from None

    def exchange(self, request: dict[str, Any], timeout: Timeout) -> dict[str, Any]:
        deadline = time.monotonic() + timeout.seconds
        self._output = b""
        try:
            for buffer in wire.encode(request):
                self._write(buffer, deadline)
            reply = wire.decode(lambda buffer: self._read_into(buffer, deadline))
        except TimeoutError:
            raise self._failure(f"gave no answer within {timeout}, and was stopped") from None
        except (EOFError, BrokenPipeError):
            raise self._failure(self._ending()) from None
        if "error" in reply:
            reply["output"] = self.quoted_output()
        return reply

    @property
    def exit_status(self) -> int | None:
        return self._child.poll()

    def alive(self) -> bool:
        return self.exit_status is None

    def close(self) -> None:
        # End of input is the supervisor's cue to stop the server and delete its files.
        self._pipes[0].close()
        try:
            self._child.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()
        finally:
            self.disown()

    def disown(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        self._child.poll()

    def _write(self, buffer: memoryview, deadline: float) -> None:
        while len(buffer):
            try:
                buffer = buffer[os.write(self._requests, buffer) :]
            except BlockingIOError:
                self._wait(self._requests, select.POLLOUT, deadline)

    def _read_into(self, buffer: memoryview, deadline: float) -> int:
        while True:
            try:
                count = os.readv(self._replies, [buffer])
            except BlockingIOError:
                self._wait(self._replies, select.POLLIN, deadline)
                continue
            if not count:
                raise EOFError
            return count

    def _wait(self, descriptor: int, event: int, deadline: float) -> None:
        """Until `descriptor` is ready. Meanwhile drain the worker's output, or it would block on it."""
        events = select.poll()
        events.register(descriptor, event)
        events.register(self._log, select.POLLIN)
        while (left := deadline - time.monotonic()) > 0 and not self._cancelled():
            ready = dict(events.poll(1000 * min(left, 0.5)))
            if self._log in ready and not self._collect_output():
                events.unregister(self._log)
            if descriptor in ready:
                return
        raise TimeoutError

    def _collect_output(self) -> bool:
        """Keep the end of what the worker has printed. False once it can print no more."""
        try:
            printed = os.read(self._log, _PIPE_BYTES)
        except BlockingIOError:
            return True
        self._output = (self._output + printed)[-_OUTPUT_BYTES:]
        return bool(printed)

    def _ending(self) -> str:
        try:
            code = self._child.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return "closed its connection"
        try:
            return f"was killed by {signal.Signals(-code if code < 0 else code - 128).name}"
        except ValueError:
            return f"exited with status {code}"

    def _failure(self, what: str) -> WorkerError:
        return WorkerError(f"{self._name} {what}.{self.quoted_output()}")

    def quoted_output(self) -> str:
        if not self._pipes[2].closed:
            self._collect_output()
        lines = [
            text for line in self._output.decode(errors="replace").splitlines() if (text := legible(line))
        ]
        return "\n  ".join([" Its last output was:", *lines[-_OUTPUT_LINES:]]) if lines else ""


def legible(text: str) -> str:
    """`text` on one line, without the control bytes that some runtimes put in their messages."""
    return " ".join("".join(c for c in text if c.isprintable() or c.isspace()).split())
