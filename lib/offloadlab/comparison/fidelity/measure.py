"""Runs a converted or quantized model beside its original.

One fault spoils every tensor after it, so the error in the real run cannot say where it is. Each layer is
therefore also tried alone, on the original's exact inputs, where nothing before it can matter.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from offloadlab import reference
from offloadlab.base.errors import InputError
from offloadlab.base.progress import progress
from offloadlab.comparison.accuracy import Scorer, check_min_agreement, in_real_units
from offloadlab.comparison.drift import state_notes
from offloadlab.comparison.fidelity.alignment import Aligner, computes
from offloadlab.comparison.fidelity.checks import Checks, errors, stored_form
from offloadlab.comparison.fidelity.discarded import EVERYTHING, Bounds, ignored_by, useful_ranges
from offloadlab.comparison.fidelity.fidelity import Fidelity
from offloadlab.comparison.fidelity.layer import Layer
from offloadlab.comparison.fidelity.layouts import Match
from offloadlab.comparison.fidelity.matching import match_inputs, match_interface
from offloadlab.comparison.fidelity.twin import Values, as_given, is_quantized
from offloadlab.comparison.metrics import Metric
from offloadlab.comparison.stats import ErrorStats
from offloadlab.datasets import Samples
from offloadlab.datasets.inputs import as_dataset, samples_for
from offloadlab.ir import Array, Graph, State, Value
from offloadlab.ir.sequences import can_carry
from offloadlab.ops.kernel_steps import MASK_MAGNITUDE
from offloadlab.ops.quantization import real_range
from offloadlab.passes.quantization.scales import MASK

Group = Sequence[tuple[list[Array], list[Array]]]
"""Some samples, each as it was given and as the model stores it."""

_MOST_PROBES = 8
# Small samples are measured together, until their largest tensor has about this many values.
_BATCH_VALUES = 1 << 17

Tracer = Callable[[Iterable[Sequence[Array]]], Iterable[Values]]


def compare_with_original(
    graph: Graph,
    original: Graph,
    inputs: Any,
    arithmetic: str | None,
    metric: Metric | None = None,
    min_agreement: float | None = None,
) -> Fidelity:
    check_min_agreement(min_agreement, graph, metric)
    has_scales = any(map(is_quantized, graph.producer))
    if any(map(is_quantized, original.producer)) and not has_scales:
        raise InputError(
            "The model has no quantized tensor, but its original has. Pass the quantized one first, and the "
            "float one as original=."
        )
    if has_scales and graph is original:
        raise InputError(
            "The original is itself quantized, and the very same model. Pass the one it came from."
        )
    arithmetic = arithmetic or reference.default_arithmetic(graph)
    ways = match_inputs(graph, original)
    named = match_interface(graph.outputs, original.outputs)
    twins = {mine: match.original for mine, match in (ways[0] | named).items()}
    graph, original = (
        _paired_like(graph, original, {theirs: mine for mine, theirs in twins.items()}),
        _paired_like(original, graph, twins),
    )
    samples = _samples(graph, ways[0], inputs)
    ours, theirs = reference.prepare(graph, arithmetic), reference.prepare(original)
    together = max(
        1,
        _BATCH_VALUES
        // max(1, *(x.type.size for x in (*graph.inputs, *graph.producer) if not x.is_constant)),
    )

    def from_the_start() -> list[Tracer]:
        """For both models. In a sequence each carries its own state, so that errors build up as they will."""
        carries = samples.sequence and bool(graph.state or original.state)
        return [partial(map, each.frame_tracer()) if carries else each.trace_many for each in (ours, theirs)]

    def run(group: Group, entries: Mapping[Value, Match], tracers: Sequence[Tracer]) -> tuple[Values, Values]:
        traced = _stacked(tracers[0](stored for _, stored in group))
        exact = _stacked(tracers[1](_original_inputs(graph, original, entries, x) for x, _ in group))
        return traced, {value: _real(value, stack, has_scales) for value, stack in exact.items()}

    probes = list(islice(samples.with_originals(), min(together, _MOST_PROBES)))
    found = [
        Aligner(graph, original, *run(probes, way, from_the_start()), named).aligned(way) for way in ways
    ]
    # In the wrong layout, the first operator that mixes values disagrees already.
    results = [y for node in graph.nodes if computes(node) for y in node.outputs]
    matches = max(found, key=lambda alignment: [y in alignment.confirmed for y in results]).matches
    del found
    ends = {place: value for place, value in enumerate(graph.outputs) if value in matches}
    sides = (
        ("the float model", "the quantized model")
        if has_scales and not any(map(is_quantized, original.producer))
        else ("the original", "the converted model")
    )
    scorer = Scorer(graph, samples, sides, metric)
    is_scored = len(ends) == len(graph.outputs)
    if (samples.labels or metric or min_agreement is not None) and not is_scored:
        raise InputError("The models' outputs cannot all be matched, so neither labels nor a metric apply.")
    is_eight_bit = has_scales and all(np.dtype(x.dtype).itemsize == 1 for x in filter(is_quantized, matches))
    checks = Checks(graph, original, matches)
    layers: list[Layer] = []
    outputs: dict[int, ErrorStats] = {}
    done = 0
    with progress(samples.with_originals(), len(samples), "Comparing") as stream:
        remaining, tracers = iter(stream), from_the_start()
        while group := list(islice(remaining, together)):
            traced, exact = run(group, matches, tracers)
            actual = [in_real_units(value, traced[value]) for value in ends.values()]
            expected = [matches[y].arranged(exact[matches[y].original], y.shape) for y in ends.values()]
            ignored = (
                ignored_by(metric, expected, [_held(graph, y) for y in graph.outputs])
                if metric and has_scales
                else ()
            )
            at_ends = dict(zip((matches[y].original for y in ends.values()), ignored, strict=False))
            useful = useful_ranges(original, exact, at_ends, is_eight_bit)
            measured = checks.run(traced, exact, useful)
            layers = [a + b for a, b in zip(layers, measured, strict=True)] if done else measured
            for place, stats in zip(ends, map(errors, actual, expected), strict=True):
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
        notes=(
            *_layout_notes(graph, matches),
            *(notes if inputs is None and has_scales else samples.notes),
            *(state_notes(graph, samples) if graph.state or samples.sequence else ()),
        ),
        scores=scorer.scores,
        agreement=scorer.agreement,
        min_agreement=min_agreement,
    )


def _paired_like(graph: Graph, other: Graph, own: Mapping[Value, Value]) -> Graph:
    """With the state that the user has paired up in the other model. `own` has its tensors' counterparts."""
    known = {state.before for state in graph.state}
    ends = ((own.get(state.before), own.get(state.after)) for state in other.state)
    new = [
        State.from_zero(before.name, before, after)
        for before, after in ends
        if before in graph.inputs and before and after and before not in known and can_carry(before, after)
    ]
    return replace(graph, state=(*graph.state, *new)) if new else graph


