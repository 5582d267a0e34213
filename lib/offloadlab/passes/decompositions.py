"""Float operators, spelled out in those that every runtime has and that can be quantized."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from offloadlab import ops
from offloadlab.ir import Node, Value
from offloadlab.ops.building import operand
from offloadlab.passes.edits import in_shape
from offloadlab.passes.expansion import Rule, by_operator, unary
from offloadlab.passes.layout.axes import inverse, moved_last

# erf(x) = tanh(x × p(x²)) to within 1e-6, from the highest power down. A least-squares fit on 0 to 4.
_ERF = (
    1.58963402e-07,
    -5.98574308e-06,
    8.9712887e-05,
    -0.000625720309,
    -0.000184382914,
    0.102765481,
    1.12837971,
)


def _along(vector: Value, node: Node) -> Value:
    """A vector with one number for each slice along the node's axis, shaped to broadcast."""
    rank = node.output.type.rank
    return in_shape(vector, (vector.type.size, *[1] * (rank - 1 - node.attrs["axis"] % rank)))


def _scaled(x: Value, gain: Value | float, offset: Value | None = None) -> Value:
    gain = operand(gain, x)
    if gain.data is None or (gain.data != 1).any():
        x = ops.multiply(x, gain)
    return x if offset is None or (offset.data is not None and not offset.data.any()) else ops.add(x, offset)


def _batch_norm(node: Node) -> Value:
    x, *vectors = node.operands
    gamma, beta, mean, variance = (_along(vector, node) for vector in vectors)
    gain = ops.divide(gamma, ops.sqrt(ops.add(variance, node.attrs["epsilon"])))
    return _scaled(x, gain, ops.subtract(beta, ops.multiply(mean, gain)))


def _mean(x: Value, axes: Sequence[int]) -> Value:
    """NPUs reduce the last axis only of a matrix, so the others go first, and what is left is flattened."""
    last = x.type.rank - 1
    if x.type.rank < 4 or last not in axes:
        return ops.mean(x, axes, keep_dims=True)
    if others := [axis for axis in axes if axis != last]:
        x = ops.mean(x, others, keep_dims=True)
    if min(x.shape[-3:]) == 1:
        return ops.mean(x, [last], keep_dims=True)
    rows = ops.reshape(x, (1, -1, x.shape[last]))
    return ops.reshape(ops.mean(rows, [2], keep_dims=True), (*x.shape[:last], 1))


