import numpy as np
import pytest

import offloadlab as ol
from offloadlab.ir import Graph
from offloadlab.units import base_units, fuse_graph
from tests.support.onnx_models import classifier, floats, model_bytes, quantized

SCALES = {"s": np.float32(0.05), "t": np.float32(0.11), "z": np.uint8(120), "u": np.uint8(7)}
STORED = np.random.default_rng(0).integers(0, 256, (1, 2, 4, 4), np.uint8)


def loaded(body, results="uint8[] y", **constants):
    text = f"g (uint8[1,2,4,4] x) => ({results}) {{ f = DequantizeLinear(x, s, z) {body} }}"
    return ol.load(model_bytes(text, **SCALES, **constants))


def spelled(graph):
    return [[node.label for node in unit.nodes] for unit in base_units(graph)]


def steps_apart(graph, inputs):
    """Between the source nodes and the fused views."""
    pairs = zip(ol.run(graph, inputs), ol.run(fuse_graph(graph), inputs, fallback=False), strict=True)
    return max(np.abs(a.astype(int) - b).max() for a, b in pairs)


def test_a_group_is_one_quantized_convolution():
    graph = loaded(
        "w = DequantizeLinear<axis=0>(q, scales) c = Conv(f, w, b) r = Relu(c) y = QuantizeLinear(r, t, u)",
        q=np.arange(-3, 3, dtype=np.int8).reshape(3, 2, 1, 1) * 20,
        scales=np.float32([0.01, 0.02, 0.03]),
        b=np.float32([1, -1, 2]),
    )
    (unit,) = base_units(graph)
    assert spelled(graph) == [["DequantizeLinear", "Conv", "Relu", "QuantizeLinear"]]
    assert (unit.op, unit.attrs["activation"], unit.view.index) == ("conv2d", "relu", 2)
    assert (unit.inputs, unit.outputs) == (graph.inputs, graph.outputs)
    assert (unit.data.quant.zero_point, unit.weights.dtype, unit.weights.quant.axis) == (120, "int8", 0)
    assert unit.bias.data.tolist() == [2000, -1000, 1333]
    assert steps_apart(graph, STORED) <= 1


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("m = MaxPool<kernel_shape=[2,2]>(f) y = QuantizeLinear(m, s, z)", ["max_pool2d"]),
        ("m = MaxPool<kernel_shape=[2,2]>(f) y = QuantizeLinear(m, t, u)", ["max_pool2d", "requantize"]),
        ("m = Flatten(f) y = QuantizeLinear(m, t, u)", ["reshape", "requantize"]),
        ("m = Pad(f, widths, fill) y = QuantizeLinear(m, s, z)", ["pad"]),
        ("m = Clip(f, , fill) y = QuantizeLinear(m, s, z)", ["clip"]),
        ("m = Mul(f, f) y = QuantizeLinear(m, t, u)", ["multiply"]),
        ("m = GlobalAveragePool(f) y = QuantizeLinear(m, t, z)", ["avg_pool2d"]),
        ("m = InstanceNormalization(f, two, two) y = QuantizeLinear(m, s, z)", ["instance_norm"]),
        ("y = QuantizeLinear(f, t, u)", ["requantize"]),
    ],
)
def test_the_view_computes_what_the_group_does(body, ops):
    widths = np.int64([0, 0, 1, 0, 0, 0, 0, 2])
    graph = loaded(body, widths=widths, fill=np.float32(1.5), two=np.float32([1, 2]))
    (unit,) = base_units(graph)
    assert [node.op for node in unit.fused] == ops
    assert steps_apart(graph, STORED) <= 1


def test_a_split_takes_the_quantize_of_each_piece():
    body = "a, b = Split<axis=1, num_outputs=2>(f) y = QuantizeLinear(a, s, z) v = QuantizeLinear(b, s, z)"
    graph = loaded(body, "uint8[] y, uint8[] v")
    assert spelled(graph) == [["DequantizeLinear", "Split", "QuantizeLinear", "QuantizeLinear"]]
    assert steps_apart(graph, STORED) == 0


