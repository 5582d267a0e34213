"""What the units of Ethos-U85 compute, before the result is scaled."""

from collections.abc import Callable

import numpy as np

from offloadlab.backends.ethos_u.simulator import elementwise, windows
from offloadlab.backends.ethos_u.simulator.commands import Accumulate
from offloadlab.backends.ethos_u.simulator.filters import convolve
from offloadlab.backends.ethos_u.simulator.operations import (
    Computation,
    Elementwise,
    Pooling,
    Product,
    Resize,
    Sampling,
    computed_shape,
)
from offloadlab.base.errors import InputError
from offloadlab.ir import Array

_FRACTION_BITS = 16
"""A resize and an arg-max give their results shifted left by this much."""


def accumulator(operation: Computation) -> Accumulate:
    if isinstance(operation, Pooling):
        return _POOLS[operation.name](operation)
    if isinstance(operation, Elementwise):
        return _elementwise(operation)
    if isinstance(operation, Product):
        return _product(operation)
    assert isinstance(operation, Resize)
    return _resize(operation)


def _product(operation: Product) -> Accumulate:
    largest = windows.largest_centred(operation.ifm) * windows.largest_centred(operation.ifm2)
    exact = np.float32 if largest * operation.ifm.shape[2] < 2**24 else np.float64

    def accumulate(values: Array, weights: Array, rows: slice) -> Array:
        patches = windows.windows(values, operation.ifm.zero_point, operation.window, rows, exact)
        return convolve(patches, windows.centred(weights[0], operation.ifm2.zero_point, exact).T)

    return accumulate


def _load(operation: Pooling) -> Accumulate:
    """Nothing is computed: the accumulators are just given their start."""
    shape = computed_shape(operation)
    return lambda values, _, rows: windows.band(np.broadcast_to(values, shape), operation.ifm, rows)


def _arg_max(operation: Pooling) -> Accumulate:
    """The position of the first maximum along one axis of the window."""
    across = 0 if operation.name == "ARG_MAX_X" else 1
    return windows.reducer(
        operation, lambda patches: patches.max(across).argmax(0) << _FRACTION_BITS, windows.NEVER_LARGEST
    )


_POOLS: dict[str, Callable[[Pooling], Accumulate]] = {
    "MAX_POOL": windows.window_maximum,
    "MIN_POOL": windows.window_minimum,
    "AVERAGE_POOL": windows.window_average,
    "SUM_POOL": windows.window_sum,
    "REDUCE_SUM": windows.depth_sum,
    "LOAD": _load,
    "ARG_MAX_X": _arg_max,
    "ARG_MAX_Y": _arg_max,
}


def _mask(compare: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    """True is all ones."""
    return lambda a, b: -compare(a, b).astype(np.int64)


def _divide(a: Array, b: Array) -> Array:
    if not b.all():
        raise InputError(
            "it divides by zero, and what the hardware does then is not known. Give other inputs."
        )
    return np.asarray(np.abs(a) // np.abs(b) * (np.sign(a) * np.sign(b)))


_UNARY: dict[str, Callable[[Array], Array]] = {
    "ABS": np.abs,
    "CLZ": elementwise.leading_zeros,
    "NOT": np.invert,
}
_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "MUL": np.multiply,
    "ADD": np.add,
    "SUB": np.subtract,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "DIV": _divide,
    "SHL": elementwise.shift_left,
    "EQUAL": _mask(np.equal),
    "NOT_EQUAL": _mask(np.not_equal),
    "GREATER_EQUAL": _mask(np.greater_equal),
    "GREATER": _mask(np.greater),
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "AND_NOT": lambda a, b: a & ~b,
}


def _elementwise(operation: Elementwise) -> Accumulate:
    match operation.name:
        case "LRELU":
            return elementwise.leaky_relu(operation)
        case "SHR":
            return elementwise.rounded_shift_right(operation)
        case "LSR":
            bits = (1 << 8 * min(operation.ifm.dtype.itemsize, 4)) - 1
            return elementwise.binary(operation, lambda a, b: (a & bits) >> (b & 0x3F))
        case name if name in _UNARY:
            return elementwise.unary(operation, _UNARY[name])
        case name:
            return elementwise.binary(operation, _BINARY[name])


def _resize(operation: Resize) -> Accumulate:
    (height, width, _), (rows_in, columns_in, _) = computed_shape(operation), operation.ifm.shape
    nearest, zero_point = operation.name == "NEAREST", operation.ifm.zero_point
    above, below, down = _neighbours(operation.rows, height, rows_in, nearest)
    left, right, across = _neighbours(operation.columns, width, columns_in, nearest)

    def copy(values: Array, _: Array, rows: slice) -> Array:
        return windows.centred(values[above[rows]][:, left], zero_point) << _FRACTION_BITS

    def interpolate(values: Array, _: Array, rows: slice) -> Array:
        upper, lower = (windows.centred(values[side[rows]], zero_point) for side in (above, below))
        between = upper * operation.rows.denominator + (lower - upper) * down[rows, None, None]
        first, second = between.take(left, 1), between.take(right, 1)
        blend = first * operation.columns.denominator + (second - first) * across[:, None]
        return np.asarray(blend << _FRACTION_BITS)

    return copy if nearest else interpolate


def _neighbours(sampling: Sampling, outputs: int, inputs: int, nearest: bool) -> tuple[Array, Array, Array]:
    """For each output on one axis: the input before it, or the nearest; the next; and how far along it is."""
    before, along = np.divmod(np.arange(outputs) * sampling.step + sampling.offset, sampling.denominator)
    if nearest:
        before += 2 * along >= sampling.denominator
    return before.clip(0, inputs - 1), (before + 1).clip(0, inputs - 1), along
