"""Measures the error at every operator of a traced run, in its subgraphs too each time that they run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from offloadlab import reference
from offloadlab.base.errors import UnsupportedError
from offloadlab.comparison import coverage, noise
from offloadlab.comparison.coverage import Spread
from offloadlab.comparison.limits import allowed_error
from offloadlab.comparison.local_error import Judge
from offloadlab.comparison.probes import Probe, probes_of
from offloadlab.comparison.stats import ErrorStats, are_identical
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.ir.control import Body, control_of
from offloadlab.ops.tosa import UnpredictableError
from offloadlab.partitioning import Plan, compile_plan
from offloadlab.reference import control_flow

if TYPE_CHECKING:
    from offloadlab.workers.device import Device

Values = Mapping[Value, Array]
Key = TypeVar("Key")
Sum = TypeVar("Sum", ErrorStats, Spread, int)


@dataclass(frozen=True)
class OperatorErrors:
    """What one run of a graph showed, or the sum of several."""

    local: Mapping[Probe, ErrorStats] = field(default_factory=dict)
    accumulated: Mapping[Probe, ErrorStats] = field(default_factory=dict)
    spreads: Mapping[tuple[Probe, Value], Spread] = field(default_factory=dict)
    unjudged: Mapping[Probe, str] = field(default_factory=dict)
    """Why the second opinion gave no answer on some sample."""
    overflowed: frozenset[Probe] = frozenset()
    runs: Mapping[Graph, int] = field(default_factory=dict)
    """How often each subgraph ran."""

    def joined(self, other: OperatorErrors) -> OperatorErrors:
        accumulated = _summed(self.accumulated, other.accumulated)
        # They are the very same for as long as both sides agree.
        is_one = self.local is self.accumulated and other.local is other.accumulated
        return OperatorErrors(
            accumulated if is_one else _summed(self.local, other.local),
            accumulated,
            _summed(self.spreads, other.spreads),
            {**other.unjudged, **self.unjudged},
            self.overflowed | other.overflowed,
            _summed(self.runs, other.runs),
        )

    @property
    def excess(self) -> float:
        return max((stats.excess for stats in self.local.values()), default=0)

    def spreads_of(self, probe: Probe) -> list[Spread]:
        return [self.spreads.get((probe, value), Spread()) for value in probe.graph.outputs]

    def is_varied(self, probe: Probe) -> bool:
        return any(spread.is_varied for spread in self.spreads_of(probe))


def _summed(first: Mapping[Key, Sum], second: Mapping[Key, Sum]) -> dict[Key, Sum]:
    return {**first, **{key: first[key] + item if key in first else item for key, item in second.items()}}


Watcher = Callable[[Graph, Values, Values, OperatorErrors], None]
"""Is shown each run of a subgraph: the accelerator's values, the reference's, and the errors."""


class Prober:
    """No engine traces the inside of a loop or branch, so each run of a subgraph is repeated on its own.

    Its operators are judged like any others. The loop itself must then give what those runs gave.
    """

    def __init__(
        self, plan: Plan, arithmetic: str, device: Device | None, watcher: Watcher | None = None
    ) -> None:
        self._plan, self._arithmetic, self._device, self._watcher = plan, arithmetic, device, watcher
        self._probes: dict[Graph, list[Probe]] = {}
        self.inner_values: dict[Value, Array] = {}
        """The reference's, from the last run of each subgraph."""

    @property
    def probes(self) -> list[Probe]:
        """Those of every graph that has run."""
        return [probe for probes in self._probes.values() for probe in probes]

    def measure(
        self, traced: Values, expected: Values, sample: int, so_far: OperatorErrors
    ) -> OperatorErrors:
        """`so_far` is what the earlier samples showed."""
        judge = Judge(self._plan.graph.step, traced, self._arithmetic, sample)
        return self._measure(self._plan, judge, expected, so_far)

    def _measure(self, plan: Plan, judge: Judge, expected: Values, so_far: OperatorErrors) -> OperatorErrors:
        graph, traced = judge.model, judge.traced
        if graph not in self._probes:
            self._probes[graph] = probes_of(plan, traced)
        void = coverage.without_signal(graph, [traced[value] for value in graph.inputs])
        local, accumulated, unjudged, overflowed = {}, {}, {}, []
        spreads: dict[tuple[Probe, Value], Spread] = {}
        inner = OperatorErrors()
        # Most values are read by one probe and given by another, which has compared them already.
        identical: set[Value] = set()
        for probe in self._probes[graph]:
            if probe.uses_fallback and not probe.independent:
                continue
            alone = [expected[value] for value in probe.graph.outputs]
            accumulated[probe] = judge.against(probe, alone)
            if not accumulated[probe].largest and all(y.type.is_integer for y in probe.graph.outputs):
                identical.update(probe.graph.outputs)
            if not probe.independent:
                continue
            if any(map(control_of, probe.nodes)):
                alone, found = self._run_by_run(plan, probe, judge, expected, so_far)
                local[probe], inner = self._against_its_runs(probe, judge, alone), inner.joined(found)
            else:
                is_same = not probe.second_opinion and all(
                    x in identical or are_identical(traced[x], expected[x]) for x in probe.graph.inputs
                )
                try:
                    alone = alone if is_same else probe.alone(traced, self._arithmetic)
                except UnpredictableError:
                    # The reference's own values fit, so an earlier operator has gone wrong.
                    continue
                except UnsupportedError as error:
                    if not probe.second_opinion:
                        raise
                    unjudged[probe] = f"{reference.SECOND_OPINION} {error}"
                    continue
                is_known = is_same and accumulated[probe].within_tolerance
                local[probe] = accumulated[probe] if is_known else judge.local(probe, alone)
                overflowed += [probe] * judge.overflows(probe, alone)
            if probe.graph.inputs and void.issuperset(probe.graph.inputs):
                # No format says what a clamp or a quantizer makes of NaN, and runtimes differ.
                local[probe] = _excused(local[probe])
            if not so_far.is_varied(probe):
                spreads |= spreads_of(judge, probe, alone, coverage.was_idle(probe, traced, void))
        _blame_overflows(local, overflowed, traced)
        local = accumulated if local == accumulated else local
        own = OperatorErrors(local, accumulated, spreads, unjudged, frozenset(overflowed))
        return own.joined(inner) if inner.runs else own

    def _run_by_run(
        self, plan: Plan, probe: Probe, judge: Judge, expected: Values, so_far: OperatorErrors
    ) -> tuple[list[Array], OperatorErrors]:
        """The probe's results when each run of a subgraph is traced, and the errors in those runs."""
        total = OperatorErrors()
        theirs = (
            call
            for node in probe.nodes
            if control_of(node)
            for call in _reference_calls(node, expected, self._arithmetic)
        )

        def run_body(body: Body, inputs: Sequence[Array]) -> list[Array]:
            nonlocal total
            # Once the two sides have gone different ways, the reference has no run of its own to compare.
            other, their_inputs = next(theirs, (None, inputs))
            wanted = reference.prepare(body.graph, self._arithmetic).trace(
                their_inputs if other is body else inputs
            )
            self.inner_values.update(wanted)
            part = plan.bodies[body.graph]
            traced = compile_plan(part, self._device, self._arithmetic).trace(inputs)
            found = self._measure(part, replace(judge, model=body.graph, traced=traced), wanted, so_far)
            if self._watcher:
                self._watcher(body.graph, traced, wanted, found)
            total = total.joined(found).joined(OperatorErrors(runs={body.graph: 1}))
            return outputs_of(body.graph, traced)

        given = [judge.traced[value] for value in probe.graph.inputs]
        results = reference.prepare(probe.graph, self._arithmetic).run(given, run_body=run_body)
        return results, total

    def _against_its_runs(self, probe: Probe, judge: Judge, alone: Sequence[Array]) -> ErrorStats:
        """A runtime may fuse what the traced runs kept apart, and iterations enlarge that rounding."""
        errors = judge.each_against(probe, alone)
        if not all(stats.within_tolerance for stats in errors):
            given = [judge.traced[value] for value in probe.graph.inputs]
            plain = probe.alone(judge.traced, self._arithmetic)
            tolerance = self._plan.output_tolerance
            errors = noise.with_allowance(errors, probe.graph, self._arithmetic, given, plain, tolerance)
        return reduce(add, errors)


