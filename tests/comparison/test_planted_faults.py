"""A seeded slice of the benchmark of planted faults."""

import random

import pytest

import offloadlab as ol
from tests.support.needs import corpus
from tests.support.planted_faults import CHANGES, KINDS, Bench, end_to_end

SLICE = [
    ("kws_int8.tflite", "ethos-u55-128"),
    ("resnet8_int8.tflite", "xnnpack"),
    ("mnist.onnx", "onnxruntime"),
]


@pytest.fixture(scope="module", params=SLICE, ids="-".join)
def bench(request):
    name, target = request.param
    return Bench(ol.partition(ol.load(corpus(name)), target))


def test_every_fault_that_exceeds_the_tolerance_is_caught_and_no_other(bench):
    assert bench.result.passed and not bench.result.coverage.not_exercised
    planted = [fault for row in bench.result.operators if row.coverage for fault in bench.plant(row)]
    assert [fault for fault in planted if fault.caught != fault.exceeds] == []
    assert {fault.kind for fault in planted if fault.caught} >= set(KINDS) - {"wrong_zero_point"}


def test_a_fault_in_the_running_plan_is_caught_like_one_in_its_trace(bench):
    choose = random.Random(0).choice
    results = {unit.result for unit in bench.plan.units}
    rows = [row for row in bench.result.operators if row.coverage and row.row.node.output in results]
    for change in CHANGES:
        row = choose(rows)
        (fault,) = bench.plant(row, [change.__name__])
        assert end_to_end(bench.plan, row.index, change) == fault.caught, fault
