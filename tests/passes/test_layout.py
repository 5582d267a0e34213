import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.passes.layout import cancel_transposes, channels_last, fold_pads
from offloadlab.passes.movement import fold_into_weights
from offloadlab.units import base_units
from tests.passes.test_movement import assert_same, running
from tests.support.awkward_models import TO_FIRST, TO_LAST, channels_first_conv, conv, image
from tests.support.needs import corpus
from tests.support.oracles import assert_agrees, litert_outputs, random_inputs


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_transposes_are_left_only_at_the_ends(dtype):
    x = channels_first_conv(image((1, 4, 6, 8), dtype))
    y = ops.concatenate(x, ops.maximum(x, channels_first_conv(x, seed=1)), axis=1)
    graph = ol.graph(channels_first_conv(y, seed=2))
    tidy = fold_pads(cancel_transposes(graph))
    first, *between, last = running(tidy)
    assert (first, last) == ("transpose", "transpose")
    assert not {"transpose", "pad"} & set(between)
    kept = {index: node.op for index, node in graph.by_index.items() if node.op not in ("transpose", "pad")}
    assert {index: tidy.by_index[index].op for index in kept} == kept
    assert all(tidy.by_index[index].source_indices == (index,) for index in kept)
    assert_same(graph, tidy)


def test_squeeze_and_excitation_needs_no_transpose():
    x = ops.transpose(conv(image(dtype="float32")), TO_FIRST)
    squeezed = ops.transpose(ops.mean(x, (2, 3), keep_dims=True), TO_LAST)
    gate = ops.sigmoid(ops.transpose(conv(squeezed, kernel=1), TO_FIRST))
    graph = ol.graph(ops.mean(ops.multiply(x, gate), (2, 3)))
    tidy = cancel_transposes(graph)
    assert running(tidy) == ["conv2d", "mean", "conv2d", "sigmoid", "multiply", "mean"]
    assert_same(graph, tidy)


def test_transposes_cancel_beside_other_moves_that_have_no_better_form():
    x = ops.transpose(ops.transpose(image(), TO_FIRST), TO_LAST)
    graph = ol.graph(ops.gather(ops.resize(x, (16, 16), method="nearest"), [3, 0, 1], 3))
    assert running(cancel_transposes(graph)) == ["resize", "gather"]


def test_a_transpose_is_not_multiplied_to_move_it():
    x = ops.transpose(image(), TO_FIRST)
    graph = ol.graph(ops.relu(x), ops.abs(x))
    assert cancel_transposes(graph) is graph


@pytest.mark.parametrize(
    ("window", "value", "folds"),
    [
        (lambda x: conv(x, padding="valid"), None, True),
        (lambda x: conv(x, padding="valid"), 7, False),
        (lambda x: ops.max_pool2d(x, 3), -128, True),
        (lambda x: ops.max_pool2d(x, 3), None, False),
        (lambda x: ops.max_pool2d(x, 1), -128, False),
        (lambda x: ops.avg_pool2d(x, 3), None, True),
        (lambda x: ops.avg_pool2d(x, 3, padding="same"), None, False),
    ],
)
def test_a_pad_is_folded_only_if_the_window_pads_with_the_same_value(window, value, folds):
    graph = ol.graph(window(ops.pad(image(), [(0, 0), (1, 1), (1, 1), (0, 0)], value)))
    assert ("pad" not in running(fold_pads(graph))) == folds
    assert_same(graph, fold_pads(graph))


@pytest.mark.parametrize(
    ("name", "transposes"),
    [("mnist.onnx", 0), ("ultraface_rfb_320.onnx", 1), ("shufflenet_v2_qlinear.onnx", 1 + 16)],
)
def test_onnx_models_go_channels_last_with_only_the_transposes_that_they_need(name, transposes):
    graph = ol.load(corpus(name))
    last = fold_into_weights(channels_last(graph))
    assert {node.attrs["layout"] for node in last.nodes if "layout" in node.attrs} == {"NHWC"}
    assert running(last).count("transpose") == transposes
    assert [(v.name, v.type) for v in last.outputs] == [(v.name, v.type) for v in graph.outputs]
    layers = {node.index: node.label for node in graph.nodes if node.op == "conv2d"}
    assert {node.index: node.label for node in last.nodes if node.op == "conv2d"} == layers
    assert_same(graph, last)


def test_a_channels_last_onnx_model_can_be_saved_as_tflite(tmp_path):
    graph = ol.load(ol.examples.model("onnx"))
    ol.save(channels_last(graph), tmp_path / "last.tflite")
    inputs = random_inputs(graph)
    assert_agrees(
        litert_outputs((tmp_path / "last.tflite").read_bytes(), inputs)[0], ol.run(graph, inputs)[0]
    )


def test_no_transpose_comes_between_a_layer_and_its_dequantize():
    def requantized(x):
        return ops.dequantize(ops.quantize(x, scale=0.05))

    w = ops.dequantize(ol.constant(np.arange(48).reshape(4, 3, 2, 2), "int8", scale=0.01))
    layer = ops.conv2d(requantized(ol.input("x", (1, 3, 6, 6))), w, layout="NCHW")
    graph = ol.graph(requantized(layer))
    last = channels_last(graph)
    (unit,) = (unit for unit in base_units(last) if unit.op == "conv2d")
    assert (unit.data.dtype, unit.result.dtype, unit.attrs["layout"]) == ("int8", "int8", "NHWC")
    assert_same(graph, last)