@pytest.mark.parametrize(
    ("body", "results"),
    [
        ("m = Relu(f) y = QuantizeLinear(m, t, u)", "uint8[] y, float[] m"),
        ("m = Add(f, real) y = QuantizeLinear(m, t, u)", "uint8[] y"),
        (
            "w = DequantizeLinear<axis=0>(q, per_row) m = MatMul(f, w) y = QuantizeLinear(m, t, u)",
            "uint8[] y",
        ),
    ],
    ids=["the float result is needed", "float operand", "scales along the summed axis"],
)
def test_what_has_no_quantized_form_is_no_group(body, results):
    graph = loaded(
        body, results, real=floats(4), q=np.ones((4, 4), np.int8), per_row=np.float32([1, 2, 3, 4])
    )
    assert all(len(nodes) == 1 for nodes in spelled(graph))


SHARED = "a = Sigmoid(f) y = QuantizeLinear(a, s, u) b = Tanh(f) v = QuantizeLinear(b, s, z)"


def test_a_shared_dequantize_is_in_each_group():
    assert spelled(loaded(SHARED, "uint8[] y, uint8[] v")) == [
        ["DequantizeLinear", "Sigmoid", "QuantizeLinear"],
        ["DequantizeLinear", "Tanh", "QuantizeLinear"],
    ]


def test_it_has_a_unit_of_its_own_if_something_else_reads_it():
    graph = loaded(SHARED + " e = Exp(f)", "uint8[] y, uint8[] v, float[] e")
    assert [len(nodes) for nodes in spelled(graph)] == [1, 3, 3, 1]


@pytest.mark.parametrize("target", ["onnxruntime", "ethos-n78"])
@pytest.mark.parametrize("host", [[], [0], [1], [3], [5], [1, 3]])
def test_plans_cope_with_a_shared_dequantize(target, host):
    graph = loaded(SHARED + " e = Exp(f)", "uint8[] y, uint8[] v, float[] e, float[] f")
    plan = ol.partition(graph, target, host=host)
    assert isinstance(plan.main, Graph)
    assert all(plan.operators[index].placement == "host" for index in host)
    for found, wanted in zip(ol.run(plan, STORED), ol.run(graph, STORED), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1 if found.dtype == np.uint8 else 0)
    assert ol.compare(plan, STORED).passed == bool(plan.regions)


@pytest.mark.parametrize("results", ["uint8[] y, uint8[] v", "uint8[] y, uint8[] v, float[] f"])
def test_pinning_one_group_leaves_the_other(results):
    plan = ol.partition(loaded(SHARED, results), "onnxruntime", host=[1])
    assert [row.placement for row in plan.operators[1:]] == ["host", "host", "accelerator", "accelerator"]


def test_a_shared_dequantize_that_the_host_reads_stays_there():
    graph = loaded(SHARED + " e = Exp(f)", "uint8[] y, uint8[] v, float[] e")
    plan = ol.partition(graph, ol.Target("curves", [ol.pattern("sigmoid|tanh")]))
    assert [row.placement for row in plan.operators[1:]] == ["accelerator"] * 4 + ["host"]
    np.testing.assert_array_equal(ol.run(plan, STORED)[2], ol.run(graph, STORED)[2])


@pytest.mark.parametrize("pinned", range(6))
def test_any_user_of_a_shared_dequantize_can_be_pinned(pinned):
    graph = loaded(SHARED + " e = Exp(f)", "uint8[] y, uint8[] v, float[] e")
    plan = ol.partition(graph, "onnxruntime", host=[pinned])
    assert plan.operators[pinned].placement == "host"
    assert ol.compare(plan, STORED).passed


def test_a_fault_is_found_in_its_own_group():
    plan = ol.partition(loaded(SHARED, "uint8[] y, uint8[] v"), "onnxruntime")
    rows = ol.compare(ol.inject(plan, 3, lambda y: y + 5), STORED).to_dict()["operators"]
    assert [row["index"] for row in rows if row["local_error"] > 1] == [3, 4]


@pytest.mark.parametrize("per_channel", [False, True])
def test_qdq_and_qlinear_files_look_alike_to_a_target(tmp_path, per_channel):
    graphs = [
        ol.load(quantized(classifier(), tmp_path, form, False, per_channel)) for form in ("QDQ", "QOperator")
    ]
    views = [
        sorted(
            (unit.op, [x.type.brief for x in unit.view.operands], unit.result.type.brief)
            for unit in base_units(g)
        )
        for g in graphs
    ]
    assert views[0] == views[1]
    taken = [[unit.op for r in ol.partition(g, "ethos-n78").regions for unit in r.units] for g in graphs]
    assert "add" in taken[0]
    assert sorted(taken[0]) == sorted(taken[1])
