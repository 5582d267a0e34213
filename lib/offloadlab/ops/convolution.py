"""Convolution and transposed convolution. Inference and kernels serve any number of spatial axes."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from offloadlab.base.errors import ModelError
from offloadlab.ir import Array, Node, TensorType, Value
from offloadlab.ops import products, windows
from offloadlab.ops.arithmetic import Arithmetic
from offloadlab.ops.bands import in_bands
from offloadlab.ops.building import Ints, Operand, build, integer, integers, one_of, operand
from offloadlab.ops.docstrings import documented
from offloadlab.ops.kernel_steps import ACTIVATIONS, Transform
from offloadlab.ops.registry import Kernel, Op, no_kernel, only_first_varies, register
from offloadlab.ops.windows import LAYOUTS, Padding, Window

# im2col copies the windows side by side for BLAS, about this many numbers at a time.
_GATHERED = 1 << 20


@documented
def conv2d(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    *,
    strides: Ints = 1,
    padding: Padding = "valid",
    dilation: Ints = 1,
    groups: int = 1,
    layout: str = "NHWC",
    kernel_layout: str | None = None,
    activation: str = "none",
    scale: float | None = None,
    zero_point: int | None = None,
    dtype: DTypeLike | None = None,
) -> Value:
    """A 2D convolution. It is depthwise if `groups` is the number of channels.

    Args:
        w: The weights. Their axis O counts the output channels, and I the input channels of one group.

    Returns:
        The feature maps, in the same layout. For quantized data without `scale`, it is the accumulator:
        int32, or int64 for int16 data.

    Example:
        >>> x = ol.input("x", (1, 8, 8, 3))
        >>> ops.conv2d(x, np.ones((16, 3, 3, 3)), strides=2, padding="same", activation="relu").shape
        (1, 4, 4, 16)
    """
    x, w = operand(x), operand(w)
    attrs = _attributes(strides, dilation, groups, layout, kernel_layout, activation)
    sizes, kernel = windows.spatial(x.shape, layout), _kernel_sizes(w, attrs["kernel_layout"])
    attrs["padding"] = windows.explicit_padding(padding, sizes, kernel, attrs["strides"], attrs["dilation"])
    return build("conv2d", (x, w, products.bias_operand(bias, x, w)), attrs, scale, zero_point, dtype)


@documented
def conv2d_transpose(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    *,
    strides: Ints = 1,
    padding: Padding = "valid",
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    layout: str = "NHWC",
    kernel_layout: str | None = None,
    activation: str = "none",
    scale: float | None = None,
    zero_point: int | None = None,
    dtype: DTypeLike | None = None,
) -> Value:
    """A transposed 2D convolution, also called a deconvolution.

    Args:
        w: The weights. Their axis I counts all input channels, and O the output channels of one group.
        strides: How far apart the input's pixels land in the result: one number, or (height, width).
        padding: What is cut off the result: "valid" for nothing, "same" for a result of size × stride, one
            number, (height, width), or (top, left, bottom, right).
        output_padding: Cells added at the bottom and right of the result: one number, or (height, width).

    Returns:
        The feature maps, in the same layout. For quantized data without `scale`, it is the accumulator:
        int32, or int64 for int16 data.

    Example:
        >>> x = ol.input("x", (1, 8, 8, 3))
        >>> ops.conv2d_transpose(x, np.ones((4, 2, 2, 3)), strides=2).shape
        (1, 16, 16, 4)
    """
    x, w = operand(x), operand(w)
    attrs = _attributes(strides, dilation, groups, layout, kernel_layout, activation)
    kernel, extra = _kernel_sizes(w, attrs["kernel_layout"]), integers(output_padding, "output_padding", 2)
    grown = [n * s for n, s in zip(windows.spatial(x.shape, layout), attrs["strides"], strict=False)]
    attrs["padding"] = windows.explicit_padding(padding, grown, kernel, attrs["strides"], attrs["dilation"])
    if isinstance(padding, str) and padding.lower() == "same":
        steps = zip(extra, attrs["strides"], attrs["dilation"], kernel, strict=False)
        extra = tuple(e + max(0, s - d * (k - 1) - 1) for e, s, d, k in steps)
    attrs["output_padding"] = extra
    return build(
        "conv2d_transpose", (x, w, products.bias_operand(bias, x, w)), attrs, scale, zero_point, dtype
    )


def _attributes(
    strides: Ints, dilation: Ints, groups: int, layout: str, kernel_layout: str | None, activation: str
) -> dict[str, Any]:
    kernel_layout = kernel_layout or ("OHWI" if layout == "NHWC" else "OIHW")
    if sorted(str(kernel_layout)) != sorted("OIHW"):
        raise ModelError(f"kernel_layout must order the letters of 'OIHW', not be {kernel_layout!r}.")
    return {
        "strides": integers(strides, "strides", 2),
        "padding": (),
        "dilation": integers(dilation, "dilation", 2),
        "groups": integer(groups, "groups"),
        "layout": one_of(layout, LAYOUTS, "layout"),
        "kernel_layout": kernel_layout,
        "activation": one_of(activation, ACTIVATIONS, "activation"),
    }


def _kernel_sizes(w: Value, kernel_layout: str) -> tuple[int, ...]:
    if w.type.rank != len(kernel_layout):
        raise ModelError(f"Weights laid out as {kernel_layout} cannot have shape {w.shape}.")
    return tuple(w.shape[kernel_layout.index(letter)] for letter in "DHW" if letter in kernel_layout)


def weight_axes(node: Node) -> tuple[int, int]:
    """Which axes of the weights are O and I."""
    layout = node.attrs["kernel_layout"]
    return layout.index("O"), layout.index("I")


def _dimensions(node: Node) -> tuple[Window, int, int, int]:
    """The window, the data's channels, and the sizes of the weights' O and I axes."""
    x, w, attrs = node.input(0), node.input(1), node.attrs
    window = Window.of(node, _kernel_sizes(w, attrs["kernel_layout"]))
    out_axis, in_axis = weight_axes(node)
    if w.quant is not None and w.quant.per_channel and w.quant.axis != out_axis:
        raise ModelError(f"The weights' scales run along axis {w.quant.axis}, not along O, axis {out_axis}.")
    return window, x.shape[attrs["layout"].index("C")], w.shape[out_axis], w.shape[in_axis]


def _result(node: Node, sizes: tuple[int, ...], channels: int) -> TensorType:
    layout = node.attrs["layout"]
    shape = windows.laid_out(node.input(0).shape[0], sizes, channels, layout)
    return products.result_type(node, shape, layout.index("C"))


def _misfit(node: Node, channels: int) -> ModelError:
    return ModelError(
        f"Weights of shape {node.input(1).shape}, read as {node.attrs['kernel_layout']}, do not fit "
        f"{channels} input channels ({node.attrs['layout']}) with groups={node.attrs['groups']}."
    )


def _infer(node: Node) -> TensorType:
    (window, channels, outputs, inputs), groups = _dimensions(node), node.attrs["groups"]
    if groups < 1 or inputs * groups != channels or outputs % groups:
        raise _misfit(node, channels)
    return _result(node, window.positions(), outputs)


def _infer_transposed(node: Node) -> TensorType:
    (window, channels, outputs, inputs), groups = _dimensions(node), node.attrs["groups"]
    if groups < 1 or inputs != channels or channels % groups:
        raise _misfit(node, channels)
    parts = zip(_scattered(window), window.before, window.after, node.attrs["output_padding"], strict=True)
    sizes = tuple(n - before - after + extra for n, before, after, extra in parts)
    if min(sizes) < 1:
        raise ModelError(f"Padding {node.attrs['padding']} leaves nothing of the transposed convolution.")
    return _result(node, sizes, outputs * groups)


def _scattered(window: Window) -> list[int]:
    return [(n - 1) * s + span for n, s, span in zip(window.sizes, window.strides, window.spans, strict=True)]


def _spatial_first(node: Node, weights: Array) -> Array:
    """The weights with their axes in the order (*spatial, I, O)."""
    layout = node.attrs["kernel_layout"]
    return weights.transpose([layout.index(letter) for letter in "DHWIO" if letter in layout])


def _bind(node: Node, weights: Array) -> Transform:
    window, channels, outputs, inputs = _dimensions(node)
    layout, groups, positions = node.attrs["layout"], node.attrs["groups"], window.positions()
    weights = _spatial_first(node, weights)
    if inputs == 1 and groups > 1:
        return _bind_depthwise(window, layout, weights.reshape(*window.kernel, outputs), outputs // channels)
    depth = math.prod(window.kernel) * inputs
    matrices = np.ascontiguousarray(weights.reshape(depth, groups, -1).transpose(1, 0, 2))
    band = max(1, _GATHERED // max(1, depth * groups * math.prod(positions[1:])))

    def multiply(view: Array) -> Array:
        if groups == 1:
            return view.reshape(-1, depth) @ matrices[0]
        grouped = np.moveaxis(view.reshape(*view.shape[:-1], groups, inputs), -2, 0)
        return (grouped.reshape(groups, -1, depth) @ matrices).transpose(1, 0, 2)

    def convolve(x: Array) -> Array:
        view = window.slide(windows.channels_last(x, layout), positions)
        if view.flags.c_contiguous or len(x) * positions[0] <= band:
            return multiply(view).reshape(len(x), *positions, outputs)
        result = np.empty((len(x), *positions, outputs), x.dtype)
        for image, sums in zip(view, result, strict=True):
            for start in range(0, positions[0], band):
                part = sums[start : start + band]
                part[...] = multiply(image[start : start + band]).reshape(part.shape)
        return result

    return convolve


def _bind_depthwise(window: Window, layout: str, weights: Array, multiplier: int) -> Transform:
    positions, rank = window.positions(), len(window.kernel)
    # With no stride along the width, a whole row of the image is one long run for NumPy's inner loop.
    whole_rows = window.strides[-1] == 1
    taps = np.ascontiguousarray(np.tile(weights, positions[-1]) if whole_rows else weights)
    within = "ijk"[:rank]

    def convolve(x: Array) -> Array:
        x = windows.channels_last(x, layout)
        view = window.slide(x if multiplier == 1 else x.repeat(multiplier, -1), positions)
        shape = (len(x), *positions, view.shape[-1])
        if whole_rows:
            view = np.moveaxis(view, rank, -2)
            view = view.reshape(*view.shape[:-2], -1)
        return np.einsum(f"...{within}c,{within}c->...c", view, taps).reshape(shape)

    return convolve


def _bind_transposed(node: Node, weights: Array) -> Transform:
    window, channels, outputs, _ = _dimensions(node)
    layout, groups = node.attrs["layout"], node.attrs["groups"]
    taps = np.ascontiguousarray(_spatial_first(node, weights)).reshape(*window.kernel, groups, -1, outputs)
    sizes = windows.spatial(node.output.shape, layout)
    # Negative padding widens the result instead of cutting it.
    origin, start = [max(0, -b) for b in window.before], [max(0, b) for b in window.before]
    room = [
        max(o + n, s + size) for o, n, s, size in zip(origin, _scattered(window), start, sizes, strict=True)
    ]

    def convolve(x: Array) -> Array:
        rows = windows.channels_last(x, layout).reshape(-1, groups, channels // groups).transpose(1, 0, 2)
        canvas = np.zeros((len(x), *room, groups * outputs), x.dtype)
        for tap in np.ndindex(window.kernel):
            steps = zip(origin, tap, window.dilation, window.sizes, window.strides, strict=True)
            cells = canvas[
                (slice(None), *(slice(o + k * d, o + k * d + (n - 1) * s + 1, s) for o, k, d, n, s in steps))
            ]
            cells += (rows @ taps[tap]).transpose(1, 0, 2).reshape(cells.shape)
        return canvas[(slice(None), *(slice(s, s + size) for s, size in zip(start, sizes, strict=True)))]

    return convolve


def _prepare(node: Node, arithmetic: Arithmetic) -> Kernel:
    x, attrs = node.input(0), node.attrs
    if max(len(attrs["strides"]), len(attrs["dilation"])) > x.type.rank - 2:
        raise no_kernel(node, f"strides {attrs['strides']} and dilation {attrs['dilation']}")
    if x.type.is_integer and not node.op.endswith("_transpose"):
        return in_bands(node, _dimensions(node)[0], partial(products.prepare_product, arithmetic=arithmetic))
    return products.prepare_product(node, arithmetic)


def _terms(node: Node) -> int:
    w = node.input(1)
    return w.type.size // max(1, w.shape[weight_axes(node)[0]])


def _transposed_macs(node: Node) -> int:
    x, w = node.input(0), node.input(1)
    return x.type.size * w.type.size // max(1, w.shape[weight_axes(node)[1]])


def _register(name: str, transposed: bool = False) -> None:
    products.PRODUCTS[name] = products.Product(
        bind=_bind_transposed if transposed else _bind,
        terms=_terms,
        weight_axes=lambda node: weight_axes(node)[:1],
        arrange=lambda node, y: windows.in_layout(y, node.attrs["layout"]),
    )
    infer, macs = (_infer_transposed, _transposed_macs) if transposed else (_infer, products.product_macs)
    register(name, Op(infer, _prepare, macs, only_first_varies, products.LAYER))


for _rank in (1, 2, 3):
    _register(f"conv{_rank}d")
    _register(f"conv{_rank}d_transpose", transposed=True)
