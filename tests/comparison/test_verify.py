import numpy as np
import pytest

import offloadlab as ol

MIDDLE = np.arange(100, 108, dtype=np.uint8)


def test_every_pair_is_compared_and_the_failure_shows_the_config():
    ol.verify([[MIDDLE], [MIDDLE + 1]], atol=1)
    with pytest.raises(AssertionError, match=r"(?s)Results 1 and 2.*difference is 2.*'stride': 2"):
        ol.verify([[MIDDLE], [MIDDLE + 1], [MIDDLE - 1]], atol=1, config={"stride": 2})


def test_rtol_scales_with_the_later_result():
    ol.verify([[np.float32([1])], [np.float32([2])]], rtol=0.5)
    with pytest.raises(AssertionError):
        ol.verify([[np.float32([2])], [np.float32([1])]], rtol=0.5)


@pytest.mark.parametrize(("dtype", "limit"), [("uint8", 0), ("uint8", 255), ("int8", -128), ("int8", 127)])
def test_a_quarter_at_one_limit_is_saturation(dtype, limit):
    ol.verify([[np.array([limit, 5, 5, 5, 5], dtype)]] * 2, saturation=True)
    with pytest.raises(AssertionError, match="saturated"):
        ol.verify([[np.array([limit, 5, 5, 5], dtype)]] * 2, saturation=True)


@pytest.mark.parametrize("other", [[MIDDLE[None]], [MIDDLE, MIDDLE], []])
def test_shapes_and_counts_must_agree(other):
    with pytest.raises(AssertionError):
        ol.verify([[MIDDLE], other], atol=255)


@pytest.mark.parametrize(("results", "atol"), [([[MIDDLE]], 0), ([[], []], 0), ([[MIDDLE]] * 2, np.nan)])
def test_a_check_that_could_not_fail_is_an_error(results, atol):
    with pytest.raises(ol.Error):
        ol.verify(results, atol=atol)


def test_equal_nans_and_infs_match_with_a_warning():
    with pytest.warns(UserWarning, match="NaN or Inf in 2 values"):
        ol.verify([[np.float32([np.nan, np.inf, 1])]] * 2)
