"""What an operator's `write` function is, and the steps that several of them share."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.formats.onnx.draft import Draft, Operand
from offloadlab.ir import Node, Value

Writer = Callable[[Draft, Node], Operand | list[str]]
"""Adds what computes the node, without its fused activation. Gives its result, or a list of several."""


def cannot_write(node: Node, why: str) -> ModelError:
    return ModelError(f"ONNX cannot express {node}: {why}. Export the model to ONNX from its framework.")


def scalar(number: float, like: Value) -> Operand:
    return np.array(number, like.dtype)


def clipped(draft: Draft, x: Operand, bounds: Sequence[float], like: Value) -> str:
    return draft.add("Clip", x, *(None if math.isinf(bound) else scalar(bound, like) for bound in bounds))


def biased(draft: Draft, x: Operand, bias: Value | None, later_axes: int) -> Operand:
    """x plus a bias, if there is one, along the axis that has `later_axes` axes after it."""
    return (
        x if bias is None else draft.add("Add", x, shaped(draft, bias, (bias.type.size, *[1] * later_axes)))
    )


def shaped(draft: Draft, x: Value, shape: tuple[int, ...]) -> Operand:
    """x in that shape. A constant is stored so, and needs no Reshape."""
    if x.shape == shape:
        return x
    return draft.data(x).reshape(shape) if draft.is_unwritten_constant(x) else draft.reshape(x, shape)


def channels_first(write: Callable[[Draft, Node, Operand], Operand]) -> Writer:
    """Calls `write` with the node's data in ONNX's layout, and brings its result back to the node's."""

    def in_own_layout(draft: Draft, node: Node) -> Operand:
        own = node.attrs["layout"]
        first = "NC" + own[1:].replace("C", "")
        result = write(draft, node, draft.to_layout(node.input(0), own, first))
        return draft.to_layout(result, first, own)

    return in_own_layout
