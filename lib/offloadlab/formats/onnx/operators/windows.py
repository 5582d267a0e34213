"""The strides, padding and dilations that convolutions and pools share."""

from collections.abc import Sequence
from typing import Any

from offloadlab.base.errors import ModelError
from offloadlab.formats.onnx.operators.reading import Ints
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import Node, Value
from offloadlab.ops.building import one_of
from offloadlab.ops.windows import same_padding

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def spatial_axes(x: Value) -> str:
    """The letters of the spatial axes: "W", "HW" or "DHW"."""
    if x.type.rank < 3:
        raise ModelError(f"It needs data with a batch, channels and a size, not of shape {x.shape}.")
    opaque_unless(x.type.rank <= 5)
    return "DHW"[5 - x.type.rank :]


def read_window(
    x: Value,
    kernel: Sequence[int],
    auto_pad: str = "NOTSET",
    pads: Ints = None,
    strides: Ints = None,
    dilations: Ints = None,
    **unknown: Any,
) -> dict[str, Any]:
    """Our attributes, from ONNX's."""
    opaque_unless(not unknown)
    rank = len(spatial_axes(x))
    steps, spread = tuple(strides or [1] * rank), tuple(dilations or [1] * rank)
    if {len(kernel), len(steps), len(spread)} != {rank}:
        raise ModelError(f"Its window, strides and dilations do not all fit data of shape {x.shape}.")
    padding = tuple(pads) if pads and auto_pad in ("", "NOTSET") else (0,) * 2 * rank
    if one_of(auto_pad or "NOTSET", _AUTO_PADS, "auto_pad").startswith("SAME"):
        padding = same_padding(x.shape[2:], kernel, steps, spread)
        padding = padding if auto_pad == "SAME_UPPER" else padding[rank:] + padding[:rank]
    layout = "NC" + spatial_axes(x)
    return {"strides": steps, "padding": padding, "dilation": spread, "layout": layout, "activation": "none"}


def window_attributes(node: Node) -> dict[str, Any]:
    """ONNX's attributes, from ours."""
    rank, attrs = node.output.type.rank - 2, node.attrs
    return {
        "strides": attrs["strides"][:rank],
        "dilations": attrs["dilation"][:rank],
        "pads": attrs["padding"],
    }
