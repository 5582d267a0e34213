"""A sweep as a grid: models down, targets across."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from offloadlab.base.errors import InputError
from offloadlab.base.words import count
from offloadlab.views import style
from offloadlab.views.html import printable
from offloadlab.views.plots import chart

if TYPE_CHECKING:
    import pandas

_FILLS = {"exact": style.GOOD, "rounding": style.GOOD, "mismatch": style.FAULT, "error": style.FAULT}
_TEXT: dict[str, Any] = {"ha": "center", "va": "center", "parse_math": False, "color": style.INK}


def sweep(table: pandas.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot a sweep as a grid of models by targets, with each verdict and the share of operators offloaded.

    Args:
        table: What `ol.sweep` returned, or some of its rows.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    if not {"model", "target", "options", "verdict"} <= set(getattr(table, "columns", ())) or table.empty:
        raise InputError("ol.plot.sweep takes the table that ol.sweep gives, or some of its rows.")
    models = list(dict.fromkeys(table["model"]))
    variants = list(dict.fromkeys(zip(table["target"], table["options"], strict=True)))
    ax = chart.axes_or_new(ax, (max(7.0, 2.2 + 1.55 * len(variants)), 1.7 + 0.85 * len(models)))
    for row in table.itertuples():
        _cell(ax, variants.index((row.target, row.options)), models.index(row.model), row)
    ax.set(xlim=(-0.5, len(variants) - 0.5), ylim=(len(models) - 0.5, -0.5))
    headings = ["\n".join([target, *filter(None, options.split(", "))]) for target, options in variants]
    ax.set_xticks(range(len(variants)), headings, parse_math=False)
    ax.set_yticks(
        range(len(models)), [textwrap.fill(printable(str(m)), 28) for m in models], parse_math=False
    )
    ax.tick_params(length=0, labelcolor=style.INK)
    ax.spines[:].set_visible(False)
    engines = table.dropna(subset="engine").drop_duplicates(["engine", "evidence"])
    evidence = "; ".join(f"{row.engine} (evidence: {row.evidence})" for row in engines.itertuples())
    return chart.finish(ax, f"{table['passed'].sum()} of {count(len(table), 'cell')} passed", evidence)


def _cell(ax: Axes, x: int, y: int, row: Any) -> None:
    import pandas

    fill = style.tint(_FILLS.get(row.verdict, style.MUTED), 0.2)
    ax.add_patch(Rectangle((x - 0.48, y - 0.46), 0.96, 0.92, color=fill, lw=0))
    ax.text(
        x, y - 0.29, f"{'✓' if row.passed else '✗'} {row.verdict}", fontsize=9, fontweight="bold", **_TEXT
    )
    if row.verdict == "error":
        ax.text(x, y + 0.1, textwrap.fill(printable(row.reason), 26, max_lines=3), fontsize=7, **_TEXT)
        return
    ax.text(
        x,
        y - 0.05,
        f"{row.offloaded} of {row.operators}, {count(row.regions, 'region')}",
        fontsize=8,
        **_TEXT,
    )
    cycles = "" if pandas.isna(row.npu_cycles) else f", {row.npu_cycles / 1000:,.0f} k cycles"
    if not pandas.isna(time := getattr(row, "npu_ms", None)):
        cycles = f", {'≥ ' * bool(row.offloaded < row.operators)}{time:.3g} ms"
    if row.regions:
        ax.text(x, y + 0.15, f"{row.evidence}{cycles}", fontsize=7.5, **_TEXT)
    for share, colour in ((1, "white"), (row.offloaded / max(row.operators, 1), style.ACCELERATOR)):
        ax.add_patch(Rectangle((x - 0.4, y + 0.3), 0.8 * share, 0.08, color=colour, lw=0))
