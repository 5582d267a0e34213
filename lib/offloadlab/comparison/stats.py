"""How two tensors differ, as sums that add up over any number of samples."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from offloadlab.base.words import count
from offloadlab.comparison.limits import allowed_error
from offloadlab.ir import Array, TensorType
from offloadlab.ops.kernel_steps import MASK_MAGNITUDE, dtype_range
from offloadlab.partitioning import Tolerance

_LARGEST_EXACT_BIN = 255


@dataclass(frozen=True)
class ErrorStats:
    """Errors are actual - expected: in steps for integers, in the tensor's own units for floats."""

    integer: bool
    largest: float = 0
    """Infinite where one side is NaN or Inf and the other is not the same."""
    tolerance: float = 0
    """What was allowed for the value that came closest to its limit, or furthest past it."""
    excess: float = 0
    """That value's error ÷ its tolerance."""
    worst: float = 0
    """That value's error. Where values have limits of their own, it need not be the largest."""
    sample: int = 0
    position: int = 0
    """Where that error is: the sample, and the flat position in its tensor."""
    first: float = 0
    """The largest error in the first sample."""
    explained: int = 0
    """In how many tensors only a derived bound on float rounding allowed the error."""
    count: int = 0
    signed_sum: float = 0
    absolute_sum: float = 0
    square_sum: float = 0
    expected_square_sum: float = 0
    """Of the signal, so without the zero point."""
    cross_sum: float = 0
    """Of expected × error."""
    saturated: int = 0
    non_finite: int = 0
    """NaN or Inf, the same on both sides."""
    non_finite_mismatches: int = 0
    histogram: Mapping[float, int] = field(default_factory=dict)
    """Signed error to count. Floats, and integers past 255, are rounded towards 0 to a power of two."""

    def __add__(self, other: ErrorStats) -> ErrorStats:
        worse = other if (other.excess, other.largest) > (self.excess, self.largest) else self
        histogram = dict(self.histogram)
        for error, times in other.histogram.items():
            histogram[error] = histogram.get(error, 0) + times
        return ErrorStats(
            worse.integer,
            max(self.largest, other.largest),
            worse.tolerance,
            worse.excess,
            worse.worst,
            worse.sample,
            worse.position,
            max(self.first, other.first),
            self.explained + other.explained,
            self.count + other.count,
            self.signed_sum + other.signed_sum,
            self.absolute_sum + other.absolute_sum,
            self.square_sum + other.square_sum,
            self.expected_square_sum + other.expected_square_sum,
            self.cross_sum + other.cross_sum,
            self.saturated + other.saturated,
            self.non_finite + other.non_finite,
            self.non_finite_mismatches + other.non_finite_mismatches,
            histogram,
        )

    @property
    def within_tolerance(self) -> bool:
        return self.excess <= 1

    @property
    def mean(self) -> float:
        return self.absolute_sum / max(self.count, 1)

    @property
    def bias(self) -> float:
        return self.signed_sum / max(self.count, 1)

    @property
    def biased(self) -> bool | None:
        """Rounding errors cancel; these do not. The sum's floor keeps tiny tensors from counting."""
        return abs(self.bias) >= 0.4 and abs(self.signed_sum) >= 16 if self.integer else None

    @property
    def sqnr_db(self) -> float | None:
        """None where there is no error, or no signal."""
        if not self.square_sum or not self.expected_square_sum:
            return None
        return 10 * (math.log10(self.expected_square_sum) - math.log10(self.square_sum))

    @property
    def cosine(self) -> float | None:
        actual_square_sum = self.expected_square_sum + 2 * self.cross_sum + self.square_sum
        if self.expected_square_sum <= 0 or actual_square_sum <= 0:
            return None
        norms = math.sqrt(self.expected_square_sum) * math.sqrt(actual_square_sum)
        return max(-1.0, min(1.0, (self.expected_square_sum + self.cross_sum) / norms))

    @property
    def saturation(self) -> float | None:
        """The share of actual values at either end of their integer type."""
        return self.saturated / max(self.count, 1) if self.integer else None


def amount(error: float, integer: bool) -> str:
    if math.isinf(error):
        return "NaN or Inf on one side"
    return count(int(error), "step") if integer else f"{error:.3g}"


def difference(actual: Array, expected: Array) -> Array:
    """actual - expected in a type wide enough: 0 where both are the same NaN or Inf, else Inf for those."""
    if actual.dtype.kind in "iub" and expected.dtype.kind in "iub":
        if max(actual.itemsize, expected.itemsize) <= 2:
            wide = np.int16 if actual.itemsize == expected.itemsize == 1 else np.int32
            return np.asarray(np.subtract(actual, expected, dtype=wide))
        if actual.dtype == expected.dtype:
            # Subtracting before widening keeps small differences between integers above 2^53.
            gap = (np.maximum(actual, expected) - np.minimum(actual, expected)).astype(f"u{actual.itemsize}")
            return np.where(actual < expected, -1.0, 1.0) * gap
    with np.errstate(invalid="ignore", over="ignore"):
        error = actual.astype(np.float64) - expected.astype(np.float64)
    odd = ~np.isfinite(error)
    if odd.any():
        same = (actual == expected) | ((actual != actual) & (expected != expected))
        error = np.where(odd, np.where(same, 0.0, np.inf), error)
    return error


