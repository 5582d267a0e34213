"""Whatever the `acl` rules take must run right, on the library and on its stand-in."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab import ops
from offloadlab.backends.acl import armnn
from offloadlab.backends.acl.engine import AclEngine
from offloadlab.base.errors import SetupError, TargetError
from offloadlab.partitioning import Target, pattern
from tests.support.acl import need_acl
from tests.support.needs import corpus

DTYPES = st.sampled_from(["float32", "uint8", "int8"])
ACTIVATIONS = st.sampled_from(["none", "relu", "relu6", "relu_n1_to_1"])


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def absent(device):
    raise SetupError("Run `offloadlab setup acl`.")


@pytest.fixture(scope="module", params=["library", "stand-in"])
def target(request):
    target = ol.target("acl", disabled_ops="")
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "library":
            need_acl()
        else:
            patch.setattr(armnn, "library", absent)
        assert target.engine.info().evidence == request.param
    return target


def quant(dtype, scale, offset):
    if dtype == "float32":
        return {}
    return {"scale": scale, "zero_point": offset + (128 if dtype == "uint8" else 0)}


def sample(shape, dtype, seed=0):
    random = np.random.default_rng(seed)
    if dtype == "float32":
        return random.uniform(-3, 3, shape).astype(dtype)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def source(shape, dtype, name="x", scale=0.03, offset=-9):
    return ol.input(name, shape, dtype, **quant(dtype, scale, offset))


def weights(shape, dtype):
    return ol.constant(sample(shape, dtype, 7), **quant(dtype, 0.004, 5))


def bias(size, dtype):
    values = sample(size, "float32", 8)
    return values if dtype == "float32" else (values * 2000).astype(np.int32)


def assert_right(target, y):
    graph = ol.graph(y)
    plan = ol.partition(graph, target)
    assert len(plan.regions) == 1 and all(row.placement != "host" for row in plan.operators)
    for run in range(2):
        inputs = [sample(x.shape, x.dtype, 10 * run + place) for place, x in enumerate(graph.inputs)]
        (found,), (expected,) = ol.run(plan, inputs), ol.run(graph, inputs)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(found.astype(float), expected, atol=1e-4 if y.type.is_float else 1, rtol=0)


@given(DTYPES, st.data(), st.booleans(), pairs(0, 2), pairs(0, 2), pairs(1, 2), ACTIVATIONS)
def test_convolutions(target, dtype, data, depthwise, before, after, dilation, activation):
    size = data.draw(st.sampled_from([(3, 3), (5, 5)]) if depthwise else pairs(1, 4))
    strides = data.draw(st.sampled_from([1, 2]) if depthwise else pairs(1, 3))
    kind = dtype if dtype == "float32" else data.draw(st.sampled_from(["uint8", "int8"]))
    w = weights((*size, 4, 1) if depthwise else (*size, 4, 3), kind)
    y = ops.conv2d(
        source((1, 10, 11, 4), dtype),
        w,
        data.draw(st.sampled_from([None, bias(4 if depthwise else 3, dtype)])),
        strides=strides,
        padding=data.draw(st.sampled_from([before + after, "same"])),
        dilation=dilation,
        groups=4 if depthwise else 1,
        kernel_layout="HWOI" if depthwise else "HWIO",
        activation=activation,
        **quant(dtype, 0.05, 11),
    )
    assert_right(target, y)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_spelled_out_convolution_adds_an_outer_pad_to_its_own(target, dtype):
    x = ops.pad(ol.input("x", (1, 6, 7, 3), dtype, scale=0.03), ((0, 0), (1, 0), (2, 1), (0, 0)))
    y = ops.bias_add(ops.conv2d(x, weights((5, 3, 3, 3), dtype), padding="same"), bias(5, dtype))
    assert_right(target, ops.requantize(ops.relu(y), dtype=dtype, **quant(dtype, 0.05, -20)))


@given(DTYPES, st.sampled_from([(1, 12), (5, 12), (2, 3, 12)]), st.booleans(), ACTIVATIONS)
def test_dense_layers(target, dtype, shape, keep_dims, activation):
    operands = source(shape, dtype), weights((7, 12), dtype), bias(7, dtype)
    assert_right(
        target, ops.dense(*operands, keep_dims=keep_dims, activation=activation, **quant(dtype, 0.04, 3))
    )


def test_a_padded_pointwise_convolution(target):
    x, w = source((1, 4, 4, 2), "int8"), weights((3, 1, 1, 2), "int8")
    assert_right(target, ops.conv2d(x, w, padding=(1, 0, 0, 2), scale=0.01))


def test_a_lopsided_depthwise_convolution_is_right_the_second_time_too(target):
    x, w = source((1, 10, 11, 4), "float32"), weights((1, 5, 5, 4), "float32")
    options = {"groups": 4, "kernel_layout": "IHWO", "activation": "relu"}
    assert_right(target, ops.conv2d(x, w, padding=(0, 1, 0, 0), **options))


def test_weights_that_change_between_runs(target):
    assert_right(target, ops.conv2d(source((1, 5, 5, 2), "float32"), source((3, 2, 2, 2), "float32", "w")))
    assert_right(target, ops.dense(source((2, 6), "float32"), source((3, 6), "float32", "w")))


@given(DTYPES, st.sampled_from([None, False, True]), pairs(1, 4), pairs(1, 3), st.data(), st.booleans())
def test_pools(target, dtype, count_include_pad, size, strides, data, ceil_mode):
    padding = tuple(data.draw(st.integers(0, length - 1)) for length in size * 2)
    x, options = source((2, 7, 8, 3), dtype), {"strides": strides, "padding": padding, "ceil_mode": ceil_mode}
    if count_include_pad is None:
        assert_right(target, ops.max_pool2d(x, size, **options))
    else:
        assert_right(target, ops.avg_pool2d(x, size, count_include_pad=count_include_pad, **options))


@pytest.mark.parametrize("padding", ["valid", "same", (1, 1, 1, 1)])
def test_l2_pool(target, padding):
    squares = ops.power(source((1, 8, 8, 3), "float32"), 2.0)
    assert_right(target, ops.sqrt(ops.avg_pool2d(squares, 3, strides=2, padding=padding)))


def test_bytes_without_a_scale(target):
    x = ol.input("x", (1, 6, 6, 2), "uint8")
    assert_right(target, ops.max_pool2d(x, 2, strides=2))
    assert_right(target, ops.cast(ops.avg_pool2d(ops.cast(x, "int32"), 3, padding="same"), "uint8"))


SHAPES = st.sampled_from([(), (4,), (3, 1), (2, 3, 4), (2, 1, 1, 4), (2, 1, 2, 3, 4)])


@given(DTYPES, SHAPES, SHAPES, st.booleans(), ACTIVATIONS)
def test_elementwise_operators_broadcast(target, dtype, left, right, constant, activation):
    assume({left, right} != {(2, 1, 1, 4), (2, 1, 2, 3, 4)})
    a, b = source(left, dtype), weights(right, dtype) if constant else source(right, dtype, "b", 0.02, 30)
    assert_right(target, ops.add(a, b, activation=activation, **quant(dtype, 0.05, 2)))
    if dtype == "float32":
        assert_right(target, ops.maximum(a, b))


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16", "int64"])
@pytest.mark.parametrize("shape", [(12,), (1, 2, 1, 3, 1, 2)])
def test_reshape_of_any_type_and_rank(target, dtype, shape):
    assert_right(target, ops.reshape(ol.input("x", (3, 4), dtype), shape))


@given(DTYPES, st.integers(-4, 3))
def test_concatenation(target, dtype, axis):
    a, b = source((2, 3, 4, 5), dtype), source((2, 3, 4, 5), dtype, "b")
    assert_right(target, ops.concatenate([a, b, a], axis=axis))


@pytest.mark.parametrize("name", ["resnet8_float32.tflite", "mnist.onnx"])
def test_models_from_files(target, name):
    plan = ol.partition(ol.load(corpus(name)), target)
    result = ol.compare(plan)
    assert result.passed
    assert result.to_dict()["regions"][0]["engine"]["evidence"] == target.engine.info().evidence


def test_the_stand_in_says_how_to_get_the_library(monkeypatch):
    monkeypatch.setattr(armnn, "library", absent)
    assert "offloadlab setup acl" in AclEngine().info().note


def test_an_operator_without_a_layer_is_an_error():
    need_acl()
    plan = ol.partition(
        ol.graph(ops.sin(source((4,), "float32"))), Target("mine", [pattern("sin")], "none", AclEngine())
    )
    with pytest.raises(TargetError, match=r"cannot run operator 0 \(sin\)"):
        ol.run(plan, sample(4, "float32"))
