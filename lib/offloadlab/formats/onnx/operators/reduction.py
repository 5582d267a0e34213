"""Operators that combine the values along some axes."""

from typing import Any

from offloadlab.formats.onnx.draft import Draft, Operand, element_type, int64s
from offloadlab.formats.onnx.operators.reading import Ints, ReadContext, Results, data_of, numbers
from offloadlab.formats.onnx.operators.registry import FILE_NAMES, one_operator, register
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import Node, Value
from offloadlab.ops.building import axis_of
from offloadlab.ops.reduction import reduction_attributes


def _read_reduction(
    ctx: ReadContext,
    x: Value,
    given_axes: Value | None = None,
    *,
    axes: Ints = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    chosen: Any = numbers(given_axes or axes)
    attrs = reduction_attributes(x, chosen if chosen or noop_with_empty_axes else None, bool(keepdims))
    if ctx.op:
        return ctx.emit(ctx.op, x, **attrs)
    total = ctx.emit("reduce_sum", ctx.emit("abs" if ctx.name == "ReduceL1" else "square", x), **attrs)
    return ctx.emit("sqrt", total) if ctx.name == "ReduceL2" else total


def _write_reduction(draft: Draft, node: Node) -> Operand:
    axes, keep_dims = node.attrs["axes"], int(node.attrs["keep_dims"])
    x = node.input(0)
    return draft.add(FILE_NAMES[node.op], x, int64s(axes), keepdims=keep_dims) if axes else x


register("ReduceMean", "mean", read=_read_reduction, write=_write_reduction)
register("ReduceSum", "reduce_sum", read=_read_reduction, write=_write_reduction)
register("ReduceMax", "reduce_max", read=_read_reduction, write=_write_reduction)
register("ReduceMin", "reduce_min", read=_read_reduction, write=_write_reduction)
register("ReduceProd", "reduce_prod", read=_read_reduction, write=_write_reduction)
register("ReduceL1", read=_read_reduction)
register("ReduceL2", read=_read_reduction)
register("ReduceSumSquare", read=_read_reduction)


def _read_arg(
    ctx: ReadContext, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    opaque_unless(not select_last_index)
    return ctx.emit(ctx.op, x, axis=axis_of(axis, x.type.rank), keep_dims=bool(keepdims))


def _write_arg(draft: Draft, node: Node) -> Operand:
    found = one_operator(draft, node, axis=node.attrs["axis"], keepdims=int(node.attrs["keep_dims"]))
    dtype = node.output.dtype
    return found if dtype == "int64" else draft.add("Cast", found, to=element_type(dtype))


register("ArgMax", "arg_max", read=_read_arg, write=_write_arg)
register("ArgMin", "arg_min", read=_read_arg, write=_write_arg)


def _read_cumulative_sum(
    ctx: ReadContext, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0
) -> Results:
    opaque_unless(not exclusive and not reverse)
    return ctx.emit("cumulative_sum", x, axis=axis_of(data_of(axis).item(), x.type.rank))


register("CumSum", read=_read_cumulative_sum)
