"""Turns the `inputs` argument (a dataset, a path, arrays or None) into samples for a graph."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from offloadlab.datasets import Dataset, Samples
from offloadlab.datasets.binding import bind_inputs
from offloadlab.datasets.random_inputs import PATTERNS, patterned_inputs, random_inputs
from offloadlab.datasets.sources import Record, Source
from offloadlab.ir import Array, Graph, Value

FIRST_GENERATED = "random (seed 0)"


def as_dataset(values: Sequence[Value], data: Any) -> Dataset:
    """Wraps data in a Dataset, unless it is one. A list with one array for each value goes by position."""
    by_position = isinstance(data, list | tuple) and len(data) == len(values)
    if by_position and all(hasattr(item, "shape") for item in data):
        return Dataset(dict(enumerate(data)))
    return data if isinstance(data, Dataset) else Dataset(data)


def samples_for(graph: Graph, inputs: Any) -> Samples:
    """A dataset or its path gives many samples. Arrays are one sample, and None is a random one."""
    if isinstance(inputs, Dataset | str | os.PathLike):
        return as_dataset(graph.inputs, inputs).samples(graph)
    if inputs is None:
        return random_dataset(graph, 1).samples(graph)
    return Dataset([dict(enumerate(bind_inputs(graph, inputs)))]).samples(graph)


def generated_samples(graph: Graph) -> Iterator[tuple[str, list[Array]]]:
    """The random sample, then one of each pattern, with their names. Each is made when it is asked for."""
    yield FIRST_GENERATED, random_inputs(graph)
    for name in PATTERNS:
        yield name, patterned_inputs(graph, name)


def random_dataset(graph: Graph, size: int) -> Dataset:
    def records() -> Iterator[Record]:
        return (dict(enumerate(random_inputs(graph, seed))) for seed in range(size))

    return Dataset(Source(FIRST_GENERATED if size == 1 else f"random (seeds 0 to {size - 1})", size, records))
