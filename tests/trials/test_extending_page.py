"""The examples of docs/extending.md run as they are written, and do what the page says."""

import re

import numpy as np
import pytest

import offloadlab as ol
from offloadlab.formats.onnx.operators import registry as onnx_registry
from offloadlab.formats.tflite.operators import registry as tflite_registry
from offloadlab.ops import registry
from tests.support.needs import ROOT
from tests.support.onnx_models import on_runtime
from tests.support.oracles import litert_outputs


@pytest.fixture(scope="module")
def page():
    """What the examples define. The operator that they register does not outlive this module."""
    registry.lookup("no such operator")  # imports every family, so that the copy below is complete
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_OPS", dict(registry._OPS))
        tables = [
            table
            for r in (onnx_registry, tflite_registry)
            for table in (r.OPERATORS, r.WRITERS, r.FILE_NAMES)
        ]
        before, names = [dict(table) for table in tables], {}
        try:
            for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S):
                exec(example, names)
            yield names
        finally:
            for table, entries in zip(tables, before, strict=True):
                table.clear()
                table.update(entries)


def test_the_backend_takes_its_pattern_and_the_host_runs_the_new_operator(page):
    x = ol.input("x", (1, 1, 4, 1))
    graph = ol.graph(page["l2_normalize"](ol.ops.conv2d(x, np.ones((1, 1, 1, 1)), strides=3), 2))
    plan = ol.partition(graph, page["TARGETS"]["my-npu"](widest_stride="3"))
    assert [row.placement for row in plan.operators] == ["accelerator", "host"]
    assert ol.run(plan, np.float32([3, 9, 9, 4]).reshape(x.shape))[0].ravel() == pytest.approx([0.6, 0.8])


@pytest.mark.parametrize(("suffix", "label"), [("tflite", "L2_NORMALIZATION"), ("onnx", "LpNormalization")])
def test_the_new_operator_is_saved_loaded_and_computed_as_its_runtime_does(page, tmp_path, suffix, label):
    built, path = ol.graph(page["l2_normalize"](ol.input("x", (3, 5)))), tmp_path / f"model.{suffix}"
    ol.save(built, path)
    loaded, x = ol.load(path), np.random.default_rng(0).normal(size=(3, 5)).astype("float32")
    assert loaded.nodes[0].label == label and ol.structural_equal(loaded, built)
    runtime = litert_outputs if suffix == "tflite" else on_runtime
    np.testing.assert_allclose(ol.run(loaded, x, fallback=False), runtime(path.read_bytes(), [x]), atol=1e-6)


def test_the_pass_replaces_only_squares_and_keeps_the_indices(page):
    x = ol.input("x", (4,))
    graph = ol.graph(ol.ops.power(ol.ops.power(x, 2), 3))
    rewritten = page["powers_to_products"](graph)
    assert [(node.index, node.op) for node in rewritten.nodes] == [(0, "multiply"), (1, "power")]
    assert ol.run(rewritten, np.float32([0, 1, -2, 3]))[0].tolist() == [0, 1, 64, 729]
