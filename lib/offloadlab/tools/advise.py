"""What to mend first, and what pinning operators to the host would change."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from offloadlab.base.display import Displayable
from offloadlab.base.docstrings import public
from offloadlab.base.errors import InputError
from offloadlab.base.words import count, listing
from offloadlab.ir import Node
from offloadlab.ir.control import control_of
from offloadlab.partitioning import Plan, Region, repartition
from offloadlab.tools.causes import Cause, causes
from offloadlab.tools.footprint import Footprint, fewest_regions, macs, regions_with
from offloadlab.tools.remedies.choosing import Chooser
from offloadlab.tools.remedies.processing import NEGLIGIBLE, around_the_network
from offloadlab.units import Unit

if TYPE_CHECKING:
    import pandas

_BASIS = (
    "Each gain counts from this plan, for that change alone. That of pinning is measured; the others are "
    "estimates, for which no mended model was compiled."
)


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
        fixable: Those of its operators for which `ol.fix` has a form that the target takes.
        movable: Those of the others that `ol.fix` can move out of the model, with `interface=True`.
        automatic: What `ol.fix` can do about it, in words. Empty if it can do nothing.
    """

    problem: str
    remedy: str
    operators: tuple[int, ...]
    regions_saved: int
    boundary_bytes_saved: int
    compute_gained: float
    pin: tuple[int, ...] = ()
    fixable: tuple[int, ...] = ()
    movable: tuple[int, ...] = ()

    @property
    def automatic(self) -> str:
        def which(indices: tuple[int, ...]) -> str:
            return "this" if indices == self.operators else f"this for {listing(indices, most=8)}"

        if self.movable and len(self.fixable) + len(self.movable) == len(self.operators):
            rest = "the rest" if self.fixable else "this"
        else:
            rest = which(self.movable)
        sentences = [
            f"ol.fix can do {which(self.fixable)}." if self.fixable else "",
            f"ol.fix can do {rest} with interface=True." if self.movable else "",
        ]
        return " ".join(filter(None, sentences))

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
        about = f"To pin: host={list(self.pin)}" if self.pin else f"{noun} {which}"
        return f"{self.problem} {self.remedy} Gain: {self.gain}. {about}. {self.automatic}".rstrip()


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
        before, after = figures_of(self.before), figures_of(self.after)
        return {name: (before[name], after[name]) for name in before}

    def __str__(self) -> str:
        formatted = {
            n: ["unknown" if x is None else f"{x:,}" for x in pair] for n, pair in self.figures.items()
        }
        return "\n".join(f"{name}: {before} → {after}" for name, (before, after) in formatted.items())

    def __repr__(self) -> str:
        return f"<what if: {self.after.summary}>"


def figures_of(plan: Plan) -> dict[str, int | None]:
    footprint = Footprint.of(plan.regions)
    return {
        "Regions": footprint.regions,
        "Operators on the host": len(plan.host_rows),
        "Multiply-accumulates on the host": macs(plan.units) - footprint.macs,
        "Boundary bytes": footprint.boundary_bytes,
        "Accelerator cycles": plan.cost.npu_cycles,
        "SRAM bytes": plan.cost.ram_bytes,
        "Flash bytes": plan.cost.file_bytes,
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
    return advice_on(plan, Chooser().mendable(plan))


def advice_on(plan: Plan, mendable: Set[Node]) -> Advice:
    """`mendable` are the host operators that have a form which the target takes."""
    main = plan.alone
    outside = set[Node]().union(*around_the_network(main, (row.node for row in main.host_rows)))
    total, now = max(macs(plan.units), 1), Footprint.of(plan.regions)

    def suggestion(cause: Cause, regions: Sequence[Region], pin: tuple[int, ...] = ()) -> Suggestion:
        after = Footprint.of(regions)
        saved = (now.regions - after.regions, now.boundary_bytes - after.boundary_bytes)
        gained = (after.macs - now.macs) / total
        fixable = [unit for unit in cause.units if unit.nodes[-1] in mendable and not pin]
        movable = [unit for unit in cause.units if unit.nodes[-1] in outside and unit not in fixable]
        about = _indices(cause.units)
        return Suggestion(
            cause.problem, cause.remedy, about, *saved, gained, pin, _indices(fixable), _indices(movable)
        )

    def rank(item: Suggestion) -> tuple[float, int, int]:
        # Where each unit is a region of its own, offloading more always adds regions.
        fewer_regions = item.regions_saved / now.regions if merges else 0
        return round(fewer_regions + item.compute_gained, 3), item.boundary_bytes_saved, len(item.operators)

    merges = plan.targets[0].merge != "none" and now.regions > 0
    found, final = [], []
    for part in (part.alone for part in plan.parts):
        elsewhere = [region for region in plan.regions if region not in part.regions]
        for cause in (_placed(cause, part) for cause in causes(part)):
            if cause.is_final:
                final.append(suggestion(cause, plan.regions))
            else:
                found.append(suggestion(cause, [*elsewhere, *regions_with(part, cause.units)]))
    best = fewest_regions(main, {unit for region in main.regions for unit in region.units})
    if merges and (negligible := _negligible(best, total)):
        pin = _indices(unit for region in negligible for unit in region.units)
        pinned = repartition(plan, host=[*plan.host, *pin])
        found.append(suggestion(_offloading_less(main, best, negligible, total), pinned.regions, pin))
    return Advice(plan, (*sorted(found, key=rank, reverse=True), *final), _BASIS)


def _placed(cause: Cause, part: Plan) -> Cause:
    """With the subgraph that it is in. A loop or branch itself is nothing to mend."""
    if all(control_of(unit.view) and unit.view.index not in part.host for unit in cause.units):
        labels = listing(dict.fromkeys(unit.view.label for unit in cause.units))
        remedy = "Leave them: the host runs those, and can call the accelerator from inside them."
        cause = Cause(cause.units, f"The model has loops or branches ({labels}).", remedy, is_final=True)
    return (
        replace(cause, problem=f"In subgraph {part.subgraph!r}: {cause.problem}") if part.subgraph else cause
    )


def _negligible(regions: Sequence[Region], total: int) -> list[Region]:
    """Regions with next to no arithmetic, if two or more. One alone is better mended than given up."""
    negligible = [region for region in regions if macs(region.units) < NEGLIGIBLE * total / len(regions)]
    return negligible if 2 <= len(negligible) < len(regions) else []


def _offloading_less(
    plan: Plan, regions: Sequence[Region], negligible: Sequence[Region], total: int
) -> Cause:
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
        remedy = "Cut the model at the network's heads, or pin all behind them to the host."
        return Cause(tuple(host), problem, remedy)
    problem = f"{body} The other regions hold next to no arithmetic."
    everything = tuple(step for step in plan.steps if isinstance(step, Unit))
    return Cause(everything, problem, "Pin their operators to the host, or move that work out of the model.")


def _indices(units: Iterable[Unit]) -> tuple[int, ...]:
    return tuple(sorted({node.index for unit in units for node in unit.nodes if node.index is not None}))
