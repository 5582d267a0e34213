"""Partitioning again with one thing changed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from offloadlab.ir import Array, Graph
from offloadlab.ir.control import all_by_index, all_producers
from offloadlab.partitioning.faults import inject
from offloadlab.partitioning.interfaces import BaseTarget
from offloadlab.partitioning.partitioner import partition
from offloadlab.partitioning.plan import Plan
from offloadlab.partitioning.subgraphs import pack_io


@dataclass(frozen=True)
class Recipe:
    """All that a plan was made from. Unlike the plan, it can be sent to another process."""

    graph: Graph
    targets: Sequence[BaseTarget]
    host: Sequence[int]
    prune: bool
    faults: Sequence[tuple[int, Callable[[Array], Array]]]
    is_packed: bool

    @staticmethod
    def of(plan: Plan) -> "Recipe":
        producers = all_producers(plan.graph)
        faults = [(i, fault) for y, fault in plan.faults.items() if (i := producers[y].index) is not None]
        return Recipe(plan.graph, plan.targets, tuple(plan.host), plan.prune, faults, plan.is_packed)

    def plan(self) -> Plan:
        plan = partition(self.graph, self.targets, host=self.host, prune=self.prune)
        for index, fault in self.faults:
            plan = inject(plan, index, fault)
        return pack_io(plan) if self.is_packed else plan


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
