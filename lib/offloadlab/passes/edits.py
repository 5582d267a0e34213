"""An edit is one local change that keeps a graph's meaning. Passes find edits, and apply those they want."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from offloadlab import ops
from offloadlab.ir import OPAQUE, Graph, Node, TensorType, Value, rewrite
from offloadlab.ir.graph import defining_nodes
from offloadlab.ops.registry import infer

# About how many multiply-accumulates take as long as writing one byte, on the accelerators that we know.
_MACS_PER_BYTE = 32


@dataclass(frozen=True, eq=False)
class Edit:
    nodes: tuple[Node, ...]
    """The operators that it replaces, or builds anew. It holds whatever they are given."""
    replacements: Mapping[Value, Value]
    """For each of their results that others read, the value that equals it."""
    form: str
    """What does their work afterwards, such as "one transpose"."""
    proof: str | None
    """Why the results are the same for every input. None if they are only close, as floats summed anew."""

    def new_nodes(self, graph: Graph) -> list[Node]:
        return nodes_behind(graph, self.replacements.values())

    def alone(self, graph: Graph) -> tuple[Graph, Graph]:
        """Its operators as a graph of their own, before it and after it."""
        before = apart(graph.part(self.nodes, list(self.replacements)))
        return before, apply(before, [self])


Finder = Callable[[Graph], Iterable[Edit]]


def apply(graph: Graph, edits: Iterable[Edit]) -> Graph:
    """The graph with those edits made, of which no two may replace the same value."""
    replacements = {old: new for edit in edits for old, new in edit.replacements.items()}
    if not replacements:
        return graph
    ends = {*graph.inputs, *graph.outputs}
    for old in dict.fromkeys(graph.outputs):
        new = replacements.get(old)
        while new is not None and new not in ends and new in replacements:
            new = replacements[new]
        if new in ends:
            # Each input and output of a model is a tensor of its own, with its own name.
            replacements[old] = ops.reshape(replacements[old], old.shape)
        elif new is not None:
            ends.add(new)
    return rewrite(graph, replacements, notes=graph.origin.notes)


def disjoint(edits: Iterable[Edit]) -> list[Edit]:
    """Each edit that shares no operator with one before it."""
    chosen, taken = [], set[Node]()
    for edit in edits:
        if taken.isdisjoint(edit.nodes):
            chosen.append(edit)
            taken.update(edit.nodes)
    return chosen


def sweeps(graph: Graph, *finders: Finder) -> Iterator[tuple[Graph, list[Edit]]]:
    """Applies each finder's edits in turn, until none finds any. Gives every new graph, with its edits."""
    # Every edit makes something strictly smaller. The bound is for finders that would undo one another.
    for _ in range(len(graph.nodes)):
        before = graph
        for find in finders:
            if edits := disjoint(find(graph)):
                graph = apply(graph, edits)
                yield graph, edits
        if graph is before:
            return


def exhaustively(graph: Graph, *finders: Finder) -> Graph:
    """The last graph of `sweeps`."""
    last = deque(sweeps(graph, *finders), maxlen=1)
    return last[0][0] if last else graph


def apart(graph: Graph) -> Graph:
    """A piece of a model, without the signatures, metadata and other subgraphs of the model's file."""
    return replace(graph, origin=replace(graph.origin.derived(), encoding=None))


def nodes_behind(graph: Graph, values: Iterable[Value]) -> list[Node]:
    """The nodes that compute those values and are not in the graph yet."""
    known = graph.producer.keys() | graph.inputs
    return [node for node in defining_nodes(values, known)[0] if not node.is_folded]


def is_plain(node: Node) -> bool:
    """Whether a pass may build the node anew: its meaning, its weights and its shapes are all known."""
    values = (*node.operands, *node.outputs)
    unusual = (value.encoding is not None or value.missing or not value.type.size for value in values)
    return node.op != OPAQUE and bool(node.outputs) and not node.is_folded and not any(unusual)


def rebuilt(
    node: Node,
    inputs: Sequence[Value | None],
    types: Sequence[TensorType] | None = None,
    /,
    **changes: Any,
) -> Node:
    """The same operator of the user's file, with other operands and some other attributes.

    By default its results keep their dtype and quantization, and get the shapes that follow.
    """
    attrs = {**node.attrs, **changes}
    if types is None:
        inferred = zip(node.outputs, infer(node.op, inputs, attrs), strict=True)
        types = [replace(value.type, shape=type.shape) for value, type in inferred]
    outputs = tuple(map(Value, types))
    return replace(
        node, inputs=tuple(inputs), outputs=outputs, attrs=attrs, stands_for=node.source_indices
    ).defining()


def in_shape(value: Value, shape: Sequence[int]) -> Value:
    return value if value.shape == tuple(shape) else ops.reshape(value, shape)


def requantized(x: Value, y: TensorType) -> Value:
    assert y.quant is not None
    if (x.dtype, x.quant) == (y.dtype, y.quant):
        return x
    return ops.requantize(x, scale=y.quant.scale, zero_point=y.quant.zero_point, dtype=y.dtype)


def effort(nodes: Iterable[Node]) -> int:
    """A rough measure of time, to rank forms where no toolchain does: bytes written, and arithmetic."""

    def of(node: Node) -> int:
        written = 0 if node.op == "reshape" else sum(value.type.nbytes for value in node.outputs)
        return 1 + written + (ops.macs(node) or 0) // _MACS_PER_BYTE

    return sum(of(node) for node in nodes if not node.is_folded)
