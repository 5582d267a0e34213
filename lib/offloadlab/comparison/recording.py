"""The findings on a recording (outputs captured on hardware): which arithmetic or engine reproduces it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from offloadlab.base.display import Displayable
from offloadlab.base.docstrings import public
from offloadlab.base.words import count, listing
from offloadlab.comparison.stats import ErrorStats, amount
from offloadlab.partitioning import EngineInfo

RECORDED = EngineInfo(
    "outputs recorded elsewhere",
    "",
    "recorded",
    "A recording shows nothing inside the model, so no operator has an error of its own.",
)


@dataclass(frozen=True)
class Candidate:
    """One way of computing the model, against the recording."""

    name: str
    is_arithmetic: bool
    """Else it is the plan's own engine."""
    identical: int = 0
    """Samples on which every output is the recorded one."""
    worst: ErrorStats | None = None
    """Of the output and sample furthest from tolerance."""


@public
@dataclass(frozen=True)
class Recording(Displayable):
    """What reproduces outputs that were recorded on hardware.

    Attributes:
        source: Where the recorded outputs came from, in words.
        samples: How many samples were compared.
        reproduced_by: The named arithmetics that give every recorded value exactly.
        is_explained: Whether an arithmetic reproduces them, or else the plan's engine does and passes.
    """

    source: str
    samples: int
    candidates: tuple[Candidate, ...]
    engine_passes: bool = False
    """Whether the plan's engine reproduces the recording, and passes the check of every operator."""
    notes: tuple[str, ...] = ()
    has_signal: bool = True
    """False if no sample had both a finite input and a finite output, so that a match proves nothing."""
    other_reading: str | None = None
    """A sentence, if the recording fits as a sequence where it was not given as one, or the reverse."""

    @property
    def reproduced_by(self) -> tuple[str, ...]:
        return tuple(c.name for c in self.candidates if c.is_arithmetic and c.identical == self.samples)

    @property
    def is_explained(self) -> bool:
        return bool(self.reproduced_by) or self.engine_passes

    def _without_source(self, engine: Candidate) -> str:
        if engine.identical < self.samples:
            return f"The compiled model on {engine.name} does not reproduce them: {self._closeness(engine)}."
        return (
            f"The compiled model on {engine.name} reproduces the recorded outputs exactly. If they are a "
            "board's, that shows that both run it alike, and not that it computes what its source does."
        )

    def sentences(self) -> Iterator[str]:
        if self.other_reading:
            yield self.other_reading
        arithmetics = [candidate for candidate in self.candidates if candidate.is_arithmetic]
        if not arithmetics:
            yield self._without_source(self.candidates[0])
            return
        if names := self.reproduced_by:
            verb = "arithmetics reproduce" if len(names) > 1 else "arithmetic reproduces"
            alike = ": these inputs do not tell them apart" if len(names) > 1 else ""
            yield f"The {listing(names)} {verb} the recorded outputs exactly{alike}."
        else:
            best = max(arithmetics, key=lambda c: (c.identical, -c.worst.excess if c.worst else 0))
            yield (
                f"No named arithmetic reproduces the recorded outputs exactly. The closest is {best.name}: "
                f"{self._closeness(best)}."
            )
        for engine in (candidate for candidate in self.candidates if not candidate.is_arithmetic):
            if engine.identical < self.samples:
                yield f"The plan on {engine.name} does not reproduce them: {self._closeness(engine)}."
            elif self.is_explained:
                yield f"The plan on {engine.name} reproduces them exactly."
            else:
                yield (
                    f"The plan on {engine.name} reproduces them exactly, but does not pass its own check. "
                    "Compare it without outputs= to see why."
                )
        yield from self.notes

    def _closeness(self, candidate: Candidate) -> str:
        off = amount(candidate.worst.largest, candidate.worst.integer) if candidate.worst else "nothing"
        return f"identical on {candidate.identical:,} of {count(self.samples, 'sample')}, off by up to {off}"

    def to_dict(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "evidence": RECORDED.evidence,
            "reproduced_by": list(self.reproduced_by),
            "identical_samples": {candidate.name: candidate.identical for candidate in self.candidates},
        }
