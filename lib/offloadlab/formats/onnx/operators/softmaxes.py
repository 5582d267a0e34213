"""Softmax and its logarithm."""

import math
from typing import Any

from offloadlab.formats.onnx.draft import Draft, Operand
from offloadlab.formats.onnx.operators.reading import ReadContext
from offloadlab.formats.onnx.operators.registry import register, with_attributes
from offloadlab.formats.onnx.operators.writing import scalar
from offloadlab.ir import Node, TensorType, Value
from offloadlab.ops.building import axis_of


def softmax(
    ctx: ReadContext, op: str, x: Value, axis: int | None, opset: int, stored: TensorType | None = None
) -> Value:
    """Emits `op`. Before opset 13, ONNX normalizes over `axis` and all later axes together."""
    axis = axis_of((1 if opset < 13 else -1) if axis is None else axis, x.type.rank)
    attrs = {"beta": 1.0} if op == "softmax" else {}
    if op == "softmax" and opset >= 13 and x.dtype == "float16":
        # The standard defines it by these steps, each rounded to the data's type, which shows in float16.
        along: dict[str, Any] = {"axes": (axis,), "keep_dims": True}
        powers = ctx.emit("exp", ctx.emit("subtract", x, ctx.emit("reduce_max", x, **along)))
        return ctx.emit("divide", powers, ctx.emit("reduce_sum", powers, **along))
    if opset >= 13 or math.prod(x.shape[axis + 1 :]) == 1:
        return ctx.emit(op, x, stored=stored, axis=axis, **attrs)
    rows = ctx.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))
    return ctx.reshape(ctx.emit(op, rows, stored=stored, axis=1, **attrs), x.shape)


def _read_softmax(ctx: ReadContext, x: Value, *, axis: int | None = None) -> Value:
    return softmax(ctx, ctx.op, x, axis, ctx.opset)


def _write_softmax(draft: Draft, node: Node) -> Operand:
    x, beta = node.input(0), node.attrs["beta"]
    sharpened = x if beta == 1 else draft.add("Mul", x, scalar(beta, x))
    return draft.add("Softmax", sharpened, axis=node.attrs["axis"])


register("Softmax", "softmax", read=_read_softmax, write=_write_softmax)
register("LogSoftmax", "log_softmax", read=_read_softmax, write=with_attributes("axis"))
