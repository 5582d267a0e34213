"""Post-training quantization to int8, by TFLite's specification."""

from __future__ import annotations

from collections.abc import Mapping

from offloadlab.base.errors import InputError
from offloadlab.datasets import Dataset, SampleData
from offloadlab.datasets.inputs import as_dataset
from offloadlab.ir import Graph
from offloadlab.passes.fusion import fuse_followers
from offloadlab.passes.quantization.int8 import to_int8
from offloadlab.passes.quantization.scales import calibrate, choose_scales, stated_ranges


def quantize(
    graph: Graph, dataset: Dataset | SampleData, *, ranges: Mapping[str, tuple[float, float]] | None = None
) -> Graph:
    """Post-training quantization of a float graph to int8, inputs and outputs included.

    Convolution weights get one scale for each channel. An operator with no int8 form stays in floats,
    between a dequantize and a quantize, and `origin.notes` of the new graph says so.

    Args:
        graph: The float model.
        dataset: Calibration samples: a Dataset, or anything that one reads. Each tensor's scale covers the
            range that it reaches on them.
        ranges: (low, high) by tensor name, to use in place of the calibrated range.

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
    varying = [value for value in (*graph.inputs, *graph.producer) if not value.is_constant]
    if done := next((value for value in varying if value.quant), None):
        raise InputError(f"The model is already quantized: it has {done!r}. Pass its float original.")
    if not any(value.dtype == "float32" for value in varying):
        raise InputError("The model computes nothing in float32, so there is nothing to quantize.")
    samples = as_dataset(graph.inputs, dataset).samples(graph)
    fused = fuse_followers(graph)
    stated = stated_ranges(fused, ranges or {})
    return to_int8(fused, choose_scales(fused, calibrate(graph, samples), stated), samples)
