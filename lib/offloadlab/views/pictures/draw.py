"""The picture of a graph, or of a model before and after partitioning."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from markupsafe import Markup

from offloadlab.base.docstrings import public
from offloadlab.base.errors import InputError
from offloadlab.base.files import PathLike, write_atomically
from offloadlab.base.words import count
from offloadlab.comparison.result import Comparison
from offloadlab.ir import Graph, structural_equal
from offloadlab.ir.control import all_nodes
from offloadlab.partitioning import Plan, Region
from offloadlab.views import captions, html, style
from offloadlab.views.html import tag
from offloadlab.views.pictures.diagram import diagram
from offloadlab.views.pictures.render import FONTS, SVG_NAMESPACE, Drawing

_SMALLEST_SCALE = 0.7
"""A drawing shrinks this far to fit the page. Beyond that it scrolls, so that its text can be read."""
_PAGE_WIDTH = 900
_TALLEST_UNSCROLLED = 1400
_GAP = 24
_LINE = 18


@public
@dataclass(frozen=True, repr=False)
class Picture:
    """A drawing of a graph or a plan. It displays itself in a notebook.

    Attributes:
        svg: The whole picture as one SVG document.

    Methods:
        save: Write it to a file.
    """

    _drawings: Mapping[str, Drawing]
    _legend: Mapping[str, str] = field(default_factory=dict)
    _notes: tuple[str, ...] = ()

    @property
    def svg(self) -> str:
        parts, left = [], 0.0
        for title, drawing in self._drawings.items():
            middle = left + drawing.width / 2
            parts.append(
                tag("text", title, x=middle, y=20, **{"text-anchor": "middle", "font-weight": "bold"})
            )
            parts.append(tag("g", Markup(drawing.svg), transform=f"translate({left:g} 30)"))
            left += drawing.width + _GAP
        width = max(left - _GAP, 480)
        top = 40 + max(drawing.height for drawing in self._drawings.values())
        lines = [html.join(tag("tspan", "■ ", fill=colour), name) for name, colour in self._legend.items()]
        lines += [html.join(line) for text in self._notes for line in textwrap.wrap(text, int(width / 6.8))]
        parts += [tag("text", line, x=8, y=top + _LINE * place) for place, line in enumerate(lines, 1)]
        height = top + _LINE * (len(lines) + 1)
        paper = tag("rect", width="100%", height="100%", fill="white")
        frame = {"viewBox": f"0 0 {width:g} {height:g}", "font-family": FONTS, "font-size": 13}
        return str(
            tag(
                "svg", paper, *parts, xmlns=SVG_NAMESPACE, width=width, height=height, fill=style.INK, **frame
            )
        )

    def save(self, path: PathLike) -> None:
        """Write the picture as an SVG file.

        Args:
            path: The file to write, whose name must end in .svg.
        """
        if Path(path).suffix.lower() != ".svg":
            raise InputError(
                f"A picture is saved as SVG: give a name that ends in .svg, not {Path(path).name}."
            )
        write_atomically(path, self.svg)

    def __html__(self) -> str:
        keys = [html.swatch(colour, name) for name, colour in self._legend.items()]
        legend = tag("p", *keys, class_="legend") if keys else None
        *earlier, last = self._drawings.items()
        if sum(drawing.width for drawing in self._drawings.values()) * _SMALLEST_SCALE <= _PAGE_WIDTH:
            sheets = [_sheet(self._drawings)]
        else:
            aside = (
                tag("details", tag("summary", title), _sheet({"": drawing})) for title, drawing in earlier
            )
            sheets = [_sheet(dict([last])), *aside]
        return html.join(legend, *sheets, html.note(" ".join(self._notes)))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": html.panel(self).html, "image/svg+xml": self.svg}

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return f"<picture: {self._notes[0]}>"


def _sheet(drawings: Mapping[str, Drawing]) -> Markup:
    figures = []
    for title, drawing in drawings.items():
        full, least = round(drawing.width), round(drawing.width * _SMALLEST_SCALE)
        sizing = f"flex:{full} 1 {least}px;max-width:{full}px;min-width:{least}px"
        figures.append(tag("figure", title and tag("figcaption", title), Markup(drawing.svg), style=sizing))
    tall = max(drawing.height for drawing in drawings.values()) > _TALLEST_UNSCROLLED
    hint = tag("p", "↓ The picture goes on: scroll inside its frame.", class_="note hint") if tall else None
    return html.join(tag("div", *figures, class_="sheet scroll" if tall else "sheet"), hint)


def draw(
    graph: Graph | Region | Plan | Comparison, plan: Plan | Comparison | None = None, *, collapse: bool = True
) -> Picture:
    """Draw a graph, or a model before and after partitioning.

    Args:
        graph: A graph or a region, to draw alone. A plan or a result is drawn before and after partitioning,
            and a result also has its faulty operators marked.
        plan: A plan or a result for `graph`. This draws the same as passing it alone.
        collapse: Whether runs of operators share a box in a large graph. Host operators, faulty ones and
            their neighbours keep their own. False gives each operator a box, up to about 500.

    Returns:
        The picture, which displays itself in a notebook.

    Example:
        >>> plan = ol.partition(ol.load(ol.examples.model()), "xnnpack")
        >>> "After partitioning" in ol.draw(plan).svg
        True
    """
    collapsed = None if collapse else ()
    if plan is None and isinstance(graph, Graph | Region):
        alone = graph.graph if isinstance(graph, Region) else graph
        running = sum(not node.is_folded for node in all_nodes(alone))
        summary = f"{alone.origin.name or 'A graph'}: {count(running, 'operator')}.{_folded(alone)}"
        return Picture({"": diagram(alone, collapsed=collapsed)}, {}, (summary,))
    subject = graph if plan is None else plan
    if not isinstance(subject, Plan | Comparison):
        raise InputError(
            f"ol.draw takes a graph, a plan, a result, or a graph and its plan; not {type(subject).__name__}."
        )
    placed = captions.plan_of(subject)
    if not placed.targets:
        return draw(placed.graph, collapse=collapse)  # Recorded outputs against a graph: nothing is placed.
    same = graph is placed.graph or (isinstance(graph, Graph) and structural_equal(graph, placed.graph))
    if plan is not None and not same:
        raise InputError("That plan was made for another graph. ol.draw(plan) draws it with its own.")
    drawings = {
        "Before partitioning": diagram(subject, collapsed=collapsed, before=True),
        "After partitioning": diagram(subject, collapsed=collapsed),
    }
    splits = [str(split) for split in placed.splits if split.regions > 1]
    notes = [" ".join([placed.summary + _folded(placed.graph), *splits]), f"{captions.evidence(subject)}."]
    covered = captions.coverage_of(subject) if isinstance(subject, Comparison) else None
    notes += [f"Coverage: {covered}."] if covered else []
    return Picture(drawings, dict(_legend(subject)), tuple(notes))


def _folded(graph: Graph) -> str:
    folded = sum(node.is_folded for node in all_nodes(graph))
    return f" Not drawn: {count(folded, 'operator')} folded into constants." if folded else ""


def _legend(subject: Plan | Comparison) -> Iterator[tuple[str, str]]:
    plan = captions.plan_of(subject)
    for split in plan.splits:
        yield f"on {split.target.name}", captions.colour_of(plan, split.target)
    if plan.host_rows:
        yield "on the host, with the reason", style.HOST
    if any(split.blockers for split in plan.splits):
        yield "thick line: the path that keeps the regions apart", style.PATH
    if any(region.packing for region in plan.regions):
        yield "dashed: added to pack inputs and outputs", style.RULE
    if captions.gaps(subject):
        yield "dotted: not exercised or not compared", style.UNKNOWN
    if isinstance(subject, Comparison) and subject.culprits:
        yield "error beyond tolerance", style.FAULT
