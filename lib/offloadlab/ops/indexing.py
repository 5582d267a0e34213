"""Operators that pick parts of a tensor."""

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from offloadlab.base.errors import InputError, ModelError
from offloadlab.ir import Array, Node, TensorType, Value
from offloadlab.ops.arithmetic import Arithmetic
from offloadlab.ops.building import Operand, axis_of, build, operand, reshaped
from offloadlab.ops.docstrings import documented
from offloadlab.ops.registry import Kernel, Op, register
from offloadlab.ops.traits import Trait


@documented
def slice(
    x: Operand, begin: Sequence[int | None], end: Sequence[int | None], strides: Sequence[int] | None = None
) -> Value:
    """x[begin:end:strides] on the leading axes, as Python reads those numbers.

    Args:
        begin: For each leading axis, the first index, or None.
        end: For each of them, the index to stop before, or None.
        strides: For each of them, the step, which may be negative. By default 1.

    Returns:
        That part of x, with the same rank and quantization.

    Example:
        >>> ops.slice([[1, 2, 3], [4, 5, 6]], [1, 0], [None, 2]).data.tolist()
        [[4, 5]]
    """
    x = operand(x)
    try:
        key = [builtins.slice(*parts) for parts in zip(begin, end, strides or [1] * len(begin), strict=True)]
        return build("slice", (x,), slice_attributes(x.shape, key))
    except (TypeError, ValueError, IndexError) as error:
        raise ModelError(f"Shape {x.shape} cannot be sliced from {begin} to {end}: {error}.") from None


def slice_attributes(shape: Sequence[int], key: Sequence[Any]) -> dict[str, Any]:
    """The attributes of x[key], where key holds slices, whole numbers, None and at most one Ellipsis.

    Along each axis, range(begin, end, stride) is what is kept. `shape` is that of the result.
    """
    key = list(key) if Ellipsis in key else [*key, Ellipsis]
    spare = len(shape) - sum(item is not None and item is not Ellipsis for item in key)
    if spare < 0:
        raise IndexError("there are more bounds than axes")
    key[key.index(Ellipsis) : key.index(Ellipsis) + 1] = [builtins.slice(None)] * spare
    sizes, kept, result = iter(shape), [], []
    for item in key:
        chosen = range(1) if item is None else range(next(sizes))[item]
        if isinstance(chosen, range):
            result.append(len(chosen))
        if item is not None:
            kept.append((chosen or range(0)) if isinstance(chosen, range) else range(chosen, chosen + 1))
    return {
        "begin": tuple(part.start for part in kept),
        "end": tuple(part.stop for part in kept),
        "strides": tuple(part.step for part in kept),
        "shape": tuple(result),
    }


def _prepare_slice(node: Node, arithmetic: Arithmetic) -> Kernel:
    attrs = node.attrs
    bounds = zip(attrs["begin"], attrs["end"], attrs["strides"], strict=True)
    key = tuple(builtins.slice(begin, None if end < 0 else end, stride) for begin, end, stride in bounds)
    return lambda x: x[key].reshape(attrs["shape"])


@documented
def gather(x: Operand, indices: Operand, axis: int = 0, *, batch_dims: int = 0) -> Value:
    """The slices of x that some indices name, as `np.take` gives them.

    Args:
        indices: Integers. Negative ones count from the end.
        axis: The axis of x that is indexed.
        batch_dims: How many leading axes x and `indices` share. Each batch entry has its own indices.

    Returns:
        A value in whose shape that of `indices`, less its batch axes, replaces `axis`. It has the dtype and
        quantization of x.
    """
    x = operand(x)
    return build(
        "gather", (x, operand(indices)), {"axis": axis_of(axis, x.type.rank), "batch_dims": batch_dims}
    )


def _indices(node: Node) -> Value:
    indices = node.input(1)
    if not indices.type.is_integer:
        raise ModelError(f"Indices must be integers, not {indices.dtype}.")
    return indices


def _infer_gather(node: Node) -> TensorType:
    x, indices, axis, shared = node.input(0), _indices(node), node.attrs["axis"], node.attrs["batch_dims"]
    if not 0 <= shared <= axis or x.shape[:shared] != indices.shape[:shared]:
        raise ModelError(
            f"Shapes {x.shape} and {indices.shape} do not share {shared} axes before axis {axis}."
        )
    return reshaped(x.type, (*x.shape[:axis], *indices.shape[shared:], *x.shape[axis + 1 :]))


