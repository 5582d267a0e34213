"""What a comparison measured, and the verdict that follows from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, get_args

from offloadlab import reference
from offloadlab.base.docstrings import public
from offloadlab.comparison.accuracy import Accuracy
from offloadlab.comparison.budget import Budget, Limit, limits_of
from offloadlab.comparison.coverage import Coverage, Status
from offloadlab.comparison.drift import Frame
from offloadlab.comparison.failures import Failures
from offloadlab.comparison.indices import is_index
from offloadlab.comparison.metrics import Score, figure_to_gate, shortfall
from offloadlab.comparison.operator_errors import with_inner_values
from offloadlab.comparison.probes import Probe
from offloadlab.comparison.recording import Recording
from offloadlab.comparison.stats import ErrorStats
from offloadlab.ir import Array, Value
from offloadlab.partitioning import BaseTarget, EngineInfo, Plan, Refusal, Row, compile_plan

if TYPE_CHECKING:
    from offloadlab.workers.device import Device

Verdict = Literal["not-offloaded", "mismatch", "unchecked", "exact", "rounding"]
PASSING = ("exact", "rounding")

_REAL_EVIDENCE = ("simulated", "library")
"""With these, a pass speaks for the accelerator, and so needs every offloaded operator to be compared."""


@public
@dataclass(frozen=True)
class OperatorResult:
    """One operator in a comparison. Errors are in quantization steps for integers, else in real units.

    Attributes:
        index: Its position in the user's file. The operators of subgraphs count on from the main graph's.
        subgraph: The name of the loop's or branch's subgraph that it is in, or None in the main graph.
        op: Its type as the file names it, such as "CONV_2D".
        name: Its name, or else that of its result.
        placement: Where it runs: "accelerator", "host", or "folded" into a constant at load.
        region: The index of its region, or None.
        reasons: Why it is not on the accelerator.
        local_error: The largest error that it adds when both sides give it the same inputs. None if it was
            not compared, as when both sides run it on the same runtime.
        accumulated_error: The largest difference between the two whole runs at its result, or None.
        beyond_tolerance: Whether its local error is more than is allowed.
        biased: Whether its local errors lean one way. None for floats, or if it was not compared.
        fused_with: The indices of the other operators whose error is measured together with its own.
        coverage: Its place in the result's coverage: "compared", "not_exercised" or "not_compared".
            None if it has none, as on the host.
        why_not_compared: The reason, if it is in "not_compared".
        cycles: The toolchain's estimate, or None if there is none.
        runs_on: The engine or runtime that ran it. None if it is folded, or nothing can run it.
    """

    row: Row
    runs_on: str | None
    cycles: int | None
    probe: Probe | None = field(repr=False)
    local: ErrorStats | None = field(repr=False)
    """The error that it adds. None if both sides run it on the same runtime."""
    accumulated: ErrorStats | None = field(repr=False)
    coverage: Status | None = None
    why_not_compared: str | None = None
    overflows: bool = field(default=False, repr=False)
    """Whether a result was infinite only because float16 cannot hold it."""
    runs: int | None = field(default=None, repr=False)
    """In a subgraph, the most times that it ran in one sample."""

    @property
    def index(self) -> int:
        return self.row.index

    @property
    def subgraph(self) -> str | None:
        return self.row.subgraph

    @property
    def op(self) -> str:
        return self.row.op

    @property
    def name(self) -> str:
        return self.row.name

    @property
    def placement(self) -> Literal["accelerator", "host", "folded"]:
        return self.row.placement

    @property
    def region(self) -> int | None:
        return self.row.region

    @property
    def reasons(self) -> tuple[Refusal, ...]:
        return self.row.reasons

    @property
    def local_error(self) -> float | None:
        return self.local.largest if self.local else None

    @property
    def accumulated_error(self) -> float | None:
        return self.accumulated.largest if self.accumulated else None

    @property
    def biased(self) -> bool | None:
        return self.local.biased if self.local else None

    @property
    def beyond_tolerance(self) -> bool:
        return self.local is not None and not self.local.within_tolerance

    @property
    def fused_with(self) -> tuple[int, ...]:
        indices = (node.index for node in self.probe.nodes) if self.probe else ()
        return tuple(index for index in indices if index is not None and index != self.index)


@public
@dataclass(frozen=True)
class OutputResult:
    """One output of the model in a comparison.

    Attributes:
        name: Its name in the model.
        error: Its largest difference from the reference, in steps for integers. None if nothing ran.
        misses: How many of its values are outside the caller's `atol` and `rtol`.
    """

    value: Value
    stats: ErrorStats | None = None
    """The plain run against the reference."""
    trace_gap: ErrorStats | None = None
    """The traced run against the plain one."""
    noise_allowance: float = 0
    """What that gap was allowed because the model enlarges float rounding; 0 if not needed."""
    misses: int = 0
    peak: float = 0
    """The reference's largest magnitude: in steps from the zero point, for integers."""

    def __add__(self, other: OutputResult) -> OutputResult:
        return OutputResult(
            self.value,
            self.stats and other.stats and self.stats + other.stats,
            self.trace_gap and other.trace_gap and self.trace_gap + other.trace_gap,
            max(self.noise_allowance, other.noise_allowance),
            self.misses + other.misses,
            max(self.peak, other.peak),
        )

    @property
    def name(self) -> str:
        return self.value.name

    @property
    def error(self) -> float | None:
        return self.stats.largest if self.stats else None

    @property
    def is_close(self) -> bool:
        """Whether it is within the default tolerance of the reference's."""
        return self.stats is None or self.stats.within_tolerance

    @property
    def explained(self) -> bool:
        return self.trace_gap is None or self.trace_gap.within_tolerance


