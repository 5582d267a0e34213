"""How long to wait for a worker."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from offloadlab.base.errors import InputError

_is_impatient = ContextVar("is_impatient", default=False)


@dataclass(frozen=True)
class Timeout:
    variable: str
    seconds: float

    def __str__(self) -> str:
        return f"the time limit of {self.seconds:g} s (the environment variable {self.variable} changes it)"


def call_timeout() -> Timeout:
    """For a worker to start, and for each answer."""
    limit = _from_environment("OFFLOADLAB_WORKER_TIMEOUT", 300)
    short = min(limit.seconds, max(20, limit.seconds / 15))
    return replace(limit, seconds=short) if _is_impatient.get() else limit


@contextmanager
def impatiently() -> Iterator[None]:
    """A shorter wait, for small experiments of our own that are better dropped than waited for."""
    token = _is_impatient.set(True)
    try:
        yield
    finally:
        _is_impatient.reset(token)


def connect_timeout() -> Timeout:
    """For a device or a scheduler to answer at all."""
    return _from_environment("OFFLOADLAB_CONNECT_TIMEOUT", 10)


def _from_environment(variable: str, default: float) -> Timeout:
    text = os.environ.get(variable)
    try:
        seconds = float(text or default)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise InputError(f"{variable} must be a positive number of seconds, not {text!r}.")
    return Timeout(variable, seconds)
