"""Targets whose own compiler or delegate decides the placement, as opposed to rule targets."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

from offloadlab.ir import Graph, Node
from offloadlab.partitioning.constraints import Refusal
from offloadlab.partitioning.executable import WholeModel
from offloadlab.partitioning.interfaces import BaseTarget, Claim, ClaimedRegion
from offloadlab.units import Unit, fused_units


@dataclass(frozen=True)
class Group:
    """A region that the toolchain made."""

    indices: Collection[int]
    """Operator indices. A fused unit goes where its main operator goes; folded operators are ignored."""
    artifact: Any = None
    """Becomes `Region.artifact`, as long as the region stays exactly this group."""


class ListingLine(Protocol):
    """One operation of a compiled region, for reading."""

    @property
    def offset(self) -> int:
        """Its position in the compiled code."""

    @property
    def operator(self) -> str:
        """The operator of the model that it serves, if that is known."""

    @property
    def operation(self) -> str: ...

    @property
    def reads(self) -> str:
        """A type and an address with a space between them, or an address alone. So is `writes`."""

    @property
    def writes(self) -> str: ...

    @property
    def details(self) -> str: ...


@runtime_checkable
class Listing(Protocol):
    """An artifact that can be disassembled. `ol.show.commands` displays any artifact of this form."""

    @property
    def lines(self) -> Sequence[ListingLine]: ...


@dataclass(frozen=True)
class Placement:
    groups: Sequence[Group]
    refusals: Mapping[int, Sequence[Refusal]] = field(default_factory=dict)
    """By operator index. An operator left out here is reported as refused without a reason."""
    are_regions: bool = True
    """False if the toolchain only says what it takes, and leaves merging to us."""
    notes: tuple[str, ...] = ()
    whole: WholeModel | None = None
    alerts: tuple[str, ...] = ()
    """See `Plan.alerts`."""
    bodies: Mapping[Graph, "Placement"] = field(default_factory=dict)
    """For the subgraphs of its loops and branches, if the toolchain has compiled them with it."""


class Toolchain(BaseTarget):
    toolchain: str
    """Who decides, as a reader would name it."""

    @abstractmethod
    def place(self, graph: Graph) -> Placement:
        """Ask the toolchain about the whole graph."""

    def place_without(self, graph: Graph, taken: Set[Node]) -> Placement:
        """The same, for a toolchain that can be told to leave those nodes alone.

        If it takes any of them all the same, the rest is merged and compiled region by region.
        """
        return self.place(graph)

    def claim(self, graph: Graph, units: Sequence[Unit], taken: Set[Node], force: bool) -> Claim:
        # The partitioner has decided, for all of the plan's targets, whether QDQ groups are units.
        groups_qdq = any(unit.shared for unit in units)
        return self._with_bodies(self.place_without(graph, taken), graph, groups_qdq, taken, force)

    def _with_bodies(
        self, placement: Placement, graph: Graph, groups_qdq: bool, taken: Set[Node], force: bool
    ) -> Claim:
        bodies = {
            body: self._with_bodies(inner, body, groups_qdq, taken, force)
            for body, inner in placement.bodies.items()
        }
        return replace(self._claim_of(placement, graph, groups_qdq, taken, force), bodies=bodies)

    def _claim_of(
        self, placement: Placement, graph: Graph, groups_qdq: bool, taken: Set[Node], force: bool
    ) -> Claim:
        group_of = {index: place for place, group in enumerate(placement.groups) for index in group.indices}
        no_reason = (
            Refusal(
                f"{self.toolchain} does not take this operator, and gives no reason",
                "no reason",
                kind="unknown",
            ),
        )
        members: list[list[Unit]] = [[] for _ in placement.groups]
        refusals: dict[Node, Sequence[Refusal]] = {}
        units = fused_units(graph, groups_qdq)
        for unit in units:
            index = unit.view.index
            if index in group_of:
                members[group_of[index]].append(unit)
            elif index is not None and taken.isdisjoint(unit.own):
                refusals.update(dict.fromkeys(unit.nodes, placement.refusals.get(index) or no_reason))
        if force:
            # These end up in one error for the whole region, where "this operator" would name none.
            named = {
                node: [replace(refusal, message=f"{node}: {refusal}") for refusal in found]
                for node, found in refusals.items()
            }
            return Claim(units, named, notes=placement.notes, alerts=placement.alerts)
        accepted = [unit for group in members for unit in group if taken.isdisjoint(unit.own)]
        if not placement.are_regions or len(accepted) < sum(map(len, members)):
            return Claim(accepted, refusals, notes=placement.notes, alerts=placement.alerts)
        groups = zip(members, placement.groups, strict=True)
        regions = [ClaimedRegion(tuple(units), group.artifact) for units, group in groups if units]
        return Claim(accepted, refusals, regions, placement.notes, placement.whole, placement.alerts)

    def accepted_because(self, unit: Unit) -> str:
        return f"taken by {self.toolchain}"
