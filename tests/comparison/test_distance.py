"""A pass whose outputs are far from the reference's says so."""

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from tests.support.awkward_models import as_file
from tests.support.views import soup

SAMPLE = np.arange(-4, 4, dtype=np.int8)[None]


def enlarging(factor):
    """One step of error in the first operator is `factor` steps in the output."""
    x = ol.input("x", (1, 8), "int8", scale=1, zero_point=0)
    first = ops.add(x, x, scale=2, zero_point=0)
    y = ops.add(first, first, scale=4 / factor, zero_point=0)
    return ol.inject(ol.partition(as_file(y), "xnnpack"), 0, lambda result: result + 1)


def test_outputs_that_end_far_apart_are_named_in_the_first_line():
    result = ol.compare(enlarging(20), SAMPLE)
    first, second = result.answer.split("\n")[:2]
    assert result.verdict == "rounding" and "off by up to 25% of its size" in first
    assert "up to 20 steps (20 on average), where its values reach 80 steps" in second
    banner = soup(result).select_one(".banner")
    assert "✓" in banner.text and "warning" in banner["class"]


@pytest.mark.parametrize(
    ("factor", "sample", "limits"), [(1, SAMPLE, {}), (2, SAMPLE * 15, {}), (20, SAMPLE, {"atol": 20})]
)
def test_one_step_a_small_share_and_what_the_caller_allows_are_not_far(factor, sample, limits):
    assert "by rounding alone" in ol.compare(enlarging(factor), sample, **limits).answer
