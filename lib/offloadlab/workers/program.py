"""What a worker runs, and the text that starts it in a bare Python interpreter."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

CHILD = Path(__file__).with_name("child")

# The argument of `python -c`. It drops the working folder from the import path, where a user's
# random.py would shadow the real one, and runs the first line of its input.
BOOTSTRAP = "import sys; sys.path[:] = filter(None, sys.path); exec(sys.stdin.buffer.readline())"


def _this_python() -> str:
    return sys.executable


@dataclass(frozen=True)
class Program:
    """A self-contained source file whose functions and classes a `Worker` calls."""

    name: str
    """The runtime's name in messages, such as "LiteRT"."""
    source: Path
    module: str
    """The package that the source imports. An interpreter that has it can run the program."""
    remedy: str
    """What to do where that package is missing, as a sentence."""
    interpreter: Callable[[], str] = _this_python
    """Finds that interpreter on the machine where it is called."""
    remote_interpreters: tuple[str, ...] = ("python3",)
    """Those to try over ssh, best first. Relative paths start at the home folder."""

    def first_line(self) -> bytes:
        """The line that `BOOTSTRAP` runs."""
        server, wire, program = (
            path.read_text(encoding="utf-8") for path in (CHILD / "server.py", CHILD / "wire.py", self.source)
        )
        return f"exec({server!a}); main({wire!a}, {program!a})\n".encode()
