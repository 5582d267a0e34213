"""Coverage: which offloaded operators were compared, and whether the inputs made them work."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from offloadlab.base.docstrings import public
from offloadlab.comparison.probes import Probe
from offloadlab.ir import Array, Graph, Node, Value

Status = Literal["compared", "not_exercised", "not_compared"]

_MOST_SATURATED = 0.9
"""A sample says nothing about an operator if more of its non-zero results than this are saturated."""
_SATURATED_END = 1 / 32
"""How much of the range, at each end, counts as saturated."""
_FLOAT_RANGES = {
    "sigmoid": (0, 1),
    "hard_sigmoid": (0, 1),
    "softmax": (0, 1),
    "relu_0_to_1": (0, 1),
    "relu6": (0, 6),
    "tanh": (-1, 1),
    "relu_n1_to_1": (-1, 1),
}
# Opaque operators that hand on their operand, or its shape, and compute nothing.
_RELABELLING = frozenset({"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Shape", "Constant"})


@public
@dataclass(frozen=True)
class Coverage:
    """How much of what went to the accelerator was checked. Each attribute is a tuple of operator indices.

    Attributes:
        compared: Those that were compared with something independent, and gave varied results.
        not_exercised: Those that were compared, but whose results were constant, saturated or not finite
            on every sample, and those in a subgraph that no sample ran. A fault in them could go unseen.
        not_compared: Those that compute something, and had no independent reference or could not be
            executed. So is a loop or branch whose subgraphs could not be read, if they may be offloaded.
    """

    compared: tuple[int, ...] = ()
    not_exercised: tuple[int, ...] = ()
    not_compared: tuple[int, ...] = ()


@dataclass(frozen=True)
class Spread:
    """The range of an operator's unsaturated, finite results, over any number of samples."""

    low: float = math.inf
    high: float = -math.inf
    tolerance: float = 0
    values: int = 0
    """How many values the result had, saturated ones included."""

    def __add__(self, other: Spread) -> Spread:
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Spread(low, high, max(self.tolerance, other.tolerance), self.values + other.values)

    @property
    def is_empty(self) -> bool:
        return self.low > self.high

    @property
    def is_varied(self) -> bool:
        """Whether no constant would pass for these results."""
        return self.high - self.low > 2 * self.tolerance

    @property
    def is_exercised(self) -> bool:
        """A single number cannot vary, so it is enough that zero would not pass for it."""
        if self.values == 1 and self.low == self.high:
            return abs(self.low) > self.tolerance
        return self.is_varied


def spread_of(result: Array, value: Value, graph: Graph, tolerance: float) -> Spread:
    """That of one sample. Quantized results are counted from their zero point."""
    if result.dtype.kind not in "biuf":
        return Spread()
    zero = value.quant.zero_points[0] if value.quant else 0
    live = np.isfinite(result)
    if ends := _range_of(value, graph):
        margin = (ends[1] - ends[0]) * _SATURATED_END
        # The end at which zero lies is where a ReLU or a softmax should put most of its results. After a
        # hard swish or a leaky ReLU, zero lies a few steps from it.
        for end in (end for end in ends if abs(end - zero) > margin):
            live &= (result < end - margin) | (result > end + margin)
    lost = result.size - np.count_nonzero(live)
    if lost == result.size or (lost and lost > _MOST_SATURATED * _non_zero(result, zero, tolerance)):
        return Spread(values=result.size)
    kept = result[live] if lost else result
    return Spread(float(kept.min()) - zero, float(kept.max()) - zero, tolerance, result.size)


def _non_zero(result: Array, zero: int, tolerance: float) -> int:
    """What is within the tolerance of zero does not count."""
    return result.size - int(np.count_nonzero((result >= zero - tolerance) & (result <= zero + tolerance)))


def _range_of(value: Value, graph: Graph) -> tuple[float, float] | None:
    """The ends at which the value saturates, if it has any."""
    if value.type.is_integer:
        limits = np.iinfo(value.dtype)
        return (limits.min, limits.max) if limits.bits <= 16 else None
    node = graph.producer[value]
    return _FLOAT_RANGES.get(node.op) or _FLOAT_RANGES.get(node.attrs.get("activation", ""))


def without_signal(graph: Graph, inputs: Sequence[Array]) -> set[Value]:
    """The inputs that hold no finite number, and all that is computed from them alone.

    A quantizer or a ReLU can turn NaN into numbers that look varied once a bias is added.
    """
    given = zip(graph.inputs, inputs, strict=True)
    void = {value for value, array in given if value.type.is_float and not np.isfinite(array).any()}
    for node in graph.nodes if void else ():
        if void.issuperset(node.varying):
            void.update(node.outputs)
    return void


def was_idle(probe: Probe, traced: Mapping[Value, Array], void: set[Value]) -> bool:
    """Whether its operators were given nothing to work on. For zeros, a convolution only repeats its bias."""

    def is_blank(value: Value) -> bool:
        is_data = value.quant is not None or value.type.is_float
        zero = value.quant.zero_points[0] if value.quant else 0
        return value in void or (is_data and not (traced[value] != zero).any())

    return bool(probe.graph.inputs) and all(map(is_blank, probe.graph.inputs))


def computes(node: Node) -> bool:
    return node.op != "reshape" and node.label not in _RELABELLING
