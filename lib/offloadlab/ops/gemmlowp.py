"""Fixed-point exp, reciprocal, sigmoid and tanh, bit for bit as TFLite's integer kernels compute them.

Numbers have a sign and `bits` bits, which is 31 or 15, and are held in int64 arrays. Qn has n integer bits,
and the rest are fractional.
"""

import math
from functools import partial

import numpy as np

from offloadlab.ir import Array


def _one(bits: int) -> int:
    """The nearest that Q0 comes to 1."""
    return (1 << bits) - 1


def _fixed(real: float, integer_bits: int = 0, bits: int = 31) -> int:
    return round(real * 2 ** (bits - integer_bits))


def multiply(a: Array | int, b: Array | int, bits: int = 31) -> Array:
    """Qm × Qn gives Q(m + n)."""
    return np.minimum((np.asarray(a, np.int64) * b + (1 << bits - 1)) >> bits, _one(bits))


def shift_right(x: Array, bits: Array | int) -> Array:
    """Rounded, ties away from zero."""
    half = (np.int64(1) << bits) >> 1
    return (x + half - ((x < 0) & (half > 0))) >> bits


def _shift_left(x: Array, by: int, bits: int) -> Array:
    return np.clip(x << by, -_one(bits) - 1, _one(bits))


def exp_of_negative(x: Array, integer_bits: int, bits: int = 31) -> Array:
    """exp(x) in Q0, for x ≤ 0: a Taylor series for the last quarter, and one factor for each higher bit."""
    times, fixed = partial(multiply, bits=bits), partial(_fixed, bits=bits)
    quarter = 1 << (bits - 2 - integer_bits)
    within = (x & (quarter - 1)) - quarter
    t = _shift_left(within, integer_bits, bits) + fixed(1 / 8)
    t2 = times(t, t)
    tail = shift_right(times(shift_right(times(t2, t2), 2) + times(t2, t), fixed(1 / 3)) + t2, 1)
    centre = fixed(math.exp(-1 / 8))
    result = np.minimum(centre + times(centre, t + tail), _one(bits))
    for power in range(-2, min(integer_bits, 5)):
        present = (within - x) & (quarter << (power + 2))
        result = np.where(present, times(result, fixed(math.exp(-(2.0**power)))), result)
    if integer_bits > 5:
        result = np.where(x < fixed(-32, integer_bits), 0, result)
    return np.where(x == 0, _one(bits), result)


def _two_over_one_plus(x: Array, bits: int) -> Array:
    """2 ÷ (1 + x) in Q2, for x in [0, 1], by three Newton steps."""
    times, fixed = partial(multiply, bits=bits), partial(_fixed, integer_bits=2, bits=bits)
    half = (x + _one(bits) + 1) >> 1
    guess = fixed(48 / 17) + times(half, fixed(-32 / 17))
    for _ in range(3):
        guess = guess + _shift_left(times(guess, fixed(1) - times(half, guess)), 2, bits)
    return guess


def one_over_one_plus(x: Array, bits: int = 31) -> Array:
    return _shift_left(_two_over_one_plus(x, bits), 1, bits)


def reciprocal(x: Array) -> tuple[Array, Array]:
    """For positive x, 2^(n - 1) ÷ x in Q0, and the number n of bits in x."""
    fraction, length = np.frexp(x)
    return one_over_one_plus((fraction * 2**32 - 2**31).astype(np.int64)), length.astype(np.int64)


def sigmoid(x: Array, integer_bits: int = 4, bits: int = 31) -> Array:
    """From that many integer bits to Q0."""
    upper = one_over_one_plus(exp_of_negative(-np.abs(x), integer_bits, bits), bits)
    return np.where(x == 0, 1 << bits - 1, np.where(x > 0, upper, _one(bits) - upper))


def tanh(x: Array, integer_bits: int = 4, bits: int = 31) -> Array:
    """From that many integer bits to Q0. Read with one more, the same bits are 2x."""
    twice = _two_over_one_plus(exp_of_negative(-np.abs(x), integer_bits + 1, bits), bits)
    return np.sign(x) * _shift_left(twice - _fixed(1, 2, bits), 2, bits)
