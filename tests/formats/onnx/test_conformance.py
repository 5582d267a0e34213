import collections
from pathlib import Path

import pytest

from tests.support import onnx_conformance as conformance
from tests.support.needs import ROOT

_LINES = Path(__file__).with_name("conformance_misses.txt").read_text("utf-8").splitlines()
MISSES = {name: size for size, name in map(str.split, _LINES)}
"""Each case that we miss, with its largest error. docs/onnx.md says why."""


@pytest.fixture(scope="module")
def cases():
    """By outcome."""
    found = collections.defaultdict(list)
    for case in conformance.cases():
        found[conformance.outcome(case)].append(case)
    return found


def test_exactly_the_listed_cases_are_missed_and_by_the_listed_amounts(cases):
    assert sum(map(len, cases.values())) > 2000
    assert {case.name: f"{conformance.miss(case):.1e}" for case in cases["missed"]} == MISSES


def test_the_manual_gives_each_size_of_miss_and_how_many_cases_have_it():
    page = (ROOT / "docs/onnx.md").read_text("utf-8")
    for size, count in collections.Counter(MISSES.values()).items():
        assert f"| {count} | {size} |" in page


def test_no_miss_is_hidden_by_refusing_cases(cases):
    assert len(cases["passed"]) >= 1103


def test_nearly_all_cases_of_the_common_operators_pass(cases):
    passed = list(filter(conformance.is_common, cases["passed"]))
    others = [case.name for case in (*cases["refused"], *cases["missed"]) if conformance.is_common(case)]
    assert len(passed) >= max(400, 0.95 * (len(passed) + len(others))), others
