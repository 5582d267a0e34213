"""Operators that work on any order of the axes, and how each is told of another order."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from offloadlab.ir import Node, TensorType, Value
from offloadlab.ops import Trait, has
from offloadlab.passes.edits import is_plain, rebuilt

Axes = tuple[int, ...]
"""As for a transpose: for each new axis, the old one that it is."""

_ALONG_ONE_AXIS = ("concatenate", "split", "bias_add", "batch_norm")
_PER_AXIS = {"pad": ("widths",), "tile": ("repeats",), "slice": ("begin", "end", "strides", "shape")}
REDUCTIONS = ("mean", "reduce_sum", "reduce_max", "reduce_min")


def takes_any_order(node: Node) -> bool:
    if not is_plain(node):
        return False
    if node.op == "slice":
        bounds = zip(node.attrs["begin"], node.attrs["end"], node.attrs["strides"], strict=True)
        return tuple(len(range(*each)) for each in bounds) == node.output.shape
    return has(node, Trait.ELEMENTWISE) or node.op in (*_ALONG_ONE_AXIS, *_PER_AXIS, *REDUCTIONS)


def data_operands(node: Node) -> tuple[Value, ...]:
    """Those that have the node's axes, or are broadcast to them. The others are vectors of parameters."""
    return node.operands if has(node, Trait.ELEMENTWISE, Trait.JOINS) else node.operands[:1]


def rank_of(node: Node) -> int:
    return max(value.type.rank for value in data_operands(node))


def result_axes(node: Node, axes: Axes) -> Axes:
    """The order that its results have, when it works in that order."""
    if node.op not in REDUCTIONS or node.attrs["keep_dims"]:
        return axes
    left = [axis for axis in axes if axis not in node.attrs["axes"]]
    return tuple(map(sorted(left).index, left))


def permuted(node: Node, data: Sequence[Value], axes: Axes) -> Node:
    """The node, reading data operands that are transposed by `axes`."""
    changes: dict[str, Any] = {
        name: tuple(node.attrs[name][axis] for axis in axes) for name in _PER_AXIS.get(node.op, ())
    }
    if node.op in REDUCTIONS:
        changes["axes"] = tuple(sorted(map(axes.index, node.attrs["axes"])))
    elif "axis" in node.attrs:
        changes["axis"] = axes.index(node.attrs["axis"] % len(axes))
    types = [transposed_type(value.type, result_axes(node, axes)) for value in node.outputs]
    return rebuilt(node, (*data, *node.inputs[len(data) :]), types, **changes)


def transposed_type(type: TensorType, axes: Axes) -> TensorType:
    quant = type.quant
    if quant and quant.axis is not None:
        quant = replace(quant, axis=axes.index(quant.axis))
    return TensorType(tuple(type.shape[axis] for axis in axes), type.dtype, quant)


def moved_last(axis: int, rank: int) -> Axes:
    """The order in which that axis comes last. For axis 1, that takes the channels from first to last."""
    return (*(other for other in range(rank) if other != axis), axis)


def inverse(axes: Sequence[int]) -> Axes:
    return tuple(map(list(axes).index, range(len(axes))))


def sums_floats(node: Node) -> bool:
    """Whether another order of the axes changes how it rounds."""
    return node.op in ("mean", "reduce_sum") and node.output.type.is_float
