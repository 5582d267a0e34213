"""Steps that many kernels share: saturation, fused activations, lookup tables, computing in floats."""

import functools
from collections.abc import Callable

import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.ir import Array, Node, Quant, TensorType, Value
from offloadlab.ops.arithmetic import Arithmetic, round_away
from offloadlab.ops.registry import Kernel, no_kernel

Transform = Callable[[Array], Array]
"""One step of a kernel."""

REAL_BOUNDS = {
    "none": (-np.inf, np.inf),
    "relu": (0.0, np.inf),
    "relu6": (0.0, 6.0),
    "relu_n1_to_1": (-1.0, 1.0),
    "relu_0_to_1": (0.0, 1.0),
}
ACTIVATIONS = ("none", "relu", "relu6", "relu_n1_to_1", "tanh")
# Attention masks and the padding of a max pool hold values near the largest float. They are not data.
MASK_MAGNITUDE = 1e30


class MixedTypesError(ModelError):
    """The operands' dtypes do not go together, though a runtime may have a kernel for just that mix."""


@functools.cache
def dtype_range(dtype: str) -> tuple[int, int]:
    info = np.iinfo(dtype)
    return int(info.min), int(info.max)


def quant_of(node: Node, value: Value) -> Quant:
    if value.quant is None:
        raise no_kernel(node, f"{value.dtype} data that has no scale")
    return value.quant


def stored_bounds(activation: str, type: TensorType) -> tuple[int, int]:
    """The stored integers that a clamping activation lets through."""
    lowest, highest = dtype_range(type.dtype)
    if activation == "none":
        return lowest, highest
    quant = type.quant or Quant((1.0,), (0,))
    scale = np.float32(1 if activation == "relu" else quant.scale)
    with np.errstate(over="ignore"):
        low, high = round_away(np.array(REAL_BOUNDS[activation], np.float32) / scale).tolist()
    low, high = (int(min(max(bound + quant.zero_point, lowest), highest)) for bound in (low, high))
    return low, high


def clamp(x: Array, low: float, high: float) -> Array:
    """In place, where `x` is an array."""
    x = np.asarray(x)
    return x.clip(low, high, out=x)


def finisher(node: Node, activation: str | None = None) -> Transform:
    """Makes a kernel's last step, which adds the zero point, applies the fused activation and saturates.

    The step may overwrite its argument. For a quantized result, that is the rounded real ÷ scale.
    """
    type, activation = node.output.type, activation or node.attrs.get("activation", "none")
    if type.is_float:
        if activation in ("none", "tanh"):
            return np.tanh if activation == "tanh" else np.asarray
        return lambda y: clamp(y, *REAL_BOUNDS[activation])
    if activation == "tanh":
        raise no_kernel(node, "a fused tanh on integers")
    low, high = stored_bounds(activation, type)
    if type.quant is None:
        return np.asarray if activation == "none" else lambda y: clamp(y, low, high)
    if len(set(type.quant.zero_points)) > 1:
        zero_points = type.quant.arrays(type.rank)[1]
        return lambda y: clamp(y + zero_points, low, high).astype(type.dtype)
    zero_point = type.quant.zero_point
    # NumPy checks Python's integers anew on every call.
    bounds = np.array([low, min(high, 2**63 - 1)], np.int64)

    def finish(y: Array) -> Array:
        if zero_point:
            y += zero_point
        if y.dtype == np.int64:
            return clamp(y, bounds[0], bounds[1]).astype(type.dtype)
        # float32 cannot hold the largest int32, and would saturate to one past it.
        wide = y.astype(np.float64) if high > 2**24 and y.dtype == np.float32 else y
        return clamp(wide, low, high).astype(type.dtype)

    return finish


def activator(node: Node) -> Transform:
    """Makes a step that only applies the fused activation, to data already in the result's stored units."""
    type, activation = node.output.type, node.attrs.get("activation", "none")
    if activation == "none":
        return np.asarray
    if type.is_float or activation == "tanh":
        finish = finisher(node)
        return lambda y: finish(y.copy("K"))
    low, high = stored_bounds(activation, type)
    return lambda y: y.clip(low, high)


def centred(value: Value, dtype: type = np.int64) -> Transform:
    """Makes a step that subtracts the value's zero point, and gives a new array of `dtype`."""
    if value.quant is None or not any(value.quant.zero_points):
        return lambda x: np.array(x, dtype)
    per_channel = value.quant.per_channel
    zero: Array | int = (
        value.quant.arrays(value.type.rank)[1].astype(dtype) if per_channel else value.quant.zero_point
    )

    def centre(x: Array) -> Array:
        wide: Array = np.array(x, dtype)
        wide -= zero
        return wide

    return centre


def dequantizer(value: Value) -> Transform:
    if value.quant is None:
        return np.asarray
    scales = value.quant.arrays(value.type.rank)[0]
    centre = centred(value, np.float32 if np.dtype(value.dtype).itemsize <= 2 else np.int64)
    return lambda x: centre(x).astype(np.float32, copy=False) * scales


def quantizer(node: Node, arithmetic: Arithmetic) -> Transform:
    """Makes a step that quantizes real numbers to the node's result, with its fused activation."""
    type, finish = node.output.type, finisher(node)
    if type.quant is None:
        return finish
    scales = type.quant.arrays(type.rank)[0]
    return lambda real: finish(arithmetic.round_float(real / scales))


def through_floats(node: Node, arithmetic: Arithmetic, function: Kernel) -> Kernel:
    """A quantized operator as its float `function` between a dequantize and a quantize."""
    readers, write = [dequantizer(value) for value in node.operands], quantizer(node, arithmetic)
    return lambda *arrays: write(function(*(read(x) for read, x in zip(readers, arrays, strict=True))))


def tabulated(value: Value, function: Transform) -> Transform:
    """Replaces an elementwise `function` with a 256-entry lookup table, if the value has 8 bits."""
    per_channel = value.quant is not None and value.quant.per_channel
    if value.dtype not in ("int8", "uint8") or per_channel or value.type.size <= 256:
        return function
    table = np.asarray(function(np.arange(256, dtype=np.uint8).view(value.dtype))).ravel()
    return lambda x: table.take(x.view(np.uint8))


def same_dtype(node: Node, *values: Value) -> None:
    if len({value.dtype for value in values}) > 1:
        found = " and ".join(dict.fromkeys(value.dtype for value in values))
        raise MixedTypesError(
            f"{node.op} needs operands of one dtype, not {found}; cast or quantize one of them."
        )


def keeps_quantization(node: Node) -> bool:
    x, y = node.input(0), node.output
    return x.dtype == y.dtype and x.quant == y.quant
