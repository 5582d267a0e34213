"""What the explorer and the playgrounds share."""

import uuid
from importlib.resources import files
from string import Template
from typing import Any

import anywidget
import traitlets
from IPython.display import publish_display_data

from offloadlab.views import html, style


def script(package: str, *names: str) -> str:
    """Those files of the package as one module, since a widget's module cannot import its neighbours."""
    return _source(__package__, "widget.js") + _source(package, *names)


def stylesheet(package: str, name: str) -> str:
    own = Template(_source(__package__, "widget.css") + _source(package, name))
    return html.stylesheet() + own.substitute(vars(style))


def _source(package: str, *names: str) -> str:
    return "\n".join(files(package).joinpath(name).read_text("utf-8") for name in names)


class Widget(anywidget.AnyWidget):
    """Live where there is a kernel, and a static view everywhere else."""

    _id = traitlets.Unicode().tag(sync=True)

    @traitlets.default("_id")
    def _new_id(self) -> str:
        return uuid.uuid4().hex

    def _static(self) -> html.Panel:
        raise NotImplementedError

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        return data | {"text/html": self._static().html}, metadata

    def _ipython_display_(self) -> None:
        """Two outputs, of which the style sheets show one: the widget if it is live, else its static twin.

        Given both in one output, JupyterLab picks the widget even when its kernel is long gone.
        """
        data, metadata = self._repr_mimebundle_()
        twin = f'<div data-static-view="{self._id}">{data["text/html"]}</div>'
        publish_display_data(data | {"text/html": ""}, metadata)
        publish_display_data({"text/html": twin})
