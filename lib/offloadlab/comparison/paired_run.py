"""Runs a plan and the reference on the same samples, and measures the error at every operator."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import tee
from typing import TYPE_CHECKING

from offloadlab import reference
from offloadlab.comparison import coverage, noise
from offloadlab.comparison.drift import Frame
from offloadlab.comparison.local_error import Judge
from offloadlab.comparison.measurements import Example, OutputResult
from offloadlab.comparison.operator_errors import (
    OperatorErrors,
    Prober,
    outputs_of,
    reference_runs,
    spreads_of,
)
from offloadlab.comparison.operator_errors import Values as Values
from offloadlab.comparison.output_error import Bounds, output_results
from offloadlab.comparison.probes import Probe
from offloadlab.comparison.stats import ErrorStats
from offloadlab.ir import Array, Carrier, Graph
from offloadlab.partitioning import Plan, compile_plan
from offloadlab.partitioning.execution import Compiled

if TYPE_CHECKING:
    from offloadlab.workers.device import Device

_NO_GAP = ErrorStats(integer=True)


@dataclass(frozen=True)
class Errors(OperatorErrors):
    """What one sample showed, or the sum of several. Its `runs` are the most in any one sample."""

    outputs: Sequence[OutputResult] = ()
    example: Example | None = None
    samples: int = 0

    def __add__(self, other: Errors) -> Errors:
        if not self.samples:
            return other
        runs = {graph: max(self.runs.get(graph, 0), times) for graph, times in other.runs.items()}
        return Errors(
            **vars(replace(self.joined(other), runs={**self.runs, **runs})),
            outputs=[mine + theirs for mine, theirs in zip(self.outputs, other.outputs, strict=True)],
            example=other.example if other.severity > self.severity else self.example,
            samples=self.samples + other.samples,
        )

    @property
    def severity(self) -> tuple[float, bool, float]:
        """Orders samples by how well they show a fault, else by how far their outputs are off."""
        return (
            max(1, self.excess),
            any(output.misses or not output.explained for output in self.outputs),
            max((output.stats.excess for output in self.outputs if output.stats), default=0),
        )


class PairedRun:
    """Both sides, compiled once. `errors` is the sum over the samples that have been added."""

    def __init__(
        self, plan: Plan, arithmetic: str, device: Device | None, bounds: Bounds | None, first_sample: int = 0
    ) -> None:
        self.plan, self.device, self._arithmetic, self._bounds = plan, device, arithmetic, bounds
        self.settings = arithmetic, device, bounds
        self.graph = plan.graph.step
        """What runs. Its outputs include the state, which is held to the traced run like any other."""
        self.reference = reference.prepare(self.graph, arithmetic)
        self.prober = Prober(plan, arithmetic, device)
        self.errors = Errors()
        self.unfinished: Values | None = None
        """If `add` has failed, the reference's trace of that sample."""
        self.frames: list[Frame] = []
        """The errors of each frame, if `add_frame` is used."""
        self._theirs = Carrier(plan.graph)
        self._skipped = first_sample
        self._is_traced_as_run = all(target.engine.only_watches for target in plan.targets)

    @cached_property
    def _accelerator(self) -> Compiled:
        return compile_plan(self.plan, self.device, self._arithmetic).step

    @cached_property
    def _ours(self) -> Carrier:
        return Carrier(self.plan.graph, self._accelerator.initial)

    def fresh(self, inputs: Sequence[Array]) -> list[Array]:
        """What `reference` takes for the model's inputs and its initial state."""
        return Carrier(self.plan.graph).inputs(inputs)

    def add_frame(self, inputs: Sequence[Array]) -> Example:
        """Runs both sides on the next frame, each with the state that it has left itself."""
        expected = self.reference.trace(self._theirs.inputs(inputs))
        example, found = self._measure(inputs, expected)
        self._ours.keep(example.actual)
        self._theirs.keep(example.expected)
        self.frames.append(_frame(self.plan.graph, found))
        return example

    def skip_frame(self, inputs: Sequence[Array]) -> None:
        """The same, only for the state that it leaves."""
        self.unfinished = expected = self.reference.trace(self._theirs.inputs(inputs))
        self._ours.keep(self._accelerator.run(self._ours.inputs(inputs)))
        self._theirs.keep(outputs_of(self.graph, expected))
        self._skipped, self.unfinished = self._skipped + 1, None

    def add(self, inputs: Sequence[Array], expected: Values) -> Example:
        """Runs the plan on one more sample, for which `expected` is the reference's trace."""
        return self._measure(inputs, expected)[0]

    def add_many(self, samples: Iterable[Sequence[Array]]) -> Iterator[Example]:
        return (found.example for found in self.measure_many(samples) if found.example)

    def measure_many(self, samples: Iterable[Sequence[Array]]) -> Iterator[Errors]:
        """Adds each sample, and gives its own errors."""
        # The reference reads a few samples ahead, to run them together.
        given, ahead = tee(samples)
        for inputs, expected in zip(given, self.reference.trace_many(map(self.fresh, ahead)), strict=True):
            yield self._measure(inputs, expected)[1]

    def _measure(self, frame: Sequence[Array], expected: Values) -> tuple[Example, Errors]:
        graph, sample = self.graph, self._skipped + self.errors.samples
        self.unfinished = expected
        accelerator, inputs = self._accelerator, self._ours.inputs(frame)
        if self._is_traced_as_run:
            traced = accelerator.trace(inputs)
            actual = outputs_of(graph, traced)
        else:
            actual, traced = accelerator.run(inputs), accelerator.trace(inputs)
        example = Example.copying(sample, inputs, actual, outputs_of(graph, expected))
        if graph.state:
            example = replace(
                example, steps=(example.inputs, tuple(expected[x].copy() for x in graph.inputs))
            )
        measured = self.prober.measure(traced, expected, sample, self.errors)
        outputs = self._output_results(example, expected, traced)
        found = Errors(**vars(measured), outputs=outputs, example=example, samples=1)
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

    @property
    def has_idle_parts(self) -> bool:
        return bool(self.idle_probes or self._idle_subgraphs)

    @property
    def _idle_subgraphs(self) -> set[Graph]:
        """Those with offloaded operators that have not run yet."""
        return {
            part.graph for part in self.plan.parts[1:] if part.regions and part.graph not in self.errors.runs
        }

    def would_exercise(self, expected: Values) -> bool:
        """Whether a sample is worth running, to judge by the reference's trace of it."""
        idle, unused = self.idle_probes, self._idle_subgraphs
        for graph, values in reference_runs(self.graph, expected, self._arithmetic):
            judge = Judge(graph, values, self._arithmetic, 0)
            if graph in unused or any(self._varies(judge, p) for p in idle if p.nodes[0] in graph.position):
                return True
        return False

    def _varies(self, judge: Judge, probe: Probe) -> bool:
        results = [judge.traced[value] for value in probe.graph.outputs]
        found = spreads_of(judge, probe, results, coverage.was_idle(probe, judge.traced, set()))
        return any(
            (so_far + spread).is_varied or (so_far.is_empty and not spread.is_empty)
            for so_far, spread in zip(self.errors.spreads_of(probe), found.values(), strict=True)
        )

    def _output_results(self, example: Example, expected: Values, traced: Values) -> list[OutputResult]:
        graph, sample, tolerance = self.graph, example.sample, self.plan.output_tolerance
        results = output_results(
            graph, example.actual, example.expected, lambda: expected, tolerance, sample, self._bounds
        )
        if self._is_traced_as_run:
            return [replace(result, trace_gap=_NO_GAP) for result in results]
        shown = outputs_of(graph, traced)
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
