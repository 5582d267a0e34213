"""Seeded inputs that a model can really take: random ones, and patterns for what noise leaves idle."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from offloadlab.datasets.conditions import branch_choices
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.ir.control import bodies_of, with_subgraphs
from offloadlab.ops import Trait, has

# Opaque operators that look up: the position of each input of indices, and of the table for it.
_LOOKUPS = {"EMBEDDING_LOOKUP": {0: 1}, "com.microsoft.EmbedLayerNormalization": {0: 2, 1: 4}}
_LOOKUPS["com.microsoft.GatherBlockQuantized"] = {1: 0}
# Opaque operators that write into their first input, at the indices in their second.
_SCATTERS = ("ScatterND", "ScatterElements", "Scatter")


Shape = tuple[int, ...]
Pattern = Callable[[Shape, np.random.Generator], Array]
"""Gives values from -1 to 1, which stand for the ends of an input's range."""


def _smooth(shape: Shape, rng: np.random.Generator) -> Array:
    """A few slow waves."""
    axes = np.ix_(*(np.linspace(0, 1, size) for size in shape))
    waves = np.zeros(shape)
    for cycles in (1, 2, 5):
        phase = rng.uniform() + sum(rng.uniform(-cycles, cycles) * axis for axis in axes)
        waves += np.sin(2 * np.pi * phase) / cycles
    return waves / max(np.abs(waves).max(initial=0), 1)


def _ramp(shape: Shape, rng: np.random.Generator) -> Array:
    # Inputs get different slopes, or else a difference of two would be 0 throughout.
    return np.linspace(-1, 1, math.prod(shape)).reshape(shape) * rng.uniform(0.8, 1)


