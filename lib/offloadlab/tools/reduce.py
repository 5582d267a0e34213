"""Shrinks a mismatch to the smallest sub-model that still shows it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from offloadlab import formats
from offloadlab.base.display import Displayable
from offloadlab.base.docstrings import public
from offloadlab.base.errors import Error, InputError
from offloadlab.base.files import PathLike, user_path
from offloadlab.base.words import count, listing
from offloadlab.comparison.compare_plan import compare_plan
from offloadlab.comparison.result import Comparison
from offloadlab.ir import Array, Graph
from offloadlab.ir.control import all_by_index, all_nodes, control_of
from offloadlab.partitioning import repartition
from offloadlab.tools import bug_report
from offloadlab.tools.smaller_tensors import shrink_tensors
from offloadlab.units import Unit


@public
@dataclass(frozen=True, eq=False, repr=False)
class Case(Displayable):
    """A minimal failing sub-model: leaving out any more of it makes the mismatch go away.

    Attributes:
        graph: The sub-model. Its operators keep the indices that they have in the full model.
        inputs: The arrays on which it fails.
        result: The comparison that fails on it.
        original: The full model.
        attempts: How many sub-models were compiled and compared.

    Methods:
        save: Write it as a folder for a bug report.
    """

    result: Comparison
    original: Graph
    attempts: int

    @property
    def graph(self) -> Graph:
        return self.result.plan.graph

    @property
    def inputs(self) -> list[Array]:
        assert self.result.example is not None, "a mismatch has run"
        return [array.copy() for array in self.result.example.inputs]

    def save(self, folder: PathLike) -> Path:
        """Write the sub-model, its inputs, both sides' outputs and a script that reproduces the mismatch.

        Args:
            folder: A new or empty folder. Nothing is overwritten.

        Returns:
            The folder's path.
        """
        digest = self.original.origin.sha256 or "unknown"
        summary = f"{self} Indices are those of the full model, SHA-256 {digest}."
        return bug_report.save(self.result, summary, user_path(folder))

    def __str__(self) -> str:
        kept = [f"{node.index} ({node.label})" for node in self.graph.running]
        total = count(sum(not node.is_folded for node in all_nodes(self.original)), "operator")
        tried = count(self.attempts, "sub-model")
        return (
            f"The mismatch needs {len(kept)} of the model's {total}: {listing(kept, most=12)}. Tried {tried}."
        )

    def __repr__(self) -> str:
        return f"<case: {self}>"


def reduce(result: Comparison, folder: PathLike | None = None, *, tensors: bool = False) -> Case:
    """Shrink a mismatch to the smallest part of the model that still shows it.

    Each part is partitioned and compiled anew, and given the values that it had in the failing run. So a
    fault that needs several operators to run together keeps all of them. Of a sequence, the frame that went
    worst is taken, and the state that it started with is among the part's inputs.

    Args:
        result: A comparison whose verdict is "mismatch".
        folder: A new or empty folder in which to save the case. By default nothing is written.
        tensors: Whether to shrink its tensors too: rows, columns, channels and kernels are cut away for as
            long as the same operators still fail.

    Returns:
        The sub-model, with its inputs and its failing comparison.

    Example:
        >>> plan = ol.partition(ol.load(ol.examples.model()), "xnnpack")
        >>> case = ol.reduce(ol.compare(ol.inject(plan, 1, lambda y: y + 5)))
        >>> list(case.graph.by_index)
        [1]
    """
    if not isinstance(result, Comparison):
        raise InputError(f"ol.reduce takes the result of ol.compare, not {type(result).__name__}.")
    if result.recording:
        raise InputError("Recorded outputs cannot be reduced: each smaller model needs an engine to run it.")
    if result.verdict != "mismatch":
        raise InputError(f"Only a mismatch can be reduced, and this result's verdict is {result.verdict}.")
    if formats.of(result.plan.graph).is_compiled:
        raise InputError(
            "A compiled program cannot be reduced. Check its delegate's own graph, and reduce that."
        )
    if result.loses_accuracy and not result.culprits:
        raise InputError(
            "This mismatch is a loss of accuracy that no one operator causes, so it needs the whole model."
        )
    search = _Search(result)
    units = list(search.part.alone.units)
    suspects = dict.fromkeys(operator.probe for operator in result.culprits if operator.probe)
    starts = ([unit for unit in units if unit.nodes[-1] in probe.nodes] for probe in suspects)
    shrink(next(filter(search.fails, filter(None, starts)), units), search.fails)
    if result.frames and search.smallest is result and not search.fails(units):
        raise InputError(
            "This mismatch does not show in one frame that is given its state, so it needs the whole model "
            "and the whole sequence. ol.plot.drift(result) shows how it builds up."
        )
    if tensors and (example := search.smallest.example):
        shrink_tensors(search.smallest.plan.graph, example.inputs, search.fails_resized)
    case = Case(search.smallest, result.plan.graph, search.attempts)
    if folder is not None:
        case.save(folder)
    return case


def shrink(units: list[Unit], fails: Callable[[Sequence[Unit]], bool]) -> None:
    """Delta debugging: drop halves, then quarters and so on, until no single unit can go."""
    size = len(units) // 2
    while size:
        start, before = 0, len(units)
        while start < len(units):
            rest = units[:start] + units[start + size :]
            if rest and fails(rest):
                units = rest
            else:
                start += size
        size = max(size // 2, 1) if size > 1 or len(units) < before else 0


def part_of(graph: Graph, units: Sequence[Unit]) -> Graph:
    read = {value for unit in units for value in unit.inputs} - set(graph.outputs)
    # Exporting an inner value could undo the very fusion that is at fault.
    outputs = [value for unit in units for value in unit.outputs if value not in read]
    return graph.part((node for unit in units for node in unit.nodes), outputs)


class _Search:
    """Tries sub-models, and keeps the last one that failed."""

    def __init__(self, result: Comparison) -> None:
        tensors = result.tensors
        if tensors is None:
            raise InputError("This result has no traced run to reduce. Compare the plan on an engine first.")
        self._result = self.smallest = result
        self._values = {**tensors.expected, **tensors.traced}
        self.attempts = 0
        ran = result.part or result.plan
        self.part = ran.part_of[result.culprits[-1].row.node] if result.culprits else ran
        """The plan of the graph that the fault is in, which may be a subgraph."""

    def fails(self, units: Sequence[Unit]) -> bool:
        self.attempts += 1
        try:
            outcome = self._compare(units)
        except Error:
            # A part that the toolchain will not compile is another fault, not a smaller case of this one.
            return False
        if outcome.verdict == "mismatch":
            self.smallest = outcome
        return outcome.verdict == "mismatch"

    def fails_resized(self, graph: Graph, inputs: Sequence[Array]) -> bool:
        self.attempts += 1
        last = self.smallest
        try:
            plan = repartition(last.plan, graph=graph)
            outcome = compare_plan(
                plan, inputs, last.atol, last.rtol, arithmetic=last.arithmetic, device=last.device
            )
        except Error:
            return False
        # With other culprits it would be another fault.
        blamed = [[operator.index for operator in result.culprits] for result in (last, outcome)]
        if is_same := outcome.verdict == "mismatch" and blamed[0] == blamed[1]:
            self.smallest = outcome
        return is_same

    def _compare(self, units: Sequence[Unit]) -> Comparison:
        result, whole = self._result, self.part
        graph = part_of(whole.graph, units)
        # Pinning a loop would pin all that is inside it.
        on_host = [
            i for i, node in all_by_index(graph).items() if node not in whole.home and not control_of(node)
        ]
        plan = repartition(whole, graph=graph, host=on_host, prune=False)
        # Bounds on the outputs would make any rounding fail, so they count only if nothing else does.
        only_bounds = not result.culprits and all(
            output.explained for output in (*result.outputs, *result.cut_values)
        )
        atol, rtol = (result.atol, result.rtol) if only_bounds else (None, None)
        inputs = [self._values[value] for value in graph.inputs]
        return compare_plan(plan, inputs, atol, rtol, arithmetic=result.arithmetic, device=result.device)
