"""The one way to change a graph: say what replaces what, and get a new graph.

Operators keep the indices that they have in the user's file, so every row, pin and baseline still means
the same operator afterwards.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from offloadlab.base.errors import ModelError
from offloadlab.ir.control import all_nodes
from offloadlab.ir.graph import Graph, defining_nodes
from offloadlab.ir.node import Node, Value
from offloadlab.ir.sequences import can_carry
from offloadlab.ir.state import State

Replacements = Mapping[Value, Value] | Mapping[Node, Sequence[Node]]


def rewrite(
    graph: Graph,
    replacements: Replacements,
    *,
    inputs: Sequence[Value] | None = None,
    outputs: Sequence[Value] | None = None,
    notes: Iterable[str] = (),
) -> Graph:
    """A copy of `graph` with some values or nodes replaced, and without the nodes that this leaves unused.

    Untouched nodes keep their index. A new node that takes over from a removed one gets that one's index,
    and other new nodes get indices above the highest. `Node.stands_for` lists what each replaces.
    An output that is replaced keeps its name, unless what replaces it is an input or another output.

    Args:
        graph: The graph to start from, which stays as it is.
        replacements: Either, for a value, the value that its readers are to read instead: one of the
            graph's, or one built from those that are known by then (the replaced value included).
            Or, for a node, the nodes that run in its place.
        inputs: The new graph's inputs, if they change.
        outputs: The new graph's outputs, if they change other than by `replacements`.
        notes: What the user should know about the new graph.

    Returns:
        A graph with an origin of its own: it has no file's hash or bytes.
    """
    draft = _Draft(graph, replacements)
    results = tuple(map(draft.current, graph.outputs if outputs is None else outputs))
    given = graph.inputs if inputs is None else tuple(inputs)
    # An input that takes over from hidden state exposes it, and the caller carries it from then on.
    hidden = [replace(s, after=draft.current(s.after)) for s in graph.hidden_state if s.before not in given]
    kept = (*results, *(state.after for state in hidden))
    changed = Graph(
        given,
        results,
        tuple(_numbered(graph, _needed(graph, draft.entries, kept))),
        replace(graph.origin.derived(), notes=tuple(notes)),
        tuple(hidden),
    )
    changed = with_output_names(changed, graph.outputs) if outputs is None else changed
    return with_pairs_of(graph, changed)


def with_pairs_of(original: Graph, graph: Graph) -> Graph:
    """`graph` with those of the original's paired inputs and outputs that it still has."""
    paired, lost = [], []
    for state in (state for state in original.state if state not in original.hidden_state):
        before = _successor(state.before, original.inputs, graph.inputs)
        after = _successor(state.after, original.outputs, graph.outputs)
        if before and after and can_carry(before, after):
            paired.append(State.from_zero(state.name, before, after))
        else:
            lost.append(f"Input {state.before.name!r} no longer takes output {state.after.name!r} as state.")
    if not paired and not lost:
        return graph
    origin = replace(graph.origin, notes=(*graph.origin.notes, *lost))
    return replace(graph, state=(*graph.hidden_state, *paired), origin=origin)


def _successor(value: Value, old: Sequence[Value], new: Sequence[Value]) -> Value | None:
    """The only one with its name, or else the one in its place if there are as many as before."""
    named = {other for other in new if other is value or (value.name and other.name == value.name)}
    return named.pop() if len(named) == 1 else new[old.index(value)] if len(old) == len(new) else None


def with_output_names(graph: Graph, before: Sequence[Value]) -> Graph:
    """The graph with each output that it computes named after the value in that place of `before`."""
    pairs = list(zip(before, graph.outputs, strict=True))
    settled = {new for old, new in pairs if new.name == old.name or new.is_constant}
    names = {new: old.name for old, new in pairs if old.name and new in graph.producer and new not in settled}
    if not names:
        return graph
    draft = _Draft(graph, {}, names)
    nodes = tuple(_numbered(graph, draft.entries))
    state = tuple(replace(state, after=draft.current(state.after)) for state in graph.state)
    return replace(graph, outputs=tuple(map(draft.current, graph.outputs)), nodes=nodes, state=state)


def with_indices(graph: Graph) -> Graph:
    """The graph with a free index for each node that has none of its own, such as the call of a region."""
    if len(graph.by_index) == len(graph.nodes):
        return graph
    free, taken = _free_indices(graph), set[int | None]()
    nodes = []
    for node in graph.nodes:
        nodes.append(replace(node, index=next(free)) if node.index is None or node.index in taken else node)
        taken.add(node.index)
    return replace(graph, nodes=tuple(nodes))


