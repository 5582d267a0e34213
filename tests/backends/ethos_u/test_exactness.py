"""Vela's streams, executed, against our reference and against TFLite Micro itself."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab import ops
from offloadlab.backends.ethos_u.configurations import ACCELERATORS
from offloadlab.backends.ethos_u.simulator.payload import read_payload
from offloadlab.formats import TFLITE
from offloadlab.ops.arithmetic import short_multiplier
from offloadlab.ops.kernel_steps import stored_bounds
from offloadlab.tools.conformance import models
from tests.support.needs import corpus, published_sample
from tests.support.oracles import litert_outputs, micro_outputs, random_inputs
from tests.support.vela_command import assert_exact_but_for_sums, has_known_fault, measured_alone

TINY = ["kws_int8", "vww_int8", "resnet8_int8", "anomaly_int8"]
targets = st.builds(
    ol.target,
    st.sampled_from(ACCELERATORS),
    optimise=st.sampled_from(["Performance", "Size"]),
    memory_mode=st.sampled_from([None, "Shared_Sram"]),
)


def errors(result):
    """By the last operator of each group that shares an error."""
    return {
        row.probe.nodes[-1].index: row.local.largest
        for row in result.operators
        if row.local and row.local.largest
    }


@pytest.mark.parametrize("accelerator", ACCELERATORS)
@pytest.mark.parametrize("name", TINY)
def test_mlperf_tiny_is_exact_on_every_configuration(name, accelerator):
    graph = ol.load(corpus(f"{name}.tflite"))
    inputs = random_inputs(graph, seed=ACCELERATORS.index(accelerator))
    expected = micro_outputs(graph.origin.data, inputs)
    for optimise in ("Performance", "Size"):
        result = ol.compare(ol.partition(graph, ol.target(accelerator, optimise=optimise)), inputs)
        assert (result.verdict, result.arithmetic) == ("exact", "tflite-micro")
        assert len(measured_alone(result)) == len(graph.nodes)
        np.testing.assert_array_equal(result.example.actual[0], expected[0])


@pytest.mark.parametrize(
    ("name", "sample", "regions", "on_host"),
    [
        ("mobilenet_v2_224_int8", "macaw", 1, 0),
        ("yolo_face_int8", "face", 1, 0),
        ("movenet_lightning_int8", "face", 13, 29),
    ],
)
def test_larger_int8_models_are_exact(name, sample, regions, on_host):
    plan = ol.partition(ol.load(corpus(f"{name}.tflite")), "ethos-u55-128")
    result = ol.compare(plan, published_sample(name, sample))
    assert result.verdict == "exact"
    assert (len(plan.regions), sum(row.placement == "host" for row in plan.operators)) == (regions, on_host)
    assert len(measured_alone(result)) >= len(plan.home) - 4


def test_rolling_buffers_are_executed_and_traced():
    graph = ol.load(corpus("yolo_face_int8.tflite"))
    plan = ol.partition(graph, ol.target("ethos-u65-512", optimise="Size", memory_mode="Shared_Sram"))
    assert "wraps around" in str(plan.regions[0].artifact)
    result = ol.compare(plan)
    assert result.verdict == "exact"
    assert len(measured_alone(result)) >= len(plan.home) - 4


def test_the_int16x8_model_gives_its_published_output():
    plan = ol.partition(ol.load(corpus("ds_cnn_small_int16x8.tflite")), "ethos-u55-128")
    result = ol.compare(plan, np.load(corpus("samples/ds_cnn_small_int16x8/vector0.input.npy")))
    assert result.verdict == "exact"
    published = np.load(corpus("samples/ds_cnn_small_int16x8/vector0.published_output.npy"))
    np.testing.assert_array_equal(result.example.actual[0].ravel(), published.ravel())


def test_the_uint8_model_differs_only_where_vela_multiplies_scales_in_float32():
    graph = ol.load(corpus("deeplabv3_dm05_uint8.tflite"))
    result = ol.compare(ol.partition(graph, "ethos-u55-128"), random_inputs(graph))
    assert (result.verdict, errors(result)) == ("rounding", {32: 1})

    # Rounding that layer's sums with the multiplier from a float32 product gives just what the stream does.
    layer = graph.by_index[32]
    plan = ol.partition(graph.part([layer]), "ethos-u55-128")
    x = random_inputs(plan.graph)
    sums = ol.ops.accumulator(layer)(x[0], layer.input(1).data, layer.input(2).data)
    in_float32 = float(np.float32(layer.input(0).quant.scale) * np.float32(layer.input(1).quant.scale))
    fraction, exponent = np.frexp(in_float32 / layer.output.quant.scale)
    high = (sums * round(fraction * 2**31) + 2**30) >> 31
    expected = np.clip((high + (1 << -exponent - 1)) >> -exponent, 0, 255)
    np.testing.assert_array_equal(ol.run(plan, x)[0], expected)


OFFLOADED = [
    layer for layer in (*models.LAYERS, models.arg_max) if layer not in (models.on_host, models.reverse)
]


@pytest.mark.parametrize("layer", OFFLOADED, ids=lambda layer: layer.__name__)
@settings(max_examples=settings().max_examples // 2)
@given(seed=st.integers(0, 10**6), target=targets)
def test_single_int8_operators_are_exact(layer, seed, target):
    graph = ol.load(models.random_model(seed, [layer]))
    assume(not has_known_fault(graph, target.name))
    assert_exact_but_for_sums(ol.compare(ol.partition(graph, target)))


def test_a_reversal_stays_on_the_host():
    plan = ol.partition(ol.load(models.random_model(0, [models.reverse])), "ethos-u55-128")
    assert [(row.op, row.placement) for row in plan.operators] == [("REVERSE_V2", "host")]


@pytest.mark.parametrize("name", models.UNARY)
def test_each_activation_is_exact(name):
    for seed in range(3):
        data = models.random_model(seed, [lambda net, x: models.unary(net, x, name)])
        assert ol.compare(ol.partition(ol.load(data), "ethos-u55-64")).verdict == "exact"


@pytest.mark.parametrize("layer", [models.conv, models.depthwise, models.dense, models.pool, models.softmax])
def test_single_operators_match_tflite_micro(layer):
    for seed in range(6):
        graph = ol.load(models.random_model(seed, [layer]))
        inputs = random_inputs(graph)
        (found,) = ol.run(ol.partition(graph, ACCELERATORS[seed]), inputs)
        np.testing.assert_array_equal(found, micro_outputs(graph.origin.data, inputs)[0])


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
@given(seed=st.integers(0, 10**6), target=targets)
def test_other_dtypes_are_within_a_step(dtype, seed, target):
    layers = [models.conv, models.dense, models.pool, models.softmax, models.reshape, models.concatenate]
    assert ol.compare(ol.partition(ol.load(models.random_model(seed, layers, 3, dtype)), target)).passed


@settings(max_examples=settings().max_examples * 4)
@given(seed=st.integers(0, 10**6), target=targets)
def test_chains_of_operators_are_exact_at_every_tap(seed, target):
    graph = ol.load(models.random_model(seed, depth=5))
    assume(not has_known_fault(graph, target.name))
    plan = ol.partition(graph, target)
    result = ol.compare(plan)
    assert_exact_but_for_sums(result)
    assert sum(plan.cost.cycles.values()) == (plan.cost.npu_cycles or 0)


def test_on_a_coarse_logistic_it_is_tflite_micro_that_errs():
    net = models.Net()
    data = net.finish(models.unary(net, net.input((1, 3), scale=9, zero_point=0), "LOGISTIC"))
    x = [np.array([[-1, 0, 1]], np.int8)]
    plan = ol.partition(ol.load(data), "ethos-u55-128")
    assert micro_outputs(data, x)[0].tolist() == [[-128, -128, 127]]
    assert ol.run(plan, x)[0].tolist() == litert_outputs(data, x)[0].tolist() == [[-128, 0, 127]]
    assert [ol.compare(plan, x, arithmetic=name).verdict for name in (None, "litert")] == [
        "mismatch",
        "exact",
    ]


def test_int16_dense_differs_only_where_vela_multiplies_scales_in_float32():
    net = models.Net(3000, "int16")
    graph = ol.load(net.finish(models.dense(net, net.input((1, 4, 8, 8)))))
    result = ol.compare(ol.partition(graph, "ethos-u55-128"))
    # The multiplier has 15 bits, so its last one is worth up to two steps of the result.
    assert (result.verdict, set(errors(result).values())) == ("mismatch", {2})
    (x,), layer = result.example.inputs, graph.nodes[0]
    np.testing.assert_array_equal(result.example.expected[0], micro_outputs(graph.origin.data, [x])[0])

    sums = x.reshape(-1, 8).astype(np.int64) @ layer.input(1).data.T + layer.input(2).data
    in_float32 = float(np.float32(layer.input(0).quant.scale) * np.float32(layer.input(1).quant.scale))
    expected = short_multiplier(in_float32 / layer.output.quant.scale)(sums)
    expected = expected.clip(*stored_bounds(layer.attrs["activation"], layer.output.type))
    np.testing.assert_array_equal(result.example.actual[0].ravel(), expected.ravel())


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u85-512"])
def test_an_int8_product_differs_only_where_vela_s_multiplier_is_a_float32(accelerator):
    """The scales are those of a SiLU in a YOLOv8n. Every pair of values is tried."""
    a = ol.input("a", (1, 256, 256, 1), "int8", scale=0.15266944468021393, zero_point=16)
    b = ol.input("b", a.shape, "int8", scale=1 / 256, zero_point=-128)
    y = ops.multiply(a, b, scale=0.06772913783788681, zero_point=-124)
    pairs = np.mgrid[-128:128, -128:128].astype(np.int8).reshape(2, *a.shape)
    plan = ol.partition(ol.graph(y), accelerator)
    (product,) = read_payload(plan.regions[0].artifact.payload).operations()
    exact, stream = a.quant.scale * b.quant.scale / y.quant.scale, product.output.scale
    assert stream.multiplier / 2**stream.shift == float(np.float32(exact)) != exact
    (found,), (expected,) = ol.run(plan, list(pairs)), micro_outputs(TFLITE.write(plan.graph), list(pairs))
    assert np.abs(found.astype(int) - expected)[found != expected].tolist() == [1, 1, 1]


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u85-256"])
def test_a_rescaling_int16_relu_differs_only_where_vela_s_multiplier_is_a_float32(accelerator):
    x = ol.input("x", (1, 256, 256, 1), "int16", scale=2**-12 * 1.25)
    y = ops.relu(x, scale=float(np.float32(0.000283)), zero_point=0)
    every = np.arange(-32768, 32768, dtype=np.int16).reshape(x.shape)
    plan = ol.partition(ol.graph(y), accelerator)
    (copy,) = read_payload(plan.regions[0].artifact.payload).operations()
    exact, stream = x.quant.scale / y.quant.scale, copy.output.scale
    assert stream.multiplier / 2**stream.shift == float(np.float32(exact)) != exact
    (found,), (expected,) = ol.run(plan, every), micro_outputs(TFLITE.write(plan.graph), [every])
    assert np.abs(found.astype(int) - expected).max() == 1 and np.mean(found != expected) < 0.001


def test_int16_softmax_has_litert_s_tables_and_not_tflite_micro_s():
    net = models.Net(0, "int16")
    graph = ol.load(net.finish(models.softmax(net, net.input((1, 50, 50, 8)))))
    result = ol.compare(ol.partition(graph, "ethos-u55-128"))
    assert (result.verdict, errors(result)) == ("rounding", {0: 1})
    data, example = graph.origin.data, result.example
    np.testing.assert_array_equal(example.expected[0], micro_outputs(data, example.inputs)[0])
    np.testing.assert_array_equal(example.actual[0], litert_outputs(data, example.inputs)[0])


@pytest.mark.parametrize(
    "build",
    [
        lambda net: models.conv(net, net.input((3, 6, 6, 4))),
        lambda net: models.conv(net, net.input((1, 32, 32, 3)), (8, 8), (8, 8), models.VALID, (1, 1)),
        lambda net: models.pool(
            net, net.input((1, 40, 40, 3)), "AVERAGE_POOL_2D", (40, 40), (1, 1), models.VALID
        ),
        lambda net: net.op("QUANTIZE", [net.input((1, 70))], net.tensor((1, 70), dtype="int16")),
        lambda net: net.op("MUL", [x := net.input((2, 3, 4, 5, 6)), x], net.tensor(x.shape), "Mul"),
        lambda net: net.op(
            "PACK", [x := net.input((3, 5)), x], net.like(x, (3, 2, 5)), "Pack", axis=1, valuesCount=2
        ),
    ],
    ids=["batch", "patches", "global pool", "widening", "rank 5", "pack"],
)
def test_less_usual_shapes_match_litert(build):
    net = models.Net()
    graph = ol.load(net.finish(build(net)))
    plan, inputs = ol.partition(graph, "ethos-u55-256"), random_inputs(graph)
    assert len(plan.regions) == 1
    np.testing.assert_array_equal(ol.run(plan, inputs)[0], litert_outputs(graph.origin.data, inputs)[0])
