"""Operators that move data, and those that shape arithmetic is made of."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from offloadlab.base import limits
from offloadlab.base.errors import ModelError
from offloadlab.formats.onnx.conversion import (
    Conversion,
    Results,
    constant,
    converts,
    known,
    numbers,
    require,
)
from offloadlab.ir import Value
from offloadlab.ops.building import axis_of, one_of
from offloadlab.ops.indexing import slice_attributes

Ints = Sequence[int] | None

# Their first output holds values of their first input, which therefore has the same scale.
KEEP_SCALE = frozenset(
    {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Split", "Slice", "Gather"}
    | {"Expand", "Tile", "Pad", "DepthToSpace", "SpaceToDepth", "MaxPool", "Resize"}
)


@converts("Constant")
def _constant(c: Conversion, **given: Any) -> Value:
    ((kind, value),) = given.items()
    if isinstance(value, Value):
        return value
    return constant(value, np.float32 if "float" in kind else np.int64 if "int" in kind else object)


@converts("Shape", sees_scales=True, any_dtype=True)
def _shape(c: Conversion, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return constant(x.shape[start:end], np.int64)


@converts("Size", sees_scales=True, any_dtype=True)
def _size(c: Conversion, x: Value) -> Value:
    return constant(x.type.size, np.int64)


@converts("ConstantOfShape")
def _filled(c: Conversion, shape: Value, *, value: Value | None = None) -> Value:
    cell = c.shaped(value, ()) if value else constant(0, np.float32)
    return c.emit("broadcast_to", cell, shape=numbers(shape))


@converts("Range")
def _range(c: Conversion, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    first, last, step = (known(value).item() for value in (start, limit, delta))
    length = max(math.ceil((last - first) / step), 0)
    limits.TENSOR_BYTES.check(8 * length, "The range")
    return constant(first + step * np.arange(length), start.dtype)


@converts("Trilu")
def _triangle(c: Conversion, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    (rows, columns), diagonal = x.shape[-2:], known(k).item() if k else 0
    offsets = np.arange(columns) - np.arange(rows)[:, None]
    kept = offsets >= diagonal if upper else offsets <= diagonal
    return c.emit("where", constant(kept), x, constant(0, x.dtype))


@converts("ScatterND")
def _scatter(c: Conversion, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    """Of constants only, which is how exporters assign to a part of a shape."""
    require(reduction == "none")
    result = known(x).copy()
    result[tuple(np.moveaxis(known(indices), -1, 0))] = known(updates)
    return constant(result)


@converts("Identity", sees_scales=True)
def _identity(c: Conversion, x: Value) -> Value:
    return c.reshape(x, x.shape)


@converts("Dropout")
def _dropout(
    c: Conversion,
    x: Value,
    rate: Value | None = None,
    training: Value | None = None,
    *,
    ratio: float = 0,
    seed: int = 0,
) -> Results:
    require(training is None or not known(training).any())
    return [x] if c.opset < 10 else [x, constant(np.broadcast_to(True, x.shape))]


@converts("Reshape", sees_scales=True)
def _reshape(c: Conversion, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = [
        x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(numbers(shape))
    ]
    return c.reshape(c.movable(x), sizes)


@converts("Flatten", sees_scales=True)
def _flatten(c: Conversion, x: Value, *, axis: int = 1) -> Value:
    cut = axis if axis == x.type.rank else axis_of(axis, x.type.rank)
    return c.reshape(c.movable(x), (math.prod(x.shape[:cut]), math.prod(x.shape[cut:])))


@converts("Squeeze", sees_scales=True)
def _squeeze(c: Conversion, x: Value, given_axes: Value | None = None, *, axes: Ints = None) -> Value:
    chosen = {axis_of(axis, x.type.rank) for axis in numbers(given_axes or axes)}
    dropped = chosen or {axis for axis, size in enumerate(x.shape) if size == 1}
    return c.reshape(c.movable(x), [size for axis, size in enumerate(x.shape) if axis not in dropped])


@converts("Unsqueeze", sees_scales=True)
def _unsqueeze(c: Conversion, x: Value, given_axes: Value | None = None, *, axes: Ints = None) -> Value:
    added, shape = numbers(given_axes or axes), list(x.shape)
    for axis in sorted(axis_of(axis, x.type.rank + len(added)) for axis in added):
        shape.insert(axis, 1)
    return c.reshape(c.movable(x), shape)


@converts("Transpose", sees_scales=True)
def _transpose(c: Conversion, x: Value, *, perm: Ints = None) -> Value:
    return c.emit("transpose", x, axes=tuple(perm or reversed(range(x.type.rank))))


@converts("Expand", sees_scales=True)
def _expand(c: Conversion, x: Value, shape: Value) -> Value:
    return c.emit("broadcast_to", c.movable(x), shape=np.broadcast_shapes(x.shape, numbers(shape)))


@converts("Tile", sees_scales=True)
def _tile(c: Conversion, x: Value, repeats: Value) -> Value:
    return c.emit("tile", c.movable(x), repeats=numbers(repeats))


@converts("Concat", sees_scales=True)
def _concat(c: Conversion, *inputs: Value, axis: int) -> Value:
    neutral = c.movable if len({x.quant for x in inputs}) == 1 else c.plain
    return c.emit(
        "concatenate", *map(neutral, inputs), axis=axis_of(axis, inputs[0].type.rank), activation="none"
    )


@converts("Split", sees_scales=True)
def _split(
    c: Conversion,
    x: Value,
    given: Value | None = None,
    *,
    axis: int = 0,
    split: Ints = None,
    num_outputs: int = 0,
) -> Results:
    axis, pieces = axis_of(axis, x.type.rank), len(c.wanted)
    most = math.ceil(x.shape[axis] / pieces)
    sizes = numbers(given or split) or (*[most] * (pieces - 1), x.shape[axis] - most * (pieces - 1))
    if len(sizes) != pieces:
        raise ModelError(f"It gives {len(sizes)} sizes for {pieces} outputs.")
    return c.several("split", c.movable(x), axis=axis, sizes=sizes)


@converts("Slice", sees_scales=True)
def _slice(
    c: Conversion, x: Value, *bounds: Value | None, starts: Ints = None, ends: Ints = None, axes: Ints = None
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
    return c.emit("slice", c.movable(x), **slice_attributes(x.shape, key))


@converts("Gather", sees_scales=True)
def _gather(c: Conversion, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return c.emit("gather", c.movable(x), indices, axis=axis_of(axis, x.type.rank), batch_dims=0)


@converts("GatherElements")
def _gather_elements(c: Conversion, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return c.emit("gather_elements", x, indices, axis=axis_of(axis, x.type.rank))


@converts("GatherND")
def _gather_nd(c: Conversion, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    require(not batch_dims)
    return c.emit("gather_nd", x, indices)


@converts("Pad", sees_scales=True)
def _pad(
    c: Conversion,
    x: Value,
    given: Value | None = None,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
    pads: Ints = None,
    value: float = 0,
) -> Value:
    flat, along = numbers(given or pads), numbers(axes) or range(x.type.rank)
    widths = [(0, 0)] * x.type.rank
    for axis, before, after in zip(along, flat[: len(along)], flat[len(along) :], strict=True):
        widths[axis_of(axis, x.type.rank)] = (before, after)
        require(min(before, 0) + min(after, 0) >= -x.shape[axis])

    def padded(data: Value, number: float) -> Value:
        manner = one_of(mode, ("constant", "reflect", "edge", "wrap"), "mode")
        return c.emit(
            "pad", data, widths=tuple(widths), value=np.array(number, data.dtype).item(), mode=manner
        )

    if fill is None or not fill.type.size or mode != "constant":
        return padded(c.movable(x), value)
    if fill.data is not None:
        return padded(c.movable(x), fill.data.item())
    inside = padded(constant(np.broadcast_to(True, x.shape)), False)
    return c.emit("where", inside, padded(c.plain(x), 0), c.shaped(c.plain(fill), ()))


@converts("DepthToSpace", sees_scales=True)
def _depth_to_space(c: Conversion, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    order = one_of(mode, ("DCR", "CRD"), "mode")
    return c.emit("depth_to_space", c.movable(x), block=blocksize, layout="NCHW", mode=order)


@converts("SpaceToDepth", sees_scales=True)
def _space_to_depth(c: Conversion, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require(mode == "DCR")
    return c.emit("space_to_depth", c.movable(x), block=blocksize, layout="NCHW")
