"""Post-training quantization to int8, by TFLite's specification."""

from collections.abc import Mapping
from typing import Any

from offloadlab.base.errors import InputError
from offloadlab.datasets.inputs import as_dataset
from offloadlab.ir import Graph
from offloadlab.passes.fusion import fuse_followers
from offloadlab.passes.quantization.int8 import to_int8
from offloadlab.passes.quantization.scales import calibrate, choose_scales, stated_ranges


def quantize(graph: Graph, dataset: Any, *, ranges: Mapping[str, tuple[float, float]] | None = None) -> Graph:
    """The float graph in int8, inputs and outputs included, with its tensors' names kept.

    Each tensor gets the range that it reaches on `dataset`: an ol.Dataset, or anything that makes one.
    `ranges` sets (low, high) by hand for the tensors that it names.
    Convolution weights get one scale for each channel. An operator with no int8 form stays in floats,
    between a dequantize and a quantize, and the graph's notes say so.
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
