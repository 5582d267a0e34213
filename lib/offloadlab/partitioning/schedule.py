"""Putting host units and regions in running order, and finding what crosses between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from offloadlab.base.errors import TargetError
from offloadlab.ir import Graph, running_order
from offloadlab.partitioning.constraints import Refusal
from offloadlab.partitioning.interfaces import BaseTarget, Region
from offloadlab.units import Unit


@dataclass(frozen=True, eq=False, slots=True)
class Block:
    """What is scheduled as one piece: a host unit (no target), or the units of a future region."""

    units: tuple[Unit, ...]
    target: BaseTarget | None = None
    artifact: Any = None
    refusals: tuple[Refusal, ...] = ()


def predecessors(steps: Sequence[Block]) -> list[list[int]]:
    producer = {value: i for i, step in enumerate(steps) for unit in step.units for value in unit.outputs}
    return [
        sorted({producer.get(value, i) for unit in step.units for value in unit.inputs} - {i})
        for i, step in enumerate(steps)
    ]


def with_host_units(graph: Graph, units: Sequence[Unit], regions: Sequence[Block]) -> list[Block]:
    """The regions and the units left over, in running order. Raises if the regions close a cycle."""
    placed = {node for region in regions for unit in region.units for node in unit.own}
    steps = [*regions, *(Block((unit,)) for unit in units if placed.isdisjoint(unit.own))]
    by_start = sorted(steps, key=lambda step: graph.position[step.units[0].nodes[-1]])
    order = running_order(predecessors(by_start))
    if len(order) < len(steps):
        raise TargetError("The toolchain's regions depend on one another in a cycle, so they cannot run.")
    return [by_start[position] for position in order]


def as_schedule(graph: Graph, steps: Sequence[Block]) -> tuple[Region | Unit, ...]:
    """Turns blocks in execution order into numbered regions, with their outputs, and host units."""
    producer = {value: step for step in steps for unit in step.units for value in unit.outputs}
    read, exported = set(graph.step.outputs), set(graph.step.outputs)
    for step in steps:
        for unit in step.units:
            read.update(unit.inputs)
            exported.update(value for value in unit.inputs if producer.get(value) is not step)
    schedule: list[Region | Unit] = []
    regions = 0
    for step in steps:
        if step.target is None:
            schedule += step.units
            continue
        # A unit that nothing reads is still run and compared, so its results leave the region too.
        exports = tuple(
            value
            for unit in step.units
            for value in unit.outputs
            if value in exported or read.isdisjoint(unit.outputs)
        )
        schedule.append(
            Region(regions, step.target, step.units, exports, graph, step.artifact, step.refusals)
        )
        regions += 1
    return tuple(schedule)
