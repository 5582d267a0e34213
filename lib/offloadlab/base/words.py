"""Small helpers for the sentences in messages and reports."""

import difflib
from collections.abc import Iterable

SWITCH = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}
"""How an option that is on or off may be written, in lower case."""


def count(number: int, noun: str) -> str:
    """`count(2, "region")` is "2 regions"."""
    return f"{number:,} {noun if number == 1 else noun + 's'}"


def listing(items: Iterable[object], conjunction: str = "and", most: int | None = None) -> str:
    """ "a, b and c"; past `most` items the rest are counted."""
    words = [str(item) for item in items]
    if most is not None and len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"


def index_ranges(indices: Iterable[int], most: int = 12) -> str:
    """Such as "1, 4–9 and 12"."""
    runs: list[list[int]] = []
    for index in sorted(set(indices)):
        if runs and runs[-1][1] == index - 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    words = [f"{first}–{last}" if last > first else str(first) for first, last in runs]
    return listing(words) if len(words) <= most else f"{', '.join(words[:most])} …"


def guess(mistyped: object, known: Iterable[str], likeness: float = 0.6) -> str:
    """A sentence, with a space before it, that offers the closest known word; empty if none is close."""
    closest = difflib.get_close_matches(str(mistyped), list(known), 1, likeness)
    return "".join(f" Did you mean {word}?" for word in closest)


def one_line(text: object) -> str:
    """Names come from the user's file, and must not break a line or steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))
