"""One tensor against its counterpart in the original, and what is wrong with it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Literal

from offloadlab.base.docstrings import public
from offloadlab.base.words import count, listing
from offloadlab.comparison.fidelity.layouts import Match
from offloadlab.comparison.stats import ErrorStats
from offloadlab.ir import Node, Value
from offloadlab.ops.quantization import real_range
from offloadlab.passes.quantization import spec
from offloadlab.passes.quantization.scales import Range

Fault = Literal["too narrow", "too wide", "weights", "outliers", "inner scales", "differs"]

# A well-scaled 8-bit tensor has about 35 dB, and each lost bit costs 6.
POOR_DB = 20
_CLIPPED_DB = 25
_WIDE_DB = 30
_FEW_STEPS = 40
_SAME_SCALE_DB = 30
_COMPARED_ATTRIBUTES = (
    "size",
    "strides",
    "padding",
    "dilation",
    "groups",
    "method",
    "coordinates",
    "alpha",
    "approximate",
)


@dataclass(frozen=True)
class Stretch:
    """What leads to a tensor from the matched ones before it, in both models."""

    nodes: tuple[Node, ...]
    original_nodes: tuple[Node, ...]
    has_weights: bool
    is_exact: bool
    """Whether both are in floats with weights that were not quantized, so that they must agree closely."""
    keeps_scale: bool
    """Whether the original has this tensor's scale too, so that what the scale costs is no fault here."""

    @property
    def differences(self) -> list[str]:
        """In the attributes of the operators that are of one kind."""
        padded = any(node.op == "pad" for node in (*self.nodes, *self.original_nodes))
        return [
            f"{key} {mine.attrs[key]} against {theirs.attrs[key]}"
            for mine in self.nodes
            for theirs in self.original_nodes
            for key in _COMPARED_ATTRIBUTES
            if mine.op == theirs.op
            and mine.attrs.get(key) != theirs.attrs.get(key)
            and not (padded and key == "padding")
        ]


