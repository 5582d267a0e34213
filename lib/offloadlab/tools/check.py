"""The whole check of one model, as `offloadlab check` and its notebook both run it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from offloadlab import backends, examples, formats
from offloadlab.backends.planning import plan_for
from offloadlab.base.display import Displayable
from offloadlab.base.docstrings import public
from offloadlab.base.errors import InputError
from offloadlab.base.files import PathLike
from offloadlab.comparison.budget import Budget, check_budget
from offloadlab.comparison.compare_plan import compare_plan
from offloadlab.comparison.compare_recording import compare_recording
from offloadlab.comparison.result import Comparison
from offloadlab.datasets import Dataset
from offloadlab.tools import conversion, executors
from offloadlab.tools.baseline import DEFAULT_MARGIN, Changes, Record, evidence_shortfall, regressions
from offloadlab.tools.fit import fitted
from offloadlab.tools.loading import load_for
from offloadlab.workers.device import Device


@dataclass(frozen=True)
class Gates:
    """What a result must meet beyond its own verdict."""

    changes: Changes | None
    """Against the baseline, if there is one."""
    evidence_shortfall: str | None

    @staticmethod
    def of(result: Record, baseline: Record | PathLike | None, margin: float, evidence: str | None) -> Gates:
        changes = regressions(result, baseline, margin) if baseline else None
        return Gates(changes, evidence_shortfall(result, evidence))

    @property
    def objections(self) -> tuple[str, ...]:
        """Each gate that is missed, as the end of a sentence."""
        worse = self.changes is not None and not self.changes.passed
        found = (self.evidence_shortfall, "the result is worse than the baseline." if worse else None)
        return tuple(filter(None, found))


@public
@dataclass(frozen=True, eq=False)
class Check(Displayable):
    """What `ol.check` found.

    Attributes:
        passed: Whether the result passed and there is no objection.
        result: The comparison. Its `plan` has the placement and the graph.
        changes: What changed since the baseline, or None without one.
        objections: Grounds for failing besides the verdict: a regression, or evidence that is too weak.
    """

    result: Comparison
    changes: Changes | None
    objections: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return self.result.passed and not self.objections


def check(
    model: PathLike | None = None,
    target: str | None = None,
    *,
    options: Mapping[str, Any] | None = None,
    host: Iterable[int] = (),
    shapes: Mapping[str, Sequence[int]] | None = None,
    weights: bool = True,
    state: Mapping[str, str] | None = None,
    signature: str | None = None,
    tosa: PathLike | Sequence[PathLike] | None = None,
    inputs: PathLike | None = None,
    labels: PathLike | None = None,
    dataset_options: Mapping[str, Any] | None = None,
    outputs: PathLike | None = None,
    arithmetic: str | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    device: PathLike | None = None,
    baseline: PathLike | None = None,
    margin: float = DEFAULT_MARGIN,
    require_evidence: str | None = None,
    allow_unchecked: bool = False,
    min_agreement: float | None = None,
    budget: Budget | Mapping[str, Any] | None = None,
    fit: bool = False,
    processes: int | None = None,
    scheduler: str | None = None,
) -> Check:
    """Load, partition and compare a model, all from files: what `offloadlab check` does.

    Args:
        model: The model's file. None is the bundled model. An ONNX model is converted for a target that
            takes only TFLite.
        target: A name from `offloadlab targets`. None picks one that suits the model.
        options: The target's options.
        host: The indices of operators to keep on the host.
        shapes: Sizes for dynamic axes, by input name. By default they come from `inputs`, or else are 1.
        weights: False places an ONNX model without reading its external data, and checks no numbers.
        state: For an input's name, that of the output whose value it takes from the frame before.
        signature: Which of a TFLite file's signatures to take. None is its first subgraph.
        tosa: For an ExecuTorch program, the TOSA files of its delegates, or their folder.
        inputs: The samples, in any file or folder that `ol.Dataset` reads. Without them the bundled model
            gets its digits, and any other gets generated inputs.
        labels: A file with the class of each sample.
        dataset_options: More arguments for `ol.Dataset`, such as `mean`, `std` and `sequence`.
        outputs: Outputs recorded on a board for `inputs`, to compare in place of the engine's.
        arithmetic: The reference's rounding. None is the one that the target is held to.
        atol: An absolute bound on the error of the outputs.
        rtol: A bound on that error relative to the reference's value.
        device: A device file, to run the engine on another machine.
        baseline: An earlier result file. Getting worse than it does not pass.
        margin: The share by which cost and errors may grow over the baseline's.
        require_evidence: The weakest evidence that may pass, such as "simulated".
        allow_unchecked: Whether to pass although some offloaded operators could not be compared.
        min_agreement: The least share of samples, from 0 to 1, to which both sides must give the same class.
        budget: What the board has: an `ol.Budget`, or a dict of its arguments.
        fit: Whether to check the fastest plan within the budget, as `ol.fit` finds it. If there is none,
            the nearest is checked, and misses the budget.
        processes: How many local processes share the samples.
        scheduler: The address of a Dask scheduler whose workers share them instead.

    Returns:
        The comparison, with whatever else stands against passing.

    Example:
        >>> ol.check(ol.examples.model(), "xnnpack").passed
        True
    """
    if inputs is None and (labels is not None or outputs is not None or dataset_options):
        raise InputError("labels, outputs and dataset_options describe samples, so they need inputs.")
    if outputs is not None and (processes is not None or scheduler):
        raise InputError("processes and scheduler do not apply to recorded outputs.")
    limits = Budget(**budget) if isinstance(budget, Mapping) else budget
    samples = None if model else examples.dataset()
    if inputs is not None:
        samples = Dataset(inputs, labels, **(dataset_options or {}))
    graph = load_for(model or examples.model(), samples, shapes, weights, state, signature)
    graph = backends.with_sources(graph, tosa)
    may_convert = formats.of(graph) in conversion.SOURCES
    if converts := may_convert and conversion.needs_conversion(
        graph, backends.chosen(graph, target, options or {})
    ):
        graph, samples = conversion.converted_for_check(graph, samples)
    plan = plan_for(graph, [target], options or {}, host=host)
    if converts:
        conversion.check_is_usable(plan, model or "", inputs, shapes or {}, dataset_options or {})
    if fit and plan.regions:
        plan = fitted(plan, limits or Budget())
    board = Device.load(device) if device else None
    if outputs is None:
        check_budget(plan, limits)
        with executors.chosen(processes, None, scheduler) as pool:
            result = compare_plan(
                plan,
                samples,
                atol,
                rtol,
                arithmetic=arithmetic,
                device=board,
                allow_unchecked=allow_unchecked,
                min_agreement=min_agreement,
                executor=pool,
            )
    else:
        # Where nobody named a target, it is no fault of the recording that the default one takes nothing.
        subject = plan if plan.regions or target or options else graph
        check_budget(subject, limits)
        result = compare_recording(subject, samples, outputs, atol, rtol, arithmetic, board, min_agreement)
    result = replace(result, budget=limits)
    gates = Gates.of(result.to_dict(), baseline, margin, require_evidence)
    return Check(result, gates.changes, gates.objections)
