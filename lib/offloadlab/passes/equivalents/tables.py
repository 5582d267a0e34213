"""Elementwise arithmetic between 8-bit tensors is a table. Any integer operator with that table equals it.

A table has 256 entries, or 65,536 for two operands, so every one is tried.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np

from offloadlab import ops
from offloadlab.base.errors import ModelError, UnsupportedError
from offloadlab.base.words import listing
from offloadlab.ir import Array, Graph, Node, TensorType, Value
from offloadlab.ir.graph import defining_nodes
from offloadlab.ops import Trait, has, registry
from offloadlab.ops.arithmetic import Arithmetic, named
from offloadlab.passes.edits import Edit, effort, is_plain, nodes_behind, rebuilt, requantized
from offloadlab.passes.equivalents.lines import as_convolution, results
from offloadlab.passes.movement.indices import moved_operands, only_moves

_PROOF = "every value that its 8-bit operands can have was tried, and gives the same result"
_CURVES = ("relu", "relu6", "abs", "hard_swish", "sigmoid", "tanh", "exp", "log", "rsqrt", "sqrt")
_MOST_CHANNELS = 4096
_MOST_FORMS = 4


def _is_stored(value: Value) -> bool:
    return value.dtype in ("int8", "uint8") and not (value.quant and value.quant.per_channel)


def _selects(node: Node) -> bool:
    """Whether it gives the same before and after any conversion that keeps the order of values."""
    return only_moves(node) or (node.op == "max_pool2d" and node.attrs["activation"] == "none")


def integer_forms(graph: Graph, last: Node, arithmetics: Sequence[str]) -> Iterator[Edit]:
    """The operators that lead from 8-bit tensors to `last`'s 8-bit result, as integer operators.

    Each form has their table under every one of those arithmetics.
    """
    if not (
        is_plain(last) and has(last, Trait.ELEMENTWISE) and _is_stored(last.output) and last.output.quant
    ):
        return
    for choice in range(_MOST_FORMS):
        island = _Island(graph, [named(name) for name in arithmetics], choice, {last: None})
        value = island.quantized(last.input(0), last) if last.op == "quantize" else island.matched(last)
        if value is None:
            return
        nodes = tuple(sorted(island.nodes, key=graph.position.__getitem__))
        yield Edit(nodes, {last.output: value}, _in_words(nodes_behind(graph, [value])), _PROOF)


def _in_words(nodes: Sequence[Node]) -> str:
    scaling = [node for node in nodes if node.input(0).quant is None]
    kinds = dict.fromkeys(node.op for node in nodes if node.op != "reshape" and node not in scaling)
    words = f"{listing(kinds)} on integers" if kinds else "the integers as they are"
    return words + ", behind an operator that only gives the bytes a scale" * bool(scaling)


@dataclass
class _Island:
    graph: Graph
    arithmetics: Sequence[Arithmetic]
    choice: int
    """Which of the operators that have a table to take."""
    nodes: dict[Node, None] = field(default_factory=dict)
    """The graph's, as they are met."""

    def quantized(self, value: Value, quantize: Node) -> Value | None:
        """What `quantize` would make of these floats. It goes ahead of operators that only select values."""
        node, stored = self.graph.producer.get(value), replace(quantize.output.type, shape=value.shape)
        if node is None or not is_plain(node) or not _selects(node):
            return self.matched(rebuilt(quantize, (value,), [stored]))
        self.nodes[node] = None
        operands = {x: self.quantized(x, quantize) for x in moved_operands(node)}
        return _on_integers(node, operands, value)

    def _dequantized(self, value: Value) -> Value | None:
        """The 8-bit tensor that the value is a plain dequantize of, with what has selected values since."""
        node = self.graph.producer.get(value)
        if node is None or not is_plain(node) or not (node.op == "dequantize" or _selects(node)):
            return None
        self.nodes[node] = None
        if node.op == "dequantize":
            return node.input(0) if _is_stored(node.input(0)) else None
        return _on_integers(node, {x: self._dequantized(x) for x in moved_operands(node)}, value)

    def _steps_to(self, last: Node) -> tuple[list[Node], list[Value]] | None:
        """The elementwise nodes up to `last` in running order, and the 8-bit tensors that they start from."""
        steps, leaves, seen = list[Node](), list[Value](), set[Value]()

        def visit(node: Node) -> bool:
            for value in (x for x in node.operands if x not in seen):
                seen.add(value)
                maker = self.graph.producer.get(value)
                if value.is_constant:
                    if value.type.size > _MOST_CHANNELS:
                        return False
                elif _is_stored(value):
                    leaves.append(value)
                elif maker and is_plain(maker) and has(maker, Trait.ELEMENTWISE) and len(seen) < 64:
                    self.nodes[maker] = None
                    if not visit(maker):
                        return False
                elif stored := self._dequantized(value):
                    leaves.append(stored)
                    steps.append(Node("dequantize", (stored,), (value,)))
                else:
                    return False
            steps.append(node)
            return True

        return (steps, leaves) if visit(last) and 0 < len(leaves) <= 2 else None

    def matched(self, last: Node) -> Value | None:
        found = self._steps_to(last)
        if found is None:
            return None
        steps, leaves = found
        constants = [value for node in steps for value in node.operands if value.is_constant]
        if len(leaves) > 1 and any(value.type.size > 1 for value in constants):
            return None
        grid = _grid(leaves, last.output.type.rank)
        try:
            tables = [results(steps, grid, arithmetic) for arithmetic in self.arithmetics]
        except (UnsupportedError, ModelError):
            return None
        wanted = [table[last.output] for table in tables]

        def has_table(value: Value) -> bool:
            nodes = [node for node in defining_nodes([value], leaves)[0] if not node.is_folded]
            with suppress(UnsupportedError, ModelError):
                found = (results(nodes, grid, arithmetic)[value] for arithmetic in self.arithmetics)
                return all((mine == theirs).all() for mine, theirs in zip(found, wanted, strict=True))
            return False

        y, matches = last.output.type, []
        for operands in product(*map(_with_a_scale, leaves)):
            matches += [
                value for value in _candidates(steps, operands, y) if value.type == y and has_table(value)
            ]
            if len(leaves) == 1 and last.op == "quantize" and leaves[0].shape == y.shape:
                matches += as_convolution(operands[0], y, tables[0][last.input(0)], wanted, self.arithmetics)
        matches.sort(key=lambda value: effort(defining_nodes([value], leaves)[0]))
        return matches[min(self.choice, len(matches) - 1)] if matches else None


