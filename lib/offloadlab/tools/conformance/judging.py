"""One case on a target: its row of the table and, if it fails, its smallest form and its cause."""

import re
import tempfile
import traceback
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from offloadlab import reference
from offloadlab.base.errors import Error, SetupError, is_timeout
from offloadlab.comparison import answer
from offloadlab.comparison.compare_plan import compare_plan
from offloadlab.comparison.result import Comparison
from offloadlab.ir import OPAQUE, Array, Graph, Node
from offloadlab.ops.composite import COMPOSITE
from offloadlab.partitioning import BaseTarget, Plan, Target, partition
from offloadlab.tools import bug_report
from offloadlab.tools.conformance.stimuli import dataset, samples
from offloadlab.tools.reduce import part_of, reduce, shrink
from offloadlab.tools.smaller_tensors import shrink_tensors
from offloadlab.units import Unit, fused_units
from offloadlab.units.fusion import is_accumulator

Row = dict[str, Any]
Samples = Sequence[Sequence[Array]]

_AFTER_A_PRODUCT = ("bias_add", "requantize")


class Case(Protocol):
    @property
    def kind(self) -> str: ...

    @property
    def seed(self) -> int: ...

    def graph(self, target: BaseTarget) -> Graph: ...


@dataclass(frozen=True)
class _Attempt:
    graph: Graph
    samples: Samples
    plan: Plan | None = None
    result: Comparison | None = None
    error: str = ""
    """Why the toolchain or the engine gave no result."""
    is_timeout: bool = False

    @property
    def verdict(self) -> str:
        return self.result.verdict if self.result and not self.error else "error"

    @property
    def signature(self) -> str:
        """What stays the same in the error of a smaller model."""
        return re.sub(r"operator \d+ \(\w+\)|\band\b|[^a-zA-Z]", "", self.error)[:40]


def _attempt(graph: Graph, given: Samples, target: BaseTarget) -> _Attempt:
    plan = None
    try:
        plan = partition(graph, [target])
        result = compare_plan(plan, dataset(given))
    except SetupError:
        raise
    except Exception as error:
        # The backend's own exceptions are among the things that a case is there to find.
        return _Attempt(
            graph, given, plan, error=_described(error), is_timeout=is_timeout(error.__cause__ or error)
        )
    failures = result.failures
    if result.verdict != "mismatch" and (failures.on_engine or failures.as_a_whole):
        reason = next(iter(failures.on_engine.values()), failures.as_a_whole)
        return _Attempt(graph, given, plan, result, " ".join([*plan.alerts, str(reason)]))
    if result.verdict == "unchecked" and plan.alerts:
        # The plan goes on without the operators on which the compiler stops, but that stop is a failure.
        return _Attempt(graph, given, plan, result, " ".join(plan.alerts))
    return _Attempt(graph, given, plan, result)


def _described(error: Exception) -> str:
    if isinstance(error, Error):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(frame.filename).name}, line {frame.lineno}: {error}"


def judge(case: Case, target: BaseTarget) -> Row:
    graph = case.graph(target)
    whole = _attempt(graph, samples(graph, case.seed), target)
    row: Row = {"model": description(graph, target), "verdict": whole.verdict, "reason": _reason(whole)}
    wrong: set[int | None] = set()
    if whole.error and (problem := _reference_problem(whole, target)):
        row |= {"verdict": "unchecked", "reason": f"The reference cannot run it. {problem}"}
    elif whole.verdict in ("mismatch", "error"):
        smallest = _smallest(whole, target, tensors=False)
        blamed = [op.row.node for op in smallest.result.culprits] if smallest.result else []
        wrong = {node.index for node in blamed or _offloaded(smallest)}
        sizes = (value.type.size for value in (*smallest.graph.inputs, *smallest.graph.constants))
        size = (not bug_report.has_file_form(smallest.graph), len(smallest.graph.nodes), sum(sizes))
        row |= {"cause": _cause(smallest, target), "size": size}
    taken = {node.index for node in whole.plan.home} | wrong if whole.plan else wrong
    agreed = [op for op in whole.result.operators if not op.beyond_tolerance] if whole.result else []
    right = {op.index for op in agreed if op.coverage == "compared"} - wrong
    refused = set(graph.by_index) - taken if whole.plan else set()
    groups: dict[str, Container[int | None]] = {
        "taken": taken,
        "refused": refused,
        "right": right,
        "wrong": wrong,
    }
    shown = _main_nodes(graph, target)
    return row | {
        column: tuple(_name(node, target) for node in shown if node.index in indices)
        for column, indices in groups.items()
    }


def _reference_problem(attempt: _Attempt, target: BaseTarget) -> str | None:
    """A model that makes no sense is no backend's fault."""
    try:
        for sample in attempt.samples:
            reference.prepare(attempt.graph, target.arithmetic).run(sample)
    except Error as error:
        return str(error)
    return None


