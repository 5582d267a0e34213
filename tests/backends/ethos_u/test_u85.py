"""What Ethos-U85 adds, against our reference, LiteRT and TFLite Micro."""

from functools import partial

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab.backends.ethos_u.configurations import ACCELERATORS, is_u85
from offloadlab.backends.ethos_u.reasons import violations
from offloadlab.backends.ethos_u.simulator.operations import Convolution
from offloadlab.backends.ethos_u.simulator.payload import read_payload
from offloadlab.tools.conformance import models
from offloadlab.tools.conformance.models import rare_layers as u85
from tests.support.needs import corpus, published_sample
from tests.support.oracles import litert_outputs, micro_outputs, random_inputs
from tests.support.vela_command import assert_exact_but_for_sums, has_known_fault, measured_alone, run_vela
from tests.support.vela_faults import chain

U85S = [name for name in ACCELERATORS if is_u85(name)]
TARGET = "ethos-u85-256"
targets = st.builds(
    ol.target,
    st.sampled_from(U85S),
    optimise=st.sampled_from(["Performance", "Size"]),
    memory_mode=st.sampled_from([None, "Shared_Sram"]),
)
seeds = st.integers(0, 10**6)


def plan_of(*layers, target=TARGET, **model):
    return ol.partition(ol.load(chain(*layers, **model)), target)


def operations(plan):
    return [op for region in plan.regions for op in read_payload(region.artifact.payload).operations()]


@pytest.mark.parametrize(
    ("name", "sample", "accelerator", "shared"),
    [
        ("mobilenet_v2_224_int8", "macaw", "ethos-u85-1024", 0),
        ("yolo_face_int8", "face", "ethos-u85-128", 4),
        *(("ds_cnn_small_int16x8", "vector0", accelerator, 0) for accelerator in U85S),
    ],
)
def test_the_corpus_is_exact_at_every_operator(name, sample, accelerator, shared):
    plan = ol.partition(ol.load(corpus(f"{name}.tflite")), accelerator)
    result = ol.compare(plan, published_sample(name, sample))
    assert (result.verdict, len(measured_alone(result))) == ("exact", len(plan.graph.nodes) - shared)


