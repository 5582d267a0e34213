"""Joins a bias, a batch norm or a ReLU to the operator before it, as int8 kernels expect.

A ReLU that stood alone would also waste the steps of its input on values that it cuts off.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from offloadlab.ir import Graph, Node
from offloadlab.ops import constant
from offloadlab.ops.kernel_steps import REAL_BOUNDS
from offloadlab.units.fusion import LINEAR_OPS, channel_axis

_TAKES_ACTIVATION = LINEAR_OPS | {"add", "subtract", "multiply"}
_ACTIVATIONS = {REAL_BOUNDS[name]: name for name in ("relu", "relu6", "relu_n1_to_1")}


def with_tails_fused(graph: Graph) -> Graph:
    """Its values are those of `graph`, less the ones inside a fused chain. Folded nodes are left out."""
    return replace(graph, nodes=tuple(_fused_nodes(graph)), origin=graph.origin.derived())


def _fused_nodes(graph: Graph) -> Iterator[Node]:
    returned, absorbed = set(graph.outputs), set()
    for node in graph.nodes:
        if node.is_folded or node in absorbed:
            continue
        while node.op in _TAKES_ACTIVATION and node.output not in returned:
            readers = graph.consumers.get(node.output, ())
            longer = _joined(node, readers[0]) if len(readers) == 1 else None
            if longer is None:
                break
            absorbed.add(readers[0])
            node = longer
        yield node


def _joined(node: Node, tail: Node) -> Node | None:
    if node.attrs.get("activation") != "none" or not node.output.type.is_float:
        return None
    bounds = (tail.attrs["min"], tail.attrs["max"]) if tail.op == "clip" else REAL_BOUNDS.get(tail.op)
    if bounds in _ACTIVATIONS:
        return replace(node, outputs=tail.outputs, attrs={**node.attrs, "activation": _ACTIVATIONS[bounds]})
    if tail.op == "batch_norm" and node.op == "conv2d":
        return _with_batch_norm(node, tail)
    adds_bias = tail.op == "bias_add" and node.op in LINEAR_OPS and node.optional_input(2) is None
    if adds_bias and tail.input(1).is_constant and tail.attrs["axis"] == channel_axis(node):
        return replace(node, inputs=(*node.inputs[:2], tail.input(1)), outputs=tail.outputs)
    return None


def _with_batch_norm(conv: Node, norm: Node) -> Node | None:
    weights, bias = conv.input(1), conv.optional_input(2)
    numbers = [value.type.real(value.data) for value in norm.operands[1:] if value.data is not None]
    along_channels = norm.attrs["axis"] == channel_axis(conv)
    if len(numbers) < 4 or not along_channels or weights.data is None or (bias and bias.data is None):
        return None
    gamma, beta, mean, variance = numbers
    gain = gamma / np.sqrt(variance + norm.attrs["epsilon"])
    by_channel = gain.reshape([-1 if letter == "O" else 1 for letter in conv.attrs["kernel_layout"]])
    scaled = constant(weights.type.real(weights.data) * by_channel, name=weights.name)
    offsets = 0 if bias is None or bias.data is None else bias.data
    shifted = constant((offsets - mean) * gain + beta, name=bias.name if bias else "")
    return replace(conv, inputs=(conv.input(0), scaled, shifted), outputs=norm.outputs)
