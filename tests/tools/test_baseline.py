import copy
import json

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.datasets.random_inputs import random_inputs
from tests.support.needs import ROOT, corpus
from tests.support.onnx_models import model_bytes


@pytest.fixture(scope="module")
def graph():
    return ol.load(corpus("resnet8_int8.tflite"))


@pytest.fixture(scope="module")
def record(graph):
    return ol.compare(ol.partition(graph, "xnnpack")).to_dict()


def test_an_unchanged_run_has_no_regression_even_with_no_margin(graph, record):
    changes = ol.regressions(ol.compare(ol.partition(graph, "xnnpack")), record, margin=0)
    assert (changes.passed, changes.worse, changes.other) == (True, (), ())


def test_an_operator_back_on_the_host_and_more_regions(graph, record):
    pinned = ol.compare(ol.partition(graph, "xnnpack", host=[4]))
    worse = ol.regressions(pinned, record).worse
    assert "Operator 4 (CONV_2D) is back on the host: pinned to the host with host=." in worse
    assert "There are 3 regions, up from 2." in worse
    assert not any("host" in line or "regions" in line for line in ol.regressions(record, pinned).worse)


def test_a_larger_error(graph, record):
    faulty = ol.compare(ol.inject(ol.partition(graph, "xnnpack"), 14, lambda y: y + 5))
    worse = " ".join(ol.regressions(faulty, record).worse)
    assert "from rounding to mismatch" in worse
    assert "Operator 14 (FULLY_CONNECTED) has a larger local error" in worse


@pytest.mark.parametrize("key", ["npu_cycles", "sram_bytes", "flash_bytes"])
def test_cost_may_grow_by_the_margin_and_no_more(record, key):
    def costing(amount):
        return {**record, "cost": {**record["cost"], key: amount}}

    assert ol.regressions(costing(1050), costing(1000)).passed
    assert "1,000 to 1,051" in ol.regressions(costing(1051), costing(1000)).worse[0]
    assert ol.regressions(costing(1051), costing(1000), margin=0.1).passed


def test_renumbered_and_renamed_operators_are_still_recognised(record):
    renumbered = copy.deepcopy(record)
    renumbered["operators"].insert(0, {**record["operators"][13], "op": "QUANTIZE"})
    for index, row in enumerate(renumbered["operators"]):
        row.update(index=index, name=f"export2/{index}")
    assert ol.regressions(renumbered, record).passed
    renumbered["operators"][6].update(placement="host", reasons=["too large"])
    assert ol.regressions(renumbered, record).worse == (
        "Operator 6 (CONV_2D, was 5) is back on the host: too large.",
    )


def test_branches_that_change_places_are_no_regression():
    def checked(order):
        x = ol.input("x", (1, 4), "float32")
        branches = {name: getattr(ops, name)(x) for name in order}
        graph = ol.graph(ops.add(branches["relu"], branches["sin"]))
        return ol.compare(
            ol.partition(graph, "xnnpack", host=[order.index("sin")]), np.ones((1, 4), np.float32)
        )

    assert ol.regressions(checked(["relu", "sin"]), checked(["sin", "relu"])).passed


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again_still_reads(record, tmp_path, encoding):
    path = tmp_path / "old.json"
    path.write_text(json.dumps(record, indent=4), encoding=encoding, newline="\r\n")
    assert ol.regressions(record, path).passed


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        ("", "not valid JSON"),
        ('{"format": 1, "operators": [', "not valid JSON"),
        ("[1, 2]", "no format number"),
        ('{"format": 99}', "Upgrade offloadlab"),
        ('{"format": 1, "model": {}}', "inputs is missing"),
    ],
)
def test_a_bad_baseline_says_what_is_wrong(record, tmp_path, content, message):
    if content is not None:
        (tmp_path / "old.json").write_text(content)
    with pytest.raises(ol.Error, match=message):
        ol.regressions(record, tmp_path / "old.json")


