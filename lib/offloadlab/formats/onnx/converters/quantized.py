"""The three forms of quantized models: QDQ, QLinear and dynamic.

Constant scales go into the tensors' types, which gives the very operators that a TFLite file has.
Scales that are computed, or that cover blocks, are spelled out as arithmetic.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from offloadlab.base.errors import ModelError
from offloadlab.formats.onnx.conversion import Conversion, Results, constant, converts, known, require
from offloadlab.formats.onnx.converters import layers
from offloadlab.formats.onnx.converters.elementwise import single
from offloadlab.formats.onnx.converters.shaping import KEEP_SCALE
from offloadlab.formats.onnx.tensors import dtype_of, is_ordinary
from offloadlab.ir import Quant, TensorType, Value
from offloadlab.ops.building import axis_of
from offloadlab.ops.kernel_steps import dtype_range
from offloadlab.ops.products import accumulator_quant

Optional = Value | None
_CONTRIB = "com.microsoft."

# The inputs that are followed by their scale and zero point, where that is not just the first.
_QUANTIZED_INPUTS = {
    **dict.fromkeys(("QLinearAdd", "QLinearMul", "QLinearMatMul"), slice(0, 4, 3)),
    "QLinearConcat": slice(2, None, 3),
}


def expected_quants(protos: Sequence[onnx.NodeProto], stored: Mapping[str, Value]) -> dict[str, Quant]:
    """By tensor name, the scale that its first reader gives it. A model's inputs have no other."""
    expected: dict[str, Quant] = {}
    for proto in reversed(protos):
        names = list(proto.input)
        if proto.op_type in KEEP_SCALE and names and proto.output and proto.output[0] in expected:
            expected[names[0]] = expected[proto.output[0]]
        elif proto.op_type.startswith(("QLinear", "QGemm", "DequantizeLinear")):
            for place in range(len(names))[_QUANTIZED_INPUTS.get(proto.op_type, slice(1))]:
                parameters = [stored.get(name) for name in names[place + 1 : place + 3] if name]
                if parameters and all(value and value.type.size == 1 for value in parameters):
                    with contextlib.suppress(ModelError):
                        if quant := _quant(*parameters):  # type: ignore[arg-type]
                            expected[names[place]] = quant
    return expected


def _quant(scale: Value, zero_point: Optional = None, axis: int | None = None) -> Quant | None:
    """None unless the scales are float32 constants: one for the tensor, or one per slice along `axis`."""
    if scale.data is None or (zero_point and zero_point.data is None) or scale.dtype != "float32":
        return None
    if scale.type.size != 1 and (axis is None or scale.type.rank != 1):
        return None
    return Quant.of(scale.data, known(zero_point) if zero_point else 0, axis)


def _typed(c: Conversion, x: Value, scale: Value, zero_point: Optional, axis: int | None = None) -> Value:
    quant = _quant(scale, zero_point, axis)
    require(quant)
    _check_stored(x.dtype, zero_point)
    return c.with_quant(x, quant)


def _check_stored(dtype: str, zero_point: Optional) -> None:
    if "int" not in dtype or (zero_point and zero_point.dtype != dtype):
        beside = f" with a {zero_point.dtype} zero point" if zero_point else ""
        raise ModelError(f"It needs integers and a zero point of one dtype, not {dtype} data{beside}.")


def _stored(scale: Value, zero_point: Optional, default_dtype: str) -> TensorType:
    quant, dtype = _quant(scale, zero_point), zero_point.dtype if zero_point else default_dtype
    require(quant)
    _check_stored(dtype, None)
    return TensorType((), dtype, quant)


