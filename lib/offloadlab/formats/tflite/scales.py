"""Refuses quantization that has no meaning. LiteRT aborts its whole process on some of it."""

import math
from collections.abc import Sequence

from offloadlab.base.errors import ModelError
from offloadlab.formats.tflite.meanings import NotCanonical
from offloadlab.ir import TensorType, Value

_PRODUCTS = {"conv2d", "conv2d_transpose", "dense", "batch_matmul", "multiply"}
_RESCALING = {
    *_PRODUCTS,
    *("add", "subtract", "quantize", "dequantize", "requantize", "softmax", "sigmoid", "tanh"),
    *("leaky_relu", "prelu", "hard_swish", "relu", "relu6"),
}
_REMEDY = "Quantize the model again, with representative data."


def check_scales(op: str, inputs: Sequence[Value | None], results: Sequence[TensorType]) -> None:
    if op not in _RESCALING:
        return
    given, result = [value.type for value in inputs[:2] if value is not None], results[0]
    for role, type in (*(("An input", type) for type in given), ("Its result", result)):
        if type.quant is None and type.dtype in ("int8", "uint8"):
            raise ModelError(f"{role} is {type.dtype}, but its quantization scale is missing. {_REMEDY}")
    scales = [max(type.quant.scales) for type in given if type.quant]
    if result.quant is None or len(scales) < max(1, len(given)):
        return
    ratio = (math.prod(scales) if op in _PRODUCTS else max(scales)) / min(result.quant.scales)
    # A sum is worked out 2^19 times finer than its operands (2^14 for int16), then only made coarser.
    bound = (2**14 if result.dtype == "int16" else 2**19) if op in ("add", "subtract") else 2**24
    # Real models have products that were 0 throughout calibration, and so got a vanishing scale.
    if ratio >= bound and op == "multiply":
        raise NotCanonical
    if ratio >= bound and op not in ("softmax", "sigmoid", "tanh"):
        raise ModelError(
            f"Its scales are absurd: the result's, {min(result.quant.scales):.3g}, is {ratio:.3g} times "
            f"finer than the data it is made from. {_REMEDY}"
        )
