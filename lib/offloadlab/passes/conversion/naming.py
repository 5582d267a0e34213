"""Gives each operator of a converted graph the index, type and name of the one that it came from."""

from collections.abc import Mapping, Sequence
from itertools import count

from offloadlab.ir import Graph, Node, Origin, Source, Value
from offloadlab.ops import Trait, has

_TELLING = ("erf", "tanh", "hard_sigmoid")
"""Of the operators that spell out an activation, those that say most about it."""


def named_after(graph: Graph, source: Graph, origin: Origin) -> Graph:
    """Where one operator became several, the others get indices above the file's, and name it."""
    running = {node.index: node for node in source.nodes if node.index is not None and not node.is_folded}
    served = {node: [running[i] for i in node.source_indices if i in running] for node in graph.nodes}
    heirs = _heirs(graph, served)
    free = count(max(source.by_index, default=-1) + 1)
    names = _result_names(graph, source, served)
    new = {old: Value(old.type, name) for old, name in names.items()}
    nodes = []
    for node in graph.nodes:
        main = heirs.get(node) or next(iter(served[node]), None)
        label, name = (main.label, main.name) if main else (node.op, "")
        if main and node not in heirs:
            name = f"{node.op} for operator {main.index}"
        nodes.append(
            Node(
                node.op,
                tuple(x and new.get(x, x) for x in node.inputs),
                tuple(new[y] for y in node.outputs),
                node.attrs,
                heirs[node].index if node in heirs else next(free),
                name,
                Source(origin.format, label),
                tuple(sorted(index for each in served[node] for index in each.source_indices)),
            ).defining()
        )
    inputs, outputs = (tuple(new.get(x, x) for x in ends) for ends in (graph.inputs, graph.outputs))
    return Graph(inputs, outputs, tuple(nodes), origin)


def _heirs(graph: Graph, served: Mapping[Node, Sequence[Node]]) -> dict[Node, Node]:
    """The operator whose index each node carries on. One of the same kind comes first, then the last."""
    heirs: dict[Node, Node] = {}
    taken: set[Node] = set()

    def kind(node: Node) -> str:
        return node.op.replace("1d", "2d")

    for fits in (
        lambda new, old: kind(new) == kind(old),
        lambda new, old: not has(new, Trait.MOVES, Trait.CONVERTS) and old.op in _TELLING,
        lambda new, old: (
            not has(new, Trait.MOVES, Trait.CONVERTS) and not has(old, Trait.MOVES, Trait.CONVERTS)
        ),
        lambda new, old: has(new, Trait.CONVERTS) == has(old, Trait.CONVERTS),
        lambda new, old: True,
    ):
        for node in (node for node in reversed(graph.nodes) if node not in heirs):
            if found := next((old for old in served[node] if old not in taken and fits(node, old)), None):
                heirs[node] = found
                taken.add(found)
    return heirs


def _result_names(graph: Graph, source: Graph, served: Mapping[Node, Sequence[Node]]) -> dict[Value, str]:
    """A result has the name of the tensor that it is, in whatever layout, and else one made from that."""
    ends = zip((*graph.outputs, *graph.inputs), (*source.outputs, *source.inputs), strict=True)
    names = {new: old.name for new, old in ends if not new.is_constant}
    used = set(names.values())
    # Of the nodes that serve one operator, the last that computes gives its result.
    for node in sorted(graph.nodes, key=lambda n: (has(n, Trait.MOVES, Trait.CONVERTS), -graph.position[n])):
        last = max(served[node], key=source.position.__getitem__, default=None)
        for place, y in enumerate(node.outputs):
            if y in names:
                continue
            old = last.outputs[min(place, len(last.outputs) - 1)] if last else None
            name = old.name if old else ""
            if name and old and (name in used or old.type.size != y.type.size):
                numbered = (f"{old.name}/{node.op}{f'_{number}' * (number > 1)}" for number in count(1))
                name = next(each for each in numbered if each not in used)
            used.add(name)
            names[y] = name
    return names
