"""What the explorer and the playgrounds share."""

from importlib.resources import files
from string import Template
from typing import Any

import anywidget

from offloadlab.views import html, style


def source(package: str, *names: str) -> str:
    """Those files of the package as one text. A widget's module cannot import its neighbours."""
    return "\n".join(files(package).joinpath(name).read_text("utf-8") for name in names)


def stylesheet(package: str, name: str) -> str:
    own = Template(source(__package__, "widget.css") + source(package, name))
    return html.stylesheet() + own.substitute(vars(style))


class Widget(anywidget.AnyWidget):
    """Live where there is a kernel, and a static view everywhere else."""

    def _static(self) -> html.Panel:
        raise NotImplementedError

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        return data | {"text/html": self._static().html}, metadata
