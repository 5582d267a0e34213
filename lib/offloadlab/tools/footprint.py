"""What a placement amounts to, for a real plan or for one that is only imagined."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass

from offloadlab import ops
from offloadlab.partitioning import BaseTarget, Plan, Region
from offloadlab.partitioning.partitioner import merged
from offloadlab.partitioning.schedule import finished, with_host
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


def imagined(plan: Plan, target: BaseTarget, offloaded: Set[Unit]) -> list[Region]:
    """The regions that `target`'s policy would make of those units of the plan, with nothing compiled."""
    graph, units = plan.graph, plan.units
    regions = merged(graph, units, [], target, [unit for unit in units if unit in offloaded])
    return [step for step in finished(graph, with_host(graph, units, regions)) if isinstance(step, Region)]
