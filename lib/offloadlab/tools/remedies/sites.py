"""The places in a plan that are worth changing, each with the forms that it could take."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from offloadlab.ir import Graph, Node
from offloadlab.ops import Trait, has
from offloadlab.partitioning import Plan
from offloadlab.passes import equivalents, layout, movement
from offloadlab.passes.edits import Edit, effort
from offloadlab.tools.remedies.evidence import arithmetics_of

# An operator is slow if it takes this share of the cycles, and this many times what its size suggests.
_SLOW_SHARE, _SLOW_RATIO = 0.002, 6


@dataclass(frozen=True, eq=False)
class Site:
    nodes: tuple[Node, ...]
    """The operators that are refused, slow or wrong."""
    edits: Callable[[], Iterable[Edit]]


Sites = Callable[[Plan], Iterable[Site]]


def _kinds(plan: Plan, node: Node) -> set[str]:
    """Of the refusals that keep the node on the host, apart from the caller's own wishes."""
    kinds = {refusal.kind for refusal in plan.refusals.get(node, ())}
    return set() if node in plan.home or kinds & {"pinned", "pruned"} else set(kinds)


def _may_be_reshaped(plan: Plan, node: Node) -> bool:
    """No other form helps an operator that is refused for computing in floats."""
    kinds = _kinds(plan, node)
    return bool(kinds) and "float" not in kinds


def _takes_time(plan: Plan, nodes: Sequence[Node]) -> bool:
    """Whether operators that only move data cost the accelerator anything, as far as is known."""
    if plan.cost.npu_cycles is None:
        return any(node in plan.home for node in nodes)
    return any(plan.cost.cycles.get(node.index) for node in nodes if node.index is not None)


def _is_slow(plan: Plan, node: Node) -> bool:
    cycles = 0 if node.index is None else plan.cost.cycles.get(node.index, 0)
    return cycles > max(_SLOW_SHARE * (plan.cost.npu_cycles or 0), _SLOW_RATIO * effort([node]))


def refused_chains(plan: Plan) -> Iterator[Site]:
    for chain in movement.chains(
        plan.graph, lambda node: movement.is_no_resize(node) or node not in plan.home
    ):
        if any(_kinds(plan, node) for node in chain.nodes):
            yield Site(chain.nodes, chain.edits)


def costly_chains(plan: Plan) -> Iterator[Site]:
    for chain in movement.chains(plan.graph):
        if _takes_time(plan, chain.nodes) and not any(_kinds(plan, node) for node in chain.nodes):
            yield Site(chain.nodes, partial(_with_other_operators, chain))


def _with_other_operators(chain: movement.Chain) -> Iterator[Edit]:
    """Without the forms that only put reshapes around what is there, which are harder to read for little."""

    def moves(nodes: Iterable[Node]) -> list[str]:
        return sorted(node.op for node in nodes if node.op != "reshape")

    return (edit for edit in chain.edits() if moves(edit.new_nodes(chain.graph)) != moves(edit.nodes))


def _pad_forms(plan: Plan, node: Node) -> Iterator[Edit]:
    return filter(None, (layout.folded_pad(plan.graph, node, widen) for widen in (False, True)))


def pads(plan: Plan) -> Iterator[Site]:
    for node in plan.graph.nodes:
        if node.op == "pad" and (_may_be_reshaped(plan, node) or _takes_time(plan, [node])):
            yield Site((node,), partial(_pad_forms, plan, node))


def _table_forms(plan: Plan, node: Node) -> Iterator[Edit]:
    return equivalents.integer_forms(plan.graph, node, arithmetics_of(plan))


def tables(plan: Plan) -> Iterator[Site]:
    for node in plan.graph.nodes:
        if _kinds(plan, node) and has(node, Trait.ELEMENTWISE) and node.output.quant:
            yield Site((node,), partial(_table_forms, plan, node))


def operators(plan: Plan) -> Iterator[Site]:
    for node in plan.graph.nodes:
        if _may_be_reshaped(plan, node) or (_is_slow(plan, node) and not has(node, Trait.WEIGHTED)):
            yield Site((node,), partial(equivalents.other_forms, plan.graph, node))


def inner_orders(graph: Graph) -> Iterator[Edit]:
    """No transpose passes a conversion at an end, where it would be of a type that targets serve worse."""

    def is_inner(node: Node) -> bool:
        is_at_an_end = node.input(0) in graph.inputs or node.output in graph.outputs
        return not (is_at_an_end and node.input(0).dtype != node.output.dtype)

    return layout.better_orders(graph, is_inner)


def islands(plan: Plan) -> Iterator[Site]:
    for edit in inner_orders(plan.graph):
        yield Site(edit.nodes, partial(list, [edit]))


def given_to_the_toolchain(plan: Plan) -> set[Node]:
    """The operators that it offloads, and those that it tries to and fails on."""
    return {*plan.home, *(row.node for row in plan.failing_rows)}


def faulty(plan: Plan, groups: Iterable[Sequence[Node]]) -> Iterator[Site]:
    """For operators that are compiled wrong: their other forms, and a copy that parts any two of them."""
    graph, chains = plan.graph, movement.chains(plan.graph, lambda node: True)
    given = given_to_the_toolchain(plan)

    def edits(group: Sequence[Node]) -> Iterator[Edit]:
        before = (graph.producer.get(value) for node in group for value in node.operands)
        near = [node for node in dict.fromkeys([*group, *before]) if node and node in given]
        for chain in chains:
            yield from chain.edits() if not set(near).isdisjoint(chain.nodes) else ()
        for node in near:
            yield from _pad_forms(plan, node)
            yield from equivalents.other_forms(graph, node) if node in group else ()
            yield from equivalents.copies_behind(node)

    # No rewrite reaches into a loop or branch.
    own = (group for group in groups if all(node in graph.position for node in group))
    return (Site(tuple(group), partial(edits, group)) for group in own)


FOR_REFUSALS: tuple[Sites, ...] = (refused_chains, pads, tables, operators)
