"""Seeded random inputs that a model can really take."""

import numpy as np

from offloadlab.ir import Array, Graph, Value

# Operators that pass indices on unchanged.
_REARRANGING = frozenset(
    {"reshape", "squeeze", "expand_dims", "transpose", "cast", "slice", "strided_slice", "identity", "split"}
    | {"concatenate", "broadcast_to", "tile", "pack", "unpack"}
)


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
    if rows := _table_sizes(graph, value):
        return 0, min(max(min(rows) - 1, 0), limits.max)
    if value.quant or limits.bits <= 16:
        return limits.min, limits.max
    # Wide integers are counts or masks. Their full range would only overflow.
    return (0, 1) if "mask" in value.name.lower() else (1, 100)


def _table_sizes(graph: Graph, indices: Value) -> list[int]:
    """The length of every axis that these values index."""
    sizes = []
    seen, pending = {indices}, [indices]
    while pending:
        value = pending.pop()
        for node in graph.consumers.get(value, ()):
            if node.op.startswith("gather") and node.optional_input(1) is value:
                table = node.input(0).shape
                sizes += table[: value.shape[-1]] if node.op == "gather_nd" else [table[node.attrs["axis"]]]
            elif node.label == "EMBEDDING_LOOKUP" and node.inputs[0] is value:
                sizes.append(node.input(1).shape[0])
            elif node.op in _REARRANGING:
                fresh = set(node.outputs) - seen
                seen |= fresh
                pending += fresh
    return sizes
