"""Changes of dtype and of quantization."""

import numpy as np

from offloadlab.formats.onnx.draft import Draft, Operand, element_type
from offloadlab.formats.onnx.operators.reading import ReadContext
from offloadlab.formats.onnx.operators.registry import FILE_NAMES, register
from offloadlab.formats.onnx.operators.scales import broadcastable, centred, quant_of, to_stored, with_scale
from offloadlab.formats.onnx.tensors import dtype_of, is_ordinary
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import Node, TensorType, Value
from offloadlab.ops.building import axis_of

_STORED = ("int2", "uint2", "int4", "uint4", "int8", "uint8", "int16", "uint16")


def _cast(ctx: ReadContext, x: Value, dtype: str) -> Value:
    opaque_unless(is_ordinary(dtype))
    return ctx.emit("cast", x, stored=TensorType((), dtype))


# `saturate` and `round_mode` concern only 8-bit floats.
def _read_cast(ctx: ReadContext, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return _cast(ctx, x, dtype_of(to))


def _read_cast_like(
    ctx: ReadContext, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    return _cast(ctx, x, like.dtype)


def _write_cast(draft: Draft, node: Node) -> Operand:
    return draft.add("Cast", node.input(0), to=element_type(node.output.dtype))


register("Cast", "cast", read=_read_cast, write=_write_cast)
register("CastLike", read=_read_cast_like)


def _channel_axis(x: Value, scale: Value, axis: int, block_size: int) -> int | None:
    return None if block_size or scale.type.size == 1 else axis_of(axis, x.type.rank)


def _read_quantize(
    ctx: ReadContext,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = zero_point.dtype if zero_point else dtype_of(output_dtype) if output_dtype else "uint8"
    working = dtype_of(precision) if precision else scale.dtype
    opaque_unless(dtype in _STORED and working in ("float16", "float32"))
    opaque_unless(is_ordinary(x.dtype) and is_ordinary(scale.dtype))
    quant = is_ordinary(dtype) and quant_of(scale, zero_point, _channel_axis(x, scale, axis, block_size))
    if quant and x.dtype == working == "float32":
        return ctx.emit_many("quantize", x, types=[TensorType(x.shape, dtype, quant)])[0]
    steps = ctx.emit(
        "divide", ctx.cast(x, working), ctx.cast(broadcastable(ctx, scale, x, axis, block_size), working)
    )
    return to_stored(ctx, steps, zero_point and broadcastable(ctx, zero_point, x, axis, block_size), dtype)


def _read_dequantize(
    ctx: ReadContext,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    opaque_unless(is_ordinary(dtype) and is_ordinary(scale.dtype))
    # A model's own input of 4 bits can be neither generated nor handed to a runtime.
    opaque_unless(x.is_constant or is_ordinary(x.dtype) or (x.type.is_integer and x.made_by))
    # Quantizers give weights that are all zero a scale of 0, and blocks of 4-bit weights negative ones.
    is_odd = x.is_constant and scale.data is not None and (scale.data <= 0).any()
    along = _channel_axis(x, scale, axis, block_size)
    if is_ordinary(x.dtype) and dtype == "float32" and not is_odd and quant_of(scale, zero_point, along):
        return ctx.emit("dequantize", with_scale(ctx, x, scale, zero_point, along))
    steps = centred(ctx, x, zero_point and broadcastable(ctx, zero_point, x, axis, block_size), "float32")
    real = ctx.emit("multiply", steps, ctx.cast(broadcastable(ctx, scale, x, axis, block_size), "float32"))
    return ctx.cast(real, dtype)


def _write_qdq(draft: Draft, node: Node) -> Operand:
    x, y = node.input(0), node.output
    stored = y if node.op == "quantize" else x
    if stored.quant is None:
        return _write_cast(draft, node)
    quant, shape = stored.quant, -1 if stored.quant.per_channel else ()
    scales = np.array(quant.scales, (x if stored is y else y).dtype).reshape(shape)
    zero_points = np.array(quant.zero_points, stored.dtype).reshape(shape)
    return draft.add(FILE_NAMES[node.op], x, scales, zero_points, axis=quant.axis)


register("QuantizeLinear", "quantize", read=_read_quantize, write=_write_qdq, any_dtype=True)
register(
    "DequantizeLinear",
    "dequantize",
    read=_read_dequantize,
    write=_write_qdq,
    sees_scales=True,
    any_dtype=True,
)
register("com.microsoft.QuantizeLinear", read=_read_quantize, any_dtype=True)
register("com.microsoft.DequantizeLinear", read=_read_dequantize, sees_scales=True, any_dtype=True)
register("DynamicQuantizeLinear", read=lambda ctx, x: ctx.emit_many("dynamic_quantize", x))
