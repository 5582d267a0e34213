"""Changes to a plan that reach into the plans of its loops and branches."""

from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from itertools import count, groupby

from offloadlab.ir import Graph, Node
from offloadlab.partitioning.interfaces import Region
from offloadlab.partitioning.plan import Plan
from offloadlab.partitioning.schedule import Block, as_schedule
from offloadlab.units import Unit


def throughout(plan: Plan, change: Callable[[Plan], Plan] = lambda part: part) -> Plan:
    """Makes the change to the plan and to that of each subgraph, and numbers all their regions in a row."""
    numbers, done = count(), dict[Graph, Plan]()

    def numbered(step: Region | Unit) -> Region | Unit:
        if isinstance(step, Region) and step.index != (number := next(numbers)):
            return replace(step, index=number)
        return step

    def visit(part: Plan) -> Plan:
        if part.graph not in done:
            changed = change(part)
            steps = tuple(map(numbered, changed.steps))
            bodies = {graph: visit(body) for graph, body in changed.bodies.items()}
            done[part.graph] = replace(changed, steps=steps, bodies=bodies)
        return done[part.graph]

    return visit(plan)


def pack_io(plan: Plan) -> Plan:
    def packed(part: Plan) -> Plan:
        steps = tuple(step.packed() if isinstance(step, Region) else step for step in part.steps)
        return replace(part, steps=steps, whole=None)

    return throughout(plan, packed)


def with_on_host(part: Plan, nodes: Container[Node]) -> Plan:
    """The plan of one graph, in which those nodes have left their regions. It is no longer a whole model."""
    blocks = [block for step in part.steps for block in blocks_of(step, nodes)]
    return replace(part, steps=as_schedule(part.graph, blocks), whole=None)


def blocks_of(
    step: Region | Unit, on_host: Container[Node], kept: Container[Unit] | None = None
) -> Iterator[Block]:
    """What becomes of a step when some nodes move to the host, and only some units are `kept`."""
    units = [
        unit for unit in (step.units if isinstance(step, Region) else (step,)) if kept is None or unit in kept
    ]
    for is_moved, group in groupby(units, lambda unit: any(node in on_host for node in unit.own)):
        run = tuple(group)
        if is_moved or isinstance(step, Unit):
            yield from (Block((unit,)) for unit in run)
        else:
            yield Block(run, step.target, step.artifact if run == step.units else None, step.refusals)
