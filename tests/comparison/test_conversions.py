"""`compare(original=)` across formats and layouts, on files without names, as other converters make them."""

import json
from dataclasses import replace

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.formats import TFLITE
from offloadlab.ir import Value, rewrite
from offloadlab.passes.edits import apart
from tests.comparison.test_fidelity import edited
from tests.support import onnx_models
from tests.support.needs import corpus
from tests.support.onnx_models import floats, model_bytes

DIGITS = ol.examples.dataset(4)
IMAGES = floats(3, 3, 16, 16)


def anonymous(graph):
    """As a file of its own, whose tensors have no names."""
    return ol.load(TFLITE.write(apart(edited(graph, lambda v: Value(v.type, "", v.data)))))


@pytest.fixture(scope="module")
def source():
    return ol.load(onnx_models.classifier().SerializeToString())


def changed(graph, node, **changes):
    attrs = {**node.attrs, **changes.pop("attrs", {})}
    return rewrite(graph, {node: [replace(node, attrs=attrs, **changes)]})


def wrong_forms(graph, node):
    """What converters get wrong."""
    x, *others = node.inputs
    if node.op in ("conv2d", "dense"):
        w, bias = others
        spoiled = [
            w.data * 1.002,
            w.data[::-1, ::-1],
            np.swapaxes(w.data, 1, 2) if w.shape[1:3] == (3, 3) else -w.data,
        ]
        yield from (changed(graph, node, inputs=(x, ol.constant(data), bias)) for data in spoiled)
        yield changed(graph, node, inputs=(x, w, ol.constant(bias.data + 0.1)))
    if any(node.attrs.get("padding", ())):
        yield changed(graph, node, attrs={"padding": (0, 0, 2, 2)})
    if node.attrs.get("activation") == "relu":
        yield changed(graph, node, attrs={"activation": "relu_n1_to_1"})
    other = {
        "max_pool2d": "avg_pool2d",
        "avg_pool2d": "max_pool2d",
        "sigmoid": "tanh",
        "add": "subtract",
        "mean": "reduce_max",
    }
    if node.op in other:
        yield changed(
            graph, node, op=other[node.op], attrs={"count_include_pad": False} if "pool" in node.op else {}
        )
    if node.op == "leaky_relu":
        yield changed(graph, node, attrs={"alpha": 0.01})
    if node.op == "concatenate":
        yield changed(graph, node, inputs=node.inputs[::-1])
    if node.op == "softmax":
        yield changed(graph, node, attrs={"beta": 1.1})


def test_a_right_conversion_passes_with_samples_in_either_layout(source):
    converted = anonymous(ol.convert(source, "tflite"))
    for samples in (IMAGES, IMAGES.transpose(0, 2, 3, 1)):
        result = ol.compare(converted, samples, original=source)
        assert result.passed and not result.unmatched and len(result.layers) == len(converted.nodes)
    assert "transposed by (0, 2, 3, 1)" in result.answer
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["layers"][0]["original_operators"] == [
        0,
        1,
    ]
    assert ol.compare(source, IMAGES, original=converted).passed


def test_each_wrong_operator_is_named_and_no_other(source):
    converted, tried = anonymous(ol.convert(source, "tflite")), 0
    for node in converted.nodes:
        for wrong in wrong_forms(converted, node):
            result = ol.compare(wrong, IMAGES, original=source)
            assert [(layer.index, layer.fault) for layer in result.culprits] == [(node.index, "differs")]
            tried += 1
    assert tried > 25


def test_two_wrong_operators_are_both_named_with_what_differs(source):
    wrong = anonymous(ol.convert(source, "tflite"))
    wrong = changed(wrong, wrong.nodes[0], attrs={"padding": (0, 0, 2, 2)})
    leaky = next(node for node in wrong.nodes if node.op == "leaky_relu")
    result = ol.compare(changed(wrong, leaky, attrs={"alpha": 0.5}), IMAGES, original=source)
    assert sorted(layer.index for layer in result.culprits) == [0, leaky.index] and not result.passed
    assert "the original's operator 0 (Conv) and operator 1 (Relu)" in result.answer
    assert "padding (0, 0, 2, 2) against (1, 1, 1, 1)" in result.answer
    assert "✗ differs" in result._repr_mimebundle_()["text/html"]
    assert "CONV_2D: differs" in [text.get_text() for text in ol.plot.layers(result).texts]


