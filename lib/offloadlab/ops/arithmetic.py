"""The named arithmetics: every rounding step in which runtimes differ is chosen here."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from offloadlab.base.errors import InputError
from offloadlab.base.words import listing
from offloadlab.ir import Array

Rescale = Callable[[Array], Array]
"""Multiplies whole numbers, held in any dtype, by a fixed ratio. Gives a new array of whole numbers."""
Rounding = Callable[[ArrayLike], Rescale]
"""Makes the Rescale for a ratio, or for an array of ratios that broadcasts against the data."""


def round_away(x: ArrayLike) -> Array:
    """C's round: to the nearest whole number, ties away from zero."""
    x = np.asarray(x)
    almost_half = np.nextafter(x.dtype.type(0.5), x.dtype.type(0))
    return np.trunc(x + np.copysign(almost_half, x))


def fixed_point(ratio: ArrayLike) -> tuple[Array, Array]:
    """A 31-bit multiplier and an exponent, with ratio ≈ multiplier × 2^(exponent - 31)."""
    fraction, exponent = np.frexp(np.asarray(ratio, np.float64))
    multiplier = round_away(fraction * 2.0**31).astype(np.int64)
    carried = multiplier == 2**31
    exponent = exponent.astype(np.int64) + carried
    vanishes = exponent < -31
    return np.where(vanishes, 0, multiplier >> carried), np.where(vanishes, 0, np.minimum(exponent, 30))


def _multiply_shift(
    multiplier: Array, nudge: Array, shift: Array, if_negative: Array | None = None
) -> Rescale:
    """(x × multiplier + nudge) >> shift, with `if_negative` taken off the nudge of negative products."""

    def rescale(x: Array) -> Array:
        product = np.array(x, np.int64, ndmin=1)
        product *= multiplier
        if if_negative is not None:
            correction = product >> 63
            correction &= if_negative
            product -= correction
        product += nudge
        product >>= shift
        return product.reshape(np.shape(x))

    return rescale


def double_rounding_by(multiplier: Array, exponent: Array, away: bool = True) -> Rescale:
    """gemmlowp's rounding high multiply (ties up) and rounding right shift, merged into one shift."""
    right = np.maximum(-exponent, 0)
    nudge = (1 << 30) + np.where(right > 0, 1 << (30 + right), 0)
    if_negative = np.where(right > 0, 1 << 31, 0) if away else None
    return _multiply_shift(multiplier << np.maximum(exponent, 0), nudge, 31 + right, if_negative)


def double_rounding(ratio: ArrayLike) -> Rescale:
    """TFLite's double rounding, whose second step has ties away from zero."""
    return double_rounding_by(*fixed_point(ratio))


def double_rounding_upward(ratio: ArrayLike) -> Rescale:
    """Double rounding with ties up. It is quicker, and differs only for negative results."""
    return double_rounding_by(*fixed_point(ratio), away=False)


def upward(ratio: ArrayLike) -> Rescale:
    """One rounding, ties towards +∞."""
    multiplier, exponent = fixed_point(ratio)
    return _multiply_shift(multiplier, 1 << (30 - exponent), 31 - exponent)


def to_nearest(ratio: ArrayLike) -> Rescale:
    """One rounding, ties away from zero."""
    multiplier, exponent = fixed_point(ratio)
    return _multiply_shift(multiplier, 1 << (30 - exponent), 31 - exponent, np.array(1))


def short_multiplier(ratio: ArrayLike) -> Rescale:
    """One rounding, ties up, with the multiplier cut to 15 bits to leave room for a 48-bit accumulator."""
    multiplier, exponent = fixed_point(ratio)
    short = np.minimum((multiplier + (1 << 15)) >> 16, 0x7FFF)
    return _multiply_shift(short, 1 << (14 - exponent), 15 - exponent)


def in_float64(ratio: ArrayLike) -> Rescale:
    """A double-precision product, ties away from zero."""
    factor = np.asarray(ratio, np.float64)
    return lambda x: round_away(x * factor)


