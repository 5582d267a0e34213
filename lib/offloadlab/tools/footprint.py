"""The regions, boundary bytes and MACs of a placement: a real plan's, or a hypothetical one's."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass

from offloadlab import ops
from offloadlab.partitioning import Plan, Region, merge
from offloadlab.partitioning.partitioner import merge_units
from offloadlab.partitioning.schedule import Block, as_schedule, predecessors, with_host_units
from offloadlab.units import Unit


@dataclass(frozen=True)
class Footprint:
    regions: int
    boundary_bytes: int
    macs: int
    """Multiply-accumulates offloaded."""

    @staticmethod
    def of(regions: Sequence[Region]) -> Footprint:
        return Footprint(
            len(regions),
            sum(region.boundary_bytes for region in regions),
            sum(macs(region.units) for region in regions),
        )


def macs(units: Iterable[Unit]) -> int:
    return sum(ops.macs(node) or 0 for unit in units for node in unit.fused)


def fewest_regions(plan: Plan, offloaded: Set[Unit]) -> list[Region]:
    """The regions that the first target's policy would make of those units, with nothing compiled."""
    taken = [unit for unit in plan.units if unit in offloaded]
    return _regions(plan, merge_units(plan.graph, plan.units, [], plan.targets[0], taken))


def regions_with(plan: Plan, freed: Sequence[Unit]) -> list[Region]:
    """An estimate of the plan's regions if those host units were offloaded too.

    A toolchain may make more regions than it has to. It would go on doing so, and so the freed units then
    only join the regions that they touch.
    """
    offloaded = {unit for region in plan.regions for unit in region.units}
    if len(fewest_regions(plan, offloaded)) == len(plan.regions):
        return fewest_regions(plan, offloaded | set(freed))
    target = plan.targets[0]
    added = [Block((unit,), target) for unit in freed]
    real = [Block(region.units, region.target) for region in plan.regions]
    steps = with_host_units(plan.graph, plan.units, [*real, *added])
    sources = predecessors(steps)
    new = {place for place, step in enumerate(steps) if step in added}
    edges = [{source, place} for place in range(len(steps)) for source in sources[place]]
    touched = new.union(*(edge for edge in edges if edge & new))
    joins = [place in touched and step.target is not None for place, step in enumerate(steps)]
    joined = [
        Block(tuple(unit for place in group for unit in steps[place].units), target)
        for group in merge.connected(sources, joins)
    ]
    apart = [step for place, step in enumerate(steps) if step.target and place not in touched]
    return _regions(plan, [*apart, *joined])


def _regions(plan: Plan, blocks: Sequence[Block]) -> list[Region]:
    schedule = as_schedule(plan.graph, with_host_units(plan.graph, plan.units, blocks))
    return [step for step in schedule if isinstance(step, Region)]
