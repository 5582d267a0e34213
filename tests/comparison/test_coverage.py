"""What a pass covers: which operators were compared, and on inputs that made them work."""

import json

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.datasets.random_inputs import PATTERNS, patterned_inputs
from tests.support.graphs import conv_chain
from tests.support.onnx_models import floats, model_bytes
from tests.support.tflite_files import Sketch


def on_xnnpack(*outputs):
    return ol.partition(ol.graph(*outputs), "xnnpack")


def on_onnx_runtime(text, **constants):
    return ol.partition(ol.load(model_bytes(text, **constants)), "onnxruntime")


def test_a_model_that_noise_exercises_gets_one_sample():
    result = ol.compare(ol.partition(conv_chain(), "xnnpack"))
    assert (result.samples, result.source) == (1, "random (seed 0)")
    assert result.to_dict()["coverage"] == {"compared": [*range(9)], "not_exercised": [], "not_compared": []}


@pytest.mark.parametrize("rows", [64, 1024])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_maximum_that_noise_saturates_gets_patterns_that_show_its_fault(rows, dtype):
    def reads_a_row_less(node, x):
        return x[:, : -rows // 8].max(1)

    x = ol.input("x", (1, rows, 2), dtype, scale=0.05, zero_point=0)
    engine = ol.ModelledEngine("npu", {"reduce_max": reads_a_row_less})
    result = ol.compare(
        ol.partition(ol.graph(ops.reduce_max(x, 1)), ol.Target("t", "reduce_max", engine=engine))
    )
    assert result.verdict == "mismatch" and "ramp" in result.source


def test_a_class_map_that_is_always_zero_is_named_beside_the_verdict():
    x = ol.input("x", (1, 8, 8, 3))
    plan = ol.partition(
        ol.graph(ops.arg_max(ops.add(x, ol.constant(np.float32([1000, 0, 0]))))), "onnxruntime"
    )
    result = ol.compare(ol.inject(plan, 1, np.zeros_like))
    assert result.passed and (result.coverage.compared, result.coverage.not_exercised) == ((0,), (1,))
    assert result.answer.split("\n")[1].startswith("Operator 1 (arg_max) was not exercised")


def test_a_class_map_that_only_noise_leaves_at_zero_is_caught_even_on_the_host():
    x = ol.input("x", (1, 8, 8, 3))
    plan = on_xnnpack(ops.arg_max(ops.add(x, ol.constant(np.float32([5, 0, 0])))))
    assert plan.operators[1].placement == "host"
    assert [culprit.index for culprit in ol.compare(ol.inject(plan, 1, np.zeros_like)).culprits] == [1]


@pytest.mark.parametrize("filling", [np.nan, np.inf])
@pytest.mark.parametrize("quantized", [False, True])
def test_an_input_without_a_finite_number_is_unchecked(filling, quantized):
    x = ol.input("x", (1, 8))
    y = ops.quantize(x, scale=0.1, zero_point=0) if quantized else x
    offsets = ol.constant(np.arange(8, dtype=y.dtype) * 8, **({"scale": 0.1} if quantized else {}))
    engine = ol.ModelledEngine(
        "npu", {"add": lambda node, a, b: ol.run(ol.graph(ops.add(y, offsets)), data)[0]}
    )
    plan = ol.partition(ol.graph(ops.add(y, offsets)), ol.Target("t", "add", engine=engine))
    data = np.full((1, 8), filling, np.float32)
    for allowed in (False, True):
        result = ol.compare(plan, data, allow_unchecked=allowed)
        assert (result.verdict, result.coverage.compared) == ("unchecked", ())
    assert ol.compare(plan.graph, data, outputs=ol.run(plan.graph, data)).verdict == "unchecked"


def test_runtimes_that_treat_an_input_of_nan_differently_are_no_mismatch():
    plan = on_xnnpack(ops.avg_pool2d(ol.input("x", (1, 4, 4, 2)), (4, 4)))
    result = ol.compare(plan, np.full((1, 4, 4, 2), np.nan, np.float32))
    assert not np.isnan(result.example.actual[0]).any() and np.isnan(result.example.expected[0]).all()
    assert result.verdict == "unchecked"


def test_a_model_that_no_generated_sample_exercises_is_unchecked():
    result = ol.compare(on_xnnpack(ops.softmax(ol.input("x", (8, 1)))), allow_unchecked=True)
    assert result.answer.startswith("Not passed (unchecked): the inputs exercised no offloaded operator.")


def test_zeros_that_only_repeat_a_bias_exercise_nothing():
    plan = on_xnnpack(ops.dense(ol.input("x", (1, 8)), floats(4, 8), floats(4)))
    result = ol.compare(plan, np.zeros((1, 8), np.float32))
    assert (result.verdict, result.coverage.not_exercised) == ("unchecked", (0,))


def test_a_float_activation_that_sits_at_its_ends_is_not_exercised():
    result = ol.compare(on_xnnpack(ops.tanh(ol.input("x", (1, 64)))), np.sign(floats(1, 64)) * 50)
    assert result.coverage.not_exercised == (0,)


def test_one_sample_that_works_is_enough():
    plan = on_xnnpack(ops.relu(ol.input("x", (1, 8))))
    assert ol.compare(plan, ol.Dataset(np.stack([-np.ones((1, 8)), floats(1, 8)]))).coverage.compared == (0,)


@pytest.mark.parametrize("name", PATTERNS)
@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_patterns_keep_indices_in_range(name, dtype):
    ids = ol.input("ids", (1, 64), dtype)
    graph = ol.graph(ops.gather(ol.constant(floats(7, 3)), ops.cast(ids, "int64")))
    (found,) = patterned_inputs(graph, name)
    assert (found.dtype, found.shape) == (dtype, (1, 64)) and 0 <= found.min() <= found.max() < 7


def test_a_generated_sample_that_the_model_refuses_is_left_out():
    ids = ol.input("ids", (16,), "int32")
    rows = ops.gather(ol.constant(floats(200, 3)), ops.multiply(ids, ids))
    result = ol.compare(on_xnnpack(ops.relu(rows)))
    assert result.passed and result.source.startswith("generated")
    with pytest.raises(ol.Error, match="outside the data"):
        ol.compare(result.plan, np.full(16, 50, np.int32))


def test_an_operator_without_an_independent_reference_is_unchecked_unless_that_is_allowed():
    plan = on_onnx_runtime("g (float[2,8] x) => (float[2,8] y) { r = Neg(x) y = com.microsoft.QuickGelu(r) }")
    result = ol.compare(plan)
    assert (result.verdict, result.coverage.compared, result.coverage.not_compared) == (
        "unchecked",
        (0,),
        (1,),
    )
    assert result.operators[0].local_error == 0 and "knows only standard operators" in result.answer
    allowed = ol.compare(plan, allow_unchecked=True)
    assert allowed.passed and "1 (com.microsoft.QuickGelu) was not compared" in allowed.answer
    assert ol.compare(ol.inject(plan, 0, lambda y: y + 1)).verdict == "mismatch"
    assert ol.compare(ol.inject(plan, 1, lambda y: y)).verdict == "unchecked"


def test_a_modelled_engine_lists_its_gaps_and_passes():
    engine = ol.ModelledEngine("npu", {"relu": lambda node, x: np.maximum(x, 0)})
    graph = ol.graph(ops.tanh(ops.relu(ol.input("x", (16,)))))
    result = ol.compare(ol.partition(graph, ol.Target("t", ["relu", "tanh"], engine=engine)))
    assert result.passed and result.coverage.not_compared == (1,)


def test_a_network_inside_a_branch_is_compared():
    plan = on_onnx_runtime(
        """g (float[2,8] x) => (float[2,8] y) {
            r = Neg(x) top = ReduceMax<keepdims=0>(r) c = Greater(top, zero)
            y = If(c) <then_branch = a () => (float[2,8] t) { t = Tanh(r) },
                       else_branch = b () => (float[2,8] e) { e = Relu(r) }>
        }""",
        zero=np.float32(0),
    )
    result = ol.compare(plan)
    assert result.passed and not result.coverage.not_compared
    assert [op.coverage for op in result.operators if op.subgraph == "a"] == ["compared"]


@pytest.mark.parametrize(
    ("dynamic", "host", "verdict"), [(False, (), "exact"), (True, (), "unchecked"), (True, (1,), "exact")]
)
def test_a_loop_on_the_host_may_have_an_offloaded_body(dynamic, host, verdict):
    sketch = Sketch()
    x, r = sketch.input((1, 8)), sketch.tensor((1, 8))
    sketch.operator("RELU", [x], [r])
    sketch.operator("WHILE", [r], [sketch.output((1, 8))], "While", condSubgraphIndex=1, bodySubgraphIndex=2)
    sketch.start_subgraph()
    top, axes = sketch.tensor(()), sketch.constant([0, 1])
    sketch.operator("REDUCE_MAX", [sketch.input((1, 8)), axes], [top], "Reducer")
    sketch.operator("LESS", [top, sketch.constant(10, "float32")], [sketch.output((), "bool")])
    sketch.start_subgraph()
    sketch.operator(
        "ADD", [sketch.input((1, 8)), sketch.constant([4], "float32")], [sketch.output((1, 8))], "Add"
    )
    if dynamic:
        # The size of its result depends on the data, so the body cannot be read.
        found = sketch.tensor((1, 2), "int64", shapeSignature=[-1, 2])
        sketch.operator("WHERE", sketch.graph.inputs, [found])
    assert ol.compare(ol.partition(ol.load(sketch.data), "xnnpack", host=host)).verdict == verdict


def test_many_culprits_are_grouped_and_named_once():
    plan = ol.partition(conv_chain(8), "xnnpack")
    for index in range(2, 24, 3):
        plan = ol.inject(plan, index, lambda y: y + 20)
    lines = ol.compare(plan).answer.split("\n")
    assert lines[1].startswith("24 operators add error beyond tolerance: up to 2")
    assert "conv2d at 0, 3, 6, 9, 12, 15 and 2 more" in lines[1]
    assert not any("biased" in line or "No operator adds" in line for line in lines)


def test_the_result_file_has_the_reason_for_each_gap():
    plan = on_onnx_runtime("g (float[8] x) => (float[8] y) { r = Neg(x) y = com.microsoft.QuickGelu(r) }")
    first, second = json.loads(json.dumps(ol.compare(plan).to_dict()))["operators"]
    assert (first["coverage"], first["why_not_compared"], second["coverage"]) == (
        "compared",
        None,
        "not_compared",
    )
    assert "same runtime" in second["why_not_compared"]


def test_results_near_a_zero_point_that_lies_just_above_the_lowest_value_are_not_saturated():
    """As after a hard swish, whose results are mostly near zero."""
    x = ol.input("x", (1, 100), "int8", scale=0.1, zero_point=-126)
    plan = ol.partition(ol.graph(ops.add(x, x, scale=0.1, zero_point=-126)), "xnnpack")
    sample = np.full((1, 100), -126, np.int8)
    sample[0, :30] = np.arange(-120, -90)
    assert ol.compare(plan, sample).coverage.compared == (0,)
