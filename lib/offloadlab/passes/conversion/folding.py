"""Folds what follows a layer into it: factors and offsets for each channel, and an activation."""

from dataclasses import replace

import numpy as np

from offloadlab import ops
from offloadlab.ir import Array, Graph, Node, Quant, Value
from offloadlab.ops import Trait, has
from offloadlab.passes.edits import is_plain
from offloadlab.passes.expansion import serving, with_nodes
from offloadlab.units.fusion import absorb, channel_axis, other_operand, spans_channels
from offloadlab.units.qdq import stored_constant


def folded(graph: Graph) -> Graph:
    replacements: dict[Node, list[Node]] = {}
    for first in graph.nodes:
        if first in replacements or not is_plain(first) or not first.output.type.is_float:
            continue
        node, chain = first, [first]
        while (follower := graph.only_reader(node.output)) and (longer := _longer(node, follower)):
            node, chain = longer, [*chain, follower]
        if node is not first:
            replacements |= {member: [] for member in chain} | {first: serving(chain, [node])}
    return with_nodes(graph, replacements)


def _longer(node: Node, follower: Node) -> Node | None:
    if not is_plain(follower):
        return None
    if follower.op in ("relu", "relu6", "relu_n1_to_1", "clip"):
        return absorb(node, follower)
    if follower.op not in ("add", "subtract", "multiply") or not has(node, Trait.WEIGHTED):
        return None
    y, axis = node.output, channel_axis(node)
    other = other_operand(follower, y)
    if (
        other.data is None
        or not (other.type.size == 1 or spans_channels(other, y, axis))
        or not np.isfinite(other.data).all()
        or follower.output.type != y.type
        or node.attrs["activation"] != "none"
        or any(value.data is None for value in node.operands[1:])
    ):
        return None
    numbers = np.broadcast_to(other.data.ravel().astype(np.float64), y.shape[axis])
    gain, offset = np.ones_like(numbers), numbers
    if follower.op == "multiply":
        gain, offset = numbers, np.zeros_like(numbers)
    elif follower.op == "subtract":
        gain, offset = (gain, -numbers) if follower.inputs[0] is y else (-gain, numbers)
    weights, bias = _times(node, gain), node.optional_input(2)
    if weights is None:
        return None
    total = offset + gain * (np.asarray(bias.data).ravel() if bias else 0)
    inputs = (node.inputs[0], weights, ops.constant(total, y.dtype, name=(bias or other).name))
    attrs = {**node.attrs, "activation": follower.attrs["activation"]}
    return replace(node, inputs=inputs, outputs=follower.outputs, attrs=attrs)


def _times(layer: Node, gain: Array) -> Value | None:
    """The weights that give each output channel that factor. Quantized ones keep their integers."""
    w = layer.input(1)
    axis = layer.attrs.get("kernel_layout", "OI").index("O")
    if (gain == 1).all():
        return w
    if w.shape[axis] != len(gain):
        return None
    factors = gain.reshape([-1 if each == axis else 1 for each in range(w.type.rank)])
    stored = stored_constant(w)
    if stored is None or stored.quant is None:
        return ops.constant(factors * w.data, w.dtype, name=w.name)
    data, quant = np.asarray(stored.data), stored.quant
    if any(quant.zero_points) or data.min() == np.iinfo(data.dtype).min or quant.axis not in (None, axis):
        return None
    scales = np.maximum(np.abs(gain) * quant.scales, 1e-20)
    type = replace(stored.type, quant=Quant.of(scales[0] if (scales == scales[0]).all() else scales, 0, axis))
    return ops.dequantize(Value(type, stored.name, (data * np.sign(factors)).astype(data.dtype)))
