import json

import numpy as np
import pytest

import offloadlab as ol
from tests.support.needs import corpus
from tests.support.oracles import litert_outputs, micro_outputs, random_inputs

DIGITS = ol.examples.dataset(30)


@pytest.fixture(scope="module")
def graph():
    return ol.load(ol.examples.model())


@pytest.fixture(scope="module")
def board(graph):
    """What TFLite Micro gives, as a board would."""
    file = ol.examples.model().read_bytes()
    return np.stack([micro_outputs(file, sample)[0] for sample in DIGITS.samples(graph)])


@pytest.mark.parametrize(
    ("runtime", "arithmetic"), [(micro_outputs, "tflite-micro"), (litert_outputs, "litert")]
)
def test_the_arithmetic_of_a_real_runtime_is_recognised(runtime, arithmetic):
    path = corpus("anomaly_int8.tflite")
    graph = ol.load(path)
    inputs = [random_inputs(graph, seed) for seed in range(8)]
    result = ol.compare(graph, inputs, outputs=[runtime(path.read_bytes(), x) for x in inputs])
    assert {"litert", "tflite-micro"} & set(result.recording.reproduced_by) == {arithmetic}
    assert result.verdict == ("exact" if arithmetic == "litert" else "rounding")
    assert result.answer.split("\n")[1].startswith(f"The {arithmetic}")


def test_no_operator_is_given_an_error_and_the_evidence_says_recorded(graph, board, tmp_path):
    np.save(tmp_path / "board.npy", board)
    result = ol.compare(ol.partition(graph, "xnnpack"), DIGITS, outputs=tmp_path / "board.npy")
    record = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert result.verdict == "exact" and record["accuracy"]["agreement"] == 1
    assert {region["engine"]["evidence"] for region in record["regions"]} == {"recorded"}
    assert {(row["local_error"], row["accumulated_error"]) for row in record["operators"]} == {(None, None)}
    assert str(tmp_path) not in str(record)


@pytest.mark.parametrize("form", [lambda y: y.astype(int), lambda y: (y + 128.0) / 256, lambda y: [y], list])
def test_outputs_may_be_wider_integers_real_values_or_lists(graph, board, form):
    assert ol.compare(graph, DIGITS, outputs=form(board)).verdict == "exact"


def test_a_wrong_value_is_a_mismatch_unless_the_caller_allows_it(graph, board):
    wrong = board.copy()
    wrong[7, 0, board[7].argmin()] += 9
    result = ol.compare(graph, DIGITS, outputs=wrong)
    assert (result.verdict, result.example.sample, result.outputs[0].error) == ("mismatch", 7, 9)
    assert not result.recording.reproduced_by and "identical on 29 of 30 samples" in result.answer
    assert [ol.compare(graph, DIGITS, atol, outputs=wrong).passed for atol in (8, 9)] == [False, True]
    assert "evidence: recorded" in result._repr_mimebundle_()["text/html"]
    with pytest.raises(ol.Error, match="cannot be reduced"):
        ol.reduce(result)


def test_an_engine_that_reproduces_a_recording_clears_it_only_if_it_is_right_itself(graph):
    plan = ol.partition(graph, "xnnpack")
    for candidate, verdict in ((plan, "rounding"), (ol.inject(plan, 4, lambda y: y + 9), "mismatch")):
        outputs = [ol.run(candidate, sample) for sample in DIGITS.samples(graph)]
        result = ol.compare(candidate, DIGITS, outputs=outputs)
        assert result.verdict == verdict and "reproduces them exactly" in result.answer


def test_a_limit_on_the_inputs_applies_to_the_outputs(graph, board):
    inputs = list(DIGITS.samples(graph))
    assert ol.compare(graph, ol.Dataset(inputs, limit=5), outputs=board).samples == 5


def test_outputs_that_do_not_fit_are_refused(graph, board):
    for inputs, outputs, message in (
        (DIGITS, board[:29], "inputs for 30 samples .* but outputs for 29"),
        (DIGITS, board[..., :9], r"Output 'probabilities' has shape \(1, 10\), not \(1, 9\)"),
        (DIGITS, board.view(np.uint8), "cannot hold"),
        (None, board, "need the inputs"),
    ):
        with pytest.raises(ol.Error, match=message):
            ol.compare(graph, inputs, outputs=outputs)