def _standardized(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    centred = ops.subtract(x, _mean(x, axes))
    variance = _mean(ops.multiply(centred, centred), axes)
    return ops.multiply(centred, ops.rsqrt(ops.add(variance, epsilon)))


def _layer_norm(node: Node) -> Value:
    x = node.input(0)
    standard = _standardized(x, range(node.attrs["axis"], x.type.rank), node.attrs["epsilon"])
    return _scaled(standard, node.input(1), node.optional_input(2))


def _instance_norm(node: Node) -> Value:
    x, gamma, beta = node.operands
    if grouped := _group_norm(node):
        return grouped
    axes = [axis for axis in range(1, x.type.rank) if axis != node.attrs["axis"] % x.type.rank]
    return _scaled(_standardized(x, axes, node.attrs["epsilon"]), _along(gamma, node), _along(beta, node))


def _group_norm(node: Node) -> Value | None:
    """PyTorch exports one as an instance norm of reshaped images. This form has their channels last."""
    x, gamma, beta = node.operands
    if x.made_by is None or x.made_by.op != "reshape" or (x.type.rank, node.attrs["axis"]) != (3, 1):
        return None
    images, (batch, groups, _) = x.made_by.input(0), x.shape
    if images.type.rank < 3 or images.shape[0] != batch or images.shape[1] % groups:
        return None
    order = moved_last(1, images.type.rank)
    moved = ops.transpose(images, order)
    rows = ops.reshape(moved, (batch, -1, groups, images.shape[1] // groups))
    standard = _standardized(rows, (1, 3), node.attrs["epsilon"])
    result = ops.reshape(
        _scaled(standard, ops.reshape(gamma, (-1, 1)), ops.reshape(beta, (-1, 1))), moved.shape
    )
    return ops.transpose(result, inverse(order))


def _blocks(node: Node) -> Value | None:
    """A depth-to-space or space-to-depth, as the transpose that it is."""
    x, block, spreads = node.input(0), node.attrs["block"], node.op == "depth_to_space"
    if node.attrs["layout"] != "NHWC" or node.attrs.get("mode", "DCR") != "DCR":
        return None
    batch, height, width, _ = (x if spreads else node.output).shape
    cells = (batch * height, width, block, -1) if spreads else (batch * height, block, width, -1)
    return ops.transpose(ops.reshape(x, cells), (0, 2, 1, 3))


def _divide(node: Node) -> Value | None:
    """Accelerators multiply, and have a table for 1 ÷ √x, but few divide."""
    a, b = node.operands
    if b.data is not None and (np.abs(b.data) > 1e-30).all():
        return ops.multiply(a, ops.constant(1 / b.data.astype(np.float64), b.dtype), **node.attrs)
    if b.made_by and b.made_by.op == "sqrt" and not b.is_constant:
        return ops.multiply(a, ops.rsqrt(b.made_by.input(0)), **node.attrs)
    return None


def _reciprocal(node: Node) -> Value:
    x = node.input(0)
    return ops.rsqrt(x.made_by.input(0)) if x.made_by and x.made_by.op == "sqrt" else ops.divide(1.0, x)


def _power(node: Node) -> Value | None:
    x, exponent = node.operands
    if exponent.data is None or exponent.type.size > 1:
        return None if exponent.dtype == x.dtype else ops.power(x, ops.cast(exponent, x.dtype))
    number = float(exponent.data.item())
    if number in (1, 2, 3, 4):
        return functools.reduce(ops.multiply, [x] * int(number))
    if abs(number) == 0.5:
        return ops.sqrt(x) if number > 0 else ops.rsqrt(x)
    return None if exponent.dtype == x.dtype else ops.power(x, number)


def _clip(node: Node) -> Value | None:
    names: dict[tuple[float, float], str] = {(0, math.inf): "relu", (0, 6): "relu6"}
    x, (low, high) = node.input(0), (node.attrs["min"], node.attrs["max"])
    # Exporters write the largest float for a bound that is left out.
    low, high = -math.inf if low < -1e38 else low, math.inf if high > 1e38 else high
    if (low, high) in names:
        return unary(names[low, high], x)
    if math.isinf(low) != math.isinf(high):
        return ops.minimum(x, high) if math.isinf(low) else ops.maximum(x, low)
    return x if math.isinf(low) and low < high else None


def _gate(x: Value, alpha: float, beta: float) -> Value:
    """x × alpha + beta, clamped to the range from 0 to 1."""
    steep = x if math.isclose(6 * alpha, 1, rel_tol=1e-6) else ops.multiply(x, 6 * alpha)
    return ops.multiply(ops.add(steep, 6 * beta, activation="relu6"), 1 / 6)


def _softplus(node: Node) -> Value:
    """In the form whose exponential cannot overflow."""
    x = node.input(0)
    return ops.add(ops.relu(x), ops.log(ops.add(ops.exp(ops.negative(ops.abs(x))), 1.0)))


def _elu(node: Node) -> Value | None:
    x, alpha = node.input(0), node.attrs["alpha"]
    below = unary("elu", ops.minimum(x, 0.0), alpha=1.0)
    return None if alpha == 1 else ops.add(ops.relu(x), ops.multiply(below, alpha))


def _erf(node: Node) -> Value:
    x = ops.clip(node.input(0), -4, 4)
    square = ops.multiply(x, x)
    total = ops.add(ops.multiply(square, _ERF[0]), _ERF[1])
    for coefficient in _ERF[2:]:
        total = ops.add(ops.multiply(total, square), coefficient)
    return ops.tanh(ops.multiply(x, total))


def _gelu(node: Node) -> Value:
    """Its tanh form, as a sigmoid. That is within 5e-4 of the exact form, a few steps of 16 bits."""
    x = node.input(0)
    near = ops.clip(x, -4, 4)
    slope = ops.add(ops.multiply(ops.multiply(near, near), 0.0713548), 1.5957691)
    return ops.multiply(x, ops.sigmoid(ops.multiply(near, slope)))


def on_floats(**rules: Rule) -> Rule:
    """By operator, for the nodes that work on float32."""
    rule = by_operator(rules)
    return lambda node: rule(node) if node.operands and node.input(0).dtype == "float32" else None


simpler_arithmetic = on_floats(
    batch_norm=_batch_norm,
    bias_add=lambda node: ops.add(node.input(0), _along(node.input(1), node)),
    divide=_divide,
    reciprocal=_reciprocal,
    power=_power,
    square=lambda node: ops.multiply(node.input(0), node.input(0)),
    clip=_clip,
)
"""As sums and products, which a layer before them may then take in."""

spelled_out = on_floats(
    layer_norm=_layer_norm,
    instance_norm=_instance_norm,
    hard_sigmoid=lambda node: _gate(node.input(0), **node.attrs),
    softplus=_softplus,
    elu=_elu,
    erf=_erf,
)
"""The operators that TFLite lacks."""

for_16_bits = on_floats(
    hard_swish=lambda node: ops.multiply(node.input(0), _gate(node.input(0), 1 / 6, 0.5)),
    squared_difference=lambda node: unary("square", ops.subtract(*node.operands)),
    prelu=lambda node: ops.add(
        ops.relu(node.input(0)), ops.multiply(ops.minimum(node.input(0), 0.0), node.input(1))
    ),
    elu=lambda node: ops.add(
        ops.relu(node.input(0)),
        _scaled(ops.subtract(ops.exp(ops.minimum(node.input(0), 0.0)), 1.0), node.attrs["alpha"]),
    ),
    gelu=_gelu,
    depth_to_space=_blocks,
    space_to_depth=_blocks,
    relu_n1_to_1=lambda node: ops.clip(node.input(0), -1, 1),
    relu_0_to_1=lambda node: ops.clip(node.input(0), 0, 1),
)
"""The operators that runtimes or NPUs have for int8, but not for int16."""
