"""The formats. Each one's folder is imported when a file first needs it, since that can take a second."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from offloadlab.base.errors import InputError, ModelError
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


def _read_tosa(data: bytes, *, name: str, **options: Any) -> Graph:
    from offloadlab.formats import tosa

    _check_static(name, options)
    return tosa.read(data, name)


def _write_tosa(graph: Graph) -> bytes:
    from offloadlab.formats import tosa

    return tosa.write(graph)


def _read_executorch(data: bytes, *, name: str, **options: Any) -> Graph:
    from offloadlab.formats import executorch

    _check_static(name, options)
    return executorch.read(data, name)


def _write_executorch(graph: Graph) -> bytes:
    if graph.origin.format != "executorch" or graph.origin.data is None:
        raise ModelError(
            "Only ExecuTorch can write a program. Change the PyTorch model, and export it again."
        )
    return graph.origin.data


def _check_static(name: str, options: Mapping[str, Any]) -> None:
    if given := [option for option in ("shapes", "constants") if options.get(option)]:
        raise InputError(
            f"The inputs of {name or 'the model'} were fixed when it was exported. Leave out {given[0]}."
        )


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
TOSA = Format(
    "tosa",
    "TOSA",
    ".tosa",
    _read_tosa,
    _write_tosa,
    lambda data: {},
    arithmetic="tosa",
    runtime="",
    layout="NHWC",
    uses_qdq=False,
    conversion_labels={},
    default_target=TFLITE.default_target,
    is_lowered=True,
)
# Whatever of a program is compared comes from the TOSA graphs of its delegates.
EXECUTORCH = replace(
    TOSA,
    name="executorch",
    title="ExecuTorch",
    suffix=".pte",
    read=_read_executorch,
    write=_write_executorch,
    is_compiled=True,
)
FORMATS = {format.name: format for format in (TFLITE, ONNX, TOSA, EXECUTORCH)}

# A graph that was built has TFLite's conventions, but rounds as TVM does, whose tests the builder restates.
_BUILT = replace(TFLITE, name="built", arithmetic="tvm", runtime="", conversion_labels={})


def of(graph: Graph) -> Format:
    """The conventions of the format that the graph was read from."""
    return named(graph.origin.format)


def named(name: str) -> Format:
    return FORMATS.get(name, _BUILT)
