import json

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from tests.support.needs import corpus
from tests.support.rules import floats, places, quantized_constant, quantized_conv, quantized_input, reasons

X, Q = ol.input("x", (1, 8, 8, 4)), quantized_input()
W = floats(4, 3, 3, 4)
AROUND = [(0, 0), (1, 1), (1, 1), (0, 0)]


def plan_of(*outputs, **options):
    return ol.partition(ol.graph(*outputs), ol.target("acl", **options))


def depthwise(side, layout, **options):
    shape = [{"H": side, "W": side, "O": 4, "I": 1}[letter] for letter in layout]
    return ops.conv2d(X, floats(*shape), groups=4, kernel_layout=layout, **options)


def relu_before_requantize():
    sums = ops.bias_add(ops.conv2d(Q, quantized_constant((4, 3, 3, 4))), np.arange(4))
    return ops.requantize(ops.relu(sums), scale=0.5, dtype="uint8")


def shared_result():
    y = ops.conv2d(X, W)
    return [y, ops.relu(y)]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (ops.relu(ops.bias_add(ops.conv2d(ops.pad(X, AROUND), W), floats(4))), "0000"),
        (ops.conv2d(X, W, floats(4), activation="relu6"), "0"),
        (ops.clip(ops.conv2d(X, W), 0, 6), "0h"),
        (ops.add(ops.conv2d(X, W), floats(4)), "01"),
        (ops.relu(ops.conv2d(X, ol.input("w", W.shape))), "0h"),
        (shared_result(), "0h"),
        (ops.conv2d(ol.input("x", (1, 8, 8, 1)), floats(1, 2, 2, 1)), "0"),
        *[(depthwise(5, layout, strides=2), "0") for layout in ("HWOI", "IHWO", "OIHW")],
        (quantized_conv(Q), "000"),
        (quantized_conv(ops.pad(quantized_input(dtype="int8", zero_point=0), AROUND)), "0000"),
        (relu_before_requantize(), "0000"),
        (ops.relu(quantized_conv(Q)), "000h"),
        (ops.relu(ops.bias_add(ops.dense(ol.input("x", (5, 3)), floats(2, 3)), floats(2))), "00h"),
        (ops.cast(ops.avg_pool2d(ops.cast(Q, "int32"), 2), "uint8"), "000"),
        (ops.cast(ops.avg_pool2d(ops.cast(Q, "float32"), 2), "uint8"), "h0h"),
        (ops.sqrt(ops.avg_pool2d(ops.power(X, 2.0), 2)), "000"),
        (ops.max_pool2d(ops.avg_pool2d(X, 3, ceil_mode=True, strides=2)), "01"),
        (ops.reshape(ol.input("x", (2, 2, 2, 2, 2), "int64"), -1), "0"),
        (ops.maximum(ops.add(X, X), 0.0), "01"),
        (ops.add(Q, Q, scale=0.1), "0"),
    ],
)
def test_placement(output, expected):
    assert places(plan_of(output)) == expected


