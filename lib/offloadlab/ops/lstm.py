"""The fused LSTM, without peepholes, projection or layer normalization.

Its inputs are the data, four input weights, four recurrent weights and four biases, each in the order input,
forget, cell and output gate, and then the hidden state and the cell state. Its outputs are the hidden state
of every time step, and both states after the last.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.ir import Array, Node, TensorType, Value
from offloadlab.ops import gemmlowp
from offloadlab.ops.activation_tables import int16_curve
from offloadlab.ops.arithmetic import FLOAT32_RATIOS, Arithmetic, double_rounding, short_multiplier
from offloadlab.ops.kernel_steps import Transform, dtype_range, quant_of
from offloadlab.ops.registry import Kernel, Op, no_kernel, register
from offloadlab.ops.traits import Trait

Step = Callable[[Array, Array, Array], tuple[Array, Array]]
"""From one time step's data, hidden state and cell state, to the next two states."""

WEIGHTS, RECURRENT, BIASES, HIDDEN, CELL = slice(1, 5), slice(5, 9), slice(9, 13), 13, 14
_GATE_POWER = -12
"""An integer gate's sum has the scale 2^-12. Its activation has 2^-15."""
_INT16 = dtype_range("int16")


def _infer(node: Node) -> list[TensorType]:
    x, operands = node.input(0), node.operands
    if x.type.rank != 3 or len(operands) != 15 or operands[1].type.rank != 2:
        raise ModelError(
            "An LSTM takes data with three axes, eight weight matrices, four biases and two states."
        )
    units, batch = operands[1].shape[0], x.shape[node.attrs["time_major"]]
    wanted = [(units, x.shape[2])] * 4 + [(units, units)] * 4 + [(units,)] * 4
    if [value.shape for value in operands[1:HIDDEN]] != wanted:
        raise ModelError(f"Its weights and biases do not all fit {units} units and data of shape {x.shape}.")
    hidden, cell = operands[HIDDEN].type, operands[CELL].type
    if not hidden.size == cell.size == batch * units:
        raise ModelError(f"Its state has shape {hidden.shape}, which is not for a batch of {batch}.")
    return [TensorType((*x.shape[:2], units), hidden.dtype, hidden.quant), hidden, cell]


def _prepare(node: Node, arithmetic: Arithmetic) -> Kernel:
    if any(value.data is None for value in node.operands[1:HIDDEN]):
        raise no_kernel(node, "weights that are not constants")
    step = _float_step(node) if node.input(0).type.is_float else _integer_step(node, arithmetic)
    time, units = int(not node.attrs["time_major"]), node.output.shape[2]

    def kernel(x: Array, *operands: Array) -> list[Array]:
        hidden, cell = (state.reshape(-1, units) for state in operands[-2:])
        steps = np.empty(node.output.shape, node.output.dtype)
        for data, result in zip(np.moveaxis(x, time, 0), np.moveaxis(steps, time, 0), strict=True):
            hidden, cell = step(data, hidden, cell)
            result[...] = hidden
        return [steps, hidden, cell]

    return kernel


def _joined(values: Sequence[Value]) -> Array:
    """The four gates' constants as one, with the units of all gates on the last axis."""
    return np.concatenate([np.asarray(value.data) for value in values]).T


def _float_step(node: Node) -> Step:
    weights, recurrent, bias = (_joined(node.operands[part]) for part in (WEIGHTS, RECURRENT, BIASES))
    limit = node.attrs["cell_clip"] if node.attrs["cell_clip"] > 0 else math.inf

    def sigmoid(x: Array) -> Array:
        return np.asarray(1 / (1 + np.exp(-x)))

    def step(x: Array, hidden: Array, cell: Array) -> tuple[Array, Array]:
        admit, forget, candidate, emit = np.split(x @ weights + bias + hidden @ recurrent, 4, axis=1)
        cell = (sigmoid(forget) * cell + sigmoid(admit) * np.tanh(candidate)).clip(-limit, limit)
        return sigmoid(emit) * np.tanh(cell), cell

    return step


