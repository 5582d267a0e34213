"""Vela judges the user's own file: its dynamic axes, and the operators that Vela fails on."""

import re
from collections import Counter

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given, settings
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab.backends.ethos_u import failures
from offloadlab.backends.ethos_u.source_file import SourceFile
from offloadlab.backends.ethos_u.supplied.without_source import plan_of
from offloadlab.backends.ethos_u.vela import worker
from offloadlab.backends.ethos_u.vela import worker as vela_worker
from offloadlab.formats.tflite import editing
from offloadlab.formats.tflite.schema_values import operator_name
from offloadlab.tools.conformance import models
from tests.support.needs import corpus
from tests.support.oracles import litert_outputs, random_inputs
from tests.support.tflite_files import pack, unpack
from tests.support.vela_command import run_vela

TARGET = "ethos-u55-128"
IMAGE = (1, 8, 8, 4)


def vela_main(data):
    """Vela's command line on those bytes, in a process that is kept."""
    return worker.compile_model(data, [f"--accelerator-config={TARGET}"], None, {})


def operator_names(data):
    model = unpack(data)
    return [operator_name(model.operatorCodes[op.opcodeIndex]) for op in model.subgraphs[0].operators]


def conv(net, x):
    return models.conv(net, x, (3, 3), (1, 1), models.SAME, (1, 1))


def with_dynamic_axes(data, axes, first=0):
    """Marks those axes of every computed tensor from index `first` on."""
    model = unpack(data)
    for tensor in model.subgraphs[0].tensors[first:]:
        if not tensor.buffer:
            tensor.shapeSignature = [-1 if axis in axes else size for axis, size in enumerate(tensor.shape)]
    return pack(model)


def without_biases(data):
    model = unpack(data)
    for operator, name in zip(model.subgraphs[0].operators, operator_names(data), strict=True):
        if name in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
            operator.inputs = [*operator.inputs[:2], -1]
    return pack(model)


@settings(max_examples=settings().max_examples * 2)
@given(
    seed=st.integers(0, 10**6),
    dtype=st.sampled_from(["int8", "int8", "uint8", "int16"]),
    axes=st.sampled_from([(), (0,), (1, 2), (0, 1), (3,)]),
    first=st.sampled_from([0, 0, 4, 8]),
    has_biases=st.booleans(),
)
def test_the_placement_is_that_of_vela_s_command_line(seed, dtype, axes, first, has_biases):
    data = with_dynamic_axes(models.random_model(seed, depth=4, dtype=dtype), axes, first)
    data = data if has_biases else without_biases(data)
    try:
        theirs = vela_main(data)
        ol.load(theirs.model)
    except ol.Error:
        assert "Vela cannot compile this model" in said_about(data)
        return
    plan, names = ol.partition(ol.load(data), TARGET), Counter(operator_names(theirs.model))
    assert len(plan.regions) == names.pop("ethos-u", 0)
    kept = [row for row in plan.host_rows if row.reasons[0].rule != "removed"]
    assert Counter(row.op for row in kept) == names
    if plan.regions:
        assert plan.cost.npu_cycles == int(float(theirs.summary["cycles_total"]))
        assert plan.cost.sram_bytes == 1024 * float(theirs.summary["sram_memory_used"])


def said_about(data, **how):
    try:
        return ol.compare(ol.partition(ol.load(data), TARGET, **how)).answer
    except ol.Error as error:
        return str(error)


@pytest.mark.parametrize("name", ["kws_int8", "okay_nabu_streaming", "dtln_lstm_int8", "blazeface_float16"])
def test_vela_s_copy_differs_in_names_alone(name):
    data = corpus(f"{name}.tflite").read_bytes()
    ours, theirs = unpack(SourceFile.of(ol.load(data)).data), unpack(data)
    for model in (ours, theirs):
        for tensor in (tensor for subgraph in model.subgraphs for tensor in subgraph.tensors):
            tensor.name = None
        for buffer in model.buffers:
            buffer.data = buffer.data if buffer.data is not None and len(buffer.data) else None
    assert pack(ours) == pack(theirs)


def test_a_dynamic_height_offloads_nothing_until_the_model_is_bound_and_saved(tmp_path):
    net, path = models.Net(), tmp_path / "model.tflite"
    path.write_bytes(with_dynamic_axes(net.finish(conv(net, conv(net, net.input(IMAGE)))), (1, 2)))
    result = ol.compare(ol.partition(ol.load(path), TARGET))
    assert result.verdict == "not-offloaded"
    assert set(operator_names(run_vela(path, tmp_path).read_bytes())) == {"CONV_2D"}
    assert all(
        re.search("Dynamic .* shapes=.* ol.save", str(row.reasons[0])) for row in result.plan.operators
    )
    assert "shapes={'tensor0': (1, 8, 8, 4)}" in result.answer

    for shape in (IMAGE, (1, 12, 6, 4)):
        bound = ol.load(path, shapes={"tensor0": shape})
        assert "not for model.tflite itself" in ol.compare(ol.partition(bound, TARGET)).answer
        ol.save(bound, copy := tmp_path / "static.tflite")
        assert operator_names(vela_main(copy.read_bytes()).model) == ["ethos-u"]
        result = ol.compare(ol.partition(ol.load(copy), TARGET))
        assert result.verdict == "exact" and "ol.save" not in result.answer


