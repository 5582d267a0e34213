"""From a model and the targets that a user names, to a plan."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from offloadlab import backends, partitioning
from offloadlab.base.errors import TargetError
from offloadlab.ir import Array, Graph
from offloadlab.ir.control import all_producers
from offloadlab.partitioning import BaseTarget, Plan


def plan_for(
    graph: Graph,
    targets: Sequence[str | BaseTarget | None],
    options: Mapping[str, Any],
    *,
    host: Iterable[int] = (),
    prune: bool = False,
    force: bool = False,
) -> Plan:
    """None among the targets is the one that suits the model. `options` are for those given by name."""
    pins = tuple(host)
    compiler = backends.compiled_by(graph)
    if compiler and compiler.plan_of:
        name = compiler.target_of(graph)
        asked = [target.name if isinstance(target, BaseTarget) else target or name for target in targets]
        given = targets[0].settings if targets and isinstance(targets[0], BaseTarget) else options
        if asked != [name] or pins or prune or force or (set(given) - set(compiler.options if name else ())):
            raise TargetError(
                f"{compiler.name} has already compiled this model{f' for {name}' * bool(name)}, so its "
                "placement is fixed. Leave out the target and its options to see that placement, or give the "
                "source model."
            )
        if isinstance(targets[0], BaseTarget):
            return compiler.plan_of(graph, targets[0])
        return compiler.plan_of(graph, name and backends.target(name, **options))
    backends.check_is_source(graph)
    resolved = [
        target if isinstance(target, BaseTarget) else backends.chosen(graph, target, options)
        for target in targets
    ]
    if len({target.name for target in resolved}) < len(resolved):
        raise TargetError("Each target can be given once: two of these have the same name.")
    return partitioning.partition(graph, resolved, host=pins, prune=prune, force=force)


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
        plan = plan_for(self.graph, self.targets, {}, host=self.host, prune=self.prune)
        for index, fault in self.faults:
            plan = partitioning.inject(plan, index, fault)
        return partitioning.pack_io(plan) if self.is_packed else plan
