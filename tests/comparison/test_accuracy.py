import io
import os
import signal
import threading

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.base import progress
from offloadlab.comparison.significance import fisher_test, sign_test
from tests.support.oracles import litert_outputs


@pytest.fixture(scope="module")
def plan():
    return ol.partition(ol.load(ol.examples.model()), "xnnpack")


def test_accuracy_and_flips_are_those_counted_by_hand(plan):
    dataset, file = ol.examples.dataset(40), ol.examples.model().read_bytes()
    faulty = ol.inject(plan, 11, lambda y: y + 120 * (np.arange(10) == 3))
    samples = list(dataset.samples(plan.graph))
    expected = np.array([litert_outputs(file, sample)[0].argmax() for sample in samples])
    actual = np.array([ol.run(faulty, sample)[0].argmax() for sample in samples])
    result = ol.compare(faulty, dataset)
    found = result.to_dict()["accuracy"]
    assert found["expected"] == np.mean(expected == dataset.labels)
    assert found["actual"] == np.mean(actual == dataset.labels)
    assert 0 < found["agreement"] == np.mean(actual == expected) < 1
    assert [(f["sample"], f["actual"]) for f in found["flipped"]] == [
        (n, 3) for n in np.flatnonzero(actual != expected)
    ]
    assert "flipped" in result.answer and "Flipped sample" in result._repr_mimebundle_()["text/html"]


def test_statistics_over_a_dataset_are_those_of_all_its_samples(plan, tmp_path):
    samples = list(ol.examples.dataset(20).samples(plan.graph))
    np.save(tmp_path / "inputs.npy", [x for (x,) in samples])
    error = np.array([ol.run(plan, x)[0].astype(int) - ol.run(plan.graph, x)[0] for x in samples])
    result = ol.compare(plan, str(tmp_path / "inputs.npy"))
    output = result.to_dict()["outputs"][0]
    assert (result.source, result.samples, result.accuracy) == ("inputs.npy", 20, None)
    assert output["passing_atol"] == np.abs(error).max() > 0
    assert (output["mean_error"], output["bias"]) == pytest.approx((np.abs(error).mean(), error.mean()))


def test_labels_that_do_not_fit_the_model_are_errors(plan, tmp_path):
    images = np.linspace(0, 1, 128, dtype=np.float32).reshape(2, 8, 8)
    with pytest.raises(ol.Error, match=r"Sample 1 has label 10 .* 0 to 9"):
        ol.compare(plan, ol.Dataset(images, [1, 10]))
    with pytest.raises(ol.Error, match=r"2 samples .* but 1 label"):
        ol.compare(plan, ol.Dataset(images, [1]))
    for name in ("four", "two"):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "a.npy", images[0])
    with pytest.raises(ol.Error, match=r"2 folders, but .* 10 classes"):
        ol.compare(plan, tmp_path)
    detector = ol.partition(ol.graph(ops.relu(ol.input("x", (1, 8, 8)))), "xnnpack")
    with pytest.raises(ol.Error, match="exactly one output that classifies"):
        ol.compare(detector, tmp_path)
    assert ol.compare(detector, ol.Dataset(tmp_path, "none")).passed


@pytest.mark.parametrize(
    "head", [lambda x: ops.arg_max(x), lambda x: ops.sigmoid(ops.dense(x, np.array([[-1, 1]], "f")))]
)
def test_a_class_number_or_one_sigmoid_is_scored_too(head):
    graph = ol.graph(head(ops.relu(ol.input("x", (1, 2)))))
    dataset = ol.Dataset(np.array([[0, 1], [1, 0], [0, 1], [1, 0]], "f"), [1, 0, 1, 1])
    assert ol.compare(ol.partition(graph, "xnnpack"), dataset).accuracy.actual == 0.75


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "patience", "shown"), [(Terminal, 0, True), (Terminal, 99, False), (io.StringIO, 0, False)]
)
def test_progress_shows_only_for_long_work_on_a_terminal(plan, monkeypatch, stream, patience, shown):
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", patience)
    monkeypatch.setattr("sys.stderr", errors := stream())
    ol.compare(plan, ol.examples.dataset(3))
    assert ("Comparing" in errors.getvalue()) == shown


