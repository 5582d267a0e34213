"""Quantized operators in QDQ form: each in floats, between a dequantize and a quantize."""

from collections.abc import Iterator
from dataclasses import replace

from offloadlab import formats
from offloadlab.ir import Graph, Node, Source, TensorType, Value, rewrite
from offloadlab.ops.quantization import real_attributes
from offloadlab.ops.registry import make_node


def to_qdq(graph: Graph) -> Graph:
    floats: dict[Value, Value] = {}
    groups = {
        node: list(_group(graph, node, floats))
        for node in graph.nodes
        if node.op not in ("quantize", "dequantize") and any(value.quant for value in node.operands)
    }
    return rewrite(graph, groups, notes=graph.origin.notes)


def conversion_source(graph: Graph, op: str) -> Source | None:
    """Gives a new quantize, dequantize or requantize the name that it has in the graph's format."""
    format = formats.of(graph)
    return Source(format.name, format.conversion_labels[op]) if op in format.conversion_labels else None


def _group(graph: Graph, node: Node, floats: dict[Value, Value]) -> Iterator[Node]:
    """`floats` has the values that are dequantized already, and gains this node's operands."""
    served = node.source_indices

    def quantize(real: Value | None, stored: Value) -> Node:
        return Node(
            "quantize", (real,), (stored,), source=conversion_source(graph, "quantize"), stands_for=served
        )

    for value in node.operands:
        if value.quant and value not in floats:
            reader = make_node("dequantize", (value,), {}, source=conversion_source(graph, "dequantize"))
            floats[value] = reader.output
            yield replace(reader, stands_for=served)
    inputs = tuple(value and floats.get(value, value) for value in node.inputs)
    if node.op == "requantize":
        yield quantize(inputs[0], node.output)
        return
    outputs = tuple(Value(TensorType(v.shape, "float32")) if v.quant else v for v in node.outputs)
    attrs = {**node.attrs, **real_attributes(node)}
    yield replace(node, inputs=inputs, outputs=outputs, attrs=attrs, stands_for=served)
    yield from (quantize(y, stored) for y, stored in zip(outputs, node.outputs, strict=True) if stored.quant)
