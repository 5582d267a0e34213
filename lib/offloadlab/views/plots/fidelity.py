"""Quantization noise along the graph."""

import math

from matplotlib import ticker
from matplotlib.axes import Axes

from offloadlab.comparison.fidelity.fidelity import Fidelity
from offloadlab.comparison.fidelity.layer import POOR_DB, Layer
from offloadlab.views import style
from offloadlab.views.plots import chart

_CLEAN_DB = {"int8": 60, "uint8": 60, "int16": 100}
_CLEAN_FLOAT_DB = 150


def noise_along_graph(result: Fidelity, ax: Axes | None = None) -> Axes:
    """The axis runs from clean at the bottom to noisy at the top, so a tall bar is a bad layer."""
    ax = chart.axes_or_new(ax)
    title = "Quantization noise along the graph" if result.was_quantized else "Error against the original"
    clean = min((_CLEAN_DB.get(layer.value.dtype, _CLEAN_FLOAT_DB) for layer in result.layers), default=0)
    if not result.layers:
        return chart.nothing(ax, title, result.evidence, result.headline)

    def place(layer: Layer) -> int:
        return -1 if layer.index is None else layer.index

    def height(decibels: float | None) -> float:
        return 0 if decibels is None else max(0, clean - decibels)

    blamed = {layer.value for layer in result.culprits}
    sound = [layer for layer in result.layers if layer.value not in blamed]
    for layers, colour, label in (
        (sound, style.ACCELERATOR, "own"),
        (result.culprits, style.FAULT, "own, at fault"),
    ):
        chart.bars(ax, list(map(place, layers)), [height(layer.own_db) for layer in layers], colour, label)
    ordered = sorted(result.layers, key=place)
    places, built_up = list(map(place, ordered)), [height(layer.accumulated.sqnr_db) for layer in ordered]
    marker = "o" if len(ordered) <= 80 else None
    ax.plot(places, built_up, color=style.INK, lw=1.1, marker=marker, ms=3, label="accumulated")
    ax.axhline(height(POOR_DB), ls="--", color=style.FAULT, lw=0.9, label="noise = signal ÷ 10")
    top = max(clean, *built_up, *(height(layer.own_db) for layer in ordered))
    ax.set(xlim=(places[0] - 0.7, places[-1] + 0.7), ylim=(0, 10 * math.ceil(top / 10) + 8))
    ax.yaxis.set_major_locator(ticker.MaxNLocator(8, steps=[1, 2, 10]))
    ax.yaxis.set_major_formatter(lambda y, _: f"{clean - y:g}".replace("-", "−"))
    ax.xaxis.set_major_locator(ticker.MaxNLocator(20, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.xaxis.set_major_formatter(lambda x, _: "input" if x < 0 else f"{x:g}")
    ax.grid(axis="y", color=style.RULE, linewidth=0.6)
    marks = ((place(layer), height(layer.own_db), f"{layer.op}: {layer.fault}") for layer in result.culprits)
    chart.point_out(ax, marks, style.FAULT)
    return chart.finish(ax, title, result.evidence, "operator index", "SQNR in dB (taller is noisier)")
