import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from tests.support.rules import (
    assert_really_compared,
    floats,
    quantized_constant,
    quantized_conv,
    quantized_input,
)

X, Q = ol.input("x", (2, 3)), quantized_input()
CHAINS = ["conv2d|dense bias_add? relu? requantize?", "requantize", "batch_matmul", "relu", "tanh", "split"]


def plan_of(output, *kernels, **options):
    target = ol.Target("mine", CHAINS, engine=ol.ModelledEngine("my model", *kernels, **options))
    return ol.partition(ol.graph(output), target)


def local_errors(plan):
    return [row["local_error"] for row in ol.compare(plan).to_dict()["operators"]]


def nearest(values, ratio):
    return np.floor(values * ratio + 0.5)


@pytest.mark.parametrize(
    "output",
    [
        quantized_conv(Q),
        ops.conv2d(
            Q, quantized_constant((3, 8, 1, 1), "int8", [0.01, 0.02, 0.04], 0), layout="NCHW", scale=0.4
        ),
        ops.dense(Q, quantized_constant((5, 4)), np.arange(5), activation="relu", scale=0.2, zero_point=30),
        ops.batch_matmul(Q, Q, transpose_b=True, scale=0.5, zero_point=50),
        ops.requantize(Q, scale=0.07, zero_point=-20),
    ],
)
def test_a_requantization_rule_alone_is_the_arithmetic_of_every_product(output):
    result = assert_really_compared(plan_of(output, requantize=nearest))
    assert result.to_dict()["regions"][0]["engine"]["evidence"] == "modelled"
    wrong = plan_of(output, requantize=lambda values, ratio: nearest(values, ratio * 1.1))
    assert ol.compare(wrong).verdict == "mismatch"


def test_an_operator_without_a_kernel_is_never_counted_as_checked():
    assert local_errors(plan_of(ops.tanh(ops.relu(X)), {"relu": lambda node, x: x * (x > 0)})) == [0, None]
    assert ol.compare(plan_of(ops.tanh(X), requantize=nearest)).verdict == "unchecked"


def test_a_kernel_for_an_operator_that_was_fused_away_checks_nothing():
    plan = plan_of(ops.relu(ops.dense(X, floats(4, 3))), {"relu": lambda node, x: x + 1})
    assert ol.compare(plan).verdict == "unchecked"


def test_a_kernel_sees_the_fused_node_and_leaves_the_activation_to_the_engine():
    y = ops.relu(ops.bias_add(ops.dense(X, floats(4, 3)), floats(4)))
    assert_really_compared(plan_of(y, {"dense": lambda node, x, w, bias: x @ w.T + bias}))


def test_integers_saturate():
    plan = plan_of(ops.relu(ol.input("x", (3,), "int8")), {"relu": lambda node, x: x.astype(int) * 100})
    assert ol.run(plan, np.array([-2, 1, 2], np.int8))[0].tolist() == [-128, 100, 127]


def test_a_kernel_cannot_change_the_callers_array():
    x = floats(2, 3)
    with pytest.raises(ValueError, match="read-only"):
        ol.run(plan_of(ops.relu(X), {"relu": lambda node, x: np.maximum(x, 0, out=x)}), x)
    assert x.min() < 0


@pytest.mark.parametrize(
    ("output", "kernels", "message"),
    [
        (ops.relu(X), {"relu": lambda node, x: x[0]}, r"operator 0 \(relu\) gave float32 of shape \(3,\)"),
        (ops.relu(X), {"relu": lambda node, x: None}, "gave object"),
        (ops.relu(Q), {"relu": lambda node, x: x / 3}, "Round them"),
        (ops.split(X, 2), {"split": lambda node, x: x}, "gave 1 result, not 2"),
        (ops.relu(X), {"rellu": np.abs}, "kernel for rellu"),
        (ops.relu(X), {"relu": 3}, "needs a function for relu"),
        (ops.relu(X), [np.abs], "Write ModelledEngine"),
    ],
)
def test_mistakes_are_named(output, kernels, message):
    with pytest.raises(ol.Error, match=message):
        ol.compare(plan_of(output, kernels))
