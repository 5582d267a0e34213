"""What a fault of Vela is, and how its pattern is found in a graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterator
from typing import NamedTuple

from offloadlab.ir import Graph, Node

OnHost = Container[Node]


class Npus(NamedTuple):
    words: str
    prefixes: tuple[str, ...]
    """How the names of their targets start."""


def is_reshape(node: Node) -> bool:
    """A transpose that moves only axes of size 1 is a reshape to Vela."""
    if node.op != "transpose":
        return node.op == "reshape"
    moved = [axis for axis in node.attrs["axes"] if node.input(0).shape[axis] > 1]
    return moved == sorted(moved)


def is_dropped(node: Node) -> bool:
    """Whether it moves no data, so that Vela joins the operators on either side of it."""
    can_be_idle = node.op in ("pad", "tile", "resize") or node.label in ("STRIDED_SLICE", "SLICE")
    return is_reshape(node) or (can_be_idle and node.input(0).shape == node.output.shape)


class Step(NamedTuple):
    """One operator of a pattern."""

    operators: Collection[str] | None
    """By TFLite's names. None is any."""
    when: Callable[[Node, Graph], bool] | None = None
    on_host: bool = False

    def fits(self, node: Node, graph: Graph, on_host: OnHost) -> bool:
        named = self.operators is None or node.label in self.operators
        return named and (node in on_host) == self.on_host and (self.when is None or self.when(node, graph))


class Match(NamedTuple):
    fault: Fault
    nodes: tuple[Node, ...]
    """One for each step."""

    @property
    def avoidable(self) -> Node:
        """The operator to leave on the host, to break the pattern."""
        return [node for node, step in zip(self.nodes, self.fault.steps, strict=True) if not step.on_host][-1]


class Fault(NamedTuple):
    name: str
    """Short and stable, for programs."""
    npus: Npus
    outcome: str
    """What a check gives: "mismatch", "error", or "reference" for a mismatch in which Vela is right."""
    pattern: str
    effect: str
    """A sentence without its capital and its full stop."""
    steps: tuple[Step, ...]
    """Each reads the result of the one before."""
    looks_through: Callable[[Node], bool] = is_dropped
    """Which operators may lie between two steps."""
    symptom: str | None = None
    """Words of the simulator's error, where Vela gives a stream that cannot be executed."""

    def matches(self, graph: Graph, on_host: OnHost) -> Iterator[Match]:
        *earlier, last = self.steps
        chains: list[tuple[Node, ...]] = [(node,) for node in graph.nodes if last.fits(node, graph, on_host)]
        for step in reversed(earlier):
            chains = [
                (maker, *chain)
                for chain in chains
                for maker in _makers(chain[0], graph, self.looks_through)
                if step.fits(maker, graph, on_host)
            ]
        return (Match(self, chain) for chain in chains)


def _makers(node: Node, graph: Graph, looks_through: Callable[[Node], bool]) -> Iterator[Node]:
    pending, seen = list(node.operands), set()
    while pending:
        maker = graph.producer.get(pending.pop())
        if maker and maker not in seen:
            seen.add(maker)
            yield maker
            if looks_through(maker):
                pending += maker.operands
