"""Leaves a graph with only the dtypes that TFLite computes in."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from offloadlab import ops
from offloadlab.ir import Graph, Node, Quant, TensorType, Value, rewrite
from offloadlab.ops.kernel_steps import dtype_range
from offloadlab.ops.quantization import as_int8, in_steps, quantized, real_attributes, real_range
from offloadlab.passes.expansion import serving
from offloadlab.units.qdq import stored_constant


def retyped(graph: Graph) -> Graph:
    """With float32 for every float, int8 for quantized uint8, and symmetric int16 for 16 bits.

    Inputs and outputs that are stored as integers keep their type, behind a requantize.
    """
    new: dict[Value, Value] = {}

    def usual(value: Value) -> Value:
        if value not in new:
            new[value] = _retyped(value)
        return new[value]

    def nodes_for(node: Node) -> Iterator[Node]:
        inputs, outputs = [x and usual(x) for x in node.inputs], list(map(usual, node.outputs))
        after = []
        if node.op in ("cast", "reinterpret"):
            # These see stored values, which must therefore be the ones that the model had.
            (x,), (y,) = node.operands, node.outputs
            if x.quant and usual(x) is not x:
                inputs[0] = stored = Value(x.type)
                yield _requantize(usual(x), stored)
            if y.quant and usual(y) is not y:
                outputs[0] = Value(y.type)
                after.append(_requantize(outputs[0], usual(y)))
        elif node.op == "quantize" and usual(node.output).dtype == "int16" and _starts_at_zero(node.output):
            # The range did a ReLU's work, which a symmetric one does not.
            inputs[0] = positive = ops.relu(usual(node.input(0)))
            yield from filter(None, [positive.made_by])
        attrs = dict(node.attrs)
        if node.output.quant:
            attrs |= {key: in_steps(real, outputs[0].type) for key, real in real_attributes(node).items()}
        yield replace(node, inputs=tuple(inputs), outputs=tuple(outputs), attrs=attrs)
        yield from after

    first = [_requantize(x, usual(x)) for x in graph.inputs if x.quant and usual(x) is not x]
    replacements = {node: serving([node], nodes_for(node)) for node in graph.nodes}
    for step in first:
        if readers := graph.consumers.get(step.input(0)):
            replacements[readers[0]][:0] = serving(readers[:1], [step])
    for y in dict.fromkeys(graph.outputs):
        if y.quant and usual(y) is not y and (node := graph.producer.get(y)):
            replacements[node] += serving([node], [_requantize(usual(y), y)])
    inputs, outputs = ([x if x.quant else usual(x) for x in ends] for ends in (graph.inputs, graph.outputs))
    if all(value is same for value, same in new.items()):
        return graph
    notes = list(graph.origin.notes)
    if floats := sorted(
        {old.dtype for old in new if old.type.is_float and not old.is_constant} - {"float32"}
    ):
        notes.append(f"Its {' and '.join(floats)} tensors are now float32.")
    if any(old.quant and same.quant and old.quant.scales != same.quant.scales for old, same in new.items()):
        notes.append("TFLite's 16-bit tensors have no zero point, so some scales are up to twice as coarse.")
    return rewrite(graph, replacements, inputs=inputs, outputs=outputs, notes=notes)


def _requantize(x: Value, y: Value) -> Node:
    return Node("requantize", (x,), (y,), {"rounding": "upward"})


def _starts_at_zero(value: Value) -> bool:
    return value.type.zero_point == dtype_range(value.dtype)[0]


def _retyped(value: Value) -> Value:
    type, quant = value.type, value.quant
    if value.is_constant and (stored := stored_constant(value)) and value.type.is_float:
        return value if (signed := _retyped(stored)) is stored else ops.dequantize(signed)
    if type.is_float and type.dtype != "float32":
        data = None if value.data is None else value.data.astype(np.float32)
        return Value(TensorType(type.shape, "float32"), value.name, data)
    if quant and type.dtype == "uint8":
        data = None if value.data is None else np.asarray(value.data ^ 0x80).view(np.int8)
        return Value(as_int8(type), value.name, data)
    if (
        quant
        and not quant.per_channel
        and (type.dtype == "uint16" or (type.dtype == "int16" and quant.zero_point))
    ):
        low, high = real_range(type)
        is_centred = (type.dtype, quant.zero_point) == ("uint16", 32768)
        wide = TensorType(
            type.shape, "int16", Quant.of(quant.scale if is_centred else max(-low, high) / 32767)
        )
        return Value(
            wide, value.name, None if value.data is None else quantized(type.real(value.data), wide)[0]
        )
    return value
