"""The samples that a comparison runs, whatever the caller passed."""

import os
from typing import Any

from offloadlab import reference
from offloadlab.analysis.random_inputs import random_inputs
from offloadlab.formats.dataset import Dataset, Samples
from offloadlab.ir import Graph


def as_dataset(data: Any) -> Dataset:
    return data if isinstance(data, Dataset) else Dataset(data)


def feed_of(graph: Graph, inputs: Any) -> Samples:
    """A dataset or its path gives many samples. Arrays are one sample, and None is a random one."""
    if isinstance(inputs, Dataset | str | os.PathLike):
        return as_dataset(inputs).samples(graph)
    arrays = random_inputs(graph) if inputs is None else reference.bind_inputs(graph, inputs)
    samples = Dataset([dict(enumerate(arrays))]).samples(graph)
    if inputs is None:
        samples.source = "random (seed 0)"
    return samples
