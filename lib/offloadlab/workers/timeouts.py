"""How long to wait for a worker."""

import math
import os
from dataclasses import dataclass

from offloadlab.base.errors import InputError


@dataclass(frozen=True)
class Timeout:
    variable: str
    seconds: float

    def __str__(self) -> str:
        return f"the time limit of {self.seconds:g} s (the environment variable {self.variable} changes it)"


def call_timeout() -> Timeout:
    """For a worker to start, and for each answer."""
    return _from_environment("OFFLOADLAB_WORKER_TIMEOUT", 300)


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
