"""The part of a plan that can run, when some of its operators cannot."""

from collections.abc import Collection, Container
from dataclasses import replace

from offloadlab.ir import Graph, Node, Value
from offloadlab.ir.control import direct_bodies
from offloadlab.partitioning.plan import Plan
from offloadlab.partitioning.schedule import as_schedule
from offloadlab.partitioning.subgraphs import blocks_of, pack_io, throughout, with_on_host
from offloadlab.units import Unit


def running_part(plan: Plan, left_out: Container[Node], on_host: Collection[Node]) -> Plan:
    """The plan without the nodes `left_out` and all that depends on them, and with others moved to the host.

    Its graph has the model's inputs. Its outputs are those of the model that can still be computed, and the
    values that the missing operators would have read.
    """
    absent: set[Value] = set()
    kept: dict[Unit, None] = {}
    for unit in plan.alone.units:
        if any(node in left_out for node in unit.nodes) or not absent.isdisjoint(unit.inputs):
            absent.update(value for node in unit.own for value in node.outputs)
            absent.update(node.output for node in unit.shared if node.input(0) in absent)
        else:
            kept[unit] = None
    model = plan.graph
    running = {node for unit in kept for node in unit.nodes}
    results = {value for unit in kept for value in unit.outputs}
    at_the_cut = (x for unit in plan.alone.units if unit not in kept for x in unit.inputs if x in results)
    computable = [y for y in model.outputs if y not in absent]
    outputs = (*computable, *(x for x in dict.fromkeys(at_the_cut) if x not in computable))
    nodes = tuple(sorted(running | model.folded_ancestors(running), key=model.position.__getitem__))
    # State whose next value cannot be computed stays as it starts.
    state = tuple(replace(s, after=s.before) if s.after in absent else s for s in model.hidden_state)
    state += tuple(s for s in model.state if s not in model.hidden_state and s.after not in absent)
    graph = Graph(model.inputs, outputs, nodes, model.origin.derived(), state)
    blocks = [block for step in plan.steps for block in blocks_of(step, on_host, kept)]
    whole = plan.whole.part(graph) if plan.whole and plan.whole.part and not on_host else None
    bodies = {body.graph: plan.bodies[body.graph] for body in direct_bodies(graph)}
    part = replace(plan, graph=graph, steps=as_schedule(graph, blocks), whole=whole, bodies=bodies)
    part = throughout(
        part, lambda inner: with_on_host(inner, on_host) if inner.subgraph and not whole else inner
    )
    return pack_io(part) if plan.is_packed else part
