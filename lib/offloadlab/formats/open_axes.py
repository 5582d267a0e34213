"""What to type where a model fails because its file leaves sizes open."""

import shlex
from collections.abc import Collection

from offloadlab.base.words import listing
from offloadlab.formats.format import DeclaredShapes


def shape_advice(declared: DeclaredShapes, settled: Collection[str]) -> str:
    """For the inputs that are not `settled`. Empty if only batch axes are open, since 1 suits those."""
    patterns = {
        name: ["N" if size is None else str(size) for size in (*_batch(shape), *shape[len(_batch(shape)) :])]
        for name, shape in declared.items()
        if name not in settled and shape and None in shape[len(_batch(shape)) :]
    }
    if not patterns:
        return ""
    flags = " ".join(
        f"--shape {shlex.quote(name + '=' + 'x'.join(sizes))}" for name, sizes in patterns.items()
    )
    entries = ", ".join(f"{name!r}: [{', '.join(sizes)}]" for name, sizes in patterns.items())
    return (
        f"The file leaves sizes of {listing(map(repr, patterns))} open, and they were taken as 1. "
        f"Add {flags} (in Python, shapes={{{entries}}}), with the size that your application uses "
        "in place of each N."
    )


def _batch(shape: tuple[int | None, ...]) -> tuple[int, ...]:
    """The first of several axes, as 1 if it is open."""
    return (shape[0] or 1,) if len(shape) > 1 else ()
