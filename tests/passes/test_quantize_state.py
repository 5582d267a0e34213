"""Quantizing a model with state gives one that runtimes carry as we do, and that stays near its original."""

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from tests.support import streaming
from tests.support.streaming import in_sequence, on_litert, on_micro

MODELS = {
    "variables": streaming.ring_buffer(initial=0, names=("a", "b"), dtype="float32"),
    "filled variables": streaming.ring_buffer(initial=0.5, names=("a", "b"), dtype="float32"),
    "lstm": streaming.lstm(dtype="float32"),
    "time-major lstm": streaming.lstm(dtype="float32", batch=2, time_major=True, clip=0.0),
    "svdf": streaming.svdf(state="float32"),
}


def quantized(data, folder, activations="int8"):
    """The saved file, the frames in its type, and the original's results."""
    graph = ol.load(data)
    frames = np.random.default_rng(0).uniform(-1, 1, (12, *graph.inputs[0].shape)).astype("float32")
    result = ol.quantize(graph, ol.Dataset(frames, sequence=True), activations=activations)
    ol.save(result, path := folder / "model.tflite")
    quant, limits = result.inputs[0].quant, np.iinfo(activations)
    stored = (np.rint(frames / quant.scale) + quant.zero_point).clip(limits.min, limits.max)
    return result, path, stored.astype(activations), on_litert(data, frames)


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("name", MODELS)
def test_tflite_micro_runs_the_saved_model_as_we_do_and_near_the_original(name, activations, tmp_path):
    graph, path, frames, original = quantized(MODELS[name], tmp_path, activations)
    found = on_micro(path.read_bytes(), frames)
    for model in (graph, ol.load(path)):
        np.testing.assert_array_equal(in_sequence(model, frames, arithmetic="tflite-micro"), found)
    assert np.abs(graph.outputs[0].type.real(found) - original).max() < 0.03 * np.ptp(original)
    assert all(bool(state.before.quant) == (name != "svdf") for state in graph.state)


@pytest.mark.parametrize("name", ["filled variables", "lstm"])
def test_litert_runs_it_too(name, tmp_path):
    graph, path, frames, _ = quantized(MODELS[name], tmp_path)
    np.testing.assert_array_equal(in_sequence(graph, frames), on_litert(path.read_bytes(), frames))


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-256"])
@pytest.mark.parametrize("name", ["variables", "lstm"])
def test_it_then_goes_to_an_ethos_u(name, target, tmp_path):
    graph, _, frames, _ = quantized(MODELS[name], tmp_path)
    # Vela would fill the two variables of a U85 at each other's address, and this is what the answer advises.
    plan = ol.partition(graph, target, host=[2] * (name == "variables"))
    assert all(node in plan.home or "VAR" in node.label or node.label == "CALL_ONCE" for node in graph.nodes)
    assert ol.compare(plan, ol.Dataset(frames, sequence=True, limit=3)).passed


def test_an_lstm_with_peepholes_stays_in_floats_with_its_state(tmp_path):
    graph, path, frames, original = quantized(streaming.lstm(dtype="float32", peepholes=True), tmp_path)
    assert "Left in floats" in " ".join(graph.origin.notes)
    found = graph.outputs[0].type.real(on_litert(path.read_bytes(), frames))
    assert np.abs(found - original).max() < 0.03 * np.ptp(original)


def test_a_plain_copy_carries_a_pair_whose_output_has_a_prescribed_scale(tmp_path):
    x, memory = ol.input("x", (1, 4), "float32"), ol.input("memory", (1, 4), "float32")
    ol.save(ol.graph(ops.tanh(ops.add(x, memory))), path := tmp_path / "model.tflite")
    graph, frames = ol.load(path, state={"memory": 0}), {"x": np.full((5, 1, 4), 0.1, "float32")}
    result = ol.quantize(graph, ol.Dataset(frames, sequence=True))
    assert not result.state[0].is_converted and len(result.nodes) == 2
    assert "not carried" not in " ".join(result.origin.notes)
    assert "not carried" in " ".join(ol.quantize(graph, ol.Dataset(frames)).origin.notes)
