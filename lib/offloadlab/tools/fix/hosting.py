"""Keeps operators on the host: those that no rewrite gets compiled right, and regions too small to pay."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence, Set
from typing import Any, Protocol, runtime_checkable

from offloadlab import ops
from offloadlab.base.errors import TargetError
from offloadlab.base.words import count
from offloadlab.ir import Graph, Node
from offloadlab.ir.control import all_by_index, all_producers
from offloadlab.partitioning import BaseTarget, Plan, Region, repartition
from offloadlab.tools.fix.changes import Version, kinds
from offloadlab.tools.reduce import reduce
from offloadlab.tools.remedies.processing import NEGLIGIBLE
from offloadlab.tools.remedies.sites import given_to_the_toolchain

_MOST_ATTEMPTS = 6
_CALL = 1000
"""About how many values a host computes in the time that it takes to call an accelerator."""


@runtime_checkable
class LeavesTypesOnHost(Protocol):
    """A target whose toolchain cannot pin one operator, but has an option for whole types of them."""

    def leaving_on_host(self, graph: Graph, nodes: Set[Node]) -> tuple[BaseTarget, str]:
        """The target with that option set for those nodes, and a sentence on how the user sets it."""


def _by_type(plan: Plan) -> LeavesTypesOnHost | None:
    """A plan that is pinned or has an injected fault is not the toolchain's own, and is pinned further."""
    (target, *others), is_its_own = plan.targets, not plan.host and not plan.faults
    return target if is_its_own and not others and isinstance(target, LeavesTypesOnHost) else None


def _keeping(plan: Plan, nodes: Collection[Node]) -> tuple[Plan, str] | None:
    """The plan with those operators on the host, and how the user gets it."""
    try:
        if toolchain := _by_type(plan):
            target, how = toolchain.leaving_on_host(plan.graph, set(nodes))
            return repartition(plan, targets=[target]), how
        pins = sorted({*plan.host, *(node.index for node in nodes if node.index is not None)})
        return repartition(plan, host=pins), f"That takes host={pins}."
    except TargetError:
        return None


def _moved(before: Plan, after: Plan) -> list[Node]:
    moved = given_to_the_toolchain(before) - given_to_the_toolchain(after)
    return [node for node in before.part_of if node in moved]


def keep_faults_on_the_host(inputs: Any, version: Version) -> Version:
    while version.outcome.faults:
        for nodes in _suspects(version)[:_MOST_ATTEMPTS]:
            plan, how = _keeping(version.plan, nodes) or (None, "")
            if plan and (outcome := version.outcome.then(plan, inputs)).mends(version.outcome):
                moved = _moved(version.plan, plan)
                description = f"Kept {kinds(moved)} on the host, since no form of it is compiled right. {how}"
                version = version.hosting(plan, outcome, description, moved)
                break
        else:
            break
    return version


def _suspects(version: Version) -> list[Sequence[Node]]:
    """Sets of operators to keep on the host, those that cost the least first."""
    plan, outcome = version.plan, version.outcome
    groups: Sequence[Sequence[Node]] = outcome.wrong_groups
    if not groups and outcome.result and outcome.result.example:
        groups = [[all_by_index(plan.graph)[index] for index in reduce(outcome.result).graph.by_index]]
    groups = [nodes for group in groups or [list(plan.home)] if (nodes := _to_blame(plan, group))]
    if not groups:
        return []
    if _by_type(plan):
        sizes = Counter(node.label for node in plan.home)
        heavy = {node.label for node in plan.home if ops.macs(node)}
        one_of_each = {node.label: node for group in groups for node in group}
        blamed = Counter(label for group in groups for label in {node.label for node in group})
        ranked = sorted(one_of_each, key=lambda label: (label in heavy, -blamed[label], sizes[label]))
        return [[one_of_each[label]] for label in ranked]
    light_first = [sorted(group, key=lambda node: ops.macs(node) or 0) for group in groups]
    longest = min(max(map(len, groups)), _MOST_ATTEMPTS - 1)
    singles = [[group[place % len(group)] for group in light_first] for place in range(longest)]
    return [*singles, [node for group in groups for node in group]]


def _to_blame(plan: Plan, wrong: Sequence[Node]) -> list[Node]:
    """A host operator goes wrong only on what an accelerator hands it."""
    given = given_to_the_toolchain(plan)
    makers = (all_producers(plan.graph).get(value) for node in wrong for value in node.operands)
    return [node for node in wrong if node in given] or [node for node in makers if node and node in given]


def _work(nodes: Collection[Node]) -> int:
    """Multiply-accumulates, or else values written. An unknown operator may do any amount."""
    running = [node for node in nodes if node.op != "reshape"]
    return sum(
        _CALL if (macs := ops.macs(node)) is None else macs or node.output.type.size for node in running
    )


def _too_small(plan: Plan) -> Iterator[Region]:
    limit = min(_CALL, NEGLIGIBLE * _work(plan.home))
    return (
        region for region in plan.regions if region.target.merge != "none" and _work(region.nodes) < limit
    )


def give_up_small_regions(inputs: Any, version: Version) -> Version:
    before = version.plan
    small = list(_too_small(before))
    if _by_type(before):
        # The option takes every operator of a type, so only those types will do that no other region has.
        needed = {node.label for region in before.regions if region not in small for node in region.nodes}
        small = [region for region in small if needed.isdisjoint(node.label for node in region.nodes)]
    if not 0 < len(small) < len(before.regions):
        return version
    plan, how = _keeping(before, [node for region in small for node in region.nodes]) or (None, "")
    if plan is None or not 0 < len(plan.regions) < len(before.regions):
        return version
    outcome, moved = version.outcome.then(plan, inputs), _moved(before, plan)
    if not outcome.is_no_worse(version.outcome):
        return version
    what = f"{count(len(small), 'region')} with too little work to repay a call ({kinds(moved)})"
    return version.hosting(plan, outcome, f"Gave up {what}. {how}", moved)
