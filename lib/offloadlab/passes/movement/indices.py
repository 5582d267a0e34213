"""The exact meaning of operators that only move data, found by pushing a tensor of indices through them."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

import numpy as np

from offloadlab.base.cache import cached
from offloadlab.base.errors import Error
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.ops import Trait, has, registry
from offloadlab.ops.arithmetic import TVM
from offloadlab.passes.edits import is_plain

ZERO = -1
"""In place of an index, where a pad has put the value that stands for zero."""


@dataclass(frozen=True, eq=False)
class Rearrangement:
    """A tensor whose every value is one of `source`'s: `source.ravel()[indices]`."""

    source: Value
    indices: Array
    nodes: tuple[Node, ...] = ()
    """The operators that make it today."""

    @property
    def is_reshape(self) -> bool:
        flat = self.indices.ravel()
        return flat.size == self.source.type.size and flat[0] == 0 and bool((np.diff(flat) == 1).all())


def numbered(value: Value) -> Array:
    return np.arange(value.type.size, dtype=np.int32).reshape(value.shape)


def moved_operands(node: Node) -> tuple[Value, ...]:
    """Those whose values it moves, as opposed to its indices."""
    return tuple(dict.fromkeys(node.operands)) if has(node, Trait.JOINS) else node.operands[:1]


def only_moves(node: Node) -> bool:
    """Whether it copies stored values to places that do not depend on the input."""
    if not is_plain(node) or node.attrs.get("activation", "none") != "none":
        return False
    if node.op == "pad" and node.attrs["mode"] == "constant":
        # Padding of an image is the business of the window that follows.
        widens_channels = not np.any(node.attrs["widths"][:-1])
        copies = widens_channels and node.attrs["value"] == node.output.type.zero_point
    else:
        joins = has(node, Trait.JOINS) and not has(node, Trait.ELEMENTWISE)
        copies = (
            joins or has(node, Trait.MOVES) or (node.op, node.attrs.get("method")) == ("resize", "nearest")
        )
    moved = moved_operands(node)
    storage = {(value.dtype, value.quant) for value in (*moved, *node.outputs)}
    quant = node.output.quant
    return (
        copies
        and len(storage) == 1
        and not (quant and quant.per_channel)
        and all(value.is_constant != (value in moved) for value in node.operands)
        and (node.op not in ("gather", "gather_nd", "gather_elements") or _has_valid_indices(node))
    )


def _has_valid_indices(node: Node) -> bool:
    try:
        return bool(_pushed(node))
    except Error:
        return False


@cached
def _pushed(node: Node) -> list[Array]:
    """For each result, the place of each of its values among the moved operands, laid end to end."""
    arrays, start = {}, 0
    for value in moved_operands(node):
        arrays[value], start = numbered(value) + start, start + value.type.size
    marking = replace(node, attrs={**node.attrs, "value": ZERO}) if node.op == "pad" else node
    results = registry.prepare(marking, TVM)(*(arrays.get(value, value.data) for value in node.operands))
    return [np.ravel(result) for result in (results if isinstance(results, list | tuple) else [results])]


def origins(graph: Graph, value: Value, moving: Container[Node]) -> Iterator[Rearrangement]:
    """The value as a rearrangement of each single tensor that it comes from, the nearest first.

    The search passes through the `moving` nodes only. Behind a concatenation there may be a single tensor
    again, as when the halves of a split are swapped.
    """
    # The sources so far, laid end to end. Each has its start, and the indices point into the whole row.
    starts, end = {value: 0}, value.type.size
    indices, nodes = np.arange(end), dict[Node, None]()
    while moved := [x for x in starts if graph.producer.get(x) in moving]:
        if len(starts) - len(moved) > 1:
            return
        latest = max(moved, key=lambda x: graph.position[graph.producer[x]])
        node, start = graph.producer[latest], starts.pop(latest)
        operands = moved_operands(node)
        for operand in operands:
            if operand not in starts:
                starts[operand], end = end, end + operand.type.size
        places = np.concatenate([*(starts[x] + np.arange(x.type.size) for x in operands), [ZERO]])
        within = (indices >= start) & (indices < start + latest.type.size)
        indices[within] = places[_pushed(node)[node.outputs.index(latest)][indices[within] - start]]
        nodes[node] = None
        starts = {x: at for x, at in starts.items() if ((indices >= at) & (indices < at + x.type.size)).any()}
        if len(starts) == 1:
            ((source, start),) = starts.items()
            relative = np.where(indices == ZERO, ZERO, indices - start).astype(np.int32)
            yield Rearrangement(source, relative.reshape(value.shape), tuple(reversed(nodes)))


def equals(value: Value, wanted: Rearrangement) -> bool:
    """Whether a new chain of operators that only move data is exactly that rearrangement."""
    known = {wanted.source: numbered(wanted.source).ravel()}

    def indices_of(x: Value) -> Array:
        if x not in known:
            node = x.made_by
            assert node is not None, "the chain starts at the source"
            places = np.concatenate([indices_of(operand) for operand in moved_operands(node)])
            known[x] = places[_pushed(node)[node.outputs.index(x)]]
        return known[x]

    return value.shape == wanted.indices.shape and np.array_equal(indices_of(value), wanted.indices.ravel())
