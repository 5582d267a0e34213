"""Operators that give constants. Exporters compute shapes with them, which fold at load."""

import math
from typing import Any

import numpy as np

from offloadlab.base import limits
from offloadlab.formats.onnx.operators.reading import ReadContext, constant, data_of, numbers
from offloadlab.formats.onnx.operators.registry import register
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import Value


def _read_constant(ctx: ReadContext, **given: Any) -> Value:
    ((kind, value),) = given.items()
    if isinstance(value, Value):
        return value
    return constant(value, np.float32 if "float" in kind else np.int64 if "int" in kind else object)


register("Constant", read=_read_constant)


def _read_shape(ctx: ReadContext, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return constant(x.shape[start:end], np.int64)


register("Shape", read=_read_shape, sees_scales=True, any_dtype=True)
register("Size", read=lambda ctx, x: constant(x.type.size, np.int64), sees_scales=True, any_dtype=True)


def _read_constant_of_shape(ctx: ReadContext, shape: Value, *, value: Value | None = None) -> Value:
    cell = ctx.shaped(value, ()) if value else constant(0, np.float32)
    return ctx.emit("broadcast_to", cell, shape=numbers(shape))


register("ConstantOfShape", read=_read_constant_of_shape)


def _read_range(ctx: ReadContext, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    first, last, step = (data_of(value).item() for value in (start, limit, delta))
    length = max(math.ceil((last - first) / step), 0)
    limits.TENSOR_BYTES.check(8 * length, "The range")
    return constant(first + step * np.arange(length), start.dtype)


register("Range", read=_read_range)


def _read_scatter(
    ctx: ReadContext, x: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    """Of constants only, which is how exporters assign to a part of a shape."""
    opaque_unless(reduction == "none")
    result = data_of(x).copy()
    result[tuple(np.moveaxis(data_of(indices), -1, 0))] = data_of(updates)
    return constant(result)


register("ScatterND", read=_read_scatter)
