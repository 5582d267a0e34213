"""A second opinion on standard ONNX operators: `onnx.reference`, which shares no code with ONNX Runtime."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from offloadlab.base.errors import UnsupportedError
from offloadlab.formats.onnx.serialized import domain_of, original_of
from offloadlab.ir import Array, Node
from offloadlab.ops.registry import Kernel

_RANDOM = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
# The evaluator accepts these attributes and then ignores them. Each is given with the value that it assumes.
_ASSUMED: Mapping[str, Mapping[str, Any]] = {
    "LSTM": {"activations": [b"sigmoid", b"tanh", b"tanh"], "clip": None, "input_forget": 0},
    "GRU": {"activations": [b"sigmoid", b"tanh"], "clip": None},
    "RNN": {"clip": None},
    "TopK": {"sorted": 1},
}
_RECURRENT = ("LSTM", "GRU", "RNN")
_SEQUENCE_LENGTHS = 4


def load(node: Node) -> Kernel:
    """Raises UnsupportedError, with a predicate for a sentence, if the evaluator cannot judge the node."""
    original = original_of(node)
    operands = original.operands_for(node) if original else None
    if original is None or operands is None or domain_of(original.proto) not in ("", "ai.onnx.ml"):
        raise UnsupportedError("knows only standard operators")
    proto = original.proto
    if proto.op_type in _RANDOM:
        raise UnsupportedError("draws other random numbers")
    strides = [
        step for attribute in proto.attribute if attribute.name == "strides" for step in attribute.ints
    ]
    if proto.op_type == "MaxPool" and max(strides, default=1) == 1:
        raise UnsupportedError("gives wrong indices for a stride of 1")
    _check_attributes(proto)
    try:
        evaluator = ReferenceEvaluator(proto, opsets=dict(original.header.opsets))
    except Exception as error:
        raise UnsupportedError(f"does not implement it: {_first_line(error)}") from None

    def kernel(*arrays: Array | None) -> list[Array]:
        given = dict(zip(node.inputs, arrays, strict=True))
        feeds = {name: _widened(given[value]) for name, value in operands.items()}
        _check_sequence_lengths(proto, feeds)
        try:
            with warnings.catch_warnings(action="ignore"):
                results = evaluator.run(list(filter(None, proto.output)), feeds)
            return [np.asarray(y, value.dtype) for y, value in zip(results, node.outputs, strict=True)]
        except Exception as error:
            raise UnsupportedError(f"fails on it: {_first_line(error)}") from None

    return kernel


def _check_attributes(proto: onnx.NodeProto) -> None:
    assumed = _ASSUMED.get(proto.op_type, {})
    for attribute in (attribute for attribute in proto.attribute if attribute.name in assumed):
        found, usual = onnx.helper.get_attribute_value(attribute), assumed[attribute.name]
        if isinstance(usual, list):
            # There is one set of activations for each direction.
            found, usual = [name.lower() for name in found], usual * (len(found) // len(usual))
        if found != usual:
            raise UnsupportedError(f"ignores its attribute {attribute.name}")


def _check_sequence_lengths(proto: onnx.NodeProto, feeds: Mapping[str, Any]) -> None:
    if proto.op_type in _RECURRENT and any(proto.input[_SEQUENCE_LENGTHS : _SEQUENCE_LENGTHS + 1]):
        time_axis = next((attribute.i for attribute in proto.attribute if attribute.name == "layout"), 0)
        if (feeds[proto.input[_SEQUENCE_LENGTHS]] != feeds[proto.input[0]].shape[time_axis]).any():
            raise UnsupportedError("ignores sequence lengths that are shorter than the input")


def _widened(array: Array | None) -> Array | None:
    """NumPy would round every step inside the operator to float16, and not only its result."""
    return array.astype(np.float32) if array is not None and array.dtype == np.float16 else array


def _first_line(error: Exception) -> str:
    return (str(error).strip().partition("\n")[0][:160] or type(error).__name__).rstrip(".")
