"""Unrolled recurrent layers, on LiteRT and TFLite Micro, against their ONNX file on ONNX Runtime."""

from dataclasses import replace

import numpy as np
import pytest

import offloadlab as ol
from offloadlab.cli import main
from offloadlab.formats import TFLITE
from offloadlab.formats.onnx import recurrent
from tests.passes.test_convert import checked
from tests.support.onnx_models import floats, model_bytes, on_runtime
from tests.support.oracles import litert_outputs, micro_outputs

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def layer(op, attributes="", steps=3, batch=2, stateful=True, results=None):
    directions, rows = 1 + ("bidirectional" in attributes), 4 * GATES[op]
    states = ["h", "c"][: 1 + (op == "LSTM")]
    inputs = "".join(f", float[{directions},{batch},4] {name}" for name in states) * stateful
    results = results or ["y", *(f"{name}_next" for name in states)]
    text = (
        f"net (float[{steps},{batch},5] x{inputs}) => ({', '.join(f'float {y}' for y in results if y)}) {{ "
        f"{', '.join(y or chr(34) * 2 for y in results)} = {op}<hidden_size=4{attributes}>"
        f"(x, w, r{(', b, , ' + ', '.join(states)) * stateful}) }}"
    )
    sizes = {"w": (rows, 5), "r": (rows, 4), "b": (2 * rows,)}
    return model_bytes(text, **{name: floats(directions, *size) / 2 for name, size in sizes.items()})


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "more"), [("LSTM", ""), ("GRU", ""), ("GRU", ", linear_before_reset=1"), ("RNN", "")]
)
def test_a_layer_gives_what_onnx_runtime_gives(op, more, direction):
    checked(layer(op, f', direction="{direction}"{more}'))


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("results", [["y"], ["", "h_next"]])
def test_a_layer_without_bias_state_or_some_results(op, results):
    checked(layer(op, stateful=False, results=results))


def test_the_check_blames_a_layer_that_was_unrolled_wrongly(monkeypatch):
    source = ol.load(layer("GRU", ", linear_before_reset=1"))
    step = recurrent._STEPS["GRU"]
    monkeypatch.setitem(
        recurrent._STEPS, "GRU", lambda cell, *rest: step(replace(cell, resets_late=False), *rest)
    )
    result = ol.compare(ol.convert(source, "tflite"), original=source)
    assert not result.passed and "GRU" in result.headline


def test_a_long_sequence_runs_on_tflite_micro():
    data, x = layer("GRU", steps=12, stateful=False, results=["y"]), floats(12, 2, 5)
    (found,) = micro_outputs(TFLITE.write(ol.convert(ol.load(data), "tflite")), [x])
    np.testing.assert_allclose(found, on_runtime(data, [x])[0], atol=1e-5)


@pytest.mark.parametrize(
    ("op", "attributes", "steps"),
    [("LSTM", ", clip=1.0", 3), ("RNN", ', activations=["Relu"]', 3), ("RNN", "", 129)],
)
def test_a_rarer_form_is_refused_with_the_forms_that_convert(op, attributes, steps):
    with pytest.raises(ol.UnsupportedError, match="unrolled only"):
        ol.convert(ol.load(layer(op, attributes, steps)), "tflite")


def test_a_streaming_lstm_goes_wholly_onto_the_npu_and_its_state_can_be_copied(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.onnx").write_bytes(data := layer("LSTM", steps=1, batch=1))
    np.save("frames.npy", frames := floats(30, 1, 1, 5))
    flags = ["--state", "h=h_next", "--state", "c=c_next", "--sequence"]
    assert main(["convert", "net.onnx", "--out", "net.tflite", "--calibrate", "frames.npy", *flags]) == 0
    graph = ol.load("net.tflite", state={"h": "h_next", "c": "c_next"})
    assert not any(state.is_converted for state in graph.state)
    result = ol.compare(ol.partition(graph), ol.Dataset(frames, sequence=True))
    assert result.passed and not result.plan.host_rows
    theirs = [np.zeros((1, 1, 4), np.float32)] * 2
    ours = [state.initial for state in graph.state]
    for frame, (stored, *_) in zip(frames, ol.Dataset(frames).samples(graph), strict=True):
        wanted, *theirs = on_runtime(data, [frame, *theirs])
        found, *ours = litert_outputs((tmp_path / "net.tflite").read_bytes(), [stored, *ours])
        np.testing.assert_allclose(graph.outputs[0].type.real(found), wanted, atol=0.08)


GRID = np.stack(np.indices((1, 4, 6)), -1)


@pytest.mark.parametrize(
    ("indices", "gathers"),
    [
        (GRID[:, 1:3], False),
        (GRID[:, :, :2], False),
        (GRID[:, :, -1:] - [0, 0, 6], False),
        (GRID, False),
        (np.array([[0, 3]]), False),
        (GRID[:, ::-1, ::2], True),
    ],
)
def test_an_assignment_to_a_cache_of_past_frames(indices, gathers):
    shape = ",".join(map(str, (*indices.shape[:-1], *(1, 4, 6)[indices.shape[-1] :])))
    body = "a = Add(x, x) z = ScatterND(a, i, new) y = Add(z, x)"
    text = f"net (float[1,4,6] x, float[{shape}] new) => (float y) {{ {body} }}"
    converted = checked(model_bytes(text, i=indices.astype(np.int64)))
    assert gathers or not any(node.op.startswith("gather") for node in converted.nodes)


@pytest.mark.parametrize("paired", ["both", "original", "converted"])
def test_a_comparison_with_the_original_carries_state_through_a_sequence(paired, monkeypatch):
    """The weights for the state are wrong, which a frame that starts from zeros cannot show."""
    data, step = layer("RNN", steps=1, batch=1), recurrent._STEPS["RNN"]
    monkeypatch.setitem(
        recurrent._STEPS, "RNN", lambda cell, *rest: step(replace(cell, weights=-cell.weights), *rest)
    )
    plain, streaming = ol.load(data), ol.load(data, state={"h": "h_next"})
    converted = ol.convert(plain if paired == "original" else streaming, "tflite")
    original, frames = plain if paired == "converted" else streaming, floats(6, 1, 1, 5)
    afresh = ol.compare(converted, ol.Dataset(frames), original=original)
    assert afresh.passed and "started afresh" in afresh.answer
    assert not ol.compare(converted, ol.Dataset(frames, sequence=True), original=original).passed
