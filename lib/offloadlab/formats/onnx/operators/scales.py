"""The scale and zero point inputs of quantized operators.

Constant ones go into the tensors' types, which gives the very operators that a TFLite file has. Those that
are computed, or that cover blocks, become plain arithmetic.
"""

import contextlib
from collections.abc import Mapping, Sequence

import ml_dtypes
import numpy as np
import onnx

from offloadlab.base.errors import ModelError
from offloadlab.formats.onnx.operators.reading import ReadContext, constant, data_of
from offloadlab.formats.onnx.operators.registry import OPERATORS
from offloadlab.formats.onnx.serialized import operator_name
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import Quant, TensorType, Value
from offloadlab.ops.building import axis_of


def expected_quants(protos: Sequence[onnx.NodeProto], stored: Mapping[str, Value]) -> dict[str, Quant]:
    """By tensor name, the quantization that its first reader assumes. ONNX declares none for inputs."""
    expected: dict[str, Quant] = {}
    for proto in reversed(protos):
        names, known = list(proto.input), OPERATORS.get(operator_name(proto))
        if known and known.keeps_scale and names and proto.output and proto.output[0] in expected:
            expected[names[0]] = expected[proto.output[0]]
        elif proto.op_type.startswith(("QLinear", "QGemm", "DequantizeLinear")):
            for place in range(len(names))[known.quantized_inputs if known else slice(1)]:
                parameters = [stored.get(name) for name in names[place + 1 : place + 3] if name]
                if parameters and all(value and value.type.size == 1 for value in parameters):
                    with contextlib.suppress(ModelError):
                        if quant := quant_of(*parameters):  # type: ignore[arg-type]
                            expected[names[place]] = quant
    return expected


def quant_of(scale: Value, zero_point: Value | None = None, axis: int | None = None) -> Quant | None:
    """None unless the scales are float32 constants: one for the tensor, or one per slice along `axis`."""
    if scale.data is None or (zero_point and zero_point.data is None) or scale.dtype != "float32":
        return None
    if scale.type.size != 1 and (axis is None or scale.type.rank != 1):
        return None
    return Quant.of(scale.data, data_of(zero_point) if zero_point else 0, axis)


def with_scale(
    ctx: ReadContext, x: Value, scale: Value, zero_point: Value | None, axis: int | None = None
) -> Value:
    """x with that quantization in its type. Unless it is constant, the operator stays opaque."""
    quant = quant_of(scale, zero_point, axis)
    opaque_unless(quant)
    _check_stored(x.dtype, zero_point)
    return ctx.with_quant(x, quant)


def _check_stored(dtype: str, zero_point: Value | None) -> None:
    if "int" not in dtype or (zero_point and zero_point.dtype != dtype):
        beside = f" with a {zero_point.dtype} zero point" if zero_point else ""
        raise ModelError(f"It needs integers and a zero point of one dtype, not {dtype} data{beside}.")


def result_type(scale: Value, zero_point: Value | None, default_dtype: str) -> TensorType:
    """The dtype and quantization of a result, as `ReadContext.emit` takes them."""
    quant, dtype = quant_of(scale, zero_point), zero_point.dtype if zero_point else default_dtype
    opaque_unless(quant)
    _check_stored(dtype, None)
    return TensorType((), dtype, quant)


def broadcastable(ctx: ReadContext, parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or zero point, shaped to broadcast against x."""
    if parameter.type.size == 1:
        return ctx.shaped(parameter, ())
    axis = axis_of(axis, x.type.rank)
    if block_size:
        blocks = constant(np.arange(x.shape[axis]) // block_size)
        return ctx.emit("gather", parameter, blocks, axis=axis, batch_dims=0)
    return ctx.shaped(parameter, (x.shape[axis], *[1] * (x.type.rank - 1 - axis)))


def to_stored(ctx: ReadContext, steps: Value, zero_point: Value | None, dtype: str) -> Value:
    """Rounds real ÷ scale, adds the zero point and saturates."""
    whole = ctx.cast(ctx.emit("round", steps), "float32")
    shifted = ctx.emit("add", whole, ctx.cast(zero_point, "float32")) if zero_point else whole
    # Unlike NumPy, ml_dtypes knows the range of int4.
    held = ml_dtypes.iinfo(dtype)
    return ctx.cast(ctx.emit("clip", shifted, min=int(held.min), max=int(held.max)), dtype)


def centred(ctx: ReadContext, x: Value, zero_point: Value | None, dtype: str) -> Value:
    """x less its zero point, in a wider dtype."""
    wide = ctx.cast(ctx.plain(x), dtype)
    return ctx.emit("subtract", wide, ctx.cast(ctx.plain(zero_point), dtype)) if zero_point else wide
