"""ONNX Runtime's own operators for weights of 2, 4 or 8 bits that are quantized in blocks."""

from typing import Any

from offloadlab.formats.onnx.operators.reading import ReadContext
from offloadlab.formats.onnx.operators.registry import register
from offloadlab.formats.onnx.tensors import is_ordinary
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import Value
from offloadlab.ops.building import axis_of


def _read_matmul(
    ctx: ReadContext,
    x: Value,
    packed: Value,
    scales: Value,
    zero_points: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    opaque_unless(bits in (2, 4, 8) and packed.type.size and not weight_prepacked)
    attrs: dict[str, Any] = {
        "units": N,
        "inputs": K,
        "bits": bits,
        "block_size": block_size,
        "accuracy_level": accuracy_level,
    }
    return ctx.emit(ctx.op, x, packed, scales, zero_points, groups, bias, **attrs)


register("com.microsoft.MatMulNBits", "blocked_dense", read=_read_matmul, write=None)


def _read_gather(
    ctx: ReadContext,
    table: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Value:
    opaque_unless(table.type.is_integer and is_ordinary(scales.dtype) and bits in (2, 4, 8))
    attrs: dict[str, Any] = {
        "axis": axis_of(gather_axis, table.type.rank),
        "block_axis": axis_of(quantize_axis, table.type.rank),
        "block_size": block_size,
        # An int4 tensor was unpacked when it was read.
        "packed_bits": bits if table.dtype == "uint8" else 8,
    }
    return ctx.emit(ctx.op, table, indices, scales, zero_points, **attrs)


register(
    "com.microsoft.GatherBlockQuantized", "blocked_gather", read=_read_gather, write=None, any_dtype=True
)
