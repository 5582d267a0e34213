"""Resizing the height and width of images."""

from offloadlab.formats.tflite.operators.reading import NodeSpec, ReadContext
from offloadlab.formats.tflite.operators.registry import register
from offloadlab.formats.tflite.operators.writing import OperatorSpec, Specs, int32s
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import Node


def _read_resize(ctx: ReadContext) -> NodeSpec:
    corners, centres = ctx.options.alignCorners, ctx.options.halfPixelCenters
    opaque_unless(not (corners and centres))
    attrs = {
        "size": tuple(ctx.integers(1)),
        "method": "bilinear" if ctx.name == "RESIZE_BILINEAR" else "nearest",
        "coordinates": "align_corners" if corners else "half_pixel" if centres else "asymmetric",
        "layout": "NHWC",
    }
    return NodeSpec(attrs)


def _write_resize(node: Node) -> Specs:
    name = "RESIZE_BILINEAR" if node.attrs["method"] == "bilinear" else "RESIZE_NEAREST_NEIGHBOR"
    coordinates = node.attrs["coordinates"]
    options = {
        "alignCorners": coordinates == "align_corners",
        "halfPixelCenters": coordinates == "half_pixel",
    }
    return [OperatorSpec(name, [node.input(0), int32s(node.attrs["size"])], node.outputs, options)]


register("RESIZE_BILINEAR", "resize", options="ResizeBilinear", read=_read_resize, write=_write_resize)
register("RESIZE_NEAREST_NEIGHBOR", "resize", options="ResizeNearestNeighbor", read=_read_resize, write=None)