@pytest.mark.parametrize("name", ["kws_int8.tflite", "mnist.onnx"])
def test_an_unchanged_model_passes_against_what_release_0_1_0_wrote(name):
    checked = ol.check(corpus(name), baseline=ROOT / f"tests/stored/baselines/{name}.json", margin=0)
    assert (checked.passed, checked.changes.worse, checked.changes.other) == (True, (), ())


def as_release_0_1_0(result, **fields):
    """It had no coverage or agreement, and took only the first generated sample."""
    record = json.loads(json.dumps(result.to_dict()).replace("first_sample_error", "unused")) | fields
    record["inputs"]["source"] = "random (seed 0)"
    for entry in (record, *record["operators"]):
        entry.pop("coverage")
    return {key: value for key, value in record.items() if key != "agreement"}


def hidden_by_noise(tmp_path):
    """On noise every maximum is 127, with this fault or without."""
    ol.save(
        ol.graph(ops.reduce_max(ol.input("x", (1, 4096, 2), "int8", scale=0.1), 1)), tmp_path / "m.tflite"
    )
    engine = ol.ModelledEngine("npu", {"reduce_max": lambda node, x: x[:, :2048].max(1)})
    return ol.partition(ol.load(tmp_path / "m.tflite"), ol.Target("t", "reduce_max", engine=engine))


def test_what_only_an_added_sample_shows_is_no_regression(tmp_path):
    plan = hidden_by_noise(tmp_path)
    old = as_release_0_1_0(ol.compare(plan, random_inputs(plan.graph)), verdict="exact", passed=True)
    new = ol.compare(plan)
    changes = ol.regressions(new, old)
    assert new.verdict == "mismatch" and changes.passed and "verdict is now mismatch" in changes.other[0]
    assert not ol.regressions(ol.compare(ol.inject(plan, 0, lambda y: y - 2)), old).passed


def test_lost_coverage_is_a_regression_unless_the_baseline_knew_of_none():
    def result(operator):
        text = f"g (float[8] x) => (float[8] y) {{ r = Neg(x) y = {operator}(r) }}"
        return ol.compare(ol.partition(ol.load(model_bytes(text)), "onnxruntime"))

    gap = result("com.microsoft.QuickGelu")
    assert ol.regressions(gap, as_release_0_1_0(gap, verdict="exact", passed=True)).passed
    plan = result("Relu").plan
    idle = ol.compare(plan, np.arange(1, 9, dtype=np.float32))
    assert idle.passed and ol.regressions(idle, ol.compare(plan)).worse == (
        "Operator 1 (Relu) is no longer exercised.",
    )


def test_a_model_that_has_lost_its_accuracy_is_a_regression_though_both_sides_agree():
    graph, digits = ol.load(ol.examples.model()), ol.examples.dataset(50)
    data, weights = (
        ol.examples.model().read_bytes(),
        [n for n in graph.nodes if n.op == "dense"][-1].input(1).data,
    )
    rotated = ol.load(data.replace(weights.tobytes(), np.roll(weights, 1, 0).tobytes()))
    before, after = (ol.compare(ol.partition(model, "xnnpack"), digits) for model in (graph, rotated))
    assert after.passed and not ol.regressions(before, after).worse
    assert any(line.startswith("Top-1 accuracy fell from") for line in ol.regressions(after, before).worse)


@pytest.mark.parametrize(
    ("samples", "before", "after", "is_worse"),
    [(10, 1, 0.9, False), (10, 1, 0.8, True), (360, 0.975, 0.96, False), (10_000, 0.98, 0.97, True)],
)
def test_agreement_may_fall_by_one_sample_or_by_chance(record, samples, before, after, is_worse):
    old, new = (
        record | {"agreement": share, "inputs": {"source": "x.npy", "samples": samples}}
        for share in (before, after)
    )
    changes = ol.regressions(new, old)
    assert (changes.worse if is_worse else changes.other)[0].startswith("Agreement fell")
    assert changes.passed != is_worse
