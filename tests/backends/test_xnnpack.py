import json

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import offloadlab as ol
from offloadlab import ops
from tests.support.graphs import conv_chain
from tests.support.needs import corpus
from tests.support.oracles import TFLITE_MODELS, random_inputs


def plan_of(name, **options):
    return ol.partition(ol.load(corpus(f"{name}.tflite")), "xnnpack", **options)


@pytest.mark.parametrize("name", TFLITE_MODELS)
def test_every_corpus_model_passes_and_runs_as_in_litert(name):
    plan = plan_of(name)
    result = ol.compare(plan)
    json.dumps(result.to_dict(), allow_nan=False)
    if "int16x8" in name:
        assert result.verdict == "not-offloaded"
        return
    assert result.passed, result.answer
    interpreter = Interpreter(model_content=corpus(f"{name}.tflite").read_bytes(), num_threads=1)
    interpreter.allocate_tensors()
    inputs = random_inputs(plan.graph, seed=1)
    for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    for detail, output in zip(interpreter.get_output_details(), ol.run(plan, inputs), strict=True):
        np.testing.assert_array_equal(output, interpreter.get_tensor(detail["index"]))
    assert len(plan.regions) == sum(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details())


def test_no_reason_is_invented():
    left = [row for row in plan_of("resnet8_int8").operators if row.placement == "host"]
    assert [row.op for row in left] == ["AVERAGE_POOL_2D", "SOFTMAX"]
    assert all("gives no reason" in str(row.reasons[0]) for row in left)


def test_float16_weights_are_folded():
    rows = plan_of("blazeface_float16").operators
    assert {row.placement for row in rows if row.op == "DEQUANTIZE"} == {"folded"}


def test_outputs_far_apart_from_rounding_alone_still_pass():
    plan = plan_of("resnet8_int8")
    results = [ol.compare(plan, random_inputs(plan.graph, seed)) for seed in range(20)]
    assert {result.verdict for result in results} == {"rounding"}
    assert max(result.outputs[0].error for result in results) >= 20


@pytest.mark.parametrize("name", ["resnet8_int8", "kws_int8", "anomaly_int8"])
def test_three_steps_in_any_offloaded_operator_are_a_mismatch_that_names_it(name):
    plan = plan_of(name)
    for row in plan.operators:
        if row.placement == "accelerator":
            result = ol.compare(ol.inject(plan, row.index, lambda y: y + 3))
            assert (result.verdict, [culprit.index for culprit in result.culprits]) == (
                "mismatch",
                [row.index],
            )
            assert f"Operator {row.index} ({row.op}) adds" in result.answer


def test_pinned_and_packed_plans_run_region_by_region():
    plan = plan_of("resnet8_int8", host=[2, 5])
    assert [row.index for row in plan.operators if row.placement == "host"] == [2, 5, 12, 15]
    inputs = random_inputs(plan.graph)
    np.testing.assert_array_equal(ol.run(ol.pack_io(plan), inputs), ol.run(plan, inputs))
    assert ol.compare(ol.pack_io(plan)).passed


def test_forcing_what_xnnpack_refuses_raises():
    with pytest.raises(ol.Error, match="gives no reason"):
        ol.compare(plan_of("kws_int8", force=True))


def test_a_spelled_out_convolution_goes_as_one():
    plan = ol.partition(conv_chain(), "xnnpack")
    assert [len(unit.nodes) for unit in plan.regions[0].units] == [3, 3, 3]
    assert ol.compare(plan).passed


def test_duplicated_constant_and_input_outputs():
    x = ol.input("x", (2,), "float32")
    a = ops.add(x, x)
    plan = ol.partition(ol.graph(a, ops.add(a, x), a, ol.constant(np.float32([0.5, 3])), x), "xnnpack")
    outputs = ol.run(plan, np.float32([1, 2]))
    assert [output.tolist() for output in outputs] == [[2, 4], [3, 6], [2, 4], [0.5, 3], [1, 2]]
    assert ol.compare(plan).verdict == "exact"


def test_a_forced_region_names_the_operators_that_were_refused():
    with pytest.raises(ol.Error, match=r"operator 12 \(AVERAGE_POOL_2D\): .* operator 15 \(SOFTMAX\): "):
        ol.compare(plan_of("resnet8_int8", force=True))


@pytest.mark.parametrize("change", [3, lambda y: None, lambda y: y * np.nan])
def test_an_injection_that_gives_no_numbers_is_refused(change):
    with pytest.raises(ol.Error, match="function"):
        ol.compare(ol.inject(plan_of("kws_int8"), 0, change))
