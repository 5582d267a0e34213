"""Activations and other elementwise functions of quantized data, bit for bit as TFLite computes them.

Each takes the node, the arithmetic and `real`, the function on floats. It gives the function on stored
integers, which `unary` turns into a table for 8-bit data.
"""

import ctypes
import math
from dataclasses import replace
from typing import Any

import numpy as np

from offloadlab.ir import Array, Node, Quant, TensorType
from offloadlab.ops import gemmlowp, kernel_steps
from offloadlab.ops.arithmetic import Arithmetic, double_rounding, fixed_point, round_away
from offloadlab.ops.kernel_steps import Transform, centred, finisher, quant_of


def _scales(node: Node) -> tuple[float, float]:
    return quant_of(node, node.input(0)).scale, quant_of(node, node.output).scale


def from_floats(node: Node, arithmetic: Arithmetic, real: Transform) -> Transform:
    """Dequantizes, applies `real` and quantizes. As in LiteRT, the last multiplies by 1 ÷ scale."""
    read, finish, inverse = (
        kernel_steps.dequantizer(node.input(0)),
        finisher(node),
        1 / np.float32(_scales(node)[1]),
    )
    return lambda x: finish(round_away(real(read(x)) * inverse))


def lookup_table(node: Node, arithmetic: Arithmetic, real: Transform) -> Transform:
    """TFLite's table for a smooth function: an entry for each 8-bit value, or interpolated for int16."""
    x, y = node.input(0), node.output
    if (x.dtype, y.dtype) != ("int16", "int16") or x.type.zero_point or y.type.zero_point:
        return from_floats(node, arithmetic, real)
    before, after = map(np.float32, _scales(node))
    steps_per_unit = np.float32(65536) / (after * 32767 - after * -32768)

    def at(points: Array) -> Array:
        # Rounded once, as the C library's exp and log are and NumPy's float32 ones are not.
        exact = real(points.astype(np.float64)).astype(np.float32)
        # At a pole, or where the function has no value, the table holds the end of its range.
        lowest, highest = float(after * -32768), float(after * 32767)
        return np.nan_to_num(exact, nan=lowest, neginf=lowest, posinf=highest)

    look_up = interpolated_table(at, before * -32768, before * 32767, steps_per_unit, np.float32)
    return lambda data: look_up(data.astype(np.int64))


def interpolated_table(
    function: Transform, low: Any, high: Any, steps_per_unit: Any, dtype: type
) -> Transform:
    """TFLite's 513-entry table of `function`, linearly interpolated, for int16 that spans [low, high]."""
    step = (dtype(high) - dtype(low)) / 512
    points: Array = dtype(low) + np.arange(513, dtype=dtype) * step
    exact, at_middles = function(points) * steps_per_unit, function(points[:-1] + step / 2) * steps_per_unit
    knots = round_away(exact)
    error = round_away((exact[1:] + knots[:-1]) / 2) - round_away(at_middles)
    knots[:-1] -= round_away(error / 2)
    table = knots.clip(-32768, 32767).astype(np.int64)

    def look_up(x: Array) -> Array:
        piece = 256 + (x >> 7)
        return table[piece] + (((table[piece + 1] - table[piece]) * (x & 127) + 64) >> 7)

    return look_up


