"""Compares a recording (outputs captured on hardware) with the reference, and finds what reproduces it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice, tee
from typing import TYPE_CHECKING, Any

import numpy as np

from offloadlab import formats, reference
from offloadlab.backends.planning import plan_for
from offloadlab.base.errors import Error, InputError
from offloadlab.base.progress import progress
from offloadlab.base.words import count, listing
from offloadlab.comparison import coverage, noise
from offloadlab.comparison.accuracy import Scorer, check_min_agreement
from offloadlab.comparison.compare_plan import compare_plan
from offloadlab.comparison.drift import Frame, state_notes
from offloadlab.comparison.measurements import Example, OperatorResult, OutputResult
from offloadlab.comparison.metrics import Metric
from offloadlab.comparison.output_error import Bounds, bounds_of, output_results
from offloadlab.comparison.recording import RECORDED, Candidate, Recording
from offloadlab.comparison.result import Comparison
from offloadlab.comparison.stats import amount, measure
from offloadlab.comparison.verify import check_tolerances
from offloadlab.datasets import Samples
from offloadlab.datasets.dataset import by_tensor_names
from offloadlab.datasets.inputs import as_dataset
from offloadlab.ir import Array, Carrier, Graph
from offloadlab.ops.arithmetic import ARITHMETICS
from offloadlab.partitioning import Plan, Tolerance, compile_plan

if TYPE_CHECKING:
    from offloadlab.workers.device import Device

RunMany = Callable[[Iterable[Sequence[Array]]], Iterator[list[Array]]]

_FAR_BETTER = 4
"""By what factor another reading of the samples must lessen the error, to be worth naming."""


def compare_recording(
    model: Plan | Graph,
    inputs: Any,
    outputs: Any,
    atol: float | None,
    rtol: float | None,
    arithmetic: str | None,
    device: Device | None,
    min_agreement: float | None = None,
    metric: Metric | None = None,
) -> Comparison:
    check_tolerances(atol, rtol)
    started = time.perf_counter()
    plan = model if isinstance(model, Plan) else _plan_of(model)
    graph = plan.graph
    check_min_agreement(min_agreement, graph, metric)
    arithmetic = arithmetic or plan.arithmetic
    if inputs is None:
        raise InputError("Recorded outputs need the inputs that they were recorded for. Pass those too.")
    dataset = as_dataset(graph.inputs, inputs)
    samples, recorded = (
        dataset.samples(graph),
        Samples(
            by_tensor_names(as_dataset(graph.outputs, outputs), graph, "outputs"), graph.outputs, "output"
        ),
    )
    if len(recorded) not in (len(samples), samples.available):
        raise InputError(
            f"There are inputs for {count(len(samples), 'sample')} ({samples.source}), but outputs for "
            f"{len(recorded):,} ({recorded.source}). Give one set of outputs for each sample, in order."
        )
    if plan.no_reference and plan.defects:
        return compare_plan(plan, dataset, atol, rtol, arithmetic=arithmetic, device=device)
    runs, notes = _candidate_runs(plan, arithmetic, device, samples.sequence)
    candidates = [Candidate(name, name == arithmetic or name in ARITHMETICS) for name in runs]
    scorer = Scorer(graph, samples, ("the reference", "the recording"), metric)
    bounds = bounds_of(atol, rtol)
    totals: list[OutputResult] = []
    worst: tuple[float, Example | None] = (-1, None)
    has_signal, frames = False, []
    carrier = Carrier(graph)
    one_frame = replace(graph.step, outputs=graph.outputs, state=()) if graph.state else graph
    given, *copies = tee(samples, 1 + len(runs))
    computed = (run(copy) for run, copy in zip(runs.values(), copies, strict=True))
    together = zip(given, islice(recorded, len(samples)), *computed, strict=True)
    with progress(together, len(samples), "Comparing") as stream:
        for sample, (arrays, actual, *answers) in enumerate(stream):
            candidates = [_with_sample(c, graph, actual, y) for c, y in zip(candidates, answers, strict=True)]
            example = Example.copying(sample, arrays, actual, answers[0])
            step_inputs = carrier.inputs(arrays)
            found = _results(plan, one_frame, arithmetic, replace(example, inputs=tuple(step_inputs)), bounds)
            if samples.sequence and graph.state:
                carrier.keep(reference.prepare(graph.step, arithmetic).run(step_inputs))
            totals = [a + b for a, b in zip(totals, found, strict=True)] if sample else found
            frames += [Frame(tuple(result.stats for result in found))] * samples.sequence
            scorer.add(sample, example.expected, actual)
            has_signal = has_signal or _has_signal(graph, example)
            excess = max((result.stats.excess for result in found if result.stats), default=0)
            if excess > worst[0]:
                worst = excess, example
    recording = Recording(
        recorded.source, len(samples), tuple(candidates), notes=notes, has_signal=has_signal
    )
    engine_matches = any(not c.is_arithmetic and c.identical == len(samples) for c in candidates)
    if engine_matches and not recording.is_explained and not plan.no_reference:
        check = compare_plan(plan, dataset, arithmetic=arithmetic, device=device)
        recording = replace(recording, engine_passes=check.passed)
    if graph.state and not recording.is_explained and not all(output.is_close for output in totals):
        hint = _other_reading(plan, arithmetic, samples, recorded, totals)
        recording = replace(recording, other_reading=hint)
    return Comparison(
        plan,
        arithmetic,
        dict.fromkeys(plan.targets, RECORDED),
        source=samples.source,
        samples=len(samples),
        operators=tuple(_unmeasured(plan)) if plan.targets else (),
        outputs=tuple(totals),
        example=worst[1],
        obstacle=None,
        atol=atol,
        rtol=rtol,
        device=device,
        seconds=time.perf_counter() - started,
        accuracy=scorer.result,
        agreement=scorer.agreement,
        min_agreement=min_agreement,
        scores=scorer.scores,
        recording=recording,
        notes=(*samples.notes, *recorded.notes, *state_notes(graph, samples)),
        inputs=dataset,
        frames=tuple(frames),
    )


def _other_reading(
    plan: Plan, arithmetic: str, samples: Samples, recorded: Samples, found: Sequence[OutputResult]
) -> str | None:
    """A sentence, if the recording fits far better with the state carried, or with it reset."""
    graph, best = plan.graph, Candidate("", True)
    for name in dict.fromkeys([arithmetic, *sorted(ARITHMETICS)]):
        candidate = Candidate(name, True)
        with suppress(Error):
            answers = _on_reference(graph, name, not samples.sequence)(samples)
            for actual, answer in zip(recorded, answers, strict=False):
                candidate = _with_sample(candidate, graph, actual, answer)
            if not best.worst or (candidate.worst and candidate.worst.excess < best.worst.excess):
                best = candidate
    excess = max(output.stats.excess for output in found if output.stats)
    if best.worst is None or best.worst.excess > max(1, excess / _FAR_BETTER):
        return None
    off = amount(best.worst.largest, best.worst.integer)
    how = "exactly" if best.identical == len(samples) else f"to within {off}"
    if samples.sequence:
        return (
            f"With the state reset before each sample, {best.name} arithmetic reproduces the recording "
            f"{how}. If the board is meant to do that, leave out sequence=True or --sequence."
        )
    return (
        f"A sequence would fit: with the state carried from each sample to the next, {best.name} arithmetic "
        f"reproduces the recording {how}. Use ol.Dataset(..., sequence=True) or --sequence."
    )


def _on_reference(graph: Graph, arithmetic: str, sequence: bool) -> RunMany:
    program = reference.prepare(graph, arithmetic)
    return program.run_sequence if sequence else program.run_many


def _plan_of(graph: Graph) -> Plan:
    """A program brings its own placement. Any other graph runs on the reference alone."""
    return plan_for(graph, [None], {}) if formats.of(graph).is_compiled else Plan(graph, (), (), {})


def _candidate_runs(
    plan: Plan, arithmetic: str, device: Device | None, sequence: bool
) -> tuple[Mapping[str, RunMany], tuple[str, ...]]:
    """The chosen arithmetic first, then the others, then the plan's engine. Also what could not be tried."""
    if plan.no_reference:
        compiled = compile_plan(plan, device, arithmetic)
        engine = str(plan.targets[0].engine.info(device))
        return {engine: compiled.run_sequence if sequence else partial(map, compiled.run)}, ()
    runs: dict[str, RunMany] = {arithmetic: _on_reference(plan.graph, arithmetic, sequence)}
    notes = []
    for name in sorted(ARITHMETICS.keys() - {arithmetic}) if arithmetic in ARITHMETICS else ():
        try:
            runs[name] = _on_reference(plan.graph, name, sequence)
        except Error as error:
            notes.append(f"The {name} arithmetic was not tried. {error}")
    try:
        engines = [target.engine.info(device) for target in plan.targets]
        if plan.regions and all(engine.evidence != "none" for engine in engines):
            compiled = compile_plan(plan, device, arithmetic)
            runs[listing(engines)] = compiled.run_sequence if sequence else partial(map, compiled.run)
    except Error as error:
        notes.append(f"The plan's engine was not tried. {error}")
    return runs, tuple(notes)


