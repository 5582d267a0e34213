"""What a conformance table says, by operator and by cause. Every view of it shows these same things."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from offloadlab.base.words import count, listing
from offloadlab.comparison.measurements import PASSING

if TYPE_CHECKING:
    import pandas

FAILURES = ("mismatch", "error")
OPERATOR_COLUMNS = ("taken", "refused", "right", "wrong")
_OUTCOMES = {
    "agreed with the reference": PASSING,
    "gave wrong results": ("mismatch",),
    "ended in an error": ("error",),
    "stayed on the host": ("not-offloaded",),
    "could not be checked": ("unchecked",),
}


@dataclass(frozen=True)
class Cause:
    name: str
    cases: int
    reduced: str
    reason: str
    """That of the first case."""
    folder: str


@dataclass(frozen=True, eq=False)
class Findings:
    table: pandas.DataFrame

    @property
    def target(self) -> str:
        return str(self.table.attrs.get("target", "the target"))

    @property
    def passed(self) -> bool:
        return not self.causes and bool(self.table["verdict"].isin(PASSING).any())

    @property
    def headline(self) -> str:
        cases, failed = count(len(self.table), "case"), sum(cause.cases for cause in self.causes)
        if failed:
            causes = count(len(self.causes), "cause")
            return f"Not passed: {self.target} fails {failed:,} of {cases}, with {causes}."
        if not self.passed:
            return f"Not passed: in {cases}, nothing that {self.target} computes could be checked."
        return f"Passed: {self.target} fails none of {cases}."

    @property
    def sentences(self) -> list[str]:
        table, about = self.table, self.table.attrs
        outcomes = {
            words: int(table["verdict"].isin(verdicts).sum()) for words, verdicts in _OUTCOMES.items()
        }
        found = [f"Of the cases, {listing(f'{n:,} {words}' for words, n in outcomes.items() if n)}."]
        if limits := {limit for text in table["limit"] if text for limit in text.split("; ")}:
            cases = count(int((table["kind"] == "limit").sum()), "case")
            found.append(f"{cases} lie on the two sides of {count(len(limits), 'limit')}.")
        found += about.get("notes", ())
        if "engine" in about:
            found.append(f"Engine: {about['engine']}. {about['engine_note']}".rstrip())
            found.append(f"The seed is {about['seed']}.")
        return found

    @property
    def by_operator(self) -> list[tuple[str, int, int, int, int]]:
        """A name, and a count for each of OPERATOR_COLUMNS. Those that are wrong most often come first."""
        taken, refused, right, wrong = (
            Counter(name for names in self.table[column] for name in names) for column in OPERATOR_COLUMNS
        )
        names = sorted({*taken, *refused}, key=lambda name: (-wrong[name], not taken[name], name))
        return [(name, taken[name], refused[name], right[name], wrong[name]) for name in names]

    @property
    def causes(self) -> list[Cause]:
        failed = self.table[self.table["verdict"].isin(FAILURES)]
        found = [
            Cause(str(name), len(rows), *(rows[column].iloc[0] for column in ("reduced", "reason", "folder")))
            for name, rows in failed.groupby("cause", sort=False)
        ]
        return sorted(found, key=lambda cause: -cause.cases)