def test_a_dynamic_batch_above_one_is_not_passed_until_it_is_bound():
    net = models.Net()
    data = with_dynamic_axes(net.finish(conv(net, net.input((3, 8, 8, 4)))), (0,))
    result = ol.compare(ol.partition(ol.load(data), TARGET))
    assert not result.passed and "compiles such a batch as 1" in result.answer
    assert (
        ol.compare(ol.partition(ol.load(data, shapes={"tensor0": (3, 8, 8, 4)}), TARGET)).verdict == "exact"
    )


def test_a_constant_output_is_named_since_vela_empties_it():
    net = models.Net()
    data = net.finish(conv(net, net.input(IMAGE)), net.constant((4,)))
    with pytest.raises(ol.Error, match="has no data"):
        ol.load(vela_main(data).model)
    assert "on a board 'tensor4' would hold whatever is in memory" in said_about(data)


def comparison(net, x):
    y = conv(net, x)
    return net.op("LESS", [y, net.constant(())], net.tensor(y.shape, 0, dtype="bool")), conv(net, y)


def bool_input(net, x):
    y = conv(net, x)
    mask = net.input(y.shape, scale=0, dtype="bool")
    return [conv(net, net.op("SELECT_V2", [mask, y, y], net.like(y)))]


def float_lstm(net, x):
    y = models.reshape(net, conv(net, x), None)
    real = net.op("DEQUANTIZE", [net.input((1, 3, 4))], net.tensor((1, 3, 4), dtype="float32"))
    sketch, out = net.sketch, net.tensor((1, 3, 5), dtype="float32")
    weights, recurrent, biases = (
        [sketch.constant(net.numbers.normal(size=shape), "float32") for _ in range(4)]
        for shape in ((5, 4), (5, 5), (5,))
    )
    state = [sketch.tensor((1, 5), isVariable=True) for _ in range(2)]
    inputs = [real.index, *weights, *recurrent, -1, -1, -1, *biases, -1, -1, *state, -1, -1, -1, -1]
    options = {"fusedActivationFunction": schema.ActivationFunctionType.TANH}
    sketch.operator(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [out.index], "UnidirectionalSequenceLSTM", **options
    )
    return y, out


