"""Explains why a target's operators are split into several regions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from offloadlab.base.words import count, listing
from offloadlab.ir import Node
from offloadlab.ir.control import bodies_of
from offloadlab.partitioning import merge
from offloadlab.partitioning.interfaces import BaseTarget, Region
from offloadlab.partitioning.schedule import Block, predecessors
from offloadlab.partitioning.toolchain import Toolchain
from offloadlab.units import Unit


@dataclass(frozen=True)
class Split:
    target: BaseTarget
    regions: int
    needed: int
    """The fewest regions that these operators could form."""
    path: tuple[Node, ...]
    """A path that enters the target `needed` times. Joining two of its visits would close a cycle."""
    blockers: tuple[Node, ...]
    """The operators on that path that are not on the target."""
    cut: bool
    """Whether an injected fault may have cut a region."""
    subgraph: str | None = None
    has_subgraphs: bool = False

    def __str__(self) -> str:
        in_main = " in the main graph" if self.has_subgraphs else ""
        where = f" in subgraph {self.subgraph!r}" if self.subgraph else in_main
        if self.regions == 1:
            return f"All that {self.target.name} takes{where} fits in one region."
        blockers = listing((f"{node.index} ({node.label})" for node in self.blockers), most=6)
        noun = "operators" if len(self.blockers) > 1 else "operator"
        cause = f"a path through the model leaves it and comes back, at {noun} {blockers}"
        opening = f"{self.target.name} has {count(self.regions, 'region')}{where}"
        if self.regions == self.needed:
            return f"{opening}, the fewest possible: {cause}."
        floor = f"At least {self.needed} are needed: {cause}." if self.blockers else "One would do."
        return f"{opening}, because {self._policy}. {floor}"

    @property
    def _policy(self) -> str:
        if self.cut and self.target.merge != "none":
            return "it is cut where a fault is injected"
        if isinstance(self.target, Toolchain):
            return f"{self.target.toolchain} groups the operators so"
        return {
            "none": "it makes each unit a region of its own",
            "connected": "it joins only operators that feed one another",
            "fewest": "another target's regions stand between",
        }[self.target.merge]


def split_of(
    schedule: Sequence[Region | Unit], target: BaseTarget, cut: bool, subgraph: str | None = None
) -> Split:
    steps = [
        Block((unit,), step.target if isinstance(step, Region) else None)
        for step in schedule
        for unit in (step.units if isinstance(step, Region) else (step,))
    ]
    inside = [step.target is target for step in steps]
    path = merge.certificate(predecessors(steps), inside)
    return Split(
        target,
        regions=sum(isinstance(step, Region) and step.target is target for step in schedule),
        cut=cut,
        subgraph=subgraph,
        has_subgraphs=any(bodies_of(step.units[0].view) for step in steps),
        needed=1 + sum(inside[later] and not inside[earlier] for earlier, later in pairwise(path)),
        path=tuple(node for vertex in path for node in steps[vertex].units[0].nodes),
        blockers=tuple(
            node for vertex in path if not inside[vertex] for node in steps[vertex].units[0].nodes
        ),
    )
