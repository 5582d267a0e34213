"""State on the Ethos-U: in variables on the host, and in the arena."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import offloadlab as ol
from offloadlab import ops
from offloadlab.backends.ethos_u.vela.compiler import compiled_file
from offloadlab.formats import tflite
from offloadlab.formats.tflite.packing import pack
from tests.support import streaming
from tests.support.needs import corpus
from tests.support.oracles import micro_outputs
from tests.support.streaming import frames_for, in_sequence, on_litert, on_micro

U55, U65, U85 = "ethos-u55-128", "ethos-u65-256", "ethos-u85-256"
MODELS = {"variables": streaming.ring_buffer(names=("a", "b")), "lstm": streaming.lstm()}


def sequence(graph, count=6):
    return ol.Dataset(frames_for(graph, count), sequence=True)


def vela_file(data, target, folder):
    (path := folder / "model_vela.tflite").write_bytes(compiled_file(data, ol.target(target)._options))
    return path


@pytest.mark.parametrize(
    "name", ["okay_nabu_streaming", "dtln_lstm_int8", "mnist_lstm_int8", "keyword_svdf_int8"]
)
def test_fifty_frames_of_a_real_model_equal_tflite_micro(name):
    path = corpus(f"{name}.tflite")
    plan = ol.partition(ol.load(path), U55)
    frames = frames_for(plan.graph, 50)
    np.testing.assert_array_equal(in_sequence(plan, frames), on_micro(path.read_bytes(), frames))
    assert ol.compare(plan, ol.Dataset(frames, sequence=True, limit=3)).verdict == "exact"


def test_the_svdf_model_equals_tflite_micro_with_biases_that_let_it_respond():
    """Its published biases are scrambled, and so large that it gives one output whatever it hears."""
    model = schema.ModelT.InitFromPackedBuf(corpus("keyword_svdf_int8.tflite").read_bytes())
    for tensor in model.subgraphs[0].tensors:
        buffer = model.buffers[tensor.buffer]
        if tensor.type == schema.TensorType.INT32 and buffer.data is not None:
            buffer.data = np.zeros_like(buffer.data)
    plan = ol.partition(ol.load(data := pack(model)), U55)
    frames = frames_for(plan.graph, 50)
    expected = on_micro(data, frames)
    assert len(np.unique(expected)) > 5
    np.testing.assert_array_equal(in_sequence(plan, frames), expected)
    np.testing.assert_array_equal(in_sequence(plan.graph, frames, arithmetic="tflite-micro"), expected)


@pytest.mark.parametrize("target", [U55, U65, U85])
@pytest.mark.parametrize("name", ["variables", "lstm"])
def test_the_plan_its_file_and_its_regions_all_carry_the_state(name, target, tmp_path):
    data, graph = MODELS[name], ol.load(MODELS[name])
    frames, file = frames_for(graph, 6), vela_file(data, target, tmp_path)
    plan, supplied = ol.partition(graph, target), ol.partition(graph, ol.target(target, compiled=file))
    cut = ol.inject(plan, graph.nodes[-1].index, lambda y: y)
    assert plan.whole and not cut.whole
    for model in (plan, supplied, cut, ol.load(file)):
        np.testing.assert_array_equal(in_sequence(model, frames), on_micro(data, frames))
    for checked in (plan, supplied):
        result = ol.compare(checked, sequence(graph))
        assert result.verdict == "exact" and len(result.coverage.compared) == len(plan.home)


@pytest.mark.parametrize("target", [U55, U85])
@pytest.mark.parametrize("op", ["tanh", "sigmoid"])
def test_the_sixteen_bit_curves_equal_tflite_micro_on_every_input(op, target):
    graph = ol.graph(getattr(ops, op)(ol.input("x", (1, 256, 256, 1), "int16", scale=0.00017)))
    x = np.arange(-32768, 32768, dtype=np.int16).reshape(1, 256, 256, 1)
    plan = ol.partition(graph, target)
    assert plan.regions
    np.testing.assert_array_equal(ol.run(plan, x)[0], micro_outputs(tflite.write(graph).data, [x])[0])


def test_initialising_after_the_first_read_is_a_mismatch_that_tflite_micro_confirms(tmp_path):
    graph = ol.load(data := streaming.ring_buffer(initial=40))
    result = ol.compare(ol.partition(graph, U55), sequence(graph))
    assert result.verdict == "mismatch" and "initialises 'ring' only after its first use" in result.answer
    # With every operator on the host, TFLite Micro itself can run what Vela writes.
    options = ol.target(U55, ignore_ops="CONV_2D,CONCATENATION,STRIDED_SLICE")._options
    frames = frames_for(graph, 3)
    assert not np.array_equal(on_micro(compiled_file(data, options), frames)[0], on_micro(data, frames)[0])


def test_a_u85_runs_the_initialising_subgraph_once_and_needs_one():
    graph = ol.load(data := streaming.ring_buffer(initial=40))
    plan, frames = ol.partition(graph, U85), frames_for(graph, 4)
    np.testing.assert_array_equal(in_sequence(plan, frames), on_micro(data, frames))
    assert ol.compare(plan, sequence(graph)).verdict == "exact"
    assert plan.cost.npu_cycles == sum(plan.cost.cycles.values())
    bare = ol.compare(ol.partition(ol.load(streaming.ring_buffer(initial=None)), U85), sequence(graph))
    assert bare.verdict == "mismatch" and "does not start with the model's initial state" in bare.answer


def test_variables_that_a_u85_fills_at_each_other_s_address_are_named():
    graph = ol.load(streaming.ring_buffer(initial=(-3, 40), names=("a", "b")))
    result = ol.compare(ol.partition(graph, U85), sequence(graph, 2))
    assert result.verdict == "mismatch" and "2 variables one address" in result.answer
    assert "host=[2]" in result.answer


@pytest.mark.parametrize("target", [U55, U85])
def test_a_file_with_other_initial_state_is_a_mismatch(target, tmp_path):
    graph = ol.load(streaming.ring_buffer(initial=40 if target == U85 else -3))
    other = vela_file(streaming.ring_buffer(initial=41), target, tmp_path)
    assert (
        ol.compare(ol.partition(graph, ol.target(target, compiled=other)), sequence(graph)).verdict
        == "mismatch"
    )


def test_an_lstm_may_enlarge_the_rounding_of_vela_s_multipliers_but_nothing_else():
    graph = ol.load(streaming.lstm(7, "int16", batch=256, steps=4, time_major=True))
    plan = ol.partition(graph, U55)
    result = ol.compare(plan, sequence(graph, 5))
    assert result.verdict == "rounding" and result.operators[0].local_error > 1
    assert ol.compare(ol.inject(plan, 0, lambda y: y + 2), sequence(graph, 1)).verdict == "mismatch"


def test_cutting_off_the_interface_keeps_the_state():
    graph = ol.load(corpus("okay_nabu_streaming.tflite"))
    frames, plan = frames_for(graph, 3), ol.partition(graph, U55, host=[54])
    fixed = ol.fix(plan, ol.Dataset(frames, sequence=True), interface=True)
    assert fixed.tail and len(fixed.graph.state) == 6


def test_pinning_one_variable_operator_on_a_u85_pins_them_all():
    graph = ol.load(MODELS["variables"])
    plan = ol.partition(graph, U85, host=[2])
    assert not any("VARIABLE" in node.label for node in plan.home)
    assert ol.compare(plan, sequence(graph)).verdict == "exact"


def test_litert_s_frames_pass_as_a_sequence_and_otherwise_say_so():
    graph = ol.load(data := MODELS["lstm"])
    plan, frames = ol.partition(graph, U55), frames_for(graph, 6)
    recorded = on_litert(data, frames)
    assert ol.compare(plan, ol.Dataset(frames, sequence=True), outputs=recorded).passed
    afresh = ol.compare(plan, ol.Dataset(frames), outputs=recorded)
    assert afresh.verdict == "mismatch" and "A sequence would fit" in afresh.answer
