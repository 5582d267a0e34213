"""The hook by which low-level values show themselves in a notebook."""

from typing import Any


class Displayable:
    """Shown by `views`, which is imported on first display so that it costs scripts nothing."""

    __slots__ = ()

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        from offloadlab.views.display import mimebundle

        return mimebundle(self)
