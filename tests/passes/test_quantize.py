import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab import ops
from tests.support.needs import corpus
from tests.support.oracles import litert_outputs

RNG = np.random.default_rng(0)
SHAPE = (1, 8, 8, 4)
DATA = RNG.normal(0.3, 1, (8, *SHAPE)).astype(np.float32)


def weights(*shape):
    return np.random.default_rng(len(shape)).normal(0, 0.3, shape).astype(np.float32)


def on_litert(graph, quantized, data, folder):
    """Signal to noise, in dB, of the saved file's worst output on LiteRT against the float graph."""
    ol.save(quantized, folder / "int8.tflite")
    file, dataset = (folder / "int8.tflite").read_bytes(), ol.Dataset(data)
    wanted = zip(*(ol.run(graph, x) for x in dataset.samples(graph)), strict=True)
    found = zip(*(litert_outputs(file, x) for x in dataset.samples(quantized)), strict=True)
    return min(
        10 * np.log10(np.square(real).sum() / np.square(value.type.real(np.array(stored)) - real).sum())
        for value, real, stored in zip(quantized.outputs, wanted, found, strict=True)
    )


LAYERS = {
    "conv without bias": lambda x: ops.conv2d(x, weights(6, 3, 3, 4), padding="same"),
    "spelled-out conv": lambda x: ops.relu6(ops.bias_add(ops.conv2d(x, weights(6, 3, 3, 4)), weights(6))),
    "depthwise": lambda x: ops.conv2d(x, weights(1, 3, 3, 8), weights(8), groups=4, kernel_layout="IHWO"),
    "transposed conv": lambda x: ops.conv2d_transpose(
        x, weights(3, 3, 3, 4), weights(3), strides=2, padding="same"
    ),
    "dense": lambda x: ops.dense(x, weights(5, 256), weights(5)),
    "dead channel": lambda x: ops.conv2d(x, weights(2, 1, 1, 4) * [[[[1]]], [[[1e-12]]]], [0.1, 2.0]),
    "dead tensor": lambda x: ops.add(x, ops.relu(ops.subtract(x, 100.0))),
    "matmul": lambda x: ops.batch_matmul(x, weights(4, 3)),
    "squeeze and excite": lambda x: ops.multiply(x, ops.sigmoid(ops.mean(x, (1, 2), keep_dims=True))),
    "concatenated curves": lambda x: ops.concatenate([ops.sigmoid(x), ops.tanh(x), x], axis=3),
    "padded pool": lambda x: ops.max_pool2d(ops.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], -np.inf), 3),
    "pad with a value": lambda x: ops.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], 5.0),
    "maximum with a constant": lambda x: ops.maximum(x, 0.5),
    "clip": lambda x: ops.clip(x, -0.5, 2.0),
    "split": lambda x: ops.subtract(*ops.split(x, 2, axis=3)),
    "resize": lambda x: ops.resize(ops.avg_pool2d(x, 2, strides=2), (8, 8)),
    "activations": lambda x: ops.prelu(ops.hard_swish(ops.leaky_relu(x, 0.2)), weights(4)),
    "softmax": lambda x: ops.softmax(x),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_each_layer_becomes_int8_that_litert_runs_closely(layer, tmp_path):
    graph = ol.graph(LAYERS[layer](ol.input("x", SHAPE)))
    quantized = ol.quantize(graph, DATA)
    assert {value.dtype for value in (*quantized.inputs, *quantized.producer)} == {"int8"}
    assert on_litert(graph, quantized, DATA, tmp_path) > 28


@given(st.integers(1, 3), st.integers(1, 2), st.floats(-3, 3), st.sampled_from(["none", "relu"]))
def test_channels_of_any_magnitude_keep_their_precision(tmp_path_factory, size, stride, power, activation):
    w = weights(5, size, size, 4) * np.logspace(power - 2, power, 5, dtype="f")[:, None, None, None]
    graph = ol.graph(
        ops.conv2d(ol.input("x", SHAPE), w, strides=stride, padding="same", activation=activation)
    )
    quantized = ol.quantize(graph, DATA[:2])
    x, stored, bias = quantized.nodes[0].inputs
    assert np.abs(stored.data).max((1, 2, 3)).tolist() == [127] * 5 and not any(stored.quant.zero_points)
    np.testing.assert_allclose(bias.quant.scales, np.multiply(stored.quant.scales, x.quant.scale), rtol=1e-6)
    assert on_litert(graph, quantized, DATA[:2], tmp_path_factory.getbasetemp()) > 28


