"""From a model and the targets that a user names, to a plan."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from offloadlab import backends, partitioning
from offloadlab.base.errors import TargetError
from offloadlab.ir import Graph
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
        if asked != [name] or options or pins or prune or force:
            raise TargetError(
                f"{compiler.name} has already compiled this model for {name}, so its placement is fixed. "
                "Leave out the target and its options to see that placement, or give the source model."
            )
        return compiler.plan_of(graph, backends.target(name))
    backends.check_is_source(graph)
    resolved = [
        target if isinstance(target, BaseTarget) else backends.chosen(graph, target, options)
        for target in targets
    ]
    if len({target.name for target in resolved}) < len(resolved):
        raise TargetError("Each target can be given once: two of these have the same name.")
    return partitioning.partition(graph, resolved, host=pins, prune=prune, force=force)
