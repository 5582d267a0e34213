"""Changes of dtype and of quantization."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from offloadlab.base.errors import ModelError
from offloadlab.ir import Node, TensorType, Value
from offloadlab.ops import kernel_steps
from offloadlab.ops.arithmetic import Arithmetic
from offloadlab.ops.building import Operand, dtype_name, one_of, operand, quantized
from offloadlab.ops.docstrings import documented
from offloadlab.ops.registry import Kernel, Op, infer, make_node, only_first_varies, register
from offloadlab.ops.traits import Trait


def _convert(op: str, x: Value, type: TensorType, **attrs: str) -> Value:
    infer(op, (x,), attrs)
    return make_node(op, (x,), attrs, [type]).output


@documented
def quantize(
    x: Operand,
    *,
    scale: ArrayLike,
    zero_point: ArrayLike = 0,
    dtype: DTypeLike = "int8",
    axis: int | None = None,
) -> Value:
    """Converts floats to integers: round(x ÷ scale) + zero_point, saturated.

    Args:
        scale: The result's scale: one number, or one for each slice along `axis`.
        zero_point: The stored integer that stands for 0: one, or one for each scale.
        dtype: The result's integer dtype.
        axis: The axis that several scales run along.

    Returns:
        The quantized value.

    Example:
        >>> ops.quantize([0.5, -1.0, 99.0], scale=0.5, zero_point=3).data.tolist()
        [4, 1, 127]
    """
    x = operand(x)
    return _convert("quantize", x, quantized(TensorType(x.shape, dtype_name(dtype)), scale, zero_point, axis))


@documented
def dequantize(x: Operand, dtype: DTypeLike = "float32") -> Value:
    """Converts quantized integers, or float16, to floats: scale × (x - zero_point).

    Args:
        dtype: "float16", "float32" or "float64".

    Returns:
        The real values.
    """
    x = operand(x)
    type = TensorType(x.shape, one_of(dtype_name(dtype), ("float16", "float32", "float64"), "dtype"))
    return _convert("dequantize", x, type)


@documented
def requantize(
    x: Operand,
    *,
    scale: ArrayLike,
    zero_point: ArrayLike = 0,
    dtype: DTypeLike = "int8",
    axis: int | None = None,
    rounding: str = "upward",
) -> Value:
    """Converts quantized integers, such as an accumulator, to another scale and dtype.

    Args:
        scale: The result's scale: one number, or one for each slice along `axis`.
        zero_point: The stored integer that stands for 0: one, or one for each scale.
        dtype: The result's integer dtype.
        axis: The axis that several scales run along.
        rounding: Where ties go under the `tvm` arithmetic: "upward", or "tonearest" for away from zero. Other
            arithmetics have their own rule.

    Returns:
        The same real values in the new quantization, rounded and saturated.

    Example:
        >>> sums = ol.constant([100, 250], "int32", scale=0.125)
        >>> ops.requantize(sums, scale=0.5).data.tolist()
        [25, 63]
    """
    x = operand(x)
    type = quantized(TensorType(x.shape, dtype_name(dtype)), scale, zero_point, axis)
    mode = one_of(str(rounding).lower(), ("upward", "tonearest"), "rounding")
    return _convert("requantize", x, type, rounding=mode)


@documented
def cast(x: Operand, dtype: DTypeLike) -> Value:
    """Converts the stored values to another dtype, as C does.

    Args:
        dtype: The result's dtype.

    Returns:
        The converted value. Between integer dtypes it keeps its quantization.
    """
    x = operand(x)
    type = TensorType(x.shape, dtype_name(dtype))
    return _convert("cast", x, replace(type, quant=x.quant) if type.is_integer else type)


@documented
def reinterpret(
    x: Operand, *, scale: ArrayLike | None = None, zero_point: ArrayLike = 0, axis: int | None = None
) -> Value:
    """Gives the same stored values another quantization, or none.

    Args:
        scale: The new scale: one number, one for each slice along `axis`, or None for plain integers.
        zero_point: The stored integer that stands for 0: one, or one for each scale.
        axis: The axis that several scales run along.

    Returns:
        A value with the shape, dtype and contents of x.
    """
    x = operand(x)
    return _convert("reinterpret", x, quantized(x.type, scale, zero_point, axis))


def _infer_quantize(node: Node) -> TensorType:
    x = node.input(0)
    if x.quant is not None:
        raise ModelError(f"quantize takes floats, not {x.type}; use requantize.")
    return TensorType(x.shape, "int8")


def _infer_dequantize(node: Node) -> TensorType:
    x = node.input(0)
    if x.quant is None and not x.type.is_float:
        raise ModelError(f"dequantize needs a scale, which {x.type} lacks; use cast.")
    return TensorType(x.shape, "float32")


def _infer_requantize(node: Node) -> TensorType:
    x = node.input(0)
    if x.quant is None:
        raise ModelError(
            f"requantize needs an input with a scale, not {x.type}; use quantize or reinterpret."
        )
    return x.type


def _prepare_quantize(node: Node, arithmetic: Arithmetic) -> Kernel:
    kernel_steps.quant_of(node, node.output)
    write = kernel_steps.quantizer(node, arithmetic)
    return write if node.input(0).type.is_float else lambda x: write(x.astype(np.float32))


def _prepare_dequantize(node: Node, arithmetic: Arithmetic) -> Kernel:
    return kernel_steps.dequantizer(node.input(0))


def _prepare_requantize(node: Node, arithmetic: Arithmetic) -> Kernel:
    x, rank = node.input(0), node.output.type.rank
    before, after = (kernel_steps.quant_of(node, value).arrays(rank)[0] for value in (x, node.output))
    ratio = before.astype(np.float64) / after
    rounding = arithmetic.rounding_for(node.attrs.get("rounding"), arithmetic.rounding)
    rescale = rounding(ratio.item() if ratio.size == 1 else ratio)
    centre, finish = kernel_steps.centred(x), kernel_steps.finisher(node)

    def kernel(data: np.ndarray) -> np.ndarray:
        return finish(rescale(centre(data)))

    return kernel if after.size > 1 else kernel_steps.tabulated(x, kernel)


def _prepare_cast(node: Node, arithmetic: Arithmetic) -> Kernel:
    dtype = node.output.dtype
    if not (arithmetic.saturates_casts and node.input(0).type.is_float and node.output.type.is_integer):
        return lambda x: x.astype(dtype)
    low, high = (np.array(bound, dtype) for bound in kernel_steps.dtype_range(dtype))
    return lambda x: np.where(x <= low, low, np.where(x < high, x.astype(dtype), high))


def _batches(node: Node) -> bool:
    per_row = any(value.quant and value.quant.axis == 0 for value in (node.input(0), node.output))
    return only_first_varies(node) and not per_row


_CONVERSION = Trait.CONVERTS | Trait.ELEMENTWISE

register("quantize", Op(_infer_quantize, _prepare_quantize, batches=_batches, traits=_CONVERSION))
register("dequantize", Op(_infer_dequantize, _prepare_dequantize, batches=_batches, traits=_CONVERSION))
register("requantize", Op(_infer_requantize, _prepare_requantize, batches=_batches, traits=_CONVERSION))
register("cast", Op(lambda node: node.input(0).type, _prepare_cast, batches=_batches, traits=_CONVERSION))
register(
    "reinterpret",
    Op(lambda node: node.input(0).type, lambda node, _: np.asarray, batches=_batches, traits=_CONVERSION),
)


def _infer_dynamic_quantize(node: Node) -> list[TensorType]:
    x = node.input(0)
    if x.dtype != "float32":
        raise ModelError(f"Only float32 is quantized dynamically, not {x.dtype}.")
    return [TensorType(x.shape, "uint8"), TensorType((), "float32"), TensorType((), "uint8")]


def _dynamic_quantize(x: np.ndarray) -> list[np.ndarray]:
    """The stored values, scale and zero point that cover the range of x, and zero."""
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.float32(1) if low == high else (high - low) / np.float32(255)
    zero_point = np.rint((-low / scale).clip(0, 255))
    return [(np.rint(x / scale) + zero_point).clip(0, 255), np.asarray(scale), zero_point]


register("dynamic_quantize", Op(_infer_dynamic_quantize, lambda node, arithmetic: _dynamic_quantize))
