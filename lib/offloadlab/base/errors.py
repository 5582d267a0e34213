"""The errors a user can mend. Each message names the cause and, where there is one, the remedy."""

import traceback
from itertools import takewhile
from pathlib import Path


class Error(Exception):
    """Base of every error that offloadlab raises on purpose."""


class ModelError(Error):
    """A model file or a built graph is invalid, or cannot be expressed in the format asked for."""


class InputError(Error):
    """Input data, an argument or a settings file is wrong, or does not fit the model."""

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows: the caller's line and the message, which our own frames would only bury."""
        package = Path(__file__).parents[1]
        frames = traceback.extract_tb(self.__traceback__)
        callers = list(takewhile(lambda frame: not Path(frame.filename).is_relative_to(package), frames))
        places = [f"At line {frame.lineno}: {frame.line}" for frame in callers[-1:]]
        return [*places, f"{type(self).__name__}: {self}"]


class LimitError(Error):
    """A model is larger than one of the adjustable limits."""


class UnsupportedError(Error):
    """The request is valid, but nothing here can carry it out."""


class TargetError(Error):
    """A target is unknown, is misconfigured, or refuses to compile a region."""


class WorkerError(Error):
    """A runtime in a child process or on a device failed, died, hung or could not be reached."""


class SetupError(Error):
    """Something that has to be installed is missing."""


def message_of(error: BaseException) -> str:
    """Ours are written to be read alone. Any other needs its type."""
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def is_timeout(error: BaseException | None) -> bool:
    """Whether something hung. That is not tried piece by piece, since each try could take as long."""
    return error is not None and (isinstance(error, TimeoutError) or is_timeout(error.__context__))
