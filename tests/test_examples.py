import runpy

import numpy as np
import onnxruntime
import pytest

import offloadlab as ol
from tests.support.needs import ROOT
from tests.support.oracles import litert_outputs


@pytest.mark.parametrize("kind", ["int8", "float32", "onnx"])
def test_each_model_reads_digits_on_its_own_runtime(kind):
    path, dataset = ol.examples.model(kind), ol.examples.dataset()
    samples = dataset.samples(ol.load(path))
    if kind == "onnx":
        session = onnxruntime.InferenceSession(path)
        answers = [session.run(None, {"image": x})[0].argmax() for (x,) in samples]
    else:
        answers = [litert_outputs(path.read_bytes(), sample)[0].argmax() for sample in samples]
    assert np.mean(answers == dataset.labels) > 0.95


def test_the_files_are_small():
    assert sum(path.stat().st_size for path in ol.examples.model().parent.glob("*.*")) < 1e6


@pytest.mark.parametrize("target", ["ethos-u55-32", "ethos-u65-512", "ethos-n78"])
def test_the_pool_splits_the_model_in_two(target):
    plan = ol.partition(ol.load(ol.examples.model()), target)
    assert len(plan.regions) == 2
    assert [row.name for row in plan.operators[:-1] if row.placement == "host"] == ["wide_pool"]
    assert plan.operators[6].reasons


def test_the_training_script_has_the_gradients_of_the_graph_that_it_saves():
    script = runpy.run_path(str(ROOT / "data" / "train.py"))
    rng = np.random.default_rng(1)
    parameters, image = script["initial_parameters"](rng), rng.random((1, 8, 8, 1), np.float32)
    wanted = np.eye(10)[3] * (1 - script["SMOOTHING"]) + script["SMOOTHING"] / 10

    def loss(key, step, layout):
        graph = script["as_graph"](parameters | {key: parameters[key] + step}, layout)
        return -(wanted * np.log(ol.run(graph, image.reshape(graph.inputs[0].shape))[0])).sum()

    for key, gradient in script["gradients"](parameters, image, np.array([3])).items():
        size = np.linalg.norm(gradient)
        step = gradient / size * 1e-3
        assert (loss(key, step, "NHWC") - loss(key, -step, "NCHW")) / 2e-3 == pytest.approx(size, rel=0.05), (
            key
        )


def test_a_random_dataset_fits_the_model_and_is_always_the_same():
    graph = ol.load(ol.examples.model())
    first, again = (ol.run(graph, ol.examples.random_dataset(graph, 3))[0] for _ in range(2))
    assert first.shape == (3, 1, 10)
    np.testing.assert_array_equal(first, again)
    for arguments in ([ol.examples.model()], [graph, 0]):
        with pytest.raises(ol.InputError):
            ol.examples.random_dataset(*arguments)