def test_a_flatten_in_the_wrong_order_is_found_where_shapes_do_not_tell_the_layout():
    w, d = floats(4, 4, 1, 1), floats(64, 5)
    text = "net (float[1,4,4,4] x) => (float y) { c = Conv(x, w) f = Flatten(c) y = MatMul(f, d) }"
    source, data = ol.load(model_bytes(text, w=w, d=d)), floats(2, 4, 4, 4)
    features = ops.conv2d(ol.input("x", (1, 4, 4, 4)), w.transpose(0, 2, 3, 1))
    right, wrong = (
        ol.graph(ops.dense(ops.reshape(x, (1, -1)), d.T))
        for x in (ops.transpose(features, (0, 3, 1, 2)), features)
    )
    assert ol.compare(right, data, original=source).passed
    assert [layer.op for layer in ol.compare(wrong, data, original=source).culprits] == ["dense"]


def test_a_missing_output_does_not_pass():
    x = ol.input("x", (1, 4))
    result = ol.compare(ol.graph(ops.relu(x)), original=ol.graph(ops.relu(x), ops.mean(x)))
    assert not result.passed and "could not all be matched" in result.answer


@pytest.mark.parametrize("kind", ["float32", "int8"])
def test_the_bundled_models_are_the_bundled_onnx_one(kind):
    result = ol.compare(
        anonymous(ol.load(ol.examples.model(kind))), DIGITS, original=ol.load(ol.examples.model("onnx"))
    )
    assert result.passed and not result.unmatched and result.accuracy.samples == 4


@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_a_bad_scale_is_found_across_formats(source, activations):
    converted = ol.convert(source, "tflite")
    good, bad = (
        ol.quantize(converted, IMAGES, activations=activations, ranges=r) for r in ({}, {"c3": (-0.3, 0.3)})
    )
    assert ol.compare(anonymous(good), IMAGES, original=source).passed
    (layer,) = ol.compare(anonymous(bad), IMAGES, original=source).culprits
    assert (layer.original.name, layer.fault) == ("c3", "too narrow")


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_quantized_conversion_is_held_to_its_quantized_original(form, tmp_path):
    source = ol.load(onnx_models.quantized(onnx_models.classifier(), tmp_path, form))
    converted = anonymous(ol.convert(source, "tflite"))
    assert ol.compare(converted, IMAGES, original=source).passed
    second = [node for node in converted.nodes if node.op == "conv2d"][1]
    wrong = changed(converted, second, attrs={"padding": (0, 0, 2, 2)})
    result = ol.compare(wrong, IMAGES, original=source)
    assert [(layer.index, layer.fault) for layer in result.culprits] == [(second.index, "differs")]


def test_the_scales_inside_a_spelled_out_operator_are_blamed_as_such():
    # Some rows hardly vary, and the others' variance leaves no steps for theirs.
    data = floats(4, 1, 8, 32) * np.float32([0.05, 0.03, 0.01, *[1] * 5])[:, None]
    source = ol.graph(ops.layer_norm(ol.input("x", (1, 8, 32)), np.ones(32, "f")))
    result = ol.compare(ol.quantize(source, data), data, original=source)
    assert [layer.fault for layer in result.culprits] == ["inner scales"]
    assert ol.compare(ol.quantize(source, data, activations="int16"), data, original=source).passed


def test_a_pair_of_other_precisions_that_others_made():
    halves = ol.load(corpus("blazeface_float16.tflite"))
    floats_only = ol.convert(replace(halves, origin=replace(halves.origin, format="built")), "tflite")
    assert ol.compare(halves, corpus("samples/blazeface_float16"), original=anonymous(floats_only)).passed


def test_a_step_of_a_layer_norm_is_not_taken_for_its_input(tmp_path):
    model = onnx_models.parsed(
        "net (float[1,4,512] x) => (float[1,4,512] y) { s = Add(x, x) y = LayerNormalization(s, g, b) }",
        g=np.ones(512, np.float32),
        b=np.zeros(512, np.float32),
    )
    source = ol.load(onnx_models.quantized(model, tmp_path, "QDQ"))
    result = ol.compare(ol.convert(source, "tflite"), ol.Dataset(floats(2, 4, 512) * 0.8), original=source)
    assert result.passed, result.answer
