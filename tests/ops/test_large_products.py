"""The ways in which large layers save memory change no result."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab import ops
from offloadlab.formats import tflite
from offloadlab.ops import bands, products
from tests.support.oracles import litert, random_inputs


def convolution(layout="NHWC", height=19, kernel=3, groups=1, bias=1000, **window):
    rng = np.random.default_rng(0)
    shape = (1, height, 7, 4) if layout == "NHWC" else (1, 4, height, 7)
    x = ol.input("x", shape, "int8", scale=0.1, zero_point=-7)
    weights = ops.constant(rng.integers(-127, 128, (4, kernel, 2, 4 // groups)), "int8", scale=0.002)
    biases = rng.integers(-bias, bias, 4)
    options = {"layout": layout, "kernel_layout": "OHWI", "groups": groups, **window}
    return ol.graph(ops.conv2d(x, weights, biases, scale=max(0.1, bias * 2e-6), **options))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    layout=st.sampled_from(["NHWC", "NCHW"]),
    height=st.integers(11, 20),
    kernel=st.integers(1, 5),
    groups=st.sampled_from([1, 2, 4]),
    strides=st.integers(1, 3),
    dilation=st.integers(1, 2),
    padding=st.tuples(*[st.integers(0, 3)] * 4),
    band=st.integers(1, 200),
)
def test_a_convolution_in_bands_equals_the_whole(band, **options):
    inputs = ol.Dataset([random_inputs(convolution(**options), seed) for seed in range(2)])
    whole = ol.run(convolution(**options), inputs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bands, "_BAND_VALUES", band)
        np.testing.assert_equal(ol.run(convolution(**options), inputs), whole)


@pytest.mark.parametrize("bias", [1000, 2**30 + 2**29])
def test_bands_and_weights_that_are_widened_for_each_run_equal_litert(bias, monkeypatch):
    monkeypatch.setattr(bands, "_BAND_VALUES", 60)
    monkeypatch.setattr(products, "_MOST_WIDENED", 1)
    data = tflite.write(convolution(padding="same", strides=2, bias=bias)).data
    graph = ol.load(data)
    theirs = litert(data, inputs := random_inputs(graph))
    theirs.invoke()
    expected = theirs.get_tensor(theirs.get_output_details()[0]["index"])
    assert len(np.unique(expected)) > 3
    np.testing.assert_array_equal(ol.run(graph, inputs)[0], expected)
