"""Shrinks a mismatch to the smallest sub-model that still shows it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from offloadlab.base.display import Displayable
from offloadlab.base.errors import Error, InputError
from offloadlab.base.files import PathLike, user_path
from offloadlab.base.words import count, listing
from offloadlab.comparison.compare_plan import compare_plan
from offloadlab.comparison.result import Comparison
from offloadlab.ir import Array, Graph
from offloadlab.partitioning import repartition
from offloadlab.tools import bug_report
from offloadlab.units import Unit


@dataclass(frozen=True, eq=False, repr=False)
class Case(Displayable):
    """A failing sub-model, of which no unit can be left out. Its operators keep their indices."""

    result: Comparison
    """The comparison that fails on it."""
    original: Graph
    attempts: int
    """How many sub-models were compiled and compared."""

    @property
    def graph(self) -> Graph:
        return self.result.plan.graph

    @property
    def inputs(self) -> list[Array]:
        assert self.result.example is not None, "a mismatch has run"
        return [array.copy() for array in self.result.example.inputs]

    def save(self, folder: PathLike) -> Path:
        """Write the model, its inputs, both sides' outputs and a script into a new or empty folder."""
        digest = self.original.origin.sha256 or "unknown"
        summary = f"{self} Indices are those of the full model, SHA-256 {digest}."
        return bug_report.save(self.result, summary, user_path(folder))

    def __str__(self) -> str:
        kept = [f"{node.index} ({node.label})" for node in self.graph.nodes if not node.is_folded]
        total = count(sum(not node.is_folded for node in self.original.nodes), "operator")
        tried = count(self.attempts, "sub-model")
        return (
            f"The mismatch needs {len(kept)} of the model's {total}: {listing(kept, most=12)}. Tried {tried}."
        )

    def __repr__(self) -> str:
        return f"<case: {self}>"


def reduce(result: Comparison, folder: PathLike | None = None) -> Case:
    """The smallest part of a mismatching model that still mismatches; saved if `folder` is given.

    Each part is partitioned and compiled afresh, and fed the values it had in the failing run. So a
    fault that needs several operators to run together keeps all of them.
    """
    if not isinstance(result, Comparison):
        raise InputError(f"ol.reduce takes the result of ol.compare, not {type(result).__name__}.")
    if result.recording:
        raise InputError("Recorded outputs cannot be reduced: each smaller model needs an engine to run it.")
    if result.verdict != "mismatch":
        raise InputError(f"Only a mismatch can be reduced, and this result's verdict is {result.verdict}.")
    search = _Search(result)
    units = list(result.plan.units)
    suspects = dict.fromkeys(operator.probe for operator in result.culprits if operator.probe)
    starts = ([unit for unit in units if unit.nodes[-1] in probe.nodes] for probe in suspects)
    _shrink(next(filter(search.fails, starts), units), search.fails)
    case = Case(search.smallest, result.plan.graph, search.attempts)
    if folder is not None:
        case.save(folder)
    return case


def _shrink(units: list[Unit], fails: Callable[[Sequence[Unit]], bool]) -> None:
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


class _Search:
    """Tries sub-models, and keeps the last one that failed."""

    def __init__(self, result: Comparison) -> None:
        tensors = result.tensors
        if tensors is None:
            raise InputError("This result has no traced run to reduce. Compare the plan on an engine first.")
        self._result = self.smallest = result
        self._values = {**tensors.expected, **tensors.traced}
        self.attempts = 0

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

    def _compare(self, units: Sequence[Unit]) -> Comparison:
        result, whole = self._result, self._result.plan
        read = {value for unit in units for value in unit.inputs} - set(whole.graph.outputs)
        # Exporting an inner value could undo the very fusion that is at fault.
        outputs = [value for unit in units for value in unit.outputs if value not in read]
        graph = whole.graph.part((node for unit in units for node in unit.nodes), outputs)
        on_host = [index for index, node in graph.by_index.items() if node not in whole.home]
        plan = repartition(whole, graph=graph, host=on_host, prune=False)
        # Bounds on the outputs would make any rounding fail, so they count only if nothing else does.
        only_bounds = not result.culprits and all(output.explained for output in result.outputs)
        atol, rtol = (result.atol, result.rtol) if only_bounds else (None, None)
        inputs = [self._values[value] for value in graph.inputs]
        return compare_plan(plan, inputs, atol, rtol, arithmetic=result.arithmetic, device=result.device)
