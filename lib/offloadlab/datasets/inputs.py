"""Turns the `inputs` argument (a dataset, a path, arrays or None) into samples for a graph."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from offloadlab.datasets import Dataset, Samples
from offloadlab.datasets.binding import bind_inputs
from offloadlab.datasets.random_inputs import PATTERNS, patterned_inputs, random_inputs
from offloadlab.datasets.sources import Record, Source, source_of
from offloadlab.ir import Array, Graph, Value

FIRST_GENERATED = "random (seed 0)"

# Together they outlast the buffers of usual streaming models, so that every slot of those is read.
_NOISE_FRAMES, _FRAMES_PER_PATTERN = 40, 4
_SEQUENCE_PATTERNS = ("small", "ramp", "smooth", "patches", "sparse", "faint")


def as_dataset(values: Sequence[Value], data: Any) -> Dataset:
    """Wraps data in a Dataset, unless it is one. A list with one array for each value goes by position."""
    by_position = isinstance(data, list | tuple) and len(data) == len(values)
    if by_position and all(hasattr(item, "shape") for item in data):
        return Dataset(dict(enumerate(data)))
    return data if isinstance(data, Dataset) else Dataset(data)


def samples_for(graph: Graph, inputs: Any) -> Samples:
    """A dataset or its path gives many samples. Arrays are one sample.

    None is a random sample or, for a model with state, a generated sequence.
    """
    if isinstance(inputs, Dataset | str | os.PathLike):
        return as_dataset(graph.inputs, inputs).samples(graph)
    if inputs is None:
        return (generated_sequence(graph) if graph.state else random_dataset(graph, 1)).samples(graph)
    return of_own_arrays([bind_inputs(graph, inputs)]).samples(graph)


def of_own_arrays(samples: Iterable[Sequence[Array]], sequence: bool = False) -> Dataset:
    """From samples that are exactly as the model takes them."""
    source = source_of([dict(enumerate(arrays)) for arrays in samples])
    return Dataset(replace(source, is_arranged=True), sequence=sequence)


def generated_samples(graph: Graph) -> Iterator[tuple[str, list[Array]]]:
    """The random sample, then one of each pattern, with their names. Each is made when it is asked for."""
    yield FIRST_GENERATED, random_inputs(graph)
    for name in PATTERNS:
        yield name, patterned_inputs(graph, name)


def random_dataset(graph: Graph, size: int) -> Dataset:
    def records() -> Iterator[Record]:
        return (_record(graph, random_inputs(graph, seed)) for seed in range(size))

    description = FIRST_GENERATED if size == 1 else f"random (seeds 0 to {size - 1})"
    return Dataset(Source(description, size, records, is_arranged=True))


def generated_sequence(graph: Graph, seed: int = 0) -> Dataset:
    """Noise, then a few frames of each pattern, which also let the state decay."""

    def records() -> Iterator[Record]:
        for frame in range(_NOISE_FRAMES):
            yield _record(graph, random_inputs(graph, seed * _NOISE_FRAMES + frame))
        for name in _SEQUENCE_PATTERNS:
            yield from [_record(graph, patterned_inputs(graph, name))] * _FRAMES_PER_PATTERN

    size = _NOISE_FRAMES + _FRAMES_PER_PATTERN * len(_SEQUENCE_PATTERNS)
    source = Source(f"random (seed {seed}) and generated patterns", size, records, is_arranged=True)
    return Dataset(source, sequence=True)


def _record(graph: Graph, arrays: Sequence[Array]) -> Record:
    """Without the inputs that are state."""
    paired = {state.before for state in graph.state}
    return dict(enumerate(x for value, x in zip(graph.inputs, arrays, strict=True) if value not in paired))
