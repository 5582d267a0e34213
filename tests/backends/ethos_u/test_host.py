"""TFLite Micro runs the host operators of a plan, and a model that it cannot run is named as such."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import offloadlab as ol
from offloadlab.reference import micro
from offloadlab.workers import micro as micro_worker
from tests.support.needs import corpus, need
from tests.support.oracles import micro_outputs, random_inputs
from tests.support.tflite_files import Sketch


@pytest.fixture
def installed():
    need(micro_worker.is_installed(), "the tflite-micro package is not installed")


def after_the_npu(name, operands=1, table=None, **options):
    """An ADD for the NPU, then a DEQUANTIZE and that operator on floats."""
    sketch = Sketch()
    x, y = sketch.input((1, 16), "int8", 0.01, -128), sketch.tensor((1, 16), "int8", 0.02, -128)
    sketch.operator("ADD", [x, x], [y], "Add")
    sketch.operator("DEQUANTIZE", [y], [real := sketch.tensor((1, 16))])
    return sketch.operator(name, [real] * operands, [sketch.output((1, 16))], table, **options).data


def uint8_pool():
    sketch = Sketch()
    x, y = (make((1, 16, 16, 2), "uint8", 0.1) for make in (sketch.input, sketch.tensor))
    sketch.operator("ADD", [x, x], [y], "Add")
    window = {"strideW": 4, "strideH": 4, "filterWidth": 5, "filterHeight": 5}
    return sketch.operator(
        "MAX_POOL_2D", [y], [sketch.output((1, 4, 4, 2), "uint8", 0.1)], "Pool2D", **window
    ).data


@pytest.mark.parametrize("variant", [lambda plan: plan, ol.pack_io], ids=["whole", "by regions"])
def test_host_operators_run_on_micro_and_are_compared(installed, variant):
    data = after_the_npu("L2_NORMALIZATION", table="L2Norm")
    plan = variant(ol.partition(ol.load(data)))
    result = ol.compare(plan)
    assert result.passed and "TFLite Micro" not in result.answer
    assert [(op.runs_on, op.local_error is None) for op in result.operators[1:]] == [
        ("TFLite Micro", False)
    ] * 2
    assert result.to_dict()["host_runtime"] == {"name": "TFLite Micro", "tried": True, "cannot_run": []}
    inputs = random_inputs(plan.graph)
    np.testing.assert_array_equal(ol.run(plan, inputs)[0], micro_outputs(data, inputs)[0])


def test_a_wrong_host_kernel_is_a_mismatch(installed, monkeypatch):
    kernel_for = micro.kernel_for

    def doubling(node):
        return lambda *arrays: [y * (1 + (node.label == "SIN")) for y in kernel_for(node)(*arrays)]

    monkeypatch.setattr(micro, "kernel_for", doubling)
    result = ol.compare(ol.partition(ol.load(after_the_npu("SIN"))))
    assert (result.verdict, [op.op for op in result.culprits]) == ("mismatch", ["SIN"])


@pytest.mark.parametrize(
    ("data", "named", "reason"),
    [
        (after_the_npu("POW", 2), "operator 2 (POW)", "Didn't find op for builtin opcode 'POW'"),
        (uint8_pool(), "operator 1 (MAX_POOL_2D)", "UINT8"),
    ],
    ids=["no kernel", "no kernel for the dtype"],
)
def test_the_first_lines_name_what_micro_cannot_run(installed, data, named, reason):
    result = ol.compare(ol.partition(ol.load(data)))
    headline, obstacle, stand_in, *_ = result.answer.split("\n")
    assert result.passed and headline.endswith("but TFLite Micro cannot run the model.")
    assert obstacle.startswith(f"TFLite Micro cannot run {named}, so") and reason in obstacle
    assert stand_in == f"The reference ran {named} in its place."
    last = result.operators[-1]
    assert (last.runs_on, last.local_error) == ("the reference", None)
    assert [entry["index"] for entry in result.to_dict()["host_runtime"]["cannot_run"]] == [last.index]


def test_a_divisor_of_zero_in_the_trial_is_no_refusal(installed):
    assert not ol.partition(ol.load(after_the_npu("FLOOR_DIV", 2))).host_support.refused


def test_movenet_begins_with_a_cast_that_micro_lacks(installed):
    obstacle = ol.partition(ol.load(corpus("movenet_lightning_int8.tflite"))).host_support.obstacle
    assert obstacle.startswith("TFLite Micro cannot run operator 0 (CAST), operator 90 (FLOOR_DIV)")


def test_without_the_package_the_answer_says_that_it_was_not_tried(monkeypatch):
    monkeypatch.setattr(micro_worker, "is_installed", lambda: False)
    result = ol.compare(ol.partition(ol.load(after_the_npu("POW", 2))))
    assert result.passed and result.operators[1].runs_on == "the reference"
    assert "Whether TFLite Micro can run the 2 host operators was not tried" in result.answer
    assert result.to_dict()["host_runtime"]["tried"] is False


def test_signal_operators_run_in_front_of_the_npu(installed):
    sketch = Sketch()
    x, windowed = sketch.input((1, 32), "int16"), sketch.tensor((1, 32), "int16", 0.001)
    window = sketch.constant(4096 * np.hanning(32), "int16")
    sketch.operator("SignalWindow", [x, window], [windowed], custom_options=flexbuffers.Dumps({"shift": 12}))
    sketch.operator("ADD", [windowed, windowed], [sketch.output((1, 32), "int16", 0.002)], "Add")
    plan = ol.partition(graph := ol.load(sketch.data))
    result = ol.compare(plan, inputs := random_inputs(graph))
    assert (result.verdict, result.coverage.compared) == ("exact", (1,))
    # Only TFLite Micro has it, so there is nothing to compare it with.
    assert (result.operators[0].runs_on, result.operators[0].local_error) == ("TFLite Micro", None)
    np.testing.assert_array_equal(ol.run(graph, inputs)[0], micro_outputs(sketch.data, inputs)[0])
    assert ol.partition(graph, "xnnpack").operators[0].reasons[0].kind == "operator"