@pytest.mark.parametrize("layer", [*u85.LAYERS, *u85.LAST_LAYERS, models.reverse], ids=lambda f: f.__name__)
@settings(max_examples=settings().max_examples // 6)
@given(seed=seeds, target=targets)
def test_the_operators_that_it_adds_are_exact_and_equal_litert(layer, seed, target):
    graph = ol.load(models.random_model(seed, [layer]))
    assume(not has_known_fault(graph, target.name))
    result = ol.compare(ol.partition(graph, target))
    assert_exact_but_for_sums(result)
    # LiteRT rounds a dense layer once.
    if not any(node.op == "dense" for node in graph.nodes):
        expected = litert_outputs(graph.origin.data, result.example.inputs)
        np.testing.assert_array_equal(result.example.actual[0], expected[0])


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@settings(max_examples=settings().max_examples // 3)
@given(seed=seeds, target=targets)
def test_products_and_every_weight_format_equal_tflite_micro(dtype, seed, target):
    graph = ol.load(models.random_model(seed, [u85.product, u85.deep, u85.long_strides], dtype=dtype))
    assume(not has_known_fault(graph, target.name))
    inputs = random_inputs(graph)
    (found,) = ol.run(ol.partition(graph, target), inputs)
    np.testing.assert_array_equal(found, micro_outputs(graph.origin.data, inputs)[0])


@given(seed=seeds, target=targets)
def test_chains_of_all_operators_are_exact_at_every_tap(seed, target):
    graph = ol.load(models.random_model(seed, models.LAYERS + u85.LAYERS, depth=3))
    assume(not has_known_fault(graph, target.name))
    assert_exact_but_for_sums(ol.compare(ol.partition(graph, target)))


@pytest.mark.parametrize("accelerator", ["ethos-u85-256", "ethos-u85-2048"])
def test_fast_and_sparse_weights_are_decoded(accelerator):
    formats = set()
    for weights in models.WEIGHTS[:3]:
        net = models.Net()
        net.weights, net.activation = weights, lambda: 0
        graph = ol.load(net.finish(models.dense(net, net.input((1, 1, 1, 512)), 256)))
        plan = ol.partition(graph, ol.target(accelerator, memory_mode="Sram_Only"))
        assert ol.compare(plan).verdict == "exact"
        formats |= {
            (op.layout.fast, op.layout.sparse) for op in operations(plan) if isinstance(op, Convolution)
        }
    assert any(fast for fast, _ in formats) and any(sparse for _, sparse in formats)


def test_a_maximum_with_a_long_stride_continues_in_the_accumulators():
    plan = plan_of(
        partial(models.pool, name="MAX_POOL_2D", kernel=(3, 3), strides=(4, 5), padding=models.SAME)
    )
    assert any(op.name == "MAX_POOL" and op.start for op in operations(plan))
    assert ol.compare(plan).verdict == "exact"


def test_a_table_takes_the_low_bits_of_a_narrowing_cast():
    plan = plan_of(partial(u85.cast, dtype="uint8"), partial(models.unary, name="LOGISTIC"))
    assert ol.compare(plan).verdict == "exact"


def test_chained_operators_are_tapped_one_by_one():
    def add(net, x):
        return net.op("ADD", [x, net.input(x.shape)], net.tensor(x.shape), "Add")

    plan = plan_of(partial(models.conv, strides=(1, 1), padding=models.SAME, channels=16), add, add)
    assert [line.writes.split(maxsplit=1)[1][:5] for line in plan.regions[0].artifact.lines][-3:-1] == [
        "chain"
    ] * 2
    result = ol.compare(plan)
    assert (result.verdict, len(measured_alone(result))) == ("exact", 3)


def test_booleans_inside_a_region_are_tapped():
    result = ol.compare(plan_of(lambda net, x: u85.select(net, x, u85.logical(net, x))))
    assert (result.verdict, len(measured_alone(result))) == ("exact", len(result.operators))


def test_an_attention_block_runs_as_products():
    plan = plan_of(u85.attention, shape=(1, 2, 12, 16))
    assert sum(line.operation == "MATMUL" for line in plan.regions[0].artifact.lines) == 4
    assert ol.compare(plan).verdict == "exact"


@pytest.mark.parametrize("arguments", [[], ["--memory-mode=Shared_Sram", "--optimise=Size"]])
def test_a_compiled_file_is_recognised_and_checked(arguments, tmp_path):
    source = corpus("resnet8_int8.tflite")
    file = run_vela(source, tmp_path, *arguments, accelerator="ethos-u85-512")
    result = ol.compare(ol.partition(ol.load(source), ol.target("ethos-u85-512", compiled=file)))
    assert (result.verdict, len(measured_alone(result))) == ("exact", 16)
    assert "It is byte-identical" in result.answer


def test_a_file_compiled_with_unusual_options_is_still_checked(tmp_path):
    source = tmp_path / "model.tflite"
    source.write_bytes(chain(models.conv, models.pool))
    file = run_vela(source, tmp_path, "--cop-format=COP2", "--ignore-ops=CONV_2D", accelerator=TARGET)
    result = ol.compare(ol.partition(ol.load(source), ol.target(TARGET, compiled=file)))
    assert result.verdict == "exact" and "not byte-identical" in result.answer


def any_resize(net, x):
    sizes = net.random.choice([net.pair(1, 20), [2 * size for size in x.shape[1:3]], None])
    return models.resize(net, x, sizes=sizes)


def any_gather(net, x):
    axis = net.random.randint(0, 2)
    y = net.like(x, (*x.shape[:axis], 2, *x.shape[axis + 1 :]))
    return net.op("GATHER", [x, net.integers([0, 0])], y, "Gather", axis=axis)


@given(seed=seeds)
def test_its_rules_fire_on_just_what_vela_refuses(seed):
    layers = [any_resize, any_gather, u85.long_strides, u85.comparison, u85.cast]
    for row in ol.partition(ol.load(models.random_model(seed, layers)), TARGET).operators:
        assert (row.placement == "host") == bool(list(violations(row.node, TARGET))), row.reasons


def test_a_refusal_states_the_limits_of_the_u85_and_not_those_of_the_u55():
    def reasons(result):
        return [str(why) for why in ol.partition(ol.graph(result), TARGET).operators[-1].reasons]

    x = ol.input("x", (1, 6, 6, 4), "int8", scale=0.1)
    (tripled,) = reasons(ol.ops.resize(x, (18, 18), "bilinear"))
    assert tripled.startswith("factor=3×3, factor must be 1, 2, 4 or a higher power of two")
    (widened,) = reasons(ol.ops.cast(ol.ops.dequantize(x), "int64"))
    assert widened.startswith("dtype=float32, dtype must be int8, uint8, int16, int32, int64 or bool")


def test_a_gather_and_its_neighbours_each_have_an_error_and_commands_of_their_own():
    x = ol.input("x", (6, 4, 8), "int8", scale=0.1)
    plan = ol.partition(ol.graph(ol.ops.tanh(ol.ops.gather(ol.ops.abs(x), [0, 2, 5], 0))), TARGET)
    result = ol.compare(plan)
    assert (result.verdict, len(measured_alone(result))) == ("exact", 3)
    assert "operator 1 (gather)" in [line.operator for line in plan.regions[0].artifact.lines]
