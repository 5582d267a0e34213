from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import offloadlab as ol
from offloadlab.comparison.stats import measure
from offloadlab.ir import Quant, TensorType

NAN, INF = np.nan, np.inf


def stats(actual, expected, dtype="float32", quant=None):
    actual, expected = np.asarray(actual, dtype), np.asarray(expected, dtype)
    return measure(actual, expected, TensorType(expected.shape, dtype, quant), ol.Tolerance())


@pytest.mark.parametrize(("actual", "expected"), [([NAN, 1], [0, 1]), ([0, 1], [NAN, 1]), ([INF], [-INF])])
def test_nan_or_inf_on_one_side_fails(actual, expected):
    found = stats(actual, expected)
    assert (found.within_tolerance, found.non_finite_mismatches) == (False, 1)
    with pytest.raises(AssertionError):
        ol.verify([[np.float32(actual)], [np.float32(expected)]], atol=1e30, rtol=1)


def test_equal_nan_and_inf_match_and_are_counted():
    found = stats([NAN, INF], [NAN, INF])
    assert (found.within_tolerance, found.largest, found.non_finite) == (True, 0, 2)


def test_zeros_pass_with_no_nan_metric():
    found = stats([0, 0], [0, 0])
    assert (found.within_tolerance, found.mean, found.bias, found.sqnr_db, found.cosine) == (
        True,
        0,
        0,
        None,
        None,
    )


@pytest.mark.parametrize(
    ("actual", "expected", "dtype", "error"),
    [
        (127, -128, "int8", 255),
        (0, 255, "uint8", 255),
        (60000, -60000, "float16", 120000),
        (2**31 - 1, -(2**31), "int32", 2**32 - 1),
        (2**62 + 3, 2**62, "int64", 3),
    ],
)
def test_differences_are_taken_in_a_wider_type(actual, expected, dtype, error):
    assert stats([actual], [expected], dtype).largest == error
    assert stats(actual, expected, dtype).largest == error


def test_a_mask_does_not_widen_the_float_tolerance():
    assert stats([-3e38, 2.0001], [-3e38, 2]).within_tolerance
    assert not stats([-3e38, 2.001], [-3e38, 2]).within_tolerance


def test_a_float16_may_be_off_by_its_last_bit_and_no_more():
    assert stats([1 + 2**-10], [1], "float16").within_tolerance
    assert not stats([1 + 2**-9], [1], "float16").within_tolerance


def test_a_flipped_boolean_is_not_rounding():
    assert not stats([True], [False], "bool").within_tolerance


@pytest.mark.parametrize(
    ("errors", "biased"),
    [([1] * 16 + [0] * 24, True), ([1] * 15, False), ([1] * 16 + [0] * 25, False), ([-1] * 16, True)],
)
def test_bias_needs_a_mean_of_0_4_step_and_a_sum_of_16(errors, biased):
    assert stats(errors, [0] * len(errors), "int8").biased is biased


@given(arrays("int8", (2, 3, 7)))
def test_statistics_summed_over_samples_equal_the_textbook_ones(data):
    actual, expected = data
    quant = Quant.of(0.5, 3)
    a, b, c = (stats(actual[row], expected[row], "int8", quant) for row in range(3))
    found = a + b + c
    x, y = actual.ravel() - 3.0, expected.ravel() - 3.0
    error = x - y
    assert found.largest == np.abs(error).max()
    assert (found.mean, found.bias) == pytest.approx((np.abs(error).mean(), error.mean()))
    assert found.histogram == Counter(error.tolist())
    assert found.saturation == pytest.approx(np.isin(actual, (-128, 127)).mean())
    if error.any() and x.any() and y.any():
        assert found.sqnr_db == pytest.approx(10 * np.log10((y @ y) / (error @ error)))
        assert found.cosine == pytest.approx(x @ y / np.linalg.norm(x) / np.linalg.norm(y))


@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=1, max_size=20))
def test_a_float_histogram_counts_every_value(errors):
    assert sum(stats(errors, [0] * len(errors)).histogram.values()) == len(errors)