def gelu(node: Node, arithmetic: Arithmetic, real: Transform) -> Transform:
    """LiteRT fills this table in float32, and every rounding on the way can move an int16 entry."""

    def in_float32(data: Array) -> Array:
        x = np.asarray(data, np.float32)
        if node.attrs["approximate"]:
            return 0.5 * x * (1 + _c_function("tanhf", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
        return 0.5 * x * _c_function("erfcf", x * -math.sqrt(0.5))

    return lookup_table(node, arithmetic, in_float32)


def _c_function(name: str, x: Array) -> Array:
    """A float32 function of the C library, which LiteRT calls. Some are not correctly rounded."""
    function = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((name, ctypes.CDLL(None)))
    return np.vectorize(function, otypes=[np.float32])(x)


def rsqrt(node: Node, arithmetic: Arithmetic, real: Transform) -> Transform:
    """1 ÷ √x. For 8 bits, TFLite takes it of the stored value with 20 fractional bits, and rescales that."""
    if node.input(0).dtype == "int16":
        return lookup_table(node, arithmetic, lambda x: real(np.maximum(x, 0).astype(np.float32)))
    before, after = map(np.float32, _scales(node))
    rescale = arithmetic.rounding(2.0**-20 / float(np.sqrt(before) * after))
    centre, finish = centred(node.input(0)), finisher(node)

    def kernel(data: Array) -> Array:
        x = centre(data)
        return finish(np.where(x > 0, rescale(round_away(2**20 / np.sqrt(np.maximum(x, 1)))), 1 << 20))

    return kernel


def truncated(node: Node, arithmetic: Arithmetic, real: Transform) -> Transform:
    """LiteRT's square root is cut to a whole step, not rounded."""
    return kernel_steps.through_floats(node, replace(arithmetic, round_float=np.trunc), real)


def sigmoid_or_tanh(node: Node, arithmetic: Arithmetic, real: Transform) -> Transform:
    """By TFLite's integer kernels if the result has the quantization that they need, else by floats."""
    dtype = node.input(0).dtype
    if node.output.type == full_range(node):
        if dtype == "int16":
            return _sigmoid_or_tanh_int16(node)
        if dtype == "int8" and arithmetic.fixed_point_sigmoid_tanh:
            return _sigmoid_or_tanh_int8(node)
    return from_floats(node, arithmetic, real)


def full_range(node: Node) -> TensorType:
    """The type in which a sigmoid or a tanh spans its input's dtype."""
    type = node.input(0).type
    low, high = kernel_steps.dtype_range(type.dtype)
    if node.op == "sigmoid" and type.dtype != "int16":
        return replace(type, quant=Quant.of(1 / (high - low + 1), low))
    return replace(type, quant=Quant.of(2 / (high - low + 1), (low + high + 1) // 2))


def _sigmoid_or_tanh_int8(node: Node) -> Transform:
    function, shift, offset = (gemmlowp.sigmoid, 23, -128) if node.op == "sigmoid" else (gemmlowp.tanh, 24, 0)
    ratio = _scales(node)[0] * 2**27
    radius = math.floor(15 * 2.0 ** (27 - math.frexp(ratio)[1]))
    centre, to_q4 = centred(node.input(0)), double_rounding(ratio)

    def kernel(data: Array) -> Array:
        x = centre(data)
        y = gemmlowp.shift_right(function(to_q4(x.clip(-radius, radius))), shift) + offset
        return np.where(x <= -radius, -128, np.where(x >= radius, 127, y.clip(-128, 127))).astype(np.int8)

    return kernel


def _sigmoid_knots() -> Array:
    """TFLite's table of 65536 × sigmoid(i ÷ 24). Entries are raised by half the interpolation error."""
    exact = 65536 / (1 + np.exp(-np.arange(-1, 512) / 48))
    sag = exact[1::2] - (exact[:-1:2] + exact[2::2]) / 2
    return np.append(round_away(exact[1::2] + sag / 2)[:-1], 65535).astype(np.int64)


def _sigmoid_or_tanh_int16(node: Node) -> Transform:
    scale, curve, centre = _scales(node)[0], int16_curve(node.op), centred(node.input(0))
    for usual in (2**-12,) if node.op == "sigmoid" else (2**-12, 2**-11):
        scale = usual if abs(math.log2(scale / usual)) < 1e-3 else scale
    shift = next((bits for bits in range(31) if scale * 12288 * 2**bits > 32767 / 2), 31)
    multiplier = int(scale * 12288 * 2**shift)
    return lambda data: curve((centre(data) * multiplier + (1 << shift >> 1)) >> shift)


def int16_curve(function: str) -> Transform:
    """Both interpolate in one sigmoid table, as tanh(x) = 2 sigmoid(2x) - 1, with x in units of 1/12288."""
    is_sigmoid, knots = function == "sigmoid", _sigmoid_knots()
    bits, top = (9, 0x7FFF << 10) if is_sigmoid else (8, 0xFFFF << 8)

    def kernel(x: Array) -> Array:
        piece, along = np.divmod(np.abs(x), 1 << bits)
        low, high = knots.take(piece, mode="clip"), knots.take(piece + 1, mode="clip")
        y = np.where(piece >= 255, top, (low << bits) + along * (high - low))
        if is_sigmoid:
            return (np.where(x >= 0, y, (1 << 25) - y - 1) + (1 << 9)) >> 10
        return (np.where(x >= 0, y - (1 << 23), (1 << 23) - y - 1) + (1 << 7)) >> 8

    return kernel


def clamped(node: Node, arithmetic: Arithmetic, real: Transform) -> Transform:
    """ReLU and its bounded forms."""
    if kernel_steps.keeps_quantization(node):
        bounds = kernel_steps.stored_bounds(node.op, node.output.type)
        return lambda x: x.clip(*bounds)
    before, after = _scales(node)
    centre, rescale = centred(node.input(0)), arithmetic.rounding(before / after)
    finish = finisher(node, node.op)
    return lambda x: finish(rescale(centre(x)))


def leaky_relu(node: Node, arithmetic: Arithmetic, real: Transform) -> Transform:
    before, after = _scales(node)
    positive = arithmetic.rounding(before / after)
    negative = arithmetic.rounding(before * node.attrs["alpha"] / after)
    centre, finish = centred(node.input(0)), finisher(node)

    def kernel(data: Array) -> Array:
        x = centre(data)
        return finish(np.where(x >= 0, positive(x), negative(x)))

    return kernel


def absolute(node: Node, arithmetic: Arithmetic, real: Transform) -> Transform:
    before, after = _scales(node)
    centre, rescale, finish = centred(node.input(0)), arithmetic.rounding(before / after), finisher(node)
    return lambda x: finish(rescale(np.abs(centre(x))))


def hard_swish(node: Node, arithmetic: Arithmetic, real: Transform) -> Transform:
    """TFLite's 16-bit fixed-point steps: x at a finer scale, times a gate that runs from 0 to 1."""
    before, after = map(np.float32, _scales(node))
    fine = before / np.float32(128)
    (gain, gain_exponent), (gate_gain, gate_exponent) = (
        (min((int(multiplier) + (1 << 15)) >> 16, 32767), int(exponent))
        for multiplier, exponent in map(fixed_point, (fine / after, fine / np.float32(3 / 32768)))
    )
    if gain_exponent > 0 or node.input(0).dtype == "int16":
        return from_floats(node, arithmetic, real)
    centre, finish = centred(node.input(0)), finisher(node)

    def multiply(a: Array, b: int) -> Array:
        return (a * b + (1 << 14)) >> 15

    def kernel(data: Array) -> Array:
        x = centre(data) << 7
        if gate_exponent > 0:
            gate = (multiply((x << (gate_exponent - 1)).clip(-32768, 32767), gate_gain) << 1).clip(
                -32768, 32767
            )
        else:
            gate = gemmlowp.shift_right(multiply(x, gate_gain), -gate_exponent)
        product = ((gate + (1 << 15)) >> 1) * multiply(x, gain)
        return finish(gemmlowp.shift_right(np.sign(product) * (np.abs(product) >> 15), -gain_exponent))

    return kernel
