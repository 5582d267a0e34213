"""Probes: the groups of operators between two traced tensors, whose error is measured together."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass

from offloadlab import reference
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.ir.control import control_of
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
    second_opinion: bool
    """Whether that runtime is the engine's too, so that a second opinion takes its place."""

    def alone(self, traced: Mapping[Value, Array], arithmetic: str) -> list[Array]:
        """The reference's outputs for the traced inputs. Local error is measured against them."""
        prepare = reference.with_second_opinion if self.second_opinion else reference.prepare
        return prepare(self.graph, arithmetic).run([traced[value] for value in self.graph.inputs])


def probes_of(plan: Plan, observed: Container[Value]) -> list[Probe]:
    graph = plan.graph
    probes = []
    for node in graph.nodes:
        shown = [value for value in node.outputs if value in observed]
        if shown and not node.is_folded:
            nodes = tuple(sorted(_untraced_ancestors(graph, node, observed), key=graph.position.__getitem__))
            is_faulty = any(value in plan.faults for member in nodes for value in member.outputs)
            probes.append(
                Probe(
                    nodes,
                    graph.part(nodes, shown),
                    tolerance_of(plan, nodes),
                    independent=is_faulty or any(is_independent(plan, member) for member in nodes),
                    uses_fallback=any(reference.runtime_of(member) != "numpy" for member in nodes),
                    second_opinion=any(_takes_second_opinion(plan, member) for member in nodes),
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


def is_independent(plan: Plan, node: Node) -> bool:
    """Whether the two sides compute the node with different code."""
    runtime, whole = reference.runtime_of(node) or "", plan.part_of[node].whole
    if control_of(node):
        # It is held to the runs of its subgraphs.
        return True
    if node in plan.home:
        return not _shares_runtime(plan, node, runtime) or _takes_second_opinion(plan, node)
    if (support := plan.host_support) and node in support.running:
        return runtime != support.host.runtime
    return bool(whole and whole.host_kernels) and runtime == "numpy"


def _shares_runtime(plan: Plan, node: Node, runtime: str) -> bool:
    region, unit = plan.home[node]
    return all(region.target.engine.shares_runtime(fused, runtime) for fused in unit.fused)


def _takes_second_opinion(plan: Plan, node: Node) -> bool:
    return (
        node in plan.home
        and _shares_runtime(plan, node, reference.runtime_of(node) or "")
        # An engine that runs the node on the reference itself shares every runtime with it.
        and not _shares_runtime(plan, node, reference.SECOND_OPINION)
        and reference.why_no_second_opinion(node) is None
    )


def tolerance_of(plan: Plan, nodes: tuple[Node, ...]) -> Tolerance:
    """That of the last offloaded unit, whose result is the one measured."""
    for node in reversed(nodes):
        if node in plan.home:
            region, unit = plan.home[node]
            return region.target.tolerance_of(unit)
    return Tolerance()
