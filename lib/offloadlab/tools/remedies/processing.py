"""Tells a model's pre- and post-processing from the network between them."""

from collections.abc import Iterable, Set

from offloadlab import ops, reference
from offloadlab.ir import Node
from offloadlab.ir.control import control_of
from offloadlab.partitioning import Plan, Region
from offloadlab.passes.ends import downstream, upstream
from offloadlab.tools.footprint import macs

NEGLIGIBLE = 0.01
"""The share of a model's arithmetic below which a part of it is not the network."""
_FEW_WEIGHTS = 64


def around_the_network(plan: Plan, on_host: Iterable[Node]) -> tuple[set[Node], set[Node]]:
    """The head and the tail that would take those operators out of the model, as far as they can."""
    graph, network = plan.graph, _network(plan)
    if not network:
        return set(), set()
    leading, following = upstream(graph, network), downstream(graph, network)
    loose = [node for node in on_host if not node.is_folded]
    tail = downstream(graph, (node for node in loose if node not in leading))
    head = upstream(graph, (node for node in loose if node in leading and node not in following))
    return _with_whole_units(plan, head - tail), _with_whole_units(plan, tail)


def _network(plan: Plan) -> set[Node]:
    """The layers that do the arithmetic, and whatever holds state."""
    total = macs(plan.units)
    if not plan.regions:
        return set()
    if total:
        steps = [step.units if isinstance(step, Region) else (step,) for step in plan.steps]
        heavy = [unit for units in steps if macs(units) >= NEGLIGIBLE * total for unit in units]
        learned = [unit for unit in plan.units if any(map(_has_many_weights, unit.fused))]
        layers = {node for unit in (*heavy, *learned) if macs([unit]) for node in unit.nodes}
    else:
        layers = set(max(plan.regions, key=lambda region: len(region.nodes)).nodes)
    state = {value for kept in plan.graph.state for value in (kept.before, kept.after)}
    stateful = {
        node
        for node in plan.graph.nodes
        if reference.needs_whole_model(node)
        or not node.outputs
        or not state.isdisjoint((*node.operands, *node.outputs))
    }
    # A loop or branch may hold the whole network.
    layers |= set(filter(control_of, plan.graph.nodes))
    return layers | stateful if layers else set()


def _has_many_weights(node: Node) -> bool:
    """A classifier is part of the network however cheap it is. A few weights may only decode boxes."""
    return ops.has(node, ops.Trait.WEIGHTED) and node.input(1).type.size > _FEW_WEIGHTS


def _with_whole_units(plan: Plan, nodes: Set[Node]) -> set[Node]:
    """Nothing, if the cut would pass through a unit, whose operators the target takes only together."""
    splits_one = any(0 < len(nodes & set(unit.own)) < len(unit.own) for unit in plan.units)
    return set() if splits_one else set(nodes)
