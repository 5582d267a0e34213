"""Partitioning: each target in turn claims the units that it supports, which are merged into regions."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral

from offloadlab import formats
from offloadlab.base import collector
from offloadlab.base.errors import InputError, TargetError
from offloadlab.base.words import listing
from offloadlab.ir import Graph, Node, with_indices
from offloadlab.ops import Trait, has
from offloadlab.partitioning import merge
from offloadlab.partitioning.constraints import Refusal
from offloadlab.partitioning.interfaces import BaseTarget, Claim
from offloadlab.partitioning.plan import Plan
from offloadlab.partitioning.schedule import Block, as_schedule, predecessors, with_host_units
from offloadlab.units import Unit, base_units

PINNED = Refusal("pinned to the host with host=", "pinned", kind="pinned")
PRUNED = Refusal(
    "pruned: its region has no real compute (no convolution, matrix product, pool, mean, normalisation, "
    "sigmoid or resize)",
    "pruned",
    kind="pruned",
)


@collector.paused()
def partition(
    graph: Graph,
    targets: Sequence[BaseTarget],
    *,
    host: Iterable[int] = (),
    prune: bool = False,
    force: bool = False,
) -> Plan:
    for target in targets:
        _check_format(graph, target)
    graph = with_indices(graph)
    units = base_units(graph, qdq=all(target.groups_qdq for target in targets))
    pins = tuple(dict.fromkeys(host))
    pinned = _pinned(graph, units, pins)
    if not targets:
        raise TargetError("Give at least one target.")
    if force:
        if len(targets) > 1 or pins or prune:
            raise InputError(
                "force=True puts everything on one target, so it rules out host=, prune= and more."
            )
        return _forced(graph, units, targets[0])

    reasons = {node: [PINNED] for unit in pinned for node in unit.nodes}
    taken, notes, alerts = {node for unit in pinned for node in unit.own}, list[str](), list[str]()
    regions: list[Block] = []
    for target in targets:
        claim = target.claim(graph, units, taken, force=False)
        refusals = dict(claim.refusals)
        for region in _regions(graph, units, regions, target, claim):
            nodes = [node for unit in region.units for node in unit.nodes]
            if prune and not any(
                has(node, Trait.COMPUTE_HEAVY) for unit in region.units for node in unit.fused
            ):
                refusals.update(dict.fromkeys(nodes, (PRUNED,)))
            else:
                regions.append(region)
                taken.update(node for unit in region.units for node in unit.own)
        for node, found in refusals.items():
            reasons.setdefault(node, []).extend(
                _naming_target(r, target) if len(targets) > 1 else r for r in found
            )
        notes += claim.notes
        alerts += claim.alerts
    steps = as_schedule(graph, with_host_units(graph, units, regions))
    refused = {node: tuple(found) for node, found in reasons.items()}
    untouched = len(targets) == 1 and regions and len(regions) == len(claim.regions or ())
    whole = claim.whole if untouched else None
    plan = Plan(graph, tuple(targets), steps, refused, tuple(notes), tuple(map(int, pins)), prune, whole)
    return plan.alerting(alerts)


def _naming_target(refusal: Refusal, target: BaseTarget) -> Refusal:
    if refusal.message.startswith(f"{target.name} "):
        return refusal
    return replace(refusal, message=f"{target.name}: {refusal}")


def _check_format(graph: Graph, target: BaseTarget) -> None:
    format = formats.of(graph)
    if target.accepts is not None and format in formats.FORMATS.values() and format not in target.accepts:
        titles = listing((accepted.title for accepted in target.accepts), "or")
        problem = f"{target.name} takes {titles} models, and this one is {format.title}."
        raise TargetError(f"{problem} {target.other_formats}".rstrip())


def node_at(graph: Graph, index: int, purpose: str) -> Node:
    """The operator with that index, or the one that a rewrite has fused it into."""
    node = None
    if isinstance(index, Integral):
        node = graph.by_index.get(index) or next((n for n in graph.nodes if index in n.stands_for), None)
    if node is None:
        span = (
            f"they run from {min(graph.by_index)} to {max(graph.by_index)}" if graph.nodes else "it has none"
        )
        raise InputError(f"{purpose} takes the index of one of the model's operators, not {index!r}: {span}.")
    return node


def _pinned(graph: Graph, units: Sequence[Unit], indices: Sequence[int]) -> list[Unit]:
    named = {node_at(graph, index, "host=") for index in indices}
    return [unit for unit in units if not named.isdisjoint(unit.nodes)]


def _regions(
    graph: Graph, units: Sequence[Unit], earlier: Sequence[Block], target: BaseTarget, claim: Claim
) -> list[Block]:
    # A toolchain knows nothing of earlier targets' regions, and its own could close a cycle with them.
    if claim.regions is not None and not earlier:
        return [Block(block.units, target, block.artifact) for block in claim.regions]
    return merge_units(graph, units, earlier, target, claim.units)


def merge_units(
    graph: Graph, units: Sequence[Unit], earlier: Sequence[Block], target: BaseTarget, taken: Sequence[Unit]
) -> list[Block]:
    """The regions that the target's policy makes of `taken`, given all units and the earlier regions."""
    claimed = [Block((unit,), target) for unit in taken]
    if target.merge == "none":
        return claimed
    steps = with_host_units(graph, units, [*earlier, *claimed])
    own = set(claimed)
    policy = merge.fewest if target.merge == "fewest" else merge.connected
    groups = policy(predecessors(steps), [step in own for step in steps])
    return [Block(_in_model_order(graph, (steps[i].units[0] for i in group)), target) for group in groups]


def _in_model_order(graph: Graph, units: Iterable[Unit]) -> tuple[Unit, ...]:
    return tuple(sorted(units, key=lambda unit: graph.position[unit.nodes[-1]]))


def _forced(graph: Graph, base: Sequence[Unit], target: BaseTarget) -> Plan:
    claim = target.claim(graph, base, frozenset(), force=True)
    units = _in_model_order(graph, claim.units)
    refusals = tuple(refusal for unit in units for refusal in claim.refusals.get(unit.nodes[-1], ()))
    steps = as_schedule(graph, [Block(units, target, refusals=refusals)] if units else [])
    refused = {node: tuple(found) for node, found in claim.refusals.items()}
    return Plan(graph, (target,), steps, refused, claim.notes).alerting(claim.alerts)
