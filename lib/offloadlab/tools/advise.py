"""What to mend first, and what pinning operators to the host would change."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from offloadlab.base.display import Displayable
from offloadlab.base.docstrings import public
from offloadlab.base.errors import InputError
from offloadlab.base.words import count, listing
from offloadlab.partitioning import Plan, Region, repartition
from offloadlab.tools.causes import causes
from offloadlab.tools.footprint import Footprint, estimated_regions, macs
from offloadlab.units import Unit

if TYPE_CHECKING:
    import pandas

# Regions that together hold less than this share of the arithmetic do not repay their calls.
_NEGLIGIBLE = 0.01


@public
@dataclass(frozen=True)
class Suggestion:
    """One cause that keeps operators on the host, with its remedy and the estimated gain.

    Attributes:
        problem: The cause, in words.
        remedy: What to change.
        operators: The indices of the host operators that it is about.
        regions_saved: How many fewer regions there would be. It is negative for more.
        boundary_bytes_saved: How many fewer bytes would cross between host and accelerator.
        compute_gained: The share of the model's multiply-accumulates that would move to the accelerator.
        pin: If the remedy is to offload less, the indices to pass as `host=`.
    """

    problem: str
    remedy: str
    operators: tuple[int, ...]
    regions_saved: int
    boundary_bytes_saved: int
    compute_gained: float
    pin: tuple[int, ...] = ()

    @property
    def gain(self) -> str:
        parts = [
            _change(self.regions_saved, "region"),
            _change(self.boundary_bytes_saved, "boundary byte"),
            f"{self.compute_gained:+.1%} of the compute offloaded"
            if abs(self.compute_gained) >= 5e-4
            else "",
        ]
        return listing(filter(None, parts)) or "nothing by itself"

    def __str__(self) -> str:
        which = listing(self.operators, most=8)
        noun = "Operators" if len(self.operators) > 1 else "Operator"
        return f"{self.problem} {self.remedy} Gain: {self.gain}. {noun} {which}."


def _change(saved: int, noun: str) -> str:
    return f"{count(abs(saved), noun)} {'fewer' if saved > 0 else 'more'}" if saved else ""


@public
@dataclass(frozen=True, eq=False, repr=False)
class WhatIf(Displayable):
    """A plan, and the same model partitioned again with more operators pinned to the host.

    Attributes:
        before: The plan as it was.
        after: The new plan.
        figures: (before, after) by name, for regions, boundary bytes, cycles and so on. None is unknown.
    """

    before: Plan
    after: Plan

    @property
    def figures(self) -> dict[str, tuple[int | None, int | None]]:
        before, after = _figures(self.before), _figures(self.after)
        return {name: (before[name], after[name]) for name in before}

    def __str__(self) -> str:
        formatted = {
            n: ["unknown" if x is None else f"{x:,}" for x in pair] for n, pair in self.figures.items()
        }
        return "\n".join(f"{name}: {before} → {after}" for name, (before, after) in formatted.items())

    def __repr__(self) -> str:
        return f"<what if: {self.after.summary}>"


def _figures(plan: Plan) -> dict[str, int | None]:
    footprint = Footprint.of(plan.regions)
    return {
        "Regions": footprint.regions,
        "Operators on the host": len(plan.host_rows),
        "Multiply-accumulates on the host": macs(plan.units) - footprint.macs,
        "Boundary bytes": footprint.boundary_bytes,
        "Accelerator cycles": plan.cost.npu_cycles,
        "SRAM bytes": plan.cost.sram_bytes,
        "Flash bytes": plan.cost.flash_bytes,
    }


@public
@dataclass(frozen=True, eq=False, repr=False)
class Advice(Displayable):
    """Suggestions, the most rewarding first. It can be indexed and iterated like a list.

    Attributes:
        suggestions: The suggestions, in that order.
        plan: The plan that they are about.
        basis: How the gains were estimated.

    Methods:
        what_if: Try pinning operators to the host.
        to_frame: The suggestions as a DataFrame.
    """

    plan: Plan
    suggestions: tuple[Suggestion, ...]
    basis: str

    def __getitem__(self, place: int) -> Suggestion:
        return self.suggestions[place]

    def __iter__(self) -> Iterator[Suggestion]:
        return iter(self.suggestions)

    def __len__(self) -> int:
        return len(self.suggestions)

    def what_if(self, host: Iterable[int]) -> WhatIf:
        """Partition again with more operators pinned to the host.

        Args:
            host: The indices of the operators to pin, besides those that the plan pins already.

        Returns:
            Both plans, with their figures side by side.
        """
        plan = self.plan
        return WhatIf(plan, repartition(plan, host=[*plan.host, *host]))

    def to_frame(self) -> pandas.DataFrame:
        """The suggestions as a table.

        Returns:
            One row per suggestion, with a column for each of its attributes.
        """
        import pandas

        return pandas.DataFrame(list(self.suggestions), columns=list(Suggestion.__dataclass_fields__))

    def __str__(self) -> str:
        lines = [f"{rank}. {suggestion}" for rank, suggestion in enumerate(self.suggestions, 1)]
        return "\n".join(
            [self.plan.summary, *lines, self.basis] if lines else ["Nothing is left on the host."]
        )

    def __repr__(self) -> str:
        return str(self)


def advise(plan: Plan) -> Advice:
    """Rank the causes that keep operators on the host by what removing each would gain.

    The rank is the share of regions saved plus the share of the model's multiply-accumulates gained.
    Boundary bytes break ties.

    Args:
        plan: The plan to improve. If it has several targets, all count as the first.

    Returns:
        The suggestions, the most rewarding first.

    Example:
        >>> plan = ol.partition(ol.load(ol.examples.model()), "xnnpack", host=[0])
        >>> ol.advise(plan)[0].remedy
        'Take it out of host=.'
    """
    if not isinstance(plan, Plan):
        raise InputError(f"ol.advise takes a plan (from ol.partition), not {type(plan).__name__}.")
    target, total = plan.targets[0], max(macs(plan.units), 1)
    offloaded = {unit for region in plan.regions for unit in region.units}
    best = estimated_regions(plan, target, offloaded)
    now = Footprint.of(best)

    def suggestion(problem: str, remedy: str, about: Iterable[Unit], then: set[Unit]) -> Suggestion:
        after = Footprint.of(estimated_regions(plan, target, then))
        saved = (now.regions - after.regions, now.boundary_bytes - after.boundary_bytes)
        gained = (after.macs - now.macs) / total
        return Suggestion(problem, remedy, _indices(about), *saved, gained, pin=_indices(offloaded - then))

    def rank(item: Suggestion) -> tuple[float, int, int]:
        # Where each unit is a region of its own, offloading more always adds regions.
        fewer_regions = item.regions_saved / now.regions if merges else 0
        return round(fewer_regions + item.compute_gained, 3), item.boundary_bytes_saved, len(item.operators)

    merges = target.merge != "none" and now.regions > 0
    found = [suggestion(c.problem, c.remedy, c.units, offloaded | set(c.units)) for c in causes(plan)]
    if merges and (negligible := _negligible(best, total)):
        kept = offloaded - {unit for region in negligible for unit in region.units}
        found.append(suggestion(*_offloading_less(plan, best, negligible, total), kept))
    return Advice(plan, tuple(sorted(found, key=rank, reverse=True)), _basis(plan, now))


def _negligible(regions: Sequence[Region], total: int) -> list[Region]:
    """Regions with next to no arithmetic, if two or more. One alone is better mended than given up."""
    negligible = [region for region in regions if macs(region.units) < _NEGLIGIBLE * total / len(regions)]
    return negligible if 2 <= len(negligible) < len(regions) else []


def _offloading_less(
    plan: Plan, regions: Sequence[Region], negligible: Sequence[Region], total: int
) -> tuple[str, str, list[Unit]]:
    kept = [region for region in regions if region not in negligible]
    share = sum(macs(region.units) for region in kept) / total
    downstream = {value for region in kept for value in region.outputs}
    behind = []
    for unit in plan.units:
        if not downstream.isdisjoint(unit.inputs):
            downstream.update(unit.outputs)
            behind.append(unit)
    host = [unit for unit in behind if unit.nodes[-1] not in plan.home]
    labels = listing(dict.fromkeys(unit.view.label for unit in host), most=10)
    body = f"The network itself, with {share:.1%} of the compute, fits in {count(len(kept), 'region')}."
    if host and min(region.index for region in negligible) > max(region.index for region in kept):
        problem = f"{body} All other regions come from the post-processing behind it ({labels})."
        return problem, "Cut the model at the network's heads, or pin all behind them to the host.", host
    problem = f"{body} The other regions hold next to no arithmetic."
    everything = [step for step in plan.steps if isinstance(step, Unit)]
    return problem, "Pin their operators to the host, or move that work out of the model.", everything


def _indices(units: Iterable[Unit]) -> tuple[int, ...]:
    return tuple(sorted({node.index for unit in units for node in unit.nodes if node.index is not None}))


def _basis(plan: Plan, now: Footprint) -> str:
    basis = "Gains are estimates, each for one change alone; no mended model was compiled."
    if now.regions == len(plan.regions):
        return basis
    return (
        f"{basis} They count from the {count(now.regions, 'region')} that today's operators could be "
        f"merged into, where the plan has {len(plan.regions)}."
    )
