import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab import ops
from offloadlab.datasets.random_inputs import random_inputs
from offloadlab.tools.conformance import models
from offloadlab.tools.smaller_tensors import shrink_tensors


def size_of(graph):
    return sum(value.type.size for value in (*graph.inputs, *graph.constants))


def test_only_what_the_fault_needs_is_left():
    """The engine loses the channels past the 32nd."""

    def conv2d(node, x, w, *bias):
        return ol.run(ol.graph(ops.conv2d(ol.input("x", x.shape), w * (np.arange(x.shape[3]) < 32))), x)

    weights = np.random.default_rng(0).normal(size=(8, 3, 3, 48)).astype(np.float32)
    graph = ol.graph(ops.conv2d(ol.input("x", (1, 9, 9, 48)), weights))
    npu = ol.Target("mine", ["conv2d"], engine=ol.ModelledEngine("mine", {"conv2d": conv2d}))
    result = ol.compare(ol.partition(graph, npu))
    assert ol.reduce(result).inputs[0].shape == (1, 9, 9, 48)
    case = ol.reduce(result, tensors=True)
    assert [value.shape for value in case.graph.nodes[0].operands] == [(1, 1, 1, 33)] * 2
    assert case.result.verdict == "mismatch"


def test_the_one_value_that_fails_is_kept_wherever_it_lies():
    engine = ol.ModelledEngine("mine", {"relu": lambda node, x: np.where(x == 77, 0, np.maximum(x, 0))})
    plan = ol.partition(
        ol.graph(ops.relu(ol.input("x", (7, 20)))), ol.Target("mine", ["relu"], engine=engine)
    )
    case = ol.reduce(ol.compare(plan, np.arange(140.0).reshape(7, 20)), tensors=True)
    assert case.inputs[0].tolist() == [[77]]


@pytest.mark.parametrize("kind", ["int8", "onnx", "qdq"])
def test_a_layer_of_a_real_file_shrinks_and_is_saved_whole(kind, tmp_path):
    graph = ol.load(ol.examples.model("int8" if kind == "int8" else "onnx"))
    graph = ol.quantize(graph, ol.examples.dataset(limit=5)) if kind == "qdq" else graph
    plan = ol.partition(graph, "xnnpack" if kind == "int8" else "onnxruntime")
    case = ol.reduce(ol.compare(ol.inject(plan, 2, lambda y: y + 5)), tmp_path / "case", tensors=True)
    (file,) = (tmp_path / "case").glob("model.*")
    assert size_of(case.graph) < 20 and 2 in case.graph.by_index
    found = ol.run(ol.load(file), case.inputs)[0]
    np.testing.assert_allclose(found, np.load(tmp_path / "case/expected_0.npy"), rtol=1e-6)


@settings(max_examples=12)
@given(st.integers(0, 10**6))
def test_every_model_on_the_way_is_smaller_and_runs(seed):
    graph = ol.load(models.random_model(seed, depth=2))
    sizes = [size_of(graph)]

    def fails(smaller, inputs):
        ol.run(smaller, list(inputs))
        assert list(smaller.by_index) == list(graph.by_index) and size_of(smaller) < sizes[-1]
        sizes.append(size_of(smaller))
        return True

    assert size_of(shrink_tensors(graph, random_inputs(graph), fails)[0]) == sizes[-1]
