"""Post-training quantization to int8 or int16, by TFLite's specification."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from offloadlab import formats
from offloadlab.base.errors import InputError
from offloadlab.base.words import count, listing
from offloadlab.datasets import Dataset, SampleData
from offloadlab.datasets.inputs import as_dataset
from offloadlab.ir import Graph
from offloadlab.passes import decompositions
from offloadlab.passes.expansion import expanded, with_nodes
from offloadlab.passes.fusion import fuse_followers
from offloadlab.passes.quantization.calibration import METHODS, observe, range_of
from offloadlab.passes.quantization.integers import to_integers
from offloadlab.passes.quantization.scales import choose_scales, stated_ranges
from offloadlab.passes.quantization.variances import with_summed_squares

# A divisor that never falls below this share of its range is known to within a few percent in 8 bits.
_LEAST_DIVISOR = 1 / 16
_AFRESH = (
    "The state was not carried from sample to sample, so its range may be too narrow for a longer run. "
    "Calibrate on ol.Dataset(frames, sequence=True)."
)


def quantize(
    graph: Graph,
    dataset: Dataset | SampleData,
    *,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    activations: str = "int8",
    calibration: str = "minmax",
) -> Graph:
    """Post-training quantization of a float graph to integers, inputs and outputs included.

    Weights become int8, with one scale for each channel in convolutions. An operator with no integer form
    stays in floats, between a dequantize and a quantize, and `origin.notes` of the new graph says so.

    Args:
        graph: The float model.
        dataset: Calibration samples: a Dataset, or anything that one reads.
        ranges: (low, high) by tensor name, to use in place of the calibrated range.
        activations: "int8", or "int16" for tensors that 8 bits cannot hold well. That doubles their memory.
        calibration: The range that each scale covers. "minmax": all that the tensor reaches on the samples.
            "percentile": all but the lowest and the highest 0.01% of its values. "mse": the range for which
            clipping and rounding together add the least squared error.

    Returns:
        The quantized graph. Its tensors keep their names.

    Example:
        >>> graph, digits = ol.load(ol.examples.model("float32")), ol.examples.dataset(limit=50)
        >>> int8 = ol.quantize(graph, digits)
        >>> ol.compare(int8, digits, original=graph).passed
        True
    """
    if not isinstance(graph, Graph):
        raise InputError(f"ol.quantize takes a graph (from ol.load or ol.graph), not {type(graph).__name__}.")
    if formats.of(graph).is_compiled:
        raise InputError("A program is already compiled. Quantize the PyTorch model before you export it.")
    varying = [value for value in (*graph.inputs, *graph.producer) if not value.is_constant]
    if done := next((value for value in varying if value.quant), None):
        raise InputError(f"The model is already quantized: it has {done!r}. Pass its float original.")
    if not any(value.dtype == "float32" for value in varying):
        raise InputError("The model computes nothing in float32, so there is nothing to quantize.")
    for what, given, known in (
        ("activations", activations, ("int8", "int16")),
        ("calibration", calibration, METHODS),
    ):
        if not isinstance(given, str) or given not in known:
            raise InputError(f"{what} must be {listing(map(repr, known), 'or')}, not {given!r}.")
    samples = as_dataset(graph.inputs, dataset).samples(graph)
    ready = _with_integer_forms(fuse_followers(graph), activations)
    ready = _with_labels_of(graph, ready)
    stated = stated_ranges(ready, ranges or {})
    seen = observe(ready, samples, with_histograms=calibration != "minmax")
    if activations == "int16" and (summed := with_summed_squares(ready, seen)) is not ready:
        ready = _with_labels_of(graph, summed)
        stated = stated_ranges(ready, ranges or {})
        seen = observe(ready, samples, with_histograms=calibration != "minmax")
    measured = {value: range_of(each, calibration, activations) for value, each in seen.items()}
    divisors = {value for value, each in seen.items() if each.least > _LEAST_DIVISOR * each.greatest > 0}
    how = "" if calibration == "minmax" else f" by {calibration} calibration"
    note = f"Quantized to {activations}{how} on {count(len(samples), 'sample')}, {samples.source}."
    scales = choose_scales(ready, measured, stated, activations)
    notes = [note, *samples.notes, *([_AFRESH] if ready.state and not samples.sequence else [])]
    return to_integers(ready, scales, activations, divisors, notes)


def _with_integer_forms(graph: Graph, dtype: str) -> Graph:
    """With operators that have no integer form spelled out in those that have, where the format needs it."""
    narrower = [decompositions.for_16_bits] if dtype == "int16" else []
    if formats.of(graph).uses_qdq:
        return expanded(graph, *narrower)
    return fuse_followers(
        expanded(graph, *narrower, decompositions.simpler_arithmetic, decompositions.spelled_out)
    )


def _with_labels_of(converted: Graph, graph: Graph) -> Graph:
    """What was spelled out for integers goes by the type of the user's operator, as all else there does."""
    if not converted.origin.converted_from:
        return graph
    sources = {node.source_indices: node.source for node in converted.nodes}
    new = (node for node in graph.nodes if node.source is None)
    return with_nodes(graph, {node: [replace(node, source=sources.get(node.source_indices))] for node in new})
