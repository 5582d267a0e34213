"""State that the user pairs up, and samples that are successive frames."""

import json

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import cli, ops
from offloadlab.base.errors import InputError
from tests.support.onnx_models import model_bytes

RECURRENT = """g (float[1,4] h, float[1,4] x) => (float[1,4] y, float[1,4] next) {
    fed = MatMul(h, w)  sum = Add(fed, x)  next = Tanh(sum)  y = Mul(next, x)
}"""
WEIGHTS = np.random.default_rng(0).uniform(-1, 1, (4, 4)).astype("float32")
FRAMES = np.random.default_rng(1).uniform(-1, 1, (6, 1, 4)).astype("float32")
SEQUENCE = ol.Dataset(FRAMES, sequence=True)


def by_hand(h):
    for x in FRAMES:
        h = np.tanh(h @ WEIGHTS + x)
        yield h * x


@pytest.fixture(scope="module")
def graph():
    return ol.load(model_bytes(RECURRENT, w=WEIGHTS), state={"h": "next"})


@pytest.fixture(scope="module")
def plan(graph):
    return ol.partition(graph, "onnxruntime")


def test_a_sequence_carries_the_state_and_other_samples_start_afresh(graph, plan):
    for model in (graph, plan):
        np.testing.assert_allclose(ol.run(model, SEQUENCE)[0], list(by_hand(np.zeros((1, 4)))), atol=1e-6)
        np.testing.assert_allclose(ol.run(model, ol.Dataset(FRAMES))[0], np.tanh(FRAMES) * FRAMES, atol=1e-6)
    for one in (FRAMES[0], {"x": FRAMES[0]}, [np.zeros((1, 4), "float32"), FRAMES[0]]):
        np.testing.assert_array_equal(ol.run(graph, one)[0], ol.run(graph, SEQUENCE)[0][0])
    assert "each sample started afresh" in ol.compare(plan, ol.Dataset(FRAMES)).answer


def test_state_in_the_data_starts_the_sequence(graph, plan):
    frames = ol.Dataset({"x": FRAMES, "h": FRAMES[::-1]}, sequence=True)
    np.testing.assert_allclose(ol.run(graph, frames)[0], list(by_hand(FRAMES[-1])), atol=1e-6)
    assert "'h' was used in the first frame only" in ol.compare(plan, frames).answer


def test_a_fault_on_the_state_shows_from_the_second_frame_and_only_at_its_operator(plan):
    faulty = ol.inject(plan, 0, lambda y: y / 2)
    assert not ol.compare(faulty, ol.Dataset(FRAMES)).culprits
    for inputs in (SEQUENCE, None):
        result = ol.compare(faulty, inputs)
        assert [operator.index for operator in result.culprits] == [0]
        assert "first shows in frame 1," in result.answer
        drift = result.to_dict()["drift"]
        assert drift["first_fault"] == 1 and drift["state"][0][0] < 1e-6 and drift["state"][0][1] > 0.01
    assert list(ol.reduce(result).graph.by_index) == [0]


def test_a_recording_that_fits_the_other_reading_says_so(graph):
    carried, reset = ol.run(graph, SEQUENCE), ol.run(graph, ol.Dataset(FRAMES))
    assert ol.compare(graph, SEQUENCE, outputs=carried).verdict == "exact"
    assert "A sequence would fit" in ol.compare(graph, ol.Dataset(FRAMES), outputs=carried).answer
    assert "With the state reset" in ol.compare(graph, SEQUENCE, outputs=reset).answer
    wrong = ol.compare(graph, ol.Dataset(FRAMES), outputs=[-y for y in carried])
    assert wrong.verdict == "mismatch" and "would fit" not in wrong.answer


