"""Operators on integers: the QLinear forms, and those of dynamically quantized models.

They are only read. The writer copies them from their file.
"""

from collections.abc import Callable
from typing import Any

from offloadlab.formats.onnx.operators.convolution import read_convolution
from offloadlab.formats.onnx.operators.matmul import dense_operands, is_bias, read_matmul
from offloadlab.formats.onnx.operators.pooling import pool
from offloadlab.formats.onnx.operators.reading import ReadContext, as_float32
from offloadlab.formats.onnx.operators.registry import register
from offloadlab.formats.onnx.operators.scales import (
    broadcastable,
    centred,
    quant_of,
    result_type,
    to_stored,
    with_scale,
)
from offloadlab.formats.onnx.operators.softmaxes import softmax
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import TensorType, Value
from offloadlab.ops.building import axis_of
from offloadlab.ops.products import accumulator_quant

_SUMS = TensorType((), "int32")


def _read_conv_integer(
    ctx: ReadContext,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    **given: Any,
) -> Value:
    data = centred(ctx, x, x_zero and ctx.shaped(x_zero, ()), "int16")
    weights = centred(ctx, w, w_zero and broadcastable(ctx, w_zero, w, 0), "int16")
    return read_convolution(ctx, data, weights, None, _SUMS, **given)


register("ConvInteger", read=_read_conv_integer)


def _per_row(ctx: ReadContext, parameter: Value) -> Value:
    return (
        ctx.reshape(parameter, (-1, 1)) if parameter.type.rank == 1 and parameter.type.size > 1 else parameter
    )


