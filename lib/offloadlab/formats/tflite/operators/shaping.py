"""Operators that rearrange data: reshape, transpose, join, split and pad."""

import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.formats.tflite.operators import writing
from offloadlab.formats.tflite.operators.reading import NodeSpec, ReadContext, read_operands
from offloadlab.formats.tflite.operators.registry import one_operator, register
from offloadlab.formats.tflite.operators.writing import (
    OperatorSpec,
    Specs,
    cannot_write,
    check_attribute,
    int32s,
)
from offloadlab.formats.tflite.schema_values import numbers
from offloadlab.ir import Node
from offloadlab.ops.shaping import piece_sizes, resolved_shape


def _read_reshape(ctx: ReadContext) -> NodeSpec:
    given = ctx.operands[1] if len(ctx.operands) > 1 else None
    if given is not None and given.type.rank == 1 and given.dtype == "int32":
        shape = ctx.integers(1)
    else:
        shape = numbers(ctx.options.newShape)
        # Old converters wrote a scalar's shape as [0].
        shape = [] if shape == [0] else shape
    return NodeSpec({"shape": resolved_shape(shape, ctx.operand(0).type.size)})


def _read_squeeze(ctx: ReadContext) -> NodeSpec:
    shape = ctx.operand(0).shape
    chosen = {ctx.axis(axis) for axis in numbers(ctx.options.squeezeDims)}
    dropped = chosen or {axis for axis, size in enumerate(shape) if size == 1}
    return NodeSpec({"shape": tuple(size for axis, size in enumerate(shape) if axis not in dropped)})


def _read_expand_dims(ctx: ReadContext) -> NodeSpec:
    shape, axis = ctx.operand(0).shape, ctx.axis(ctx.integers(1)[0], extra=1)
    return NodeSpec({"shape": (*shape[:axis], 1, *shape[axis:])})


def _write_reshape(node: Node) -> Specs:
    return [writing.reshape(node.input(0), node.output)]


register("RESHAPE", "reshape", "reinterpret", options="Reshape", read=_read_reshape, write=_write_reshape)
register("SQUEEZE", "reshape", options="Squeeze", read=_read_squeeze, write=None)
register("EXPAND_DIMS", "reshape", options="ExpandDims", read=_read_expand_dims, write=None)
register("SHAPE", "shape", options="Shape")
register(
    "TRANSPOSE",
    "transpose",
    options="Transpose",
    read=lambda ctx: NodeSpec({"axes": tuple(map(ctx.axis, ctx.integers(1)))}),
    write=lambda node: one_operator(node, node.attrs["axes"]),
)
register(
    "TILE",
    "tile",
    options="Tile",
    read=lambda ctx: NodeSpec({"repeats": tuple(ctx.integers(1))}),
    write=lambda node: one_operator(node, node.attrs["repeats"]),
)
register(
    "BROADCAST_TO",
    "broadcast_to",
    options="BroadcastTo",
    read=lambda ctx: NodeSpec({"shape": tuple(ctx.integers(1))}),
    write=lambda node: one_operator(node, node.attrs["shape"]),
)
register(
    "FILL",
    "broadcast_to",
    options="Fill",
    read=lambda ctx: NodeSpec({"shape": tuple(ctx.integers(0))}, (1,)),
    write=None,
)
register(
    "PACK",
    "stack",
    options="Pack",
    read=lambda ctx: read_operands(ctx, axis=ctx.axis(ctx.options.axis, extra=1)),
    write=lambda node: one_operator(node, axis=node.attrs["axis"], valuesCount=len(node.inputs)),
)
register(
    "UNPACK",
    "unstack",
    options="Unpack",
    read=lambda ctx: NodeSpec({"axis": ctx.axis(ctx.options.axis)}),
    write=lambda node: one_operator(node, axis=node.attrs["axis"], num=len(node.outputs)),
)


def _write_concatenation(node: Node) -> Specs:
    """Only the uint8 kernel rescales its operands itself."""
    (spec,) = one_operator(node, axis=node.attrs["axis"])
    return [spec] if node.input(0).dtype == "uint8" else writing.on_result_scale(spec)


register(
    "CONCATENATION",
    "concatenate",
    options="Concatenation",
    read=lambda ctx: read_operands(ctx, axis=ctx.axis(ctx.options.axis), activation=ctx.activation),
    write=_write_concatenation,
)


def _read_split(ctx: ReadContext) -> NodeSpec:
    position, axis_position = (1, 0) if ctx.name == "SPLIT" else (0, 2)
    axis = ctx.axis(ctx.integers(axis_position)[0], position)
    pieces = len(ctx.results) if ctx.name == "SPLIT" else ctx.integers(1)
    sizes = piece_sizes(pieces, ctx.operand(position).shape[axis])
    return NodeSpec({"axis": axis, "sizes": sizes}, (position,))


def _write_split(node: Node) -> Specs:
    x, axis, sizes = node.input(0), int32s(node.attrs["axis"]), node.attrs["sizes"]
    name, inputs = ("SPLIT", [axis, x]) if len(set(sizes)) == 1 else ("SPLIT_V", [x, int32s(sizes), axis])
    return [OperatorSpec(name, inputs, node.outputs, {"numSplits": len(sizes)})]


register("SPLIT", "split", options="Split", read=_read_split, write=_write_split)
register("SPLIT_V", "split", options="SplitV", read=_read_split, write=None)

_MIRROR_MODES = ("reflect", "symmetric")


def _read_pad(ctx: ReadContext) -> NodeSpec:
    flat, type = ctx.integers(1), ctx.results[0]
    if min(flat, default=0) < 0:
        raise ModelError("Its padding is negative.")
    value = 0.0 if type.is_float else type.zero_point
    if len(ctx.operands) > 2 and ctx.operands[2] is not None:
        value = ctx.constant(2)[0]
    mode = _MIRROR_MODES[ctx.options.mode] if ctx.name == "MIRROR_PAD" else "constant"
    return NodeSpec({"widths": tuple(zip(flat[::2], flat[1::2], strict=True)), "value": value, "mode": mode})


def _write_pad(node: Node) -> Specs:
    x, widths, mode = node.input(0), node.attrs["widths"], node.attrs["mode"]
    if np.min(widths, initial=0) < 0 or mode not in ("constant", *_MIRROR_MODES):
        raise cannot_write(node, f"TFLite cannot pad by {widths} in mode {mode!r}")
    if mode == "constant":
        return [writing.pad(x, widths, node.attrs["value"], node.output)]
    return [
        OperatorSpec("MIRROR_PAD", [x, int32s(widths)], node.outputs, {"mode": _MIRROR_MODES.index(mode)})
    ]


register("PAD", "pad", options="Pad", read=_read_pad, write=_write_pad)
register("PADV2", "pad", options="PadV2", read=_read_pad, write=None)
register("MIRROR_PAD", "pad", options="MirrorPad", read=_read_pad, write=None)


def _read_blocks(ctx: ReadContext) -> NodeSpec:
    mode = {"mode": "DCR"} if ctx.name == "DEPTH_TO_SPACE" else {}
    return NodeSpec({"block": ctx.options.blockSize, "layout": "NHWC", **mode})


def _write_blocks(node: Node) -> Specs:
    if "mode" in node.attrs:
        check_attribute(node, "mode", "DCR")
    return one_operator(node, blockSize=node.attrs["block"])


register("DEPTH_TO_SPACE", "depth_to_space", options="DepthToSpace", read=_read_blocks, write=_write_blocks)
register("SPACE_TO_DEPTH", "space_to_depth", options="SpaceToDepth", read=_read_blocks, write=_write_blocks)
