import numpy as np
import pytest

from offloadlab import ir, ops, reference
from offloadlab.base.errors import LimitError, ModelError, UnsupportedError

X = ops.input("x", (1, 4, 4, 2))
Q = ops.input("q", (1, 4, 4, 2), "int8", scale=0.5)
W = np.ones((3, 1, 1, 2), "float32")
QW = ops.constant(W, "int8", scale=[0.25, 0.5, 1], axis=0)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ops.conv2d(X, W, kernel_layout="HWOI", groups=2), "do not fit 2 input channels"),
        (lambda: ops.conv2d(X, np.ones((1, 5, 5, 2))), "does not fit in 4 cells"),
        (lambda: ops.conv2d(X, W, [1, 2]), "2 values for 3 output channels"),
        (lambda: ops.conv2d(X, W, strides=0), "at least 1"),
        (lambda: ops.conv2d(X, W, padding="full"), "'same' or 'valid'"),
        (lambda: ops.conv2d(X, W, activation="swish"), "activation must be"),
        (lambda: ops.conv2d(X, W, scale=1), "needs quantized operands"),
        (lambda: ops.conv2d(Q, W.astype("int8"), scale=1), "needs quantized operands"),
        (lambda: ops.leaky_relu(X, "0.1"), "alpha must be a number"),
        (lambda: ops.conv2d(Q, W), "needs integer weights"),
        (lambda: ops.conv2d(Q, QW, dtype="int8"), "give scale= too"),
        (lambda: ops.dense(X, np.ones((3, 5))), "do not fit"),
        (lambda: ops.batch_matmul(X, X), "cannot be multiplied"),
        (lambda: ops.add(X, np.ones(3)), "cannot broadcast"),
        (lambda: ops.add(X, Q), "one dtype"),
        (lambda: ops.reshape(X, (5, -1)), "cannot become"),
        (lambda: ops.transpose(X, (0, 1, 1, 2)), "not an order"),
        (lambda: ops.concatenate(X, ops.input("y", (1, 3, 4, 2)), axis=3), "cannot be joined"),
        (lambda: ops.split(X, 3, axis=1), "3 equal pieces"),
        (lambda: ops.softmax(X, axis=4), "no axis 4"),
        (lambda: ops.requantize(X, scale=1), "needs an input with a scale"),
        (lambda: ops.relu("x"), "array of numbers"),
        (lambda: ops.constant([300], "int8"), "int8 cannot"),
        (lambda: ops.input("x", (None, 3)), "whole numbers"),
        (lambda: ops.input("x", (3,), "int8", scale=0), "positive"),
        (lambda: ops.input("x", (3,), scale=1), "Only integers"),
        (lambda: ops.call(ir.collect([ops.relu(X)]), Q), "Argument 0"),
    ],
)
def test_what_has_no_meaning_is_refused(build, message):
    with pytest.raises(ModelError, match=message):
        build()


def test_what_only_a_target_objects_to_is_accepted():
    three_strides = ops.conv2d(Q, QW, strides=(1, 1, 1))
    assert three_strides.made_by.attrs["strides"] == (1, 1, 1)
    with pytest.raises(UnsupportedError, match=r"strides \(1, 1, 1\)"):
        reference.prepare(ir.collect([three_strides]))
    values = ops.constant([-128, 5, 127], "int8")
    assert ops.clip(values, 1, 254).data.tolist() == [1, 5, 127]
    assert ops.clip(values, 254, 1).data.tolist() == [1, 1, 1]


def test_a_quantized_convolution_gives_its_accumulator():
    y = ops.conv2d(Q, QW)
    assert y.type == ir.TensorType((1, 4, 4, 3), "int32", ir.Quant((0.125, 0.25, 0.5), (0, 0, 0), 3))
    assert ops.macs(y.made_by) == 4 * 4 * 3 * 2


def test_a_constant_is_a_copy_and_folds():
    array = np.float32([-1, 2])
    value = ops.constant(array)
    array[:] = 7
    assert ops.relu(value).data.tolist() == [0, 2] and ops.relu(value).made_by.is_folded


def test_a_huge_result_is_refused_before_it_is_made():
    with pytest.raises(LimitError, match="OFFLOADLAB_MAX_TENSOR_BYTES"):
        ops.pad([[1.0]], [(0, 10**6), (0, 10**6)])


@pytest.mark.parametrize(("include", "expected"), [(True, [1, 3, 2]), (False, [1.5, 3, 4])])
def test_cells_that_ceil_mode_adds_are_not_averaged(include, expected):
    x = np.float32([1, 2, 3, 4]).reshape(1, 1, 4, 1)
    y = ops.avg_pool2d(x, (1, 3), strides=(1, 2), padding=(0, 1), ceil_mode=True, count_include_pad=include)
    assert y.data.ravel().tolist() == expected


@pytest.mark.parametrize(
    "apply",
    [
        lambda x, w, layout: ops.conv2d(x, w, groups=2, padding="same", layout=layout, kernel_layout="OHWI"),
        lambda x, w, layout: ops.conv2d_transpose(
            x, w, groups=2, strides=2, layout=layout, kernel_layout="IHWO"
        ),
        lambda x, w, layout: ops.max_pool2d(x, 2, dilation=2, layout=layout),
        lambda x, w, layout: ops.resize(x, (7, 3), "bilinear", layout=layout),
        lambda x, w, layout: ops.depth_to_space(x, 2, layout=layout),
    ],
)
def test_the_layout_changes_no_value(apply):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 5, 6, 4)), rng.normal(size=(4, 3, 2, 2))
    planar = apply(x.transpose(0, 3, 1, 2), w, "NCHW").data
    np.testing.assert_allclose(planar.transpose(0, 2, 3, 1), apply(x, w, "NHWC").data, atol=1e-5)
