"""From dequantize → float operator → quantize to TFLite's integer operators, with the model's own scales."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from offloadlab import ops
from offloadlab.base.words import count
from offloadlab.ir import Graph, Node, Quant, TensorType, Value, rewrite
from offloadlab.ops import Trait, has, products
from offloadlab.ops.quantization import in_steps, quantized
from offloadlab.ops.registry import stored_attributes
from offloadlab.passes.edits import Edit, exhaustively, is_plain, rebuilt, requantized
from offloadlab.passes.expansion import expanded, serving, with_nodes
from offloadlab.passes.movement.indices import moved_operands
from offloadlab.passes.quantization import spec
from offloadlab.units.qdq import quantized_units, stored_constant

_PROOF = "quantizing keeps the order of values, so it does not matter whether they are selected before it"


def on_integers(graph: Graph) -> Graph:
    """The graph with each operator that has scales on both sides, and an integer form, in that form."""
    if not any(node.op in ("quantize", "dequantize") for node in graph.nodes):
        return graph
    graph = exhaustively(graph, _later_dequantizes, _earlier_quantizes)
    graph = _grouped(expanded(graph, _with_quantized_scalar))
    # What is left may be a chain such as relu6(x + 3) ÷ 6, whose factors are only changes of scale.
    graph = _grouped(expanded(exhaustively(graph, _factors), _with_quantized_scalar))
    return exhaustively(graph, _needless_requantizes)


def _is_conversion(node: Node | None, op: str) -> bool:
    if node is None or node.op != op:
        return False
    quant = (node.output if op == "quantize" else node.input(0)).quant
    return quant is not None and not quant.per_channel


def _selects(node: Node) -> bool:
    """Whether each of its results is one of its data's values, or a number that it names."""
    if not is_plain(node) or node.attrs.get("activation", "none") != "none":
        return False
    selects = has(node, Trait.SELECTS) or node.op in ("concatenate", "stack", "relu")
    return selects and node.attrs.get("method") != "bilinear" and node.output.type.is_float


def _on_stored(node: Node, stored: dict[Value, Value], like: TensorType) -> Node:
    types = [replace(like, shape=y.shape) for y in node.outputs]
    steps = {key: in_steps(node.attrs[key], like) for key in stored_attributes(node)}
    return rebuilt(node, [x and stored.get(x, x) for x in node.inputs], types, **steps)


def _later_dequantizes(graph: Graph) -> Iterator[Edit]:
    for node in (node for node in graph.nodes if _selects(node)):
        if node.op == "clip" or (node.op == "pad" and node.attrs["value"]):
            continue
        stored = {x: found for x in moved_operands(node) if (found := _dequantized_from(graph, x))}
        kinds = {(x.dtype, x.quant) for x in stored.values()}
        if len(stored) == len(moved_operands(node)) and len(kinds) == 1:
            new = _on_stored(node, stored, next(iter(stored.values())).type)
            results = {old: ops.dequantize(y) for old, y in zip(node.outputs, new.outputs, strict=True)}
            yield Edit((node,), results, "the same operator on integers", _PROOF)


def _dequantized_from(graph: Graph, value: Value) -> Value | None:
    if value.is_constant:
        stored = stored_constant(value)
        return stored if stored and stored.quant and not stored.quant.per_channel else None
    maker = graph.producer.get(value)
    return maker.input(0) if maker and _is_conversion(maker, "dequantize") else None


def _quantize(x: Value, like: TensorType, quantize: Node) -> Value:
    type = replace(like, shape=x.shape)
    if x.data is not None:
        return Value(type, x.name, quantized(x.data, type)[0])
    return rebuilt(replace(quantize, index=None), (x,), [type]).output


def _quantized_alone(graph: Graph) -> Iterator[tuple[Node, Node]]:
    """Each operator whose one result is read by a quantize and nothing else, with that quantize."""
    for last in (node for node in graph.nodes if _is_conversion(node, "quantize")):
        x = last.input(0)
        node = graph.producer.get(x)
        if node and len(node.outputs) == 1 and graph.only_reader(x):
            yield node, last


