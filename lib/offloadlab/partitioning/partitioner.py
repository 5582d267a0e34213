"""Graph in, Plan out: each target in turn claims units, which are then merged into its regions."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral

from offloadlab.base import collector
from offloadlab.base.errors import InputError, TargetError
from offloadlab.ir import Graph, Node
from offloadlab.partitioning import merge
from offloadlab.partitioning.constraints import Refusal
from offloadlab.partitioning.plan import Plan
from offloadlab.partitioning.schedule import Step, finished, predecessors, with_host
from offloadlab.partitioning.target import BaseTarget, Claim
from offloadlab.units import Unit, base_units

# What repays the cost of a call to the accelerator.
REAL_COMPUTE = frozenset(
    {"conv2d", "conv2d_transpose", "dense", "batch_matmul", "avg_pool2d", "max_pool2d"}
    | {"mean", "sigmoid", "resize", "instance_norm", "layer_norm"}
)
PINNED = Refusal("pinned to the host with host=", "pinned")
PRUNED = Refusal(
    "pruned: its region has no real compute (no convolution, matrix product, pool, mean, normalisation, "
    "sigmoid or resize)",
    "pruned",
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
    graph = _numbered(graph)
    units = base_units(graph)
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
    taken, notes = {node for unit in pinned for node in unit.own}, list[str]()
    regions: list[Step] = []
    for target in targets:
        claim = target.claim(graph, units, taken, force=False)
        refusals = dict(claim.refusals)
        for region in _regions(graph, units, regions, target, claim):
            nodes = [node for unit in region.units for node in unit.nodes]
            if prune and not any(node.op in REAL_COMPUTE for unit in region.units for node in unit.fused):
                refusals.update(dict.fromkeys(nodes, (PRUNED,)))
            else:
                regions.append(region)
                taken.update(node for unit in region.units for node in unit.own)
        for node, found in refusals.items():
            reasons.setdefault(node, []).extend(_signed(r, target) if len(targets) > 1 else r for r in found)
        notes += claim.notes
    steps = finished(graph, with_host(graph, units, regions))
    refused = {node: tuple(found) for node, found in reasons.items()}
    untouched = len(targets) == 1 and regions and len(regions) == len(claim.regions or ())
    whole = claim.whole if untouched else None
    return Plan(graph, tuple(targets), steps, refused, tuple(notes), tuple(map(int, pins)), prune, whole)


def _signed(refusal: Refusal, target: BaseTarget) -> Refusal:
    if refusal.message.startswith(f"{target.name} "):
        return refusal
    return replace(refusal, message=f"{target.name}: {refusal}")


def _numbered(graph: Graph) -> Graph:
    """Rows are keyed by index, which the nodes that a pass added do not have."""
    indices = {node.index for node in graph.nodes}
    if None not in indices and len(indices) == len(graph.nodes):
        return graph
    return replace(graph, nodes=tuple(replace(node, index=i) for i, node in enumerate(graph.nodes)))


def node_at(graph: Graph, index: int, purpose: str) -> Node:
    """The running operator with that index."""
    node = graph.by_index.get(index) if isinstance(index, Integral) else None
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
    graph: Graph, units: Sequence[Unit], earlier: Sequence[Step], target: BaseTarget, claim: Claim
) -> list[Step]:
    # A toolchain knows nothing of earlier targets' regions, and its own could close a cycle with them.
    if claim.regions is not None and not earlier:
        return [Step(block.units, target, block.artifact) for block in claim.regions]
    return merged(graph, units, earlier, target, claim.units)


def merged(
    graph: Graph, units: Sequence[Unit], earlier: Sequence[Step], target: BaseTarget, taken: Sequence[Unit]
) -> list[Step]:
    """The regions that the target's policy makes of `taken`, given all units and the earlier regions."""
    claimed = [Step((unit,), target) for unit in taken]
    if target.merge == "none":
        return claimed
    steps = with_host(graph, units, [*earlier, *claimed])
    own = set(claimed)
    policy = merge.fewest if target.merge == "fewest" else merge.connected
    groups = policy(predecessors(steps), [step in own for step in steps])
    return [Step(_in_model_order(graph, (steps[i].units[0] for i in group)), target) for group in groups]


def _in_model_order(graph: Graph, units: Iterable[Unit]) -> tuple[Unit, ...]:
    return tuple(sorted(units, key=lambda unit: graph.position[unit.nodes[-1]]))


def _forced(graph: Graph, base: Sequence[Unit], target: BaseTarget) -> Plan:
    claim = target.claim(graph, base, frozenset(), force=True)
    units = _in_model_order(graph, claim.units)
    refusals = tuple(refusal for unit in units for refusal in claim.refusals.get(unit.nodes[-1], ()))
    steps = finished(graph, [Step(units, target, refusals=refusals)] if units else [])
    return Plan(graph, (target,), steps, {n: tuple(r) for n, r in claim.refusals.items()}, claim.notes)
