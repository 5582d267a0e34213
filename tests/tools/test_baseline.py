import copy
import json

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from tests.support.needs import corpus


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
