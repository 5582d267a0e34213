"""The samples that a comparison runs, whatever the caller passed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from offloadlab import reference
from offloadlab.analysis.random_inputs import random_inputs
from offloadlab.ir import Array, Graph


@dataclass(frozen=True)
class Feed:
    source: str
    """Where the samples came from, in words."""
    samples: Iterable[Sequence[Array]]


def feed_of(graph: Graph, inputs: Any) -> Feed:
    if inputs is None:
        return Feed("random (seed 0)", [random_inputs(graph)])
    return Feed("arrays given by the caller", [reference.bind_inputs(graph, inputs)])
