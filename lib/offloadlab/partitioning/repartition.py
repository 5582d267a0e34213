"""Partitioning again with one thing changed."""

from collections.abc import Iterable, Sequence

from offloadlab.ir import Graph
from offloadlab.ir.control import all_by_index, all_producers
from offloadlab.partitioning.faults import inject
from offloadlab.partitioning.interfaces import BaseTarget
from offloadlab.partitioning.partitioner import partition
from offloadlab.partitioning.plan import Plan
from offloadlab.partitioning.subgraphs import pack_io


def repartition(
    plan: Plan,
    *,
    graph: Graph | None = None,
    targets: Sequence[BaseTarget] | None = None,
    host: Iterable[int] | None = None,
    prune: bool | None = None,
) -> Plan:
    """A plan like `plan`. What is not given stays, and so do its packing and its injected faults.

    `graph` is a part or a rewrite of the plan's graph, whose operators have kept their indices.
    """
    graph = plan.graph if graph is None else graph
    targets = plan.targets if targets is None else tuple(targets)
    pins = [index for index in plan.host if index in all_by_index(graph)] if host is None else host
    again = partition(graph, targets, host=pins, prune=plan.prune if prune is None else prune)
    # An injected fault stands for a bug of its target: another target, or the host, does not have it.
    for value, fault in plan.faults.items() if targets == plan.targets else ():
        before = all_producers(plan.graph).get(value)
        now = None if before is None or before.index is None else all_by_index(again.graph).get(before.index)
        if now and now.index is not None and (now in again.home or before not in plan.home):
            again = inject(again, now.index, fault)
    return pack_io(again) if plan.is_packed else again
