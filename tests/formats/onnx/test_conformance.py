import collections

import pytest

from tests.support import onnx_conformance as conformance


@pytest.fixture(scope="module")
def names():
    """By whether the case is a common one, and by outcome."""
    found = collections.defaultdict(list)
    for case in conformance.cases():
        found[conformance.is_common(case), conformance.outcome(case)].append(case.name)
    return found


def test_no_node_test_is_answered_wrongly(names):
    assert sum(map(len, names.values())) > 2000
    assert names[True, "wrong"] + names[False, "wrong"] == []


def test_nearly_all_cases_of_the_common_operators_pass(names):
    passed, refused = names[True, "passed"], names[True, "refused"]
    assert len(passed) >= max(400, 0.95 * (len(passed) + len(refused))), refused