def test_an_interrupted_comparison_gives_no_result_and_leaves_the_plan_usable(plan):
    before = ol.compare(plan, ol.examples.dataset(5)).to_dict()
    endless = ol.Dataset(np.broadcast_to(np.float32(0.5), (10**6, 8, 8)))
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        ol.compare(plan, endless)
    assert ol.compare(plan, ol.examples.dataset(5)).to_dict()["operators"] == before["operators"]


def test_a_kernel_shows_progress_only_if_somebody_can_answer_it():
    from jupyter_client.manager import run_kernel

    code = (
        "from offloadlab.base import progress\n"
        "progress.PATIENCE_SECONDS = 0\n"
        "with progress.progress(range(3), 3, 'Counting') as items: list(items)"
    )
    with run_kernel() as kernel:
        for live in (True, False):
            seen = []
            kernel.execute_interactive(code, allow_stdin=live, output_hook=seen.append, timeout=60)
            assert any("Counting" in message["content"].get("text", "") for message in seen) == live


def biased_to_class_0(wrong_samples):
    """A result that is one step off at most, which flips that many of 40 close calls."""
    x = ol.input("x", (1, 2), "int8", scale=0.1)
    plan = ol.inject(
        ol.partition(ol.graph(ops.reshape(x, (2,))), "xnnpack"),
        0,
        lambda y: y + np.array([1, 0]),
    )
    low = np.arange(40, dtype=np.int8)
    return plan, np.stack([low, low + np.where(low < wrong_samples, 1, 9).astype(np.int8)], 1)


@pytest.mark.parametrize(("flips", "verdict"), [(6, "rounding"), (7, "mismatch")])
def test_a_significant_loss_of_accuracy_is_a_mismatch(flips, verdict):
    plan, data = biased_to_class_0(flips)
    labelled = ol.Dataset(data, np.ones(40, int))
    for result in (
        ol.compare(plan, labelled),
        ol.compare(plan.graph, labelled, outputs=ol.run(plan, labelled)[0]),
    ):
        assert (result.verdict, result.culprits) == (verdict, ())
        assert result.to_dict()["accuracy"]["p_value"] == pytest.approx(0.5**flips)
        assert ("sign test" in result.answer) == (verdict == "mismatch")
    assert ol.compare(plan, ol.Dataset(data, np.zeros(40, int))).passed
    with pytest.raises(ol.Error, match="needs the whole model" if flips == 7 else "Only a mismatch"):
        ol.reduce(ol.compare(plan, labelled))


def test_min_agreement_gates_without_labels_and_leaves_the_verdict():
    plan, data = biased_to_class_0(10)
    met, missed = (ol.compare(plan, ol.Dataset(data), min_agreement=share) for share in (0.75, 0.76))
    assert (met.passed, missed.passed, missed.verdict, missed.agreement) == (True, False, "rounding", 0.75)
    assert missed.answer.startswith("Not passed (rounding): the two sides name the same class on 75%")


def test_min_agreement_needs_a_share_and_a_classifier(plan):
    with pytest.raises(ol.Error, match="from 0 to 1"):
        ol.compare(plan, min_agreement=99)
    with pytest.raises(ol.Error, match="exactly one output that classifies"):
        ol.compare(ol.partition(ol.graph(ops.relu(ol.input("x", (4, 4)))), "xnnpack"), min_agreement=0.9)


def test_the_exact_tests_give_the_textbook_values():
    assert sign_test(9, 1) == pytest.approx(11 / 1024) and sign_test(0, 0) == 1
    # Fisher's lady, who tells all eight cups of tea apart, or all but two.
    assert (fisher_test(0, 4, 4, 4), fisher_test(1, 4, 3, 4)) == pytest.approx((1 / 70, 17 / 70))