@pytest.mark.parametrize(
    ("output", "index", "reason"),
    [
        (ops.conv2d(X, floats(2, 8, 3, 3), layout="NCHW"), 0, "layout='NCHW', layout must = 'NHWC'"),
        (ops.conv2d(ol.input("x", (2, 8, 8, 4)), W), 0, "batch size=2, batch size must = 1"),
        (ops.conv2d(X, floats(4, 3, 3, 2), groups=2), 0, "groups=2, groups must be 1, or equal both"),
        (depthwise(7, "IHWO"), 0, "kernel=[7, 7], depthwise kernel must be either [3, 3] or [5, 5]"),
        (depthwise(3, "HWOI", strides=(1, 2)), 0, "strides=[1, 2]"),
        (ops.conv2d(X, quantized_constant(W.shape, "int8")), 0, "weights dtype='int8'"),
        (ops.bias_add(ops.conv2d(X, W), ol.input("b", (4,))), 1, "bias='computed at run time'"),
        (ops.bias_add(ops.conv2d(X, W), floats(6), axis=1), 1, "bias axis=1, bias axis must = 3"),
        (ops.conv2d(ops.pad(X, AROUND, 1.0), W), 0, "pad value=1, pad value must = 0"),
        (ops.conv2d(ops.pad(X, AROUND, mode="reflect"), W), 0, "pad mode='reflect'"),
        (ops.conv2d(ops.pad(X, [(0, 0)] * 3 + [(0, 1)]), floats(2, 1, 1, 5)), 0, "pad widths="),
        (quantized_conv(ops.pad(Q, AROUND)), 0, "pad zero point=100, pad zero point must = 0"),
        (ops.pad(X, AROUND), 0, "directly before a convolution"),
        (ops.conv2d(Q, quantized_constant(W.shape)), 0, "result dtype='int32'"),
        (ops.conv2d(Q, quantized_input(W.shape, name="w"), scale=1), 0, "weights must be constant"),
        (ops.conv2d(Q, quantized_constant(W.shape, "int8", [1, 2, 3, 4], 0), scale=9), 0, "scales=4"),
        (ops.avg_pool2d(X, 1, padding=1), 0, "padding must be smaller than the pool, [1, 1]"),
        (ops.max_pool2d(X, 2, dilation=2), 0, "dilation=[2, 2], dilation must = [1, 1]"),
        (ops.cast(ops.avg_pool2d(ops.cast(Q, "int32"), 2), "int16"), 1, "result dtype='int16'"),
        (ops.sqrt(ops.avg_pool2d(ops.power(X, 3.0), 2)), 0, "exponent=3, exponent must = 2"),
        (ops.maximum(Q, Q), 0, "dtype='uint8', dtype must be float32"),
        (ops.add(ol.input("x", (2,), "uint8"), 1), 0, "first operand scales=0"),
        (ops.concatenate(X, X), 0, "disabled_ops"),
        (ops.softmax(X), 0, "acl has no rule for softmax"),
    ],
)
def test_refusals(output, index, reason):
    plan = plan_of(output)
    assert plan.operators[index].placement == "host"
    assert any(reason in sentence for sentence in reasons(plan, index)), reasons(plan, index)


def test_a_pad_that_cannot_fuse_leaves_its_convolution_offloaded():
    assert places(plan_of(quantized_conv(ops.pad(Q, AROUND)))) == "h000"


def test_patterns_can_be_switched_on_and_off():
    assert places(plan_of(ops.concatenate(X, X), disabled_ops="")) == "0"
    assert places(plan_of(ops.concatenate(Q, Q, scale=1), disabled_ops=[])) == "h"
    assert places(plan_of(ops.conv2d(X, W), disabled_ops="conv2d, reshape")) == "h"
    with pytest.raises(ol.Error, match=r"no pattern 'conv'\. It has conv2d"):
        ol.target("acl", disabled_ops="conv")


def test_pruning_returns_a_lone_reshape():
    plan = ol.partition(ol.graph(ops.reshape(ops.conv2d(X, W), -1)), "acl", prune=True)
    assert places(plan) == "0h"
    assert "no real compute" in reasons(plan, 1)[0]


def test_per_channel_convolutions_of_a_real_model_stay_on_the_host():
    plan = ol.partition(ol.load(corpus("resnet8_int8.tflite")), "acl")
    assert {row.op for row in plan.operators if row.placement == "host"} == {"CONV_2D", "SOFTMAX"}
    assert len(plan.regions) == 6


def test_a_codegen_test_can_spell_out_a_region_whatever_its_source(tmp_path):
    graph = ol.graph(ops.relu(ops.bias_add(ops.conv2d(X, W, strides=2, padding="same"), floats(4))))

    def tensor(kind, shape):
        return {"op": kind, "name": "", "attrs": {"shape": [shape], "dtype": ["float32"]}}

    attrs = {"strides": [2, 2], "padding": [0, 0, 1, 1], "dilation": [1, 1], "groups": 1, "layout": "NHWC"}
    attrs |= {"kernel_layout": "OHWI", "activation": "relu", "shape": [[1, 4, 4, 4]], "dtype": ["float32"]}
    expected = [
        tensor("input", [1, 8, 8, 4]),
        tensor("const", [4, 3, 3, 4]),
        tensor("const", [4]),
        {"op": "kernel", "name": "conv2d", "inputs": [[0, 0, 0], [1, 0, 0], [2, 0, 0]], "attrs": attrs},
    ]
    fused = ol.graph(ops.conv2d(X, W, floats(4), strides=2, padding="same", activation="relu"))
    ol.save(fused, tmp_path / "fused.tflite")
    for source in (graph, ol.load(tmp_path / "fused.tflite")):
        (region,) = ol.partition(source, "acl").regions
        assert json.loads(region.to_json()) == expected
