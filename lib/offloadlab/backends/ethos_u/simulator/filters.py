"""Convolution with decoded weights, in floating point that is wide enough to be exact."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from offloadlab.backends.ethos_u.simulator.operations import StreamError
from offloadlab.base.arrays import widened
from offloadlab.ir import Array

SUB_KERNEL = 8
"""Weight streams cut a kernel into parts that span at most this many rows and columns."""


class Filter(NamedTuple):
    weights: Array
    """Height × width × inputs × outputs, in the narrowest type that holds every partial sum."""
    largest_sum: int

    @staticmethod
    def of(kernel: Array, largest_input: int, repeats: int) -> "Filter":
        """`repeats` lays a depthwise kernel out for that many neighbouring columns at once."""
        largest_sum = int(np.abs(kernel).sum(axis=(1, 2, 3), dtype=np.int64).max()) * largest_input
        exact = np.float32 if largest_sum < 2**24 else np.float64
        return Filter(np.tile(kernel.transpose(1, 2, 3, 0), repeats).astype(exact, order="C"), largest_sum)


def convolve(patches: Array, weights: Array) -> Array:
    """`patches` is what `windows` gives."""
    _, _, height, width, _ = patches.shape
    rows = patches.transpose(2, 3, 0, 1, 4).reshape(height * width, -1)
    return widened(rows @ weights.reshape(rows.shape[1], -1)).reshape(height, width, -1)


def convolve_depthwise(patches: Array, weights: Array) -> Array:
    runs = patches.reshape(*patches.shape[:3], -1, weights.shape[3])
    sums = np.einsum("ijyxc,ijc->yxc", runs, weights[:, :, 0])
    return widened(sums).reshape(patches.shape[2:])


def misfit(values: int, shape: Sequence[int]) -> StreamError:
    return StreamError(
        f"its weight stream of {values:,} values does not fit a {'×'.join(map(str, shape))} kernel."
    )


def records(stream: bytes, record: np.dtype, channels: int) -> Array:
    """The first entries of a scale stream."""
    if len(stream) < channels * record.itemsize:
        raise StreamError(f"its scale stream has {len(stream)} bytes, too few for {channels} channels.")
    return np.frombuffer(stream, record, channels)


def steps(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
