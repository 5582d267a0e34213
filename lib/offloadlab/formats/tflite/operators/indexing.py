"""Operators that pick parts of a tensor."""

from typing import Any

from offloadlab import ops
from offloadlab.formats.tflite.operators import writing
from offloadlab.formats.tflite.operators.reading import NodeSpec, ReadContext
from offloadlab.formats.tflite.operators.registry import one_operator, register
from offloadlab.formats.tflite.operators.writing import OperatorSpec, Specs, int32s
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import Node
from offloadlab.ops.indexing import slice_attributes


def _sliced(ctx: ReadContext, key: list[Any]) -> NodeSpec:
    return NodeSpec(slice_attributes(ctx.operand(0).shape, key))


def _read_slice(ctx: ReadContext) -> NodeSpec:
    bounds = zip(ctx.integers(1), ctx.integers(2), strict=True)
    return _sliced(ctx, [slice(begin, None if size == -1 else begin + size) for begin, size in bounds])


def _read_strided_slice(ctx: ReadContext) -> NodeSpec:
    key: list[Any] = []
    masks = ctx.options
    for position, (begin, end, stride) in enumerate(zip(*map(ctx.integers, (1, 2, 3)), strict=True)):
        bit = 1 << position
        start = None if masks.beginMask & bit else begin
        if masks.ellipsisMask & bit:
            key.append(Ellipsis)
        elif masks.newAxisMask & bit:
            key.append(None)
        else:
            shrinks = masks.shrinkAxisMask & bit
            opaque_unless(not masks.offset and not (shrinks and stride < 0))
            key.append(
                (start or 0) if shrinks else slice(start, None if masks.endMask & bit else end, stride)
            )
    return _sliced(ctx, key)


def _read_reverse(ctx: ReadContext) -> NodeSpec:
    axes, rank = {ctx.axis(axis) for axis in ctx.integers(1)}, ctx.operand(0).type.rank
    return _sliced(ctx, [slice(None, None, -1 if axis in axes else 1) for axis in range(rank)])


def _write_slice(node: Node) -> Specs:
    begin, end, strides = node.attrs["begin"], node.attrs["end"], node.attrs["strides"]
    sizes = [len(range(*bounds)) for bounds in zip(begin, end, strides, strict=True)]
    if set(strides) <= {1}:
        (spec,) = one_operator(node, begin, sizes)
    else:
        to_start = sum(1 << axis for axis, stop in enumerate(end) if stop < 0)
        inputs = [node.input(0), int32s(begin), int32s(end), int32s(strides)]
        spec = OperatorSpec("STRIDED_SLICE", inputs, node.outputs, {"endMask": to_start})
    return writing.then_reshaped(spec, sizes)


register("SLICE", "slice", options="Slice", read=_read_slice, write=_write_slice)
register("STRIDED_SLICE", "slice", options="StridedSlice", read=_read_strided_slice, write=None)
register("REVERSE_V2", "slice", options="ReverseV2", read=_read_reverse, write=None)


def _index_range(ctx: ReadContext) -> dict[str, Any]:
    """Marks negative indices as errors, as TFLite has it, unless the indices are constants without any."""
    indices = ctx.operand(1).data
    return {} if indices is not None and (indices >= 0).all() else {"negative_indices": False}


def _read_gather(ctx: ReadContext) -> NodeSpec:
    shared = ctx.options.batchDims
    attrs = {"axis": ctx.axis(ctx.options.axis), "batch_dims": ctx.axis(shared, 1) if shared < 0 else shared}
    return NodeSpec(attrs | _index_range(ctx), (0, 1))


def _write_gather(node: Node) -> Specs:
    x, indices, axis = node.input(0), node.input(1), node.attrs["axis"]
    if indices.data is not None and (indices.data < 0).any():
        indices = ops.constant(indices.data + (indices.data < 0) * x.shape[axis], indices.dtype)
    options = {"axis": axis, "batchDims": node.attrs["batch_dims"]}
    return [OperatorSpec("GATHER", [x, indices], node.outputs, options)]


register("GATHER", "gather", options="Gather", read=_read_gather, write=_write_gather)
register("GATHER_ND", "gather_nd", options="GatherNd", read=lambda ctx: NodeSpec(_index_range(ctx), (0, 1)))


def _write_scatter(node: Node) -> Specs:
    return [
        OperatorSpec("SCATTER_ND", [node.input(1), node.input(0), int32s(node.attrs["shape"])], node.outputs)
    ]


register(
    "SCATTER_ND",
    "scatter_nd",
    options="ScatterNd",
    read=lambda ctx: NodeSpec({"shape": tuple(ctx.integers(2))}, (1, 0)),
    write=_write_scatter,
)
