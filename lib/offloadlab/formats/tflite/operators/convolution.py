"""Convolutions: plain, depthwise and transposed."""

from dataclasses import replace

from offloadlab import ops
from offloadlab.formats.tflite.operators import scales, windows, writing
from offloadlab.formats.tflite.operators.reading import NodeSpec, ReadContext
from offloadlab.formats.tflite.operators.registry import register
from offloadlab.formats.tflite.operators.writing import (
    OperatorSpec,
    Specs,
    cannot_write,
    check_attribute,
    int32s,
)
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import Node, Value
from offloadlab.ops.windows import same_padding, spatial


def _read_convolution(ctx: ReadContext) -> NodeSpec:
    x, w, depthwise = ctx.operand(0), ctx.operand(1), ctx.name == "DEPTHWISE_CONV_2D"
    dilation = (ctx.options.dilationHFactor, ctx.options.dilationWFactor)
    attrs = windows.read_window(ctx, spatial(w.shape, "OHWC"), dilation)
    groups = x.shape[3] if depthwise else x.shape[3] // max(1, w.shape[3])
    return NodeSpec({**attrs, "groups": groups, "kernel_layout": "IHWO" if depthwise else "OHWI"}, (0, 1, 2))


def _weights_in(layout: str, node: Node) -> tuple[list[OperatorSpec], Value]:
    """The node's weights in that layout, after the TRANSPOSE that they need if they are not constant."""
    w, axes = node.input(1), [node.attrs["kernel_layout"].index(letter) for letter in layout]
    if axes == sorted(axes):
        return [], w
    moved = ops.transpose(w, axes)
    return [] if moved.is_constant else [OperatorSpec("TRANSPOSE", [w, int32s(axes)], [moved])], moved


def _write_convolution(node: Node) -> Specs:
    options, attrs, channels = windows.window_options(node), node.attrs, node.input(0).shape[3]
    depthwise = attrs["groups"] == channels and (channels > 1 or attrs["kernel_layout"] == "IHWO")
    transposes, w = _weights_in("IHWO" if depthwise else "OHWI", node)
    pads, x, options["padding"] = windows.padded_input(node, w.shape[1:3], attrs["padding"], None)
    options["dilationHFactor"], options["dilationWFactor"] = attrs["dilation"]
    if depthwise:
        options["depthMultiplier"] = w.shape[3] // channels
    name = "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D"
    inputs = [x, w, writing.bias_operand(node, node.output.shape[3])]
    return [*transposes, *pads, OperatorSpec(name, inputs, node.outputs, options)]


register(
    "CONV_2D",
    "conv2d",
    options="Conv2D",
    read=_read_convolution,
    write=_write_convolution,
    check_scales=scales.of_matrix_product,
    chooses_dtype=True,
)
register(
    "DEPTHWISE_CONV_2D",
    "conv2d",
    options="DepthwiseConv2D",
    read=_read_convolution,
    write=None,
    check_scales=scales.of_matrix_product,
    chooses_dtype=True,
)


def _same_offset(size: int, kernel: int, stride: int) -> int:
    """How many cells SAME padding cuts off the start of a transposed convolution's result of that size."""
    return same_padding([size], [kernel], [stride], [1])[0]


def _read_transposed(ctx: ReadContext) -> NodeSpec:
    x, w, strides = ctx.operand(2), ctx.operand(1), (ctx.options.strideH, ctx.options.strideW)
    opaque_unless(x.shape[-1:] == w.shape[-1:])
    before, rest = [], []
    for size, n, k, s in zip(ctx.integers(0)[1:3], x.shape[1:3], w.shape[1:3], strides, strict=True):
        before.append(_same_offset(size, k, s) if ctx.options.padding == windows.SAME else 0)
        rest.append((n - 1) * s + k - before[-1] - size)
    attrs = {
        "strides": strides,
        "padding": (*before, *(max(0, cells) for cells in rest)),
        "dilation": (1, 1),
        "groups": 1,
        "layout": "NHWC",
        "kernel_layout": "OHWI",
        "activation": ctx.activation,
        "output_padding": tuple(max(0, -cells) for cells in rest),
    }
    return NodeSpec(attrs, (2, 1, 3))


def _write_transposed(node: Node) -> Specs:
    options, x, y = windows.window_options(node), node.input(0), node.output
    top, left = node.attrs["padding"][:2]
    check_attribute(node, "groups", 1)
    check_attribute(node, "dilation", (1, 1))
    if min(top, left) < 0:
        raise cannot_write(node, "its padding is negative")
    transposes, w = _weights_in("OHWI", node)
    axes = list(zip(y.shape[1:3], w.shape[1:3], node.attrs["strides"], strict=True))
    same = (
        any(node.attrs["padding"])
        and [top, left] == [_same_offset(*axis) for axis in axes]
        and tuple(-(-size // s) for size, _, s in axes) == x.shape[1:3]
    )
    options["padding"] = windows.SAME if same else windows.VALID
    # Any other padding is cut off the whole result afterwards.
    uncut = [
        max(size + cut, (n - 1) * s + k)
        for (size, k, s), n, cut in zip(axes, x.shape[1:3], (top, left), strict=True)
    ]
    shape = (y.shape[0], *uncut, y.shape[3])
    whole = y if same or shape == y.shape else Value(replace(y.type, shape=shape))
    yield from transposes
    inputs = [int32s(whole.shape), w, x, writing.bias_operand(node, y.shape[3])]
    yield OperatorSpec("TRANSPOSE_CONV", inputs, [whole], options)
    if whole is not y:
        yield OperatorSpec("SLICE", [whole, int32s([0, top, left, 0]), int32s(y.shape)], [y])


register(
    "TRANSPOSE_CONV",
    "conv2d_transpose",
    options="TransposeConv",
    read=_read_transposed,
    write=_write_transposed,
    check_scales=scales.of_matrix_product,
    chooses_dtype=True,
)
