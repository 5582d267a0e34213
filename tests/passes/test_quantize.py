import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab import ops
from offloadlab.formats import TFLITE
from offloadlab.ops.quantization import quantized as as_stored
from offloadlab.ops.quantization import real_range
from offloadlab.ops.registry import make_node
from offloadlab.passes.expansion import unary
from tests.support.needs import corpus
from tests.support.oracles import assert_agrees, litert_outputs, micro_outputs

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
    "exp": lambda x: ops.exp(ops.multiply(x, 0.5)),
    "log and roots": lambda x: ops.add(ops.log(size := ops.add(ops.abs(x), 1.0)), ops.rsqrt(ops.sqrt(size))),
    "negative": ops.negative,
    "quotient by a constant": lambda x: ops.divide(x, weights(4) + 2),
    "square": lambda x: ops.squared_difference(ops.power(x, 2.0), x),
    "layer norm": lambda x: ops.layer_norm(ops.reshape(x, (4, 64)), weights(64) + 1, weights(64)),
    "gelu": ops.gelu,
    "elu": lambda x: unary("elu", x, alpha=0.5),
    "blocks": lambda x: ops.space_to_depth(ops.depth_to_space(x, 2), 4),
}
ONLY_INT8 = {
    "quotient": lambda x: ops.divide(x, ops.add(ops.abs(x), 1.0)),
    "log softmax": lambda x: unary("log_softmax", x, axis=3),
    "choice": lambda x: (
        make_node(
            "where", (make_node("greater", (x, ol.constant(0.0)), {}).output, x, ops.multiply(x, 0.1)), {}
        ).output
    ),
}


@pytest.mark.parametrize("layer", LAYERS | ONLY_INT8)
def test_each_layer_becomes_int8_that_litert_runs_closely(layer, tmp_path):
    graph = ol.graph((LAYERS | ONLY_INT8)[layer](ol.input("x", SHAPE)))
    quantized = ol.quantize(graph, DATA)
    assert {value.dtype for value in (*quantized.inputs, *quantized.producer)} - {"bool"} == {"int8"}
    assert on_litert(graph, quantized, DATA, tmp_path) > 28


@pytest.mark.parametrize("layer", LAYERS)
def test_each_layer_becomes_int16_that_litert_runs_as_the_reference_does(layer, tmp_path):
    graph = ol.graph(LAYERS[layer](ol.input("x", SHAPE)))
    quantized = ol.quantize(graph, DATA, activations="int16")
    tensors = (*quantized.inputs, *quantized.producer)
    assert {(value.dtype, value.quant.zero_point) for value in tensors} == {("int16", 0)}
    # The int8 weights are what limits a layer that has some.
    has_weights = any(value.dtype == "int8" for value in quantized.constants)
    assert on_litert(graph, quantized, DATA, tmp_path) > (38 if has_weights else 55)
    x = next(iter(ol.Dataset(DATA).samples(quantized)))
    assert_agrees(
        ol.run(quantized, x, arithmetic="litert")[0],
        litert_outputs((tmp_path / "int8.tflite").read_bytes(), x)[0],
    )


@pytest.mark.parametrize("target", ["ethos-u55-256", "ethos-u85-256"])
def test_an_int16_model_passes_on_the_simulator(target):
    digits = ol.examples.dataset(8)
    quantized = ol.quantize(ol.load(ol.examples.model("float32")), digits, activations="int16")
    result = ol.compare(ol.partition(quantized, target), digits)
    assert result.passed and len(result.coverage.compared) >= len(quantized.nodes) - 1


def test_an_int16_onnx_model_runs_on_onnx_runtime(tmp_path):
    graph, digits = ol.load(ol.examples.model("onnx")), ol.examples.dataset(8)
    quantized = ol.quantize(graph, digits, activations="int16")
    ol.save(quantized, tmp_path / "int16.onnx")
    real, stored = (next(iter(digits.samples(each))) for each in (graph, quantized))
    (found,) = onnxruntime.InferenceSession(tmp_path / "int16.onnx").run(None, {"image": stored[0]})
    np.testing.assert_allclose(quantized.outputs[0].type.real(found), ol.run(graph, real)[0], atol=0.01)


@given(st.floats(0.3, 5), st.floats(-4, 4))
def test_the_exponential_of_a_small_tensor_runs_on_tflite_micro_within_a_step(spread, centre):
    x = ol.input("x", (16, 256))
    graph = ol.graph(ops.exp(ops.slice(x, [0], [1])))
    ramp = np.tile(np.linspace(centre - spread, centre + spread, 256, dtype="f"), (16, 1))
    quantized = ol.quantize(graph, ramp)
    (stored,) = next(iter(ol.Dataset(ramp).samples(quantized)))
    y, wanted = quantized.outputs[0], np.exp(quantized.inputs[0].type.real(stored[:1]))
    (found,) = micro_outputs(TFLITE.write(quantized), [stored])
    assert np.abs(y.type.real(found) - wanted.clip(*real_range(y.type))).max() <= 1.01 * y.quant.scale


