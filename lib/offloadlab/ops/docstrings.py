"""Completes the builders' docstrings with the parameters that many of them share."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

Builder = TypeVar("Builder", bound=Callable[..., Any])

_SHARED = {
    "x": "The data: a value, or an array that becomes a constant.",
    "a": "The first operand: a value, or numbers that become a constant in the stored units of `b`.",
    "b": "The second operand, likewise. It has the dtype of `a`, and the two shapes broadcast.",
    "bias": "One number for each output channel, or None. For quantized data, integers in units of the "
    "data's scale times the weights'.",
    "strides": "The window's step: one number, or (height, width).",
    "padding": '"valid" for none, "same", one number, (height, width), or (top, left, bottom, right).',
    "dilation": "The distance between the window's cells: one number, or (height, width).",
    "groups": "Into how many independent groups the channels are split.",
    "layout": 'The order of the data\'s axes: "NHWC" or "NCHW".',
    "kernel_layout": 'The order of the weights\' axes, in the letters of "OIHW". By default "OHWI" for NHWC '
    'data, and "OIHW" for NCHW.',
    "size": "The window: one number, or (height, width). By default the whole image.",
    "ceil_mode": "Whether a last window that overhangs the padded image gives a result too.",
    "block": "The height and width of a block of pixels.",
    "axes": "The axis or axes to reduce. By default all.",
    "keep_dims": "Whether reduced axes stay, with size 1.",
    "epsilon": "Added to the variance, to avoid dividing by zero.",
    "activation": 'Fused into the operator: "none", "relu", "relu6", "relu_n1_to_1" or "tanh".',
    "scale": "The result's scale, for quantized operands.",
    "zero_point": "The result's zero point, with `scale`. By default 0.",
    "dtype": "The result's integer dtype, with `scale`. By default that of the first operand.",
}


def documented(builder: Builder, returns: str = "", **shared: str) -> Builder:
    """Gives the docstring an `Args:` entry for every parameter: its own, or else the shared one.

    Args:
        builder: A function whose docstring may have the sections `Args:`, `Returns:` and `Example:`.
        returns: The text of `Returns:`, unless the docstring has one.
        shared: Texts for a family of builders, which go before the general ones.
    """
    summary, *rest = re.split(r"\n\n(Args|Returns|Example):\n", inspect.getdoc(builder) or "")
    sections = {"Args": "", "Returns": _indented(returns), **dict(zip(rest[::2], rest[1::2], strict=True))}
    own = dict(re.findall(r"^    (\w+): (.*(?:\n        .*)*)", sections["Args"], re.MULTILINE))
    texts = _SHARED | shared | own
    names = inspect.signature(builder).parameters
    sections["Args"] = "\n".join(_indented(f"{name}: {texts[name]}", 8) for name in names if name in texts)
    builder.__doc__ = "\n\n".join([summary, *(f"{title}:\n{text}" for title, text in sections.items())])
    return builder


def _indented(text: str, hanging: int = 4) -> str:
    return textwrap.fill(" ".join(text.split()), 100, initial_indent=" " * 4, subsequent_indent=" " * hanging)