def _spread(c: Conversion, parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or zero point, shaped to broadcast against x."""
    if parameter.type.size == 1:
        return c.shaped(parameter, ())
    axis = axis_of(axis, x.type.rank)
    if block_size:
        blocks = constant(np.arange(x.shape[axis]) // block_size)
        return c.emit("gather", parameter, blocks, axis=axis, batch_dims=0)
    return c.shaped(parameter, (x.shape[axis], *[1] * (x.type.rank - 1 - axis)))


def _saturated(c: Conversion, steps: Value, zero_point: Optional, dtype: str) -> Value:
    """Real numbers of steps as stored integers."""
    whole = c.cast(c.emit("round", steps), "float32")
    shifted = c.emit("add", whole, c.cast(zero_point, "float32")) if zero_point else whole
    low, high = dtype_range(dtype)
    return c.cast(c.emit("clip", shifted, min=low, max=high), dtype)


def _centred(c: Conversion, x: Value, zero_point: Optional, dtype: str) -> Value:
    wide = c.cast(c.plain(x), dtype)
    return c.emit("subtract", wide, c.cast(c.plain(zero_point), dtype)) if zero_point else wide


def _channel_axis(x: Value, scale: Value, axis: int, block_size: int) -> int | None:
    return None if block_size or scale.type.size == 1 else axis_of(axis, x.type.rank)


@converts("QuantizeLinear", _CONTRIB + "QuantizeLinear")
def _quantize(
    c: Conversion,
    x: Value,
    scale: Value,
    zero_point: Optional = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = zero_point.dtype if zero_point else dtype_of(output_dtype) if output_dtype else "uint8"
    working = dtype_of(precision) if precision else scale.dtype
    require(dtype in ("int8", "uint8", "int16", "uint16") and working in ("float16", "float32"))
    quant = _quant(scale, zero_point, _channel_axis(x, scale, axis, block_size))
    if quant and x.dtype == working == "float32":
        return c.several("quantize", x, types=[TensorType(x.shape, dtype, quant)])[0]
    steps = c.emit("divide", c.cast(x, working), c.cast(_spread(c, scale, x, axis, block_size), working))
    return _saturated(c, steps, zero_point and _spread(c, zero_point, x, axis, block_size), dtype)


@converts("DequantizeLinear", _CONTRIB + "DequantizeLinear", sees_scales=True, any_dtype=True)
def _dequantize(
    c: Conversion,
    x: Value,
    scale: Value,
    zero_point: Optional = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    require(is_ordinary(dtype) and is_ordinary(scale.dtype) and (x.is_constant or is_ordinary(x.dtype)))
    # Quantizers give weights that are all zero a scale of 0, and blocks of 4-bit weights negative ones.
    is_odd = x.is_constant and scale.data is not None and (scale.data <= 0).any()
    along = _channel_axis(x, scale, axis, block_size)
    if is_ordinary(x.dtype) and dtype == "float32" and not is_odd and _quant(scale, zero_point, along):
        return c.emit("dequantize", _typed(c, x, scale, zero_point, along))
    steps = _centred(c, x, zero_point and _spread(c, zero_point, x, axis, block_size), "float32")
    real = c.emit("multiply", steps, c.cast(_spread(c, scale, x, axis, block_size), "float32"))
    return c.cast(real, dtype)


@converts("DynamicQuantizeLinear")
def _quantize_dynamically(c: Conversion, x: Value) -> Results:
    return c.several("dynamic_quantize", x)


_SUMS = TensorType((), "int32")


@converts("ConvInteger")
def _convolve_integers(
    c: Conversion, x: Value, w: Value, x_zero: Optional = None, w_zero: Optional = None, **given: Any
) -> Value:
    data = _centred(c, x, x_zero and c.shaped(x_zero, ()), "int16")
    weights = _centred(c, w, w_zero and _spread(c, w_zero, w, 0), "int16")
    return layers.convolve(c, data, weights, None, _SUMS, **given)


def _per_row(c: Conversion, parameter: Value) -> Value:
    return (
        c.reshape(parameter, (-1, 1)) if parameter.type.rank == 1 and parameter.type.size > 1 else parameter
    )


@converts("MatMulInteger")
def _multiply_integers(
    c: Conversion, a: Value, b: Value, a_zero: Optional = None, b_zero: Optional = None
) -> Value:
    rows = _centred(c, a, a_zero and _per_row(c, a_zero), "int16")
    return layers.multiply_matrices(c, rows, _centred(c, b, b_zero, "int16"), _SUMS)


def _requantized(c: Conversion, sums: Value, a: Value, b: Value, scale: Value, zero_point: Value) -> Value:
    """Sums of products of numbers with the scales a and b, at another scale."""
    a, b, scale = (c.cast(value, "float32") for value in (a, b, scale))
    ratio = c.emit("divide", c.emit("multiply", a, b), scale)
    return _saturated(c, c.emit("multiply", c.cast(sums, "float32"), ratio), zero_point, zero_point.dtype)


def _bias(c: Conversion, bias: Optional, x: Value, w: Value) -> Optional:
    return bias and c.with_quant(c.shaped(bias, w.shape[:1]), accumulator_quant(x, w, 0))


@converts("QLinearConv", sees_scales=True)
def _convolve(
    c: Conversion,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero_point: Value,
    bias: Optional = None,
    **given: Any,
) -> Value:
    if _quant(x_scale, x_zero) and _quant(w_scale, w_zero, 0) and _quant(scale, zero_point):
        x, w = _typed(c, x, x_scale, x_zero), _typed(c, w, w_scale, w_zero, 0)
        return layers.convolve(c, x, w, _bias(c, bias, x, w), _stored(scale, zero_point, x.dtype), **given)
    sums = _convolve_integers(c, x, w, x_zero, w_zero, **given)
    total = c.emit("bias_add", sums, bias, axis=1) if bias else sums
    return _requantized(c, total, x_scale, _spread(c, w_scale, sums, 1), scale, zero_point)


@converts("QLinearMatMul", sees_scales=True)
def _multiply(
    c: Conversion,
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
    if _quant(a_scale, a_zero) and _quant(b_scale, b_zero, columns) and _quant(scale, zero_point):
        a, b = _typed(c, a, a_scale, a_zero), _typed(c, b, b_scale, b_zero, columns)
        return layers.multiply_matrices(c, a, b, _stored(scale, zero_point, a.dtype))
    sums = _multiply_integers(c, a, b, a_zero, b_zero)
    return _requantized(c, sums, _per_row(c, a_scale), b_scale, _per_row(c, scale), _per_row(c, zero_point))


@converts(_CONTRIB + "QGemm", sees_scales=True)
def _gemm(
    c: Conversion,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    bias: Optional = None,
    scale: Optional = None,
    zero_point: Optional = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a, b = _typed(c, a, a_scale, a_zero), _typed(c, b, b_scale, b_zero, 0 if transB else 1)
    x, w = layers.dense_operands(c, a, b, transA, transB)
    require(x.type.rank == 2 and alpha == 1 and (bias is None or layers.is_bias(bias, w)))
    stored = _stored(scale, zero_point, a.dtype) if scale else None
    result = c.emit("dense", x, w, _bias(c, bias, x, w), stored=stored, activation="none", keep_dims=False)
    return result if scale else c.emit("dequantize", result)


@converts(_CONTRIB + "QLinearAdd", _CONTRIB + "QLinearMul", sees_scales=True)
def _combine(
    c: Conversion,
    a: Value,
    a_scale: Value,
    a_zero: Optional,
    b: Value,
    b_scale: Value,
    b_zero: Optional,
    scale: Value,
    zero_point: Optional = None,
) -> Value:
    a, b = _typed(c, a, a_scale, a_zero), _typed(c, b, b_scale, b_zero)
    return c.emit(
        "add" if c.label.endswith("Add") else "multiply", a, b, stored=_stored(scale, zero_point, a.dtype)
    )


@converts(_CONTRIB + "QLinearConcat", sees_scales=True)
def _concatenate(c: Conversion, scale: Value, zero_point: Value, *triples: Value, axis: int) -> Value:
    xs = [_typed(c, *triple) for triple in zip(triples[::3], triples[1::3], triples[2::3], strict=True)]
    stored = _stored(scale, zero_point, xs[0].dtype)
    return c.emit("concatenate", *xs, stored=stored, axis=axis_of(axis, xs[0].type.rank), activation="none")


def _of_one(name: str) -> Callable[[Callable[..., Value]], None]:
    """For the operators that take x, its scale and zero point, and those of the result."""

    def register(function: Callable[..., Value]) -> None:
        @converts(_CONTRIB + name, sees_scales=True)
        def convert(
            c: Conversion,
            x: Value,
            x_scale: Value,
            x_zero: Optional,
            scale: Value,
            zero_point: Optional = None,
            **given: Any,
        ) -> Value:
            return function(c, _typed(c, x, x_scale, x_zero), _stored(scale, zero_point, x.dtype), **given)

    return register


@_of_one("QLinearSigmoid")
def _sigmoid(c: Conversion, x: Value, stored: TensorType) -> Value:
    return c.emit("sigmoid", x, stored=stored)


@_of_one("QLinearLeakyRelu")
def _leaky_relu(c: Conversion, x: Value, stored: TensorType, alpha: float = 0.01) -> Value:
    return c.emit("leaky_relu", x, stored=stored, alpha=single(alpha))


@_of_one("QLinearSoftmax")
def _softmax(c: Conversion, x: Value, stored: TensorType, opset: int, axis: int = -1) -> Value:
    return layers.softmax(c, "softmax", x, axis, opset, stored)


@_of_one("QLinearAveragePool")
def _average(c: Conversion, x: Value, stored: TensorType, channels_last: int = 0, **given: Any) -> Value:
    require(not channels_last)
    return layers.pool(c, "avg", x, stored, **given)


@_of_one("QLinearGlobalAveragePool")
def _average_globally(c: Conversion, x: Value, stored: TensorType, channels_last: int = 0) -> Value:
    require(not channels_last)
    return layers.pool(c, "avg", x, stored, kernel_shape=x.shape[2:])