def _stacked(traces: Iterable[Values]) -> Values:
    """Each value with one more axis in front, which runs over the samples."""
    kept = list(traces)
    return {value: np.stack([trace[value] for trace in kept]) for value in kept[0] if not value.is_constant}


def _samples(graph: Graph, entries: Mapping[Value, Match], inputs: Any) -> Samples:
    """Samples in the original's layout, and under its names, fit too."""

    def taken_by(taker: Graph) -> Samples:
        moved = (
            x.name
            for x, own in zip(taker.inputs, graph.inputs, strict=True)
            if entries[own].moves_channels_last or own.name in graph.origin.channels_moved
        )
        taker = replace(taker, origin=replace(graph.origin, channels_moved=tuple(moved)))
        return samples_for(taker, None if inputs is None else as_dataset(graph.inputs, inputs))

    try:
        return taken_by(graph)
    except InputError:
        with suppress(InputError):
            return taken_by(
                Graph(tuple(Value(x.type, entries[x].original.name) for x in graph.inputs), (), ())
            )
        raise


def _original_inputs(
    graph: Graph, original: Graph, matches: Mapping[Value, Match], given: Sequence[Array]
) -> list[Array]:
    """Real numbers as they were given, or what stored integers stand for."""
    pairs = zip(graph.inputs, given, strict=True)
    real = {matches[value].original: matches[value].restored(in_real_units(value, x)) for value, x in pairs}
    return [as_given(value, real[value]) for value in original.inputs]


def _real(value: Value, stack: Array, for_quantized: bool) -> Array:
    """A quantized model is held to a mask that its scales can reach."""
    if for_quantized and stack.dtype.kind == "f" and stack.min(initial=0) <= -MASK_MAGNITUDE:
        return np.where(stack <= -MASK_MAGNITUDE, stack.dtype.type(MASK), stack)
    return in_real_units(value, stack)


def _held(graph: Graph, output: Value) -> Bounds:
    stored = stored_form(graph, output)
    return real_range(stored.type) if stored.quant else EVERYTHING


def _layout_notes(graph: Graph, matches: Mapping[Value, Match]) -> Iterable[str]:
    for role, values in (("Input", graph.inputs), ("Output", graph.outputs)):
        for value in dict.fromkeys(values):
            if (match := matches.get(value)) and match.axes:
                theirs = f"the original's {match.original.name!r}"
                yield f"{role} {value.name!r} is {theirs}, transposed by {match.axes}."