def evidence(case: Case, target: BaseTarget, title: str) -> tuple[str, dict[str, bytes]]:
    """A failing case's smallest form in words, and the files of its bug report by name.

    They come back as bytes, because the caller's folder may be on another machine.
    """
    graph = case.graph(target)
    smallest = _smallest(_attempt(graph, samples(graph, case.seed), target), target, tensors=True)
    if smallest.verdict not in ("mismatch", "error"):
        return as_it_is(case, target, [title, "It did not fail when it ran again."])
    with tempfile.TemporaryDirectory(prefix="offloadlab-") as name:
        if smallest.result and not smallest.error and bug_report.has_file_form(smallest.graph):
            bug_report.save(smallest.result, title, Path(name))
        else:
            lines = [_reason(smallest), "", title]
            bug_report.save_error(smallest.graph, smallest.samples[0], target, lines, Path(name))
        return description(smallest.graph, target), _files(name)


def as_it_is(case: Case, target: BaseTarget, lines: Sequence[str]) -> tuple[str, dict[str, bytes]]:
    """The same without running the case, as for one that kills its process."""
    graph = case.graph(target)
    with tempfile.TemporaryDirectory(prefix="offloadlab-") as name:
        bug_report.save_error(graph, samples(graph, case.seed)[0], target, lines, Path(name))
        return description(graph, target), _files(name)


def _files(folder: str) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def _smallest(failed: _Attempt, target: BaseTarget, tensors: bool) -> _Attempt:
    """Each try at a hang could take the whole time limit, so a hang stays as it is."""
    if failed.verdict == "mismatch" and failed.result:
        with suppress(Error):
            case = reduce(failed.result, tensors=tensors)
            return _Attempt(case.graph, [case.inputs], case.result.plan, case.result)
    if failed.verdict != "error" or failed.is_timeout:
        return failed
    found = [failed]

    def fails(graph: Graph, inputs: Sequence[Array]) -> bool:
        attempt = _attempt(graph, [inputs], target)
        if is_same := attempt.verdict == "error" and attempt.signature == failed.signature:
            found.append(attempt)
        return is_same

    if sample := next((sample for sample in failed.samples if fails(failed.graph, sample)), None):
        values = reference.prepare(failed.graph, target.arithmetic).trace(sample)

        def part_fails(units: Sequence[Unit]) -> bool:
            part = part_of(failed.graph, units)
            return fails(part, [values[value] for value in part.inputs])

        shrink(list(fused_units(failed.graph, target.groups_qdq)), part_fails)
        if tensors:
            shrink_tensors(found[-1].graph, found[-1].samples[0], fails)
    return found[-1]


def _offloaded(attempt: _Attempt) -> Iterable[Node]:
    return attempt.plan.home if attempt.plan and not attempt.plan.alerts else attempt.graph.nodes


def _cause(smallest: _Attempt, target: BaseTarget) -> str:
    """The name of a known fault, or else the operators that the failure needs, with their kind of data."""
    graph = smallest.graph
    if known := target.fault_names(graph, smallest.verdict):
        return f"known fault {known[0]}"
    first, *others = _main_nodes(graph, target)
    # A product is the same cause whether or not its bias and its rescaling could be fused with it.
    nodes = [
        first,
        *(node for node in others if node.op not in _AFTER_A_PRODUCT or not is_accumulator(node.input(0))),
    ]
    data = nodes[0].input(0).type
    kind = "float" if data.is_float else f"{8 * data.nbytes // max(data.size, 1)}-bit"
    chain = " → ".join(_name(node, target) for node in nodes)
    return f"{'error at' if smallest.error else 'wrong'} {kind} {chain}"


def _reason(attempt: _Attempt) -> str:
    if attempt.error or not attempt.result:
        return attempt.error
    if attempt.verdict in ("mismatch", "unchecked"):
        return next(answer.findings(attempt.result))
    return next((str(row.reasons[0]) for row in attempt.result.operators if row.reasons), "")


def _main_nodes(graph: Graph, target: BaseTarget) -> list[Node]:
    """Without the conversions, biases and activations that are part of another operator."""
    return [unit.view for unit in fused_units(graph, target.groups_qdq)]


def _name(node: Node, target: BaseTarget) -> str:
    """Rules go by our names for operators, and compilers by those of the file."""
    return node.op if isinstance(target, Target) and node.op not in (OPAQUE, COMPOSITE) else node.label


def description(graph: Graph, target: BaseTarget) -> str:
    """Such as "conv2d(int8[1×6×6×4], int8[4×3×3×4]) → relu"."""
    first, *others = _main_nodes(graph, target)
    operands = ", ".join(value.type.brief for value in first.operands[:2])
    return " → ".join([f"{_name(first, target)}({operands})", *(_name(node, target) for node in others)])
