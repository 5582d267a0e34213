"""Limits on what a model may ask for, so that a damaged file cannot exhaust the machine."""

import os
from dataclasses import dataclass

from offloadlab.base.errors import InputError, LimitError


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable)
        if not text:
            return self.default
        try:
            return int(float(text))
        except (ValueError, OverflowError):
            raise InputError(f"{self.variable} must be a number of {self.unit}, not {text!r}.") from None

    def check(self, amount: int, what: str) -> None:
        if amount > self.value:
            raise LimitError(
                f"{what} has {amount:,} {self.unit}, above the limit of {self.value:,}. "
                f"If that is intended, raise the limit with the environment variable {self.variable}."
            )


FILE_BYTES = Limit("OFFLOADLAB_MAX_FILE_BYTES", 4 * 2**30, "bytes")
OPERATORS = Limit("OFFLOADLAB_MAX_OPERATORS", 1_000_000, "operators")
ITERATIONS = Limit("OFFLOADLAB_MAX_ITERATIONS", 20_000, "iterations")
TENSOR_BYTES = Limit("OFFLOADLAB_MAX_TENSOR_BYTES", 2 * 2**30, "bytes")
