"""What convolutions and matrix products share: exact integer sums through BLAS, bias and requantization."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from offloadlab.base.arrays import ROW, unbuffered_rows
from offloadlab.base.errors import ModelError
from offloadlab.ir import Array, Node, Quant, TensorType, Value
from offloadlab.ops.arithmetic import Arithmetic, double_rounding, double_rounding_upward
from offloadlab.ops.building import Operand, constant
from offloadlab.ops.kernel_steps import (
    MixedTypesError,
    Transform,
    centred,
    dtype_range,
    finisher,
    quant_of,
    same_dtype,
    stored_bounds,
)
from offloadlab.ops.registry import Kernel, no_kernel
from offloadlab.ops.traits import Trait

# Requantizing makes several passes over 64-bit numbers. Blocks of this many stay in the cache.
_BLOCK = 32768
# In floats, 8-bit weights take four to eight times the memory. More than this are widened anew for each run.
_MOST_WIDENED = 1 << 21

Completion = Callable[[Array, Array | None], Array]
"""Takes the channels-last sums and the bias or None, and gives the result."""


@dataclass(frozen=True)
class Product:
    """An operator that sums products of its first two inputs and may add a third."""

    bind: Callable[[Node, Array], Transform]
    """Takes the node and its weights. Gives the function from data to sums, with the channels last."""
    terms: Callable[[Node], int]
    """How many products one sum has, at most."""
    weight_axes: Callable[[Node], tuple[int, ...]]
    """The axes of the weights that are not summed over."""
    arrange: Callable[[Node, Array], Array] = lambda node, y: y
    """From channels last to the layout of the result."""


PRODUCTS: dict[str, Product] = {}
LAYER = Trait.WEIGHTED | Trait.RESCALES | Trait.FUSES_ACTIVATION | Trait.COMPUTE_HEAVY
"""The traits of convolutions and dense layers."""


def result_type(node: Node, shape: tuple[int, ...], channel_axis: int) -> TensorType:
    """The data's dtype for floats. For integers, the accumulator, at the product of the two scales."""
    x, w, bias = node.input(0), node.input(1), node.optional_input(2)
    if bias is not None and bias.type.size != shape[channel_axis]:
        raise ModelError(f"The bias has {bias.type.size} values for {shape[channel_axis]} output channels.")
    if not x.type.is_integer:
        same_dtype(node, x, *(value for value in (w, bias) if value and not (value is w and w.quant)))
        return TensorType(shape, x.dtype)
    if not w.type.is_integer or (bias is not None and not bias.type.is_integer):
        raise MixedTypesError(
            f"{node.op} of {x.dtype} data needs integer weights and bias; quantize them too."
        )
    dtype = "int64" if x.dtype in ("int16", "int64") else "int32"
    return TensorType(shape, dtype, accumulator_quant(x, w, channel_axis % len(shape)) if shape else None)


def accumulator_quant(x: Value, w: Value, axis: int) -> Quant | None:
    if x.quant is None or w.quant is None:
        return None
    input_scale = x.quant.unrounded[0] if len(x.quant.unrounded) == 1 else x.quant.scale
    scales = (np.array(w.quant.unrounded or w.quant.scales) * input_scale).astype(np.float32)
    return Quant(tuple(scales.tolist()), (0,) * len(scales), axis if len(scales) > 1 else None)


def bias_operand(bias: Operand | None, x: Value, w: Value) -> Value | None:
    """A plain array becomes a constant in the units of the accumulator."""
    if bias is None or isinstance(bias, Value):
        return bias
    if not x.type.is_integer:
        return constant(bias, x.dtype)
    value = constant(bias, "int64" if x.dtype == "int16" else "int32")
    return Value(TensorType(value.shape, value.dtype, accumulator_quant(x, w, 0)), data=value.data)


def _sums(node: Node) -> Callable[[Array, Array], Array]:
    """The sums of products, channels last and without the bias. Those of integers are exact."""
    product, x, w = PRODUCTS[node.op], node.input(0), node.input(1)
    if x.type.is_float and not w.type.is_float:
        raise no_kernel(node, "float data and quantized weights")

    def dtype_for(weights: Array) -> DTypeLike:
        if x.type.is_float:
            return np.promote_types(x.dtype, np.float32)
        whole = centred(w)(weights) if weights.itemsize > 2 else centred(w, np.int32)(weights)
        return _exact_dtype(x, whole, product.weight_axes(node))

    def bind(weights: Array, dtype: Any) -> Transform:
        if x.type.is_float:
            floats = product.bind(node, weights.astype(dtype, copy=False))
            return lambda data: floats(data.astype(dtype, copy=False))
        integers, centre = product.bind(node, centred(w, dtype)(weights)), centred(x, dtype)
        return lambda data: integers(centre(data))

    if (stored := w.data) is None:
        return lambda data, weights: bind(weights, dtype_for(weights))(data)
    # Many kernels are prepared only to learn that there is one, so the weights wait for the first run.
    dtype = cache(lambda: dtype_for(stored))
    if x.type.is_integer and stored.size > _MOST_WIDENED:
        return lambda data, _: bind(stored, dtype())(data)
    bound = cache(lambda: bind(stored, dtype()))
    return lambda data, _: bound()(data)


