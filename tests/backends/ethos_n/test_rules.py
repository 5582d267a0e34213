import json

import numpy as np
import onnx
import pytest

import offloadlab as ol
from offloadlab import ops
from tests.support.ethos_n_oracle import graph_of, reaches_library
from tests.support.needs import corpus, shared
from tests.support.rules import (
    assert_really_compared,
    places,
    quantized_constant,
    quantized_conv,
    quantized_input,
    reasons,
    requantized,
)

Q, SIGNED = quantized_input(), quantized_input(dtype="int8", zero_point=-5)
BARE = ol.input("x", (1, 8, 8, 4), "uint8")
OTHER = quantized_input(scale=0.031, zero_point=17, name="y")
AROUND = [(0, 0), (1, 1), (1, 1), (0, 0)]
W = quantized_constant((4, 3, 3, 4))
OLD, NEW = "21.08", "25.03"


def plan_of(output, driver=NEW, force=False, **options):
    return ol.partition(ol.graph(output), ol.target("ethos-n78", driver=driver, **options), force=force)


def between(function, **quantization):
    return ops.quantize(function(ops.dequantize(Q)), dtype="uint8", **quantization)


def scalar(stored, scale):
    return ol.constant(np.uint8(stored), scale=scale)


@pytest.mark.parametrize("driver", ["21.02", OLD, NEW])
def test_placement_agrees_with_arms_support_library(driver):
    queries = map(json.loads, shared("targets/ethos-n-oracle.jsonl").read_text().splitlines())
    answers = []
    for query in (query for query in queries if driver in query["driver_stack"]):
        supported = query["driver_stack"][driver]["level"] == "supported"
        try:
            graph = graph_of(query)
        except ol.Error:
            assert not supported, query
            continue
        plan = ol.partition(graph, ol.target("ethos-n78", driver=driver, variant=query["variant"]))
        assert ("h" not in places(plan)) == (supported and reaches_library(query, driver)), query
        answers.append(bool(plan.regions))
        if plan.regions:
            assert_really_compared(plan)
    assert min(answers.count(True), answers.count(False)) > 15


@pytest.mark.parametrize(
    ("output", "in_2021"),
    [
        (ops.clip(BARE, 20, 1000), True),
        (ops.relu6(Q), True),
        (ops.relu(Q, scale=0.03, zero_point=9), False),
        (ops.max_pool2d(BARE, 3, strides=2, padding="same"), True),
        (ops.max_pool2d(SIGNED, (2, 5), padding="same", activation="relu"), False),
        (ops.avg_pool2d(Q, 3, padding=1), True),
        (ops.avg_pool2d(Q, 3, padding=1, count_include_pad=True), True),
        (ops.cast(ops.avg_pool2d(ops.cast(BARE, "int32")), "uint8"), True),
        (
            ops.requantize(ops.mean(ops.cast(Q, "int32"), (1, 2)), scale=0.05, zero_point=100, dtype="uint8"),
            False,
        ),
        (between(ops.sigmoid, scale=1 / 256), True),
        (between(ops.tanh, scale=1 / 128, zero_point=128), False),
        (between(lambda x: ops.leaky_relu(x, 0.3), scale=0.04, zero_point=50), False),
        (ops.add(Q, OTHER, scale=0.07, zero_point=70, activation="relu6"), True),
        (ops.add(Q, quantized_constant((4,)), scale=0.07, zero_point=70), False),
        (ops.add(Q, scalar(10, 0.1), scale=0.05, zero_point=80), False),
        (ops.multiply(quantized_constant((1, 1, 1, 4)), Q, scale=0.1, zero_point=128), False),
        (ops.multiply(Q, scalar(200, 0.01), scale=0.1, zero_point=100), False),
        (ops.multiply(Q, scalar(10, 0.001), scale=0.004, zero_point=3), False),
        (ops.concatenate(Q, OTHER, axis=1), True),
        (ops.concatenate(Q, OTHER, axis=3), False),
        (ops.split(BARE, [3, 5], 2), True),
        (ops.depth_to_space(BARE, 2), True),
        (ops.resize(BARE, (15, 16)), False),
        (ops.resize(BARE, 16, coordinates="align_corners"), False),
        (ops.requantize(Q, scale=0.041, zero_point=-9, dtype="int8"), False),
        (ops.reshape(quantized_conv(ops.pad(Q, AROUND)), (1, -1)), True),
        (ops.reshape(Q, (1, -1)), False),
        (ops.conv2d(Q, W, np.arange(4), activation="relu6", scale=0.1), True),
        (ops.conv2d(Q, quantized_constant((4, 1, 1, 4), scale=[0.1] * 4, axis=0), [0] * 4, scale=1), False),
        (quantized_conv(SIGNED, groups=4, strides=2, padding="same"), False),
        (requantized(ops.conv2d_transpose(Q, W, strides=2, padding="same")), False),
        (ops.conv2d_transpose(Q, W, strides=2, scale=0.3, zero_point=99), False),
        (requantized(ops.dense(quantized_input((1, 20)), quantized_constant((7, 20)))), True),
    ],
)
def test_each_operator_runs_on_a_kernel_of_the_models_own(output, in_2021):
    plan = plan_of(output)
    assert set(places(plan)) == {"0"}, plan.operators
    assert_really_compared(plan)
    assert set(places(plan_of(output, OLD))) == {"0" if in_2021 else "h"}


