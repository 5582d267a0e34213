"""A program with the graphs that its delegates were compiled from in their place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from offloadlab.ir import Graph, Node, Source, TensorType, Value


@dataclass(frozen=True, eq=False, repr=False)
class Inlined:
    """The `encoding` of such a graph's origin. Its operators are numbered anew, in running order."""

    program: Graph
    sources: Mapping[Node, Graph]
    """For the program's calls of delegates."""
    copies: Mapping[Node, Mapping[Node, Node]]
    """For each node of the program, what the new graph has for it or, if it has a source, for that one's."""
    values: Mapping[Value, Value]
    """The new graph's value for each of the program's."""
    adapters: Mapping[Node, Sequence[Node]]
    """For each call, the reshapes and casts that stand for passing a tensor as plain bytes."""


def inline(program: Graph, sources: Mapping[Node, Graph], notes: Sequence[str] = ()) -> Graph:
    """Each source must take and give tensors of as many bytes as its call does."""
    nodes: list[Node] = []
    values = {value: replace(value) for value in program.step.inputs}
    copies: dict[Node, dict[Node, Node]] = {}
    adapters: dict[Node, list[Node]] = {call: [] for call in sources}

    def copy(node: Node, known: dict[Value, Value]) -> Node:
        known.update((value, replace(value)) for value in node.outputs)
        inputs = tuple(value and known.get(value, value) for value in node.inputs)
        outputs = tuple(known[value] for value in node.outputs)
        nodes.append(replace(node, inputs=inputs, outputs=outputs, index=len(nodes)).defining())
        return nodes[-1]

    def adapted(value: Value, type: TensorType, call: Node) -> Value:
        steps: Sequence[tuple[str, TensorType, dict[str, object]]] = (
            ("reshape", replace(value.type, shape=type.shape), {"shape": type.shape}),
            ("cast", type, {}),
        )
        for op, result, attrs in steps:
            if result != value.type:
                node = Node(op, (value,), (Value(result),), attrs, source=Source("executorch", "view"))
                adapters[call].append(copy(node, {}))
                value = nodes[-1].output
        return value

    for node in program.nodes:
        if (source := sources.get(node)) is None:
            copies[node] = {node: copy(node, values)}
            continue
        given = zip(source.inputs, node.operands, strict=True)
        inner = {own: adapted(values.get(value, value), own.type, node) for own, value in given}
        copies[node] = {member: copy(member, inner) for member in source.nodes}
        for own, value in zip(source.outputs, node.outputs, strict=True):
            values[value] = adapted(inner.get(own, own), value.type, node)
    inputs, outputs = (tuple(values.get(x, x) for x in end) for end in (program.inputs, program.outputs))
    inlined = Inlined(program, sources, copies, values, adapters)
    origin = replace(program.origin, notes=(*notes, *program.origin.notes), encoding=inlined)
    state = tuple(
        replace(s, before=values[s.before], after=values.get(s.after, s.after)) for s in program.state
    )
    return Graph(inputs, outputs, tuple(nodes), origin, state)
