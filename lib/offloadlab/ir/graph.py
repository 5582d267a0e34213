"""A graph is nodes in running order. Graphs share nodes and values, so a part of one is a cheap view."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from offloadlab.base.cache import Caching
from offloadlab.base.display import Displayable
from offloadlab.base.docstrings import public
from offloadlab.base.errors import ModelError
from offloadlab.ir.node import Array, Node, Value, own_fields
from offloadlab.ir.state import State
from offloadlab.ir.text import to_text


@public
@dataclass(frozen=True, eq=False)
class Origin:
    """Where a graph came from.

    Attributes:
        format: "tflite", "onnx", or "built" for a graph from `ol.graph`.
        name: The file's name, without its folder.
        sha256: The file's hash. None for a graph that was built or rewritten.
        notes: What the user should know about loading it, such as a dynamic axis that was set to 1.
        signature: Which of the file's signatures the graph is. None unless the file has several.
    """

    format: str = "built"
    name: str = ""
    sha256: str | None = None
    data: bytes | None = field(default=None, repr=False)
    """The file's bytes, kept only while the graph is exactly that file: no part, no bound axis changed."""
    notes: tuple[str, ...] = ()
    encoding: Any = field(default=None, repr=False)
    """What that format's writer needs beyond the nodes, such as opsets or metadata."""
    channels_moved: tuple[str, ...] = ()
    """The names of the inputs whose channels came first until the model was converted."""
    converted_from: str = ""
    """The name of the file whose operators' indices and types the nodes have, if it has another format."""
    signature: str | None = None

    def derived(self) -> Origin:
        """For a part or a rewrite of the graph, which is no longer the file."""
        return replace(self, sha256=None, data=None, notes=())


