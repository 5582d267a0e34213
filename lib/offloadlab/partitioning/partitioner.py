"""Partitioning: each target in turn claims the units that it supports, which are merged into regions."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from numbers import Integral

from offloadlab import formats
from offloadlab.base import collector
from offloadlab.base.errors import InputError, TargetError
from offloadlab.base.words import listing
from offloadlab.ir import Graph, Node, with_indices
from offloadlab.ir.control import all_by_index, bodies_of, inner_nodes
from offloadlab.ops import Trait, has
from offloadlab.partitioning import merge
from offloadlab.partitioning.constraints import Refusal
from offloadlab.partitioning.interfaces import BaseTarget, Claim
from offloadlab.partitioning.plan import Plan
from offloadlab.partitioning.schedule import Block, as_schedule, predecessors, with_host_units
from offloadlab.partitioning.subgraphs import throughout
from offloadlab.units import Unit, base_units

PINNED = Refusal("pinned to the host with host=", "pinned", kind="pinned")
AROUND_PIN = Refusal("the host runs it, since an operator inside it is pinned", "pinned", kind="pinned")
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
    targets = [target.for_model(graph) for target in targets]
    for target in targets:
        _check_format(graph, target)
    graph = with_indices(graph)
    pins = tuple(dict.fromkeys(host))
    named = {node_at(graph, index, "host=") for index in pins}
    if not targets:
        raise TargetError("Give at least one target.")
    if force and (len(targets) > 1 or pins or prune):
        raise InputError("force=True puts everything on one target, so it rules out host=, prune= and more.")
    pinned = named.union(*map(inner_nodes, named))
    plan = _Placer(pinned, force).plan(graph, tuple(targets), prune, None)
    plan = replace(plan, host=tuple(map(int, pins)))
    if not plan.bodies:
        return plan if plan.regions else replace(plan, whole=None)
    is_whole = plan.whole and plan.regions and (not (pins or prune) or all(part.whole for part in plan.parts))
    return throughout(plan, lambda part: part if is_whole else replace(part, whole=None))


class _Placer:
    """Places a graph, and then each of its subgraphs in the same way."""

    def __init__(self, pinned: Set[Node], force: bool) -> None:
        self._pinned, self._force = pinned, force
        self._plans: dict[Graph, Plan] = {}

    def plan(self, graph: Graph, targets: tuple[BaseTarget, ...], prune: bool, given: Claim | None) -> Plan:
        """`given` is the first target's claim, if that came with the claim on an outer graph."""
        units = base_units(graph, qdq=all(target.groups_qdq for target in targets))
        if self._force:
            claim = given or targets[0].claim(graph, units, frozenset(), force=True)
            plan = _forced(graph, targets[0], claim)
        else:
            plan, claim = self._merged(graph, units, targets, prune, given)
        bodies = {}
        for body, node in {body: caller for caller in graph.nodes for body in bodies_of(caller)}.items():
            if body.graph not in self._plans:
                # A target that takes a loop or branch runs all that is inside it.
                owner = plan.home[node][0].target if node in plan.home else None
                asked = (owner,) if owner else targets
                known = claim.bodies.get(body.graph) if asked[0] is targets[0] else None
                inner = self.plan(body.graph, asked, prune and not owner, known)
                self._plans[body.graph] = replace(inner, subgraph=body.name)
            bodies[body.graph] = self._plans[body.graph]
        return _with_bodies(plan, bodies) if bodies else plan

    def _merged(
        self,
        graph: Graph,
        units: Sequence[Unit],
        targets: tuple[BaseTarget, ...],
        prune: bool,
        given: Claim | None,
    ) -> tuple[Plan, Claim]:
        """With the first target's claim."""
        pinned = [unit for unit in units if not self._pinned.isdisjoint(unit.nodes)]
        inner_pins = {node: self._pinned & set(inner_nodes(node)) for node in graph.nodes if bodies_of(node)}
        reasons = {node: [AROUND_PIN] for node, found in inner_pins.items() if found}
        taken = {node for unit in pinned for node in unit.own}.union(reasons, *inner_pins.values())
        reasons |= {node: [PINNED] for unit in pinned for node in unit.nodes}
        regions: list[Block] = []
        claims: list[Claim] = []
        for target in targets:
            claim = given if given and not claims else target.claim(graph, units, taken, force=False)
            claims.append(claim)
            refusals = dict(claim.refusals)
            for region in _regions(graph, units, regions, target, claim):
                nodes = [node for unit in region.units for node in unit.nodes]
                if prune and not any(map(_is_heavy, (node for unit in region.units for node in unit.fused))):
                    refusals.update(dict.fromkeys(nodes, (PRUNED,)))
                else:
                    regions.append(region)
                    taken.update(node for unit in region.units for node in unit.own)
            for node, found in refusals.items():
                reasons.setdefault(node, []).extend(
                    _naming_target(r, target) if len(targets) > 1 else r for r in found
                )
        steps = as_schedule(graph, with_host_units(graph, units, regions))
        refused = {node: tuple(found) for node, found in reasons.items()}
        untouched = len(targets) == 1 and len(regions) == len(claim.regions or ())
        notes = tuple(note for claim in claims for note in claim.notes)
        plan = Plan(
            graph, targets, steps, refused, notes, prune=prune, whole=claim.whole if untouched else None
        )
        return plan.alerting([alert for claim in claims for alert in claim.alerts]), claims[0]


def _is_heavy(node: Node) -> bool:
    return any(has(inner, Trait.COMPUTE_HEAVY) for inner in (node, *inner_nodes(node)))


def _with_bodies(plan: Plan, bodies: Mapping[Graph, Plan]) -> Plan:
    parts = (plan, *bodies.values())
    return replace(
        plan,
        bodies=bodies,
        refusals={node: found for part in parts for node, found in part.refusals.items()},
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        alerts=tuple(dict.fromkeys(alert for part in parts for alert in part.alerts)),
    )


def _naming_target(refusal: Refusal, target: BaseTarget) -> Refusal:
    if refusal.message.startswith(f"{target.name} "):
        return refusal
    return replace(refusal, message=f"{target.name}: {refusal}")


def _check_format(graph: Graph, target: BaseTarget) -> None:
    format = formats.of(graph)
    if target.accepts is not None and format in formats.FORMATS.values() and format not in target.accepts:
        titles = listing((accepted.title for accepted in target.accepts), "or")
        problem = f"{target.name} takes {titles} models, and this one is {format.title}."
        # A target's advice is to convert the model, and a lowered one cannot be.
        raise TargetError(f"{problem} {target.other_formats * (not format.is_lowered)}".rstrip())


def node_at(graph: Graph, index: int, purpose: str) -> Node:
    """The operator with that index, or the one that a rewrite has fused it into."""
    node, by_index = None, all_by_index(graph)
    if isinstance(index, Integral):
        node = by_index.get(index) or next((n for n in graph.nodes if index in n.stands_for), None)
    if node is None:
        span = f"they run from {min(by_index)} to {max(by_index)}" if graph.nodes else "it has none"
        raise InputError(f"{purpose} takes the index of one of the model's operators, not {index!r}: {span}.")
    return node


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


def _forced(graph: Graph, target: BaseTarget, claim: Claim) -> Plan:
    units = _in_model_order(graph, claim.units)
    refusals = tuple(refusal for unit in units for refusal in claim.refusals.get(unit.nodes[-1], ()))
    steps = as_schedule(graph, [Block(units, target, refusals=refusals)] if units else [])
    refused = {node: tuple(found) for node, found in claim.refusals.items()}
    return Plan(graph, (target,), steps, refused, claim.notes).alerting(claim.alerts)
