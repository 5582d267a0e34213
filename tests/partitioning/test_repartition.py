"""Advice, reduction and the explorer all partition again, and none may lose packing or a fault."""

import numpy as np
import pytest

import offloadlab as ol
from offloadlab.partitioning import repartition
from tests.support.oracles import random_inputs


@pytest.fixture(scope="module")
def faulty():
    plan = ol.partition(ol.load(ol.examples.model()), "xnnpack")
    return ol.inject(ol.pack_io(plan), 1, lambda y: y + 9)


def test_what_if_keeps_packing_and_faults(faulty):
    after = ol.advise(faulty).what_if([3]).after
    assert after.is_packed
    assert [operator.index for operator in ol.compare(after).culprits] == [1]


def test_the_host_and_other_targets_do_not_have_the_fault(faulty):
    assert not repartition(faulty, host=[1]).faults
    assert not repartition(faulty, targets=[ol.target("ethos-n78")]).faults


def test_a_reduced_case_is_still_packed(faulty):
    assert ol.reduce(ol.compare(faulty)).result.plan.is_packed


def test_a_result_does_not_change_with_the_callers_buffer(faulty):
    (buffer,) = random_inputs(faulty.graph)
    given = buffer.copy()
    result = ol.compare(faulty, buffer)
    buffer[...] = 0
    np.testing.assert_array_equal(result.example.inputs[0], given)
    np.testing.assert_array_equal(result.inputs[0], given)
