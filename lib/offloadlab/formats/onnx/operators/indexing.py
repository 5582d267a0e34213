"""Operators that pick parts of a tensor."""

import numpy as np

from offloadlab.formats.onnx.draft import Draft, Operand, element_type, int64s
from offloadlab.formats.onnx.operators.reading import Ints, ReadContext, constant, data_of, numbers
from offloadlab.formats.onnx.operators.registry import FILE_NAMES, register
from offloadlab.formats.onnx.operators.writing import cannot_write
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import Node, Value
from offloadlab.ops.building import axis_of
from offloadlab.ops.indexing import slice_attributes


def _read_slice(
    ctx: ReadContext,
    x: Value,
    *bounds: Value | None,
    starts: Ints = None,
    ends: Ints = None,
    axes: Ints = None,
) -> Value:
    begins, stops, along, steps = map(
        numbers, (*bounds, None, None)[:4] if bounds else (starts, ends, axes, None)
    )
    key = [slice(None)] * x.type.rank
    for axis, begin, stop, step in zip(
        along or range(len(begins)), begins, stops, steps or [1] * len(begins), strict=True
    ):
        # Unlike Python, ONNX starts a backward slice that begins before the data at the first cell.
        key[axis_of(axis, x.type.rank)] = slice(max(begin, -x.shape[axis]), stop, step)
    return ctx.emit("slice", ctx.per_tensor(x), **slice_attributes(x.shape, key))


def _write_slice(draft: Draft, node: Node) -> Operand:
    x, (begin, end, strides) = node.input(0), (node.attrs[key] for key in ("begin", "end", "strides"))
    kept = tuple(map(len, map(range, begin, end, strides)))
    # To us an end of -1 lies before the first cell, to ONNX it is the last.
    ends = int64s(np.iinfo(np.int64).min if stop < 0 else stop for stop in end)
    cut = draft.add("Slice", x, int64s(begin), ends, int64s(range(len(kept))), int64s(strides)) if kept else x
    return cut if kept == node.output.shape else draft.reshape(cut, node.output.shape)


register("Slice", "slice", read=_read_slice, write=_write_slice, keeps_scale=True)


def _read_gather(ctx: ReadContext, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ctx.emit("gather", ctx.per_tensor(x), indices, axis=axis_of(axis, x.type.rank), batch_dims=0)


def _read_gather_nd(ctx: ReadContext, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    opaque_unless(not batch_dims)
    return ctx.emit("gather_nd", x, indices)


def _write_gather(draft: Draft, node: Node) -> Operand:
    x, indices = node.operands
    if node.attrs.get("batch_dims"):
        raise cannot_write(node, "it has batch axes")
    fits = indices.dtype == "int64" or (indices.dtype, node.op) == ("int32", "gather")
    wide = indices if fits else draft.add("Cast", indices, to=element_type("int64"))
    return draft.add(FILE_NAMES[node.op], x, wide, axis=node.attrs.get("axis"))


register("Gather", "gather", read=_read_gather, write=_write_gather, keeps_scale=True)
register("GatherND", "gather_nd", read=_read_gather_nd, write=_write_gather)


def _read_gather_elements(ctx: ReadContext, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ctx.emit("gather_elements", x, indices, axis=axis_of(axis, x.type.rank))


register("GatherElements", read=_read_gather_elements)


def _read_triangle(ctx: ReadContext, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    (rows, columns), diagonal = x.shape[-2:], data_of(k).item() if k else 0
    offsets = np.arange(columns) - np.arange(rows)[:, None]
    kept = offsets >= diagonal if upper else offsets <= diagonal
    return ctx.emit("where", constant(kept), x, constant(0, x.dtype))


register("Trilu", read=_read_triangle)