def _earlier_quantizes(graph: Graph) -> Iterator[Edit]:
    for node, last in _quantized_alone(graph):
        if _selects(node):
            stored = {x: _quantize(x, last.output.type, last) for x in moved_operands(node)}
            new = _on_stored(node, stored, last.output.type).output
            yield Edit((node, last), {last.output: new}, "the same operator on integers", _PROOF)


def _scalar(number: float, dtype: str) -> Value:
    """A quantized constant that holds that number."""
    return ops.constant(64 * int(np.sign(number)), dtype, scale=abs(number) / 64 or 1)


def _factor_of(node: Node) -> tuple[Value, float] | None:
    """For a product with one positive number: the other operand, and the number."""
    if node.op != "multiply" or node.attrs["activation"] != "none" or not node.output.type.is_float:
        return None
    x, factor = sorted(node.operands, key=lambda value: value.is_constant)
    if factor.data is None or factor.type.size > 1 or not 1e-6 < factor.data.item() < 1e6:
        return None
    return (x, factor.data.item()) if x.shape == node.output.shape else None


def _rescaled(type: TensorType, factor: float) -> TensorType:
    assert type.quant is not None
    return replace(type, quant=Quant.of(type.quant.scale * factor, type.zero_point))


def _factors(graph: Graph) -> Iterator[Edit]:
    def edit(nodes: tuple[Node, ...], x: Value, factor: float, result: TensorType) -> Edit:
        y = rebuilt(nodes[0], (x, _scalar(factor, x.dtype)), [result]).output
        new = y if nodes[-1].output.quant else ops.dequantize(y)
        return Edit(nodes, {nodes[-1].output: new}, "a product of integers", "only the scale changes")

    for node, last in _quantized_alone(graph):
        if found := _factor_of(node):
            y = last.output.type
            yield edit((node, last), _quantize(found[0], _rescaled(y, 1 / found[1]), last), found[1], y)
    for node in graph.nodes:
        if (found := _factor_of(node)) and (x := _dequantized_from(graph, found[0])):
            yield edit((node,), x, found[1], _rescaled(x.type, found[1]))


def _with_quantized_scalar(node: Node) -> Value | None:
    """Quantizers leave some single numbers in floats, although a scale can be found that holds each."""
    if node.op not in ("add", "subtract", "multiply", "maximum", "minimum", "prelu"):
        return None
    x, number = sorted(node.operands, key=lambda value: value.is_constant)
    if number.data is None or number.type.size > 1 or stored_constant(number):
        return None
    real = float(number.data.item())
    if not (x.made_by and _is_conversion(x.made_by, "dequantize") and (not real or 1e-6 < abs(real) < 1e6)):
        return None
    stored = ops.dequantize(ops.reshape(_scalar(real, x.made_by.input(0).dtype), number.shape))
    return rebuilt(node, [stored if value is number else value for value in node.operands]).output


def _grouped(graph: Graph) -> Graph:
    replacements: dict[Node, list[Node]] = {}
    for unit in quantized_units(graph):
        if all(map(_is_integer_form, unit.fused)):
            # A change of scale has no operator of its own, and takes the place of its dequantize.
            served = unit.nodes if unit.op == "requantize" else unit.own
            replacements |= {node: [] for node in unit.own}
            replacements[unit.nodes[-1]] = serving(served, unit.fused)
    return with_nodes(graph, replacements)


def _is_integer_form(node: Node) -> bool:
    if node.op == "requantize":
        return True
    dtype, data = node.output.dtype, [value for value in node.operands if value.quant]
    if has(node, Trait.WEIGHTED):
        x, weights, *_ = node.operands
        return x.dtype == dtype and weights.dtype == "int8" and weights.is_constant
    alike = all(x.dtype == dtype and x.quant and not x.quant.per_channel for x in data)
    return alike and not any(x.type.is_float for x in node.operands) and spec.runs_on(node, dtype)


def _needless_requantizes(graph: Graph) -> Iterator[Edit]:
    for node in graph.nodes:
        if node.op == "requantize" and node.input(0).type == node.output.type:
            yield Edit((node,), {node.output: node.input(0)}, "nothing", "the scale stays the same")


