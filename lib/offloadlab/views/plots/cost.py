"""Plots of a toolchain's estimates."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from matplotlib import ticker
from matplotlib.axes import Axes

from offloadlab.base.words import count, listing
from offloadlab.comparison.budget import milliseconds, time_phrase
from offloadlab.comparison.result import Comparison
from offloadlab.partitioning import Plan
from offloadlab.views import captions, style
from offloadlab.views.plots import chart

_MARKERS = "osD^vPX"


def cycles(plan: Plan | Comparison, ax: Axes | None = None) -> Axes:
    """Plot the toolchain's estimate of each operator's cycles.

    Args:
        plan: A plan, or a result of running one.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    placed, evidence = captions.plan_of(plan), captions.evidence(plan)
    ax, title = chart.axes_or_new(ax), "Estimated cycles per operator"
    estimates = placed.cost.cycles
    if not estimates:
        why = "This target gives no estimate." if placed.regions else "Nothing goes to the accelerator."
        return chart.nothing(ax, title, evidence, why)
    chart.along_operators(ax, placed, "on the host: time unknown, not zero")
    chart.bars(ax, list(estimates), list(estimates.values()), style.ACCELERATOR, "on the accelerator")
    ax.set_ylim(0, 1.18 * max(1, *estimates.values()))
    ax.yaxis.set_major_formatter(ticker.EngFormatter(sep=" "))
    total = max(1, sum(estimates.values()))
    costliest = sorted(estimates.items(), key=lambda pair: -pair[1])[:3]
    nodes = {row.index: row.node for row in placed.operators}
    marks = ((index, n, f"{index} {nodes[index].label}: {n / total:.0%}") for index, n in costliest if n)
    chart.point_out(ax, marks, style.INK)
    if placed.cost.npu_cycles is not None:
        title += f": {placed.cost.npu_cycles:,} on the accelerator"
    if (time := milliseconds(placed.cost, getattr(plan, "budget", None))) is not None:
        title += f", {time_phrase(placed.cost.npu_cycles, time, bool(placed.host_rows))}"
    return chart.finish(ax, title, evidence, "operator index", "cycles")


def memory(
    plans: Iterable[Plan | Comparison] | Mapping[str, Plan | Comparison], ax: Axes | None = None
) -> Axes:
    """Plot estimated SRAM against estimated cycles, with one point for each plan.

    Args:
        plans: Plans or results. In a dict, the keys name the points.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    named = captions.named_plans(plans, "ol.plot.memory")
    ax, title = chart.axes_or_new(ax, (9.6, 4.4)), "Memory against cycles"
    engines = (captions.engine_of(s, t) for s in named.values() for t in captions.plan_of(s).targets)
    remarks = ["; ".join(dict.fromkeys(engines)) + "."]
    placed = {name: captions.plan_of(subject) for name, subject in named.items()}
    points = {
        name: (plan.cost.npu_cycles, plan.cost.ram_bytes / 1024)
        for name, plan in placed.items()
        if plan.regions and plan.cost.npu_cycles is not None and plan.cost.ram_bytes is not None
    }
    if not points:
        return chart.nothing(ax, title, remarks[0], "None of these has an estimate of both.")
    # One colour for each target, and one mark for each of that target's configurations.
    by_target: dict[str, list[str]] = {}
    for name in points:
        by_target.setdefault(placed[name].targets[0].name, []).append(name)
    for place, names in enumerate(by_target.values()):
        colour = style.SERIES[place % len(style.SERIES)]
        ax.plot(*zip(*(points[name] for name in names), strict=True), color=colour, lw=0.8, alpha=0.5)
        for offset, name in enumerate(names):
            look: dict[str, Any] = {
                "mfc": "white" if offset % 2 else colour,
                "ms": 6.5 + 3 * offset,
                "zorder": 3 + 1 / (1 + offset),
            }
            ax.plot(*points[name], _MARKERS[place % len(_MARKERS)], color=colour, label=name, **look)
    ax.set_xlim(0, 1.1 * max(1, *(x for x, _ in points.values())))
    ax.set_ylim(0, 1.15 * max(0.1, *(y for _, y in points.values())))
    ax.xaxis.set_major_formatter(ticker.EngFormatter(sep=" "))
    ax.grid(color=style.RULE, linewidth=0.6)
    if hosts := max(len(placed[name].host_rows) for name in points):
        remarks.append(f"Not in the cycles: up to {count(hosts, 'host operator')}, of unknown time.")
    if unknown := [name for name in named if name not in points]:
        remarks.append(f"No estimate for {listing(unknown, most=4)}.")
    return chart.finish(ax, title, "\n".join(remarks), "estimated accelerator cycles", "SRAM, in KiB")
