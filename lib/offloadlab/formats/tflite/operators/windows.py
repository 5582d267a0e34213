"""The strides and padding that convolutions and pools share."""

from collections.abc import Sequence
from typing import Any

from offloadlab.formats.tflite.operators import writing
from offloadlab.formats.tflite.operators.reading import ReadContext
from offloadlab.formats.tflite.operators.writing import OperatorSpec, cannot_write, fused_activation
from offloadlab.ir import Node, Value
from offloadlab.ops.windows import same_padding, spatial

SAME, VALID = 0, 1
"""The schema's two kinds of padding."""


def read_window(ctx: ReadContext, kernel: Sequence[int], dilation: tuple[int, int]) -> dict[str, Any]:
    strides, sizes = (ctx.options.strideH, ctx.options.strideW), spatial(ctx.operand(0).shape, "NHWC")
    padding = same_padding(sizes, kernel, strides, dilation) if ctx.options.padding == SAME else (0,) * 4
    return {
        "strides": strides,
        "padding": padding,
        "dilation": dilation,
        "layout": "NHWC",
        "activation": ctx.activation,
    }


def window_options(node: Node) -> dict[str, int]:
    """The strides and the fused activation."""
    for key in ("strides", "dilation"):
        if len(node.attrs[key]) != 2:
            raise cannot_write(node, f"its {key} are {node.attrs[key]}, and TFLite has two")
    return {
        "strideH": node.attrs["strides"][0],
        "strideW": node.attrs["strides"][1],
        **fused_activation(node),
    }


def padded_input(
    node: Node, kernel: Sequence[int], padding: Sequence[int], fill: float | None, allow_same: bool = True
) -> tuple[list[OperatorSpec], Value, int]:
    """Expresses explicit padding as SAME or VALID, or else as a PAD in front of the operator.

    Returns:
        That PAD if one is needed, the value that the operator is to read, and SAME or VALID.
    """
    x, attrs = node.input(0), node.attrs
    if not any(padding):
        return [], x, VALID
    if allow_same and tuple(padding) == same_padding(
        x.shape[1:3], kernel, attrs["strides"], attrs["dilation"]
    ):
        return [], x, SAME
    pad = writing.pad(x, [(0, 0), padding[::2], padding[1::2], (0, 0)], fill)
    return [pad], pad.outputs[0], VALID
