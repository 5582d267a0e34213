"""A converted or quantized model against its original."""

import math

from offloadlab.base.words import count
from offloadlab.comparison.fidelity.fidelity import Fidelity
from offloadlab.comparison.fidelity.layer import Layer
from offloadlab.comparison.stats import ErrorStats
from offloadlab.views import captions, html
from offloadlab.views.tables.accuracy import accuracy_tables
from offloadlab.views.tables.operators import MOST_ROWS


def panel(result: Fidelity) -> html.Panel:
    accuracy = accuracy_tables(result.accuracy) if result.accuracy else None
    return html.panel(answer(result), layer_table(result), accuracy)


def answer(result: Fidelity) -> html.Panel:
    tone: html.Tone = "good" if result.passed else "fault" if result.culprits else "warning"
    return html.panel(
        html.banner(f"{'✓' if result.passed else '✗'} {result.headline}", result.findings(), tone)
    )


def layer_table(result: Fidelity) -> html.Panel:
    blamed = {layer.value for layer in result.culprits}
    noisiest = {layer.value for layer in sorted(result.layers, key=lambda layer: layer.own_db)[:MOST_ROWS]}
    layers = [layer for layer in result.layers if layer.value in noisiest]
    short = captions.short_names(layer.name for layer in layers)

    def row(layer: Layer) -> list[object]:
        return [
            "" if layer.index is None else layer.index,
            html.tight(layer.op),
            html.clipped(layer.name, short[layer.name]),
            "{:.3g} to {:.3g}".format(*layer.holds) if layer.holds else html.muted(layer.value.dtype),
            f"{layer.span.low:.3g} to {layer.span.high:.3g}",
            f"{100 * layer.clipped_share:.2g}%" if layer.clipped else html.muted("–"),
            _decibels(layer.own),
            _decibels(layer.accumulated),
            f"{layer.accumulated.largest:.3g}" if math.isfinite(layer.accumulated.largest) else "NaN or Inf",
            html.tight(html.tag("b", f"✗ {layer.fault}")) if layer.value in blamed else "",
        ]

    numbers = [
        "Scale holds",
        "Floats reach" if result.was_quantized else "Original reaches",
        "Clipped",
        "Own SQNR",
        "Accum. SQNR",
        "Largest error",
    ]
    caption = f"{result.evidence} Ranges and errors are in real units."
    if len(layers) < len(result.layers):
        caption += f" The noisiest of {count(len(result.layers), 'tensor')}; to_frame() has them all."
    return html.panel(
        html.table(
            ["#", "Operator", "Name", *numbers, "Fault"],
            map(row, layers),
            right={"#", *numbers},
            tones=["fault" if layer.value in blamed else "" for layer in layers],
            caption=caption,
        )
    )


def _decibels(stats: ErrorStats) -> object:
    if stats.sqnr_db is None:
        return html.muted("no signal" if stats.largest else "no error")
    return f"{stats.sqnr_db:.1f} dB"
