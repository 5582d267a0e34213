"""The part of an operand that a band of the result needs, and the patches that a kernel slides over."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from offloadlab.backends.ethos_u.simulator.commands import Accumulate
from offloadlab.backends.ethos_u.simulator.operations import Operand, Pooling, Window, computed_shape
from offloadlab.ir import Array

NEVER_LARGEST = -(2**61)
"""Stands for padding where a maximum is taken."""


def centred(values: Array, zero_point: int, dtype: DTypeLike = np.int64) -> Array:
    """A contiguous copy, less the zero point."""
    copy = values.astype(dtype, order="C")
    if zero_point:
        copy -= zero_point
    return copy


def band(values: Array, operand: Operand, rows: slice) -> Array:
    """Those rows, centred, unless the operand has just one to broadcast."""
    return centred(values[rows] if len(values) > 1 else values, operand.zero_point)


def largest_centred(operand: Operand) -> int:
    return (1 << 8 * operand.dtype.itemsize - (operand.dtype.kind == "i")) + abs(operand.zero_point)


def windows(
    values: Array, zero_point: int, window: Window, rows: slice, dtype: DTypeLike = np.int64, fill: int = 0
) -> Array:
    """For those rows of the result, centred values by tap row, tap column, row, column and channel."""
    (tap_y, tap_x), (step_y, step_x) = window.dilation, window.strides
    span_y, span_x = (window.taps[0] - 1) * tap_y + 1, (window.taps[1] - 1) * tap_x + 1
    first, end = rows.start * step_y, (rows.stop - 1) * step_y + span_y
    if window.upscale or any(window.padding):
        covered = _padded(values, zero_point, window, first, end, dtype, fill)
    else:
        covered = centred(values[first:end], zero_point, dtype)
    row, column, channel = covered.strides
    shape = (*window.taps, rows.stop - rows.start, (window.extent[1] - span_x) // step_x + 1, values.shape[2])
    strides = (row * tap_y, column * tap_x, row * step_y, column * step_x, channel)
    return np.ndarray(shape, dtype, covered, 0, strides)


def _padded(
    values: Array, zero_point: int, window: Window, first: int, end: int, dtype: DTypeLike, fill: int
) -> Array:
    """Rows `first` to `end` of the input, once it is upscaled and padded."""
    (top, left, bottom, right), (height, width) = window.padding, window.extent
    padded = np.full((end - first, width, values.shape[2]), fill, dtype)
    start, stop = max(first - top, 0), min(end, height - bottom) - top
    if start >= stop:
        return padded
    inside = padded[start + top - first : stop + top - first, left : width - right]
    if window.upscale == "zeros":
        inside, given = inside[start % 2 :: 2, ::2], values[(start + 1) // 2 : (stop + 1) // 2]
    elif window.upscale == "nearest":
        given = values[np.arange(start, stop) // 2].repeat(2, 1)[:, : inside.shape[1]]
    else:
        given = values[start:stop]
    inside[...] = given
    if zero_point:
        inside -= zero_point
    return padded


def reducer(operation: Pooling, reduce: Callable[[Array], Array], fill: int = 0) -> Accumulate:
    """`reduce` is given what `windows` gives, with `fill` for padding."""
    zero_point, window = operation.ifm.zero_point, operation.window
    return lambda values, _, rows: reduce(windows(values, zero_point, window, rows, fill=fill))


def window_sum(operation: Pooling) -> Accumulate:
    if operation.window.taps == (1, 1):
        # By far the commonest: it copies, requantizes and looks up.
        return reducer(operation, lambda patches: patches[0, 0])
    return reducer(operation, lambda patches: patches.sum(axis=(0, 1)))


def depth_sum(operation: Pooling) -> Accumulate:
    depth = computed_shape(operation)[2]
    return reducer(operation, lambda patches: patches.sum(axis=(0, 1, 4))[..., None].repeat(depth, 2))


def window_maximum(operation: Pooling) -> Accumulate:
    return reducer(operation, lambda patches: patches.max(axis=(0, 1)), NEVER_LARGEST)


def window_minimum(operation: Pooling) -> Accumulate:
    return reducer(operation, lambda patches: patches.min(axis=(0, 1)), -NEVER_LARGEST)


def window_average(operation: Pooling) -> Accumulate:
    """Divides by the number of taps that are not padding, and takes halves away from zero."""
    total, ones = window_sum(operation), np.broadcast_to(1, (*operation.ifm.shape[:2], 1))

    def average(values: Array, unused: Array, rows: slice) -> Array:
        sums = total(values, unused, rows)
        counts = np.maximum(windows(ones, 0, operation.window, rows).sum(axis=(0, 1)), 1)
        return np.asarray(np.sign(sums) * ((np.abs(sums) + counts // 2) // counts))

    return average
