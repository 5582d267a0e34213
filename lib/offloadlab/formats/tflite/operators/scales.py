"""Checks that an operator's quantization has a meaning. LiteRT aborts its process on some that has none.

Each takes the types of the node's first two inputs, and that of its result.
"""

import math
from collections.abc import Callable, Sequence

from offloadlab.base.errors import ModelError
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import TensorType

ScaleCheck = Callable[[Sequence[TensorType], TensorType], None]

_LARGEST_RATIO = 2**24
_REMEDY = "Quantize the model again, with representative data."
_MASK_SCALE = 1e25
_MASKED = (
    "That data's range was set by infinity or the lowest float, such as a padding before a max pool or a "
    "mask has. Give it a value near the real ones, and quantize the model again."
)


def present(inputs: Sequence[TensorType], result: TensorType) -> None:
    """Only asks that every 8-bit tensor has a scale. The other checks ask this too."""
    for role, type in (*(("An input", type) for type in inputs), ("Its result", result)):
        if type.quant is None and type.dtype in ("int8", "uint8"):
            raise ModelError(f"{role} is {type.dtype}, but its quantization scale is missing. {_REMEDY}")


def of_rescaling(inputs: Sequence[TensorType], result: TensorType) -> None:
    _check_ratio(_ratio(max, inputs, result), _LARGEST_RATIO, result)


def of_sum(inputs: Sequence[TensorType], result: TensorType) -> None:
    """A sum is worked out 2^19 times finer than its operands (2^14 for int16), then only made coarser."""
    _check_ratio(_ratio(max, inputs, result), 2**14 if result.dtype == "int16" else 2**19, result)


def of_matrix_product(inputs: Sequence[TensorType], result: TensorType) -> None:
    _check_ratio(_ratio(math.prod, inputs, result), _LARGEST_RATIO, result)


def of_multiplication(inputs: Sequence[TensorType], result: TensorType) -> None:
    """Real models have products that were 0 throughout calibration, so a vanishing scale is no error."""
    opaque_unless(_ratio(math.prod, inputs, result) < _LARGEST_RATIO)


def _ratio(
    combine: Callable[[list[float]], float], inputs: Sequence[TensorType], result: TensorType
) -> float:
    """How many times finer the result's scale is than the inputs' together. 0 unless all are quantized."""
    present(inputs, result)
    scales = [max(type.quant.scales) for type in inputs if type.quant]
    if result.quant is None or len(scales) < max(1, len(inputs)):
        return 0
    return combine(scales) / min(result.quant.scales)


def _check_ratio(ratio: float, bound: int, result: TensorType) -> None:
    if result.quant and ratio >= bound:
        remedy = _MASKED if ratio * min(result.quant.scales) > _MASK_SCALE else _REMEDY
        raise ModelError(
            f"Its scales are absurd: the result's, {min(result.quant.scales):.3g}, is {ratio:.3g} times "
            f"finer than the data it is made from. {remedy}"
        )
