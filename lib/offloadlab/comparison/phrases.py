"""Naming any number of operators in a sentence."""

from collections import defaultdict
from collections.abc import Sequence

from offloadlab.base.words import count, listing
from offloadlab.comparison.measurements import OperatorResult

_MOST_NAMED = 6


def _is_many(operators: Sequence[OperatorResult]) -> bool:
    return len(operators) > _MOST_NAMED


def named(operators: Sequence[OperatorResult]) -> str:
    """To begin a sentence with. Many operators are counted, and `by_type` then says which they are."""
    if _is_many(operators):
        return count(len(operators), "operator")
    names = listing(f"{operator.index} ({operator.op})" for operator in operators)
    return f"{'Operators' if len(operators) > 1 else 'Operator'} {names}"


def by_type(operators: Sequence[OperatorResult]) -> str:
    """A further sentence, with a space before it, for operators that `named` only counts."""
    if not _is_many(operators):
        return ""
    indices = defaultdict(list)
    for operator in operators:
        indices[operator.op].append(operator.index)
    groups = (f"{op} at {listing(found, most=_MOST_NAMED)}" for op, found in indices.items())
    return f" They are {'; '.join(groups)}."


def verb(operators: Sequence[OperatorResult], singular: str, plural: str) -> str:
    return plural if len(operators) > 1 else singular


def without_conversions(operators: Sequence[OperatorResult]) -> list[OperatorResult]:
    """Leaves out a quantize or dequantize whose error is measured together with another operator's."""
    conversions = ("quantize", "dequantize")
    probes = {operator.probe for operator in operators if operator.row.node.op not in conversions}
    return [op for op in operators if op.row.node.op not in conversions or op.probe not in probes]
