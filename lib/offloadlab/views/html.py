"""Building blocks for views. A plain string is always escaped; only `Markup` passes as it is."""

from __future__ import annotations

import base64
import io
import re
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING, Literal

from markupsafe import Markup, escape

from offloadlab.base.docstrings import public
from offloadlab.views import style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Tone = Literal["", "good", "warning", "fault", "gap", "muted"]

# Not allowed in XML, or not encodable. Names read from damaged files can hold them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff\ufffe\uffff]")
_LONGEST_NAME = 56
_MANY_COLUMNS = 4


@public
@dataclass(frozen=True, repr=False)
class Panel:
    """A piece of HTML, such as a table. It displays itself as the last line of a notebook's cell.

    Attributes:
        html: The HTML with its style sheet, for a page of your own or an `ipywidgets.HTML`.
    """

    body: Markup

    @property
    def html(self) -> str:
        # MathJax would otherwise typeset whatever stands between two dollar signs in a name.
        return f'<style>{stylesheet()}</style><div class="ol mathjax_ignore tex2jax_ignore">{self.body}</div>'

    def __html__(self) -> str:
        return self.body

    def _repr_html_(self) -> str:
        return self.html

    def __repr__(self) -> str:
        return self.body.replace(Markup("<"), Markup(" <")).striptags()[:2000]


@cache
def stylesheet() -> str:
    sheet = Template(files(__package__).joinpath("panel.css").read_text("utf-8")).substitute(vars(style))
    return " ".join(re.sub(r"/\*.*?\*/", "", sheet, flags=re.DOTALL).split())


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text)


def join(*children: object) -> Markup:
    """Children are text, Markup or panels. None is left out."""
    return Markup(printable("".join(escape(child) for child in children if child is not None)))


def panel(*children: object) -> Panel:
    return Panel(join(*children))


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """`tag("td", text, class_="right")`. Empty attributes are left out."""
    serialized = "".join(f' {key.rstrip("_")}="{join(value)}"' for key, value in attributes.items() if value)
    return Markup(f"<{name}{serialized}>{join(*children)}</{name}>")


def banner(headline: str, sentences: Iterable[object] = (), tone: Tone = "") -> Markup:
    """The answer, with what stands behind it."""
    items = [tag("li", sentence) for sentence in sentences]
    return tag("div", tag("p", headline), tag("ul", *items) if items else None, class_=f"banner {tone}")


def facts(named: Mapping[str, object]) -> Markup:
    """Names and values in two columns. A value of None is left out."""
    pairs = (tag("dt", name) + tag("dd", value) for name, value in named.items() if value is not None)
    return tag("dl", *pairs)


def note(*children: object) -> Markup:
    return tag("p", *children, class_="note")


def muted(text: object) -> Markup:
    return tag("span", text, class_="muted")


def tight(*children: object) -> Markup:
    """Kept on one line."""
    return tag("span", *children, class_="tight")


def clipped(name: str, part: str | None = None) -> Markup:
    """A name of any length in a narrow column: that part of it, or as much of the part's end as fits.

    All of it is there to hover over.
    """
    part = part or name
    end = name.index(part) + len(part)
    start = end - min(len(part), _LONGEST_NAME)

    def elided(text: str) -> Markup | None:
        return tag("span", tag("span", text)) if text else None

    return tag(
        "span", elided(name[:start]), name[start:end], elided(name[end:]), class_="clipped", title=name
    )


def sentences(items: Iterable[object]) -> Markup:
    """One below the other, within a table cell."""
    return join(*(tag("span", item, class_="sentence") for item in items))


def swatch(colour: str, label: object) -> Markup:
    return tight(tag("span", class_="swatch", style=f"background:{colour}"), label)


def table(
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Collection[str] = (),
    tones: Sequence[Tone] = (),
    caption: object = None,
) -> Markup:
    """`right` names the columns of numbers; `tones` shades rows, in order; `caption` goes below."""

    def cell(kind: str, column: str, content: object) -> Markup:
        # On a narrow screen a row becomes a card, in which each cell shows its own column's name.
        return tag(kind, content, class_="right" * (column in right), **{"data-column": column})

    def line(kind: str, cells: Sequence[object], tone: Tone = "") -> Markup:
        return tag("tr", *(cell(kind, *pair) for pair in zip(columns, cells, strict=True)), class_=tone)

    body = (line("td", cells, tones[place] if tones else "") for place, cells in enumerate(rows))
    grid = tag(
        "table",
        tag("thead", line("th", columns)),
        tag("tbody", *body),
        class_="cards" * (len(columns) >= _MANY_COLUMNS),
    )
    return join(tag("div", grid, class_="scroll"), note(caption) if caption else None)


def figure(drawing: Figure, description: str) -> Markup:
    """A matplotlib figure as an image. It is closed, so that a notebook does not show it a second time."""
    from matplotlib import pyplot

    png = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        drawing.savefig(png, format="png", dpi=160, facecolor="white")
    pyplot.close(drawing)
    source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    width = round(100 * drawing.get_figwidth())
    return Markup('<img src="{}" alt="{}" width="{}">').format(source, description, width)
