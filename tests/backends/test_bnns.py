import math

import pytest

import offloadlab as ol
from offloadlab import ops
from tests.support.needs import corpus
from tests.support.rules import assert_really_compared, floats, places, reasons

X, ROWS = ol.input("x", (2, 4, 6, 6)), ol.input("x", (3, 5))


def conv(x=X, **options):
    return ops.conv2d(x, floats(6, 4 // options.get("groups", 1), 3, 3), layout="NCHW", padding=1, **options)


def biased_dense():
    return ops.add(ops.dense(ROWS, floats(7, 5)), floats(7))


def gelu(y, cubic=0.044715):
    angle = ops.multiply(ops.add(ops.multiply(ops.power(y, 3.0), cubic), y), math.sqrt(2 / math.pi))
    return ops.multiply(ops.multiply(ops.add(ops.tanh(angle), 1.0), 0.5), y)


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (conv(groups=2, strides=2, dilation=2), "0"),
        (ops.conv2d(X, floats(3, 3, 4, 2), layout="NCHW", kernel_layout="HWIO"), "0"),
        (ops.relu(ops.bias_add(conv(), floats(6), axis=1)), "000"),
        (ops.sigmoid(ops.add(floats(6, 1, 1), conv())), "000"),
        (ops.relu(ops.add(conv(), floats(1, 6, 1, 1))), "000"),
        (ops.relu(ops.add(conv(), floats(6))), "0hh"),
        (ops.relu(ops.bias_add(conv(), floats(6), axis=3)), "0hh"),
        (ops.relu(ops.add(ops.multiply(conv(), floats(6, 1, 1)), floats(6, 1, 1))), "0000"),
        (conv(ops.multiply(X, floats(4, 1, 1)), groups=2), "00"),
        (ops.multiply(conv(), floats(6)), "0h"),
        (biased_dense(), "00"),
        (ops.bias_add(ops.dense(ROWS, floats(7, 5)), floats(7)), "00"),
        (ops.add(ops.dense(ROWS, floats(3, 5)), floats(3, 1)), "0h"),
        (gelu(biased_dense()), "0" * 10),
        (gelu(biased_dense(), cubic=0.05), "00" + "h" * 8),
        (ops.gelu(biased_dense(), approximate=True), "000"),
        (ops.batch_matmul(X, X, transpose_a=True), "0"),
        (ops.max_pool2d(ops.avg_pool2d(X, 2, layout="NCHW"), layout="NCHW"), "01"),
        (ops.instance_norm(X, floats(4), floats(4)), "0"),
        (ops.instance_norm(ol.input("x", (3, 4, 5)), floats(3), floats(3), axis=0), "0"),
    ],
)
def test_what_is_taken_runs_right(output, expected):
    plan = ol.partition(ol.graph(output), "bnns")
    assert places(plan) == expected
    assert_really_compared(plan)
    inputs = [floats(*value.shape) for value in plan.graph.inputs]
    (region, *_) = plan.regions
    ol.verify([ol.run(region.graph, inputs), ol.run(region.fused, inputs)], atol=1e-4)


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        (ops.conv2d(X, floats(2, 1, 1, 6)), "layout='NHWC', layout must = 'NCHW'"),
        (ops.conv2d(X, ol.input("w", (2, 4, 1, 1)), layout="NCHW"), "weights must be constant"),
        (ops.dense(ROWS, ol.input("w", (2, 5))), "weights='computed at run time'"),
        (ops.add(ops.dense(ROWS, floats(7, 5)), ol.input("b", (7,))), "bias must be constant"),
        (ops.add(conv(), floats(6, 6)), "bias shape=[6, 6]"),
        (ops.add(ops.conv2d(X, floats(1, 4, 1, 1), layout="NCHW"), 1.0), "bias rank=0"),
        (ops.gelu(biased_dense()), "approximate=False"),
        (ops.batch_matmul(*[ol.input("a", (1, 2, 2), "float16")] * 2), "dtype='float16'"),
        (ops.max_pool2d(X, 2), "layout='NHWC'"),
        (ops.instance_norm(X, floats(4), floats(4), axis=-3), "rank and axis=[4, -3]"),
        (ops.instance_norm(X, ol.input("g", (4,)), floats(4)), "gamma must be constant"),
        (ops.relu(X), "relu must follow a conv2d"),
    ],
)
def test_refusals(output, reason):
    plan = ol.partition(ol.graph(output), "bnns")
    assert plan.operators[-1].placement == "host"
    assert any(reason in sentence for sentence in reasons(plan, -1)), reasons(plan, -1)


def test_an_onnx_model_fuses_its_biases_and_is_labelled_a_stand_in():
    plan = ol.partition(ol.load(corpus("mnist.onnx")), "bnns")
    assert places(plan) == "00012223h44"
    result = assert_really_compared(plan)
    assert {region["engine"]["evidence"] for region in result.to_dict()["regions"]} == {"stand-in"}
