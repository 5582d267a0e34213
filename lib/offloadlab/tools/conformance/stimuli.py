"""The samples that every generated case gets. They span each type's range."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from offloadlab.datasets import Dataset
from offloadlab.ir import Array, Graph, Value


def samples(graph: Graph, seed: int) -> list[list[Array]]:
    """Values from the whole range, from its two ends, the highest, the lowest, and some close to zero."""
    numbers = np.random.default_rng(seed)

    def levels(value: Value) -> list[Array]:
        spread = numbers.uniform(-1, 1, value.shape)
        ones = np.ones(value.shape)
        return [spread, np.sign(numbers.uniform(-1, 1, value.shape)), ones, -ones, spread / 16]

    return [
        list(sample)
        for sample in zip(*(map(partial(_stored, x), levels(x)) for x in graph.inputs), strict=True)
    ]


def _stored(value: Value, levels: Array) -> Array:
    if value.type.is_float:
        # Past 8, a chain of products or exponentials would leave the range of float16.
        return np.asarray(8 * levels, value.dtype)
    if not value.type.is_integer:
        return np.asarray(levels > 0)
    # A bias at the end of 32 bits would overflow the accumulator of a sound backend too.
    limits = np.iinfo(value.dtype if np.dtype(value.dtype).itemsize <= 2 else "int16")
    zero = np.clip(value.quant.zero_points[0] if value.quant else 0, limits.min, limits.max)
    stored = zero + levels * np.where(levels < 0, zero - limits.min, limits.max - zero)
    return np.asarray(np.rint(stored), value.dtype)


def dataset(arrays: Sequence[Sequence[Array]]) -> Dataset:
    return Dataset([dict(enumerate(sample)) for sample in arrays])
