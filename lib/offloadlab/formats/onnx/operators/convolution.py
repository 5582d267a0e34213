"""Convolutions, plain and transposed, with one to three spatial axes."""

from typing import Any

import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.formats.onnx.draft import Draft, Operand, int64s
from offloadlab.formats.onnx.operators import windows
from offloadlab.formats.onnx.operators.reading import Ints, ReadContext
from offloadlab.formats.onnx.operators.registry import register
from offloadlab.formats.onnx.operators.writing import biased, cannot_write, channels_first, shaped
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import Node, TensorType, Value


def _attributes(
    x: Value, w: Value, leading: str, group: int = 1, kernel_shape: Ints = None, **window: Any
) -> dict[str, Any]:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ModelError(f"Its kernel_shape {tuple(kernel_shape)} does not fit weights of shape {w.shape}.")
    return {
        **windows.read_window(x, w.shape[2:], **window),
        "groups": group,
        "kernel_layout": leading + windows.spatial_axes(x),
    }


def _weights(draft: Draft, node: Node, leading: str) -> Operand:
    """The weights in ONNX's layout, whose first two axes are `leading`: "OI" or "IO"."""
    layout = node.attrs["kernel_layout"]
    return draft.to_layout(node.input(1), layout, leading + "DHW"[5 - len(layout) :])


def _bias(draft: Draft, node: Node) -> Operand:
    bias = node.optional_input(2)
    return bias and shaped(draft, bias, (bias.type.size,))


def read_convolution(
    ctx: ReadContext,
    x: Value,
    w: Value,
    bias: Value | None = None,
    stored: TensorType | None = None,
    /,
    **given: Any,
) -> Value:
    attrs = _attributes(x, w, "OI", **given)
    return ctx.emit(f"conv{x.type.rank - 2}d", x, w, bias, stored=stored, **attrs)


def _write_convolution(draft: Draft, node: Node, x: Operand) -> Operand:
    if not node.input(0).type.is_float:
        raise cannot_write(node, "its data is not float")
    weights, groups = _weights(draft, node, "OI"), node.attrs["groups"]
    return draft.add("Conv", x, weights, _bias(draft, node), group=groups, **windows.window_attributes(node))


register(
    "Conv", "conv1d", "conv2d", "conv3d", read=read_convolution, write=channels_first(_write_convolution)
)


def _read_transposed(
    ctx: ReadContext,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    output_padding: Ints = None,
    output_shape: Ints = None,
    **given: Any,
) -> Value:
    attrs = _attributes(x, w, "IO", **given)
    rank, auto_pad = x.type.rank - 2, given.get("auto_pad", "")
    extra = tuple(output_padding or [0] * rank)
    if output_shape or auto_pad.startswith("SAME"):
        sizes = (output_shape or [n * s for n, s in zip(x.shape[2:], attrs["strides"], strict=True)])[-rank:]
        axes = zip(x.shape[2:], attrs["strides"], w.shape[2:], attrs["dilation"], extra, sizes, strict=True)
        totals = [(n - 1) * s + (k - 1) * d + 1 + e - size for n, s, k, d, e, size in axes]
        # Where the result is to be larger than what the kernel reaches, runtimes disagree on its place.
        opaque_unless(min(totals) >= (0 if auto_pad.startswith("SAME") else -1))
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        attrs["padding"] = (*less, *more) if auto_pad == "SAME_UPPER" else (*more, *less)
    return ctx.emit(f"conv{rank}d_transpose", x, w, bias, output_padding=extra, **attrs)


def _write_transposed(draft: Draft, node: Node, x: Operand) -> Operand:
    window, extra = (
        {**windows.window_attributes(node), "group": node.attrs["groups"]},
        node.attrs["output_padding"],
    )
    weights, pads, rank = _weights(draft, node, "IO"), window["pads"], len(extra)
    if min(*pads, *extra) >= 0 and all(e < s for e, s in zip(extra, window["strides"], strict=True)):
        return draft.add("ConvTranspose", x, weights, _bias(draft, node), output_padding=extra, **window)
    whole = draft.add("ConvTranspose", x, weights, **{**window, "pads": None})
    widths = np.concatenate([(0, 0), np.negative(pads[:rank]), (0, 0), np.subtract(extra, pads[rank:])])
    return biased(draft, draft.add("Pad", whole, int64s(widths)), node.optional_input(2), rank)


register(
    "ConvTranspose",
    "conv1d_transpose",
    "conv2d_transpose",
    "conv3d_transpose",
    read=_read_transposed,
    write=channels_first(_write_transposed),
)
