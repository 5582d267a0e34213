"""Runs a plan beside the reference, and measures the error at every operator."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import tee
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from offloadlab import reference
from offloadlab.base.errors import ModelError, UnsupportedError
from offloadlab.base.progress import progress
from offloadlab.base.words import listing
from offloadlab.comparison import noise
from offloadlab.comparison.accuracy import Scorer
from offloadlab.comparison.measurements import Example, OperatorResult, OutputResult
from offloadlab.comparison.probes import Probe, probes_of
from offloadlab.comparison.result import Comparison
from offloadlab.comparison.stats import ErrorStats, measure
from offloadlab.comparison.verify import check_tolerances, misses
from offloadlab.datasets import Dataset
from offloadlab.datasets.binding import bind_inputs
from offloadlab.datasets.inputs import samples_for
from offloadlab.ir import Array, Graph, Node, Value, missing_weights
from offloadlab.partitioning import Plan, Tolerance, compile_plan

if TYPE_CHECKING:
    from offloadlab.workers.device import Device

_RUNTIME_NAMES = {"numpy": "the reference", "litert": "LiteRT", "onnxruntime": "ONNX Runtime"}


@dataclass(frozen=True)
class _Errors:
    """What one sample showed, or the sum of several."""

    local: Mapping[Probe, ErrorStats] = field(default_factory=dict)
    accumulated: Mapping[Probe, ErrorStats] = field(default_factory=dict)
    outputs: Sequence[OutputResult] = ()
    example: Example | None = None
    samples: int = 0

    def __add__(self, other: _Errors) -> _Errors:
        if not self.samples:
            return other
        return _Errors(
            {probe: stats + other.local[probe] for probe, stats in self.local.items()},
            {probe: stats + other.accumulated[probe] for probe, stats in self.accumulated.items()},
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


def compare_plan(
    plan: Plan,
    inputs: Any = None,
    atol: float | None = None,
    rtol: float | None = None,
    *,
    arithmetic: str | None = None,
    device: Device | None = None,
) -> Comparison:
    check_tolerances(atol, rtol)
    started = time.perf_counter()
    graph = plan.graph
    arithmetic = arithmetic or plan.arithmetic
    reference.check_arithmetic(arithmetic)
    samples = samples_for(graph, inputs)
    obstacle = plan.no_reference or _obstacle(graph)
    errors = _Errors(outputs=[OutputResult(value) for value in graph.outputs])
    accuracy = None
    if plan.regions and not obstacle:
        scorer = Scorer(graph, samples, ("the reference", "the accelerator"))
        try:
            run = _Run(plan, arithmetic, device, atol, rtol)
            with progress(run.each_sample(samples, scorer), len(samples), "Comparing") as stream:
                errors = reduce(add, stream, errors)
            accuracy = scorer.result
        except UnsupportedError as error:
            # Placement and cost still stand, and are what most people came for.
            obstacle = f"The model cannot run here. {error}"
        except ModelError as error:
            if not plan.defects:
                raise
            obstacle = f"The compiled file does not run. {error}"
    engines = {target: target.engine.info(device) for target in plan.targets}
    return Comparison(
        plan,
        arithmetic,
        engines,
        source=samples.source,
        samples=errors.samples,
        operators=_operator_results(plan, errors, {t: engine.name for t, engine in engines.items()}),
        outputs=tuple(errors.outputs),
        example=errors.example,
        obstacle=obstacle,
        atol=atol,
        rtol=rtol,
        device=device,
        seconds=time.perf_counter() - started,
        accuracy=accuracy,
        notes=samples.notes,
        inputs=_copied(inputs, graph),
    )


def _copied(inputs: Any, graph: Graph) -> Any:
    """The inputs, for running again. Bare arrays are copied, since the caller may fill them anew."""
    if inputs is None or isinstance(inputs, Dataset | str | os.PathLike):
        return inputs
    return [array.copy() for array in bind_inputs(graph, inputs)]


def _obstacle(graph: Graph) -> str | None:
    """Why the model cannot run at all."""
    if missing := missing_weights(graph.constants):
        return missing
    stuck = [node for node in graph.nodes if not node.is_folded and reference.runtime_of(node) is None]
    if stuck and all(map(reference.needs_whole_model, stuck)):
        return (
            f"The model uses variables or strings, in {listing(stuck, most=4)}. Those cannot pass between "
            "runtimes, so it cannot be run in parts and compared."
        )
    return f"No runtime here can run {listing(stuck, most=4)}." if stuck else None


class _Run:
    """Both sides, compiled once."""

    def __init__(
        self, plan: Plan, arithmetic: str, device: Device | None, atol: float | None, rtol: float | None
    ) -> None:
        self._plan, self._arithmetic = plan, arithmetic
        self._bounds = None if atol is None and rtol is None else (atol or 0, rtol or 0)
        self._accelerator = compile_plan(plan, device, arithmetic)
        self._reference = reference.prepare(plan.graph, arithmetic)
        self._probes: list[Probe] | None = None

    def each_sample(self, samples: Iterable[Sequence[Array]], scorer: Scorer) -> Iterator[_Errors]:
        """The reference reads a few samples ahead, to run them together."""
        given, ahead = tee(samples)
        for sample, (inputs, expected) in enumerate(
            zip(given, self._reference.trace_many(ahead), strict=True)
        ):
            errors = self._errors(inputs, expected, sample)
            assert errors.example is not None
            scorer.add(sample, errors.example.expected, errors.example.actual)
            yield errors

    def _errors(self, inputs: Sequence[Array], expected: Mapping[Value, Array], sample: int) -> _Errors:
        graph = self._plan.graph
        actual = self._accelerator.run(inputs)
        traced = self._accelerator.trace(inputs)
        if self._probes is None:
            self._probes = probes_of(self._plan, traced)
        local, accumulated = {}, {}
        for probe in self._probes:
            if probe.uses_fallback and not probe.independent:
                continue
            slack = sum(noise.dynamic_range_error(node, traced) for node in probe.nodes)
            tolerance = replace(probe.tolerance, absolute=probe.tolerance.absolute + slack)
            outputs = probe.graph.outputs
            accumulated[probe] = _measure(outputs, traced, [expected[v] for v in outputs], tolerance, sample)
            if not probe.independent:
                continue
            given = [traced[value] for value in probe.graph.inputs]
            if all(map(np.array_equal, given, (expected[value] for value in probe.graph.inputs))):
                local[probe] = accumulated[probe]
            else:
                alone = reference.prepare(probe.graph, self._arithmetic).run(given)
                local[probe] = _measure(outputs, traced, alone, tolerance, sample)
        example = Example.copying(sample, inputs, actual, _outputs(graph, expected))
        return _Errors(local, accumulated, self._output_results(example, _outputs(graph, traced)), example, 1)

    def _output_results(self, example: Example, traced: Sequence[Array]) -> list[OutputResult]:
        graph, sample = self._plan.graph, example.sample
        results = [
            OutputResult(
                value,
                stats=measure(actual, expected, value.type, Tolerance(), sample),
                trace_gap=measure(shown, actual, value.type, Tolerance(), sample),
                misses=int(misses(actual, expected, *self._bounds).sum()) if self._bounds else 0,
            )
            for value, actual, expected, shown in zip(
                graph.outputs, example.actual, example.expected, traced, strict=True
            )
        ]
        if all(result.explained for result in results):
            return results
        moved = noise.sensitivity(graph, self._arithmetic, example.inputs, example.expected)
        return [_with_allowance(result, 2 * change) for result, change in zip(results, moved, strict=True)]


def _outputs(graph: Graph, values: Mapping[Value, Array]) -> list[Array]:
    return [value.data if value.data is not None else values[value] for value in graph.outputs]


def _with_allowance(result: OutputResult, allowance: float) -> OutputResult:
    gap = result.trace_gap
    if gap is None or allowance <= gap.tolerance:
        return result
    widened = replace(gap, tolerance=allowance, excess=gap.largest / allowance)
    return replace(result, trace_gap=widened, noise_allowance=allowance)


def _measure(
    values: Sequence[Value],
    traced: Mapping[Value, Array],
    expected: Sequence[Array],
    tolerance: Tolerance,
    sample: int,
) -> ErrorStats:
    pairs = zip(values, expected, strict=True)
    return reduce(add, (measure(traced[v], wanted, v.type, tolerance, sample) for v, wanted in pairs))


def _operator_results(plan: Plan, errors: _Errors, engines: Mapping[Any, str]) -> tuple[OperatorResult, ...]:
    # An operator that feeds several probes, as a shared dequantize does, is cleared by the best of them.
    def blame(probe: Probe) -> float:
        return errors.local[probe].excess if probe in errors.local else 0

    probe_of = {
        node: probe for probe in sorted(errors.accumulated, key=blame, reverse=True) for node in probe.nodes
    }
    probe_of |= {probe.nodes[-1]: probe for probe in errors.accumulated}
    cycles = plan.cost.cycles
    results = []
    for row in plan.operators:
        probe = probe_of.get(row.node)
        results.append(
            OperatorResult(
                row,
                runs_on=_runs_on(plan, row.node, engines),
                cycles=cycles.get(row.index),
                probe=probe,
                local=errors.local.get(probe) if probe else None,
                accumulated=errors.accumulated.get(probe) if probe else None,
            )
        )
    return tuple(results)


def _runs_on(plan: Plan, node: Node, engines: Mapping[Any, str]) -> str | None:
    if node.is_folded:
        return None
    if node in plan.home:
        return engines[plan.home[node][0].target]
    runtime = reference.runtime_of(node)
    return runtime and ((plan.whole and plan.whole.host_kernels) or _RUNTIME_NAMES[runtime])
