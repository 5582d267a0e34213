"""The error that each value of a tensor is allowed, from its tolerance and the reference's values."""

import numpy as np

from offloadlab.ir import Array
from offloadlab.partitioning import Tolerance
from offloadlab.partitioning.interfaces import LAST_BITS

_GAP = 4
"""Values are huge if the next smaller ones lie this many powers of two below them."""
_ABOVE_MEDIAN = 6
"""Or if they lie more than this many powers of two above the median of those that are not zero."""
_FEWEST_BELOW_GAP = 4


def last_bit(dtype: str, tolerance: Tolerance) -> float:
    """The spacing of floats relative to their size, in the coarser of a dtype and a target's precision."""
    return max(LAST_BITS.get(dtype, 0), LAST_BITS[tolerance.precision])


def allowed_error(expected: Array, tolerance: Tolerance) -> float | Array:
    """One limit for all values or, if some are huge, a limit for each."""
    if expected.dtype.kind in "iub":
        return 0 if expected.dtype.kind == "b" else tolerance.steps
    # A float16 cannot be nearer than its last bit, which plays the part of an integer's one step.
    is_coarse = last_bit(expected.dtype.name, tolerance) > LAST_BITS["float32"]
    relative = max(tolerance.relative, last_bit(expected.dtype.name, tolerance) * is_coarse)
    return relative * scale_of(expected) + tolerance.absolute


def scale_of(values: Array) -> float | Array:
    """What a relative tolerance is a share of: the largest ordinary magnitude, or a huge value's own."""
    magnitude = np.abs(values.astype(np.float64, copy=False))
    peak = float(magnitude.max(initial=0))
    if not np.isfinite(peak):
        magnitude = np.where(np.isfinite(magnitude), magnitude, 0)
        peak = float(magnitude.max(initial=0))
    ordinary = peak if peak <= 1 else _ordinary_peak(magnitude)
    return peak if ordinary == peak else np.maximum(magnitude, ordinary)


def _ordinary_peak(magnitude: Array) -> float:
    """The largest magnitude that is not huge, as a mask or an outlier is. Nothing up to 1 is huge."""
    # Power k holds the magnitudes from 2^(k - 1) up to 2^k, and power 0 all those below 1.
    counts = np.bincount(np.frexp(magnitude)[1].clip(0).ravel())
    occupied, below = np.flatnonzero(counts), counts.cumsum()
    # In any large tensor, one or two values lie far below the rest by chance.
    is_gap = (np.diff(occupied) >= _GAP) & (
        below[occupied[:-1]] >= min(_FEWEST_BELOW_GAP, magnitude.size / 50)
    )
    zeros = magnitude.size - np.count_nonzero(magnitude)
    median = np.searchsorted(below - zeros, (magnitude.size - zeros) / 2)
    top = min(*occupied[:-1][is_gap][:1], occupied[-1], median + _ABOVE_MEDIAN)
    return float(magnitude.max(initial=1, where=magnitude < np.ldexp(1.0, min(top, 1023))))
