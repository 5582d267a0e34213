"""Compares a plan with the reference: chooses the samples, and runs as much of the model as can be run."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from offloadlab import reference
from offloadlab.base.errors import Error, InputError, ModelError, TargetError, WorkerError, is_timeout
from offloadlab.base.progress import progress
from offloadlab.base.words import listing
from offloadlab.comparison import failures as failing
from offloadlab.comparison.accuracy import Scorer, check_min_agreement
from offloadlab.comparison.drift import Frame, state_notes
from offloadlab.comparison.failures import RUN_ERRORS, Failures
from offloadlab.comparison.measurements import Example, OutputResult
from offloadlab.comparison.metrics import Metric
from offloadlab.comparison.operator_results import operator_results
from offloadlab.comparison.output_error import Bounds, bounds_of
from offloadlab.comparison.paired_run import Errors, PairedRun, Values
from offloadlab.comparison.result import Comparison
from offloadlab.comparison.spreading import spread
from offloadlab.comparison.verify import check_tolerances
from offloadlab.datasets import Dataset, Samples
from offloadlab.datasets.binding import bind_inputs
from offloadlab.datasets.inputs import FIRST_GENERATED, generated_samples, samples_for
from offloadlab.ir import Array, Graph, missing_weights
from offloadlab.ops.tosa import UnpredictableError
from offloadlab.partitioning import Plan
from offloadlab.partitioning.execution import check_compilable
from offloadlab.workers.worker import RefusalError

if TYPE_CHECKING:
    from offloadlab.workers.device import Device

_SIDES = ("the reference", "the accelerator")


def compare_plan(
    plan: Plan,
    inputs: Any = None,
    atol: float | None = None,
    rtol: float | None = None,
    *,
    arithmetic: str | None = None,
    device: Device | None = None,
    allow_unchecked: bool = False,
    min_agreement: float | None = None,
    metric: Metric | None = None,
    only_frame: int | None = None,
    executor: Executor | None = None,
) -> Comparison:
    """With `only_frame`, the frames of a sequence before that one run only to build up the state."""
    check_tolerances(atol, rtol)
    check_min_agreement(min_agreement, plan.graph, metric)
    started = time.perf_counter()
    graph = plan.graph
    arithmetic = arithmetic or plan.arithmetic
    reference.check_arithmetic(arithmetic)
    samples = samples_for(graph, inputs)
    if executor and samples.sequence:
        raise InputError("The frames of a sequence depend on one another, so they cannot run in parallel.")
    engines = {target: target.engine.info(device) for target in plan.targets}
    outcome = _Outcome(plan, Errors(), source=samples.source)
    if obstacle := plan.no_reference or missing_weights(graph.constants):
        outcome = replace(outcome, obstacle=obstacle)
    elif plan.regions:
        check_compilable(plan, device)
        bounds, are_generated = bounds_of(atol, rtol), inputs is None
        job = _Job(plan, samples, are_generated, arithmetic, device, bounds, metric, only_frame, executor)
        outcome = job.run()
    errors, scorer = outcome.errors, outcome.scorer
    notes = (*samples.notes, *state_notes(graph, samples)) if errors.samples else samples.notes
    if executor and outcome.ran is not plan:
        notes = (*notes, "Only a part of the model runs, so all samples were compared in this process.")
    measured = {output.value: output for output in errors.outputs}
    return Comparison(
        plan,
        arithmetic,
        engines,
        source=outcome.source,
        samples=errors.samples,
        operators=operator_results(plan, outcome.ran, errors, outcome.failures, engines),
        outputs=tuple(measured.get(value, OutputResult(value)) for value in graph.outputs),
        example=errors.example and _for_model(errors.example, outcome.ran.graph.step, graph),
        obstacle=outcome.obstacle,
        atol=atol,
        rtol=rtol,
        device=device,
        seconds=time.perf_counter() - started,
        accuracy=scorer.result if scorer else None,
        agreement=scorer.agreement if scorer else None,
        notes=notes,
        inputs=_copied(inputs, graph),
        allow_unchecked=bool(allow_unchecked),
        min_agreement=min_agreement,
        scores=scorer.scores if scorer else (),
        failures=outcome.failures,
        part=None if outcome.ran is plan else outcome.ran,
        cut_values=tuple(output for output in errors.outputs if output.value not in graph.outputs),
        frames=tuple(_of_model(frame, outcome.ran.graph, graph) for frame in outcome.frames),
    )


def _copied(inputs: Any, graph: Graph) -> Any:
    """The inputs, for running again. Bare arrays are copied, since the caller may fill them anew."""
    if inputs is None or isinstance(inputs, Dataset | str | os.PathLike):
        return inputs
    return [array.copy() for array in bind_inputs(graph, inputs)]


def _for_model(example: Example, part: Graph, model: Graph) -> Example:
    """With an array for each of the model's outputs. It is empty for one that the part does not compute."""

    def arranged(arrays: Sequence[Array]) -> tuple[Array, ...]:
        found = dict(zip(part.outputs, arrays, strict=True))
        return tuple(found.get(value, np.empty(0)) for value in model.outputs)

    inputs = example.inputs[: len(model.inputs)]
    return replace(
        example, inputs=inputs, actual=arranged(example.actual), expected=arranged(example.expected)
    )


def _of_model(frame: Frame, part: Graph, model: Graph) -> Frame:
    """With an error, or None, for each of the model's outputs and state tensors."""
    errors = dict(zip(part.outputs, frame.outputs, strict=True))
    errors |= zip((state.after for state in part.state), frame.state, strict=True)
    outputs, state = map(errors.get, model.outputs), (errors.get(state.after) for state in model.state)
    return replace(frame, outputs=tuple(outputs), state=tuple(state))