@public
@dataclass(frozen=True, eq=False, repr=False)
class Graph(Displayable, Caching):
    """A model, from `ol.load` or `ol.graph`. It never changes; `print` lists its operators.

    Attributes:
        inputs: The values that a run is given, in order.
        outputs: The values that a run returns. They may repeat, or be inputs or constants.
        nodes: The operators, in execution order. Each has the `index` that it has in the user's file.
        by_index: The same operators, as a mapping from that index.
        origin: Where it came from: the file's `name`, `format` and `sha256`, and `notes` on loading it.
    """

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    origin: Origin = field(default_factory=Origin)
    state: tuple[State, ...] = ()
    """What one run leaves for the next."""

    def __post_init__(self) -> None:
        known = set(self.inputs)
        if len(known) < len(self.inputs):
            raise ModelError("The graph lists one tensor as an input twice.")
        known.update(state.before for state in self.state)
        for node in self.nodes:
            for value in node.inputs:
                if value is not None and value not in known and not value.is_constant:
                    raise ModelError(f"Nothing gives {value!r} before {node} reads it.")
            for value in node.outputs:
                if value in known:
                    raise ModelError(f"{value!r} is given twice, the second time by {node}.")
                known.add(value)
        for value in (*self.outputs, *(state.after for state in self.state)):
            if value not in known and not value.is_constant:
                raise ModelError(f"Nothing gives the graph's output {value!r}.")

    def __getstate__(self) -> dict[str, Any]:
        # Nodes go first and in order, so that each finds what it reads already sent.
        return {"nodes": self.nodes} | own_fields(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for value, node in self.producer.items():
            if value.made_by is None:
                object.__setattr__(value, "made_by", node)

    @cached_property
    def producer(self) -> Mapping[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    @cached_property
    def consumers(self) -> Mapping[Value, Sequence[Node]]:
        """The nodes that read each value, each once. A value that none reads has no entry."""
        readers: dict[Value, list[Node]] = {}
        for node in self.nodes:
            for value in dict.fromkeys(node.operands):
                readers.setdefault(value, []).append(node)
        return readers

    def only_reader(self, value: Value) -> Node | None:
        """The node that reads the value, if no other does and the graph does not return it."""
        readers = self.consumers.get(value, ())
        return readers[0] if len(readers) == 1 and value not in self.step.outputs else None

    @cached_property
    def running(self) -> tuple[Node, ...]:
        """The nodes that are not folded."""
        return tuple(node for node in self.nodes if not node.is_folded)

    @cached_property
    def position(self) -> Mapping[Node, int]:
        return {node: position for position, node in enumerate(self.nodes)}

    @cached_property
    def by_index(self) -> Mapping[int, Node]:
        return {node.index: node for node in self.nodes if node.index is not None}

    @cached_property
    def hidden_state(self) -> tuple[State, ...]:
        """The state that is not among the inputs and outputs, since the runtime keeps it."""
        return tuple(state for state in self.state if state.before not in self.inputs)

    @property
    def initial(self) -> dict[Value, Array]:
        """The hidden state of the first frame."""
        return {state.before: state.initial for state in self.hidden_state}

    @property
    def step(self) -> Graph:
        """One frame as a pure function: the hidden state follows the inputs, and follows the outputs."""
        return self._with_state_exposed if self.hidden_state else self

    @cached_property
    def _with_state_exposed(self) -> Graph:
        return replace(
            self,
            inputs=(*self.inputs, *(state.before for state in self.hidden_state)),
            outputs=(*self.outputs, *(state.after for state in self.hidden_state)),
            origin=self.origin.derived(),
        )

    @cached_property
    def constants(self) -> tuple[Value, ...]:
        """The stored constants, without those that folded nodes give."""
        used = dict.fromkeys([*self.consumers, *self.outputs])
        return tuple(value for value in used if value.is_constant and value not in self.producer)

    @property
    def unread(self) -> tuple[Value, ...]:
        """The non-constant results that no node reads and the graph does not return."""
        read = {*self.consumers, *self.step.outputs}
        return tuple(value for value in self.producer if value not in read and not value.is_constant)

    def part(self, nodes: Iterable[Node], outputs: Sequence[Value] | None = None) -> Graph:
        """Those nodes as a graph of their own, with the folded nodes that give their constants.

        By default its outputs are the values that the rest of this graph needs. It has no state: what it
        reads of that is among its inputs.
        """
        chosen = set(nodes)
        ordered = sorted(chosen | self.folded_ancestors(chosen), key=self.position.__getitem__)
        given = {value for node in ordered for value in node.outputs}
        if outputs is None:
            outputs = self._needed_outside(ordered, chosen)
        read = [*(value for node in ordered for value in node.operands), *outputs]
        inputs = dict.fromkeys(value for value in read if value not in given and not value.is_constant)
        return Graph(tuple(inputs), tuple(outputs), tuple(ordered), self.origin.derived())

    def _needed_outside(self, ordered: Sequence[Node], chosen: set[Node]) -> list[Value]:
        returned = set(self.step.outputs)
        return [
            value
            for node in ordered
            if node in chosen
            for value in node.outputs
            if value in returned or any(reader not in chosen for reader in self.consumers.get(value, ()))
        ]

    def folded_ancestors(self, nodes: Iterable[Node]) -> set[Node]:
        """The constant-folded nodes that produce those nodes' constants. A subgraph includes them."""
        found: set[Node] = set()
        pending = list(nodes)
        while pending:
            for value in pending.pop().operands:
                producer = self.producer.get(value) if value.is_constant else None
                # A node that reads only the shape of a non-constant tensor is left out; its result is kept.
                if producer and producer not in found and all(x.is_constant for x in producer.operands):
                    found.add(producer)
                    pending.append(producer)
        return found

    def __str__(self) -> str:
        return to_text(self.step.inputs, self.step.outputs, self.nodes)

    def __repr__(self) -> str:
        name = f" {self.origin.name!r}" if self.origin.name else ""
        return f"<graph{name}: {len(self.nodes)} operators, {len(self.inputs)} in, {len(self.outputs)} out>"


def collect(outputs: Sequence[Value], inputs: Sequence[Value] | None = None) -> Graph:
    """The graph that computes `outputs`, with inputs and operators numbered in the order they were made."""
    nodes, free = defining_nodes(outputs, set(inputs or ()))
    if inputs is not None and free:
        raise ModelError(f"The outputs depend on {free[0]!r}, which is not among the inputs given.")
    numbered = tuple(replace(node, index=index, stands_for=()) for index, node in enumerate(nodes))
    return Graph(tuple(free if inputs is None else inputs), tuple(outputs), numbered)


def defining_nodes(values: Iterable[Value], known: Container[Value]) -> tuple[list[Node], list[Value]]:
    """The nodes that compute `values` from the `known` ones, and the other inputs that they need.

    Both are in the order in which they were made.
    """
    seen: set[Value] = set()
    free: list[Value] = []
    nodes: set[Node] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if value in seen or value in known:
            continue
        seen.add(value)
        if value.made_by is not None:
            nodes.add(value.made_by)
            pending.extend(value.made_by.operands)
        elif not value.is_constant:
            free.append(value)
    ordered = topological(sorted(nodes, key=lambda node: node.output.serial))
    return ordered, sorted(free, key=lambda value: value.serial)


def topological(nodes: Sequence[Node]) -> list[Node]:
    """The nodes in an order that can run, as close to the given one as possible."""
    producer = {value: position for position, node in enumerate(nodes) for value in node.outputs}
    order = running_order([[producer[value] for value in node.inputs if value in producer] for node in nodes])
    if len(order) < len(nodes):
        stuck = nodes[min(set(range(len(nodes))) - set(order))]
        raise ModelError(f"The graph has a cycle, so {stuck} can never run. Export the model again.")
    return [nodes[position] for position in order]


def running_order(predecessors: Sequence[Collection[int]]) -> list[int]:
    """Each vertex after its predecessors, lowest number first. Those in or behind a cycle are left out."""
    waiting = [len(sources) for sources in predecessors]
    readers: list[list[int]] = [[] for _ in predecessors]
    for vertex, sources in enumerate(predecessors):
        for source in sources:
            readers[source].append(vertex)
    ready = [vertex for vertex, missing in enumerate(waiting) if not missing]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for reader in readers[order[-1]]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    return order