def _reference_calls(node: Node, values: Values, arithmetic: str) -> list[tuple[Body, Sequence[Array]]]:
    """Each subgraph that the reference ran for the node, in turn, with its inputs."""
    calls = []

    def run_body(body: Body, inputs: Sequence[Array]) -> list[Array]:
        calls.append((body, inputs))
        return reference.prepare(body.graph, arithmetic).run(inputs)

    control_flow.run(node, [value and values.get(value, value.data) for value in node.inputs], run_body)
    return calls


def reference_runs(graph: Graph, values: Values, arithmetic: str) -> Iterator[tuple[Graph, Values]]:
    """The reference's trace of a graph, then that of each run of a subgraph within it."""
    yield graph, values
    for node in filter(control_of, graph.nodes):
        for body, inputs in _reference_calls(node, values, arithmetic):
            yield from reference_runs(
                body.graph, reference.prepare(body.graph, arithmetic).trace(inputs), arithmetic
            )


def with_inner_values(
    plan: Plan, traced: Values, expected: Values, arithmetic: str, device: Device | None
) -> tuple[Values, Values]:
    """Both traces, joined by each subgraph's from the run of it that went worst."""
    worst: dict[Graph, tuple[float, Values, Values]] = {}

    def keep(graph: Graph, ours: Values, theirs: Values, found: OperatorErrors) -> None:
        if graph not in worst or found.excess >= worst[graph][0]:
            worst[graph] = found.excess, ours, theirs

    if plan.bodies:
        Prober(plan, arithmetic, device, keep).measure(traced, expected, 0, OperatorErrors())
    for _, ours, theirs in worst.values():
        traced, expected = {**traced, **ours}, {**expected, **theirs}
    return traced, expected


def outputs_of(graph: Graph, values: Values) -> list[Array]:
    return [value.data if value.data is not None else values[value] for value in graph.outputs]


def spreads_of(
    judge: Judge, probe: Probe, alone: Sequence[Array], was_idle: bool
) -> dict[tuple[Probe, Value], Spread]:
    """They are of the reference's results, so that a fault neither exercises an operator nor idles it."""

    def spread(value: Value, result: Array) -> Spread:
        if was_idle:
            return Spread(values=result.size)
        limit = float(np.min(allowed_error(result, judge.tolerance(probe, value))))
        return coverage.spread_of(result, value, judge.model, limit)

    return {(probe, value): spread(value, y) for value, y in zip(probe.graph.outputs, alone, strict=True)}


def _excused(stats: ErrorStats) -> ErrorStats:
    return ErrorStats(stats.integer, tolerance=stats.tolerance, sample=stats.sample)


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
                local[probe] = _excused(stats)
                local[source] = replace(local[source], largest=math.inf, excess=math.inf)
