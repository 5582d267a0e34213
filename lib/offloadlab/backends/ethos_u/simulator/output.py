"""The output stage after scaling: the zero point, the clamp, and a table or a curve."""

from collections.abc import Callable
from functools import cache, lru_cache, partial

import numpy as np

from offloadlab.backends.ethos_u.simulator.memory import Memory
from offloadlab.backends.ethos_u.simulator.operations import OutputStage, Table
from offloadlab.ir import Array

Finish = Callable[[Array, Array], None]
"""Overwrites scaled int64 values, and puts what is to be stored into the second array."""

CURVES = ("tanh", "sigmoid")


def finisher(stage: OutputStage, dtype: np.dtype, memory: Memory) -> Finish:
    table, clamp = stage.table, _clamp(stage.zero_point, stage.low, stage.high)
    if table is None:
        return clamp
    if table.entries is None:
        entries = _built_in()
    else:
        # A view, since a DMA fills the table only when the stream runs.
        entries = memory.span(table.entries).view(dtype if table.function == "lookup" else "<i2")
    if table.function in CURVES:
        return lambda values, result: clamp(_curve(table.function, entries, values), result)
    return partial(_look_up, table, entries, clamp)


def is_rectified(stage: OutputStage) -> bool:
    """Whether every scaled value below zero gives what zero does."""
    curved = stage.table is not None and stage.table.function in CURVES
    return stage.low is not None and stage.low >= stage.zero_point and not curved


@lru_cache(maxsize=1024)
def _clamp(zero_point: int, low: int | None, high: int | None) -> Finish:
    bounds = [] if low is None or high is None else [np.array(end - zero_point) for end in (low, high)]
    in_type = cache(lambda dtype: np.array(zero_point).astype(dtype))

    def clamp(values: Array, result: Array) -> None:
        if bounds:
            values.clip(bounds[0], bounds[1], out=values)
        # Both steps keep only the low bits, so the zero point can be added last, in the narrow type.
        result[...] = values
        if zero_point:
            result += in_type(result.dtype)

    return clamp


def _look_up(table: Table, entries: Array, clamp: Finish, values: Array, result: Array) -> None:
    clamp(values, values)
    values -= table.lowest
    # A value that was not clamped wraps around here, as it would on being stored.
    if table.function == "lookup":
        result[...] = entries.take(values & 255)
    else:
        base, slope = _segments(entries, values >> 7 & 511)
        exact = (base << 7) + slope * (values & 127)
        result[...] = exact if result.itemsize == 4 else (exact + 64 >> 7).clip(-32768, 32767)


def _segments(entries: Array, numbers: Array) -> tuple[Array, Array]:
    """A 16-bit table is 512 segments of a line, each a base and a slope."""
    bases, slopes = entries.reshape(512, 2).T.astype(np.int64)
    return bases.take(numbers), slopes.take(numbers)


def _curve(function: str, entries: Array, values: Array) -> Array:
    """Tanh or sigmoid of values in units of 1/12288, which are wider than 16 bits."""
    bits = 8 if function == "tanh" else 9
    reach = (255 << bits) - 1
    values = values.clip(-reach, reach)
    base, slope = _segments(entries, (values >> bits) + 256)
    height = (base << bits) + slope * (values & (1 << bits) - 1) - (values < 0)
    return np.asarray(height + 128 >> 8 if function == "tanh" else height + 2**24 + 512 >> 10)


@cache
def _built_in() -> Array:
    """The table inside a U55 or U65. Arm does not publish it, so this is inferred: it is TFLite's.

    Both curves use it, since tanh(x) = 2 sigmoid(2x) - 1. Each knot is 65536 × sigmoid(i / 24), raised by
    half the error of interpolating about it, and the last is saturated.
    """
    exact = 65536 / (1 + np.exp(-np.arange(-1, 510) / 48))
    sag = exact[1::2] - (exact[:-1:2] + exact[2::2]) / 2
    upper = np.append(np.floor(exact[1::2] + sag / 2 + 0.5), [65535, 65535]) - 32768
    knots = np.concatenate([-upper[:0:-1], upper])
    return np.stack([knots[:-1], np.diff(knots)], axis=1).astype(np.int16)
