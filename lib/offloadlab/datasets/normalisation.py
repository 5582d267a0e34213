"""The mean and standard deviation that a user states for a model's input."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from offloadlab.base.errors import InputError
from offloadlab.base.words import listing
from offloadlab.datasets import images
from offloadlab.ir import Array, Value


@dataclass(frozen=True)
class Normalisation:
    mean: Array
    std: Array

    @staticmethod
    def of(mean: Any, std: Any) -> Normalisation:
        given = (0 if mean is None else mean, 1 if std is None else std)
        try:
            shift, spread = (np.array(x, np.float32) for x in given)
        except (TypeError, ValueError):
            raise InputError(f"mean and std must be numbers, not {given[0]!r} and {given[1]!r}.") from None
        if not (np.isfinite(shift).all() and np.isfinite(spread).all() and (spread > 0).all()):
            raise InputError(f"mean must be finite and std positive, not {given[0]!r} and {given[1]!r}.")
        return Normalisation(shift.ravel(), spread.ravel())

    def apply(self, array: Array, value: Value, layout: str | None) -> Array:
        if array.dtype.kind not in "biuf":
            return array
        if lengths := {len(self.mean), len(self.std)} - {1}:
            axis = -3 if images.layout_of(value, layout) == "NCHW" else -1
            if lengths != {value.shape[axis]}:
                found = listing(sorted(lengths))
                raise InputError(
                    f"{value!r} needs 1 or {value.shape[axis]} values of mean and std, not {found}."
                )
            shape = (-1,) + (1,) * (-1 - axis)
            return (array.astype(np.float32) - self.mean.reshape(shape)) / self.std.reshape(shape)
        return np.asarray((array.astype(np.float32) - self.mean[0]) / self.std[0])

    def __str__(self) -> str:
        mean, std = ("/".join(f"{number:g}" for number in numbers) for numbers in (self.mean, self.std))
        return f"mean {mean}, std {std}"