@dataclass(frozen=True, eq=False)
class Example:
    """One sample, with the outputs of both sides."""

    sample: int
    inputs: tuple[Array, ...]
    actual: tuple[Array, ...]
    expected: tuple[Array, ...]
    steps: tuple[tuple[Array, ...], tuple[Array, ...]] | None = None
    """For a model with state, the inputs of `graph.step`: the accelerator's, then the reference's."""

    @staticmethod
    def copying(sample: int, *arrays: Sequence[Array]) -> Example:
        """From the inputs, actual and expected outputs, whose buffers the caller may fill anew later."""
        inputs, actual, expected = (tuple(array.copy() for array in group) for group in arrays)
        return Example(sample, inputs, actual, expected)


@dataclass(frozen=True, eq=False)
class Tensors:
    """Every inner value of one sample, on both sides."""

    traced: Mapping[Value, Array]
    expected: Mapping[Value, Array]
    arithmetic: str

    def alone(self, probe: Probe) -> list[Array]:
        """The reference's outputs for the probe's traced inputs. Local error is measured against them."""
        return probe.alone(self.traced, self.arithmetic)


@dataclass(frozen=True, eq=False, repr=False)
class Measurements:
    """The data of a `Comparison`, which adds the methods that show and save it."""

    plan: Plan
    arithmetic: str
    engines: Mapping[BaseTarget, EngineInfo]
    source: str
    """Where the inputs came from, in words."""
    samples: int
    operators: tuple[OperatorResult, ...]
    outputs: tuple[OutputResult, ...]
    example: Example | None
    """The sample that went worst. None if nothing ran."""
    obstacle: str | None
    """Why nothing could run."""
    atol: float | None
    rtol: float | None
    device: Device | None
    seconds: float
    accuracy: Accuracy | None = None
    """None without labels."""
    recording: Recording | None = None
    """Set if the outputs were recorded on hardware, and not computed here."""
    notes: tuple[str, ...] = ()
    """What the user should know about the samples."""
    inputs: Any = None
    """As the caller gave them, for running again."""
    agreement: float | None = None
    """None unless the model gives classes."""
    allow_unchecked: bool = False
    min_agreement: float | None = None
    budget: Budget | None = None
    scores: tuple[Score, ...] = ()
    failures: Failures = field(default_factory=Failures)
    part: Plan | None = None
    """What ran in the plan's place, if some of its operators could not."""
    cut_values: tuple[OutputResult, ...] = ()
    """The further outputs of that part: the values that the operators which did not run would have read.

    Hidden state is among them too.
    """
    frames: tuple[Frame, ...] = ()
    """The errors of each frame, if the samples were a sequence."""

    @property
    def culprits(self) -> tuple[OperatorResult, ...]:
        """The operators whose own error is beyond tolerance."""
        return tuple(operator for operator in self.operators if operator.beyond_tolerance)

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(
            *(
                tuple(op.index for op in self.operators if op.coverage == status)
                for status in get_args(Status)
            )
        )

    @property
    def metrics(self) -> Mapping[str, float | None]:
        return {score.name: score.value for score in self.scores}

    @property
    def loses_accuracy(self) -> bool:
        return self.accuracy is not None and self.accuracy.is_worse

    @property
    def is_bounded(self) -> bool:
        return self.atol is not None or self.rtol is not None

    @property
    def wrong_indices(self) -> tuple[OutputResult, ...]:
        """The outputs that hold indices, and differ from the reference's by more than ties."""
        return tuple(y for y in self.outputs if not y.is_close and is_index(y.value, self.plan.graph))

    @property
    def has_gaps(self) -> bool:
        """Whether something went uncompared that a pass would speak for."""

        def is_real(operator: OperatorResult) -> bool:
            place = self.plan.home.get(operator.row.node)
            targets = [place[0].target] if place else self.plan.targets
            return any(self.engines[target].evidence in _REAL_EVIDENCE for target in targets)

        return any(is_real(operator) for operator in self.operators if operator.coverage == "not_compared")

    @property
    def has_unjudged_limits(self) -> bool:
        """Whether the caller has set a limit on an output that could not be computed."""
        lacks_output = any(output.stats is None for output in self.outputs)
        return (self.is_bounded and lacks_output) or (
            self.min_agreement is not None and figure_to_gate(self.scores, self.agreement) is None
        )

    @cached_property
    def verdict(self) -> Verdict:
        if self.plan.targets and not self.plan.regions:
            return "unchecked" if self.plan.failing_rows else "not-offloaded"
        if self.plan.defects or self.loses_accuracy:
            return "mismatch"
        if self.recording:
            return self._recorded_verdict(self.recording)
        outputs = (*self.outputs, *self.cut_values)
        if self.culprits or any(output.misses or not output.explained for output in self.outputs):
            return "mismatch"
        if not all(value.explained for value in self.cut_values):
            return "mismatch"
        if not self.coverage.compared or self.failures.as_a_whole or self.has_unjudged_limits:
            return "unchecked"
        if (self.has_gaps and not self.allow_unchecked) or self.plan.failing_rows:
            return "unchecked"
        errors = [*(output.error for output in outputs), *(op.local_error for op in self.operators)]
        return "rounding" if any(errors) else "exact"

    def _recorded_verdict(self, recording: Recording) -> Verdict:
        """With no operator's own error to go by, the caller's bounds decide, or else the default ones."""
        close = not self.wrong_indices if self.is_bounded else all(output.is_close for output in self.outputs)
        if any(output.misses for output in self.outputs) or not (close or recording.is_explained):
            return "mismatch"
        if not recording.has_signal or self.has_unjudged_limits:
            return "unchecked"
        return "rounding" if any(output.error for output in self.outputs) else "exact"

    @cached_property
    def limits(self) -> tuple[Limit, ...]:
        """Those of the budget."""
        return limits_of(self.plan, self.budget, self.cycles_as_run)

    @property
    def cycles_as_run(self) -> int:
        """The estimate, with each subgraph counted as often as any sample ran it."""
        return sum((op.cycles or 0) * (1 if op.runs is None else op.runs) for op in self.operators)

    @property
    def missed_limits(self) -> tuple[str, ...]:
        """The caller's limits that are missed, each as the end of a sentence. They leave the verdict."""
        over = (limit.shortfall for limit in self.limits if not limit.is_met)
        return tuple(filter(None, [*over, shortfall(self.scores, self.agreement, self.min_agreement)]))

    @property
    def passed(self) -> bool:
        return self.verdict in PASSING and not self.missed_limits

    @cached_property
    def tensors(self) -> Tensors | None:
        """The example's inner values. They are large, so they are computed again when first asked for."""
        if self.example is None or self.recording:
            return None
        plan, (ours, theirs) = self.part or self.plan, self.example.steps or (self.example.inputs,) * 2
        traced = compile_plan(plan, self.device, self.arithmetic).step.trace(ours)
        expected = reference.prepare(plan.graph.step, self.arithmetic).trace(theirs)
        return Tensors(
            *with_inner_values(plan, traced, expected, self.arithmetic, self.device), self.arithmetic
        )