def _patches(shape: Shape, rng: np.random.Generator) -> Array:
    """Flat areas with sharp edges, up to six along each axis."""
    counts = [min(size, 6) for size in shape]
    cells = (np.arange(size) * patches // size for size, patches in zip(shape, counts, strict=True))
    return np.asarray(rng.uniform(-1, 1, counts)[np.ix_(*cells)])


def _sparse(shape: Shape, rng: np.random.Generator) -> Array:
    values = np.zeros(math.prod(shape))
    places = rng.choice(values.size, math.ceil(values.size / 50), replace=False)
    values[places] = rng.uniform(-1, 1, places.size)
    return values.reshape(shape)


_PIXELS = "bright"
PATTERNS: Mapping[str, Pattern] = {
    "ramp": _ramp,
    "smooth": _smooth,
    "small": lambda shape, rng: rng.uniform(-1, 1, shape) / 16,
    "patches": _patches,
    "sparse": _sparse,
    _PIXELS: lambda shape, rng: np.abs(_smooth(shape, rng) + _patches(shape, rng)) / 2,
    "faint": lambda shape, rng: _sparse(shape, rng) / 64,
}
"""By name, in the order in which they are tried."""


def patterned_inputs(graph: Graph, name: str) -> list[Array]:
    rng = np.random.default_rng(1 + list(PATTERNS).index(name))
    return [_patterned(graph, value, name, rng) for value in graph.inputs]


def _patterned(graph: Graph, value: Value, name: str, rng: np.random.Generator) -> Array:
    if choices := branch_choices(graph, value):
        return choices[(1 + list(PATTERNS).index(name)) % len(choices)]
    levels = np.asarray(PATTERNS[name](value.shape, rng))
    if value.type.is_float and not _index_ranges(graph, value):
        # Nothing in a file says whether its float input takes -1 to 1 or pixels, so both are tried.
        return np.asarray(levels * (255 if name == _PIXELS and value.dtype != "float16" else 1), value.dtype)
    low, high = _integer_range(graph, value)
    zero = min(max(value.quant.zero_points[0] if value.quant else 0, low), high)
    # Where zero is at an end of the range, as for pixels, a pattern's negative half would all be clipped.
    if min(zero - low, high - zero) < (high - low) / 8:
        levels = (levels + 1) / 2 if name in ("ramp", "smooth", "patches") else np.abs(levels)
        levels = levels if high - zero > zero - low else -levels
    stored = zero + levels * np.where(levels < 0, zero - low, high - zero)
    return np.asarray(np.rint(stored).clip(low, high), value.dtype)


def random_inputs(graph: Graph, seed: int = 0) -> list[Array]:
    rng = np.random.default_rng(seed)
    return [_draw(graph, value, rng) for value in graph.inputs]


def _draw(graph: Graph, value: Value, rng: np.random.Generator) -> Array:
    if choices := branch_choices(graph, value):
        return choices[0]
    if value.type.is_float:
        return np.asarray(rng.uniform(-1, 1, value.shape)).astype(value.dtype)
    low, high = _integer_range(graph, value)
    dtype = value.dtype if value.type.is_integer else "uint8"
    return np.asarray(rng.integers(low, high, value.shape, dtype=dtype, endpoint=True)).astype(value.dtype)


def _integer_range(graph: Graph, value: Value) -> tuple[int, int]:
    if value.dtype in ("bool", "object") or value.dtype.startswith("complex"):
        return 0, 1
    # Keras gives an embedding its indices as floats.
    limits = np.iinfo(value.dtype if value.type.is_integer else "int32")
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
        for node in (node for part in with_subgraphs(graph) for node in part.consumers.get(value, ())):
            pending += [(inner, offset) for inner in _passed_on(node, value) if inner not in seen]
            seen.update(_passed_on(node, value))
            sizes = _indexed_sizes(node, value)
            ranges += [(-offset, size - 1 - offset) for size in sizes]
            if steps := _sequence_steps(node, value):
                ranges.append((steps - offset, steps - offset))
            if not sizes and not node.is_folded and (shift := _shift(node, value)) is not None:
                pending += [(result, offset + shift) for result in node.outputs if result not in seen]
                seen.update(node.outputs)
    return ranges


def _passed_on(node: Node, value: Value) -> Iterator[Value]:
    """What the value is called in the node's subgraphs."""
    for body in bodies_of(node):
        places = body.captured or range(len(node.inputs))
        pairs = zip(reversed(places), reversed(body.graph.inputs), strict=False)
        yield from (
            inner for place, inner in pairs if node.inputs[place] is value and inner.shape == value.shape
        )


def _indexed_sizes(node: Node, value: Value) -> Sequence[int]:
    if node.op.startswith("gather") and node.inputs[1] is value:
        table = node.input(0).shape
        return table[: value.shape[-1]] if node.op == "gather_nd" else [table[node.attrs["axis"]]]
    if node.label in _SCATTERS and node.optional_input(1) is value:
        table = node.input(0).shape
        return table[: value.shape[-1]] if node.label == "ScatterND" else table
    pairs = _LOOKUPS.get(node.label, {}).items()
    tables = [node.optional_input(table) for place, table in pairs if node.optional_input(place) is value]
    return [table.shape[0] for table in tables if table and table.shape]


def _sequence_steps(node: Node, value: Value) -> int | None:
    """If the value holds the sequence lengths of a recurrent layer, how many steps its data has."""
    is_lengths = node.label in ("LSTM", "GRU", "RNN") and node.optional_input(4) is value
    return node.input(0).shape[0] if is_lengths and value.dtype == "int32" else None


def _shift(node: Node, value: Value) -> int | None:
    """What the node adds to the value, if it does no more than that."""
    if has(node, Trait.SELECTS, Trait.JOINS) or node.op in ("cast", "reinterpret"):
        return None if node.op == "where" and node.inputs[0] is value else 0
    if node.op not in ("add", "subtract") or not value.type.is_integer or value.quant:
        return None
    a, b = node.operands
    other = b if a is value else a if node.op == "add" else None
    if other is None or other.data is None or other.data.size != 1:
        return None
    return int(other.data.item()) * (1 if node.op == "add" else -1)
