"""Runs a plan and the reference on the same samples, and measures the error at every operator."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from offloadlab import reference
from offloadlab.base.errors import UnsupportedError
from offloadlab.comparison import coverage, noise
from offloadlab.comparison.coverage import Spread
from offloadlab.comparison.drift import Frame
from offloadlab.comparison.limits import allowed_error
from offloadlab.comparison.local_error import Judge
from offloadlab.comparison.measurements import Example, OutputResult
from offloadlab.comparison.output_error import Bounds, output_results
from offloadlab.comparison.probes import Probe, probes_of
from offloadlab.comparison.stats import ErrorStats
from offloadlab.ir import Array, Carrier, Graph, Value
from offloadlab.partitioning import Plan, compile_plan

if TYPE_CHECKING:
    from offloadlab.workers.device import Device

Values = Mapping[Value, Array]
Key = TypeVar("Key")
Sum = TypeVar("Sum", ErrorStats, Spread)


@dataclass(frozen=True)
class Errors:
    """What one sample showed, or the sum of several."""

    local: Mapping[Probe, ErrorStats] = field(default_factory=dict)
    accumulated: Mapping[Probe, ErrorStats] = field(default_factory=dict)
    spreads: Mapping[tuple[Probe, Value], Spread] = field(default_factory=dict)
    unjudged: Mapping[Probe, str] = field(default_factory=dict)
    """Why the second opinion gave no answer on some sample."""
    overflowed: frozenset[Probe] = frozenset()
    outputs: Sequence[OutputResult] = ()
    example: Example | None = None
    samples: int = 0

    def __add__(self, other: Errors) -> Errors:
        if not self.samples:
            return other
        return Errors(
            _summed(self.local, other.local),
            _summed(self.accumulated, other.accumulated),
            _summed(self.spreads, other.spreads),
            {**other.unjudged, **self.unjudged},
            self.overflowed | other.overflowed,
            [mine + theirs for mine, theirs in zip(self.outputs, other.outputs, strict=True)],
            other.example if other.severity > self.severity else self.example,
            self.samples + other.samples,
        )

    @property
    def severity(self) -> tuple[float, bool, float]:
        """Orders samples by how well they show a fault, else by how far their outputs are off."""
        return (
            max([1, *(stats.excess for stats in self.local.values())]),
            any(output.misses or not output.explained for output in self.outputs),
            max((output.stats.excess for output in self.outputs if output.stats), default=0),
        )

    def spreads_of(self, probe: Probe) -> list[Spread]:
        return [self.spreads.get((probe, value), Spread()) for value in probe.graph.outputs]

    def is_varied(self, probe: Probe) -> bool:
        return any(spread.is_varied for spread in self.spreads_of(probe))


def _summed(first: Mapping[Key, Sum], second: Mapping[Key, Sum]) -> dict[Key, Sum]:
    return {**first, **{key: first[key] + item if key in first else item for key, item in second.items()}}


class PairedRun:
    """Both sides, compiled once. `errors` is the sum over the samples that have been added."""

    def __init__(self, plan: Plan, arithmetic: str, device: Device | None, bounds: Bounds | None) -> None:
        self.plan, self._arithmetic, self._bounds = plan, arithmetic, bounds
        self._device = device
        self.graph = plan.graph.step
        """What runs. Its outputs include the state, which is held to the traced run like any other."""
        self.reference = reference.prepare(self.graph, arithmetic)
        self._probes: list[Probe] | None = None
        self.errors = Errors()
        self.unfinished: Values | None = None
        """If `add` has failed, the reference's trace of that sample."""
        self.frames: list[Frame] = []
        """The errors of each frame, if `add_frame` is used."""
        self._ours: Carrier | None = None
        self._theirs = Carrier(plan.graph)

    def fresh(self, inputs: Sequence[Array]) -> list[Array]:
        """What `reference` takes for the model's inputs and its initial state."""
        return Carrier(self.plan.graph).inputs(inputs)

    def add_frame(self, inputs: Sequence[Array]) -> Example:
        """Runs both sides on the next frame, each with the state that it has left itself."""
        expected = self.reference.trace(self._theirs.inputs(inputs))
        example, found = self._measure(inputs, expected)
        assert self._ours is not None
        self._ours.keep(example.actual)
        self._theirs.keep(example.expected)
        self.frames.append(_frame(self.plan.graph, found))
        return example

    def add(self, inputs: Sequence[Array], expected: Values) -> Example:
        """Runs the plan on one more sample, for which `expected` is the reference's trace."""
        return self._measure(inputs, expected)[0]

    def _measure(self, frame: Sequence[Array], expected: Values) -> tuple[Example, Errors]:
        graph, sample = self.graph, self.errors.samples
        self.unfinished = expected
        accelerator = compile_plan(self.plan, self._device, self._arithmetic).step
        self._ours = self._ours or Carrier(self.plan.graph, accelerator.initial)
        inputs = self._ours.inputs(frame)
        actual, traced = accelerator.run(inputs), accelerator.trace(inputs)
        example = Example.copying(sample, inputs, actual, _outputs(graph, expected))
        if graph.state:
            example = replace(
                example, steps=(example.inputs, tuple(expected[x].copy() for x in graph.inputs))
            )
        found = self._operator_errors(Judge(graph, traced, self._arithmetic, sample), expected)
        outputs = self._output_results(example, expected, traced)
        found = replace(found, outputs=outputs, example=example, samples=1)
        self.errors += found
        self.unfinished = None
        return example, found

    @property
    def idle_probes(self) -> list[Probe]:
        """Those of the accelerator that are being compared, and have not yet given varied results."""
        return [
            probe
            for probe in self.errors.local
            if not self.errors.is_varied(probe) and any(map(self.plan.accelerates, probe.nodes))
        ]

    def would_exercise(self, expected: Values) -> bool:
        """Whether a sample is worth running, to judge by the reference's trace of it."""
        judge = Judge(self.graph, expected, self._arithmetic, 0)
        for probe in self.idle_probes:
            results = [expected[value] for value in probe.graph.outputs]
            found = _spreads(judge, probe, results, coverage.was_idle(probe, expected, set()))
            for so_far, spread in zip(self.errors.spreads_of(probe), found.values(), strict=True):
                if (so_far + spread).is_varied or (so_far.is_empty and not spread.is_empty):
                    return True
        return False

    def _operator_errors(self, judge: Judge, expected: Values) -> Errors:
        graph, traced = self.graph, judge.traced
        if self._probes is None:
            self._probes = probes_of(self.plan, traced)
        void = coverage.without_signal(graph, [traced[value] for value in graph.inputs])
        local, accumulated, unjudged, overflowed = {}, {}, {}, []
        spreads: dict[tuple[Probe, Value], Spread] = {}
        for probe in self._probes:
            if probe.uses_fallback and not probe.independent:
                continue
            alone = [expected[value] for value in probe.graph.outputs]
            accumulated[probe] = judge.against(probe, alone)
            if not probe.independent:
                continue
            is_same = not probe.second_opinion and all(
                _same(traced[x], expected[x]) for x in probe.graph.inputs
            )
            try:
                alone = alone if is_same else probe.alone(traced, self._arithmetic)
            except UnsupportedError as error:
                if not probe.second_opinion:
                    raise
                unjudged[probe] = f"{reference.SECOND_OPINION} {error}"
                continue
            is_known = is_same and accumulated[probe].within_tolerance
            local[probe] = accumulated[probe] if is_known else judge.local(probe, alone)
            overflowed += [probe] * judge.overflows(probe, alone)
            if not self.errors.is_varied(probe):
                spreads |= _spreads(judge, probe, alone, coverage.was_idle(probe, traced, void))
        _blame_overflows(local, overflowed, traced)
        return Errors(local, accumulated, spreads, unjudged, frozenset(overflowed))

    def _output_results(self, example: Example, expected: Values, traced: Values) -> list[OutputResult]:
        graph, sample, tolerance = self.graph, example.sample, self.plan.output_tolerance
        results = output_results(
            graph, example.actual, example.expected, lambda: expected, tolerance, sample, self._bounds
        )
        shown = _outputs(graph, traced)
        compared = output_results(
            graph, example.actual, shown, lambda: {**expected, **traced}, tolerance, sample
        )
        gaps = allowed = [result.stats for result in compared if result.stats]
        if not all(gap.within_tolerance for gap in gaps):
            inputs = [expected[value] for value in graph.inputs]
            allowed = noise.with_allowance(gaps, graph, self._arithmetic, inputs, example.expected, tolerance)
        return [
            replace(result, trace_gap=widened, noise_allowance=0 if widened is gap else widened.tolerance)
            for result, gap, widened in zip(results, gaps, allowed, strict=True)
        ]


