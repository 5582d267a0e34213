"""The formats. Each one's folder is imported when a file first needs it, since that can take a second."""

import warnings
from dataclasses import replace
from typing import Any

from offloadlab.formats.format import DeclaredShapes, Format
from offloadlab.ir import Graph


def _read_tflite(data: bytes, *, folder: object, weights: bool, **options: Any) -> Graph:
    from offloadlab.formats import tflite

    return tflite.read(data, **options)


def _write_tflite(graph: Graph) -> bytes:
    from offloadlab.formats import tflite

    written = tflite.write(graph)
    if written.lost:
        source = graph.origin.name or "the file that the model came from"
        # Level 4 is the caller of ol.save.
        warnings.warn(f"Of what {source} has, this copy lacks {'; '.join(written.lost)}.", stacklevel=4)
    return written.data


def _inputs_of_tflite(data: bytes) -> DeclaredShapes:
    from offloadlab.formats.tflite.inputs import declared_shapes

    return declared_shapes(data)


def _read_onnx(data: bytes, **options: Any) -> Graph:
    from offloadlab.formats import onnx

    return onnx.read(data, **options)


def _write_onnx(graph: Graph) -> bytes:
    from offloadlab.formats import onnx

    return onnx.write(graph)


def _inputs_of_onnx(data: bytes) -> DeclaredShapes:
    from offloadlab.formats.onnx.inputs import declared_shapes

    return declared_shapes(data)


TFLITE = Format(
    "tflite",
    "TFLite",
    ".tflite",
    _read_tflite,
    _write_tflite,
    _inputs_of_tflite,
    arithmetic="litert",
    runtime="litert",
    layout="NHWC",
    uses_qdq=False,
    conversion_labels={"quantize": "QUANTIZE", "requantize": "QUANTIZE", "dequantize": "DEQUANTIZE"},
    default_target="ethos-u55-128",
)
ONNX = Format(
    "onnx",
    "ONNX",
    ".onnx",
    _read_onnx,
    _write_onnx,
    _inputs_of_onnx,
    arithmetic="onnx",
    runtime="onnxruntime",
    layout="NCHW",
    uses_qdq=True,
    conversion_labels={"quantize": "QuantizeLinear", "dequantize": "DequantizeLinear"},
    default_target="onnxruntime",
)
FORMATS = {format.name: format for format in (TFLITE, ONNX)}

# A graph that was built has TFLite's conventions, but rounds as TVM does, whose tests the builder restates.
_BUILT = replace(TFLITE, name="built", arithmetic="tvm", runtime="", conversion_labels={})


def of(graph: Graph) -> Format:
    """The conventions of the format that the graph was read from."""
    return named(graph.origin.format)


def named(name: str) -> Format:
    return FORMATS.get(name, _BUILT)
