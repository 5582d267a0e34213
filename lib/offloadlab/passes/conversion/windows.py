"""Convolutions, pools and resizes in the forms that TFLite has: two spatial axes, with the channels last."""

from dataclasses import replace
from typing import Any

import numpy as np

from offloadlab import ops
from offloadlab.ir import Node, Value
from offloadlab.ops import registry, windows
from offloadlab.ops.arithmetic import ONNX
from offloadlab.ops.resize2d import COORDINATES
from offloadlab.ops.resize_nd import Stretch, nearest_cells
from offloadlab.passes.edits import in_shape, rebuilt
from offloadlab.passes.layout.axes import inverse, moved_last
from offloadlab.passes.movement.weights import with_data


def global_mean(node: Node) -> Value | None:
    """A mean has a scale of its own, where a pool must keep the far coarser one of its data."""
    if not node.op.startswith("avg_pool") or any(node.attrs["padding"]) or node.attrs["activation"] != "none":
        return None
    x, y, layout = node.input(0), node.output, node.attrs["layout"]
    if tuple(node.attrs["size"]) != windows.spatial(x.shape, layout):
        return None
    axes = tuple(axis for axis, letter in enumerate(layout) if letter not in "NC")
    return registry.make_node("mean", (x,), {"axes": axes, "keep_dims": True}, [y.type]).output


def in_two_dimensions(node: Node) -> Value | None:
    """A window over a sequence, as one over an image that is one row high."""
    if node.attrs.get("layout") != "NWC":
        return None
    attrs: dict[str, Any] = {
        key: (1, *node.attrs[key]) for key in ("strides", "dilation", "size") if key in node.attrs
    }
    before, after = node.attrs["padding"]
    attrs |= {"padding": (0, before, 0, after), "layout": "NHWC"}
    (batch, *rest), inputs = node.input(0).shape, list(node.inputs)
    inputs[0] = ops.reshape(node.input(0), (batch, 1, *rest))
    if layout := node.attrs.get("kernel_layout"):
        w, axis = node.input(1), layout.index("W")
        inputs[1] = ops.reshape(w, (*w.shape[:axis], 1, *w.shape[axis:]))
        attrs["kernel_layout"] = layout.replace("W", "HW")
    if "output_padding" in node.attrs:
        attrs["output_padding"] = (0, *node.attrs["output_padding"])
    return rebuilt(replace(node, op=node.op.replace("1d", "2d")), inputs, **attrs).output


def plain_transposed(node: Node) -> Value | None:
    """A transposed convolution without groups or dilation, whose weights have zeros in their place."""
    if not node.op.endswith("d_transpose") or node.input(1).data is None:
        return None
    w, groups, dilation = node.input(1), node.attrs["groups"], node.attrs["dilation"]
    if (groups == 1 and max(dilation) == 1) or (w.quant and w.quant.per_channel and groups > 1):
        return None
    layout = node.attrs["kernel_layout"]
    order = [layout.index(letter) for letter in "IODHW" if letter in layout]
    taps = np.asarray(w.data).transpose(order)
    inputs, outputs, *kernel = taps.shape
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True)]
    full = np.full((inputs, outputs * groups, *spans), w.type.zero_point, w.dtype)
    for group, rows in enumerate(np.split(np.arange(inputs), groups)):
        columns = slice(group * outputs, (group + 1) * outputs)
        full[(slice(rows[0], rows[-1] + 1), columns, *(slice(None, None, step) for step in dilation))] = taps[
            rows
        ]
    operands = (node.inputs[0], with_data(w, full.transpose(inverse(order))), *node.inputs[2:])
    return rebuilt(node, operands, groups=1, dilation=(1,) * len(dilation)).output


def blocks_by_position(node: Node) -> Value | None:
    """PyTorch's pixel shuffle is TFLite's depth-to-space, of the channels in another order."""
    if node.op != "depth_to_space" or (node.attrs["mode"], node.attrs["layout"]) != ("CRD", "NHWC"):
        return None
    x, cells = node.input(0), node.attrs["block"] ** 2
    by_channel = ops.reshape(x, (1, x.type.size // x.shape[3], x.shape[3] // cells, cells))
    return rebuilt(node, (ops.reshape(ops.transpose(by_channel, (0, 1, 3, 2)), x.shape),), mode="DCR").output


def resampled(node: Node) -> Value | None:
    """A resize that TFLite lacks, one axis at a time: as a gather, or a product with a matrix of weights."""
    if node.op != "resample" or node.attrs["coordinates"] == "tf_crop_and_resize":
        return None
    x, attrs = node.input(0), node.attrs
    if simpler := _as_resize_of_one_row(node):
        return simpler
    if attrs["method"] != "nearest" and not x.type.is_float:
        return None
    for axis, stretch in enumerate(attrs["stretches"]):
        if stretch == Stretch(stretch.before, stretch.before, 1):
            continue
        if attrs["method"] == "nearest":
            x = ops.gather(x, nearest_cells(stretch, attrs).astype(np.int32), axis)
        else:
            x = along_axis(x, _matrix(node, stretch), axis)
    return x


def _matrix(node: Node, stretch: Stretch) -> Value:
    """The weight of each cell, in the columns, for each result."""
    stretches = (stretch, Stretch(stretch.before, stretch.before, 1))
    cells, attrs = ops.constant(np.eye(stretch.before)), {**node.attrs, "stretches": stretches}
    return ops.constant(
        np.asarray(registry.make_node("resample", (cells,), attrs, arithmetic=ONNX).output.data)
    )


def along_axis(x: Value, matrix: Value, axis: int) -> Value:
    """The product of the matrix with each line of x along that axis."""
    order = moved_last(axis, x.type.rank)
    if axis == x.type.rank - 1:
        return ops.dense(x, matrix, keep_dims=True)
    return ops.transpose(ops.dense(ops.transpose(x, order), matrix, keep_dims=True), inverse(order))


def _as_resize_of_one_row(node: Node) -> Value | None:
    """For sequences whose channels come first, where TFLite's resize gives the same."""
    x, (*kept, stretch) = node.input(0), node.attrs["stretches"]
    if len(kept) != 2 or any(each.scale != 1 for each in kept) or node.attrs["method"] == "cubic":
        return None
    method = "nearest" if node.attrs["method"] == "nearest" else "bilinear"
    wanted, cells = _matrix(node, stretch).data, np.eye(stretch.before)[None, None]
    for coordinates in COORDINATES:
        found = ops.resize(cells, (1, stretch.after), method, coordinates=coordinates).data
        if np.allclose(np.asarray(found)[0, 0], np.asarray(wanted), rtol=0, atol=1e-5):
            row = ops.reshape(ops.transpose(x, (0, 2, 1)), (x.shape[0], 1, x.shape[2], x.shape[1]))
            resized = ops.resize(row, (1, stretch.after), method, coordinates=coordinates)
            return ops.transpose(in_shape(resized, (x.shape[0], stretch.after, x.shape[1])), (0, 2, 1))
    return None