def with_own_scales(node: Node) -> Value | None:
    """An operator whose scales TFLite prescribes gets those, and a requantize where the model has others."""
    y = node.output
    if y.quant is None or len(node.outputs) > 1 or node.input(0).quant is None:
        return None
    if has(node, Trait.JOINS):
        joined = [_requantized(x, y.type) for x in node.operands]
        return None if joined == list(node.operands) else rebuilt(node, joined).output
    x = node.input(0)
    quant = x.quant if has(node, Trait.KEEPS_SCALE) else spec.prescribed_scale(node, x.dtype)
    own = TensorType(y.shape, x.dtype, quant) if quant else y.type
    return None if own == y.type else requantized(rebuilt(node, node.inputs, [own]).output, y.type)


def _requantized(x: Value, like: TensorType) -> Value:
    new = requantized(x, like)
    return Value(new.type, x.name, new.data) if new is not x and x.is_constant else new


def with_symmetric_weights(graph: Graph) -> Graph:
    """TFLite's int8 layers ignore a zero point of their weights, and its int16 ones want an int64 bias."""
    replacements, coarser = {}, 0
    for node in graph.nodes:
        if not (has(node, Trait.WEIGHTED) and node.input(0).quant and node.input(1).data is not None):
            continue
        x, w, bias = node.input(0), node.input(1), node.optional_input(2)
        new = _symmetric(w, node.attrs.get("kernel_layout", "OI").index("O"))
        if w.quant is None or new.quant is None or (bias and bias.data is None):
            continue
        if new is not w or x.dtype == "int16":
            coarser += bool((new.type.real(np.asarray(new.data)) != w.type.real(np.asarray(w.data))).any())
            if bias:
                steps = np.rint(np.asarray(bias.data) * np.divide(w.quant.scales, new.quant.scales))
                bias = products.bias_operand(steps, x, new)
            replacements[node] = serving([node], [replace(node, inputs=(x, new, bias))])
    notes = list(graph.origin.notes)
    if coarser:
        notes.append(
            f"TFLite's weights have no zero point, so those of {count(coarser, 'layer')} were rounded again. "
            "To keep them exact, quantize the model with symmetric int8 weights."
        )
    return rewrite(graph, replacements, notes=notes) if replacements else graph


def _symmetric(w: Value, axis: int) -> Value:
    """Each channel keeps its scale if its integers fit once the zero point is taken off."""
    if w.quant is None or w.data is None or not any(w.quant.zero_points):
        return w
    steps = w.data - w.quant.arrays(w.type.rank)[1]
    largest = np.abs(np.moveaxis(steps, axis, 0)).reshape(w.shape[axis], -1).max(1)
    scales = np.maximum(largest / 127, 1) * w.quant.scales
    type = TensorType(
        w.shape, "int8", Quant.of(scales[0] if (scales == scales[0]).all() else scales, 0, axis)
    )
    return Value(type, w.name, quantized(w.type.real(w.data), type)[0])


def with_integer_ends(graph: Graph) -> Graph:
    """Without the quantize of each input and the dequantize of each output, which an accelerator lacks."""
    inputs, replacements = list(graph.inputs), dict[Value, Value]()
    for place, x in enumerate(graph.inputs):
        readers = graph.consumers.get(x, ())
        alike = len({node.outputs[0].type for node in readers}) == 1 and x not in graph.outputs
        if alike and all(_is_conversion(node, "quantize") for node in readers):
            inputs[place] = Value(readers[0].output.type, x.name)
            replacements |= {node.output: inputs[place] for node in readers}
    outputs = list(graph.outputs)
    for place, y in enumerate(graph.outputs):
        stored = None if y.is_constant else _dequantized_from(graph, y)
        if stored and stored not in (*outputs, *replacements, *graph.inputs):
            outputs[place] = stored
    if (tuple(inputs), tuple(outputs)) == (graph.inputs, graph.outputs):
        return graph
    return rewrite(graph, replacements, inputs=inputs, outputs=outputs, notes=graph.origin.notes)
