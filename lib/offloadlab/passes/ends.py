"""Cuts a graph into a head, a body and a tail that run one after another."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, replace

from offloadlab.ir import Graph, Node, Value
from offloadlab.ir.rewrite import with_pairs_of
from offloadlab.passes.edits import apart


@dataclass(frozen=True)
class Pieces:
    """Each takes the outputs of the one before, in order. What a piece does not need, it passes on."""

    head: Graph | None
    body: Graph
    tail: Graph | None


def upstream(graph: Graph, nodes: Iterable[Node]) -> set[Node]:
    """Those nodes, and all that they depend on."""
    found = set(nodes)
    for node in reversed(graph.nodes):
        if node in found:
            found.update(
                graph.producer[x] for x in node.operands if x in graph.producer and not x.is_constant
            )
    return found


def needed(graph: Graph) -> set[Node]:
    """The operators that run, and that the outputs depend on."""
    return upstream(graph, _makers(graph, graph.outputs)).intersection(graph.running)


def downstream(graph: Graph, nodes: Iterable[Node]) -> set[Node]:
    """Those nodes, and all that depend on them."""
    found = set(nodes)
    for node in graph.nodes:
        if (
            any(graph.producer.get(x) in found and not x.is_constant for x in node.operands)
            and not node.is_folded
        ):
            found.add(node)
    return found


def cut(graph: Graph, head: Set[Node], tail: Set[Node]) -> Pieces:
    """`head` must hold all that its nodes depend on, and `tail` all that depends on its own.

    Neither may touch the model's state.
    """
    body = [node for node in graph.running if node not in head and node not in tail]
    inputs, outputs = graph.inputs, graph.outputs
    if tail:
        read = (x for node in graph.running if node in tail for x in node.operands)
        crossing = [x for x in (*read, *outputs) if not x.is_constant and graph.producer.get(x) not in tail]
        # Where one tensor stands in for one output, it gets that output's place.
        feeding = [
            {x for node in upstream(graph, _makers(graph, [y])) & tail for x in node.operands} | {y}
            for y in outputs
        ]
        outputs = _in_order(crossing, feeding)
    if head:
        wanted = (*(x for node in body for x in node.operands), *outputs)
        crossing = [x for x in wanted if not x.is_constant and (x in inputs or graph.producer.get(x) in head)]
        fed = [
            {y for node in downstream(graph, graph.consumers.get(x, ())) & head for y in node.outputs} | {x}
            for x in inputs
        ]
        inputs = _in_order(crossing, fed)
    return Pieces(
        _piece(graph, head, graph.inputs, inputs) if head else None,
        with_pairs_of(graph, replace(graph.part(body, outputs), inputs=inputs, state=graph.hidden_state)),
        _piece(graph, tail, outputs, graph.outputs) if tail else None,
    )


def _makers(graph: Graph, values: Iterable[Value]) -> list[Node]:
    return [graph.producer[value] for value in values if value in graph.producer]


def _in_order(values: Iterable[Value], groups: list[set[Value]]) -> tuple[Value, ...]:
    """Each value once, by the first group that has it."""

    def place(value: Value) -> int:
        return next((place for place, group in enumerate(groups) if value in group), len(groups))

    return tuple(sorted(dict.fromkeys(values), key=place))


def _piece(graph: Graph, nodes: Set[Node], inputs: tuple[Value, ...], outputs: tuple[Value, ...]) -> Graph:
    return apart(replace(graph.part(nodes, outputs), inputs=inputs))
