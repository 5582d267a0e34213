"""TOSA's convolutions, matrix product, average pool and resize. The sums are those of our own operators."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.ir import Array, Node, Quant, TensorType, Value
from offloadlab.ops import products, registry
from offloadlab.ops.arithmetic import Arithmetic
from offloadlab.ops.kernel_steps import dtype_range
from offloadlab.ops.registry import Kernel, Op, register
from offloadlab.ops.tosa import NARROW, scaled, typed, within
from offloadlab.ops.traits import Trait
from offloadlab.ops.windows import Window


def _plain(node: Node, op: str, weights_shape: tuple[int, ...], **attrs: Any) -> Node:
    """The same sums as one of our operators, whose operands have a scale of 1."""

    def operand(value: Value, shape: tuple[int, ...], zero_point: int) -> Value:
        type = TensorType(shape, value.dtype, Quant((1.0,), (zero_point,)))
        return Value(type, data=None if value.data is None else value.data.reshape(shape))

    x, w = node.input(0), node.input(1)
    if w.dtype not in NARROW:
        raise ModelError(f"Its second operand cannot be {w.dtype}.")
    inputs = tuple(
        map(operand, (x, w), (typed(node, NARROW).shape, weights_shape), node.attrs["zero_points"])
    )
    attrs = {**node.attrs, "groups": 1, "layout": "NHWC", "kernel_layout": "OHWI", **attrs}
    (type,) = registry.infer(op, inputs, attrs)
    return Node(op, inputs, (Value(type),), attrs)


def _depthwise(node: Node) -> Node:
    height, width, channels, multiplier = node.input(1).shape
    shape = (height, width, 1, channels * multiplier)
    return _plain(node, "conv2d", shape, groups=channels, kernel_layout="HWIO")


def _register_product(name: str, plain_of: Callable[[Node], Node]) -> None:
    def infer(node: Node) -> TensorType:
        type, bias = replace(plain_of(node).output.type, quant=None), node.optional_input(2)
        if bias and (bias.shape not in ((1,), type.shape[-1:]) or bias.dtype != type.dtype):
            raise ModelError(f"A bias of {bias.type.brief} does not fit a result of {type.brief}.")
        return type

    def prepare(node: Node, arithmetic: Arithmetic) -> Kernel:
        plain = plain_of(node)
        accumulate, bits = products.accumulator(plain), 32 if node.output.dtype == "int32" else 48
        shape = plain.input(1).shape
        return lambda x, w, bias=None: within(node, accumulate(x, w.reshape(shape), bias), bits, "its sum")

    def macs(node: Node) -> int:
        return registry.macs(plain_of(node)) or 0

    register(f"tosa_{name}", Op(infer, prepare, macs, traits=Trait.COMPUTE_HEAVY))


_register_product("conv2d", lambda node: _plain(node, "conv2d", node.input(1).shape))
_register_product("depthwise_conv2d", _depthwise)
_register_product(
    "conv3d", lambda node: _plain(node, "conv3d", node.input(1).shape, layout="NDHWC", kernel_layout="ODHWI")
)
_register_product(
    "transpose_conv2d",
    lambda node: _plain(node, "conv2d_transpose", node.input(1).shape, output_padding=(0, 0)),
)
_register_product(
    "matmul",
    lambda node: _plain(node, "batch_matmul", node.input(1).shape, transpose_a=False, transpose_b=False),
)


def _infer_average(node: Node) -> TensorType:
    x, window = typed(node, NARROW), Window.of(node, node.attrs["size"])
    if any(max(ends) >= size for size, *ends in zip(window.kernel, window.before, window.after, strict=True)):
        raise ModelError(f"Padding {node.attrs['padding']} must be less than the window, {window.kernel}.")
    return TensorType((x.shape[0], *window.positions(), x.shape[3]), x.dtype)


def _prepare_average(node: Node, arithmetic: Arithmetic) -> Kernel:
    window, (before, after) = Window.of(node, node.attrs["size"]), node.attrs["zero_points"]

    def total(x: Array) -> Array:
        return np.asarray(window.slide(x, window.positions()).sum((3, 4)))

    # It divides by multiplying with the reciprocal of the number of cells that are not padding.
    cells = total(np.ones((1, *window.sizes, 1), np.int64))
    bits = np.frexp(cells - 1)[1].astype(np.int64)
    multiplier, bounds = ((2**30 + 1) << bits) // cells, dtype_range(node.output.dtype)

    def kernel(x: Array) -> Array:
        sums = within(node, total(x.astype(np.int64) - before), 32, "its sum")
        return np.asarray((scaled(node, sums, multiplier, 30 + bits) + after).clip(*bounds))

    return kernel


def _stretches(node: Node) -> list[tuple[int, int, int, int, int]]:
    """For height and width: the input's size, the scale's numerator and denominator, offset and border."""
    scale, offset, border = (node.attrs[name] for name in ("scale", "offset", "border"))
    if not 0 < min(scale) <= max(scale) < 2**16 or max(map(abs, offset + border)) >= 2**16:
        raise ModelError(f"It cannot have scale {scale}, offset {offset} and border {border}.")
    return list(zip(node.input(0).shape[1:3], scale[::2], scale[1::2], offset, border, strict=True))


def _infer_resize(node: Node) -> TensorType:
    x = typed(node, NARROW)
    batch, _, _, channels = x.shape
    sizes = (((size - 1) * n - offset + border) // d + 1 for size, n, d, offset, border in _stretches(node))
    wide = "int32" if x.dtype == "int8" else "int64"
    return TensorType((batch, *sizes, channels), x.dtype if node.attrs["method"] == "nearest" else wide)


def _prepare_resize(node: Node, arithmetic: Arithmetic) -> Kernel:
    """Bilinear results are left multiplied by both numerators."""

    def kernel(x: Array) -> Array:
        for axis, (size, n, d, offset, _) in enumerate(_stretches(node), 1):
            cell, fraction = np.divmod(np.arange(node.output.shape[axis]) * d + offset, n)
            low, high = cell.clip(0, size - 1), (cell + 1).clip(0, size - 1)
            if node.attrs["method"] == "nearest":
                x = x.take(np.where(2 * fraction >= n, high, low), axis)
            else:
                weight = fraction.reshape(-1, *[1] * (3 - axis))
                x = x.take(low, axis) * (n - weight) + x.take(high, axis) * weight
        return x

    return kernel


register("tosa_avg_pool2d", Op(_infer_average, _prepare_average, traits=Trait.COMPUTE_HEAVY))
register("tosa_resize", Op(_infer_resize, _prepare_resize, traits=Trait.COMPUTE_HEAVY))
