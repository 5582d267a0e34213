"""Fixed-point exp, reciprocal, sigmoid and tanh, bit for bit as TFLite's integer kernels compute them.

Numbers are int32 values held in int64 arrays. Qn has n integer bits and 31 - n fractional ones.
"""

import math

import numpy as np

from offloadlab.ir import Array

_ONE = 2**31 - 1
"""The nearest that Q0 comes to 1."""


def _fixed(real: float, integer_bits: int = 0) -> int:
    return round(real * 2 ** (31 - integer_bits))


def multiply(a: Array | int, b: Array | int) -> Array:
    """Qm × Qn gives Q(m + n)."""
    return np.minimum((np.asarray(a, np.int64) * b + (1 << 30)) >> 31, _ONE)


def shift_right(x: Array, bits: Array | int) -> Array:
    """Rounded, ties away from zero."""
    half = (np.int64(1) << bits) >> 1
    return (x + half - ((x < 0) & (half > 0))) >> bits


def _shift_left(x: Array, bits: int) -> Array:
    return np.clip(x << bits, -_ONE - 1, _ONE)


def exp_of_negative(x: Array, integer_bits: int) -> Array:
    """exp(x) in Q0, for x ≤ 0: a Taylor series for the last quarter, and one factor for each higher bit."""
    quarter = 1 << (29 - integer_bits)
    within = (x & (quarter - 1)) - quarter
    t = _shift_left(within, integer_bits) + _fixed(1 / 8)
    t2 = multiply(t, t)
    tail = shift_right(multiply(shift_right(multiply(t2, t2), 2) + multiply(t2, t), _fixed(1 / 3)) + t2, 1)
    centre = _fixed(math.exp(-1 / 8))
    result = centre + multiply(centre, t + tail)
    for power in range(-2, min(integer_bits, 5)):
        present = (within - x) & (quarter << (power + 2))
        result = np.where(present, multiply(result, _fixed(math.exp(-(2.0**power)))), result)
    return np.where(x == 0, _ONE, result)


def _two_over_one_plus(x: Array) -> Array:
    """2 ÷ (1 + x) in Q2, for x in [0, 1], by three Newton steps."""
    half = (x + _ONE + 1) >> 1
    guess = _fixed(48 / 17, 2) + multiply(half, _fixed(-32 / 17, 2))
    for _ in range(3):
        guess = guess + _shift_left(multiply(guess, _fixed(1, 2) - multiply(half, guess)), 2)
    return guess


def one_over_one_plus(x: Array) -> Array:
    return _shift_left(_two_over_one_plus(x), 1)


def reciprocal(x: Array) -> tuple[Array, Array]:
    """For positive x, 2^(n - 1) ÷ x in Q0, and the number n of bits in x."""
    fraction, length = np.frexp(x)
    return one_over_one_plus((fraction * 2**32 - 2**31).astype(np.int64)), length.astype(np.int64)


def sigmoid(x: Array) -> Array:
    """From Q4 to Q0."""
    upper = one_over_one_plus(exp_of_negative(-np.abs(x), 4))
    return np.where(x == 0, 1 << 30, np.where(x > 0, upper, _ONE - upper))


def tanh(x: Array) -> Array:
    """From Q4 to Q0. Read as Q5, the same bits are 2x."""
    return np.sign(x) * _shift_left(_two_over_one_plus(exp_of_negative(-np.abs(x), 5)) - _fixed(1, 2), 2)
