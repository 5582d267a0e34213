"""Fusion: the one node that does the same as a short chain, such as a convolution with its bias and ReLU."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from offloadlab.ir import Array, Node, TensorType, Value
from offloadlab.ops import Trait, constant, has
from offloadlab.ops.kernel_steps import REAL_BOUNDS

_ACTIVATIONS = {REAL_BOUNDS[name]: name for name in ("relu", "relu6", "relu_n1_to_1")}
# What joins a layer in a unit's fused view. Any other operator stays, for a target's rule or kernel to see.
_IN_UNITS = ("bias_add", "add", "multiply", "relu", "relu6", "requantize")


def fuse(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """`nodes` are in running order, and only the last one's outputs are read elsewhere."""
    reads = Counter(value for node in nodes for value in node.operands)

    def feeds(first: Node, second: Node) -> bool:
        return len(first.outputs) == 1 and reads[first.output] == 1 and first.output in second.inputs

    fused: list[Node] = []
    for node in nodes:
        if fused and feeds(fused[-1], node):
            if absorbed := _absorb_in_unit(fused[-1], node):
                fused[-1] = absorbed
                continue
            if len(fused) > 1 and feeds(*fused[-2:]) and (unwrapped := _unwrap(fused[-2], fused[-1], node)):
                fused[-2:] = [unwrapped]
                continue
        fused.append(node)
    return tuple(fused)


def channel_axis(linear: Node) -> int:
    return linear.attrs["layout"].index("C") if "layout" in linear.attrs else linear.output.type.rank - 1


def is_accumulator(value: Value) -> bool:
    return value.dtype in ("int32", "int64")


def other_operand(node: Node, value: Value) -> Value:
    """Of a node with two operands, the one that is not `value`, unless both are."""
    return node.input(1) if node.inputs[0] is value else node.input(0)


def spans_channels(operand: Value, data: Value, axis: int) -> bool:
    """Whether `operand` broadcasts against `data` as one number for each slice along `axis`."""
    rank, channels = data.type.rank, data.shape[axis]
    aligned = (1,) * (rank - operand.type.rank) + operand.shape
    return len(aligned) == rank and aligned[axis] == channels == operand.type.size


def absorb(node: Node, follower: Node) -> Node | None:
    """`node` doing the work of `follower` too, which alone reads its result. None if it cannot.

    An operator that fuses activations takes one in. A convolution or dense layer also takes in a bias, a
    factor or a batch norm for each channel, and a requantization.
    """
    fused = _with_activation(node, follower)
    if fused is None and has(node, Trait.WEIGHTED):
        fused = _with_requantization(node, follower) or _with_new_weights(node, follower)
    indices = (*node.source_indices, *follower.source_indices)
    return fused and replace(fused, outputs=follower.outputs, stands_for=indices)


def _absorb_in_unit(node: Node, follower: Node) -> Node | None:
    if node.op == "multiply" and follower.op == "conv2d":
        return _with_scaled_inputs(follower, node)
    return absorb(node, follower) if has(node, Trait.WEIGHTED) and follower.op in _IN_UNITS else None


def _is_open(node: Node, follower: Node) -> bool:
    """Whether the node has no activation yet, and the follower keeps the type of its result."""
    return node.attrs.get("activation", "none") == "none" and follower.output.type == node.output.type


def _with_activation(node: Node, follower: Node) -> Node | None:
    bounds = REAL_BOUNDS.get(follower.op)
    if follower.op == "clip" and node.output.type.is_float:
        bounds = (follower.attrs["min"], follower.attrs["max"])
    activation = _ACTIVATIONS.get(bounds) if bounds else None
    if activation is None or not has(node, Trait.FUSES_ACTIVATION) or not _is_open(node, follower):
        return None
    if activation != "relu" and is_accumulator(node.output):
        return None
    return replace(node, attrs={**node.attrs, "activation": activation})


def _with_requantization(linear: Node, follower: Node) -> Node | None:
    # The accumulator is clamped in whole steps, which is the same as clamping afterwards only for relu.
    commutes = linear.attrs.get("activation", "none") in ("none", "relu")
    if follower.op != "requantize" or not is_accumulator(linear.output) or not commutes:
        return None
    ties = {"rounding": "tonearest"} if follower.attrs.get("rounding") == "tonearest" else {}
    return replace(linear, attrs={**linear.attrs, **ties})


def _with_new_weights(linear: Node, follower: Node) -> Node | None:
    if not follower.outputs or not _is_open(linear, follower):
        return None
    if follower.op == "multiply" and linear.op == "conv2d":
        inputs = _with_scaled_outputs(linear, other_operand(follower, linear.output))
    elif follower.op == "batch_norm" and linear.op == "conv2d":
        inputs = _with_batch_norm(linear, follower)
    else:
        bias = _as_bias(linear, follower)
        inputs = (*linear.inputs[:2], bias) if bias else None
    attrs = {**linear.attrs, "activation": follower.attrs.get("activation", "none")}
    return None if inputs is None else replace(linear, inputs=inputs, attrs=attrs)


