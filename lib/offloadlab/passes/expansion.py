"""Replaces operators, one at a time, by others that are built on the same operands."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from offloadlab.ir import Graph, Node, Value, rewrite
from offloadlab.ops.registry import make_node
from offloadlab.passes.edits import is_plain, nodes_behind

Rule = Callable[[Node], Value | None]
"""Gives a value that equals the node's result, or None if it leaves the node as it is."""


def expanded(graph: Graph, *rules: Rule) -> Graph:
    """The graph once no rule applies any more. Each node is given to the first rule that takes it."""
    while True:
        replacements = {
            node: in_place_of(graph, [node], value)
            for node in graph.nodes
            if is_plain(node) and (value := next(filter(None, (rule(node) for rule in rules)), None))
        }
        if not replacements:
            return graph
        graph = with_nodes(graph, replacements)


def by_operator(rules: Mapping[str, Rule]) -> Rule:
    return lambda node: rules[node.op](node) if node.op in rules else None


def in_place_of(graph: Graph, nodes: Sequence[Node], value: Value) -> list[Node]:
    """The new nodes that compute `value`, ending in the result of the last of `nodes`, and serving all."""
    result = nodes[-1].output
    if value in graph.producer or value.made_by is None or value.is_constant or value.shape != result.shape:
        copy = Node("reshape", (value,), (result,), {"shape": result.shape})
        return serving(nodes, [*nodes_behind(graph, [value]), copy])
    assert value.type == result.type, f"{value!r} cannot stand in for {result!r}"
    *steps, last = nodes_behind(graph, [value])
    return serving(
        nodes, [*steps, replace(last, outputs=tuple(result if y is value else y for y in last.outputs))]
    )


def serving(old: Iterable[Node], new: Iterable[Node]) -> list[Node]:
    """The new nodes, each recording that it stands for the old ones."""
    indices = tuple(dict.fromkeys(index for node in old for index in node.source_indices))
    return [replace(node, stands_for=indices) for node in new]


def with_nodes(graph: Graph, replacements: Mapping[Node, Sequence[Node]]) -> Graph:
    return rewrite(graph, replacements, notes=graph.origin.notes) if replacements else graph


def unary(op: str, x: Value, **attrs: object) -> Value:
    """For the operators that have no builder function."""
    return make_node(op, (x,), attrs).output