def _frame(model: Graph, found: Errors) -> Frame:
    errors = {output.value: output.stats for output in found.outputs}
    return Frame(
        tuple(errors[value] for value in model.outputs),
        tuple(errors[state.after] for state in model.state),
        max(found.local.values(), key=lambda stats: stats.excess, default=None),
    )


def _same(a: Array, b: Array) -> bool:
    return a is b or np.array_equal(a, b)


def _outputs(graph: Graph, values: Values) -> list[Array]:
    return [value.data if value.data is not None else values[value] for value in graph.outputs]


def _spreads(
    judge: Judge, probe: Probe, alone: Sequence[Array], was_idle: bool
) -> dict[tuple[Probe, Value], Spread]:
    """They are of the reference's results, so that a fault neither exercises an operator nor idles it."""

    def spread(value: Value, result: Array) -> Spread:
        if was_idle:
            return Spread(values=result.size)
        limit = float(np.min(allowed_error(result, judge.tolerance(probe, value))))
        return coverage.spread_of(result, value, judge.model, limit)

    return {(probe, value): spread(value, y) for value, y in zip(probe.graph.outputs, alone, strict=True)}


def _blame_overflows(local: dict[Probe, ErrorStats], overflowed: Sequence[Probe], traced: Values) -> None:
    """An operator that disagrees about an infinite operand is not at fault, but the one that overflowed.

    A runtime that holds float16 values in more bits shows Inf in its trace, and goes on with the number.
    """
    origin = {value: probe for probe in overflowed for value in probe.graph.outputs}
    for probe, stats in local.items() if overflowed else ():
        tainted = (x for x in probe.graph.inputs if x in origin and not np.isfinite(traced[x]).all())
        if (value := next(tainted, None)) is not None:
            source = origin[value]
            origin.update(dict.fromkeys(probe.graph.outputs, source))
            if not stats.within_tolerance:
                local[probe] = ErrorStats(stats.integer, tolerance=stats.tolerance, sample=stats.sample)
                local[source] = replace(local[source], largest=math.inf, excess=math.inf)
