"""Each tensor's place and lifetime in memory."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from offloadlab.base.errors import InputError
from offloadlab.base.words import listing
from offloadlab.comparison import overruns
from offloadlab.comparison.budget import Budget, limits_of
from offloadlab.comparison.result import Comparison
from offloadlab.partitioning import Plan
from offloadlab.partitioning.deployment import SRAM, Buffer, MemoryMap, Peak
from offloadlab.views import captions, style
from offloadlab.views.html import printable
from offloadlab.views.plots import chart

_KIB = 1024
_SIZE = (9.6, 4.8)
_LOOKS = {
    "tensor": ("a tensor", style.tint(style.ACCELERATOR, 0.3), style.ACCELERATOR),
    "weights": ("a buffer for weights", style.tint(style.GOOD, 0.3), style.GOOD),
    "inner": ("working memory", style.UNKNOWN, style.MUTED),
}
_MOST_TICKS = 24
# As shares of the axes: what a line of a label needs in height, and one of its letters in width.
_LINE, _LETTER = 0.04, 0.0075


def arena(
    plan: Plan | Comparison, ax: Axes | None = None, *, budget: Budget | None = None, memory: str = SRAM
) -> Axes:
    """Plot each tensor's place and lifetime in the toolchain's allocation, and mark the peak.

    Args:
        plan: A plan, or a result of running one.
        ax: The axes to draw on. By default, those of a new figure.
        budget: Its SRAM is drawn as a line. By default, the budget of a result or a fitted plan.
        memory: Which memory to draw: "SRAM" or, where the memory mode puts tensors there, "DRAM".

    Returns:
        The axes.

    Example:
        >>> _ = ol.plot.arena(ol.partition(ol.load(ol.examples.model()), "ethos-u55-128"))
    """
    placed, evidence = captions.plan_of(plan), captions.evidence(plan)
    layout, memory = placed.deployment.memory if placed.deployment else None, str(memory).upper()
    memories = sorted({SRAM, *(buffer.memory for buffer in layout.buffers)}) if layout else [memory]
    if memory not in memories:
        raise InputError(f"This plan has its tensors in {listing(memories)}, and none in {memory!r}.")
    others = [
        f'Other tensors lie in {name}: memory="{name}" draws those.' for name in memories if name != memory
    ]
    title, peak = f"Tensors in {memory}", layout.peak(memory) if layout else None
    if layout is None or peak is None:
        why = " ".join([f"Nothing lies in {memory}.", *others]) if layout else _why_none(placed)
        return chart.nothing(chart.axes_or_new(ax), title, evidence, why)
    limits = limits_of(placed, budget or getattr(plan, "budget", None)) if memory == SRAM else ()
    ax, buffers = chart.axes_or_new(ax, _SIZE), layout.within(memory)
    edges = _along_schedule(ax, placed, layout, max(buffer.last for buffer in buffers))
    top = _resident(ax, layout, edges[-1], max(buffer.end for buffer in buffers), memory)
    allowed = next((limit.allowed for limit in limits if limit.name == "sram"), None)
    # A line far above would flatten the tensors.
    is_near = allowed is not None and allowed <= 2 * top
    ax.set_ylim(0, 1.1 * max(top, (allowed or 0) * is_near) / _KIB)
    _boxes(ax, buffers, peak, edges)
    if allowed is not None and is_near:
        ax.axhline(allowed / _KIB, color=style.INK, lw=1.2, ls="--", label=f"budget: {allowed:,} bytes")
    elif allowed is not None:
        others.append(f"The budget, {captions.size(int(allowed))}, is far above.")
    middle = (edges[peak.tick] + edges[peak.tick + 1]) / 2
    ax.plot(middle, 1.035 * top / _KIB, "v", color=style.FAULT, ms=7, label="the peak")
    during = f", with the peak at {overruns.operators(peak.operators)}" if peak.operators else ""
    remarks = "\n".join([f"The toolchain's allocation. {evidence}", *others])
    title = f"{memory}: {top:,} bytes{during}"
    return chart.finish(ax, title, remarks, "operator index, in running order", "address, in KiB")


def _why_none(plan: Plan) -> str:
    if not plan.regions:
        return "Nothing goes to the accelerator."
    return "No allocation is known for this plan. It takes a toolchain that compiles the whole model itself."


def _along_schedule(ax: Axes, plan: Plan, layout: MemoryMap, last: int) -> list[float]:
    """Gives each operator one unit of the axis, however many ticks it has. Returns where each tick begins."""
    edges, running = [0.0], list[int]()
    for operators, run in groupby(layout.schedule):
        ticks, width = len(list(run)), max(1, len(operators))
        edges += [len(running) + width * (tick + 1) / ticks for tick in range(ticks)]
        running += operators or [-1]
    # The outputs outlive the last operator.
    after = max(1, last + 2 - len(edges))
    edges += [len(running) + 0.3 * (tick + 1) / after for tick in range(after)]
    step = -(-len(running) // _MOST_TICKS)
    shown = [(place + 0.5, str(index)) for place, index in enumerate(running) if index >= 0][::step]
    ax.set_xticks([at for at, _ in shown], [label for _, label in shown])
    ax.set_xlim(0, edges[-1])
    ax.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
    on_host = {row.index for row in plan.host_rows}
    chart.hatch_host(
        ax, [place for place, index in enumerate(running) if index in on_host], "on the host", len(running)
    )
    return edges


def _resident(ax: Axes, layout: MemoryMap, width: float, top: int, memory: str) -> int:
    """Draws what is there all the time above the tensors, and gives the new top."""
    for name, size in layout.resident.items() if memory == SRAM else ():
        look: dict[str, Any] = {"facecolor": style.tint(style.PATH, 0.2), "edgecolor": style.PATH, "lw": 0.5}
        ax.broken_barh([(0, width)], (top / _KIB, size / _KIB), label=f"{name}: {size:,} bytes", **look)
        top += size
    return top


def _boxes(ax: Axes, buffers: Sequence[Buffer], peak: Peak, edges: Sequence[float]) -> None:
    def corners(buffer: Buffer) -> list[tuple[float, float]]:
        left, right = edges[buffer.first], edges[buffer.last + 1]
        low, high = buffer.start / _KIB, buffer.end / _KIB
        return [(left, low), (left, high), (right, high), (right, low)]

    for kind, (label, fill, edge) in _LOOKS.items():
        if boxes := [corners(buffer) for buffer in buffers if buffer.kind == kind]:
            ax.add_collection(PolyCollection(boxes, facecolor=fill, edgecolor=edge, lw=0.5, label=label))
    outlined = list(map(corners, peak.buffers))
    ax.add_collection(
        PolyCollection(outlined, facecolor="none", edgecolor=style.FAULT, lw=1.5, label="in use at the peak")
    )
    tensors = [buffer for buffer in buffers if buffer.kind == "tensor"]
    names = captions.short_names(buffer.name for buffer in tensors)
    for buffer in tensors:
        (left, low), _, (right, high), _ = corners(buffer)
        letters = int((right - left) / edges[-1] / _LETTER)
        lines = _label(buffer, names[buffer.name], letters)[: int((high - low) / ax.get_ylim()[1] / _LINE)]
        look: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 7.5, "parse_math": False}
        # The budget's line passes behind it.
        look["bbox"] = {"facecolor": _LOOKS["tensor"][1], "edgecolor": "none", "pad": 0}
        if lines:
            ax.text((left + right) / 2, (low + high) / 2, "\n".join(lines), color=style.INK, **look)


def _label(buffer: Buffer, name: str, letters: int) -> list[str]:
    """The lines that are narrow enough, the most telling first."""
    maker = "in" if buffer.operator is None else str(buffer.operator)
    long = "input" if buffer.operator is None else f"from {buffer.operator}"
    name = name if len(name) <= letters or letters < 10 else f"…{name[1 - letters :]}"
    lines = [long if len(long) <= letters else maker, captions.size(buffer.size), printable(name)]
    return [line for line in lines if 0 < len(line) <= letters]
