"""The regions, boundary bytes and MACs of a placement: a real plan's, or a hypothetical one's."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass

from offloadlab import ops
from offloadlab.partitioning import BaseTarget, Plan, Region
from offloadlab.partitioning.partitioner import merge_units
from offloadlab.partitioning.schedule import as_schedule, with_host_units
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


def estimated_regions(plan: Plan, target: BaseTarget, offloaded: Set[Unit]) -> list[Region]:
    """The regions that `target`'s policy would make of those units of the plan, with nothing compiled."""
    graph, units = plan.graph, plan.units
    regions = merge_units(graph, units, [], target, [unit for unit in units if unit in offloaded])
    return [
        step
        for step in as_schedule(graph, with_host_units(graph, units, regions))
        if isinstance(step, Region)
    ]