def test_the_exponential_of_a_large_tensor_is_one_operator_with_a_note():
    quantized = ol.quantize(ol.graph(ops.exp(ol.input("x", SHAPE))), DATA)
    assert [node.op for node in quantized.nodes] == ["exp"]
    assert "TFLite Micro has no integer kernel for exp" in quantized.origin.notes[-1]


def test_percentile_calibration_leaves_out_the_tails():
    data = np.random.default_rng(0).standard_t(3, (4, 50_000)).astype("f")
    data[0, 0] = 1e6
    quantized = ol.quantize(ol.graph(ops.relu(ol.input("x", (50_000,)))), data, calibration="percentile")
    np.testing.assert_allclose(real_range(quantized.inputs[0].type), np.percentile(data, [0.01, 99.99]), 0.04)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_least_error_calibration_finds_the_least_error(dtype):
    data = np.random.default_rng(0).laplace(0.5, 1, (4, 50_000)).astype("f")
    graph = ol.graph(ops.reshape(ol.input("x", (50_000,)), (-1, 2)))

    def error(**options):
        type = ol.quantize(graph, data, activations=dtype, **options).inputs[0].type
        return np.square(type.real(as_stored(data.ravel(), type)[0]) - data.ravel()).sum()

    shares = (0.7, 0.8, 0.9, 1)
    tried = [error(ranges={"x": (low * data.min(), high * data.max())}) for low in shares for high in shares]
    assert error(calibration="mse") < 1.02 * min(tried) and (dtype == "int16" or min(tried) < 0.9 * error())


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-256"])
def test_an_int16_inverse_root_holds_over_a_wide_range(target, tmp_path):
    graph = ol.graph(ops.rsqrt(ol.input("x", (1, 256))))
    data = np.geomspace(1e-3, 1, 256, dtype="f")[None, None]
    int16 = ol.quantize(graph, data, activations="int16")
    assert on_litert(graph, int16, data, tmp_path) > 45
    result = ol.compare(ol.partition(int16, target), ol.Dataset(data))
    assert result.passed, result.answer


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-256"])
def test_an_int16_dense_layer_keeps_its_small_channels_on_every_runtime(target):
    rng = np.random.default_rng(0)
    weights = rng.normal(0, 1, (4, 16)).astype("f") * np.float32([[100], [1], [1], [1]])
    graph = ol.graph(ops.dense(ol.input("x", (3, 16)), weights, np.ones(4, "f")))
    data = ol.Dataset(rng.normal(0, 1, (1, 3, 16)).astype("f"))
    int16 = ol.quantize(graph, data, activations="int16")
    stored = next(iter(data.samples(int16)))
    (found,) = micro_outputs(TFLITE.write(int16), stored, 1)
    (wanted,) = ol.run(graph, next(iter(data.samples(graph))))
    assert np.abs(int16.outputs[0].type.real(found) - wanted)[:, 1:].max() < 0.1
    result = ol.compare(ol.partition(int16, target), data)
    assert result.passed and result.plan.regions, result.answer


def test_an_int16_layer_norm_survives_an_outlier_in_another_row(tmp_path):
    graph = ol.graph(ops.layer_norm(ol.input("x", (1, 8, 384)), np.ones(384, "f")))
    data = np.random.default_rng(0).normal(0, 0.4, (2, 1, 8, 384)).astype("f")
    data[:, 0, 0, 0] = 200
    int16 = ol.quantize(graph, data, activations="int16")
    assert on_litert(graph, int16, data, tmp_path) > 30
    assert ol.compare(int16, ol.Dataset(data), original=graph).passed
    result = ol.compare(ol.partition(int16, "ethos-u85-256"), ol.Dataset(data))
    assert result.passed and len(result.plan.regions) == 1, result.answer


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("huge", [-1e4, np.finfo("f").min])
def test_an_attention_mask_still_masks(dtype, huge, tmp_path):
    scores, hidden = ol.input("scores", (4, 16)), ol.input("hidden", (1, 16))
    graph = ol.graph(ops.softmax(ops.add(scores, ops.multiply(hidden, huge))))
    data = {"scores": DATA.reshape(-1, 4, 16), "hidden": np.float32(DATA.reshape(32, 1, -1)[..., :16] > 0.3)}
    quantized = ol.quantize(graph, data, activations=dtype)
    assert on_litert(graph, quantized, data, tmp_path) > 28
    assert ol.compare(quantized, ol.Dataset(data), original=graph).passed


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
    for option in ("activations", "calibration"):
        with pytest.raises(ol.InputError, match=f"{option} must be .* not 'best'"):
            ol.quantize(ol.load(ol.examples.model("float32")), DATA, **{option: "best"})
    with pytest.raises(ol.Error, match="already quantized"):
        ol.quantize(ol.load(ol.examples.model("int8")), ol.examples.dataset(1))
    with pytest.raises(ol.Error, match="NaN or Inf on sample 0"):
        ol.quantize(ol.graph(ops.sqrt(ol.input("x", SHAPE))), DATA)