def four_bit_weights(net, x):
    y = conv(net, conv(net, conv(net, x)))
    weights = net.graph.tensors[net.graph.operators[1].inputs[1]]
    weights.type = schema.TensorType.INT4
    weights.buffer = net.sketch.buffer(net.numbers.bytes((np.prod(weights.shape) + 1) // 2))
    return [y]


def nearest_then_pad(net, x):
    y = net.like(x, (1, 15, 15, 4))
    net.op(
        "RESIZE_NEAREST_NEIGHBOR", [x, net.integers([15, 15])], y, "ResizeNearestNeighbor", alignCorners=True
    )
    padded = net.op("PAD", [y, net.integers([[0, 0], [1, 1], [1, 1], [0, 0]])], net.like(y, (1, 17, 17, 4)))
    return padded, conv(net, x)


FAILING = {
    "comparison": (comparison, r"operator 1 \(LESS\)\. .*once its bool inputs and outputs are int8"),
    "bool input": (bool_input, r"operator 1 \(SELECT_V2\)\. .*once its bool inputs and outputs are int8"),
    "float LSTM": (float_lstm, r"operator 3 \(UNIDIRECTIONAL_SEQUENCE_LSTM\)\. .*'tensor\d+'.*legacy-core"),
    "int4": (four_bit_weights, r"operator 1 \(CONV_2D\)\. .*SIGFPE.*stored as int8"),
    "pair": (nearest_then_pad, r"operator 1 \(PAD\)\. .*--ignore-ops=PAD"),
}


def failing(name):
    net = models.Net()
    return net.finish(*FAILING[name][0](net, net.input(IMAGE)))


@pytest.mark.parametrize("name", FAILING)
def test_vela_s_failure_is_traced_to_its_operator_and_the_rest_is_checked(name):
    data = failing(name)
    said = said_about(data)
    assert re.search(f"Vela cannot compile this model for {TARGET}: it fails on {FAILING[name][1]}", said)
    index = int(re.search(r"fails on operator (\d+)", said)[1])

    unpinned = ol.compare(ol.partition(ol.load(data), TARGET), allow_unchecked=True)
    assert unpinned.verdict == "unchecked" and unpinned.coverage.compared
    assert unpinned.answer.split("\n")[1].startswith("Vela cannot compile this model")

    plan = ol.partition(ol.load(data), TARGET, host=[index])
    result = ol.compare(plan)
    assert result.passed and "Vela cannot compile" in result.answer
    assert plan.cost.npu_cycles == sum(plan.cost.cycles.values()) > 0 and index not in plan.cost.cycles
    assert ol.compare(ol.inject(plan, plan.regions[0].nodes[0].index, lambda y: y // 2)).verdict == "mismatch"


@pytest.mark.parametrize(
    ("name", "change"), [("comparison", editing.with_int8_ends), ("int4", editing.with_unpacked_constants)]
)
def test_the_changes_that_are_advised_keep_the_results(name, change):
    data = failing(name)
    inputs = random_inputs(ol.load(data))
    for found, expected in zip(
        litert_outputs(change(data), inputs), litert_outputs(data, inputs), strict=True
    ):
        np.testing.assert_array_equal(found, expected)
    assert ol.compare(ol.partition(ol.load(change(data)), TARGET)).passed


def test_what_the_legacy_core_makes_of_such_a_file_can_be_checked(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(failing("float LSTM"))
    target = ol.target(TARGET, compiled=run_vela(path, tmp_path, "--debug-force-legacy-core"))
    result = ol.compare(ol.partition(ol.load(path), target))
    assert result.passed and "is executed" not in result.answer


def test_an_operator_of_another_subgraph_is_named_with_it():
    net = models.Net()
    y = conv(net, net.input(IMAGE))
    sketch = net.sketch
    sketch.start_subgraph()
    operands = [sketch.input((1, 4)), sketch.constant(1)]
    sketch.operator("ARG_MAX", operands, [sketch.output((1,), "int32", name="best")], "ArgMax", outputType=2)
    assert re.search(r"operator 0 \(ARG_MAX\) of subgraph 1\. .*'best'", said_about(net.finish(y)))


def test_the_search_finds_just_the_culprits_or_says_that_it_stopped():
    places = [editing.Place(0, index, "AB"[index % 2], (), False, False) for index in range(400)]
    for faulty, is_settled in ((places[7:200:50], True), (places[1::2], False)):
        found = failures._culprits(places, lambda hidden, faulty=faulty: set(faulty) <= set(hidden))
        assert found == (faulty, is_settled)


@pytest.mark.parametrize("accelerator", [TARGET, "ethos-u65-256"])
def test_a_compiled_model_alone_has_the_regions_and_memory_of_its_source(accelerator):
    net = models.Net()
    data = net.finish(conv(net, models.on_host(net, conv(net, net.input(IMAGE)))))
    model = ol.load(worker.compile_model(data, [f"--accelerator-config={accelerator}"], None, {}).model)
    alone, sourced = plan_of(model, ol.target(accelerator)), ol.partition(ol.load(data), accelerator)
    assert len(alone.regions) == len(sourced.regions) == 2
    assert [row.op for row in alone.host_rows] == [row.op for row in sourced.host_rows]
    assert (alone.cost.sram_bytes, alone.cost.flash_bytes) == (
        sourced.cost.sram_bytes,
        sourced.cost.flash_bytes,
    )
    assert ol.compare(alone).verdict == "unchecked"
    inputs = random_inputs(model)
    np.testing.assert_array_equal(ol.run(alone, inputs), ol.run(sourced, inputs))


def test_a_model_from_an_old_vela_shows_its_49_regions():
    plan = plan_of(ol.load(corpus("kwt_vela.tflite")), ol.target(TARGET))
    assert (len(plan.regions), {row.op for row in plan.host_rows}) == (49, {"FULLY_CONNECTED", "MUL"})
    assert (plan.cost.sram_bytes, plan.cost.npu_cycles) == (114_048, None)


def test_when_vela_overruns_its_own_cache_the_remedy_is_a_size_and_no_operator_is_blamed(monkeypatch):
    """A stand-in gives Vela's words for ResNet-18 on this NPU, since no small model makes it overrun."""
    real = worker.compile_model

    def overrunning(content, flags, *rest):
        if b"placeholder" in content or "--arena-cache-size=353280" in flags:
            return real(content, flags, *rest)
        raise ol.WorkerError("Vela failed: Failed to allocate tensors. Memory used 397664, limit 393216")

    monkeypatch.setattr(worker, "compile_model", overrunning)
    graph = ol.load(ol.examples.model())
    (alert,) = ol.partition(graph, ol.target("ethos-u85-256", optimise="Performance")).alerts
    assert "It compiles with the option arena_cache_size=353280. No operator is at fault" in alert


def test_a_hang_of_vela_is_not_tried_again_operator_by_operator(monkeypatch):
    calls = []

    def compile_impatiently(*arguments):
        calls.append(arguments)
        with monkeypatch.context() as patch:
            patch.setenv("OFFLOADLAB_WORKER_TIMEOUT", "0.0001")
            return compile_model(*arguments)

    compile_model = vela_worker.compile_model
    vela_worker.version()
    monkeypatch.setattr(vela_worker, "compile_model", compile_impatiently)
    with pytest.raises(ol.TargetError, match="gave no answer"):
        ol.partition(ol.load(models.random_model(987, [models.conv], depth=4)), "ethos-u55-128")
    assert len(calls) == 1
