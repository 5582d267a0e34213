import numpy as np
import onnx
import pytest

import offloadlab as ol
from tests.support.onnx_models import floats, on_runtime, parsed

X = floats(1, 3, 5, 5)


def convolution():
    return parsed("g (float[1,3,5,5] x) => (float[] y) { y = Conv(x, w) }", w=floats(4, 3, 3, 3))


@pytest.fixture
def path(tmp_path, monkeypatch):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "m.onnx"
    onnx.save(convolution(), path, save_as_external_data=True, location="m.data", size_threshold=0)
    monkeypatch.chdir(tmp_path)
    return path


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())


def test_the_side_file_is_found_from_another_folder_and_read_once(path):
    graph = ol.load(path)
    path.with_name("m.data").unlink()
    np.testing.assert_allclose(
        ol.run(graph, X), on_runtime(convolution().SerializeToString(), [X]), atol=1e-5
    )
    assert ol.compare(ol.partition(graph, "onnxruntime")).passed


@pytest.mark.parametrize(
    ("size", "complaint"), [(None, "is missing"), (100, "is cut short: it has 100 bytes")]
)
def test_without_it_only_placement_is_offered(path, size, complaint):
    side = path.with_name("m.data")
    side.unlink() if size is None else side.write_bytes(side.read_bytes()[:size])
    with pytest.raises(
        ol.Error,
        match=f"'w' keeps 432 bytes in the external data file 'm.data', which {complaint}.*weights=False",
    ):
        ol.load(path)
    graph = ol.load(path, weights=False)
    for target in ("onnxruntime", "bnns"):
        plan = ol.partition(graph, target)
        assert plan.operators[0].placement == "accelerator"
        assert ol.compare(plan).verdict == "unchecked"
        with pytest.raises(ol.Error, match="without its weights"):
            ol.run(plan, X)
    with pytest.raises(ol.Error, match="without its weights"):
        ol.save(graph, "copy.onnx")


@pytest.mark.parametrize("home", ["branch", "function"])
def test_weights_left_out_of_a_body_are_not_run_or_saved_as_zeros(tmp_path, home):
    ones = onnx.numpy_helper.from_array(np.ones(4, np.float32), "w")
    text = {
        "branch": "g (float[4] x, bool c) => (float[4] y) { z = If(c) <then_branch = a () => (float[4] p) "
        "{ p = Add(x, w) }, else_branch = b () => (float[4] q) { q = Neg(x) }> y = Relu(z) }",
        "function": "g (float[4] x, bool c) => (float[4] y) { z = own.F(x) y = Relu(z) } "
        '<domain: "own", opset_import: ["": 17]> F (a) => (b) '
        "{ w = Constant<value = float {0}>() b = Add(a, w) }",
    }[home]
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "own": 1]> {text}')
    if home == "branch":
        model.graph.node[0].attribute[0].g.initializer.append(ones)
    else:
        model.functions[0].node[0].attribute[0].t.CopyFrom(ones)
    path, inputs = tmp_path / "m.onnx", [np.zeros(4, np.float32), np.array(True)]
    onnx.save(model, path, save_as_external_data=True, size_threshold=0, convert_attribute=True)
    assert ol.run(ol.load(path), inputs)[0].tolist() == [1] * 4

    graph = ol.load(path, weights=False)
    plan = ol.partition(graph, "onnxruntime")
    assert {row.placement for row in plan.operators if row.op != "Constant"} == {"accelerator"}
    assert ol.compare(plan).verdict == "unchecked"
    with pytest.raises(ol.Error, match="without its weights"):
        ol.run(graph, inputs)
    with pytest.raises(ol.Error, match="without its weights"):
        ol.save(graph, tmp_path / "copy.onnx")


def test_the_hash_covers_the_side_file(path):
    before = ol.load(path).origin.sha256
    path.with_name("m.data").write_bytes(floats(4, 3, 3, 3, seed=1).tobytes())
    assert ol.load(path).origin.sha256 != before


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_data_outside_the_folder_is_refused(path, way):
    outside = path.with_name("m.data").rename(path.parent.parent / "m.data")
    if way == "link":
        path.with_name("m.data").symlink_to(outside)
    else:
        relocate(path, "../m.data" if way == "relative" else str(outside))
    with pytest.raises(ol.Error, match="outside the model's folder"):
        ol.load(path)


def test_a_download_cache_may_link_both_files_into_one_store(path, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "m.data"):
        (tmp_path / "snapshot" / name).symlink_to(path.with_name(name))
    assert ol.load(tmp_path / "snapshot" / "m.onnx").origin.sha256 == ol.load(path).origin.sha256


def test_bytes_have_no_folder(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    with pytest.raises(ol.Error, match="loaded by its path"):
        ol.load(path.read_bytes())
