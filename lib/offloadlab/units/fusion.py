"""Rewrites a spelled-out chain as the one node that does the same, so that a rule is written once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from offloadlab.ir import Node, TensorType, Value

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


def _absorb(linear: Node, follower: Node) -> Node | None:
    """A convolution or dense layer takes in a bias, then an activation, then a requantization."""
    if linear.op not in LINEAR_OPS:
        return None
    result = linear.output
    if follower.op == "requantize" and is_accumulator(result):
        return replace(linear, outputs=follower.outputs)
    if linear.attrs.get("activation", "none") != "none" or follower.output.type != result.type:
        return None
    if follower.op == "relu" or (follower.op == "relu6" and not is_accumulator(result)):
        return replace(linear, outputs=follower.outputs, attrs={**linear.attrs, "activation": follower.op})
    if linear.optional_input(2) is None and (bias := _as_bias(linear, follower)):
        attrs = {**linear.attrs, "activation": follower.attrs.get("activation", "none")}
        return replace(linear, inputs=(*linear.inputs[:2], bias), outputs=follower.outputs, attrs=attrs)
    return None


def _as_bias(linear: Node, follower: Node) -> Value | None:
    """The follower's other operand as a vector, if it adds one constant per output channel."""
    result, axis = linear.output, channel_axis(linear)
    if follower.op not in ("bias_add", "add") or not (result.type.is_float or is_accumulator(result)):
        return None
    addend = next(value for value in follower.operands if value is not result)
    channels, rank = result.shape[axis], result.type.rank
    if follower.op == "bias_add":
        along_channels = follower.attrs["axis"] % rank == axis and follower.inputs[0] is result
    else:
        along_channels = ((1,) * rank + addend.shape)[-rank:][axis] == channels
    if addend.data is None or addend.type.size != channels or not along_channels:
        return None
    # An unquantized integer bias counts in the accumulator's steps.
    quant = addend.quant or result.quant
    if quant and quant.per_channel:
        quant = replace(quant, axis=0)
    return Value(TensorType((channels,), addend.dtype, quant), addend.name, addend.data.ravel())


_WRAPPED = {
    ("cast", "cast"): {"avg_pool2d"},
    ("cast", "requantize"): {"mean"},
    ("dequantize", "quantize"): {"sigmoid", "tanh", "leaky_relu", "hard_swish", "softmax"},
}


def _unwrap(before: Node, middle: Node, after: Node) -> Node | None:
    """widen → operator → narrow is that operator on the narrow types."""
    if middle.op in _WRAPPED.get((before.op, after.op), ()) and before.input(0).dtype == after.output.dtype:
        return replace(middle, inputs=before.inputs[:1], outputs=after.outputs)
    return None
