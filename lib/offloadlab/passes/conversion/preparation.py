"""Makes a graph plain: no composite or folded operators, and only the dtypes that TFLite computes in."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from offloadlab import ops
from offloadlab.ir import CALL, OPAQUE, Graph, Node, Quant, TensorType, Value, rewrite
from offloadlab.ops.composite import COMPOSITE
from offloadlab.ops.kernel_steps import dtype_range
from offloadlab.ops.quantization import as_int8, in_steps, quantized, real_attributes, real_range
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
