"""The scale and zero point of each tensor, given the range that it is to cover."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np

from offloadlab.base.errors import InputError
from offloadlab.base.words import count, listing
from offloadlab.ir import Array, Graph, Node, Quant, Value
from offloadlab.ops.kernel_steps import MASK_MAGNITUDE
from offloadlab.ops.lstm import HIDDEN
from offloadlab.passes.quantization import spec, stateful

_SMALLEST_SCALE = 1e-12
MASK = -1e4
"""What stands for the minus infinity of a mask: far below any logit, but within a scale's reach."""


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

    @staticmethod
    def of_constant(data: Array) -> "Range":
        """A constant that is nothing but a mask needs a range that holds one."""
        found = Range.of(data)
        return Range(MASK) if found == Range() and data.min(initial=0) < 0 else found

    def quant(self, dtype: str) -> Quant:
        # Any scale serves a tensor that was always 0; a tiny one would overflow its readers' multipliers.
        if dtype == "int16":
            return Quant.of(max((max(-self.low, self.high) or 1) / 32767, _SMALLEST_SCALE))
        scale = max((self.high - self.low or 1) / 255, _SMALLEST_SCALE)
        return Quant.of(scale, round(-128 - self.low / scale))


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
            raise InputError(f"{count(len(named), 'tensor')} would be called {name!r}. It has {known}.")
        try:
            low, high = map(float, bounds)
        except (TypeError, ValueError):
            low = high = 0
        if not -MASK_MAGNITUDE < low < high < MASK_MAGNITUDE:
            raise InputError(f"The range of {name!r} must be (low, high), with low < high; not {bounds!r}.")
        stated[named[0]] = Range(min(low, 0), max(high, 0))
    return stated


def choose_scales(
    graph: Graph, measured: Mapping[Value, Range], stated: Mapping[Value, Range], dtype: str
) -> dict[Value, Quant]:
    """For each varying float32 tensor. A constant takes its scale where it is read."""
    scales: dict[Value, Quant] = {}
    carried, cells = {state.before for state in graph.state}, stateful.cell_ends(graph, dtype)
    in_floats = stateful.kept_in_floats(graph, dtype)
    for group in _sharing_a_scale(graph, dtype):
        if not in_floats.isdisjoint(group):
            continue
        by_hand = [stated[value] for value in group if value in stated]
        found = [measured[value] if value.data is None else Range.of(value.data) for value in group]
        producers = [graph.producer.get(value) for value in group if value not in carried]
        sources = [node for node in producers if not (node and spec.keeps_scale(node))]
        prescribed = {node and spec.prescribed_scale(node, dtype) for node in sources}
        quant = prescribed.pop() if len(prescribed) == 1 and not by_hand else None
        span = reduce(or_, by_hand or found)
        if group[0] in cells:
            quant = stateful.cell_scale(cells[group[0]], max(-span.low, span.high))
        quant = quant or span.quant(dtype)
        scales |= {value: quant for value in group if not value.is_constant}
    return scales


def _sharing_a_scale(graph: Graph, dtype: str) -> Iterator[list[Value]]:
    def shares(node: Node) -> bool:
        return spec.keeps_scale(node) and spec.has_integer_form(node, dtype)

    seen: set[Value] = set()
    ties = _tied_by_state(graph, dtype)
    for first in spec.floats_of((*graph.step.inputs, *graph.producer)):
        if first in seen or first.is_constant:
            continue
        seen.add(first)
        group, visited = [first], set()
        for value in group:
            if value.is_constant:
                continue
            fresh = [tied for tied in ties.get(value, ()) if tied not in seen]
            seen.update(fresh)
            group += fresh
            for node in (graph.producer.get(value), *graph.consumers.get(value, ())):
                if node and node not in visited and shares(node):
                    visited.add(node)
                    fresh = [v for v in spec.floats_of((*node.operands, *node.outputs)) if v not in seen]
                    seen.update(v for v in fresh if not v.is_constant)
                    group += fresh
        yield group


def _tied_by_state(graph: Graph, dtype: str) -> dict[Value, list[Value]]:
    """Both ends of a state have one scale, so that a plain copy carries it. An LSTM's result is its state."""
    pairs = [(state.before, state.after) for state in graph.state]
    for node in graph.nodes:
        if node.op == "lstm" and spec.has_integer_form(node, dtype):
            pairs.append((node.input(HIDDEN), node.output))
    ties: dict[Value, list[Value]] = {}
    for one, other in pairs:
        if one.dtype == other.dtype == "float32" and not other.is_constant:
            ties.setdefault(one, []).append(other)
            ties.setdefault(other, []).append(one)
    return ties
