"""The frame of an elementwise operation, which centres and scales its operands, and the common functions."""

from collections.abc import Callable

import numpy as np

from offloadlab.backends.ethos_u.simulator.commands import Accumulate
from offloadlab.backends.ethos_u.simulator.operations import Elementwise, Operand, Scale
from offloadlab.backends.ethos_u.simulator.rounding import by_scale, shift_right
from offloadlab.backends.ethos_u.simulator.windows import band, largest_centred
from offloadlab.ir import Array


def unary(operation: Elementwise, function: Callable[[Array], Array]) -> Accumulate:
    operand = _scaled(operation.ifm, operation.operand_scales[0])
    return lambda values, _, rows: function(operand(values, rows))


def binary(operation: Elementwise, function: Callable[[Array, Array], Array]) -> Accumulate:
    assert operation.ifm2 is not None
    scales = operation.operand_scales[:: -1 if operation.swapped else 1]
    first, second = _scaled(operation.ifm, scales[0]), _scaled(operation.ifm2, scales[1])
    if operation.swapped:
        return lambda a, b, rows: function(second(b, rows), first(a, rows))
    return lambda a, b, rows: function(first(a, rows), second(b, rows))


def leaky_relu(operation: Elementwise) -> Accumulate:
    positive, negative = map(by_scale, operation.operand_scales)

    def accumulate(values: Array, _: Array, rows: slice) -> Array:
        x = band(values, operation.ifm, rows)
        return np.asarray(positive(np.maximum(x, 0)) + negative(np.minimum(x, 0)))

    return accumulate


def rounded_shift_right(operation: Elementwise) -> Accumulate:
    return binary(operation, lambda a, b: shift_right(a, b & 0x3F, operation.output.scale.rounding))


def shift_left(a: Array, b: Array) -> Array:
    return np.asarray(a << (b & 0x1F))


def leading_zeros(values: Array) -> Array:
    """Of 32 bits."""
    return np.asarray(32 - np.frexp(values & 0xFFFF_FFFF)[1], np.int64)


def _scaled(operand: Operand, scale: Scale) -> Callable[[Array, slice], Array]:
    rescale = by_scale(scale, largest_centred(operand))
    return lambda values, rows: rescale(band(values, operand, rows))
