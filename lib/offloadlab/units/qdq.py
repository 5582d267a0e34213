"""QDQ groups: dequantize → float operator → quantize, seen as one quantized operator."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.ir import CALL, OPAQUE, Graph, Node, Quant, TensorType, Value
from offloadlab.ops import Trait, has
from offloadlab.ops.kernel_steps import dtype_range
from offloadlab.ops.products import PRODUCTS, accumulator_quant
from offloadlab.ops.registry import make_node, stored_attributes
from offloadlab.units.fusion import absorb
from offloadlab.units.unit import Unit

# Operators that have no quantized form in any runtime, or whose meaning we do not know.
_NOT_GROUPED = {OPAQUE, CALL, "where", "cumulative_sum"}


def quantized_units(graph: Graph) -> list[Unit]:
    """The groups of a graph, wherever it came from. They may share their dequantize nodes."""
    finder = _Finder(graph)
    return list(filter(None, map(finder.group, dict.fromkeys(finder.candidates()))))


def _is_conversion(node: Node | None, op: str) -> bool:
    """Between floats and integers that have one scale."""
    if node is None or node.op != op or node.is_folded:
        return False
    quant = (node.output if op == "quantize" else node.input(0)).quant
    return quant is not None and not quant.per_channel


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._returned = graph, set(graph.outputs)

    def candidates(self) -> Iterator[Node]:
        for node in self._graph.nodes:
            if _is_conversion(node, "dequantize"):
                yield from self._readers(node.output)

    def _readers(self, value: Value) -> list[Node]:
        return [node for node in self._graph.consumers.get(value, ()) if not node.is_folded]

    def _only_reader(self, value: Value) -> Node | None:
        readers = self._readers(value)
        return readers[0] if len(readers) == 1 and value not in self._returned else None

    def group(self, node: Node) -> Unit | None:
        graph = self._graph
        floats = [value for value in node.operands if value.type.is_float and not value.is_constant]
        producers = [graph.producer.get(value) for value in floats]
        if not all(_is_conversion(producer, "dequantize") for producer in producers):
            return None
        dequantizers = {producer.output: producer for producer in producers if producer}
        leading = tuple(sorted(dequantizers.values(), key=graph.position.__getitem__))
        if _is_conversion(node, "quantize"):
            change = replace(node, op="requantize", inputs=leading[0].inputs, attrs={"rounding": "upward"})
            return Unit((*leading, node), (change,), shared=leading)
        gives_floats = node.outputs and all(value.type.is_float for value in node.outputs)
        if node.op in _NOT_GROUPED or has(node, Trait.CONVERTS) or not gives_floats:
            return None
        follower = self._only_reader(node.output)
        activated = absorb(node, follower) if follower and follower.op in ("relu", "relu6") else None
        activation = [follower] if follower and activated else []
        ends = [self._only_reader(value) for value in (activation[0] if activation else node).outputs]
        quantizers = [end for end in ends if end and _is_conversion(end, "quantize")]
        if len(quantizers) < len(ends) or not self._can_wait_for_last(quantizers):
            return None
        stored = {value: producer.input(0) for value, producer in dequantizers.items()}
        inputs = _quantized_inputs(node, stored)
        fused = inputs and _view(
            replace(activated or node, inputs=inputs), [end.output for end in quantizers]
        )
        if not fused:
            return None
        nodes = (*leading, node, *activation, *sorted(quantizers, key=graph.position.__getitem__))
        return Unit(nodes, fused, shared=leading)

    def _can_wait_for_last(self, quantizers: Sequence[Node]) -> bool:
        """A unit runs where its last node stands, so nothing before that may need one of its results."""
        position = self._graph.position
        last = max(position[node] for node in quantizers)
        return all(position[reader] > last for node in quantizers for reader in self._readers(node.output))


def _quantized_inputs(node: Node, stored: dict[Value, Value]) -> tuple[Value | None, ...] | None:
    """None if a float operand has no quantized form."""
    inputs: list[Value | None] = []
    for place, value in enumerate(node.inputs):
        if value is None or not value.type.is_float:
            inputs.append(value)
            continue
        if has(node, Trait.WEIGHTED) and place == 2 and inputs[0] and inputs[1]:
            integers = _bias(value, inputs[0], inputs[1])
        else:
            integers = stored.get(value) or stored_constant(value)
        # A normalisation keeps its scale and shift as they are, whether or not they are quantized.
        if integers is None and not (node.op.endswith("_norm") and value.is_constant):
            return None
        inputs.append(integers or value)
    return tuple(inputs)


def stored_constant(value: Value) -> Value | None:
    """The integers that a constant was dequantized from, rearranged as the constant has been since."""
    moves: list[Node] = []
    producer = value.made_by
    while producer is not None and producer.op in ("transpose", "reshape"):
        moves.append(producer)
        producer = producer.input(0).made_by
    if producer is None or producer.op != "dequantize" or not value.is_constant:
        return None
    integers = producer.input(0)
    try:
        for move in reversed(moves):
            integers = make_node(move.op, (integers,), move.attrs).output
    except ModelError:
        return None
    return integers


def _bias(bias: Value, x: Value, w: Value) -> Value | None:
    """In steps of the accumulator. A bias that is float or at another scale is rounded, as runtimes do."""
    quant = accumulator_quant(x, w, 0) if x.quant and not x.quant.per_channel else None
    if quant is None or not bias.is_constant or len(quant.scales) not in (1, bias.type.size):
        return None
    type, given = TensorType(bias.shape, "int32", quant), stored_constant(bias)
    if given and given.type == type:
        return given
    if bias.data is None:
        return Value(type, bias.name, missing=bias.missing)
    with np.errstate(all="ignore"):
        steps = np.rint(bias.data / np.array(quant.scales))
    return Value(type, bias.name, steps.astype(np.int32)) if (np.abs(steps) < 2**31).all() else None


def _view(node: Node, results: Sequence[Value]) -> tuple[Node, ...] | None:
    """Of a node whose inputs are quantized already."""
    data = node.input(0)
    if node.op in PRODUCTS and not _scales_are_per_output(node):
        return None
    if not has(node, Trait.SELECTS):
        return (replace(node, outputs=tuple(results)),)
    assert data.quant is not None, "a group's data is dequantized"
    keys = stored_attributes(node)
    units = {key: _in_stored_units(node.attrs[key], data.quant, data.dtype) for key in keys}
    node = replace(node, attrs={**node.attrs, **units})
    if all((y.dtype, y.quant) == (data.dtype, data.quant) for y in results):
        return (replace(node, outputs=tuple(results)),)
    if len(results) > 1 or units:
        return None
    moved = Value(replace(data.type, shape=results[0].shape))
    return replace(node, outputs=(moved,)), Node(
        "requantize", (moved,), (results[0],), {"rounding": "upward"}
    )


def _scales_are_per_output(product: Node) -> bool:
    """Scales along an axis that is summed over cannot be taken out of the sum."""
    x, w = product.input(0), product.input(1)
    if x.quant is None or w.quant is None or x.quant.per_channel:
        return False
    if product.op == "batch_matmul":
        return not w.quant.per_channel or (w.type.rank > 1 and w.quant.axis == w.type.rank - 1)
    shared_by_groups = product.op.endswith("_transpose") and product.attrs["groups"] > 1
    output_axis = product.attrs.get("kernel_layout", "OI").index("O")
    return not w.quant.per_channel or (w.quant.axis == output_axis and not shared_by_groups)


def _in_stored_units(real: float, quant: Quant, dtype: str) -> int:
    steps = np.rint(np.nan_to_num(real / quant.scale)) + quant.zero_point
    return int(np.clip(steps, *dtype_range(dtype)))
