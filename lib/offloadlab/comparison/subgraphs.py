"""What an answer says about loops and branches."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from offloadlab.base.words import count, index_ranges, listing
from offloadlab.comparison.measurements import Measurements, OperatorResult
from offloadlab.ir.control import control_of, inner_nodes

_MOST_NAMED = 4


def _by_subgraph(operators: Sequence[OperatorResult]) -> dict[str, list[OperatorResult]]:
    found = defaultdict(list)
    for operator in operators:
        if operator.subgraph:
            found[operator.subgraph].append(operator)
    return found


def whereabouts(culprits: Sequence[OperatorResult]) -> Iterator[str]:
    for name, found in list(_by_subgraph(culprits).items())[:_MOST_NAMED]:
        indices = index_ranges(operator.index for operator in found)
        subject = f"Operators {indices} are" if found[1:] else f"Operator {indices} is"
        yield f"{subject} in subgraph {name!r}."
    for operator in culprits:
        if control_of(operator.row.node):
            yield (
                f"Operator {operator.index} ({operator.op}) does not give what its subgraphs give when "
                "they run alone, so the fault shows only when they run within the model."
            )


def hazards(result: Measurements) -> Iterator[str]:
    wrong = {operator.row.node for operator in result.culprits}
    for part in result.plan.parts if result.verdict == "mismatch" else ():
        for node, sentence in part.whole.hazards.items() if part.whole else ():
            if not wrong or not wrong.issubset(inner_nodes(node)):
                yield sentence


def never_run(result: Measurements) -> Iterator[str]:
    idle = [op for op in result.operators if op.runs == 0 and op.coverage == "not_exercised"]
    if names := list(_by_subgraph(idle)):
        which = f"subgraph{'s' * (len(names) > 1)} {listing(map(repr, names), most=_MOST_NAMED)}"
        yield (
            f"No sample ran {which}, so a fault in {count(len(idle), 'offloaded operator')} there could go "
            "unseen."
        )


def repetitions(result: Measurements) -> Iterator[str]:
    """A toolchain's estimate counts each operator once, however often it runs."""
    costly = _by_subgraph([op for op in result.operators if op.cycles and op.runs is not None])
    if any(found[0].runs != 1 for found in costly.values()):
        times = (f"{name!r} {count(found[0].runs or 0, 'time')}" for name, found in costly.items())
        yield (
            f"The estimate of cycles counts each subgraph once, but one sample ran "
            f"{listing(times, most=_MOST_NAMED)}. That makes up to {result.cycles_as_run:,} cycles."
        )
