import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.backends.acl import armnn
from offloadlab.base.errors import SetupError, TargetError, WorkerError
from offloadlab.workers.worker import stop_all
from tests.support.acl import need_acl
from tests.support.needs import corpus


@pytest.fixture
def release_20_08():
    if need_acl().acl != "20.08":
        pytest.skip("this describes ACL 20.08")


def compared(graph):
    return ol.compare(ol.partition(graph, "armnn")).to_dict()


def test_a_per_channel_model_is_one_region_whose_average_pool_is_biased(release_20_08):
    result = compared(ol.load(corpus("resnet8_int8.tflite")))
    assert [region["engine"]["evidence"] for region in result["regions"]] == ["library"]
    assert {row["placement"] for row in result["operators"]} == {"accelerator"}
    assert "AVERAGE_POOL_2D" in [row["op"] for row in result["operators"] if row["biased"]]
    assert result["verdict"] == "rounding"


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(("zero_point", "verdict"), [(0, "exact"), (40, "mismatch")])
def test_a_quantized_pad_is_wrong_by_its_zero_point(release_20_08, dtype, zero_point, verdict):
    x = ol.input("x", (1, 6, 6, 2), dtype, scale=0.1, zero_point=zero_point)
    padded = ops.pad(ops.max_pool2d(x, 2), ((0, 0), (1, 1), (2, 0), (0, 0)))
    result = compared(ol.graph(ops.reshape(padded, (1, -1))))
    assert result["verdict"] == verdict
    assert [row["local_error"] for row in result["operators"]] == [0, zero_point, 0]


def test_refusals_are_the_librarys_own_and_split_regions(release_20_08):
    x = ol.input("x", (1, 4, 4, 2), "int8", scale=0.1)
    mean = ops.mean(ops.relu(x), (1, 2), scale=0.03, zero_point=5)
    y = ops.relu(ops.cos(ops.dequantize(mean)))
    plan = ol.partition(ol.graph(y), "armnn")
    assert len(plan.regions) == 3
    assert {row.op: str(row.reasons[0]) for row in plan.operators if row.placement == "host"} == {
        "mean": "Arm NN says: Tensors have different quantization information",
        "cos": "Arm NN says: Operator not supported: COS",
    }
    assert ol.compare(plan).passed


def test_an_operator_that_loads_but_cannot_run_is_refused(release_20_08):
    plan = ol.partition(ol.load(corpus("ds_cnn_small_int16x8.tflite")), "armnn")
    assert not plan.regions


def test_what_tflite_cannot_express_stays_on_the_host():
    need_acl()
    y = ops.relu(ops.max_pool2d(ol.input("x", (1, 2, 4, 4)), 2, layout="NCHW"))
    pool, relu = ol.partition(ol.graph(y), "armnn").operators
    assert (pool.placement, relu.placement) == ("host", "accelerator")
    assert "NCHW" in str(pool.reasons[0])


def test_repeated_and_inner_outputs():
    need_acl()
    x = ol.input("x", (1, 8))
    inner = ops.add(x, x)
    y = ops.multiply(ops.relu(inner), np.float32([2]))
    assert compared(ol.graph(y, inner, y))["verdict"] == "exact"


def test_an_operator_that_crashes_the_library_is_refused(monkeypatch):
    def crash(model):
        raise WorkerError("Arm NN was killed by SIGSEGV.")

    need_acl()
    monkeypatch.setattr(armnn, "load", crash)
    (row,) = ol.partition(ol.graph(ops.relu(ol.input("x", (4,)))), "armnn").operators
    assert row.placement == "host" and "SIGSEGV" in str(row.reasons[0])


def test_onnx_is_sent_to_the_rule_target():
    with pytest.raises(TargetError, match="Use the target acl"):
        ol.partition(ol.load(corpus("mnist.onnx")), "armnn")


def test_without_the_library_it_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setenv("OFFLOADLAB_CACHE", str(tmp_path))
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    stop_all()
    with pytest.raises(SetupError, match="offloadlab setup acl"):
        ol.partition(ol.graph(ops.relu(ol.input("x", (4,)))), "armnn")
