"""Runs a quantized model beside its float original.

A bad scale spoils every tensor after it, so the error in the real run cannot say where the fault is. Each
layer is therefore also tried alone, on the float model's exact inputs, where nothing before it can matter.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from offloadlab import reference
from offloadlab.base.errors import InputError
from offloadlab.base.progress import progress
from offloadlab.comparison.accuracy import Scorer, check_min_agreement, in_real_units
from offloadlab.comparison.fidelity.discarded import EVERYTHING, Bounds, ignored_by, useful_ranges
from offloadlab.comparison.fidelity.fidelity import Fidelity, Layer
from offloadlab.comparison.fidelity.matching import CONVERSIONS, Match, match
from offloadlab.comparison.metrics import Metric
from offloadlab.comparison.stats import ErrorStats, measure
from offloadlab.datasets.inputs import as_dataset, samples_for
from offloadlab.ir import Array, Graph, Node, TensorType, Value
from offloadlab.ops import Trait, has
from offloadlab.ops.quantization import quantized, real_range
from offloadlab.partitioning import Tolerance
from offloadlab.passes.quantization.scales import Range

Values = Mapping[Value, Array]

# Small samples are measured together, until their largest tensor has about this many values.
_BATCH_VALUES = 1 << 17


def compare_with_original(
    graph: Graph,
    original: Graph,
    inputs: Any,
    arithmetic: str | None,
    metric: Metric | None = None,
    min_agreement: float | None = None,
) -> Fidelity:
    check_min_agreement(min_agreement, graph, metric)
    if not any(map(_is_quantized, graph.producer)):
        raise InputError(
            "The model has no quantized tensor. Pass the quantized one, and the float as original=."
        )
    if any(map(_is_quantized, original.producer)):
        raise InputError("The original is itself quantized. Pass the float model that it was made from.")
    arithmetic = arithmetic or reference.default_arithmetic(graph)
    matches = match(graph, original)
    samples = samples_for(graph, None if inputs is None else as_dataset(graph.inputs, inputs))
    ends = {place: value for place, value in enumerate(graph.outputs) if value in matches}
    scorer = Scorer(graph, samples, ("the float model", "the quantized model"), metric)
    is_scored = len(ends) == len(graph.outputs)
    if (samples.labels or metric or min_agreement is not None) and not is_scored:
        raise InputError("The models' outputs cannot all be matched, so neither labels nor a metric apply.")
    is_eight_bit = all(np.dtype(value.dtype).itemsize == 1 for value in filter(_is_quantized, matches))
    checks = list(_layer_checks(graph, matches))
    ours, theirs = reference.prepare(graph, arithmetic), reference.prepare(original)
    layers: list[Layer] = []
    outputs: dict[int, ErrorStats] = {}
    together = max(1, _BATCH_VALUES // max(1, *(value.type.size for value in matches)))
    done = 0
    with progress(samples.with_originals(), len(samples), "Comparing") as stream:
        remaining = iter(stream)
        while group := list(islice(remaining, together)):
            traced = _stacked(ours.trace_many(stored for _, stored in group))
            exact = _stacked(theirs.trace_many(_as_floats(graph, original, matches, x) for x, _ in group))
            actual = [in_real_units(value, traced[value]) for value in ends.values()]
            expected = [exact[matches[value].original] for value in ends.values()]
            ignored = ignored_by(metric, expected, [_held(graph, y) for y in graph.outputs]) if metric else ()
            at_ends = dict(zip((matches[y].original for y in ends.values()), ignored, strict=False))
            useful = useful_ranges(original, exact, at_ends, is_eight_bit)
            found = [
                check.run(traced, exact, useful.get(check.match.original, EVERYTHING)) for check in checks
            ]
            layers = [a + b for a, b in zip(layers, found, strict=True)] if done else found
            for place, stats in zip(ends, map(_errors, actual, expected), strict=True):
                outputs[place] = outputs[place] + stats if done else stats
            for row in range(len(group) if is_scored else 0):
                scorer.add(done + row, [y[row, ...] for y in expected], [y[row, ...] for y in actual])
            done += len(group)
    taken = {pair.original for pair in matches.values()}
    notes = ("Scales suit the data they were calibrated on, so random inputs prove little. Pass a dataset.",)
    return Fidelity(
        graph,
        original,
        arithmetic,
        samples.source,
        len(samples),
        tuple(layers),
        outputs,
        unmatched=tuple(v for v in graph.producer if not v.is_constant and v not in matches),
        unmatched_original=tuple(v for v in original.producer if not v.is_constant and v not in taken),
        accuracy=scorer.result,
        notes=notes if inputs is None else samples.notes,
        scores=scorer.scores,
        agreement=scorer.agreement,
        min_agreement=min_agreement,
    )


def _stacked(traces: Iterable[Values]) -> Values:
    """Each value with one more axis in front, which runs over the samples."""
    kept = list(traces)
    return {value: np.stack([trace[value] for trace in kept]) for value in kept[0] if not value.is_constant}


def _as_floats(
    graph: Graph, original: Graph, matches: Mapping[Value, Match], given: Sequence[Array]
) -> list[Array]:
    """The original's inputs: real numbers as they were given, or what stored integers stand for."""
    real = {
        matches[value].original: in_real_units(value, x) for value, x in zip(graph.inputs, given, strict=True)
    }
    return [real[value].astype(value.dtype) for value in original.inputs]


