"""Probes: the groups of operators between two traced tensors, whose error is measured together."""

from collections.abc import Container, Iterator
from dataclasses import dataclass

from offloadlab import reference
from offloadlab.ir import Graph, Node, Value
from offloadlab.partitioning import Plan, Tolerance


@dataclass(frozen=True, eq=False)
class Probe:
    """Operators that share one error, because the trace shows nothing between them."""

    nodes: tuple[Node, ...]
    graph: Graph
    """Those operators alone: from traced values to traced values."""
    tolerance: Tolerance
    independent: bool
    """False if both sides run them on the same runtime, so that they add no error by construction."""
    uses_fallback: bool
    """Whether the reference falls back on a runtime for them, having no kernel of its own."""


def probes_of(plan: Plan, observed: Container[Value]) -> list[Probe]:
    graph = plan.graph
    probes = []
    for node in graph.nodes:
        shown = [value for value in node.outputs if value in observed]
        if shown and not node.is_folded:
            nodes = tuple(sorted(_untraced_ancestors(graph, node, observed), key=graph.position.__getitem__))
            probes.append(
                Probe(
                    nodes,
                    graph.part(nodes, shown),
                    _tolerance(plan, nodes),
                    independent=any(_is_independent(plan, member) for member in nodes),
                    uses_fallback=any(reference.runtime_of(member) != "numpy" for member in nodes),
                )
            )
    return probes


def _untraced_ancestors(graph: Graph, last: Node, observed: Container[Value]) -> Iterator[Node]:
    seen, pending = {last}, [last]
    while pending:
        node = pending.pop()
        yield node
        hidden = (value for value in node.operands if not value.is_constant and value not in observed)
        producers = {graph.producer[value] for value in hidden} - seen
        seen |= producers
        pending += producers


def _is_independent(plan: Plan, node: Node) -> bool:
    runtime = reference.runtime_of(node) or ""
    if not plan.faults.keys().isdisjoint(node.outputs):
        return True
    if node in plan.home:
        region, unit = plan.home[node]
        return not all(region.target.engine.shares_runtime(fused, runtime) for fused in unit.fused)
    return bool(plan.whole and plan.whole.host_kernels) and runtime == "numpy"


def _tolerance(plan: Plan, nodes: tuple[Node, ...]) -> Tolerance:
    """That of the last offloaded unit, whose result is the one measured."""
    for node in reversed(nodes):
        if node in plan.home:
            region, unit = plan.home[node]
            return region.target.tolerance_of(unit)
    return Tolerance()
