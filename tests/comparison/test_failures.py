"""What cannot be run costs only itself and what depends on it."""

from dataclasses import replace

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.partitioning import EngineInfo, Executable, NoEngine
from tests.support import vela_command
from tests.support.graphs import FaultyWhenFused, float_chain, target_of
from tests.support.needs import corpus
from tests.support.onnx_models import floats, model_bytes
from tests.support.tflite_files import Sketch


def pose_model(after_decoder=False):
    """Two quantized layers, then a custom decoder, as in PoseNet."""
    sketch = Sketch()
    x = sketch.input((1, 16), "int8", 0.02)
    for seed in range(2):
        weights = sketch.constant(
            np.random.default_rng(seed).integers(-99, 99, (16, 16)), "int8", scale=0.004
        )
        sketch.operator(
            "FULLY_CONNECTED", [x, weights, -1], [x := sketch.tensor((1, 16), "int8", 0.03)], "FullyConnected"
        )
    poses = (sketch.tensor if after_decoder else sketch.output)((1, 16), "int8", 0.03)
    sketch.operator("PosenetDecoderOp", [x], [poses])
    if after_decoder:
        sketch.operator("ADD", [poses, poses], [sketch.output((1, 16), "int8", 0.06)], "Add")
    return ol.load(sketch.data)


@pytest.mark.parametrize("target", ["xnnpack", "ethos-u55-128"])
def test_a_custom_decoder_at_the_end_leaves_the_layers_before_it_compared(target):
    plan = ol.partition(pose_model(), target)
    result = ol.compare(plan)
    assert result.passed and (result.coverage.compared, result.outputs[0].error) == ((0, 1), None)
    assert "No runtime here can run operator 2 (PosenetDecoderOp)" in result.answer
    assert result.to_dict()["cost"]["npu_cycles"] == plan.cost.npu_cycles
    faulty = ol.compare(ol.inject(plan, 1, lambda y: y + 9))
    assert [culprit.index for culprit in faulty.culprits] == [1]
    assert list(ol.reduce(faulty).graph.by_index) == [1]


def test_a_file_that_the_user_compiled_runs_up_to_the_decoder(tmp_path):
    graph = pose_model()
    ol.save(graph, tmp_path / "m.tflite")
    compiled = vela_command.run_vela(tmp_path / "m.tflite", tmp_path)
    result = ol.compare(ol.partition(graph, ol.target("ethos-u55-128", compiled=compiled)))
    assert (result.verdict, result.coverage.compared) == ("exact", (0, 1))
    assert "compiled one by one" not in result.answer


@pytest.mark.parametrize("limit", [{"atol": 1}, {"min_agreement": 0.9}])
def test_a_limit_on_an_output_that_cannot_be_computed_is_not_met(limit):
    result = ol.compare(ol.partition(pose_model(), "xnnpack"), allow_unchecked=True, **limit)
    assert result.verdict == "unchecked" and "could not be computed" in result.answer


def test_what_depends_on_it_is_not_compared():
    result = ol.compare(ol.partition(pose_model(after_decoder=True), "xnnpack"))
    assert (result.verdict, result.coverage.compared, result.coverage.not_compared) == (
        "unchecked",
        (0, 1),
        (3,),
    )
    assert result.operators[3].why_not_compared == "an earlier operator did not run"


def test_a_fault_that_needs_operators_together_shows_at_the_cut():
    text = "g (float[8] x) => (float[8] y) { a = Relu(x) b = Relu(a) y = custom.Unknown(b) }"
    plan = ol.partition(ol.load(model_bytes(text)), replace(target_of("a"), engine=FaultyWhenFused()))
    result = ol.compare(plan)
    assert result.verdict == "mismatch" and "The result of operator 1 (Relu) differs" in result.answer


def test_a_runtime_that_fails_as_it_runs_costs_one_operator():
    text = """g (float[2,4] x) => (float[2,4] y, float[2,4] z) {
        r = Tanh(x) far = Cast<to=7>(big) y = ScatterElements(r, far, x) z = Neg(r) }"""
    graph = ol.load(model_bytes(text, big=np.full((2, 4), 9, np.float32)))
    result = ol.compare(ol.partition(graph, "onnxruntime"))
    assert (result.verdict, result.coverage.compared, result.coverage.not_compared) == (
        "unchecked",
        (0, 3),
        (2,),
    )
    assert [output.error is None for output in result.outputs] == [True, False]


def test_a_kernel_that_spoils_its_runtimes_memory_costs_the_next_model_nothing():
    spoiling = ol.compare(ol.partition(ol.load(corpus("keyword_svdf_int8.tflite")), "xnnpack"))
    assert spoiling.verdict == "unchecked" and "SVDF" in spoiling.answer
    assert ol.compare(ol.partition(ol.load(corpus("mnist_lstm_int8.tflite")), "xnnpack")).passed


class Fragile(NoEngine):
    """Right, but dies on a region for which `dies` holds."""

    def __init__(self, dies):
        self.dies = dies

    def info(self, device=None):
        return EngineInfo("fragile", "", "library")

    def shares_runtime(self, node, runtime):
        return False

    def compile(self, region, device=None):
        honest = super().compile(region, device)

        def run(inputs):
            if self.dies([node.index for node in region.nodes]):
                raise ol.WorkerError("The driver was killed by SIGSEGV.")
            return honest.run(inputs)

        return Executable(run)


def on_fragile(dies):
    return ol.partition(float_chain(), replace(target_of("a"), engine=Fragile(dies)))


def test_an_engine_that_dies_on_one_operator_is_compared_on_all_the_others():
    plan = on_fragile(lambda indices: 4 in indices)
    result = ol.compare(plan)
    assert (result.verdict, result.coverage.compared, result.coverage.not_compared) == (
        "unchecked",
        (0, 1, 2, 3, 5),
        (4,),
    )
    assert "The engine cannot run operator 4 (add). The driver was killed" in result.answer
    assert (result.operators[4].runs_on, result.operators[4].accumulated_error) == ("the reference", None)
    assert ol.compare(ol.inject(plan, 5, lambda y: y + 1)).verdict == "mismatch"


def test_operators_that_die_only_together_are_all_not_compared():
    result = ol.compare(on_fragile(lambda indices: {4, 5} <= set(indices)))
    assert (result.verdict, result.coverage.not_compared) == ("unchecked", (4, 5))


def test_a_model_that_dies_only_as_it_is_deployed_never_passes():
    def dying(*_):
        raise ol.WorkerError("The runtime ran out of stack.")

    plan = ol.partition(float_chain(), "xnnpack")
    result = ol.compare(replace(plan, whole=replace(plan.whole, compile=dying)), allow_unchecked=True)
    assert (result.verdict, len(result.coverage.compared)) == ("unchecked", 6)
    assert "does not run as a whole" in result.answer and "out of stack" in result.answer


def test_a_single_death_is_forgiven():
    lives = iter([True])
    assert ol.compare(on_fragile(lambda _: next(lives, False))).verdict == "exact"


def test_a_wrong_index_that_breaks_a_later_operator_is_blamed_where_it_arises():
    best = ops.arg_max(ol.input("x", (6, 4)))
    plan = ol.partition(ol.graph(ops.gather(ol.constant(floats(4, 2)), best)), "onnxruntime", host=[1])
    result = ol.compare(ol.inject(plan, 0, lambda y: y + 9))
    assert (result.verdict, [culprit.index for culprit in result.culprits]) == ("mismatch", [0])
