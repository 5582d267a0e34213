"""Seeded random inputs that a model can really take."""

from collections.abc import Sequence

import numpy as np

from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.ops import Trait, has

# Opaque operators that look up: the position of each input of indices, and of the table for it.
_LOOKUPS = {"EMBEDDING_LOOKUP": {0: 1}, "com.microsoft.EmbedLayerNormalization": {0: 2, 1: 4}}
_LOOKUPS["com.microsoft.GatherBlockQuantized"] = {1: 0}


def random_inputs(graph: Graph, seed: int = 0) -> list[Array]:
    rng = np.random.default_rng(seed)
    return [_draw(graph, value, rng) for value in graph.inputs]


def _draw(graph: Graph, value: Value, rng: np.random.Generator) -> Array:
    if value.type.is_float:
        return np.asarray(rng.uniform(-1, 1, value.shape)).astype(value.dtype)
    low, high = _integer_range(graph, value)
    dtype = value.dtype if value.type.is_integer else "uint8"
    return np.asarray(rng.integers(low, high, value.shape, dtype=dtype, endpoint=True)).astype(value.dtype)


def _integer_range(graph: Graph, value: Value) -> tuple[int, int]:
    if not value.type.is_integer:
        return 0, 1
    limits = np.iinfo(value.dtype)
    if ranges := _index_ranges(graph, value):
        lows, highs = zip(*ranges, strict=True)
        low = min(max(0, *lows), limits.max)
        return low, max(low, min(*highs, limits.max))
    if value.quant or limits.bits <= 16:
        return limits.min, limits.max
    # Wide integers are counts or masks. Their full range would only overflow.
    return (0, 1) if "mask" in value.name.lower() else (1, 100)


def _index_ranges(graph: Graph, indices: Value) -> list[tuple[int, int]]:
    """For every table that these values index, the lowest and highest value that stay within it."""
    ranges = []
    seen, pending = {indices}, [(indices, 0)]
    while pending:
        value, offset = pending.pop()
        for node in graph.consumers.get(value, ()):
            sizes = _indexed_sizes(node, value)
            ranges += [(-offset, size - 1 - offset) for size in sizes]
            if not sizes and not node.is_folded and (shift := _shift(node, value)) is not None:
                pending += [(result, offset + shift) for result in node.outputs if result not in seen]
                seen.update(node.outputs)
    return ranges


def _indexed_sizes(node: Node, value: Value) -> Sequence[int]:
    if node.op.startswith("gather") and node.inputs[1] is value:
        table = node.input(0).shape
        return table[: value.shape[-1]] if node.op == "gather_nd" else [table[node.attrs["axis"]]]
    pairs = _LOOKUPS.get(node.label, {}).items()
    tables = [node.optional_input(table) for place, table in pairs if node.optional_input(place) is value]
    return [table.shape[0] for table in tables if table and table.shape]


def _shift(node: Node, value: Value) -> int | None:
    """What the node adds to the value, if it does no more than that."""
    if has(node, Trait.MOVES, Trait.JOINS) or node.op in ("cast", "reinterpret"):
        return None if node.op == "where" and node.inputs[0] is value else 0
    if node.op not in ("add", "subtract") or not value.type.is_integer or value.quant:
        return None
    a, b = node.operands
    other = b if a is value else a if node.op == "add" else None
    if other is None or other.data is None or other.data.size != 1:
        return None
    return int(other.data.item()) * (1 if node.op == "add" else -1)
