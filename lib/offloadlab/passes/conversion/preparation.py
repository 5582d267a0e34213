"""Makes a graph plain: without composite, folded or unused operators."""

from collections.abc import Iterator
from dataclasses import replace

from offloadlab import ops
from offloadlab.ir import CALL, OPAQUE, Graph, Node, Value, rewrite
from offloadlab.ops.composite import COMPOSITE
from offloadlab.passes.ends import needed
from offloadlab.passes.expansion import serving
from offloadlab.units.qdq import stored_constant


def flattened(graph: Graph) -> Graph:
    """With only the operators that run and that the outputs need, each in the simplest parts that it has."""
    running = needed(graph)
    constants: dict[Value, Value] = {}

    def own(value: Value) -> Value:
        if value.is_constant and value not in constants:
            constants[value] = _detached(value)
        return constants.get(value, value)

    def parts(node: Node) -> Iterator[Node]:
        for part in serving([node], _inlined(node)):
            yield replace(part, inputs=tuple(x and own(x) for x in part.inputs))

    replacements = {node: list(parts(node)) if node in running else [] for node in graph.nodes}
    return rewrite(graph, replacements, outputs=list(map(own, graph.outputs)))


def _detached(constant: Value) -> Value:
    """Without the operators that were folded to give it, but still knowing any integers behind it."""
    if (stored := stored_constant(constant)) and stored.quant and constant.dtype == "float32":
        return ops.dequantize(Value(stored.type, stored.name or constant.name, stored.data))
    return Value(constant.type, constant.name, constant.data)


def _inlined(node: Node) -> Iterator[Node]:
    from offloadlab.formats.onnx.definitions import definition

    if node.op in (COMPOSITE, CALL):
        body, operands = node.attrs["body" if node.op == COMPOSITE else "graph"], node.operands
    elif node.op == OPAQUE and (body := definition(node)):
        operands = tuple(x for x in dict.fromkeys(node.operands) if not x.is_constant)
    else:
        yield node
        return
    outer = dict(zip(body.inputs, operands, strict=False))
    for inner, result in zip(body.outputs, node.outputs, strict=True):
        if not inner.is_constant:
            outer.setdefault(inner, result)
    for step in filter(needed(body).__contains__, body.nodes):
        outputs = tuple(outer.setdefault(y, Value(y.type)) for y in step.outputs)
        inputs = tuple(x and outer.get(x, x) for x in step.inputs)
        yield from _inlined(replace(step, inputs=inputs, outputs=outputs, index=None))
    for inner, result in zip(body.outputs, node.outputs, strict=True):
        if outer.get(inner) is not result:
            yield Node("reshape", (outer.get(inner, inner),), (result,), {"shape": result.shape})
