import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import offloadlab as ol
from offloadlab.ir import Graph, Quant, Value
from tests.support.needs import corpus
from tests.support.oracles import litert_outputs

DIGITS = ol.examples.dataset(16)


@pytest.fixture(scope="module")
def pair():
    return ol.load(ol.examples.model("int8")), ol.load(ol.examples.model("float32"))


@pytest.fixture(scope="module")
def resnets():
    return ol.load(corpus("resnet8_int8.tflite")), ol.load(corpus("resnet8_float32.tflite"))


def edited(graph, change):
    """With each value replaced by `change(value)`, as an edit of the file would."""
    new = {v: change(v) for v in (*graph.inputs, *graph.constants, *graph.producer)}
    nodes = (
        replace(n, inputs=tuple(v and new[v] for v in n.inputs), outputs=tuple(map(new.get, n.outputs)))
        for n in graph.nodes
    )
    return Graph(
        tuple(map(new.get, graph.inputs)), tuple(map(new.get, graph.outputs)), tuple(nodes), graph.origin
    )


def rescaled(graph, wanted, factor):
    quant = Quant.of(np.multiply(wanted.quant.scales, factor), wanted.quant.zero_points, wanted.quant.axis)
    return edited(
        graph, lambda v: Value(replace(v.type, quant=quant) if v is wanted else v.type, v.name, v.data)
    )


def faults(result):
    return [(layer.index, layer.fault) for layer in result.culprits]


def test_errors_are_those_between_litert_runs_of_both_files(pair):
    quantized, original = pair
    result = ol.compare(quantized, DIGITS, original=original)
    found, wanted = (
        np.stack([litert_outputs(ol.examples.model(kind).read_bytes(), x)[0] for x in DIGITS.samples(graph)])
        for kind, graph in (("int8", quantized), ("float32", original))
    )
    error = (found + 128.0) / 256 - wanted
    record = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert record["outputs"][0]["error"] == pytest.approx(np.abs(error).max(), abs=1e-5)
    assert record["outputs"][0]["sqnr_db"] == pytest.approx(
        10 * np.log10((wanted**2).sum() / (error**2).sum()), 1e-3
    )
    assert result.passed and len(result.to_frame()) == 14 and result.accuracy.samples == 16


@pytest.mark.parametrize(("factor", "fault"), [(16, "too wide"), (1 / 6, "too narrow")])
@pytest.mark.parametrize("index", [0, 1, 2, 3, 4, 5, 7, 8, 10, 11])
def test_a_bad_scale_is_found_and_nothing_after_it_is_blamed(pair, index, factor, fault):
    quantized, original = pair
    value = quantized.by_index[index].output
    low, high = value.type.real(np.array([-128, 127])).ravel() * factor
    miscalibrated = ol.quantize(original, DIGITS, ranges={value.name: (low, high)})
    # The second leaves the next layer's bias in the old units, which spoils that layer too.
    for spoiled in (miscalibrated, rescaled(quantized, value, factor)):
        assert faults(ol.compare(spoiled, DIGITS, original=original)) == [(index, fault)]


def test_bad_scales_of_weights_and_of_the_input_are_found(pair):
    quantized, original = pair
    for value, wanted in (
        (quantized.by_index[7].input(1), (7, "weights")),
        (quantized.inputs[0], (None, "too wide")),
    ):
        assert faults(ol.compare(rescaled(quantized, value, 40), DIGITS, original=original)) == [wanted]


@pytest.mark.parametrize("names", ["kept", "removed", "shifted"])
def test_a_pair_converted_by_others_is_matched_rightly(resnets, names):
    quantized, original = resnets
    values = list(quantized.producer)
    shifted = {value: other.name for value, other in zip(values[1:], values, strict=False)}
    rename = {"kept": lambda v: v.name, "removed": lambda v: "", "shifted": lambda v: shifted.get(v, "")}[
        names
    ]
    renamed = edited(quantized, lambda v: Value(v.type, rename(v), v.data))
    result = ol.compare(renamed, corpus("samples/resnet8_int8"), original=original)
    assert result.passed and not result.unmatched and not result.unmatched_original
    assert [layer.match.original for layer in result.layers[1:]] == list(original.producer)


@pytest.mark.parametrize(("index", "factor", "fault"), [(5, 20, "too wide"), (9, 0.1, "too narrow")])
def test_a_bad_scale_is_found_in_a_pair_converted_by_others(resnets, index, factor, fault):
    quantized, original = resnets
    spoiled = rescaled(quantized, quantized.by_index[index].output, factor)
    assert faults(ol.compare(spoiled, corpus("samples/resnet8_float32"), original=original)) == [
        (index, fault)
    ]


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_pair_made_by_onnx_runtime_is_matched(form, tmp_path):
    from onnxruntime import quantization

    original = ol.load(ol.examples.model("onnx"))
    feeds = ({"image": x} for (x,) in DIGITS.samples(original))
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    spelling = quantization.QuantFormat[form]
    quantization.quantize_static(ol.examples.model("onnx"), tmp_path / "q.onnx", reader, spelling)
    result = ol.compare(ol.load(tmp_path / "q.onnx"), DIGITS, original=original)
    names = [value.name for value in ol.load(ol.examples.model()).producer]
    assert result.passed and [layer.match.original.name for layer in result.layers] == ["image", *names]


def test_a_layer_with_other_weights_is_blamed_and_what_follows_is_matched(pair):
    quantized, original = pair
    retrained = edited(
        original, lambda v: Value(v.type, "", -v.data if v.name == "head_conv2_weights" else v.data)
    )
    result = ol.compare(quantized, DIGITS, original=retrained)
    assert [(layer.name, layer.fault) for layer in result.culprits] == [("head_conv2", "weights")]
    assert not result.unmatched


def test_models_that_are_no_pair_are_refused(pair, resnets):
    quantized, original = pair
    for first, second, message in (
        (original, quantized, "no quantized tensor"),
        (quantized, quantized, "itself quantized"),
        (quantized, resnets[1], "not a pair"),
    ):
        with pytest.raises(ol.Error, match=message):
            ol.compare(first, DIGITS, original=second)


def test_the_view_and_the_plot_name_the_culprit_as_text(pair):
    quantized, original = pair
    renamed = edited(quantized, lambda v: Value(v.type, v.name.replace("pointwise", "<b>$x"), v.data))
    result = ol.compare(rescaled(renamed, renamed.by_index[5].output, 30), DIGITS, original=original)
    page = result._repr_mimebundle_()["text/html"]
    assert "&lt;b&gt;$x" in page and "<b>$x" not in page and "✗ too wide" in page
    assert "CONV_2D: too wide" in [text.get_text() for text in ol.plot.layers(result).texts]
