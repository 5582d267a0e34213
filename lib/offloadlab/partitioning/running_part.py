"""The part of a plan that can run, when some of its operators cannot."""

from collections.abc import Collection, Container, Iterator
from dataclasses import replace
from itertools import groupby

from offloadlab.ir import Graph, Node, Value
from offloadlab.partitioning.interfaces import Region
from offloadlab.partitioning.plan import Plan, pack_io
from offloadlab.partitioning.schedule import Block, as_schedule
from offloadlab.units import Unit


def running_part(plan: Plan, left_out: Container[Node], on_host: Collection[Node]) -> Plan:
    """The plan without the nodes `left_out` and all that depends on them, and with others moved to the host.

    Its graph has the model's inputs. Its outputs are those of the model that can still be computed, and the
    values that the missing operators would have read.
    """
    absent: set[Value] = set()
    kept: dict[Unit, None] = {}
    for unit in plan.units:
        if any(node in left_out for node in unit.nodes) or not absent.isdisjoint(unit.inputs):
            absent.update(value for node in unit.own for value in node.outputs)
            absent.update(node.output for node in unit.shared if node.input(0) in absent)
        else:
            kept[unit] = None
    model = plan.graph
    running = {node for unit in kept for node in unit.nodes}
    results = {value for unit in kept for value in unit.outputs}
    at_the_cut = (x for unit in plan.units if unit not in kept for x in unit.inputs if x in results)
    computable = [y for y in model.outputs if y not in absent]
    outputs = (*computable, *(x for x in dict.fromkeys(at_the_cut) if x not in computable))
    nodes = tuple(sorted(running | model.folded_ancestors(running), key=model.position.__getitem__))
    # State whose next value cannot be computed stays as it starts.
    state = tuple(replace(s, after=s.before) if s.after in absent else s for s in model.hidden_state)
    state += tuple(s for s in model.state if s not in model.hidden_state and s.after not in absent)
    graph = Graph(model.inputs, outputs, nodes, model.origin.derived(), state)
    blocks = [block for step in plan.steps for block in _blocks(step, kept, on_host)]
    whole = plan.whole.part(graph) if plan.whole and plan.whole.part and not on_host else None
    part = replace(plan, graph=graph, steps=as_schedule(graph, blocks), whole=whole)
    return pack_io(part) if plan.is_packed else part


def _blocks(step: Region | Unit, kept: Container[Unit], on_host: Container[Node]) -> Iterator[Block]:
    if isinstance(step, Unit):
        yield from [Block((step,))] if step in kept else []
        return
    units = (unit for unit in step.units if unit in kept)
    for is_moved, run in groupby(units, lambda unit: any(node in on_host for node in unit.own)):
        if is_moved:
            yield from (Block((unit,)) for unit in run)
        else:
            yield Block(tuple(run), step.target, refusals=step.refusals)
