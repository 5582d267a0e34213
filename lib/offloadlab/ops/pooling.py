"""Max and average pooling. Inference and kernels serve any number of spatial axes."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from offloadlab.ir import Array, Node, TensorType, Value
from offloadlab.ops import kernel_steps, windows
from offloadlab.ops.arithmetic import Arithmetic
from offloadlab.ops.building import Ints, Operand, build, integers, one_of, operand, reshaped
from offloadlab.ops.docstrings import documented
from offloadlab.ops.kernel_steps import ACTIVATIONS, Transform
from offloadlab.ops.registry import Kernel, Op, only_first_varies, register
from offloadlab.ops.traits import Trait
from offloadlab.ops.windows import LAYOUTS, Padding, Window


@documented
def max_pool2d(
    x: Operand,
    size: Ints | None = None,
    *,
    strides: Ints = 1,
    padding: Padding = "valid",
    dilation: Ints = 1,
    layout: str = "NHWC",
    ceil_mode: bool = False,
    activation: str = "none",
) -> Value:
    """The largest value of each window.

    Returns:
        The pooled images, in the same layout. It has the dtype and quantization of x.

    Example:
        >>> x = ol.input("x", (1, 8, 8, 3))
        >>> ops.max_pool2d(x, 2, strides=2).shape
        (1, 4, 4, 3)
    """
    x = operand(x)
    return build(
        "max_pool2d", (x,), _attributes(x, size, strides, padding, dilation, layout, ceil_mode, activation)
    )


@documented
def avg_pool2d(
    x: Operand,
    size: Ints | None = None,
    *,
    strides: Ints = 1,
    padding: Padding = "valid",
    dilation: Ints = 1,
    layout: str = "NHWC",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    activation: str = "none",
) -> Value:
    """The mean of each window.

    Args:
        count_include_pad: Whether padding counts in the divisor. Cells that `ceil_mode` adds never do.

    Returns:
        The pooled images, in the same layout. It has the dtype and quantization of x.

    Example:
        >>> x = ol.input("x", (1, 8, 8, 3))
        >>> ops.avg_pool2d(x).shape
        (1, 1, 1, 3)
    """
    x = operand(x)
    attrs = _attributes(x, size, strides, padding, dilation, layout, ceil_mode, activation)
    return build("avg_pool2d", (x,), {**attrs, "count_include_pad": bool(count_include_pad)})


def _attributes(
    x: Value,
    size: Ints | None,
    strides: Ints,
    padding: Padding,
    dilation: Ints,
    layout: str,
    ceil_mode: bool,
    activation: str,
) -> dict[str, Any]:
    sizes = windows.spatial(x.shape, one_of(layout, LAYOUTS, "layout"))
    size = sizes if size is None else integers(size, "size", 2)
    strides, dilation = integers(strides, "strides", 2), integers(dilation, "dilation", 2)
    return {
        "size": size,
        "strides": strides,
        "padding": windows.explicit_padding(padding, sizes, size, strides, dilation),
        "dilation": dilation,
        "layout": layout,
        "ceil_mode": bool(ceil_mode),
        "activation": one_of(activation, ACTIVATIONS, "activation"),
    }


def _infer(node: Node) -> TensorType:
    x, layout = node.input(0), node.attrs["layout"]
    positions = Window.of(node, node.attrs["size"]).positions(node.attrs["ceil_mode"])
    return reshaped(x.type, windows.laid_out(x.shape[0], positions, x.shape[layout.index("C")], layout))


def _reducer(window: Window, positions: tuple[int, ...], combine: np.ufunc, fill: float) -> Transform:
    """Pools channels-last data one axis at a time, which takes k + k steps instead of k × k."""
    rank = len(positions)
    passes = []
    for axis in range(rank):
        sizes = (*positions[:axis], *window.sizes[axis:])

        def only(values: tuple[int, ...], other: int, axis: int = axis) -> tuple[int, ...]:
            return tuple(value if place == axis else other for place, value in enumerate(values))

        steps = only(window.kernel, 1), only(window.strides, 1), only(window.dilation, 1)
        line = Window(sizes, *steps, only(window.before, 0), only(window.after, 0))
        passes.append((line, (*positions[: axis + 1], *window.sizes[axis + 1 :])))

    def reduce(x: Array) -> Array:
        for line, counts in passes:
            taps = line.slide(x, counts, fill).reshape(len(x), *counts, -1, x.shape[-1])
            if taps.shape[-2] > 4:
                x = combine.reduce(taps, -2, x.dtype)
            else:
                x = functools.reduce(combine, np.moveaxis(taps, -2, 0))
        return x

    return reduce


def _activated(node: Node, pool: Transform) -> Kernel:
    """Wraps a pool of channels-last data in the node's layout and fused activation."""
    layout, activate = node.attrs["layout"], kernel_steps.activator(node)
    return lambda x: activate(windows.in_layout(pool(windows.channels_last(x, layout)), layout))