def _results(
    plan: Plan, graph: Graph, arithmetic: str, example: Example, bounds: Bounds | None
) -> list[OutputResult]:
    """`graph` is the plan's, with its state among the inputs."""
    tolerance = plan.output_tolerance
    program = partial(compile_plan, plan, None) if plan.no_reference else partial(reference.prepare, graph)
    inner = cache(lambda: program(arithmetic).trace(example.inputs))
    results = output_results(
        graph, example.actual, example.expected, inner, tolerance, example.sample, bounds
    )
    # What flips a quantizer's step is left to the named arithmetics, or to the caller's bounds.
    if bounds or all(result.is_close for result in results) or noise.quantizes_floats(graph):
        return results
    if plan.no_reference or arithmetic not in ARITHMETICS:
        return results
    errors = [result.stats for result in results if result.stats]
    allowed = noise.with_allowance(errors, graph, arithmetic, example.inputs, example.expected, tolerance)
    return [replace(result, stats=stats) for result, stats in zip(results, allowed, strict=True)]


def _has_signal(graph: Graph, example: Example) -> bool:
    void = coverage.without_signal(graph, example.inputs)
    outputs = zip(graph.outputs, example.expected, strict=True)
    return any(value not in void and np.isfinite(array).any() for value, array in outputs)


def _with_sample(
    candidate: Candidate, graph: Graph, actual: Sequence[Array], answer: Sequence[Array]
) -> Candidate:
    outputs = zip(graph.outputs, actual, answer, strict=True)
    errors = [measure(found, wanted, value.type, Tolerance()) for value, found, wanted in outputs]
    return replace(
        candidate,
        identical=candidate.identical + (not any(stats.largest for stats in errors)),
        worst=max(filter(None, (candidate.worst, *errors)), key=lambda stats: stats.excess, default=None),
    )


def _unmeasured(plan: Plan) -> Iterator[OperatorResult]:
    cycles = plan.cost.cycles
    for row in plan.operators:
        runs_on = None if row.placement == "folded" else "whatever made the recording"
        yield OperatorResult(row, runs_on, cycles.get(row.index), probe=None, local=None, accumulated=None)
