"""Kinds of model that the corpus does not have, from file to verdict."""

from dataclasses import replace

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from tests.support.detectors import detector
from tests.support.tflite_files import Sketch


def dynamic_range_dense(terms, asymmetric):
    rng = np.random.default_rng(terms)
    sketch = Sketch()
    weights = sketch.constant(rng.integers(-127, 128, (32, terms)), "int8", scale=0.002)
    operands = [sketch.input((4, terms)), weights, -1]
    options = {"version": 9, "asymmetricQuantizeInputs": asymmetric}
    sketch.operator("FULLY_CONNECTED", operands, [sketch.output((4, 32))], "FullyConnected", **options)
    return ol.load(sketch.data)


@pytest.mark.parametrize("terms", [2, 32, 2048])
@pytest.mark.parametrize("asymmetric", [False, True])
def test_dynamic_range_weights_pass_and_a_fault_in_them_does_not(terms, asymmetric):
    plan = ol.partition(dynamic_range_dense(terms, asymmetric), "xnnpack")
    result = ol.compare(plan)
    assert result.passed and "dynamic-range weights" in result.answer
    assert ol.compare(ol.inject(plan, 0, lambda y: y * 1.05)).verdict == "mismatch"


def test_a_detector_gives_zeros_past_its_last_detection():
    plan = ol.partition(detector(), "xnnpack")
    result = ol.compare(plan)
    assert result.passed, result.answer
    found = int(ol.run(plan, result.example.inputs)[3][0])
    *tables, fewer = ol.run(plan, np.minimum(result.example.inputs[0], -0.1))
    assert found > 0 and fewer[0] == 0 and not any(table.any() for table in tables)


def test_results_that_nothing_reads_are_placed_and_compared():
    x = ol.input("x", (1, 4, 4, 2), "float32")
    half, _ = ops.split(x, 2, axis=3)
    graph = ol.graph(ops.relu(half), ops.add(x, x))
    result = ol.compare(ol.partition(replace(graph, outputs=graph.outputs[:1]), "xnnpack"))
    assert [(row.placement, row.local_error) for row in result.operators] == [("accelerator", 0)] * 3
    assert len(ol.run(result.plan, result.example.inputs)) == 1


def test_an_empty_operand_is_compared():
    x, empty = ol.input("x", (1, 4, 2), "float32"), ol.input("empty", (1, 0, 2), "float32")
    graph = ol.graph(ops.relu(ops.concatenate([x, empty], axis=1)))
    assert ol.compare(ol.partition(graph, "xnnpack")).verdict == "exact"


def test_variables_are_not_called_missing_from_litert():
    sketch = Sketch()
    x, handle, total = sketch.input((1, 8)), sketch.tensor((), "resource"), sketch.output((1, 8))
    sketch.operator("VAR_HANDLE", [], [handle], "VarHandle", sharedName="v", container="")
    sketch.operator("ADD", [x, x], [total], "Add").operator("ASSIGN_VARIABLE", [handle, total], [])
    result = ol.compare(ol.partition(ol.load(sketch.data), "xnnpack"))
    assert result.coverage.compared == (1,) and result.verdict == "exact"
    assert "was not asked" in str(result.operators[0].reasons[0])


def test_a_file_compiled_for_the_edge_tpu_says_so():
    sketch = Sketch()
    sketch.operator("edgetpu-custom-op", [sketch.input((1, 8))], [sketch.output((1, 8))])
    assert "compiled for the Edge TPU" in ol.compare(ol.partition(ol.load(sketch.data), "xnnpack")).answer