def test_state_of_another_scale_is_converted_with_a_note(tmp_path):
    h, x = (ol.input(name, (1, 2), "int8", scale=0.5, zero_point=3) for name in "hx")
    ol.save(ol.graph(ops.add(h, x, scale=1.0, zero_point=-7)), tmp_path / "m.tflite")
    graph = ol.load(tmp_path / "m.tflite", state={"h": 0})
    (sums,) = ol.run(graph, ol.Dataset(np.full((3, 1, 2), 2.0, "float32"), sequence=True))
    assert (sums[:, 0, 0] + 7).tolist() == [2, 4, 6]
    assert "a plain copy would change it" in ol.compare(ol.partition(graph, "xnnpack")).answer


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"next": "h"}, "no input called 'next'. Its inputs are 'h' and 'x'"),
        ({"h": "h"}, "no output called 'h'"),
        (["h"], "must be a dict"),
    ],
)
def test_bad_pairs_are_named(state, message):
    with pytest.raises(InputError, match=message):
        ol.load(model_bytes(RECURRENT, w=WEIGHTS), state=state)


def test_an_array_of_one_frame_s_shape_serves_every_frame(graph):
    frames = ol.Dataset({"h": FRAMES[-1], "x": FRAMES}, sequence=True)
    np.testing.assert_allclose(ol.run(graph, frames)[0], list(by_hand(FRAMES[-1])), atol=1e-6)


def test_drift_that_only_a_bound_objects_to_is_plotted_and_cannot_be_reduced(plan):
    leaking = ol.inject(plan, 2, lambda y: y + 2e-5)
    errors = ol.compare(leaking, SEQUENCE).to_dict()["drift"]["state"][0]
    result = ol.compare(leaking, SEQUENCE, atol=(errors[0] + max(errors)) / 2)
    assert result.verdict == "mismatch" and not result.culprits
    lines = {line.get_label(): line.get_ydata() for line in ol.plot.drift(result).lines}
    assert lines["state"].tolist() == errors
    assert lines["outputs"].tolist() == result.to_dict()["drift"]["outputs"][0]
    assert "not a sequence" in ol.plot.drift(ol.compare(plan, ol.Dataset(FRAMES))).texts[0].get_text()
    with pytest.raises(InputError, match="needs the whole model and the whole sequence"):
        ol.reduce(result)


def test_the_explorer_shows_one_frame_with_the_state_of_those_before(plan):
    explorer = ol.explore(ol.inject(plan, 0, lambda y: y / 2), SEQUENCE)
    whole = explorer.result.to_dict()["drift"]["outputs"][0]
    for frame in (0, 3):
        explorer.set(sample=frame)
        assert explorer.result.outputs[0].error == whole[frame] and explorer.result.passed == (frame == 0)
    explorer.set(seed=1)
    assert "first shows in frame 1," in explorer.result.answer


def test_quantizing_calibrates_the_state_over_the_sequence(graph):
    quantized = ol.quantize(graph, SEQUENCE)
    (state,) = quantized.state
    found = quantized.outputs[0].type.real(ol.run(quantized, SEQUENCE)[0])
    np.testing.assert_allclose(found, ol.run(graph, SEQUENCE)[0], atol=0.04)
    assert state.before is quantized.inputs[0]


def test_the_command_takes_state_and_a_sequence(tmp_path):
    (tmp_path / "m.onnx").write_bytes(model_bytes(RECURRENT, w=WEIGHTS))
    np.save(tmp_path / "x.npy", FRAMES)
    flags = ["--state", "h=next", "--inputs", str(tmp_path / "x.npy"), "--sequence"]
    assert cli.main(["check", str(tmp_path / "m.onnx"), *flags, "--json", str(tmp_path / "r.json")]) == 0
    result = json.loads((tmp_path / "r.json").read_text())
    assert result["inputs"]["sequence"] and len(result["drift"]["outputs"][0]) == len(FRAMES)


def test_an_input_that_looks_like_state_is_named_until_it_is_paired(tmp_path):
    x, h, c = (ol.input(name, (1, 4), "float32") for name in "xhc")
    cell = ops.add(x, c)
    hidden = ops.tanh(ops.add(cell, h))
    ol.save(ol.graph(ops.sigmoid(hidden), hidden, cell, inputs=[x, h, c]), path := tmp_path / "model.onnx")

    def answer(**state):
        return ol.compare(ol.partition(ol.load(path, state=state), "onnxruntime")).answer

    assert "Inputs 'h' and 'c' have the shape of an output" in answer()
    assert "Input 'c' has the shape of an output" in answer(h=1)
    assert "shape of an output" not in answer(h=1, c=2)