@dataclass(frozen=True)
class _Entry:
    """A node of the new graph, before it is numbered."""

    node: Node
    old: Node | None
    """The node of the old graph that it is, or that it was put in for. None for one at an input."""
    is_new: bool
    is_last: bool = True
    """Whether it is the last of the nodes that were put in for `old`."""


class _Draft:
    """The new nodes in running order.

    A value is defined by one node for good, so every node at or after a change gets new output values.
    """

    def __init__(
        self, graph: Graph, replacements: Mapping[Any, Any], renamed: Mapping[Value, str] | None = None
    ) -> None:
        self._replacements = replacements
        self._names = dict(renamed or {})
        self._known = {*graph.step.inputs, *graph.producer}
        self._current: dict[Value, Value] = {}
        self.entries: list[_Entry] = []
        self._replace_values((*graph.step.inputs, *graph.constants), None)
        for node in graph.nodes:
            if node in replacements:
                self._add_new(replacements[node], node)
            else:
                self.entries.append(_Entry(self._rewired(node, is_new=False), node, is_new=False))
            self._replace_values(node.outputs, node)

    def current(self, value: Value) -> Value:
        return self._current.get(value, value)

    def _replace_values(self, values: Sequence[Value], producer: Node | None) -> None:
        pairs = [(old, self._replacements[old]) for old in values if old in self._replacements]
        if not pairs:
            return
        for old, new in pairs:
            if old.type != new.type:
                raise ModelError(f"{old!r} cannot be replaced by {new!r}, which has another type.")
        wanted = [new for _, new in pairs if not new.is_constant]
        nodes = [node for node in defining_nodes(wanted, self._known)[0] if not node.is_folded]
        self._names.update({new: old.name for old, new in pairs if not new.name and new not in self._known})
        self._add_new(nodes, producer)
        self._known.update(value for node in nodes for value in node.outputs)
        self._current.update({old: self.current(new) for old, new in pairs})

    def _add_new(self, nodes: Sequence[Node], old: Node | None) -> None:
        for node in nodes:
            self.entries.append(_Entry(self._rewired(node, is_new=True), old, True, node is nodes[-1]))

    def _rewired(self, node: Node, is_new: bool) -> Node:
        inputs = tuple(value and self.current(value) for value in node.inputs)
        if not is_new and inputs == node.inputs and self._names.keys().isdisjoint(node.outputs):
            return node
        if node.is_folded and any(x.data is not self.current(x).data for x in node.operands):
            raise ModelError(f"{node} is folded, so replace its result and not the constants that it reads.")
        outputs = tuple(replace(y, name=self._names.get(y, y.name)) for y in node.outputs)
        self._current.update(zip(node.outputs, outputs, strict=True))
        return replace(node, inputs=inputs, outputs=outputs)


def _needed(graph: Graph, entries: Sequence[_Entry], outputs: Sequence[Value]) -> list[_Entry]:
    """Without what nothing reads any more. A node that nothing read before is the user's own, and stays."""
    read_before, read = {*graph.consumers, *graph.step.outputs}, set(outputs)
    needed = []
    for entry in reversed(entries):
        was_unread = entry.old is not None and entry.is_last and read_before.isdisjoint(entry.old.outputs)
        if was_unread or not read.isdisjoint(entry.node.outputs):
            needed.append(entry)
            read.update(entry.node.operands)
    return needed[::-1]


def _numbered(graph: Graph, entries: Sequence[_Entry]) -> Iterator[Node]:
    kept = {entry.old for entry in entries if not entry.is_new}
    taken = {node.index for node in kept if node}
    # A pass may say itself which new node carries an index on, by leaving the index on it.
    claimed = {entry.node.index for entry in entries if entry.is_new}
    survivors = kept | {node for index, node in graph.by_index.items() if index in claimed}
    free = _free_indices(graph)
    for entry in entries:
        node, old = entry.node, entry.old
        if entry.is_new:
            index = node.index
            if index is None and old and entry.is_last and old.index not in claimed:
                index = old.index
            if index is None or index in taken:
                index = next(free)
            taken.add(index)
            node = replace(node, index=index, stands_for=node.stands_for or _replaced(graph, old, survivors))
        yield node if node is old else node.defining()


def _replaced(graph: Graph, last: Node | None, kept: set[Node | None]) -> tuple[int, ...]:
    """The indices of `last`, and of the removed nodes that led to it."""
    found, pending = set[Node](), [last] if last else []
    while pending:
        found.add(node := pending.pop())
        before = {graph.producer[value] for value in node.operands if value in graph.producer}
        pending += before - kept - found
    return tuple(sorted({index for node in found for index in node.source_indices}))


def _free_indices(graph: Graph) -> Iterator[int]:
    used = (
        index for node in all_nodes(graph) for index in (node.index, *node.stands_for) if index is not None
    )
    return itertools.count(max(used, default=-1) + 1)
