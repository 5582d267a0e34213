"""An int8 graph as ONNX spells it: each operator in floats, between a dequantize and a quantize."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from offloadlab.ir import Graph, Node, TensorType, Value
from offloadlab.ops.kernel_steps import IN_STORED_UNITS
from offloadlab.ops.registry import make_node


def spelled_as_qdq(graph: Graph) -> Graph:
    nodes = (replace(node, index=index) for index, node in enumerate(_nodes(graph)))
    return replace(graph, nodes=tuple(nodes))


def _nodes(graph: Graph) -> Iterator[Node]:
    floats: dict[Value, Value] = {}
    for node in graph.nodes:
        if node.op in ("quantize", "dequantize") or not any(value.quant for value in node.operands):
            yield node
            continue
        for value in node.operands:
            if value.quant and value not in floats:
                yield (reader := make_node("dequantize", (value,), {}))
                floats[value] = reader.output
        inputs = tuple(value and floats.get(value, value) for value in node.inputs)
        if node.op == "requantize":
            yield Node("quantize", inputs, node.outputs)
            continue
        outputs = tuple(Value(TensorType(v.shape, "float32")) if v.quant else v for v in node.outputs)
        real = {
            key: node.output.type.real(np.array(node.attrs[key])).item()
            for key in IN_STORED_UNITS.get(node.op, ())
        }
        yield replace(node, inputs=inputs, outputs=outputs, attrs={**node.attrs, **real})
        yield from (
            Node("quantize", (y,), (q,)) for y, q in zip(outputs, node.outputs, strict=True) if q.quant
        )
