"""Rewrites a spelled-out chain as the one node that does the same, so that a rule is written once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from offloadlab.ir import Array, Node, TensorType, Value

LINEAR_OPS = frozenset({"conv2d", "conv2d_transpose", "dense"})


def fuse(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """`nodes` are in running order, and only the last one's outputs are read elsewhere."""
    reads = Counter(value for node in nodes for value in node.operands)

    def feeds(first: Node, second: Node) -> bool:
        return len(first.outputs) == 1 and reads[first.output] == 1 and first.output in second.inputs

    fused: list[Node] = []
    for node in nodes:
        if fused and feeds(fused[-1], node):
            if absorbed := _absorb(fused[-1], node):
                fused[-1] = absorbed
                continue
            if len(fused) > 1 and feeds(*fused[-2:]) and (unwrapped := _unwrap(fused[-2], fused[-1], node)):
                fused[-2:] = [unwrapped]
                continue
        fused.append(node)
    return tuple(fused)


def channel_axis(linear: Node) -> int:
    return 1 if linear.attrs.get("layout") == "NCHW" else linear.output.type.rank - 1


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


def _absorb(linear: Node, follower: Node) -> Node | None:
    """A convolution or dense layer takes in a bias and a factor, an activation, and a requantization."""
    if linear.op == "multiply" and follower.op == "conv2d":
        return _with_scaled_inputs(follower, linear)
    if linear.op not in LINEAR_OPS:
        return None
    result = linear.output
    if follower.op == "requantize" and is_accumulator(result):
        # The accumulator is clamped in whole steps, which is the same as clamping afterwards only for relu.
        if linear.attrs.get("activation", "none") not in ("none", "relu"):
            return None
        ties = {"rounding": "tonearest"} if follower.attrs.get("rounding") == "tonearest" else {}
        return replace(linear, outputs=follower.outputs, attrs={**linear.attrs, **ties})
    if linear.attrs.get("activation", "none") != "none" or follower.output.type != result.type:
        return None
    if follower.op == "relu" or (follower.op == "relu6" and not is_accumulator(result)):
        return replace(linear, outputs=follower.outputs, attrs={**linear.attrs, "activation": follower.op})
    if follower.op == "multiply" and linear.op == "conv2d":
        inputs = _with_scaled_outputs(linear, other_operand(follower, result))
    else:
        bias = _as_bias(linear, follower)
        inputs = (*linear.inputs[:2], bias) if bias else None
    if inputs is None:
        return None
    attrs = {**linear.attrs, "activation": follower.attrs.get("activation", "none")}
    return replace(linear, inputs=inputs, outputs=follower.outputs, attrs=attrs)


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