def _exact_dtype(x: Value, weights: Array, kept_axes: tuple[int, ...]) -> type:
    """The fastest dtype that holds every partial sum exactly. BLAS works only in floats."""
    low, high = dtype_range(x.dtype)
    zero_points = x.quant.zero_points if x.quant else (0,)
    summed = tuple(axis for axis in range(weights.ndim) if axis not in kept_axes)
    largest = float(np.abs(weights).sum(summed, np.float64).max(initial=0))
    bound = largest * max(high - min(zero_points), max(zero_points) - low)
    return np.float32 if bound < 2**24 else np.float64 if bound < 2**53 else np.int64


def accumulator(node: Node) -> Kernel:
    """For an integer convolution or matrix product: from its inputs to Σ (x - zx)(w - zw) + bias.

    The sums are int64, in the layout of the node's result, before any requantization or activation.
    """
    sums, arrange = _sums(node), PRODUCTS[node.op].arrange

    def accumulate(x: Array, w: Array, bias: Array | None = None) -> Array:
        total = sums(x, w).astype(np.int64)
        return arrange(node, total if bias is None else total + bias.ravel())

    return accumulate


def prepare_product(node: Node, arithmetic: Arithmetic) -> Kernel:
    sums, arrange = _sums(node), PRODUCTS[node.op].arrange
    x, w, y = node.input(0), node.input(1), node.output
    if x.type.is_float != y.type.is_float:
        raise no_kernel(node, f"{x.dtype} data and a {y.dtype} result")
    keeps_units = y.type.is_float or _gives_accumulator(x, w, y)
    complete = _bias_adder(node) if keeps_units else _requantizer(node, arithmetic)
    return lambda data, weights, bias=None: arrange(node, complete(sums(data, weights), bias))


def _bias_adder(node: Node) -> Completion:
    finish, type = finisher(node), node.output.type
    dtype = np.promote_types(type.dtype, np.float32 if type.is_float else np.int64)

    def add_bias(total: Array, bias: Array | None) -> Array:
        total = np.asarray(total, dtype)
        if bias is not None:
            total += bias.ravel()
        return finish(total)

    return add_bias


def _gives_accumulator(x: Value, w: Value, y: Value) -> bool:
    if y.dtype not in ("int32", "int64"):
        return False
    own = accumulator_quant(x, w, 0)
    return (
        own is None
        or y.quant is None
        or (y.quant.scales, y.quant.zero_points) == (own.scales, own.zero_points)
    )


def _requantizer(node: Node, arithmetic: Arithmetic) -> Completion:
    x, w, y = (quant_of(node, value) for value in (node.input(0), node.input(1), node.output))
    ratio = arithmetic.product_ratio(np.array(x.scale, np.float32), np.array(w.scales, np.float32), y.scale)
    finish, dtype = finisher(node), node.output.dtype
    rounding = arithmetic.dense if node.op == "dense" else arithmetic.rounding
    if has_wide_accumulator(node):
        rounding = arithmetic.wide_dense if node.op == "dense" else arithmetic.wide
    rounding = arithmetic.rounding_for(node.attrs.get("rounding"), rounding)
    low = stored_bounds(node.attrs.get("activation", "none"), node.output.type)[0]
    if rounding is double_rounding and low >= y.zero_point:
        rounding = double_rounding_upward
    bias_value = node.optional_input(2)
    channels = max(len(ratio), bias_value.type.size if bias_value else 1)
    repeats = _largest_divisor(node.output.type.size // channels, max(1, ROW // channels))
    row = channels * repeats
    rescale = rounding(np.tile(ratio, repeats) if len(ratio) > 1 else ratio[0])
    block = max(1, _BLOCK // row)

    def spread(bias: Array) -> Array:
        # Sums in float32 are below 2^24, so int32 has room for them with any bias but a huge one.
        is_small = np.abs(bias, dtype=np.float64).max(initial=0) < 2**30
        return np.tile(bias.ravel().astype(np.int32 if is_small else np.int64), repeats)

    stored = None if bias_value is None or bias_value.data is None else spread(bias_value.data)

    def requantize(total: Array, bias: Array | None) -> Array:
        rows, offset = total.reshape(-1, row), stored if stored is not None or bias is None else spread(bias)
        is_narrow = total.dtype == np.float32 and (offset is None or offset.dtype == np.int32)
        result = np.empty(rows.shape, dtype)
        with unbuffered_rows():
            for start in range(0, len(rows), block):
                whole: Array = rows[start : start + block].astype(np.int32 if is_narrow else np.int64)
                if offset is not None:
                    whole += offset
                result[start : start + block] = finish(rescale(whole))
        return result.reshape(total.shape)

    return requantize


def _largest_divisor(number: int, at_most: int) -> int:
    return next(d for d in range(max(1, min(number, at_most)), 0, -1) if number % d == 0)


def has_wide_accumulator(node: Node) -> bool:
    bias = node.optional_input(2)
    return node.input(0).dtype == "int16" and (bias is None or bias.dtype == "int64")


def product_macs(node: Node) -> int:
    return math.prod(node.output.shape) * PRODUCTS[node.op].terms(node)
