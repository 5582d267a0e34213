"""Finds the activations that exporters spell out, by what they compute and not by how they are spelled."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from offloadlab import ops
from offloadlab.ir import Array, Graph, Node, TensorType, Value
from offloadlab.ops import Trait, has, registry
from offloadlab.ops.arithmetic import ONNX
from offloadlab.passes.edits import is_plain
from offloadlab.passes.expansion import in_place_of, with_nodes

_CURVES = (ops.gelu, lambda x: ops.gelu(x, approximate=True), ops.hard_swish)
_POINTS = np.concatenate([np.linspace(-8, 8, 641), np.geomspace(8, 1e4, 40), -np.geomspace(8, 1e4, 40)])
_MOST_STEPS = 32


def with_curves(graph: Graph) -> Graph:
    """The graph with each GELU and hard swish as one operator."""
    points = ops.constant(_POINTS)
    tables = [(curve, np.asarray(curve(points).data)) for curve in _CURVES]
    replacements = {}
    for last in (node for node in graph.nodes if node.op == "multiply" and node.output.type.is_float):
        for x, steps in _functions_of_one_tensor(graph, last):
            found = _table(steps)
            curve = next((c for c, table in tables if np.allclose(found, table, rtol=1e-5, atol=1e-5)), None)
            if curve:
                replacements[last] = in_place_of(graph, steps, curve(x))
                break
    return with_nodes(graph, replacements)


def _functions_of_one_tensor(graph: Graph, last: Node) -> Iterator[tuple[Value, list[Node]]]:
    """Each tensor of which alone the node's result is an elementwise function, with the steps from it."""
    open_ends, steps = {last.output}, list[Node]()
    while len(steps) < _MOST_STEPS and (
        makers := [graph.producer[x] for x in open_ends if x in graph.producer]
    ):
        node = max(makers, key=graph.position.__getitem__)
        if not _is_scalar_step(node):
            return
        steps.insert(0, node)
        open_ends = open_ends - {node.output} | set(node.varying)
        if len(open_ends) == 1 and len(steps) > 1 and (x := next(iter(open_ends))).shape == last.output.shape:
            yield ops.dequantize(x) if x.quant else x, list(steps)


def _is_scalar_step(node: Node) -> bool:
    if not is_plain(node) or not has(node, Trait.ELEMENTWISE):
        return False
    tensors = (*node.operands, node.output)
    on_floats = node.op in ("quantize", "dequantize") or all(value.type.is_float for value in tensors)
    return on_floats and all(value.type.size == 1 for value in node.operands if value.is_constant)


def _table(steps: list[Node]) -> Array:
    """What the steps make of the points. Any quantizing between them is left out."""
    points = _POINTS.astype(np.float32)
    known: dict[Value, Array] = {}
    flat = TensorType(points.shape, "float32")
    with np.errstate(all="ignore"):
        for node in steps:
            arrays = [known.get(v, points) if v.data is None else v.data.ravel() for v in node.operands]
            if node.op in ("quantize", "dequantize"):
                known[node.output] = arrays[0]
            else:
                known[node.output] = registry.prepare(replace(node, outputs=(Value(flat),)), ONNX)(*arrays)
    return known[steps[-1].output]