def _on_integers(node: Node, operands: Mapping[Value, Value | None], result: Value) -> Value | None:
    """That result of a node that selects values, given its data as integers of one type."""
    stored = [value for value in operands.values() if value]
    if len(stored) < len(operands) or len({(value.dtype, value.quant) for value in stored}) > 1:
        return None
    types = [replace(stored[0].type, shape=value.shape) for value in node.outputs]
    fill = {"value": stored[0].type.zero_point} if node.op == "pad" else {}
    inputs = [operands.get(value, value) if value else None for value in node.inputs]
    return rebuilt(node, inputs, types, **fill).outputs[node.outputs.index(result)]


def _grid(leaves: Sequence[Value], rank: int) -> dict[Value, Array]:
    """Every value of each leaf, along a new first axis of its own. Constants broadcast against the rest."""
    every = np.arange(256, dtype=np.uint8)
    return {
        leaf: np.sort(every.view(leaf.dtype)).reshape(-1, *[1] * (len(leaves) - 1 - place + rank))
        for place, leaf in enumerate(leaves)
    }


def _with_a_scale(x: Value) -> list[Value]:
    """Plain bytes are their own real values. Either operator that can say so moves nothing.

    A compiler may want a scale on both sides of the first, and a small runtime may lack the second.
    """
    if x.quant:
        return [x]
    scaled = ops.reinterpret(x, scale=1.0)
    in_place = {"axes": tuple(range(x.type.rank))}
    return [scaled, registry.make_node("transpose", (x,), in_place, [scaled.type]).output]


def _candidates(steps: Sequence[Node], leaves: Sequence[Value], y: TensorType) -> Iterator[Value]:
    """The island's own operators on integers, and the usual curves."""

    def made(op: str, operands: Sequence[Value], attrs: Mapping[str, Any]) -> Value:
        (own,) = registry.infer(op, operands, attrs)
        is_free = own.dtype == y.dtype and op not in ("sigmoid", "tanh")
        value = registry.make_node(
            op, operands, attrs, [replace(own, quant=y.quant) if is_free else own]
        ).output
        return requantized(value, y)

    x, other = leaves[0], leaves[-1]
    own = [node for node in steps if has(node, Trait.RESCALES)]
    if len(leaves) == 2:
        for node in (node for node in own if len(node.operands) == 2 and x.dtype == other.dtype):
            yield from (made(node.op, pair, node.attrs) for pair in ((x, other), (other, x)))
        return
    yield requantized(x, y)
    yield from (made(node.op, (x,), node.attrs) for node in own if len(node.operands) == 1)
    # Runtimes have few of these for uint8.
    curves = _CURVES if x.dtype == "int8" else _CURVES[:2]
    yield from (made(op, (x,), {}) for op in curves if op not in {node.op for node in own})
    yield made("multiply", (x, x), {"activation": "none"})