@pytest.mark.parametrize(
    ("output", "driver", "reason"),
    [
        (ops.conv2d(Q, quantized_constant((4, 8, 1, 1)), [0] * 4, layout="NCHW", scale=1), NEW, "'NCHW'"),
        (ops.conv2d(Q, W, scale=1), NEW, "bias='absent', bias must be present"),
        (ops.conv2d(Q, W, [0] * 4), NEW, "result dtype='int32'"),
        (ops.conv2d(Q, W, [0] * 4, scale=1, dtype="int8"), NEW, "result dtype='int8'"),
        (ops.conv2d(Q, W, ol.constant([0] * 4, scale=0.5), scale=1), NEW, "bias scale=0.5"),
        (ops.conv2d(Q, W, [0] * 4, scale=1, activation="tanh"), NEW, "activation='tanh'"),
        (requantized(ops.conv2d(Q, quantized_input(W.shape, name="w"))), NEW, "weights must be constant"),
        (requantized(ops.conv2d(Q, quantized_constant(W.shape, "int8"))), OLD, "weights dtype='int8'"),
        (quantized_conv(Q, groups=2), NEW, "groups=2"),
        (quantized_conv(ops.pad(Q, AROUND, 0)), NEW, "pad value=0, pad value must = 100"),
        (ops.dense(Q, quantized_constant((2, 256)), [0, 0], scale=9), NEW, "data shape=[1, 8, 8, 4]"),
        (ops.max_pool2d(Q, 2, strides=2, dilation=2), NEW, "dilation=[2, 2]"),
        (ops.max_pool2d(Q, 3, strides=2, ceil_mode=True), NEW, "ceil_mode=True"),
        (ops.max_pool2d(Q, 9, strides=2, ceil_mode=True), NEW, "ceil_mode=True"),
        (ops.mean(Q, 3), NEW, "axes=[3]"),
        (ops.mean(Q, (1, 2), scale=0.01), NEW, "result type="),
        (ops.sigmoid(Q, scale=1 / 255), NEW, "must = 'scale 0.00390625, zero point 0'"),
        (ops.tanh(SIGNED, scale=1 / 256), NEW, "must = 'scale 0.0078125, zero point 0'"),
        (ops.tanh(Q), OLD, "driver='21.08', driver must = '25.03' for tanh"),
        (ops.leaky_relu(Q, 1.5), NEW, "alpha=1.5, alpha must be > 0 and < 1"),
        (ops.multiply(Q, OTHER), NEW, "second operand must be constant"),
        (ops.multiply(Q, scalar(200, 0.01)), NEW, "output scale must be within 0.004 of 0.1"),
        (ops.add(Q, quantized_constant((8, 1))), NEW, "constant shape=[8, 1]"),
        (ops.add(BARE, BARE), NEW, "scale=None"),
        (ops.concatenate(Q, quantized_input(zero_point=0, name="y"), axis=1), OLD, "input ranges="),
        (ops.depth_to_space(Q, 2, mode="CRD"), NEW, "mode='CRD', mode must = 'DCR'"),
        (ops.resize(Q, 15, coordinates="half_pixel"), NEW, "new height=15, new height must be 16"),
        (ops.resize(Q, 16, "bilinear"), NEW, "method='bilinear'"),
        (ops.reshape(Q, (2, -1)), NEW, "new batch size=2"),
        (ops.reshape(Q, (1, -1)), OLD, "source of the reshape='an input'"),
    ],
)
def test_refusals(output, driver, reason):
    sentences = reasons(plan_of(output, driver), 0)
    assert any(reason in sentence for sentence in sentences), sentences


def test_each_operator_of_a_refused_chain_gives_the_chains_reason_and_no_other():
    plan = plan_of(quantized_conv(Q, dilation=2))
    assert [reasons(plan, i) for i in range(3)] == [["dilation=[2, 2], dilation must = [1, 1]"]] * 3


