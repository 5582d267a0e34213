"""A few trials that cover many options."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from offloadlab.base.errors import InputError


def generate_trials(options: Iterable[Iterable[Any]], r_factor: int = 3) -> list[tuple[Any, ...]]:
    """Pick a few combinations of options in which every value appears, instead of trying them all.

    Args:
        options: For each option, the list of its values.
        r_factor: How often each value appears at least, in varying combinations.

    Returns:
        Tuples with one value for each option: `r_factor` times as many as the longest list has values.
        The same arguments always give the same result.

    Example:
        >>> len(ol.trials.generate_trials([[1, 3, 5], ["same", "valid"], [1, 2]], r_factor=2))
        6
    """
    try:
        lists = [list(values) for values in options]
    except TypeError:
        lists = []
    if not lists or not all(lists):
        raise InputError("generate_trials takes a list of lists, each with at least one value to try.")
    if not isinstance(r_factor, int) or r_factor < 1:
        raise InputError(f"r_factor must be a whole number of at least 1, not {r_factor!r}.")
    random = np.random.RandomState(0)
    combinations = []
    for turn in range(r_factor * max(map(len, lists))):
        for values in lists:
            if turn % len(values) == 0:
                random.shuffle(values)
        combinations.append(tuple(values[turn % len(values)] for values in lists))
    return combinations
