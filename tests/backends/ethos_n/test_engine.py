from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab import ops
from offloadlab.backends.ethos_n.engine import multiplier_and_shift, truncated


@pytest.mark.parametrize(
    ("ratio", "driver", "expected"),
    [
        (0.5, "21.08", (32768, 16)),
        (0.3, "21.08", (39322, 17)),
        (0.001, "25.03", (33554, 25)),
        (0.9999999, "21.08", (65535, 16)),
        (0.4999999, "21.08", (32768, 16)),
        (0.9999999, "25.03", (32768, 15)),
        (3, "25.03", (49152, 14)),
        (2**-40, "25.03", (128, 47)),
    ],
)
def test_the_encoding_of_arms_compiler(ratio, driver, expected):
    assert multiplier_and_shift(ratio, driver) == expected


def test_add_keeps_16_bits_without_rounding():
    assert [truncated(ratio) for ratio in (0.3, 2**-17, 2**-18)] == [39321 / 2**17, 2**-17, 0]


@given(st.floats(2**-20, 65535.875, width=32), st.integers(-(2**20), 2**20), st.sampled_from([1, 97, 50_000]))
def test_a_convolution_matches_exact_fractions(ratio, bias, shrink):
    bias //= shrink
    x = ol.input("x", (1, 16, 16, 1), "int8", scale=ratio)
    weights = ol.constant(np.ones((1, 1, 1, 1), np.int8), scale=1)
    plan = ol.partition(ol.graph(ops.conv2d(x, weights, [bias], scale=1)), "ethos-n78")
    multiplier, shift = map(int, multiplier_and_shift(ratio, "25.03"))
    assert abs(multiplier / 2**shift / ratio - 1) <= 2**-16
    exact = [(n + bias) * multiplier / Fraction(2) ** shift + Fraction(1, 2) for n in range(-128, 128)]
    (found,) = ol.run(plan, np.arange(-128, 128, dtype=np.int8).reshape(x.shape))
    assert found.ravel().tolist() == [min(max(number // 1, -128), 127) for number in exact]


def test_the_assumptions_are_stated():
    info = ol.target("ethos-n78", driver="21.02").engine.info()
    assert (info.evidence, "21.02" in info.version, "Assumed" in info.note) == ("modelled", True, True)
