"""Finds the view of a value.

A Displayable defined in a module NAME is shown by `views/show_NAME.py`, which registers a function for
that type with `@view.register`. It is imported on first display.
"""

from functools import singledispatch
from importlib import import_module
from importlib.util import find_spec

from offloadlab.views.html import Panel


@singledispatch
def view(value: object) -> Panel | None:
    return None


def mimebundle(value: object) -> dict[str, str]:
    for kind in type(value).__mro__:
        module = f"{__package__}.show_{kind.__module__.rpartition('.')[2]}"
        if find_spec(module):
            import_module(module)
    shown = view(value)
    return {"text/plain": repr(value)} | ({"text/html": shown.html} if shown else {})