def measure(
    actual: Array,
    expected: Array,
    kind: TensorType,
    tolerance: Tolerance,
    sample: int = 0,
    allowed: float | Array | None = None,
) -> ErrorStats:
    """`allowed` replaces the limits that follow from the tolerance."""
    integer = expected.dtype.kind in "iub"
    allowed = allowed_error(expected, tolerance) if allowed is None else allowed
    if actual.size != expected.size:
        # The shape of a result can depend on the data.
        return ErrorStats(False, math.inf, excess=math.inf, sample=sample)
    if not expected.size:
        return ErrorStats(integer)
    signal = _signal(expected, kind).ravel()
    limits = (
        np.broadcast_to(allowed, expected.shape).ravel()
        if isinstance(allowed, np.ndarray) and allowed.ndim
        else None
    )
    actual, expected = actual.ravel(), expected.ravel()
    if integer and limits is None and are_identical(actual, expected):
        # By far the commonest case on a bit-exact engine.
        return ErrorStats(
            True,
            tolerance=np.asarray(allowed).item(),
            excess=0.0 if allowed else 0,
            sample=sample,
            count=expected.size,
            expected_square_sum=float(signal.dot(signal)),
            saturated=_saturated(actual),
            histogram={0: expected.size},
        )
    error = difference(actual, expected)
    position = int(np.abs(error).argmax())
    largest = abs(error[position].item())
    if limits is not None:
        position = _furthest_past(np.abs(error), limits) if largest else int(limits.argmin())
        allowed = limits[position].item()
    worst, allowed = abs(error[position].item()), np.asarray(allowed).item()
    non_finite = 0 if integer else int(np.count_nonzero(~np.isfinite(expected) & (error == 0)))
    mismatches = 0
    if math.isinf(largest):
        mismatches = int(np.isinf(error).sum())
        error = np.where(np.isinf(error), 0.0, error)
    histogram = _histogram(error, integer, largest)
    if integer and largest <= _LARGEST_EXACT_BIN:
        signed, absolute, square = (
            sum(power(step) * times for step, times in histogram.items())
            for power in (int, abs, lambda e: e * e)
        )
    else:
        wide = error.astype(np.float64, copy=False)
        signed, absolute, square = float(wide.sum()), float(np.abs(wide).sum()), _dot(wide, wide)
    return ErrorStats(
        integer,
        largest=int(largest) if integer else largest,
        tolerance=allowed,
        excess=worst / allowed if allowed else math.inf if worst else 0,
        worst=worst,
        first=0 if sample else largest,
        sample=sample,
        position=position,
        count=error.size,
        signed_sum=signed,
        absolute_sum=absolute,
        square_sum=square,
        expected_square_sum=_dot(signal, signal),
        cross_sum=_dot(signal, error.astype(signal.dtype, copy=False)) if largest else 0,
        saturated=_saturated(actual),
        non_finite=non_finite,
        non_finite_mismatches=mismatches,
        histogram=histogram,
    )


def are_identical(a: Array, b: Array) -> bool:
    """Whether they hold equal values. NaN equals nothing."""
    return a is b or (a.shape == b.shape and not np.count_nonzero(a != b))


def _furthest_past(errors: Array, limits: Array) -> int:
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return int(np.where(errors > 0, errors / limits, 0).argmax())


def _signal(expected: Array, kind: TensorType) -> Array:
    if expected.dtype.kind not in "iub":
        wide = expected.astype(np.float64)
        return np.where(np.abs(wide) <= MASK_MAGNITUDE, wide, 0.0)
    dtype = np.float32 if expected.itemsize <= 2 else np.float64
    signal: Array = np.array(expected, dtype)
    if quant := kind.quant:
        signal -= quant.arrays(kind.rank)[1].astype(dtype) if quant.per_channel else quant.zero_point
    return signal


def _dot(a: Array, b: Array) -> float:
    with np.errstate(over="ignore"):
        return float(a.dot(b))


def _saturated(actual: Array) -> int:
    if actual.dtype.kind not in "iu":
        return 0
    lowest, highest = dtype_range(actual.dtype.char)
    return int(np.count_nonzero(actual == lowest) + np.count_nonzero(actual == highest))


def _histogram(error: Array, integer: bool, largest: float) -> dict[float, int]:
    if not largest:
        return {0: error.size}
    if integer and largest <= 2:
        # The usual case for local errors, and several times quicker than counting in bins.
        steps = range(-int(largest), int(largest) + 1)
        return {step: times for step in steps if (times := int(np.count_nonzero(error == step)))}
    if integer and largest <= _LARGEST_EXACT_BIN:
        counts = np.bincount((error + _LARGEST_EXACT_BIN).astype(np.intp))
        return {int(place) - _LARGEST_EXACT_BIN: int(counts[place]) for place in np.flatnonzero(counts)}
    # Clearing a float64's 52 fraction bits leaves its sign and its power of two.
    rounded = ((error + 0.0).view(np.uint64) >> np.uint64(52)).astype(np.intp)
    exact = np.abs(error) <= _LARGEST_EXACT_BIN if integer else np.zeros(error.shape, bool)
    counts = np.bincount(rounded[~exact])
    places = np.flatnonzero(counts)
    powers = (places.astype(np.uint64) << np.uint64(52)).view(np.float64)
    coarse = dict(zip(powers.tolist(), counts[places].tolist(), strict=True))
    return (_histogram(error[exact], True, _LARGEST_EXACT_BIN) if exact.any() else {}) | coarse
