"""Scaling by a multiplier and a shift: (value × multiplier + c) >> shift, where the rounding decides c."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from offloadlab.backends.ethos_u.simulator.operations import Scale
from offloadlab.ir import Array

Rescale = Callable[[Array], Array]
"""Takes and gives int64, and may overwrite what it is given."""

_ROOM = 2**62
"""Products below this leave room in an int64 for the rounding terms."""


def rescaler(
    multiplier: Array | int,
    shift: Array | int,
    rounding: str,
    headroom: int = 0,
    largest: int = _ROOM,
    rectified: bool = False,
    bias: Array | None = None,
) -> Rescale:
    """`bias` is added first, and `largest` bounds the magnitude of that sum.

    `rectified` says that negative results will be clamped away.
    """
    above, below = _rounding_terms(shift, rounding, headroom)
    drop = above - below if not rectified and np.any(above != below) else None
    most = int(np.max(multiplier))
    may_overflow = most > 1 and largest * most >= _ROOM
    if bias is not None and drop is None and not may_overflow:
        # Nothing looks at the sum then, so the bias can join the rounding term.
        above, bias = above + bias * multiplier, None

    def rescale(values: Array) -> Array:
        if bias is not None:
            values += bias
        if may_overflow and int(np.abs(values).max()) * most >= _ROOM:
            # Python's integers are slow, but only accumulators beyond 31 bits get here.
            exact = values.astype(object) * multiplier
            exact = exact + np.where(exact < 0, below, above) >> shift
            return np.asarray(np.clip(exact, -_ROOM, _ROOM), np.int64)
        values *= multiplier
        if drop is not None:
            # All ones where the product is negative. This is several times faster than np.where.
            negative = values >> 63
            negative &= drop
            values -= negative
        values += above
        values >>= shift
        return values

    return rescale


@lru_cache(maxsize=1024)
def by_scale(scale: Scale, largest: int = _ROOM) -> Rescale:
    if scale.multiplier == 1 << scale.shift:
        return lambda values: values
    return rescaler(*scale, largest)


def shift_right(values: Array, amounts: Array, rounding: str) -> Array:
    """Each value by its own amount."""
    above, below = _rounding_terms(amounts, rounding, 0)
    return np.asarray(values + np.where(values < 0, below, above) >> amounts)


def _rounding_terms(shift: Any, rounding: str, headroom: int) -> tuple[Any, Any]:
    """What is added before the shift to a product that is not negative, and to one that is.

    Double rounding imitates TensorFlow Lite's two steps, a rounded high multiplication and then a rounded
    shift, by first moving the product 2^30 away from zero.
    """
    half = (shift > 0) * (1 << shift - (shift > 0))
    nudge = (shift > 31 - headroom) * (2**30 >> headroom)
    match rounding:
        case "natural":
            return half, half
        case "double":
            return half + nudge, half - nudge
        case "double upward":
            return half + nudge, half + nudge
        case "symmetric":
            return half, half - (shift > 0)
        case "toward zero":
            return 0 * half, half + (half - (shift > 0))
        case _:
            assert rounding == "floor", rounding
            return 0 * half, 0 * half
