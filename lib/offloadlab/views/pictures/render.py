"""From DOT to a picture, with the Graphviz library that pygraphviz ships. No `dot` program is needed."""

import os
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from xml.etree import ElementTree

from offloadlab.views.html import printable

SVG_NAMESPACE = "http://www.w3.org/2000/svg"
FONTS = "Helvetica, Arial, 'Liberation Sans', sans-serif"

# Graphviz keeps global state, and so does a redirected file descriptor.
_LOCK = threading.Lock()


@dataclass(frozen=True)
class Drawing:
    svg: str
    """One <svg> element with a viewBox, fit for a file and for inlining in HTML."""
    width: float
    height: float


def render(dot: str, tooltips: Mapping[str, str]) -> Drawing:
    """`tooltips` are by element id. They bypass Graphviz, which would interpret escapes in them."""
    root = ElementTree.fromstring(_lay_out(dot))
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.tail = None
        element.attrib.pop("font-family", None)
    for group in root.iter("g"):
        title = group.find("title")
        if title is not None and group.get("id") in tooltips:
            title.text = printable(tooltips[group.attrib["id"]])
            continue
        group.attrib.pop("id", None)
        if title is not None:
            group.remove(title)
    width, height = map(float, root.attrib["viewBox"].split()[2:])
    root.attrib |= {
        "xmlns": SVG_NAMESPACE,
        "width": f"{width:g}",
        "height": f"{height:g}",
        "font-family": FONTS,
    }
    return Drawing(ElementTree.tostring(root, encoding="unicode"), width, height)


def _lay_out(dot: str) -> bytes:
    import pygraphviz

    with _LOCK, _quiet():
        picture: bytes = pygraphviz.AGraph(string=dot).draw(format="svg", prog="dot")
    return picture


@contextmanager
def _quiet() -> Iterator[None]:
    """The bundled Fontconfig complains on standard error about the system's newer settings."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere, warnings.catch_warnings():  # noqa: PTH123
            warnings.simplefilter("ignore")
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