@dataclass(frozen=True)
class _Outcome:
    ran: Plan
    """The plan, or the part of it that could run."""
    errors: Errors
    source: str
    scorer: Scorer | None = None
    failures: Failures = field(default_factory=Failures)
    obstacle: str | None = None
    frames: Sequence[Frame] = ()


@dataclass(frozen=True)
class _Job:
    plan: Plan
    samples: Samples
    are_generated: bool
    """Whether `samples` is a generated sequence, or the random sample after which patterns may follow."""
    arithmetic: str
    device: Device | None
    bounds: Bounds | None
    metric: Metric | None
    only_frame: int | None
    executor: Executor | None

    def run(self) -> _Outcome:
        """Each failure is traced to its operators, and the comparison starts again without them."""
        failures, has_retried = failing.known_beforehand(self.plan), False
        while (part := failures.rest_of(self.plan)).regions:
            run = PairedRun(part, self.arithmetic, self.device, self.bounds)
            try:
                return replace(self._compare(run), failures=failures)
            except UnpredictableError as error:
                return self._nothing(Failures(overflowing=error.node), str(error))
            except RUN_ERRORS as error:
                if self.plan.defects and isinstance(error, ModelError) and run.unfinished:
                    is_known = any(str(error) in defect for defect in self.plan.defects)
                    return self._nothing(
                        failures, "The compiled file does not run." + f" {error}" * (not is_known)
                    )
                # A runtime can die of what an earlier model did to its memory, so it gets a second chance.
                if isinstance(error, WorkerError) and not has_retried and not is_timeout(error):
                    has_retried = True
                else:
                    failures = self._after(error, run, failures)
        return self._nothing(failures, " ".join(failures.sentences()))

    def _nothing(self, failures: Failures, obstacle: str) -> _Outcome:
        # Placement and cost still stand, and are what most people came for.
        return _Outcome(self.plan, Errors(), self.samples.source, None, failures, obstacle)

    def _after(self, error: Error, run: PairedRun, failures: Failures) -> Failures:
        """`failures` with what the error adds. It is raised again if it is for the user to mend."""
        node, is_invalid = reference.failed_node(error), isinstance(error, InputError | ModelError)
        if is_timeout(error) or (isinstance(error, TargetError) and not failures):
            raise error
        if run.unfinished is None:
            # Our own kernels refuse only inputs that make no sense, such as an index that is out of range.
            if node is None or (is_invalid and not self.are_generated):
                raise error
            return failures.with_reference(node, error)
        if is_invalid and node is None:
            # An invalid compiled model, for one, is a finding, and no gap that a caller may accept.
            raise error
        if found := failing.on_engine(run.plan, self.device, {**run.prober.inner_values, **run.unfinished}):
            return replace(failures, on_engine={**failures.on_engine, **found})
        if failures.as_a_whole is None:
            return replace(failures, as_a_whole=failing.reason_of(error))
        if node is not None and node in run.plan.graph.position:
            # It runs on the reference's values, and not on those that the accelerator gives it.
            return failures.with_reference(node, error)
        return replace(
            failures,
            on_engine={**failures.on_engine, **dict.fromkeys(run.plan.home, failing.reason_of(error))},
        )

    def _compare(self, run: PairedRun) -> _Outcome:
        scorer = Scorer(self.plan.graph, self.samples, _SIDES, self.metric)

        def score(example: Example) -> None:
            example = _for_model(example, run.graph, self.plan.graph)
            scorer.add(example.sample, example.expected, example.actual)

        if self.samples.sequence and self.only_frame is not None:
            remaining = iter(self.samples)
            for arrays in islice(remaining, self.only_frame):
                run.skip_frame(arrays)
            score(run.add_frame(next(remaining)))
            return _Outcome(run.plan, run.errors, self.samples.source, scorer, frames=run.frames)
        if self.samples.sequence:
            with progress(self.samples, len(self.samples), "Comparing") as frames:
                for arrays in frames:
                    score(run.add_frame(arrays))
            return _Outcome(run.plan, run.errors, self.samples.source, scorer, frames=run.frames)
        if self.are_generated:
            names = []
            for name, arrays, expected in _generated(run):
                score(run.add(arrays, expected))
                names.append(name)
            return _Outcome(run.plan, run.errors, _generated_source(names), scorer)
        executor = self.executor if run.plan is self.plan else None
        examples = spread(run, self.samples, executor) if executor else run.add_many(self.samples)
        with progress(examples, len(self.samples), "Comparing") as stream:
            for example in stream:
                score(example)
        return _Outcome(run.plan, run.errors, self.samples.source, scorer)


def _generated(run: PairedRun) -> Iterator[tuple[str, list[Array], Values]]:
    """The random sample, then each pattern that makes an idle operator work, with the reference's trace."""
    refusals = []
    for name, inputs in generated_samples(run.plan.graph):
        try:
            expected = run.reference.trace(inputs)
        except RUN_ERRORS as error:
            if isinstance(error, WorkerError) and not isinstance(error, RefusalError):
                raise
            # The model is not meant for such a sample, which may hold an index that is out of range.
            refusals.append(error)
            continue
        if not run.errors.samples or run.would_exercise(expected):
            yield name, inputs, expected
        if not run.has_idle_parts:
            return
    if not run.errors.samples:
        raise refusals[0]


def _generated_source(names: Sequence[str]) -> str:
    patterns = listing(name for name in names if name != FIRST_GENERATED)
    parts = [FIRST_GENERATED] * (FIRST_GENERATED in names) + [f"generated ({patterns})"] * bool(patterns)
    return " and ".join(parts)
