import numpy as np
import onnx
import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.datasets.random_inputs import random_inputs
from offloadlab.formats.onnx import write
from offloadlab.ops.normalization import instance_norm, layer_norm
from offloadlab.units import base_units
from tests.support.needs import corpus
from tests.support.onnx_models import classifier, floats, model_bytes, on_runtime, quantized


def check_written(graph):
    """ONNX's checker accepts the file, and ONNX Runtime computes from it what the reference does."""
    data, inputs = write(graph), random_inputs(graph)
    onnx.checker.check_model(data, full_check=True)
    for found, wanted in zip(on_runtime(data, inputs), ol.run(graph, inputs), strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max(initial=0) + 1e-6)
    return data


BUILT = {
    "conv2d": lambda x: ops.conv2d(
        x, floats(5, 3, 2, 4), floats(5), strides=2, padding="same", activation="relu6"
    ),
    "depthwise": lambda x: ops.conv2d(x, floats(1, 3, 3, 8), groups=4, dilation=2, kernel_layout="IHWO"),
    "channels first": lambda x: ops.conv2d(x, floats(2, 6, 1, 1), layout="NCHW", activation="tanh"),
    "transposed": lambda x: ops.conv2d_transpose(x, floats(3, 3, 3, 4), floats(3), strides=2, padding="same"),
    "widened": lambda x: ops.conv2d_transpose(x, floats(3, 2, 2, 4), floats(3), padding=-1, output_padding=2),
    "dense": lambda x: ops.dense(x, floats(3, 32), floats(3), activation="relu"),
    "dense rows": lambda x: ops.dense(x, floats(3, 4), floats(3), keep_dims=True),
    "batch_matmul": lambda x: ops.batch_matmul(x, x, transpose_b=True),
    "bias_add": lambda x: ops.bias_add(x, floats(6), axis=1),
    "max_pool2d": lambda x: ops.max_pool2d(x, 3, strides=2, ceil_mode=True),
    "avg_pool2d": lambda x: ops.avg_pool2d(x, 3, padding=1, count_include_pad=True),
    "instance_norm": lambda x: instance_norm(x, floats(4), floats(4, seed=1), axis=-1),
    "instance_norm first": lambda x: instance_norm(ops.reshape(x, (6, 8, 4)), floats(6), floats(6), axis=0),
    "layer_norm": lambda x: layer_norm(x, floats(8, 4), axis=2),
    "nearest": lambda x: ops.resize(x, (9, 16), coordinates="half_pixel"),
    "bilinear": lambda x: ops.resize(x, (5, 13), "bilinear", coordinates="align_corners"),
    "blocks": lambda x: ops.space_to_depth(ops.depth_to_space(x, 2), 4),
    "pad": lambda x: ops.pad(ops.pad(x, [(0, 0), (2, 1), (0, 3), (0, 0)], mode="symmetric"), [(0, 1)] * 4, 2),
    "slice": lambda x: ops.slice(x, [0, None, 1], [1, None, 7], [1, -1, 2]),
    "split": lambda x: [ops.concatenate(*ops.split(x, (1, 3), -1)[::-1], axis=-1), *ops.split(x, 2, 1)],
    "gather": lambda x: ops.gather(x, [2, 0], axis=2),
    "reductions": lambda x: [ops.mean(x, (1, 2)), ops.reduce_max(x), ops.arg_max(x)],
    "curves": lambda x: ops.softmax(
        ops.gelu(ops.hard_swish(ops.leaky_relu(x, 0.3)), approximate=True), beta=2
    ),
    "arithmetic": lambda x: ops.rsqrt(ops.add(ops.squared_difference(ops.floor_mod(x, 0.3), x), 1)),
    "fake quantization": lambda x: ops.dequantize(ops.quantize(x, scale=0.01, zero_point=3)),
    "call": lambda x: ops.call(ol.graph(ops.sin(x)), ops.call(ol.graph(ops.sin(x)), ops.abs(x))),
    "odd outputs": lambda x: [y := ops.relu(x), x, y, ol.constant([0.5, 3])],
}


