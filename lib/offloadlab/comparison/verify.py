"""A plain assertion that several runs agree, for tests and the last cell of a notebook."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from offloadlab.base.errors import InputError
from offloadlab.base.words import count
from offloadlab.comparison.stats import difference
from offloadlab.ir import Array

_MOST_SATURATED = 0.25


def verify(
    results: Sequence[Sequence[Array] | Array],
    atol: float = 0,
    rtol: float = 0,
    saturation: bool = False,
    config: Mapping[str, Any] | None = None,
) -> None:
    """Assert that several runs agree: |x - y| ≤ atol + rtol × |y|, for each earlier run x and later run y.

    Args:
        results: Two or more runs, each a list of outputs as `ol.run` returns it.
        atol: The absolute tolerance.
        rtol: The relative tolerance.
        saturation: Whether to fail also if a quarter of an integer output is at one limit of its type,
            where errors cannot show.
        config: Settings to repeat in the failure's message.

    Raises:
        AssertionError: If two runs disagree. It gives the largest difference, and where it is.

    Example:
        >>> ol.verify([[np.array([10, 20])], [np.array([10, 21])]], atol=1)
    """
    runs = [
        [run] if isinstance(run, np.ndarray) else [np.asarray(output) for output in run] for run in results
    ]
    if len(runs) < 2:
        raise InputError(f"verify compares at least two results, and was given {len(runs)}.")
    if not any(runs):
        raise InputError("verify was given results without any output, so there is nothing to compare.")
    check_tolerances(atol, rtol)
    for (first, earlier), (second, later) in combinations(enumerate(runs), 2):
        if problem := _disagreement(earlier, later, atol, rtol, saturation):
            settings = f"\nconfig: {dict(config)}" if config else ""
            raise AssertionError(f"Results {first} and {second}: {problem}{settings}")
    if odd := sum(int(np.count_nonzero(~np.isfinite(output))) for output in runs[0]):
        warnings.warn(
            f"The results agree, but each has NaN or Inf in {count(odd, 'value')}, which proves little.",
            stacklevel=2,
        )


def check_tolerances(atol: float | None, rtol: float | None) -> None:
    for name, bound in (("atol", atol), ("rtol", rtol)):
        if bound is not None and not (isinstance(bound, int | float | np.number) and 0 <= bound < np.inf):
            raise InputError(f"{name} must be a finite number, 0 or more, not {bound!r}.")


def misses(x: Array, y: Array, atol: float, rtol: float) -> Array:
    """Where x is further from y than allowed. NaN and Inf match only themselves."""
    magnitude = np.nan_to_num(np.abs(y.astype(np.float64)), nan=0, posinf=0)
    return np.asarray(np.abs(difference(x, y)) > atol + rtol * magnitude)


def _disagreement(
    earlier: Sequence[Array], later: Sequence[Array], atol: float, rtol: float, saturation: bool
) -> str | None:
    if len(earlier) != len(later):
        return f"one has {len(earlier)} outputs and the other {len(later)}."
    for place, (x, y) in enumerate(zip(earlier, later, strict=True)):
        if x.shape != y.shape:
            return f"output {place} has shapes {x.shape} and {y.shape}."
        if saturation and (problem := _saturation(x)):
            return f"output {place} is saturated: {problem}"
        wrong = misses(x, y, atol, rtol)
        if wrong.any():
            error = np.where(wrong, np.abs(difference(x, y)), 0)
            worst = tuple(map(int, np.unravel_index(error.argmax(), x.shape)))
            return (
                f"output {place} differs beyond atol={atol}, rtol={rtol} in {wrong.sum():,} of {x.size:,} "
                f"values. The largest difference is {error[worst]:g}, at {worst}: {x[worst]} and {y[worst]}."
            )
    return None


def _saturation(values: Array) -> str | None:
    if values.dtype.kind not in "iu" or not values.size:
        return None
    limits = np.iinfo(values.dtype)
    for limit in (limits.max, limits.min):
        share = np.count_nonzero(values == limit) / values.size
        if share >= _MOST_SATURATED:
            return f"{share:.0%} of its values are {limit}, and the saturation check allows under 25%."
    return None
