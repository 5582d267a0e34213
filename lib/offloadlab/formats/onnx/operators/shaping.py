"""Operators that rearrange data: reshape, transpose, join, split and pad."""

import math

import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.formats.onnx.draft import Draft, Operand, int64s
from offloadlab.formats.onnx.operators.reading import Ints, ReadContext, Results, constant, data_of, numbers
from offloadlab.formats.onnx.operators.registry import FILE_NAMES, register, register_writer, with_attributes
from offloadlab.formats.onnx.operators.writing import channels_first, scalar
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import Node, Value
from offloadlab.ops.building import axis_of, one_of

register("Identity", "reinterpret", read=lambda ctx, x: ctx.reshape(x, x.shape), keeps_scale=True)


def _read_dropout(
    ctx: ReadContext,
    x: Value,
    rate: Value | None = None,
    training: Value | None = None,
    *,
    ratio: float = 0,
    seed: int = 0,
) -> Results:
    opaque_unless(training is None or not data_of(training).any())
    return [x] if ctx.opset < 10 else [x, constant(np.broadcast_to(True, x.shape))]


register("Dropout", read=_read_dropout)


def _read_reshape(ctx: ReadContext, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = [
        x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(numbers(shape))
    ]
    return ctx.reshape(ctx.per_tensor(x), sizes)


def _read_flatten(ctx: ReadContext, x: Value, *, axis: int = 1) -> Value:
    cut = axis if axis == x.type.rank else axis_of(axis, x.type.rank)
    return ctx.reshape(ctx.per_tensor(x), (math.prod(x.shape[:cut]), math.prod(x.shape[cut:])))


def _read_squeeze(ctx: ReadContext, x: Value, given_axes: Value | None = None, *, axes: Ints = None) -> Value:
    chosen = {axis_of(axis, x.type.rank) for axis in numbers(given_axes or axes)}
    dropped = chosen or {axis for axis, size in enumerate(x.shape) if size == 1}
    return ctx.reshape(ctx.per_tensor(x), [size for axis, size in enumerate(x.shape) if axis not in dropped])


def _read_unsqueeze(
    ctx: ReadContext, x: Value, given_axes: Value | None = None, *, axes: Ints = None
) -> Value:
    added, shape = numbers(given_axes or axes), list(x.shape)
    for axis in sorted(axis_of(axis, x.type.rank + len(added)) for axis in added):
        shape.insert(axis, 1)
    return ctx.reshape(ctx.per_tensor(x), shape)


def _write_reshape(draft: Draft, node: Node) -> Operand:
    return draft.reshape(node.input(0), node.output.shape)


register("Reshape", "reshape", read=_read_reshape, write=_write_reshape, keeps_scale=True)
register("Flatten", read=_read_flatten, keeps_scale=True)
register("Squeeze", read=_read_squeeze, keeps_scale=True)
register("Unsqueeze", read=_read_unsqueeze, keeps_scale=True)


def _read_transpose(ctx: ReadContext, x: Value, *, perm: Ints = None) -> Value:
    return ctx.emit("transpose", x, axes=tuple(perm or reversed(range(x.type.rank))))


def _write_transpose(draft: Draft, node: Node) -> Operand:
    return draft.transpose(node.input(0), node.attrs["axes"])


register("Transpose", "transpose", read=_read_transpose, write=_write_transpose, keeps_scale=True)


def _read_expand(ctx: ReadContext, x: Value, shape: Value) -> Value:
    return ctx.emit("broadcast_to", ctx.per_tensor(x), shape=np.broadcast_shapes(x.shape, numbers(shape)))


def _write_expand(draft: Draft, node: Node) -> Operand:
    return draft.add("Expand", node.input(0), int64s(node.output.shape))


register("Expand", "broadcast_to", read=_read_expand, write=_write_expand, keeps_scale=True)


def _read_tile(ctx: ReadContext, x: Value, repeats: Value) -> Value:
    return ctx.emit("tile", ctx.per_tensor(x), repeats=numbers(repeats))


def _write_tile(draft: Draft, node: Node) -> Operand:
    return draft.add("Tile", node.input(0), int64s(node.attrs["repeats"]))


register("Tile", "tile", read=_read_tile, write=_write_tile, keeps_scale=True)


def _read_concat(ctx: ReadContext, *inputs: Value, axis: int) -> Value:
    neutral = ctx.per_tensor if len({x.quant for x in inputs}) == 1 else ctx.plain
    return ctx.emit(
        "concatenate", *map(neutral, inputs), axis=axis_of(axis, inputs[0].type.rank), activation="none"
    )


def _write_stack(draft: Draft, node: Node) -> Operand:
    axis = node.attrs["axis"]
    return draft.add("Concat", *(draft.add("Unsqueeze", x, int64s([axis])) for x in node.inputs), axis=axis)


register("Concat", "concatenate", read=_read_concat, write=with_attributes("axis"), sees_scales=True)
register_writer("stack", write=_write_stack)


def _read_split(
    ctx: ReadContext,
    x: Value,
    given: Value | None = None,
    *,
    axis: int = 0,
    split: Ints = None,
    num_outputs: int = 0,
) -> Results:
    axis, pieces = axis_of(axis, x.type.rank), len(ctx.wanted)
    most = math.ceil(x.shape[axis] / pieces)
    sizes = numbers(given or split) or (*[most] * (pieces - 1), x.shape[axis] - most * (pieces - 1))
    if len(sizes) != pieces:
        raise ModelError(f"It gives {len(sizes)} sizes for {pieces} outputs.")
    return ctx.emit_many("split", ctx.per_tensor(x), axis=axis, sizes=sizes)


def _write_split(draft: Draft, node: Node) -> list[str]:
    sizes = node.attrs["sizes"]
    return draft.add_many(len(sizes), "Split", node.input(0), int64s(sizes), axis=node.attrs["axis"])


def _write_unstack(draft: Draft, node: Node) -> list[str]:
    x, axis = node.input(0), node.attrs["axis"]
    return [draft.add("Gather", x, np.array(i, np.int64), axis=axis) for i in range(len(node.outputs))]


register("Split", "split", read=_read_split, write=_write_split, keeps_scale=True)
register_writer("unstack", write=_write_unstack)


def _read_pad(
    ctx: ReadContext,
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
        opaque_unless(min(before, 0) + min(after, 0) >= -x.shape[axis])

    def padded(data: Value, number: float) -> Value:
        manner = one_of(mode, ("constant", "reflect", "edge", "wrap"), "mode")
        return ctx.emit(
            "pad", data, widths=tuple(widths), value=np.array(number, data.dtype).item(), mode=manner
        )

    if fill is None or not fill.type.size or mode != "constant":
        return padded(ctx.per_tensor(x), value)
    if fill.data is not None:
        return padded(ctx.per_tensor(x), fill.data.item())
    inside = padded(constant(np.broadcast_to(True, x.shape)), False)
    return ctx.emit("where", inside, padded(ctx.plain(x), 0), ctx.shaped(ctx.plain(fill), ()))


def _write_pad(draft: Draft, node: Node) -> Operand:
    x, widths, mode = node.input(0), node.attrs["widths"], node.attrs["mode"]
    if mode == "symmetric":
        padded: Operand = x
        for axis, (size, pair) in enumerate(zip(x.shape, widths, strict=True)):
            if any(pair):
                padded = draft.add("Gather", padded, int64s(np.pad(np.arange(size), pair, mode)), axis=axis)
        return padded
    value = scalar(node.attrs["value"], x) if mode == "constant" else None
    return draft.add("Pad", x, int64s(np.transpose(widths).ravel()), value, mode=mode)


register("Pad", "pad", read=_read_pad, write=_write_pad, keeps_scale=True)


def _read_depth_to_space(ctx: ReadContext, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    order = one_of(mode, ("DCR", "CRD"), "mode")
    return ctx.emit("depth_to_space", ctx.per_tensor(x), block=blocksize, layout="NCHW", mode=order)


def _read_space_to_depth(ctx: ReadContext, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    opaque_unless(mode == "DCR")
    return ctx.emit("space_to_depth", ctx.per_tensor(x), block=blocksize, layout="NCHW")


@channels_first
def _write_blocks(draft: Draft, node: Node, x: Operand) -> Operand:
    return draft.add(FILE_NAMES[node.op], x, blocksize=node.attrs["block"], mode=node.attrs.get("mode"))


register("DepthToSpace", "depth_to_space", read=_read_depth_to_space, write=_write_blocks, keeps_scale=True)
register("SpaceToDepth", "space_to_depth", read=_read_space_to_depth, write=_write_blocks, keeps_scale=True)
