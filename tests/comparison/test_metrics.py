"""Judging by the task: the caller's metric, class maps and boxes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import jaccard_score

import offloadlab as ol
from offloadlab import ops
from offloadlab.comparison.metrics import ClassMap, Detections
from tests.support.detectors import detector

DIGITS = ol.examples.dataset(limit=8)
IMAGES = np.random.default_rng(0).normal(size=(3, 8, 8, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def plan():
    return ol.partition(ol.load(ol.examples.model()), "xnnpack")


def overlap(expected, actual):
    return np.minimum(expected[0], actual[0]).sum()


def test_a_metric_gets_real_units_and_is_in_the_result_and_its_file(plan):
    result = ol.compare(plan, DIGITS, metric=overlap)
    # These are int8 probabilities, whose stored values sum to about -1,024.
    assert result.metrics["overlap"] == pytest.approx(1, abs=0.03)
    assert result.to_dict()["metrics"] == result.metrics
    assert "The mean of 'overlap' over 8 samples is" in result.answer


def test_it_gates_plans_recordings_and_quantized_models(plan):
    original = ol.load(ol.examples.model("float32"))
    for model, how in (
        (plan, {}),
        (plan, {"outputs": ol.run(plan, DIGITS)[0]}),
        (ol.quantize(original, DIGITS), {"original": original}),
    ):
        met, missed = (ol.compare(model, DIGITS, metric=overlap, min_agreement=x, **how) for x in (0.9, 1.5))
        assert met.passed and not missed.passed
        assert "where min_agreement asks for 1.5." in missed.answer.split("\n")[0]


@pytest.mark.parametrize("nothing", [None, float("nan"), {}])
def test_a_metric_without_a_number_never_meets_a_limit(plan, nothing):
    for how in ({}, {"outputs": ol.run(plan, DIGITS)[0]}):
        assert not ol.compare(plan, DIGITS, metric=lambda a, b: nothing, min_agreement=0, **how).passed


def test_a_metric_may_change_its_arrays_and_give_several_scores(plan):
    def scores(expected, actual):
        actual[0][...] = 0
        return {"same": np.array([True]), "less": -2}

    result = ol.compare(plan, DIGITS, metric=scores)
    assert result.metrics == {"same": 1, "less": -2} and result.agreement == 1


@pytest.mark.parametrize(("metric", "said"), [("iou", "takes a function"), (lambda a, b: a, "one number")])
def test_a_wrong_metric_is_an_error(plan, metric, said):
    with pytest.raises(ol.InputError, match=said):
        ol.compare(plan, DIGITS, metric=metric)


def test_a_baseline_holds_the_metric(plan, tmp_path):
    def scored(score):
        return ol.compare(plan, DIGITS, metric=lambda a, b: {"snr": score})

    scored(-20).save(known := tmp_path / "known.json")
    assert ol.regressions(scored(-20.5), known).passed
    assert ol.regressions(scored(-22), known).worse == ("The metric snr fell from -20 to -22.",)
    assert not ol.regressions(scored(float("nan")), known).passed
    assert "has snr and this result has not" in str(ol.regressions(ol.compare(plan, DIGITS), known))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.integers(1, 6))
def test_class_maps_are_scored_as_scikit_learn_scores_them(seed, classes):
    expected, actual = np.random.default_rng(seed).integers(0, classes, (2, 3, 4, 4))
    tally = ClassMap(0, None)
    for wanted, found in zip(expected, actual, strict=True):
        tally.add([wanted], [found])
    wanted = [np.mean(expected == actual), jaccard_score(expected.ravel(), actual.ravel(), average="macro")]
    assert [score.value for score in tally.scores()] == pytest.approx(wanted)


def segmenter(classes, ending=lambda scores: scores):
    weights = np.random.default_rng(1).normal(size=(classes, 1, 1, 3)).astype(np.float32)
    x = ol.input("x", (1, 8, 8, 3))
    return ol.graph(ending(ops.conv2d(x, weights, kernel_layout="OHWI")))


@pytest.mark.parametrize("ending", [lambda scores: scores, lambda scores: ops.arg_max(scores, 3)])
def test_a_segmenter_is_gated_by_its_pixels(ending):
    graph = segmenter(5, ending)
    (recorded,) = ol.run(graph, ol.Dataset(IMAGES))
    assert ol.compare(graph, IMAGES, outputs=recorded).metrics == {"pixel_agreement": 1, "mean_iou": 1}
    shifted = ol.compare(graph, IMAGES, outputs=np.roll(recorded, 1, 2), min_agreement=0.9)
    assert shifted.metrics["mean_iou"] < shifted.metrics["pixel_agreement"] < 0.5
    assert "pixel_agreement is" in shifted.answer


def test_an_image_is_no_class_map():
    assert ol.compare(ol.partition(segmenter(3), "xnnpack")).metrics == {}


def boxes(*rows):
    table = np.array([*rows, (0, 0, 1, 1, 0, 0.9)], np.float32)
    return [table[None, :, :4], table[None, :, 4], table[None, :, 5], np.array([len(rows)])]


@pytest.mark.parametrize(
    ("found", "agreement"),
    [
        ([(2, 2, 3, 3, 1, 0.6), (0, 0.2, 1, 1.2, 0, 0.7)], 1),
        ([(0, 0.4, 1, 1.4, 0, 0.9), (2, 2, 3, 3, 1, 0.8)], 1 / 2),
        ([(0, 0, 1, 1, 2, 0.9), (2, 2, 3, 3, 1, 0.8)], 1 / 2),
        ([(0, 0, 1, 1, 0, 0.9), (0, 0, 1, 1, 0, 0.9)], 1 / 2),
        ([(0, 0, 1, 1, 0, 0.9), (2, 2, 3, 3, 1, 0.4)], 2 / 3),
        ([], 0),
    ],
    ids=["reordered", "moved", "other class", "doubled", "less sure", "none"],
)
def test_boxes_pair_up_once_by_class_and_overlap(found, agreement):
    tally = Detections(range(4))
    tally.add(boxes((0, 0, 1, 1, 0, 0.9), (2, 2, 3, 3, 1, 0.8)), boxes(*found))
    assert [score.value for score in tally.scores()] == [pytest.approx(agreement)]


def test_a_detector_is_gated_by_its_boxes():
    plan = ol.partition(detector(), "xnnpack")
    sound = ol.compare(plan, min_agreement=0.99)
    assert sound.passed and sound.metrics == {"box_agreement": 1}
    assert ol.compare(ol.inject(plan, 2, lambda y: y * 9)).metrics["box_agreement"] < 0.9
    nothing_there = np.linspace(-2, -0.1, 64, dtype=np.float32).reshape(1, 16, 4)
    assert ol.compare(plan, nothing_there, min_agreement=0.5).verdict == "unchecked"
