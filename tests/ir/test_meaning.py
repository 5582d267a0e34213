"""A graph means what its structure says: saving and loading it changes neither placement nor results."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab import formats, ops
from offloadlab.ops.arithmetic import ARITHMETICS
from tests.support.oracles import random_inputs

SHAPE = (1, 8, 8, 16)
RULE_TARGETS = ("ethos-n78", "acl", "bnns")
IN_FLOATS = {
    "relu": ops.relu,
    "sigmoid": ops.sigmoid,
    "tanh": ops.tanh,
    "leaky_relu": ops.leaky_relu,
    "abs": ops.abs,
    "doubled": lambda x: ops.add(x, x),
    "squared": lambda x: ops.multiply(x, x),
    "maximum": lambda x: ops.maximum(x, x),
    "reshape": lambda x: ops.reshape(x, SHAPE),
    "transpose": lambda x: ops.transpose(x, (0, 2, 1, 3)),
    "gather": lambda x: ops.gather(x, np.arange(8)[::-1].astype(np.int32), 1),
}
# ONNX has no quantized operators of this kind, and no channels-last ones.
ON_INTEGERS = {
    "exp": lambda x: ops.exp(x, scale=0.05),
    "rsqrt": lambda x: ops.rsqrt(ops.abs(x), scale=0.02),
    "sin": lambda x: ops.sin(x, scale=0.01),
    "pool": lambda x: ops.max_pool2d(x, 3, padding="same"),
    "convolution": lambda x: ops.conv2d(x, weights(), np.zeros(16, np.int32), scale=0.2),
    "QDQ convolution": lambda x: ops.quantize(
        ops.conv2d(ops.dequantize(x), ops.dequantize(weights()), np.zeros(16)), scale=0.2
    ),
}


def weights():
    return ol.constant(np.random.default_rng(0).integers(-127, 128, (16, 1, 1, 16), np.int8), scale=0.004)


@st.composite
def graphs(draw, layers):
    x = ol.input("x", SHAPE, "int8", scale=0.03, zero_point=draw(st.integers(-20, 20)))
    # ONNX gives an input the scale with which it is first dequantized.
    for name in [
        draw(st.sampled_from(list(IN_FLOATS))),
        *draw(st.lists(st.sampled_from(layers), max_size=4)),
    ]:
        if name in ON_INTEGERS:
            x = ON_INTEGERS[name](x)
        else:
            scale, zero_point = draw(st.sampled_from([(0.03, 0), (1 / 256, -128), (1 / 128, 0), (0.07, 5)]))
            x = ops.quantize(IN_FLOATS[name](ops.dequantize(x)), scale=scale, zero_point=zero_point)
    return ol.graph(x)


def placement(graph, target):
    plan = ol.partition(graph, target)
    rows = Counter((row.node.op, row.placement, row.region, *map(str, row.reasons)) for row in plan.operators)
    return rows, len(plan.regions)


def assert_alike(graph, format):
    loaded = ol.load(format.write(graph))
    assert ol.structural_equal(graph, loaded)
    for target in RULE_TARGETS:
        assert placement(loaded, target) == placement(graph, target)
    inputs = random_inputs(graph)
    for name in ARITHMETICS:
        ol.verify([ol.run(version, inputs, arithmetic=name, fallback=False) for version in (graph, loaded)])


@given(graphs([*IN_FLOATS, *ON_INTEGERS]))
def test_through_tflite(graph):
    assert_alike(graph, formats.TFLITE)


@given(graphs(list(IN_FLOATS)))
def test_through_onnx(graph):
    assert_alike(graph, formats.ONNX)


def island():
    x = ol.input("x", SHAPE, "int8", scale=0.03)
    return ol.graph(ops.quantize(ops.relu(ops.dequantize(x)), scale=0.03))


def test_a_built_qdq_group_is_one_unit_of_a_rule_target():
    assert [row.placement for row in ol.partition(island(), "ethos-n78").operators] == ["accelerator"] * 3


@pytest.mark.parametrize("saved", [False, True])
def test_a_tflite_toolchain_is_given_the_three_operators_that_the_model_has(saved):
    graph = ol.load(formats.TFLITE.write(island())) if saved else island()
    assert [row.placement for row in ol.partition(graph, "ethos-u55-128").operators] == ["host"] * 3
