"""Where in its result an operator's error lies."""

import math

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes

from offloadlab import formats
from offloadlab.comparison.measurements import OperatorResult
from offloadlab.comparison.result import Comparison
from offloadlab.comparison.stats import difference
from offloadlab.ir import Array
from offloadlab.views import style
from offloadlab.views.plots import chart

_MOST_CELLS = 64


def heat_map(result: Comparison, operator: OperatorResult, ax: Axes, sample: str) -> None:
    """Its local error or, if it adds none in this sample, the error that has built up."""
    probe, tensors = operator.probe, result.tensors
    if probe is None or tensors is None:
        chart.nothing(ax, "Error map", "", "No inner values were kept.")
        return
    values = probe.graph.outputs
    references = {"Local": tensors.alone(probe)} if operator.local else {}
    references["Accumulated"] = [tensors.expected[value] for value in values]
    errors = {
        kind: max(map(difference, (tensors.traced[value] for value in values), arrays), key=_largest)
        for kind, arrays in references.items()
    }
    kind = next((kind for kind, error in errors.items() if error.any()), next(iter(errors)))
    if not errors[kind].size:
        chart.nothing(ax, "Error map", "", "The tensor is empty.")
        return
    channels_first = operator.row.node.attrs.get("layout", formats.of(result.plan.graph).layout) == "NCHW"
    cube, x, y, pooled = as_cube(errors[kind], channels_first)
    stats = operator.local or operator.accumulated
    _paint(ax, cube, stats.tolerance if stats else 0, bool(stats and stats.integer))
    remarks = [sample, pooled, "Black: NaN or Inf." if np.isinf(cube).any() else ""]
    title = f"{kind} error map" if cube.any() else "Error map: all zero"
    chart.finish(ax, title, " ".join(filter(None, remarks)), x, y)


def _largest(error: Array) -> float:
    return float(np.abs(error).max(initial=0))


def as_cube(error: Array, channels_first: bool) -> tuple[Array, str, str, str]:
    """As (hidden, rows, columns), with the names of the x and y axes and a word on what is hidden."""
    if error.ndim == 4:
        images = error if channels_first else np.moveaxis(error, 3, 1)
        if min(images.shape[2:]) > 1:
            cube = images.reshape(-1, *images.shape[2:])
            hit = np.count_nonzero(images.any(axis=(0, 2, 3)))
            channels = f"In {hit:,} of {images.shape[1]:,} channels."
            return cube, "column", "row", channels if hit and images.shape[1] > 1 else ""
    axes = [axis for axis, size in enumerate(error.shape) if size > 1]
    if len(axes) < 2:
        return error.reshape(1, 1, -1), "element", "", ""
    cube = error.reshape(-1, error.shape[axes[-2]], error.shape[axes[-1]])
    return cube, f"axis {axes[-1]}", f"axis {axes[-2]}", "Worst of the other axes." if len(cube) > 1 else ""


def extremes(cube: Array) -> Array:
    """A small image in which each cell has the largest error that it covers. Scaling down would lose one."""
    high, low = cube.max(axis=0), cube.min(axis=0)
    for axis, size in enumerate(high.shape):
        starts = np.linspace(0, size, min(size, _MOST_CELLS), endpoint=False).astype(np.intp)
        high, low = np.maximum.reduceat(high, starts, axis), np.minimum.reduceat(low, starts, axis)
    return np.where(high >= -low, high, low)


def _paint(ax: Axes, cube: Array, tolerance: float, integer: bool) -> None:
    image = extremes(cube).astype(np.float64)
    # The scale goes beyond the tolerance, so that mere rounding looks pale.
    reach = max(_largest(image[np.isfinite(image)]), 2 * tolerance if math.isfinite(tolerance) else 0) or 1
    _, rows, columns = cube.shape
    shown = ax.imshow(
        image,
        cmap=colormaps[style.DIVERGING].with_extremes(bad="black"),
        vmin=-min(reach, 1e300),
        vmax=min(reach, 1e300),
        extent=(-0.5, columns - 0.5, rows - 0.5, -0.5),
        aspect="auto",
        interpolation="nearest",
    )
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(ticker.MaxNLocator(5, integer=True, min_n_ticks=1))
    if rows == 1:
        ax.set_yticks([])
    ax.spines[:].set_visible(True)
    bar = ax.figure.colorbar(shown, ax=ax, ticks=ticker.MaxNLocator(4, integer=integer, symmetric=True))
    bar.ax.yaxis.set_major_formatter("{x:.3g}")
    bar.ax.tick_params(labelsize=8, colors=style.MUTED)
    bar.ax.set_ylabel("steps" if integer else "", fontsize=9)
