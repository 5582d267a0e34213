"""The notebooks are true of models other than the bundled one."""

import re

import numpy as np
import pytest

import offloadlab as ol
from tests.support import control_flow
from tests.support.needs import corpus
from tests.support.notebooks import finished, read
from tests.support.vela_command import run_vela, with_flipped_constant

MNIST, MOVENET, ULTRAFACE = "mnist.onnx", "movenet_lightning_int8.tflite", "ultraface_rfb_320.onnx"


@pytest.fixture
def one_digit(tmp_path):
    np.save(tmp_path / "digit.npy", np.random.default_rng(0).random((1, 1, 28, 28), np.float32))
    return {"model": corpus(MNIST), "inputs": tmp_path / "digit.npy"}


@pytest.mark.parametrize("name", ["00", "02"])
def test_an_onnx_model_needs_no_other_setting(name):
    assert "Model mnist.onnx" in finished(name, model=corpus(MNIST)).answer


def test_01_draws_the_limit_that_a_passing_float_model_keeps_to():
    reading = finished("01", model=corpus(ULTRAFACE))
    assert "✓ Passed (rounding)" in reading.answer
    assert "÷ tolerance" in reading.cells["spread"] and "limit" in reading.cells["spread"]
    added = reading.names["left"].containers[0]
    assert added.get_label() == "added by operators" and len(added) > 2
    assert max(bar.get_x() + bar.get_width() for bar in added) < 0


def test_01_holds_a_model_to_the_new_limits(one_digit):
    reading = finished("01", **one_digit, min_agreement=1, allow_unchecked=True)
    assert "name the same class on 100.0%" in reading.answer
    assert reading.names["result"].allow_unchecked


def test_04_gives_no_verdict_without_real_data(one_digit):
    answer = finished("04", model=corpus(MNIST)).answer
    assert "Not answered" in answer and "Passed" not in answer
    answer = finished("04", **one_digit).answer
    assert "Passed" in answer and "accuracy and flips are unknown" in answer


def test_05_plants_a_fault_that_shows_in_one_sample_and_says_so(one_digit):
    reading = finished("05", **one_digit)
    assert reading.names["late"].verdict == "mismatch"
    assert "exactly" not in reading.cells["board-outputs-10"]
    assert "The planted bad recording" in reading.cells["board-outputs-12"]
    assert "No board was used" in reading.answer


def test_05_plots_a_real_recording_as_the_user_s(one_digit, tmp_path):
    (output,) = ol.run(ol.load(one_digit["model"]), np.load(one_digit["inputs"]))
    np.save(tmp_path / "board.npy", np.nextafter(output, np.inf))
    reading = finished("05", **one_digit, outputs=tmp_path / "board.npy")
    assert "Your recording" in reading.cells["board-outputs-12"]
    assert "No board" not in reading.answer


def test_06_blames_operators_by_their_index_in_the_user_s_file():
    reading = finished("06", model=corpus(MNIST))
    blamed = re.findall(r"operator (\d+) \((\w+)\)", reading.text)
    assert {reading.names["graph"].by_index[int(index)].label == op for index, op in blamed} == {True}
    assert reading.names["found"] == [(reading.names["victim"].name, "too wide")]
    assert "No real data was given" in reading.answer


def test_07_says_that_the_mismatch_is_not_the_model_s():
    answer = finished("07", model=corpus(MOVENET), target="xnnpack").answer
    assert "planted on purpose" in answer and "needs 1 of the model's 157 operators" in answer


def test_09_compares_only_with_a_baseline(tmp_path):
    reading = finished("09", model=corpus(MNIST))
    assert "Not answered" in reading.answer and "No regression" not in reading.text
    assert "larger local error" in reading.cells["cell-07"]
    reading.names["result"].save(tmp_path / "good.json")
    assert "No regression" in finished("09", model=corpus(MNIST), baseline=tmp_path / "good.json").answer


def test_10_finds_targets_for_one_onnx_file_or_says_that_none_passes():
    assert "mnist.onnx onnxruntime" in finished("10", models=str(corpus(MNIST))).answer
    answer = finished("10", models=[corpus(MNIST)], targets=["xnnpack"]).answer
    assert "No target here passes mnist.onnx" in answer


@pytest.mark.parametrize(
    ("name", "parameter"),
    [
        *((name, "model") for name in ("00", "01", "02", "04", "05", "06", "07", "09")),
        *((name, "inputs") for name in ("01", "04")),
        ("01", "device"),
        ("10", "models"),
    ],
)
def test_a_wrong_path_stops_at_a_message_that_names_the_folder(name, parameter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stop = read(name, **{parameter: "files/absent.npy"}).stop
    assert isinstance(stop, ol.Error)
    shown = stop._render_traceback_()
    assert len(shown) == 2 and f" in {tmp_path / 'files'}." in shown[1]


def test_03_answers_for_the_compiled_file_that_it_is_given(tmp_path):
    model = corpus("kws_int8.tflite")
    damaged = with_flipped_constant(run_vela(model, tmp_path).read_bytes(), 0x40)
    (tmp_path / "damaged.tflite").write_bytes(damaged)
    reading = read("03", model=model, compiled=tmp_path / "damaged.tflite", compare_with=["ethos-u55-128"])
    assert isinstance(reading.stop, AssertionError)
    assert "Not passed (mismatch)" in reading.answer


def test_23_shows_the_subgraphs_of_the_user_s_model(tmp_path):
    (tmp_path / "loop.onnx").write_bytes(control_flow.BRANCH_IN_LOOP)
    reading = finished("23", model=tmp_path / "loop.onnx")
    assert "in early" in reading.cells["own-model"] and "Model loop.onnx" in reading.answer
