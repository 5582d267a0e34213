"""Loops and branches. Such a node is opaque to every pass, and holds its subgraphs in attribute `control`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from offloadlab.base.cache import cached
from offloadlab.ir.equality import structural_equal
from offloadlab.ir.graph import Graph
from offloadlab.ir.node import OPAQUE, Node, Value

CONTROL = "control"

Role = Literal["then", "else", "condition", "body"]


@dataclass(frozen=True, eq=False)
class Body:
    """A subgraph of a model. Its operators have the indices after the main graph's, in the file's order."""

    name: str
    """No other of the model's subgraphs has it."""
    graph: Graph
    captured: tuple[int, ...] = ()
    """Its last inputs are these inputs of the node, by position."""


@dataclass(frozen=True, eq=False, repr=False)
class Control:
    kind: Literal["if", "while", "loop", "scan"]
    """TFLite's WHILE has a subgraph for its condition. ONNX's Loop has a count, and a flag from its body."""
    bodies: Mapping[Role, Body]
    """A branch is left out if it is never taken, or has no meaning for the shapes that it would be given."""
    options: Mapping[str, Any] = field(default_factory=dict)

    def __eq__(self, other: object) -> bool:
        def outline(control: Control) -> object:
            return control.kind, control.options, {role: b.captured for role, b in control.bodies.items()}

        return (
            isinstance(other, Control)
            and outline(self) == outline(other)
            and all(
                structural_equal(body.graph, other.bodies[role].graph) for role, body in self.bodies.items()
            )
        )

    def __repr__(self) -> str:
        return f"[{', '.join(f'{role}: {body.name}' for role, body in self.bodies.items())}]"


def control_of(node: Node) -> Control | None:
    return node.attrs.get(CONTROL)


def is_unknown(node: Node) -> bool:
    """Whether it is opaque to the reference too."""
    return node.op == OPAQUE and CONTROL not in node.attrs


def bodies_of(node: Node) -> tuple[Body, ...]:
    control = control_of(node)
    return tuple(control.bodies.values()) if control else ()


@cached
def direct_bodies(graph: Graph) -> tuple[Body, ...]:
    """Those of the graph's own nodes, each once."""
    return tuple(dict.fromkeys(body for node in graph.nodes for body in bodies_of(node)))


@cached
def with_subgraphs(graph: Graph) -> tuple[Graph, ...]:
    """The graph, then those of its loops and branches at every depth, each once."""
    inner = (found for body in direct_bodies(graph) for found in with_subgraphs(body.graph))
    return (graph, *dict.fromkeys(inner))


def all_nodes(graph: Graph) -> Iterator[Node]:
    return (node for part in with_subgraphs(graph) for node in part.nodes)


def inner_nodes(node: Node) -> Iterator[Node]:
    """What the node may run, at every depth."""
    return (inner for body in bodies_of(node) for inner in all_nodes(body.graph))


@cached
def all_producers(graph: Graph) -> Mapping[Value, Node]:
    return {value: node for node in all_nodes(graph) for value in node.outputs}


@cached
def all_by_index(graph: Graph) -> Mapping[int, Node]:
    return {node.index: node for node in all_nodes(graph) if node.index is not None}