def _is_quantized(value: Value) -> bool:
    return value.quant is not None and not value.is_constant and np.dtype(value.dtype).itemsize <= 2


def _held(graph: Graph, output: Value) -> Bounds:
    stored = _stored_form(graph, output)
    return real_range(stored.type) if stored.quant else EVERYTHING


def _errors(actual: Array, expected: Array) -> ErrorStats:
    kind = TensorType(expected.shape, "float64")
    return measure(actual.astype(np.float64), expected.astype(np.float64), kind, Tolerance())


@dataclass(frozen=True)
class _LayerCheck:
    value: Value
    node: Node | None
    match: Match
    in_floats: Callable[[Values], Array] | None
    """The layer with its quantized weights, from the float model's tensors. None if it has no weights."""
    inherits_from: Value | None
    joined_by: Node | None

    def run(self, traced: Values, exact: Values, bounds: Bounds) -> Layer:
        """Error beyond `bounds` is discarded by what follows, and does not count."""
        type, wanted = self.value.type, np.asarray(exact[self.match.original].clip(*bounds))

        def stored(real: Array) -> Array:
            return np.asarray(type.real(quantized(np.nan_to_num(real), type)[0]).clip(*bounds))

        finite = np.nan_to_num(wanted.astype(np.float64), posinf=0, neginf=0)
        rounded, held = stored(wanted), finite.clip(*real_range(type))
        return Layer(
            self.value,
            self.node,
            self.match,
            accumulated=_errors(np.asarray(type.real(traced[self.value]).clip(*bounds)), wanted),
            own=_errors(stored(self.in_floats(exact)) if self.in_floats else rounded, wanted),
            span=Range.of(wanted),
            clipped=quantized(finite, type)[1],
            clipping_noise=float(np.square(finite - held).sum()),
            rounding_noise=float(np.square(rounded - held).sum()),
            inherits_from=self.inherits_from,
            joined_by=self.joined_by,
        )


def _layer_checks(graph: Graph, matches: Mapping[Value, Match]) -> Iterator[_LayerCheck]:
    for value in (*graph.inputs, *graph.producer):
        if not _is_quantized(value) or value not in matches:
            continue
        node = _layer_node(graph, value)
        keeps = node and (has(node, Trait.KEEPS_SCALE) or node.op in CONVERSIONS)
        operands = [_stored_form(graph, operand) for operand in node.operands] if node and keeps else []
        yield _LayerCheck(
            value,
            node,
            matches[value],
            _in_floats(node, matches) if node else None,
            next((x for x in operands if x.quant == value.quant and not x.is_constant), None),
            _scale_sharing_node(graph, value),
        )


def _scale_sharing_node(graph: Graph, value: Value) -> Node | None:
    """The operator, such as a concatenation a few nodes on, that gives this and other values one scale."""
    for _ in range(4):
        readers = graph.consumers.get(value, ())
        node = next((n for n in readers if has(n, Trait.KEEPS_SCALE) and n.output.quant == value.quant), None)
        if node is None or sum(not operand.is_constant for operand in node.operands) > 1:
            return node
        value = node.output
    return None


def _layer_node(graph: Graph, value: Value) -> Node | None:
    """A float operator and the quantize after it are one layer."""
    node = graph.producer.get(value)
    return graph.producer.get(node.input(0), node) if node and node.op == "quantize" else node


def _stored_form(graph: Graph, value: Value) -> Value:
    node = graph.producer.get(value)
    return node.input(0) if node and node.op == "dequantize" else value


def _in_floats(node: Node, matches: Mapping[Value, Match]) -> Callable[[Values], Array] | None:
    varying = list(dict.fromkeys(value for value in node.operands if not value.is_constant))
    constants = [value for value in node.operands if value.is_constant]
    if not has(node, Trait.RESCALES) or not constants or any(value not in matches for value in varying):
        return None
    if any(value.data is None or not (value.quant or value.type.is_float) for value in constants):
        return None
    floats = {value: _as_float(value) for value in (*node.operands, node.output)}
    inputs: Sequence[Value | None] = [value and floats[value] for value in node.inputs]
    in_floats = replace(node, inputs=tuple(inputs), outputs=(floats[node.output],), source=None)
    program = reference.prepare(
        Graph(tuple(floats[value] for value in varying), in_floats.outputs, (in_floats,))
    )

    def run(exact: Values) -> Array:
        stacks = (exact[matches[value].original].astype(np.float32) for value in varying)
        return np.stack([outputs[0] for outputs in program.run_many(zip(*stacks, strict=True))])

    return run


def _as_float(value: Value) -> Value:
    data = None if value.data is None else np.asarray(value.type.real(value.data), np.float32)
    return Value(TensorType(value.shape, "float32"), value.name, data)
