"""The hook by which low-level values show themselves in a notebook."""

from collections.abc import Callable
from typing import Any

Renderer = Callable[[object], dict[str, str]]
"""From a value to its representations, by MIME type."""

_renderer: Renderer


def use_renderer(renderer: Renderer) -> None:
    """The package calls this once, so that the layers down here need not import the views."""
    global _renderer
    _renderer = renderer


class Displayable:
    """A value that has a view in `views/display.py`."""

    __slots__ = ()

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return _renderer(self)