def check_range(node: Node, indices: Array, sizes: Any) -> None:
    """Raises for an index out of range, as negative ones are if attribute `negative_indices` is false."""
    lowest = -np.asarray(sizes) if node.attrs.get("negative_indices", True) else 0
    outside = (indices < lowest) | (indices >= np.asarray(sizes))
    if outside.any():
        raise InputError(
            f"Index {np.asarray(indices)[outside][0]} is outside the data of {node}, whose shape is "
            f"{node.input(0).shape}. Give inputs that the model is meant for."
        )


def _prepare_gather(node: Node, arithmetic: Arithmetic) -> Kernel:
    axis, shared = node.attrs["axis"], node.attrs["batch_dims"]

    def kernel(x: Array, indices: Array) -> Array:
        check_range(node, indices, x.shape[axis])
        if not shared:
            return x.take(indices, axis)
        pieces = [x[place].take(indices[place], axis - shared) for place in np.ndindex(x.shape[:shared])]
        return np.reshape(pieces, node.output.shape)

    return kernel


def _infer_gather_nd(node: Node) -> TensorType:
    x, indices = node.input(0), _indices(node)
    if not indices.shape or not 0 < indices.shape[-1] <= x.type.rank:
        raise ModelError(f"Indices of shape {indices.shape} do not address data of shape {x.shape}.")
    return reshaped(x.type, (*indices.shape[:-1], *x.shape[indices.shape[-1] :]))


def _prepare_gather_nd(node: Node, arithmetic: Arithmetic) -> Kernel:
    def kernel(x: Array, indices: Array) -> Array:
        check_range(node, indices, x.shape[: indices.shape[-1]])
        return x[tuple(np.moveaxis(indices, -1, 0))]

    return kernel


def _infer_scatter_nd(node: Node) -> TensorType:
    updates, indices, shape = node.input(0), _indices(node), node.attrs["shape"]
    if not indices.shape or updates.shape != (*indices.shape[:-1], *shape[indices.shape[-1] :]):
        raise ModelError(f"Indices of shape {indices.shape} do not place shape {updates.shape} in {shape}.")
    return reshaped(updates.type, shape)


def _prepare_scatter_nd(node: Node, arithmetic: Arithmetic) -> Kernel:
    """As in TFLite, stored values are summed into stored zeros, whatever the zero point is."""
    shape = node.output.shape

    def kernel(updates: Array, indices: Array) -> Array:
        outside = (indices < 0) | (indices >= np.asarray(shape[: indices.shape[-1]]))
        if outside.any():
            raise InputError(
                f"Index {indices[outside][0]} is outside the result of {node}, whose shape is {shape}. "
                "Give inputs that the model is meant for."
            )
        result = np.zeros(shape, updates.dtype)
        np.add.at(result, tuple(np.moveaxis(indices, -1, 0)), updates)
        return result

    return kernel


def _prepare_gather_elements(node: Node, arithmetic: Arithmetic) -> Kernel:
    axis, shape = node.attrs["axis"], node.output.shape
    covered = tuple(builtins.slice(None if other == axis else size) for other, size in enumerate(shape))

    def kernel(x: Array, indices: Array) -> Array:
        check_range(node, indices, x.shape[axis])
        return np.take_along_axis(x[covered], indices, axis)

    return kernel


register(
    "slice",
    Op(lambda node: reshaped(node.input(0).type, node.attrs["shape"]), _prepare_slice, traits=Trait.MOVES),
)
register("gather", Op(_infer_gather, _prepare_gather, traits=Trait.MOVES))
register("gather_nd", Op(_infer_gather_nd, _prepare_gather_nd, traits=Trait.MOVES))
register("scatter_nd", Op(_infer_scatter_nd, _prepare_scatter_nd))
register(
    "gather_elements",
    Op(
        lambda node: reshaped(node.input(0).type, node.input(1).shape),
        _prepare_gather_elements,
        traits=Trait.MOVES,
    ),
)
