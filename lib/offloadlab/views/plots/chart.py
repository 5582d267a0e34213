"""What every plot has: its axes, a title, the line of evidence, and a legend."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib import pyplot, ticker, transforms
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from offloadlab.partitioning import Plan
from offloadlab.views import style
from offloadlab.views.html import printable

WIDE = (9.6, 3.6)
SQUARE = (4.8, 4.0)
_SMALL = 7.5
_MOST_HATCHED = 300


def subplots(columns: int = 1, size: tuple[float, float] = WIDE) -> tuple[Figure, Any]:
    """A figure in our style, with one row of axes."""
    # Not through rc_context: on leaving, it would undo a notebook's set-up of inline figures.
    figure, axes = pyplot.subplots(1, columns, figsize=size, layout="constrained", facecolor="white")
    for ax in figure.axes:
        ax.set(facecolor="white", axisbelow=True)
        ax.spines[:].set_color(style.MUTED)
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(which="both", colors=style.MUTED, labelsize=9)
    return figure, axes


def side_by_side() -> tuple[Axes, Axes]:
    """A new figure with room for two plots.

    Returns:
        The left and the right axes, to pass as `ax=`.

    Example:
        >>> result = ol.compare(ol.partition(ol.load(ol.examples.model()), "xnnpack"))
        >>> left, right = ol.plot.side_by_side()
        >>> _ = ol.plot.histogram(result, ax=left)
        >>> _ = ol.plot.scatter(result, ax=right)
    """
    _, (left, right) = subplots(2, size=(9.6, 4.2))
    return left, right


def axes_or_new(ax: Axes | None, size: tuple[float, float] = WIDE) -> Axes:
    return subplots(size=size)[1] if ax is None else ax


def finish(ax: Axes, title: str, evidence: str, x: str = "", y: str = "") -> Axes:
    """The title, with the engine and its evidence below it, and a legend under the axes."""
    figure = ax.get_figure(root=True)
    inches = ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi
    # A layout engine has yet to widen the axes into the margins.
    inches *= 1.2 if figure and figure.get_layout_engine() else 1
    lines = [
        line
        for part in printable(evidence).splitlines()
        for line in textwrap.wrap(part, max(30, int(inches * 18)))
    ]
    small: dict[str, Any] = {"fontsize": _SMALL, "color": style.MUTED, "parse_math": False}
    ax.annotate(
        "\n".join(lines),
        (0, 1),
        (0, 5),
        xycoords="axes fraction",
        textcoords="offset points",
        va="bottom",
        **small,
    )
    heading = textwrap.fill(printable(title), max(24, int(inches * 11)))
    pad = 9 + 1.25 * _SMALL * len(lines)
    ax.set_title(heading, fontsize=10.5, fontweight="bold", loc="left", pad=pad, parse_math=False)
    ax.set_xlabel(x, fontsize=9)
    ax.set_ylabel(y, fontsize=9)
    if labels := ax.get_legend_handles_labels()[1]:
        column = 0.5 + 0.06 * max(map(len, labels))
        # A fixed distance in points, which clears the axis label whatever the height of the axes.
        below = transforms.offset_copy(ax.transAxes, figure, y=-32, units="points")
        place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
        legend = ax.legend(ncols=max(1, int(inches / column)), frameon=False, fontsize=8.5, **place)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return ax


def nothing(ax: Axes, title: str, evidence: str, why: str) -> Axes:
    """Says why there is nothing to plot, where empty axes would pass for zeros."""
    message = textwrap.fill(printable(why), 48)
    ax.text(
        0.5,
        0.5,
        message,
        ha="center",
        va="center",
        color=style.MUTED,
        transform=ax.transAxes,
        parse_math=False,
    )
    ax.set(xticks=[], yticks=[])
    return finish(ax, title, evidence)


def along_operators(ax: Axes, plan: Plan, host_label: str) -> None:
    """An axis of operator indices, with the host's hatched: a filled band would pass for a bar."""
    indices = [row.index for row in plan.operators]
    hatch_host(ax, [row.index - 0.5 for row in plan.host_rows], host_label, len(indices))
    ax.set_xlim(min(indices, default=0) - 0.7, max(indices, default=0) + 0.7)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(20, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.grid(axis="y", color=style.RULE, linewidth=0.6)


def hatch_host(ax: Axes, starts: Sequence[float], label: str, operators: int) -> None:
    """A band of width 1 from each start, on an axis with that many operators."""
    if hosts := [(start, 1.0) for start in starts]:
        look: dict[str, Any] = {
            "facecolor": "none",
            "edgecolor": style.tint(style.HOST, 0.6),
            "hatch": "////",
        }
        # Among very many operators a band is too thin for its hatching to show, and needs an outline.
        look["lw"] = 0.4 if operators > _MOST_HATCHED else 0
        ax.broken_barh(hosts, (0, 1), transform=ax.get_xaxis_transform(), label=label, zorder=0, **look)


def point_out(ax: Axes, marks: Iterable[tuple[float, float, str]], colour: str) -> None:
    """Labels above points. One that would run into an earlier one is left out."""
    left, right = ax.get_xlim()
    taken: list[float] = []
    for x, y, text in marks:
        share = (x - left) / (right - left)
        if all(abs(share - other) > 0.2 for other in taken):
            taken.append(share)
            side = "left" if share < 0.1 else "right" if share > 0.9 else "center"
            paper = {"facecolor": "white", "alpha": 0.8, "edgecolor": "none", "pad": 1}
            look: dict[str, Any] = {"fontsize": 8, "color": colour, "bbox": paper, "parse_math": False}
            ax.annotate(printable(text), (x, y), (0, 7), textcoords="offset points", ha=side, **look)


def bars(ax: Axes, x: Sequence[float], heights: Sequence[float], colour: str, label: str | None) -> None:
    """One artist however many bars, with an outline that keeps each visible when there are thousands."""
    if len(x):
        corners = [
            [(at - 0.35, 0), (at - 0.35, top), (at + 0.35, top), (at + 0.35, 0)]
            for at, top in zip(x, heights, strict=True)
        ]
        ax.add_collection(PolyCollection(corners, color=colour, linewidth=0.5, label=label))