def _read_matmul_integer(
    ctx: ReadContext, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    rows = centred(ctx, a, a_zero and _per_row(ctx, a_zero), "int16")
    return read_matmul(ctx, rows, centred(ctx, b, b_zero, "int16"), _SUMS)


register("MatMulInteger", read=_read_matmul_integer)


def _requantized(ctx: ReadContext, sums: Value, a: Value, b: Value, scale: Value, zero_point: Value) -> Value:
    """Requantizes an accumulator whose factors had the scales a and b."""
    a, b, scale = (ctx.cast(value, "float32") for value in (a, b, scale))
    ratio = ctx.emit("divide", ctx.emit("multiply", a, b), scale)
    return to_stored(
        ctx, ctx.emit("multiply", ctx.cast(sums, "float32"), ratio), zero_point, zero_point.dtype
    )


def _bias(ctx: ReadContext, bias: Value | None, x: Value, w: Value) -> Value | None:
    return bias and ctx.with_quant(ctx.shaped(bias, w.shape[:1]), accumulator_quant(x, w, 0))


def _read_conv(
    ctx: ReadContext,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero_point: Value,
    bias: Value | None = None,
    **given: Any,
) -> Value:
    if quant_of(x_scale, x_zero) and quant_of(w_scale, w_zero, 0) and quant_of(scale, zero_point):
        x, w = with_scale(ctx, x, x_scale, x_zero), with_scale(ctx, w, w_scale, w_zero, 0)
        return read_convolution(
            ctx, x, w, _bias(ctx, bias, x, w), result_type(scale, zero_point, x.dtype), **given
        )
    sums = _read_conv_integer(ctx, x, w, x_zero, w_zero, **given)
    total = ctx.emit("bias_add", sums, bias, axis=1) if bias else sums
    return _requantized(ctx, total, x_scale, broadcastable(ctx, w_scale, sums, 1), scale, zero_point)


register("QLinearConv", read=_read_conv, sees_scales=True)


def _read_matmul(
    ctx: ReadContext,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero_point: Value,
) -> Value:
    columns = b.type.rank - 1
    if quant_of(a_scale, a_zero) and quant_of(b_scale, b_zero, columns) and quant_of(scale, zero_point):
        a, b = with_scale(ctx, a, a_scale, a_zero), with_scale(ctx, b, b_scale, b_zero, columns)
        return read_matmul(ctx, a, b, result_type(scale, zero_point, a.dtype))
    sums = _read_matmul_integer(ctx, a, b, a_zero, b_zero)
    return _requantized(
        ctx, sums, _per_row(ctx, a_scale), b_scale, _per_row(ctx, scale), _per_row(ctx, zero_point)
    )


register("QLinearMatMul", read=_read_matmul, sees_scales=True, quantized_inputs=slice(0, 4, 3))


def _read_gemm(
    ctx: ReadContext,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero_point: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a, b = with_scale(ctx, a, a_scale, a_zero), with_scale(ctx, b, b_scale, b_zero, 0 if transB else 1)
    x, w = dense_operands(ctx, a, b, transA, transB)
    opaque_unless(x.type.rank == 2 and alpha == 1 and (bias is None or is_bias(bias, w)))
    stored = result_type(scale, zero_point, a.dtype) if scale else None
    result = ctx.emit(
        "dense", x, w, _bias(ctx, bias, x, w), stored=stored, activation="none", keep_dims=False
    )
    return result if scale else ctx.emit("dequantize", result)


register("com.microsoft.QGemm", read=_read_gemm, sees_scales=True)


def _read_binary(
    ctx: ReadContext,
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    scale: Value,
    zero_point: Value | None = None,
) -> Value:
    a, b = with_scale(ctx, a, a_scale, a_zero), with_scale(ctx, b, b_scale, b_zero)
    return ctx.emit(
        "add" if ctx.name.endswith("Add") else "multiply",
        a,
        b,
        stored=result_type(scale, zero_point, a.dtype),
    )


register("com.microsoft.QLinearAdd", read=_read_binary, sees_scales=True, quantized_inputs=slice(0, 4, 3))
register("com.microsoft.QLinearMul", read=_read_binary, sees_scales=True, quantized_inputs=slice(0, 4, 3))


def _read_concat(ctx: ReadContext, scale: Value, zero_point: Value, *triples: Value, axis: int) -> Value:
    xs = [with_scale(ctx, *triple) for triple in zip(triples[::3], triples[1::3], triples[2::3], strict=True)]
    stored = result_type(scale, zero_point, xs[0].dtype)
    return ctx.emit("concatenate", *xs, stored=stored, axis=axis_of(axis, xs[0].type.rank), activation="none")


register(
    "com.microsoft.QLinearConcat", read=_read_concat, sees_scales=True, quantized_inputs=slice(2, None, 3)
)


def _register_unary(name: str, read: Callable[..., Value]) -> None:
    """For the operators whose inputs are x, its scale and zero point, and those of the result.

    `read` gets x with its quantization, the type of the result, and the attributes.
    """

    def read_scales(
        ctx: ReadContext,
        x: Value,
        x_scale: Value,
        x_zero: Value | None,
        scale: Value,
        zero_point: Value | None = None,
        **given: Any,
    ) -> Value:
        return read(
            ctx, with_scale(ctx, x, x_scale, x_zero), result_type(scale, zero_point, x.dtype), **given
        )

    register(name, read=read_scales, sees_scales=True)


def _read_sigmoid(ctx: ReadContext, x: Value, stored: TensorType) -> Value:
    return ctx.emit("sigmoid", x, stored=stored)


def _read_leaky_relu(ctx: ReadContext, x: Value, stored: TensorType, alpha: float = 0.01) -> Value:
    return ctx.emit("leaky_relu", x, stored=stored, alpha=as_float32(alpha))


def _read_softmax(ctx: ReadContext, x: Value, stored: TensorType, opset: int, axis: int = -1) -> Value:
    return softmax(ctx, "softmax", x, axis, opset, stored)


def _read_average(
    ctx: ReadContext, x: Value, stored: TensorType, channels_last: int = 0, **given: Any
) -> Value:
    opaque_unless(not channels_last)
    return pool(ctx, "avg", x, stored, **given)


def _read_global_average(ctx: ReadContext, x: Value, stored: TensorType, channels_last: int = 0) -> Value:
    opaque_unless(not channels_last)
    return pool(ctx, "avg", x, stored, kernel_shape=x.shape[2:])


_register_unary("com.microsoft.QLinearSigmoid", _read_sigmoid)
_register_unary("com.microsoft.QLinearLeakyRelu", _read_leaky_relu)
_register_unary("com.microsoft.QLinearSoftmax", _read_softmax)
_register_unary("com.microsoft.QLinearAveragePool", _read_average)
_register_unary("com.microsoft.QLinearGlobalAveragePool", _read_global_average)
