"""Calibration: the range of each tensor on real data, and the scale and zero point chosen for it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np

from offloadlab import reference
from offloadlab.base.errors import InputError
from offloadlab.base.progress import progress
from offloadlab.base.words import count, listing
from offloadlab.datasets import Samples
from offloadlab.ir import Array, Graph, Quant, Value
from offloadlab.ops import Trait, has
from offloadlab.ops.kernel_steps import MASK_MAGNITUDE
from offloadlab.passes.quantization import spec

_SMALLEST_SCALE = 1e-12


@dataclass(frozen=True)
class Range:
    """Always holds 0, which padding needs to be exact."""

    low: float = 0
    high: float = 0

    @staticmethod
    def of(data: Array) -> "Range":
        low, high = float(data.min(initial=0)), float(data.max(initial=0))
        if max(-low, high) < MASK_MAGNITUDE:
            return Range(low, high)
        return Range.of(data[np.abs(data) < MASK_MAGNITUDE])

    def __or__(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high))

    @property
    def quant(self) -> Quant:
        # Any scale serves a tensor that was always 0; a tiny one would overflow its readers' multipliers.
        scale = max((self.high - self.low or 1) / 255, _SMALLEST_SCALE)
        return Quant.of(scale, round(-128 - self.low / scale))


def calibrate(graph: Graph, samples: Samples) -> dict[Value, Range]:
    ranges: dict[Value, Range] = {}
    with progress(reference.prepare(graph).trace_many(samples), len(samples), "Calibrating") as traces:
        for sample, trace in enumerate(traces):
            for value, data in trace.items():
                if value.dtype != "float32" or value.is_constant:
                    continue
                if np.isnan(data).any() or (value in graph.inputs and np.isinf(data).any()):
                    raise InputError(
                        f"{value!r} holds NaN or Inf on sample {samples.name(sample) or sample}, so it has "
                        "no range to quantize. Check that sample, or leave it out."
                    )
                ranges[value] = ranges.get(value, Range()) | Range.of(data)
    return ranges


def stated_ranges(graph: Graph, ranges: Mapping[str, tuple[float, float]]) -> dict[Value, Range]:
    if not isinstance(ranges, Mapping):
        raise InputError(
            f"ranges is a dict from a tensor's name to (low, high), not {type(ranges).__name__}."
        )
    tensors, stated = spec.floats_of((*graph.inputs, *graph.producer)), {}
    for name, bounds in ranges.items():
        named = [value for value in tensors if value.name == name and not value.is_constant]
        if len(named) != 1:
            known = listing((repr(value.name) for value in tensors if value.name), most=8)
            raise InputError(
                f"{count(len(named), 'tensor')} of the int8 model would be called {name!r}. It has {known}."
            )
        try:
            low, high = map(float, bounds)
        except (TypeError, ValueError):
            low = high = 0
        if not -MASK_MAGNITUDE < low < high < MASK_MAGNITUDE:
            raise InputError(f"The range of {name!r} must be (low, high), with low < high; not {bounds!r}.")
        stated[named[0]] = Range(min(low, 0), max(high, 0))
    return stated


def choose_scales(
    graph: Graph, measured: Mapping[Value, Range], stated: Mapping[Value, Range]
) -> dict[Value, Quant]:
    """For each varying float32 tensor. A constant takes its scale where it is read."""
    scales: dict[Value, Quant] = {}
    for group in _sharing_a_scale(graph):
        by_hand = [stated[value] for value in group if value in stated]
        found = [measured[value] if value.data is None else Range.of(value.data) for value in group]
        producers = [graph.producer.get(value) for value in group]
        sources = [node for node in producers if not (node and has(node, Trait.KEEPS_SCALE))]
        prescribed = {node and spec.prescribed_scale(node) for node in sources}
        quant = prescribed.pop() if len(prescribed) == 1 and not by_hand else None
        quant = quant or reduce(or_, by_hand or found).quant
        scales |= {value: quant for value in group if not value.is_constant}
    return scales


def _sharing_a_scale(graph: Graph) -> Iterator[list[Value]]:
    seen: set[Value] = set()
    for first in spec.floats_of((*graph.inputs, *graph.producer)):
        if first in seen or first.is_constant:
            continue
        seen.add(first)
        group, visited = [first], set()
        for value in group:
            if value.is_constant:
                continue
            for node in (graph.producer.get(value), *graph.consumers.get(value, ())):
                if node and node not in visited and has(node, Trait.KEEPS_SCALE) and spec.has_int8_form(node):
                    visited.add(node)
                    fresh = [v for v in spec.floats_of((*node.operands, *node.outputs)) if v not in seen]
                    seen.update(v for v in fresh if not v.is_constant)
                    group += fresh
        yield group
