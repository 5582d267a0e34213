"""Tensor types: a static shape, an element type and, for quantized tensors, what the integers mean."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from offloadlab.base.docstrings import public
from offloadlab.base.errors import ModelError


@public
@dataclass(frozen=True, slots=True)
class Quant:
    """Quantization parameters: real = scale × (stored - zero point), per tensor or per channel.

    Attributes:
        scales: One scale for the tensor, or one for each channel.
        zero_points: As many zero points as there are scales.
        axis: The axis of the channels, or None for one scale.
        per_channel: Whether there are several scales.
        scale: The only scale. Reading it is an error if there are several.
        zero_point: The zero point. Reading it is an error if the channels have different ones.
    """

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None
    unrounded: tuple[float, ...] = field(default=(), compare=False, repr=False)
    """The scales as the builder was given them, so that a product of two is rounded only once."""

    @staticmethod
    def of(scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None) -> Quant:
        """Checked and normalised: scales are rounded to float32, as every file format stores them."""
        try:
            given, zero_points = np.broadcast_arrays(
                np.asarray(scale, np.float64).ravel(), np.asarray(zero_point, np.float64).ravel()
            )
        except (TypeError, ValueError):
            raise ModelError(
                "scale and zero_point must be numbers, or lists of numbers of one length."
            ) from None
        with np.errstate(over="ignore"):
            scales = given.astype(np.float32)
        usable = np.isfinite(scales) & (scales > 0)
        if not scales.size or not usable.all():
            found = scales[~usable][0] if scales.size else "empty"
            raise ModelError(f"A quantization scale must be positive and finite, not {found}.")
        if not np.isfinite(zero_points).all() or (zero_points != np.round(zero_points)).any():
            raise ModelError(f"A zero point must be a whole number, not {zero_point!r}.")
        if scales.size > 1 and axis is None:
            raise ModelError(f"{scales.size} scales need the axis that they run along: pass axis=.")
        integers = tuple(map(int, zero_points.tolist()))
        unrounded = () if (given == scales).all() else tuple(given.tolist())
        return Quant(tuple(scales.tolist()), integers, axis if scales.size > 1 else None, unrounded)

    @property
    def per_channel(self) -> bool:
        return len(self.scales) > 1

    @property
    def scale(self) -> float:
        if self.per_channel:
            raise ModelError(f"One scale is needed here, but the tensor has {len(self.scales)}.")
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        if self.per_channel and len(set(self.zero_points)) > 1:
            raise ModelError("One zero point is needed here, but the tensor's channels have different ones.")
        return self.zero_points[0]

    def arrays(self, rank: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Scales and zero points, shaped to broadcast against a tensor of that rank."""
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        scales, zero_points = np.array(self.scales, np.float32), np.array(self.zero_points, np.int64)
        return scales.reshape(shape), zero_points.reshape(shape)

    def __str__(self) -> str:
        if self.per_channel:
            return f"{len(self.scales)} scales on axis {self.axis}"
        return f"scale {self.scale:.6g}, zero point {self.zero_point}"


@public
@dataclass(frozen=True, slots=True)
class TensorType:
    """A tensor's static shape, element type and quantization.

    Attributes:
        shape: The size of each axis.
        dtype: NumPy's name for the element type, such as "int8".
        quant: The scales and zero points, or None.
        rank: The number of axes.
        size: The number of elements.
        nbytes: The size in bytes.

    Methods:
        real: Dequantize an array of this type.
    """

    shape: tuple[int, ...]
    dtype: str
    quant: Quant | None = None

    def __post_init__(self) -> None:
        if self.shape and min(self.shape) < 0:
            raise ModelError(f"Shape {self.shape} has a negative size; shapes are static here.")
        if self.quant is not None and self.quant.per_channel:
            axis, channels = self.quant.axis, len(self.quant.scales)
            if axis is None or not 0 <= axis < self.rank or self.shape[axis] != channels:
                raise ModelError(f"{channels} scales do not fit axis {axis} of shape {self.shape}.")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def is_integer(self) -> bool:
        return self.dtype.startswith(("int", "uint"))

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def zero_point(self) -> int:
        """The stored value that stands for zero, with or without quantization."""
        return self.quant.zero_point if self.quant else 0

    def real(self, stored: NDArray[Any]) -> NDArray[np.float64]:
        """Dequantize an array of this type.

        Args:
            stored: The values as the tensor stores them.

        Returns:
            The real numbers that they stand for, in float64.
        """
        if self.quant is None:
            return stored.astype(np.float64)
        scales, zero_points = self.quant.arrays(self.rank)
        return (stored.astype(np.float64) - zero_points) * scales

    @property
    def brief(self) -> str:
        """Such as "int8[1×8×8×3]"."""
        return f"{self.dtype}[{'×'.join(map(str, self.shape))}]"

    def __str__(self) -> str:
        return f"{self.brief} ({self.quant})" if self.quant else self.brief