def test_a_forced_region_joins_every_reason_in_order_and_keeps_duplicates():
    x = quantized_input((2, 8, 8, 4), "int8", zero_point=0)
    plan = plan_of(quantized_conv(ops.pad(x, AROUND), padding=1, dilation=(2, 1)), OLD, force=True)
    with pytest.raises(ol.Error) as raised:
        ol.run(plan, np.zeros(x.shape, x.dtype))
    assert str(raised.value).endswith(
        "both op and attr padding exist, must be either op/attr only or no padding; "
        "dilation=[2, 1], dilation must = [1, 1]; batch size=2, batch size must = 1; "
        + "dtype='int8', dtype must be either uint8 or int32; "
        * 2
    )


@pytest.mark.parametrize(
    ("output", "variant"),
    [
        (ops.clip(ol.input("x", (1, 1, 2, 7169), "uint8"), 0, 9), "Ethos-N78_2TOPS_2PLE_RATIO"),
        (ops.avg_pool2d(quantized_input((1, 120, 120, 16)), 3, padding=1), "ethos-n78_4tops_4ple_ratio"),
        (ops.max_pool2d(quantized_input((1, 4, 1777, 1)), 2), "Ethos-N78_8TOPS_2PLE_RATIO"),
    ],
)
def test_a_larger_variant_has_more_sram(output, variant):
    assert "Ethos-N78_1TOPS_2PLE_RATIO" in reasons(plan_of(output), 0)[0]
    assert places(plan_of(output, variant=variant)) == "0"


@pytest.mark.parametrize("options", [{"driver": "22.11"}, {"driver": None}, {"variant": "N77"}])
def test_an_unknown_option_value_lists_the_choices(options):
    with pytest.raises(ol.Error, match=r"must be (21\.02, 21\.08 or 25\.03|Ethos-N78_1TOPS)"):
        ol.target("ethos-n78", **options)


def test_regions_merge_only_where_connected_and_are_pruned_only_if_asked():
    graph = ol.graph(ops.clip(quantized_conv(Q), 9, 99), ops.clip(Q, 1, 200))
    assert places(ol.partition(graph, "ethos-n78")) == "00001"
    assert places(ol.partition(graph, "ethos-n78", prune=True)) == "0000h"


def _dense_as_onnx(weights, bias, scale):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 13]>
        g (uint8[1, 20] x) => (uint8[1, 7] y) <float sx = {{0.05}}, uint8 zx = {{100}}, float sw = {{0.02}},
            uint8 zw = {{128}}, float sb = {{0.001}}, float sy = {{{scale}}}, uint8 zy = {{110}}> {{
            fx = DequantizeLinear(x, sx, zx)
            fw = DequantizeLinear(w, sw, zw)
            fb = DequantizeLinear(b, sb)
            sums = Gemm<transB = 1>(fx, fw, fb)
            y = QuantizeLinear(sums, sy, zy)
        }}""")
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (weights.data, bias), "wb"))
    return ol.load(model.SerializeToString())


@pytest.mark.parametrize("scale", [0.5, 0.0005])
def test_built_tflite_and_onnx_spellings_meet_one_rule(scale, tmp_path):
    weights, bias = quantized_constant((7, 20)), np.arange(7, dtype=np.int32) * 50
    built = ol.graph(requantized(ops.dense(quantized_input((1, 20)), weights), scale=scale))
    ol.save(built, tmp_path / "dense.tflite")
    graphs = [built, ol.load(tmp_path / "dense.tflite"), _dense_as_onnx(weights, bias, scale)]
    plans = [ol.partition(graph, ol.target("ethos-n78", driver=OLD)) for graph in graphs]
    if scale < 0.001:
        assert len({tuple(reasons(plan, -1)) for plan in plans}) == 1
        assert "overall scale=2," in reasons(plans[0], -1)[0]
        return
    assert [set(places(plan)) for plan in plans] == [{"0"}] * 3
    x = np.arange(0, 240, 12, dtype=np.uint8)[None]
    ol.verify([ol.run(plan, x) for plan in plans])
    for plan in plans:
        assert_really_compared(plan)


@pytest.mark.parametrize(
    ("name", "on_host"),
    [("resnet8_int8.tflite", ["SOFTMAX"]), ("yolo_face_int8.tflite", []), ("anomaly_int8.tflite", [])],
)
def test_real_models(name, on_host):
    plan = ol.partition(ol.load(corpus(name)), "ethos-n78")
    assert [row.op for row in plan.operators if row.placement == "host"] == on_host
    (region,) = assert_really_compared(plan).to_dict()["regions"]
    assert region["engine"]["evidence"] == "modelled"