def _integer_step(node: Node, arithmetic: Arithmetic) -> Step:
    """Only TFLite defines it, so every arithmetic but LiteRT's follows TFLite Micro."""
    x, operands, by_series = node.input(0), node.operands, arithmetic.lstm_by_series
    hidden, cell_scale = operands[HIDDEN], quant_of(node, operands[CELL]).scale
    power = round(math.log2(cell_scale))
    # LiteRT has no 16-bit LSTM of this kind, and no tanh for a cell beyond ±64.
    by_series = by_series and x.dtype == "int8" and -15 <= power <= -9
    ratio = (FLOAT32_RATIOS if by_series else arithmetic).product_ratio
    from_data = _gate_sums(node, x, operands[WEIGHTS], _joined(operands[BIASES]), ratio)
    from_hidden = _gate_sums(node, hidden, operands[RECURRENT], 0, ratio)
    sigmoid, tanh, cell_tanh = (
        _table(function, at, by_series)
        for function, at in (("sigmoid", _GATE_POWER), ("tanh", _GATE_POWER), ("tanh", power))
    )
    gate_scale = np.array(2.0**-15, np.float32)
    to_hidden = ratio(gate_scale, gate_scale, quant_of(node, hidden).scale)
    kept, added, emitted = (
        (_shifted(15), _shifted(30 + power), double_rounding(to_hidden))
        if by_series
        else (double_rounding(2.0**-15), double_rounding(2.0**-30 / cell_scale), double_rounding(to_hidden))
    )
    clip = int(min(node.attrs["cell_clip"] / cell_scale, _INT16[1]))
    cell_range = (-clip, clip) if node.attrs["cell_clip"] > 0 else _INT16

    def step(data: Array, before: Array, cell: Array) -> tuple[Array, Array]:
        second = from_hidden(before)
        sums = from_data(data).clip(*_INT16) + (second if by_series else second.clip(*_INT16))
        admit, forget, candidate, emit = np.split(sums.clip(*_INT16), 4, axis=1)
        new = added(sigmoid(admit) * tanh(candidate)).clip(*_INT16)
        cell = (kept(sigmoid(forget) * cell) + new).clip(*cell_range)
        after = emitted(sigmoid(emit) * cell_tanh(cell)) + hidden.type.zero_point
        return after.clip(*dtype_range(hidden.dtype)), cell

    return step


def _gate_sums(
    node: Node, x: Value, weights: Sequence[Value], bias: Array | int, ratio: Callable[..., Array]
) -> Transform:
    """The four gates' dense layers on `x`, rescaled but not yet saturated."""
    scales = np.array([quant_of(node, w).scale for w in weights], np.float32).repeat(weights[0].shape[0])
    ratios = ratio(scales, np.float32(quant_of(node, x).scale), 2.0**_GATE_POWER)
    rounding = short_multiplier if x.dtype == "int16" else double_rounding
    rescale, matrix = (
        rounding(ratios),
        _joined(weights).astype(np.float64),
    )
    return lambda data: rescale(((data - np.float64(x.type.zero_point)) @ matrix).astype(np.int64) + bias)


def _shifted(bits: int) -> Transform:
    return lambda x: gemmlowp.shift_right(x, bits)


@cache
def _table(function: str, power: int, by_series: bool) -> Transform:
    """The activation of int16 values whose scale is 2^power, at the scale 2^-15."""
    x = np.arange(1 << 16).astype(np.int16).astype(np.int64)
    if by_series:
        series = gemmlowp.sigmoid if function == "sigmoid" else gemmlowp.tanh
        table = series(x, 15 + power, bits=15)
    else:
        shift = power - _GATE_POWER
        table = int16_curve(function)(3 * x << shift if shift >= 0 else 3 * x + (1 << -shift - 1) >> -shift)
    return table.take


def _macs(node: Node) -> int:
    return 4 * node.output.type.size * (node.input(0).shape[2] + node.output.shape[2])


register("lstm", Op(_infer, _prepare, _macs, traits=Trait.COMPUTE_HEAVY))