def _as_floats(node: Node, arithmetic: Arithmetic, pool: Transform) -> Kernel:
    layout = node.attrs["layout"]
    return kernel_steps.through_floats(
        node, arithmetic, lambda x: windows.in_layout(pool(windows.channels_last(x, layout)), layout)
    )


def _prepare_max(node: Node, arithmetic: Arithmetic) -> Kernel:
    window, x = Window.of(node, node.attrs["size"]), node.input(0)
    positions = window.positions(node.attrs["ceil_mode"])
    if arithmetic.through_floats and not kernel_steps.keeps_quantization(node):
        return _as_floats(node, arithmetic, _reducer(window, positions, np.maximum, -np.inf))
    lowest = kernel_steps.dtype_range(x.dtype)[0] if x.type.is_integer else -np.inf
    return _activated(node, _reducer(window, positions, np.maximum, lowest))


def _cell_counts(window: Window, positions: tuple[int, ...], include_pad: bool) -> Array:
    """The divisor of each window, shaped to broadcast against channels-last data."""
    if include_pad:
        sizes = tuple(map(sum, zip(window.sizes, window.before, window.after, strict=True)))
        window = replace(window, sizes=sizes, before=(0,) * len(sizes))
    return _reducer(window, positions, np.add, 0)(np.ones((1, *window.sizes, 1), np.int64))


def _prepare_average(node: Node, arithmetic: Arithmetic) -> Kernel:
    window, x, include_pad = (
        Window.of(node, node.attrs["size"]),
        node.input(0),
        node.attrs["count_include_pad"],
    )
    positions = window.positions(node.attrs["ceil_mode"])
    total, counts = _reducer(window, positions, np.add, 0), _cell_counts(window, positions, include_pad)

    def mean(data: Array) -> Array:
        dtype = np.promote_types(data.dtype, np.float32)
        return total(data.astype(dtype, copy=False)) / counts.astype(dtype)

    if x.type.is_float:
        return _activated(node, mean)
    if x.quant and arithmetic.through_floats:
        return _as_floats(node, arithmetic, mean)
    # Padding that counts stands for real zeros.
    padded = (counts - _cell_counts(window, positions, False)) * x.type.zero_point
    wide = np.int32 if np.dtype(x.dtype).itemsize == 1 and math.prod(window.kernel) < 2**23 else np.int64

    def rounded_mean(data: Array) -> Array:
        sums = total(data.astype(wide)) + padded
        return np.sign(sums) * ((np.abs(sums) + counts // 2) // np.maximum(counts, 1))

    return _activated(node, rounded_mean)


_POOL = Trait.KEEPS_SCALE | Trait.FUSES_ACTIVATION | Trait.COMPUTE_HEAVY

for _rank in (1, 2, 3):
    register(
        f"max_pool{_rank}d", Op(_infer, _prepare_max, batches=only_first_varies, traits=_POOL | Trait.SELECTS)
    )
    register(f"avg_pool{_rank}d", Op(_infer, _prepare_average, batches=only_first_varies, traits=_POOL))