def test_operators_without_an_int8_form_stay_float_with_a_note(tmp_path):
    x = ops.conv2d(ol.input("x", SHAPE), weights(4, 1, 1, 4))
    graph = ol.graph(ops.relu(ops.cos(ops.sin(x))), ops.sin(x))
    quantized = ol.quantize(graph, DATA)
    assert [node.op for node in quantized.nodes] == (
        ["conv2d", "dequantize", "sin", "cos", "quantize", "relu", "sin", "quantize"]
    )
    assert (
        "no int8 form: operator 1 (sin), operator 2 (cos) and operator 4 (sin)" in quantized.origin.notes[-1]
    )
    assert on_litert(graph, quantized, DATA, tmp_path) > 28


@pytest.mark.parametrize("name", ["resnet8_float32", "blazeface_float16"])
def test_real_models_run_on_litert_and_go_whole_to_the_npu(name, tmp_path):
    graph, samples = ol.load(corpus(f"{name}.tflite")), corpus(f"samples/{name}")
    assert on_litert(graph, ol.quantize(graph, samples), samples, tmp_path) > 15
    saved = ol.load(tmp_path / "int8.tflite")
    assert [(v.name, v.dtype) for v in saved.outputs] == [(v.name, "int8") for v in graph.outputs]
    assert {value.name for value in saved.producer} <= {value.name for value in graph.producer}
    assert {row.placement for row in ol.partition(saved, "ethos-u55-128").operators} == {"accelerator"}


@pytest.mark.parametrize("name", ["mnist", "ultraface_rfb_320"])
def test_an_onnx_model_becomes_a_qdq_file_that_onnx_runtime_runs(name, tmp_path):
    source, samples = corpus(f"{name}.onnx"), ol.Dataset(corpus(f"samples/{name}"), limit=1)
    graph = ol.load(source)
    quantized = ol.quantize(graph, samples)
    ol.save(quantized, tmp_path / "int8.onnx")
    assert "batch_norm" not in {node.op for node in quantized.nodes}
    assert (tmp_path / "int8.onnx").stat().st_size < 0.6 * source.stat().st_size
    ((real,),), ((stored,),) = samples.samples(graph), samples.samples(quantized)
    found = onnxruntime.InferenceSession(tmp_path / "int8.onnx").run(None, {graph.inputs[0].name: stored})
    for value, wanted, steps in zip(quantized.outputs, ol.run(graph, real), found, strict=True):
        assert np.square(value.type.real(steps) - wanted).sum() < 1e-2 * np.square(wanted).sum()


def test_a_stated_range_replaces_the_measured_one():
    graph = ol.load(ol.examples.model("float32"))
    quantized = ol.quantize(graph, ol.examples.dataset(4), ranges={"pointwise": (0, 25.5)})
    scales = {value.name: value.quant.scale for value in quantized.producer}
    assert scales["pointwise"] == scales["wide_pool"] == pytest.approx(0.1)
    for ranges, message in (({"nope": (0, 1)}, "0 tensors .* 'nope'"), ({"stem": (1, 0)}, "low < high")):
        with pytest.raises(ol.Error, match=message):
            ol.quantize(graph, ol.examples.dataset(4), ranges=ranges)


def test_what_cannot_be_quantized_says_why():
    with pytest.raises(ol.Error, match="already quantized"):
        ol.quantize(ol.load(ol.examples.model("int8")), ol.examples.dataset(1))
    with pytest.raises(ol.Error, match="NaN or Inf on sample 0"):
        ol.quantize(ol.graph(ops.sqrt(ol.input("x", SHAPE))), DATA)