@pytest.mark.parametrize("name", BUILT)
def test_built_graphs_are_written(name):
    graph = ol.graph(BUILT[name](ol.input("x", (1, 6, 8, 4))))
    check_written(graph)
    assert ol.compare(ol.partition(graph, "onnxruntime")).passed


@pytest.mark.parametrize("name", ["resnet8_float32.tflite", "blazeface_float16.tflite"])
def test_float_tflite_models_are_written(name):
    check_written(ol.load(corpus(name)))


def test_a_quantized_tflite_model_is_refused():
    with pytest.raises(ol.Error, match=r"CONV_2D.*quantized"):
        write(ol.load(corpus("kws_int8.tflite")))


@pytest.mark.parametrize("name", ["mnist.onnx", "ultraface_rfb_320.onnx", "shufflenet_v2_qlinear.onnx"])
def test_a_model_is_saved_as_it_was_read(tmp_path, name):
    graph = ol.load(corpus(name))
    ol.save(graph, tmp_path / "copy.onnx")
    onnx.checker.check_model(tmp_path / "copy.onnx", full_check=True)
    copy = ol.load(tmp_path / "copy.onnx")
    assert ol.structural_equal(graph, copy)
    assert [(n.label, n.name, n.output.name) for n in copy.nodes] == [
        (n.label, n.name, n.output.name) for n in graph.nodes
    ]


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_parts_of_quantized_models_keep_their_integer_weights(tmp_path, form):
    graph = ol.load(quantized(classifier(), tmp_path, form))
    part = graph.part(next(unit.nodes for unit in base_units(graph) if "MatMul" in unit.view.label))
    stored = onnx.load_from_string(check_written(part)).graph.initializer
    assert [x.data_type for x in stored if x.dims == [16, 12]] in (
        [onnx.TensorProto.INT8],
        [onnx.TensorProto.UINT8],
    )


def test_a_graph_that_we_quantized_is_saved_with_integer_weights():
    graph = ol.quantize(ol.load(ol.examples.model("onnx")), ol.examples.dataset(8))
    copy = ol.load(write(graph))
    assert {unit.weights.dtype for unit in base_units(copy) if unit.op == "conv2d"} == {"int8"}
    assert ol.compare(ol.partition(copy, "onnxruntime")).passed


def test_the_newest_opset_is_written_as_one_that_runs():
    body = "q = QuantizeLinear(x, s) r = DequantizeLinear(q, s) g = Gemm(r, w) y = Hardmax(g)"
    text = f"g (float[2,3] x) => (float[2,4] y) {{ {body} }}"
    graph = ol.load(model_bytes(text, onnx.defs.onnx_opset_version(), s=np.float32(0.01), w=floats(3, 4)))
    assert ol.structural_equal(ol.load(check_written(graph)), graph)


def test_operators_of_an_old_file_and_new_ones_share_a_file():
    text = "g (float[2,3,4] x) => (float[] y) { s = Softmax(x) e = Selu(s) y = ReduceMean<axes=[1]>(e) }"
    old = ol.load(model_bytes(text, 11))
    check_written(ol.graph(ops.gelu(old.outputs[0])))


def test_subgraphs_follow_renamed_tensors():
    branches = (
        "then_branch = a () => (float[2] p) { p = Neg(x) }, else_branch = b () => (float[2] q) { q = Abs(x) }"
    )
    choice = ol.load(model_bytes(f"g (bool c, float[2] x) => (float[2] y) {{ y = If(c) <{branches}> }}"))
    check_written(ol.graph(ops.call(choice, ol.input("p", (), "bool"), ops.sin(ol.input("q", (2,))))))


def test_odd_and_equal_names_stay_apart():
    names = ["input.1", "input1", "x:0", 'a,"b"\n<b>', "вход", "x:0", ""]
    graph = ol.graph(ops.concatenate([ol.input(name, (1,)) for name in names]))
    assert [x.name for x in ol.load(check_written(graph)).inputs][:5] == names[:5]
