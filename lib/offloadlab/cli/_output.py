"""What the commands print cannot steer the terminal, and a failure to write it is an error like any other."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from offloadlab.base.errors import InputError
from offloadlab.base.words import one_line


class ReaderGoneError(InputError):
    """The program that read standard output, such as `head`, has ended."""


class Output:
    """A standard stream, with control characters written as escapes. Python gives None for a closed one."""

    def __init__(self, stream: TextIO | None, arguments: Sequence[str]) -> None:
        self._stream = stream
        # A line break stays one, unless it lies in a name that the user gave.
        names = (name for argument in arguments for name in re.split("[/=]", argument))
        self._broken_names = [name for name in names if "\n" in name and name.strip()]

    def write(self, text: str) -> int:
        shown = text
        for name in self._broken_names:
            shown = shown.replace(name, one_line(name))
        shown = "\n".join(map(one_line, shown.split("\n")))
        if self._stream:
            encoding = self._stream.encoding or "utf-8"
            with self._writing(self._stream):
                self._stream.write(shown.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        if self._stream:
            with self._writing(self._stream):
                self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _writing(self, stream: TextIO) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # Python would fail again, with a traceback, when it flushes at exit.
            with suppress(OSError), Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
            kind = ReaderGoneError if isinstance(error, BrokenPipeError) else InputError
            raise kind(f"Cannot write to standard output: {error.strerror or error}.") from error
