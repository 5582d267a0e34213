"""A result's coverage in words, the same in the terminal, in tables and in pictures."""

from collections.abc import Mapping, Sequence

from offloadlab.base.words import count, index_ranges

GAPS = {"not_exercised": "not exercised", "not_compared": "not compared"}
"""The words for each status in which a fault could go unseen."""


def summary(coverage: Mapping[str, Sequence[int]]) -> str | None:
    """From the operators' indices by status. None if no operator has one."""
    if not any(coverage.values()):
        return None
    parts = [f"{count(len(coverage['compared']), 'offloaded operator')} compared"]
    for status, words in GAPS.items():
        indices = coverage[status]
        parts.append(f"{len(indices):,} {words}" + (f" ({index_ranges(indices, most=6)})" if indices else ""))
    return ", ".join(parts)