def in_float32(ratio: ArrayLike) -> Rescale:
    """A single-precision product, ties to even."""
    factor = np.asarray(ratio, np.float32)
    return lambda x: np.rint(np.asarray(x, np.float32) * factor)


def _exact_ratio(a: Array, b: Array, result: float) -> Array:
    return a.astype(np.float64) * b / result


def _rounded_product_ratio(a: Array, b: Array, result: float) -> Array:
    return (a * b).astype(np.float64) / result


def _float32_ratio(a: Array, b: Array, result: float) -> Array:
    return (a * b / np.float32(result)).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """How one runtime rounds. Kernels take every such choice from here."""

    name: str
    rounding: Rounding
    """For requantizing, except in the three cases below."""
    dense: Rounding
    """For dense layers."""
    wide: Rounding
    """For the 64-bit accumulator that int16 data has."""
    wide_dense: Rounding
    """For that accumulator in a dense layer."""
    product_ratio: Callable[[Array, Array, float], Array] = _exact_ratio
    """a × b ÷ result for float32 scales; runtimes differ in how much of that they do in float32."""
    round_float: Callable[[Any], Array] = round_away
    """How a float is quantized."""
    through_floats: bool = False
    """Whether quantized operators other than products dequantize, work in floats and quantize again."""
    fixed_point_sigmoid_tanh: bool = False
    """Whether int8 sigmoid and tanh are computed in fixed point rather than tabulated from floats."""
    lstm_by_series: bool = False
    """Whether an int8 LSTM computes its activations by a 16-bit series, and not from TFLite's table."""
    table_dtype: type = np.float64
    """The precision in which the tables of int16 softmax are computed."""
    saturates_casts: bool = False
    """Whether a float beyond an integer dtype is cast to its nearest value; C leaves that open."""
    rescales_addends: bool = False
    """Whether a sum rounds each operand to the result's scale, rather than rounding the sum."""

    def rounding_for(self, mode: str | None, default: Rounding) -> Rounding:
        """`default`, unless a node's `rounding` attribute chooses another. Only TVM's has that choice."""
        return to_nearest if mode == "tonearest" and default is upward else default


LITERT = Arithmetic(
    "litert",
    double_rounding,
    dense=in_float64,
    wide=short_multiplier,
    wide_dense=in_float64,
    saturates_casts=True,
    lstm_by_series=True,
)
TFLITE_MICRO = Arithmetic(
    "tflite-micro",
    double_rounding,
    dense=double_rounding,
    wide=short_multiplier,
    wide_dense=short_multiplier,
    fixed_point_sigmoid_tanh=True,
    table_dtype=np.float32,
)
FLOAT32_RATIOS = replace(TFLITE_MICRO, product_ratio=_float32_ratio)
"""Not one to ask for by name. It divides scales in float32, as some compilers and LiteRT's LSTM do."""
ONNX = Arithmetic(
    "onnx",
    in_float32,
    dense=in_float32,
    wide=in_float32,
    wide_dense=in_float32,
    product_ratio=_float32_ratio,
    round_float=np.rint,
    through_floats=True,
)
TVM = Arithmetic(
    "tvm",
    upward,
    dense=upward,
    wide=upward,
    wide_dense=upward,
    product_ratio=_rounded_product_ratio,
    rescales_addends=True,
)

ARITHMETICS = {arithmetic.name: arithmetic for arithmetic in (LITERT, TFLITE_MICRO, ONNX, TVM)}


TOSA = replace(TVM, name="tosa")
"""TOSA's operators spell out their own rounding, so it is no choice beside the others."""


def named(name: str) -> Arithmetic:
    if name == TOSA.name:
        return TOSA
    if not isinstance(name, str) or name not in ARITHMETICS:
        raise InputError(f"There is no arithmetic {name!r}; choose {listing(ARITHMETICS, 'or')}.")
    return ARITHMETICS[name]
