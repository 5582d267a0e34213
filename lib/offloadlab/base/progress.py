"""A progress bar for long work, shown only where somebody is watching."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")

PATIENCE_SECONDS = 1.5


@contextmanager
def progress(items: Iterable[Item], total: int, doing: str, unit: str = "sample") -> Iterator[Iterable[Item]]:
    """The items again. The bar appears once the work has proved long, and goes however the work ends."""
    if total < 2 or not _is_watched():
        yield items
        return
    from tqdm import tqdm

    with tqdm(items, doing, total, leave=False, unit=unit, delay=PATIENCE_SECONDS) as bar:
        yield bar


def _is_watched() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if kernel := getattr(shell, "kernel", None):
        # Papermill and nbconvert tell the kernel that nobody is there to answer a prompt.
        return bool(kernel.get_parent().get("content", {}).get("allow_stdin"))
    return sys.stderr is not None and sys.stderr.isatty()
