"""Samples as the model receives them, where a wrong channel order or normalisation is plain to see."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from matplotlib.axes import Axes

from offloadlab.comparison.accuracy import Accuracy
from offloadlab.datasets import Dataset
from offloadlab.ir import Array, Graph
from offloadlab.views import html, style
from offloadlab.views.plots import chart

_COLUMNS = 8


def first_samples(graph: Graph, dataset: Dataset) -> html.Panel:
    labels = dataset.labels
    shown = range(min(len(dataset.samples(graph)), _COLUMNS))
    return _gallery(graph, dataset, {n: "" if labels is None else f"label {labels[n]}" for n in shown})


def flipped_samples(graph: Graph, dataset: Dataset, accuracy: Accuracy | None) -> html.Panel:
    if accuracy is None or not accuracy.flipped:
        return html.panel(html.note("No sample flipped." if accuracy else "There are no labels."))
    flips = accuracy.flipped[:_COLUMNS]
    return _gallery(graph, dataset, {f.sample: f"label {f.label}: {f.expected} → {f.actual}" for f in flips})


def _gallery(graph: Graph, dataset: Dataset, captions: dict[int, str]) -> html.Panel:
    if not graph.inputs:
        return html.panel(html.note("The model has no input to show."))
    samples, value = dataset.samples(graph), graph.inputs[0]
    chosen: Iterator[tuple[int, Sequence[Array]]] = islice(enumerate(samples), max(captions) + 1)
    arrays = {sample: value.type.real(inputs[0]) for sample, inputs in chosen if sample in captions}
    low, high = (float(end([np.nan_to_num(x) for x in arrays.values()])) for end in (np.min, np.max))
    figure, _ = chart.subplots(len(arrays), size=(1.2 * len(arrays), 1.6))
    for ax, (sample, data) in zip(figure.axes, arrays.items(), strict=True):
        _draw(ax, (np.nan_to_num(data).squeeze() - low) / (high - low or 1))
        name = html.printable(samples.name(sample) or f"sample {sample}")[-18:]
        ax.set_title(f"{name}\n{captions[sample]}".strip(), fontsize=8, parse_math=False)
    caption = f"Input {value.name!r}, {value.type.brief}, with real values from {low:.3g} to {high:.3g}."
    return html.panel(html.figure(figure, "Samples"), html.note(f"{caption} From {samples.source}."))


def _draw(ax: Axes, data: Array) -> None:
    """`data` runs from 0 to 1."""
    ax.set_axis_off()
    if data.ndim == 3 and 3 in (data.shape[0], data.shape[2]):
        ax.imshow(data if data.shape[2] == 3 else data.transpose(1, 2, 0))
    elif data.ndim > 1:
        ax.imshow(data.reshape(len(data), -1), cmap="gray", vmin=0, vmax=1, aspect="auto")
    else:
        ax.plot(data.ravel(), color=style.ACCELERATOR, lw=0.8)
