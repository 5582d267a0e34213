"""Operators that rearrange data: reshape, transpose, join, split and pad."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.ir import Array, Node, TensorType, Value
from offloadlab.ops import kernel_steps, windows
from offloadlab.ops.arithmetic import Arithmetic, round_away
from offloadlab.ops.building import (
    Ints,
    Operand,
    axis_of,
    build,
    constant,
    integer,
    integers,
    number,
    one_of,
    operand,
    reshaped,
)
from offloadlab.ops.docstrings import documented
from offloadlab.ops.registry import Kernel, Op, make_node, only_first_varies, register
from offloadlab.ops.traits import Trait


@documented
def reshape(x: Operand, shape: Ints) -> Value:
    """The same values in another shape.

    Args:
        shape: The new shape. One size may be -1, for whatever is left.

    Returns:
        The rearranged value. It has the dtype and quantization of x.

    Example:
        >>> x = ol.input("x", (1, 8, 8, 3))
        >>> ops.reshape(x, (1, -1)).shape
        (1, 192)
    """
    x = operand(x)
    return build("reshape", (x,), {"shape": resolved_shape(integers(shape, "shape"), x.type.size)})


def resolved_shape(shape: Sequence[int], size: int) -> tuple[int, ...]:
    """The shape with its one -1 replaced, so that it holds `size` values."""
    known = -math.prod(shape)
    if list(shape).count(-1) != 1 or known <= 0 or size % known:
        return tuple(shape)
    return tuple(size // known if n == -1 else n for n in shape)


def _infer_reshape(node: Node) -> TensorType:
    type, shape = node.input(0).type, node.attrs["shape"]
    if math.prod(shape) != type.size or min(shape, default=0) < 0:
        raise ModelError(f"Shape {type.shape} has {type.size:,} values and cannot become {shape}.")
    if type.quant is None or type.quant.axis is None:
        return reshaped(type, shape)
    before, channels = math.prod(type.shape[: type.quant.axis]), len(type.quant.scales)
    for axis, size in enumerate(shape):
        if size == channels and math.prod(shape[:axis]) == before:
            return TensorType(shape, type.dtype, replace(type.quant, axis=axis))
    raise ModelError(f"Shape {shape} does not keep the axis that the scales of {type} run along.")


def _prepare_reshape(node: Node, arithmetic: Arithmetic) -> Kernel:
    shape = node.output.shape
    open_ended = (-1, *shape[1:]) if shape and node.output.type.size else shape
    return lambda x: x.reshape(open_ended)


@documented
def transpose(x: Operand, axes: Sequence[int] | None = None) -> Value:
    """The axes in another order.

    Args:
        axes: For each axis of the result, the axis of x that it is. By default they are reversed.

    Returns:
        The rearranged value. It has the dtype and quantization of x.

    Example:
        >>> x = ol.input("x", (1, 8, 8, 3))
        >>> ops.transpose(x, (0, 3, 1, 2)).shape
        (1, 3, 8, 8)
    """
    x = operand(x)
    order = range(x.type.rank)[::-1] if axes is None else integers(axes, "axes")
    return build("transpose", (x,), {"axes": tuple(axis_of(axis, x.type.rank) for axis in order)})


def _infer_transpose(node: Node) -> TensorType:
    type, axes = node.input(0).type, node.attrs["axes"]
    if sorted(axes) != list(range(type.rank)):
        raise ModelError(f"{axes} is not an order of the axes of shape {type.shape}.")
    quant = type.quant
    if quant is not None and quant.axis is not None:
        quant = replace(quant, axis=axes.index(quant.axis))
    return TensorType(tuple(type.shape[axis] for axis in axes), type.dtype, quant)


def _several(xs: Sequence[Any]) -> tuple[Value, ...]:
    """Operands given one by one, or as one list."""
    if len(xs) == 1 and isinstance(xs[0], list | tuple) and all(isinstance(x, Value) for x in xs[0]):
        xs = xs[0]
    if not xs:
        raise ModelError("At least one tensor is needed.")
    return tuple(map(operand, xs))


@documented
def concatenate(
    *xs: Operand | Sequence[Value],
    axis: int = 0,
    activation: str = "none",
    scale: float | None = None,
    zero_point: int | None = None,
) -> Value:
    """Joins tensors along an axis.

    Args:
        xs: The tensors, one by one or as a list of values. They differ in size only along `axis`.
        axis: The axis to join along.

    Returns:
        The joined value. Quantized tensors are brought to `scale`, or else to the first one's.

    Example:
        >>> x = ol.input("x", (1, 8, 8, 3))
        >>> ops.concatenate(x, ops.relu(x), axis=3).shape
        (1, 8, 8, 6)
    """
    values = _several(xs)
    attrs = {
        "axis": axis_of(axis, values[0].type.rank),
        "activation": one_of(activation, kernel_steps.ACTIVATIONS, "activation"),
    }
    return build("concatenate", values, attrs, scale, zero_point)


def _infer_concatenate(node: Node) -> TensorType:
    first, axis = node.input(0), node.attrs["axis"]
    kernel_steps.same_dtype(node, *node.operands)
    for value in node.operands:
        if value.type.rank != first.type.rank or _with(value.shape, axis, 0) != _with(first.shape, axis, 0):
            raise ModelError(f"Shapes {first.shape} and {value.shape} cannot be joined along axis {axis}.")
    return reshaped(first.type, _with(first.shape, axis, sum(value.shape[axis] for value in node.operands)))


def _with(shape: tuple[int, ...], axis: int, *sizes: int) -> tuple[int, ...]:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _to_result_scale(node: Node, value: Value, arithmetic: Arithmetic) -> kernel_steps.Transform:
    before, after = value.quant, node.output.quant
    if before is None or after is None or before == after:
        return np.asarray
    if arithmetic.through_floats:
        read, write = kernel_steps.dequantizer(value), kernel_steps.quantizer(node, arithmetic)
        return lambda x: write(read(x))
    ratio, finish = (
        np.float32(before.scale) * (1 / np.float32(after.scale)),
        kernel_steps.finisher(node, "none"),
    )
    offset = np.float32(-before.zero_point) * ratio
    return kernel_steps.tabulated(value, lambda x: finish(round_away(x.astype(np.float32) * ratio + offset)))


def _prepare_concatenate(node: Node, arithmetic: Arithmetic) -> Kernel:
    steps = [_to_result_scale(node, value, arithmetic) for value in node.operands]
    axis, activate = node.attrs["axis"], kernel_steps.activator(node)
    return lambda *xs: activate(np.concatenate([step(x) for step, x in zip(steps, xs, strict=True)], axis))


@documented
def split(x: Operand, sizes: Ints, axis: int = 0) -> tuple[Value, ...]:
    """Cuts a tensor into pieces along an axis.

    Args:
        sizes: The size of each piece, of which one may be -1; or a number of equal pieces.
        axis: The axis to cut.

    Returns:
        A tuple of the pieces, with the dtype and quantization of x.

    Example:
        >>> [piece.shape for piece in ops.split(ol.input("x", (2, 6)), [1, -1], axis=1)]
        [(2, 1), (2, 5)]
    """
    x = operand(x)
    axis = axis_of(axis, x.type.rank)
    return make_node("split", (x,), {"axis": axis, "sizes": piece_sizes(sizes, x.shape[axis])}).outputs


def piece_sizes(sizes: Ints, total: int) -> tuple[int, ...]:
    given = integers(sizes, "sizes")
    if np.ndim(sizes):
        return tuple(total - sum(given) - 1 if n == -1 else n for n in given)
    if not 0 < given[0] <= max(total, 1) or total % given[0]:
        raise ModelError(f"An axis of size {total} cannot be split into {sizes} equal pieces.")
    return (total // given[0],) * given[0]


def _infer_split(node: Node) -> list[TensorType]:
    x, axis, sizes = node.input(0), node.attrs["axis"], node.attrs["sizes"]
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise ModelError(f"Pieces of sizes {sizes} do not make up axis {axis} of shape {x.shape}.")
    return [reshaped(x.type, _with(x.shape, axis, size)) for size in sizes]


def _prepare_split(node: Node, arithmetic: Arithmetic) -> Kernel:
    cuts = list(itertools.accumulate(node.attrs["sizes"]))[:-1]
    return lambda x: np.split(x, cuts, node.attrs["axis"])


def _infer_stack(node: Node) -> TensorType:
    first, axis = node.input(0), node.attrs["axis"]
    kernel_steps.same_dtype(node, *node.operands)
    if any(value.shape != first.shape for value in node.operands):
        raise ModelError("Only tensors of one shape can be stacked.")
    return reshaped(first.type, (*first.shape[:axis], len(node.inputs), *first.shape[axis:]))


def _infer_unstack(node: Node) -> list[TensorType]:
    x, axis = node.input(0), node.attrs["axis"]
    return [reshaped(x.type, _with(x.shape, axis))] * x.shape[axis]


@documented
def pad(
    x: Operand, widths: Sequence[Sequence[int]], value: float | None = None, mode: str = "constant"
) -> Value:
    """Adds cells at both ends of each axis.

    Args:
        widths: A pair (before, after) for each axis. A negative width cuts.
        value: What fills the new cells in mode "constant", in stored units. By default the zero point.
        mode: "constant", "reflect", "symmetric", "edge" or "wrap", as in `np.pad`.

    Returns:
        The padded value. It has the dtype and quantization of x.

    Example:
        >>> ops.pad([1, 2], [(1, 2)]).data.tolist()
        [0, 1, 2, 0, 0]
    """
    x = operand(x)
    if not isinstance(widths, Sequence | np.ndarray) or any(np.shape(pair) != (2,) for pair in widths):
        raise ModelError(f"widths must be one (before, after) pair per axis, not {widths!r}.")
    fill = constant(x.type.zero_point if value is None else number(value, "value"), x.dtype).data
    attrs = {
        "widths": tuple(integers(pair, "widths") for pair in widths),
        "value": np.asarray(fill).item(),
        "mode": one_of(mode, ("constant", "reflect", "symmetric", "edge", "wrap"), "mode"),
    }
    return build("pad", (x,), attrs)


def _infer_pad(node: Node) -> TensorType:
    x, widths = node.input(0), node.attrs["widths"]
    if len(widths) != x.type.rank:
        raise ModelError(f"Shape {x.shape} needs {x.type.rank} pairs of widths, not {len(widths)}.")
    return reshaped(x.type, [n + before + after for n, (before, after) in zip(x.shape, widths, strict=True)])


def _prepare_pad(node: Node, arithmetic: Arithmetic) -> Kernel:
    mode, widths = node.attrs["mode"], node.attrs["widths"]
    kept = tuple(slice(max(0, -before), after if after < 0 else None) for before, after in widths)
    added = [(max(0, before), max(0, after)) for before, after in widths]
    if mode != "constant":
        return lambda x: np.pad(x[kept], added, mode)
    inside = tuple(slice(before, -after or None) for before, after in added)

    def kernel(x: Array) -> Array:
        x = x[kept]
        result = np.full(
            [n + sum(pair) for n, pair in zip(x.shape, added, strict=True)], node.attrs["value"], x.dtype
        )
        result[inside] = x
        return result

    return kernel


@documented
def depth_to_space(x: Operand, block: int, *, layout: str = "NHWC", mode: str = "DCR") -> Value:
    """Spreads channels over blocks of pixels, which makes images `block` times as high and wide.

    Args:
        mode: The order of the channels: by position in the block first ("DCR", as in TFLite), or by output
            channel first ("CRD", as in PyTorch's PixelShuffle).

    Returns:
        The rearranged value. It has the dtype and quantization of x.
    """
    return build(
        "depth_to_space",
        (operand(x),),
        {**_blocks(block, layout), "mode": one_of(mode, ("DCR", "CRD"), "mode")},
    )


@documented
def space_to_depth(x: Operand, block: int, *, layout: str = "NHWC") -> Value:
    """Gathers each block of pixels into the channels of one pixel.

    Returns:
        The rearranged value. It has the dtype and quantization of x.
    """
    return build("space_to_depth", (operand(x),), _blocks(block, layout))


def _blocks(block: int, layout: str) -> dict[str, Any]:
    return {"block": integer(block, "block"), "layout": one_of(layout, windows.LAYOUTS, "layout")}


def _infer_blocks(node: Node) -> TensorType:
    x, block, layout = node.input(0), node.attrs["block"], node.attrs["layout"]
    (height, width), channels = windows.spatial(x.shape, layout), x.shape[layout.index("C")]
    spreads = node.op == "depth_to_space"
    if block < 1 or (channels % block**2 if spreads else height % block or width % block):
        raise ModelError(f"Blocks of {block} × {block} do not divide shape {x.shape} ({layout}).")
    sizes = (height * block, width * block) if spreads else (height // block, width // block)
    channels = channels // block**2 if spreads else channels * block**2
    return reshaped(x.type, windows.laid_out(x.shape[0], sizes, channels, layout))


def _prepare_blocks(node: Node, arithmetic: Arithmetic) -> Kernel:
    block, layout = node.attrs["block"], node.attrs["layout"]
    height, width = windows.spatial(node.input(0).shape, layout)
    order = (0, 1, 3, 2, 4, 5)
    if node.op == "space_to_depth":
        cells = (height // block, block, width // block, block, -1)
    elif node.attrs["mode"] == "DCR":
        cells = (height, width, block, block, -1)
    else:
        cells, order = (height, width, -1, block, block), (0, 1, 4, 2, 5, 3)
    sizes = windows.spatial(node.output.shape, layout)

    def kernel(x: Array) -> Array:
        moved = windows.channels_last(x, layout).reshape(len(x), *cells).transpose(order)
        return windows.in_layout(moved.reshape(len(x), *sizes, -1), layout)

    return kernel


def _infer_tile(node: Node) -> TensorType:
    x = node.input(0)
    return reshaped(x.type, [n * times for n, times in zip(x.shape, node.attrs["repeats"], strict=True)])


def _infer_broadcast(node: Node) -> TensorType:
    x, shape = node.input(0), node.attrs["shape"]
    if np.broadcast_shapes(x.shape, shape) != shape:
        raise ModelError(f"Shape {x.shape} cannot be broadcast to {shape}.")
    return reshaped(x.type, shape)


def _spares_first_axis(node: Node) -> bool:
    return node.attrs["axis"] > 0 and len({value.is_constant for value in node.operands}) == 1


def _calling(function: Any, attribute: str) -> Any:
    return lambda node, arithmetic: lambda x: function(x, node.attrs[attribute])


def _register(
    name: str, infer: Any, prepare: Any, batches: Callable[[Node], bool] | None = None, **more: Any
) -> None:
    register(name, Op(infer, prepare, batches=batches, **{"traits": Trait.MOVES, **more}))


def _prepare_stack(node: Node, arithmetic: Arithmetic) -> Kernel:
    return lambda *xs: np.stack(xs, node.attrs["axis"])


_JOINING = Trait.JOINS | Trait.KEEPS_SCALE

_register(
    "reshape",
    _infer_reshape,
    _prepare_reshape,
    lambda node: only_first_varies(node) and bool(node.output.shape),
)
_register(
    "transpose", _infer_transpose, _calling(np.transpose, "axes"), lambda node: node.attrs["axes"][:1] == (0,)
)
_register("concatenate", _infer_concatenate, _prepare_concatenate, _spares_first_axis, traits=_JOINING)
_register("split", _infer_split, _prepare_split, _spares_first_axis)
_register("stack", _infer_stack, _prepare_stack, traits=_JOINING)
_register("unstack", _infer_unstack, _calling(lambda x, axis: np.unstack(x, axis=axis), "axis"))
_register(
    "pad",
    _infer_pad,
    _prepare_pad,
    lambda node: node.attrs["widths"][:1] == ((0, 0),),
    stored_attributes=("value",),
)
_register("depth_to_space", _infer_blocks, _prepare_blocks, only_first_varies)
_register("space_to_depth", _infer_blocks, _prepare_blocks, only_first_varies)
_register("tile", _infer_tile, _calling(np.tile, "repeats"))
_register("broadcast_to", _infer_broadcast, _calling(np.broadcast_to, "shape"))
