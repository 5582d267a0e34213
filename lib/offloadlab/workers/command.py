"""Running somebody else's program once, with a time limit, and leaving none of its processes behind."""

import contextlib
import os
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from offloadlab.workers.process import legible

_CHUNK_BYTES = 4096
_LINES = 12


@dataclass(frozen=True)
class Ending:
    problem: str
    """What went wrong, as the end of a sentence about the program. Empty if it exited with 0."""
    output: str
    """The end of what it printed, on both streams."""
    timed_out: bool = False

    @property
    def quoted_output(self) -> str:
        lines = [text for line in self.output.splitlines() if (text := legible(line))]
        return "\n  ".join(["Its last output was:", *lines[-_LINES:]]) if lines else "It printed nothing."


def run_command(words: Sequence[str], seconds: float) -> Ending:
    try:
        child = subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        return Ending(f"cannot start ({error.strerror})", "")
    assert child.stdout is not None
    # A program that is stuck in a loop may print without end, so only the last of it is kept.
    tail: deque[bytes] = deque(maxlen=64)
    chunks = iter(partial(os.read, child.stdout.fileno(), _CHUNK_BYTES), b"")
    reader = threading.Thread(target=tail.extend, args=(chunks,), daemon=True)
    reader.start()
    try:
        status = child.wait(seconds)
    except subprocess.TimeoutExpired:
        status = None
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
        reader.join(1)
        if not reader.is_alive():
            child.stdout.close()
    output = b"".join(tail.copy())[-_CHUNK_BYTES:].decode(errors="replace")
    if status is None:
        return Ending(f"did not finish within the timeout of {seconds:g} s, and was stopped", output, True)
    if status < 0:
        return Ending(f"was killed by signal {-status} ({signal.strsignal(-status)})", output)
    return Ending(f"exited with status {status}" if status else "", output)