def _with_batch_norm(conv: Node, norm: Node) -> tuple[Value | None, ...] | None:
    """The inputs of the convolution whose result is already normalized."""
    weights, bias = conv.input(1), conv.optional_input(2)
    if norm.attrs["axis"] != channel_axis(conv) or not _are_stored_floats(
        *conv.operands[1:], *norm.operands[1:]
    ):
        return None
    gamma, beta, mean, variance = (np.asarray(value.data, np.float64) for value in norm.operands[1:])
    gain = gamma / np.sqrt(variance + norm.attrs["epsilon"])
    offsets = (np.asarray(bias.data if bias else 0) - mean) * gain + beta
    shifted = constant(offsets, weights.dtype, name=bias.name if bias else "")
    return conv.inputs[0], _times(weights, _as_kernel(conv, gain[:, None])), shifted


def _as_bias(linear: Node, follower: Node) -> Value | None:
    """The follower's other operand as a vector, if it adds one constant per output channel."""
    result, axis = linear.output, channel_axis(linear)
    if follower.op not in ("bias_add", "add") or linear.optional_input(2) is not None:
        return None
    addend = other_operand(follower, result)
    if follower.op == "bias_add":
        along_channels = follower.attrs["axis"] % result.type.rank == axis and follower.inputs[0] is result
    else:
        # add brings a quantized operand to the result's scale, which a bias never is.
        in_steps = addend.quant is None or addend.quant == result.quant
        along_channels = in_steps and spans_channels(addend, result, axis)
    if not (addend.is_constant and along_channels and (result.type.is_float or is_accumulator(result))):
        return None
    # An unquantized integer bias counts in the accumulator's steps.
    quant = addend.quant or result.quant
    if quant and quant.per_channel:
        quant = replace(quant, axis=0)
    data = None if addend.data is None else addend.data.ravel()
    return Value(TensorType((result.shape[axis],), addend.dtype, quant), addend.name, data, addend.missing)


def _with_scaled_outputs(conv: Node, factor: Value) -> tuple[Value | None, ...] | None:
    """The inputs of the convolution whose result is already multiplied by `factor`."""
    weights, bias = conv.input(1), conv.optional_input(2)
    if not spans_channels(factor, conv.output, channel_axis(conv)) or not _are_stored_floats(
        factor, *conv.operands[1:]
    ):
        return None
    factors = np.ravel(factor.data)  # type: ignore[arg-type]
    return conv.inputs[0], _times(weights, _as_kernel(conv, factors[:, None])), bias and _times(bias, factors)


def _with_scaled_inputs(conv: Node, product: Node) -> Node | None:
    """The convolution that does the multiplication in front of it too."""
    data, factor = sorted(product.operands, key=lambda value: value.is_constant)
    weights, groups = conv.input(1), conv.attrs["groups"]
    if (
        conv.inputs[0] is not product.output
        or product.attrs.get("activation", "none") != "none"
        or data.type != product.output.type
        or not spans_channels(factor, data, channel_axis(conv))
        or not _are_stored_floats(factor, weights)
    ):
        return None
    outputs = conv.output.shape[channel_axis(conv)]
    factors = np.reshape(factor.data, (groups, -1)).repeat(outputs // groups, 0)  # type: ignore[arg-type]
    return replace(conv, inputs=(data, _times(weights, _as_kernel(conv, factors)), *conv.inputs[2:]))


def _are_stored_floats(*values: Value) -> bool:
    return all(value.data is not None and value.type.is_float for value in values)


def _as_kernel(conv: Node, by_output_and_input: Array) -> Array:
    order = ["OIHW".index(letter) for letter in conv.attrs["kernel_layout"]]
    return by_output_and_input[:, :, None, None].transpose(order)


def _times(value: Value, factors: Array) -> Value:
    return Value(value.type, value.name, (factors * value.data).astype(value.dtype))


_WRAPPED = {
    ("cast", "cast"): {"avg_pool2d"},
    ("cast", "requantize"): {"mean"},
    ("dequantize", "quantize"): {"sigmoid", "tanh", "leaky_relu", "hard_swish", "softmax"},
}


def _unwrap(before: Node, middle: Node, after: Node) -> Node | None:
    """widen → operator → narrow is that operator on the narrow types."""
    wraps = middle.op in _WRAPPED.get((before.op, after.op), ())
    widens = before.op != "cast" or (is_accumulator(before.output) and before.input(0).type.is_integer)
    if wraps and widens and before.input(0).dtype == after.output.dtype:
        return replace(middle, inputs=before.inputs[:1], outputs=after.outputs)
    return None