@public
@dataclass(frozen=True)
class Layer:
    """One tensor of the model, against its counterpart in the original. Errors are in real units.

    Attributes:
        index: The index of the operator that computes it, or None for an input.
        op: That operator's type, or "input".
        name: The tensor's name.
        original: The tensor of the original that it was matched with.
        float_range: The lowest and highest value that the float tensor reached, widened to include 0.
            What the next operator discards, such as the far tails of a sigmoid's input, is left out.
        own_db: The SQNR from this layer's weights and scale alone, in decibels. Infinite for no error.
        clipped_share: The share of the float values that lie outside the quantized range.
        inherits_from: The operand whose scale it has to keep, as after a reshape; otherwise None.
        fault: "too narrow", "too wide", "weights", "outliers" or "inner scales" if it is badly quantized;
            "differs" if it does not compute what the original does; otherwise None.
        diagnosis: That finding and its remedy, in words.
    """

    value: Value
    node: Node | None
    """What computes it; None for an input."""
    match: Match = field(repr=False)
    accumulated: ErrorStats = field(repr=False)
    """In the quantized model's real run."""
    own: ErrorStats = field(repr=False)
    """From this layer's weights and scale alone, on the original's exact inputs."""
    inner_noise: float = field(repr=False)
    """The sum of squares that the scales of unmatched tensors on the way add to that."""
    stretch: Stretch = field(repr=False)
    span: Range = field(repr=False)
    """What the float tensor reached."""
    clipped: int = field(repr=False)
    clipping_noise: float = field(repr=False)
    rounding_noise: float = field(repr=False)
    """Both are sums of squares, for the exact float tensor stored at this scale."""
    inherits_from: Value | None = field(repr=False)
    joined_by: Node | None = field(repr=False)
    """The operator that gives it one scale with other tensors."""

    def __add__(self, other: Layer) -> Layer:
        return replace(
            self,
            accumulated=self.accumulated + other.accumulated,
            own=self.own + other.own,
            inner_noise=self.inner_noise + other.inner_noise,
            span=self.span | other.span,
            clipped=self.clipped + other.clipped,
            clipping_noise=self.clipping_noise + other.clipping_noise,
            rounding_noise=self.rounding_noise + other.rounding_noise,
        )

    @property
    def index(self) -> int | None:
        return self.node.index if self.node else None

    @property
    def op(self) -> str:
        return self.node.label if self.node else "input"

    @property
    def name(self) -> str:
        return self.value.name or self.match.original.name

    @property
    def original(self) -> Value:
        return self.match.original

    @property
    def float_range(self) -> tuple[float, float]:
        return self.span.low, self.span.high

    @property
    def own_db(self) -> float:
        return math.inf if self.own.sqnr_db is None else self.own.sqnr_db

    @property
    def holds(self) -> tuple[float, float] | None:
        """The range of its scale. None for floats."""
        return real_range(self.value.type) if self.value.quant else None

    @property
    def steps_used(self) -> float:
        """How many steps of its scale the float tensor spans."""
        quant = self.value.quant
        return (self.span.high - self.span.low) / max(quant.scales) if quant else math.inf

    @property
    def clipped_share(self) -> float:
        return self.clipped / max(self.own.count, 1)

    @property
    def fault(self) -> Fault | None:
        quant, stretch = self.value.quant, self.stretch
        if stretch.is_exact:
            return None if self.own.within_tolerance else "differs"
        # Without a signal there is no ratio, but a result where the original has none is still wrong.
        decibels = -math.inf if self.own.largest and self.own.sqnr_db is None else self.own_db
        if quant and stretch.keeps_scale:
            return (
                "differs"
                if decibels < _SAME_SCALE_DB and self.own.largest > 2.5 * max(quant.scales)
                else None
            )
        if quant is None or self.own.square_sum > 2 * (self.clipping_noise + self.rounding_noise):
            if decibels >= POOR_DB:
                return None
            if self.inner_noise > self.own.square_sum / 2:
                return "inner scales"
            return "weights" if stretch.has_weights and not stretch.differences else "differs"
        if self.node and quant == spec.prescribed_scale(self.node, self.value.dtype):
            return None
        if self.clipping_noise > self.rounding_noise:
            return "too narrow" if self.own_db < _CLIPPED_DB else None
        if self.steps_used < _FEW_STEPS:
            return "too wide" if self.own_db < (POOR_DB if self.inherits_from else _WIDE_DB) else None
        return "outliers" if self.own_db < POOR_DB else None

    def __str__(self) -> str:
        place = f"operator {self.index} ({self.op})" if self.node else "input"
        return f"{place} {self.name!r}" if self.name else place

    @property
    def diagnosis(self) -> str:
        if self.fault == "differs":
            return self._difference
        if self.holds is None and self.fault is None:
            return f"At {self}, it agrees with the original to within {self.own.largest:.3g}."
        low, high = self.holds or (-math.inf, math.inf)
        holds = f"it holds {low:.3g} to {high:.3g}"
        reaches = f"the float values run from {self.span.low:.3g} to {self.span.high:.3g}"
        shared = f"It shares that scale with the other inputs of {self.joined_by}"
        cause = shared if self.joined_by else "Look for outliers in the calibration data"
        reason = {
            "too narrow": f"its scale is too narrow: {holds}, but {reaches}, and "
            f"{100 * self.clipped_share:.2g}% of them clip. Calibrate on more varied data",
            "too wide": f"its scale is too wide: {holds}, but {reaches}, which is "
            f"{count(math.ceil(self.steps_used), 'step')}. {cause}",
            "weights": "its weights or bias are far from the original's. Check their scales",
            "outliers": f"its scale fits the range, but {reaches} and most lie near 0. Give it a "
            "narrower range, or 16 bits",
            "inner scales": "the operators that it is spelled out in lose too much between them. Give the "
            "model 16 bits",
            "differs": "",
            None: "its scale fits the data",
        }[self.fault]
        return f"At {self}, SQNR {self.own_db:.1f} dB, {reason}."

    @property
    def _difference(self) -> str:
        stretch = self.stretch
        others = [
            node
            for node in stretch.nodes
            if node is not self.node and node.op not in ("reshape", "quantize", "dequantize")
        ]
        company = f", with {listing(others, most=4)} before it," if others else ""
        theirs = listing(stretch.original_nodes, most=4) or "input"
        causes = f"They differ in {listing(stretch.differences)}." if stretch.differences else ""
        return (
            f"Given the same inputs, {self}{company} differs from the original's {theirs} by up to "
            f"{self.own.largest:.3g}, where values run from {self.span.low:.3g} to "
            f"{self.span.high:.3g}. {causes}"
        ).rstrip()
