"""The subgraphs of If, Loop and Scan are placed, run, compared and drawn like the main graph."""

import pickle

import numpy as np
import onnxruntime
import pytest

import offloadlab as ol
from offloadlab.datasets.random_inputs import random_inputs
from tests.support import control_flow as models
from tests.support.needs import corpus

MODELS = {
    name: getattr(models, name) for name in ("BRANCHES", "LOOP", "LOOP_UNTIL", "SCAN", "BRANCH_IN_LOOP")
}
each_model = pytest.mark.parametrize("data", MODELS.values(), ids=MODELS)


def on_the_runtime(data, graph, inputs):
    feeds = {value.name: array for value, array in zip(graph.inputs, inputs, strict=True)}
    return onnxruntime.InferenceSession(data).run(None, feeds)


@each_model
def test_the_reference_and_the_plan_give_what_onnx_runtime_gives(data):
    graph = ol.load(data)
    inputs = random_inputs(graph)
    runs = [ol.run(graph, inputs, fallback=False), ol.run(ol.partition(graph), inputs)]
    ol.verify([on_the_runtime(data, graph, inputs), *runs], atol=1e-5, rtol=1e-5)


@each_model
def test_every_operator_of_a_subgraph_is_compared(data):
    result = ol.compare(ol.partition(ol.load(data)))
    inner = [op for op in result.operators if op.subgraph]
    assert result.passed and not result.coverage.not_compared
    assert inner and all(op.placement == "accelerator" and op.local_error is not None for op in inner)


def test_rows_follow_the_main_graph_s_and_name_their_subgraph():
    result = ol.compare(plan := ol.partition(ol.load(models.BRANCH_IN_LOOP)))
    assert [(row["index"], row["op"], row["subgraph"]) for row in result.to_dict()["operators"]] == [
        (0, "Loop", None),
        (1, "Identity", "step"),
        (2, "Less", "step"),
        (3, "If", "step"),
        (4, "Add", "early"),
        (5, "Sin", "late"),
    ]
    assert [region.index for region in plan.regions] == [0, 1, 2, 3]
    assert all(f'id="op-{index}"' in ol.draw(result).svg for index in range(6))
    assert "graph late(" in str(plan.graph)


@pytest.mark.parametrize(
    ("name", "index"), [("LOOP", 3), ("SCAN", 2), ("BRANCH_IN_LOOP", 5), ("BRANCHES", 4)]
)
def test_a_fault_inside_is_found_and_reduced(name, index):
    result = ol.compare(ol.inject(ol.partition(ol.load(MODELS[name])), index, lambda y: y + 0.01))
    assert (result.verdict, [op.index for op in result.culprits]) == ("mismatch", [index])
    assert f"Operator {index} is in subgraph {result.culprits[0].subgraph!r}." in result.answer
    assert list(ol.reduce(result).graph.by_index) == [index]


def test_a_branch_that_no_sample_takes_is_named():
    inputs = {"x": np.linspace(-1, 1, 8, dtype="float32").reshape(2, 4), "rate": np.array(16000)}
    result = ol.compare(ol.partition(ol.load(models.BRANCHES)), inputs)
    assert result.passed and 4 in result.coverage.not_exercised and {2, 3} <= set(result.coverage.compared)
    assert "No sample ran subgraph 'low', so a fault in 1 offloaded operator there" in result.answer


def test_pins_reach_into_subgraphs():
    graph = ol.load(models.BRANCH_IN_LOOP)
    inner, outer = (ol.partition(graph, host=[index]) for index in (4, 3))
    assert [row.index for row in inner.host_rows] == [0, 3, 4]
    assert [row.index for row in outer.host_rows] == [0, 3, 4, 5]
    assert ol.compare(inner).passed and ol.compare(outer).passed


def test_a_rule_target_takes_operators_inside_a_loop():
    engine = ol.ModelledEngine("off by a little", {"tanh": lambda node, x: np.tanh(x) * 1.01})
    result = ol.compare(
        ol.partition(ol.load(models.SCAN), ol.Target("npu", [ol.pattern("tanh")], engine=engine))
    )
    assert [(op.op, op.subgraph) for op in result.culprits] == [("Tanh", "cell")]
    assert {index for item in ol.advise(result.plan) for index in item.operators} == {0, 1, 3}


def test_a_branch_that_does_not_fit_the_shapes_has_no_rows():
    data = models.branch_by_shape()
    plan = ol.partition(graph := ol.load(data, shapes={"x": (1, 1, 16)}))
    result = ol.compare(plan)
    (lstm,) = (op for op in result.operators if op.op == "LSTM")
    assert result.passed and (lstm.subgraph, lstm.coverage) == ("wide", "compared")
    assert "The else branch of operator 1 (If) has no meaning for these shapes" in result.answer
    inputs = random_inputs(graph)
    ol.verify([ol.run(graph, inputs), on_the_runtime(data, graph, inputs)], atol=1e-6)
    for model in (graph, plan):
        with pytest.raises(ol.Error):
            ol.run(model, [inputs[0], np.array(8000)])


def test_an_endless_loop_is_an_error(monkeypatch):
    monkeypatch.setenv("OFFLOADLAB_MAX_ITERATIONS", "50")
    with pytest.raises(ol.Error, match="has not ended after 50 iterations"):
        ol.run(ol.load(models.LOOP_UNTIL), np.full(4, -np.inf, "float32"))


def test_subgraphs_survive_saving_and_pickling(tmp_path):
    ol.save(graph := ol.load(models.BRANCH_IN_LOOP), tmp_path / "copy.onnx")
    assert ol.structural_equal(graph, ol.load(tmp_path / "copy.onnx"))
    assert ol.compare(ol.partition(pickle.loads(pickle.dumps(graph)))).passed


def test_silero_passes_with_its_state_fed_back_and_its_lstm_compared():
    graph = ol.load(corpus("silero_vad.onnx"), shapes={"input": (1, 576)}, state={"state": "stateN"})
    audio = np.random.default_rng(0).normal(0, 0.1, (4, 1, 576)).astype("float32")
    result = ol.compare(
        ol.partition(graph), ol.Dataset({"input": audio, "sr": np.full(4, 16000)}, sequence=True)
    )
    assert result.passed and not result.coverage.not_compared
    assert [op.coverage for op in result.operators if op.op == "LSTM"] == ["compared"]


def test_silero_without_a_shape_is_told_what_to_type():
    with pytest.raises(ol.InputError, match=r"Add --shape input=1xN \(in Python"):
        ol.load(corpus("silero_vad.onnx"), state={"state": "stateN"})
