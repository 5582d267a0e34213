import json
from dataclasses import replace

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.partitioning import Executable, NoEngine
from tests.support.graphs import FaultyWhenFused, conv_chain, float_chain, target_of


def test_no_region_is_not_offloaded_and_nothing_is_invented():
    result = ol.compare(ol.partition(conv_chain(), target_of("a")))
    record = result.to_dict()
    assert (result.verdict, result.passed, record["regions"]) == ("not-offloaded", False, [])
    assert {row["local_error"] for row in record["operators"]} == {record["outputs"][0]["error"]} == {None}


def test_the_reference_under_another_name_checks_nothing():
    result = ol.compare(ol.partition(float_chain(), target_of("a")))
    assert (result.verdict, result.passed) == ("unchecked", False)
    assert result.to_dict()["regions"][0]["engine"]["evidence"] == "none"
    assert "both sides use the same runtime: 6 operators" in result.answer


def test_host_operators_that_are_not_compared_are_called_so():
    result = ol.compare(ol.partition(ol.load(ol.examples.model()), "ethos-n78"))
    assert "both sides use the same runtime: 2 host operators" in result.answer


def test_identical_results_are_exact():
    graph = ol.graph(ops.relu(ol.input("x", (1, 4), "float32")))
    assert ol.compare(ol.partition(graph, "xnnpack")).verdict == "exact"


def test_a_fault_is_local_to_its_unit_and_accumulates_after_it():
    plan = ol.partition(conv_chain(), "xnnpack")
    result = ol.compare(ol.inject(plan, 3, lambda y: y + 20))
    assert result.verdict == "mismatch"
    assert [operator.index for operator in result.culprits] == [3, 4, 5]
    assert result.operators[3].fused_with == (4, 5)
    assert result.operators[3].biased
    assert result.operators[8].local_error <= 1 < result.operators[8].accumulated_error
    assert ol.compare(plan).passed


def test_an_injected_fault_really_runs_and_saturates():
    plan = ol.partition(conv_chain(), "xnnpack")
    data = np.zeros((1, 8, 8, 4), np.int8)
    assert (ol.run(ol.inject(plan, 8, lambda y: y + 1000), data)[0] == 127).all()
    twice = ol.inject(ol.inject(ol.pack_io(plan), 8, lambda y: y + 2), 8, lambda y: y + 3)
    np.testing.assert_array_equal(ol.run(twice, data)[0], ol.run(plan, data)[0] + 5)
    assert len(ol.inject(plan, 0, lambda y: y).regions) == 2


def test_a_fault_on_a_host_operator_is_found_too():
    plan = ol.partition(float_chain(), "xnnpack", host=[2])
    assert ol.compare(plan).operators[2].local_error is None
    assert [operator.index for operator in ol.compare(ol.inject(plan, 2, lambda y: y + 1)).culprits] == [2]


def test_the_callers_bounds_judge_the_outputs_and_excuse_no_operator():
    plan = ol.inject(ol.partition(conv_chain(), "xnnpack"), 8, lambda y: y + 3)
    assert ol.compare(plan, atol=200).verdict == "mismatch"
    slight = ol.inject(ol.partition(float_chain(), "xnnpack"), 5, lambda y: y + 1e-5)
    verdicts = [ol.compare(slight, **bounds).verdict for bounds in ({}, {"atol": 1e-4}, {"atol": 1e-6})]
    assert verdicts == ["rounding", "rounding", "mismatch"]


def test_a_fault_that_the_trace_hides_is_a_mismatch():
    target = replace(target_of("a"), engine=FaultyWhenFused())
    result = ol.compare(ol.partition(float_chain(), target))
    assert (result.verdict, result.culprits) == ("mismatch", ())
    assert "only when operators run together" in result.answer


def test_a_target_can_say_that_a_mismatch_fits_a_known_fault():
    class Knowing(ol.Target):
        def known_faults(self, wrong, graph, on_host):
            return [f"This is the known fault of {node.op}." for node in wrong]

    def answer(kernel, change=None):
        target = Knowing("npu", ["relu"], engine=ol.ModelledEngine("npu", {"relu": kernel}))
        plan = ol.partition(ol.graph(ops.relu(ol.input("x", (8,)))), target)
        return ol.compare(ol.inject(plan, 0, change) if change else plan).answer

    assert "This is the known fault of relu." in answer(lambda node, x: x)
    assert "known fault" not in answer(lambda node, x: np.maximum(x, 0))
    assert "known fault" not in answer(lambda node, x: np.maximum(x, 0), lambda y: y + 1)


def test_a_plan_with_no_reference_is_unchecked_and_keeps_its_placement():
    plan = replace(ol.partition(conv_chain(), "xnnpack"), no_reference="There is no source.")
    result = ol.compare(plan)
    assert (result.verdict, result.samples) == ("unchecked", 0)
    assert "There is no source." in result.answer and plan.summary in result.answer


def test_an_engine_that_gives_the_wrong_shape_is_an_error():
    class Truncating(NoEngine):
        def compile(self, region, device=None):
            return Executable(lambda inputs: [inputs[0][:, :1]])

    graph = ol.graph(ops.relu(ol.input("x", (1, 4), "float32")))
    with pytest.raises(ol.Error, match=r"shape \(1, 1\)"):
        ol.compare(ol.partition(graph, ol.Target("t", ["relu"], engine=Truncating())))


def test_nan_keeps_the_result_strict_json():
    result = ol.compare(ol.inject(ol.partition(float_chain(), "xnnpack"), 5, lambda y: y * np.nan))
    record = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (record["verdict"], record["culprits"]) == ("mismatch", [5])
    assert record["operators"][5]["local"]["non_finite_mismatches"] == 8
    assert "NaN or Inf on one side" in result.answer


def test_the_same_run_gives_the_same_result_apart_from_timing():
    first, second = (ol.compare(ol.partition(conv_chain(), "xnnpack")).to_dict() for _ in range(2))
    assert first.pop("timing").keys() == second.pop("timing").keys()
    assert first == second
    assert "random" in first["inputs"]["source"]


def test_the_frame_has_a_row_per_operator():
    frame = ol.compare(ol.partition(conv_chain(), "xnnpack")).to_frame()
    assert frame["index"].tolist() == list(range(9))
    assert {"op", "placement", "reasons", "local_error", "accumulated_error"} <= set(frame.columns)
