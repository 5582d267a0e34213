"""Calibration: what each tensor holds on real data, and the range that its scale is to cover."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from offloadlab import reference
from offloadlab.base.errors import InputError
from offloadlab.base.progress import progress
from offloadlab.datasets import Samples
from offloadlab.ir import Array, Graph, Value
from offloadlab.ops.kernel_steps import MASK_MAGNITUDE
from offloadlab.passes.quantization.scales import MASK, Range

_TAIL = 1e-4
"""The share of values that percentile calibration leaves out at each end."""
# A float's sign, exponent and first 6 bits name its bin. One pass is enough, and no outlier blurs them.
_DROPPED_BITS = 17
# What lies this far below the largest logit of its row gets no probability that integers could show.
_FAINT = {"int8": 12, "int16": 24}


@dataclass
class Observed:
    """One tensor on all samples so far, without the huge values of a mask."""

    least: float = np.inf
    greatest: float = -np.inf
    is_masked: bool = False
    lowest_peak: float = np.inf
    """Of a softmax's logits: the least among the largest values of their rows."""
    counts: Array | None = None

    def add(self, data: Array, with_histogram: bool) -> None:
        if data.size and max(-data.min(), data.max()) >= MASK_MAGNITUDE:
            self.is_masked |= bool(data.min() <= -MASK_MAGNITUDE)
            data = data[np.abs(data) < MASK_MAGNITUDE]
        self.least = float(data.min(initial=self.least))
        self.greatest = float(data.max(initial=self.greatest))
        if with_histogram:
            bins = np.ravel(data, "K").view(np.uint32) >> _DROPPED_BITS
            counts = np.bincount(bins, minlength=1 << (32 - _DROPPED_BITS)).astype(np.float32)
            self.counts = counts if self.counts is None else self.counts + counts

    @property
    def span(self) -> Range:
        return Range(min(self.least, 0), max(self.greatest, 0))

    def histogram(self) -> tuple[Array, Array]:
        """The middle of each bin that has values, in rising order, and how many it has."""
        assert self.counts is not None
        bins = np.flatnonzero(self.counts).astype(np.uint32)
        middles = (bins << _DROPPED_BITS | 1 << (_DROPPED_BITS - 1)).view(np.float32).astype(np.float64)
        order = np.argsort(middles)
        return middles[order].clip(self.least, self.greatest), self.counts[bins][order].astype(np.float64)


def observe(graph: Graph, samples: Samples, with_histograms: bool) -> dict[Value, Observed]:
    found: dict[Value, Observed] = {}
    logits = {node.input(0): node.attrs["axis"] for node in graph.nodes if node.op == "softmax"}
    program = reference.prepare(graph)
    traced = map(program.frame_tracer(), samples) if samples.sequence else program.trace_many(samples)
    with progress(traced, len(samples), "Calibrating") as traces:
        for sample, trace in enumerate(traces):
            for value, data in trace.items():
                if value.dtype != "float32" or value.is_constant:
                    continue
                if np.isnan(data).any() or (value in graph.inputs and np.isinf(data).any()):
                    raise InputError(
                        f"{value!r} holds NaN or Inf on sample {samples.name(sample) or sample}, so it has "
                        "no range to quantize. Check that sample, or leave it out."
                    )
                seen = found.setdefault(value, Observed())
                seen.add(data, with_histograms)
                if value in logits and data.size:
                    peaks = data.max(logits[value])
                    seen.lowest_peak = float(peaks[peaks > MASK / 2].min(initial=seen.lowest_peak))
    return found


def _percentile(seen: Observed, dtype: str) -> Range:
    middles, counts = seen.histogram()
    below, total = np.cumsum(counts), counts.sum()
    first, last = np.searchsorted(below, _TAIL * total, "right"), np.searchsorted(below, (1 - _TAIL) * total)
    low = middles[first] if first else seen.least
    high = middles[last] if last < len(middles) - 1 else seen.greatest
    # Where nearly all values are 0, the few others are all that there is to keep.
    return Range(min(low, 0), max(high, 0)) if max(-low, high) > 1e-30 else seen.span


def _least_error(seen: Observed, dtype: str) -> Range:
    """The range for which clipping and rounding together add the least squared error."""
    middles, counts = seen.histogram()
    counts = counts * (np.abs(middles) > 1e-30)
    shares = np.geomspace(1, 1e-3, 140)
    lows, highs = seen.span.low * shares[:, None], seen.span.high * shares[None, :]
    if dtype == "int16":
        highs = max(-seen.span.low, seen.span.high) * shares[None, :]
        lows = -highs
    under = np.square(np.minimum(middles - lows[..., None], 0)) @ counts
    over = np.square(np.maximum(middles - highs[..., None], 0)) @ counts
    step = (highs - lows) / (65534 if dtype == "int16" else 255)
    errors = under + over + counts.sum() * np.square(step) / 12
    low, high = (np.broadcast_to(ends, errors.shape).flat[errors.argmin()] for ends in (lows, highs))
    return Range(max(low, seen.span.low), min(high, seen.span.high))


METHODS: Mapping[str, Callable[[Observed, str], Range]] = {
    "minmax": lambda seen, dtype: seen.span,
    "percentile": _percentile,
    "mse": _least_error,
}


def range_of(seen: Observed, method: str, dtype: str) -> Range:
    """By that method, but so that a mask still masks."""
    if seen.span == Range():
        return Range(MASK if seen.is_masked else 0)
    found = METHODS[method](seen, dtype)
    if np.isfinite(seen.lowest_peak) and (seen.is_masked or seen.least < MASK / 2):
        return Range(min(seen.lowest_peak - _FAINT[dtype], 0), found.high)
    return found
