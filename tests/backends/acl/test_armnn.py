from dataclasses import replace

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.backends.acl import armnn
from offloadlab.base.errors import WorkerError
from offloadlab.formats import tflite
from offloadlab.ir.graph import collect
from offloadlab.workers import litert
from offloadlab.workers.worker import RefusalError
from tests.support.acl import need_acl
from tests.support.devices import free_port
from tests.support.needs import corpus

IMAGE = np.random.default_rng(0).uniform(0, 255, (1, 32, 32, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def resnet():
    need_acl()
    return corpus("resnet8_float32.tflite").read_bytes()


@pytest.mark.parametrize("place", [None, "remote", "tracker"])
def test_the_library_agrees_with_litert(resnet, place, request):
    network = armnn.load(resnet, place and request.getfixturevalue(place))
    first, second = network.run([IMAGE])[0], network.run([IMAGE / 255])[0]
    reference = litert.load(resnet)
    np.testing.assert_allclose(first, reference.run([IMAGE])[0].ravel(), atol=1e-5)
    np.testing.assert_allclose(second, reference.run([IMAGE / 255])[0].ravel(), atol=1e-5)


@pytest.mark.parametrize("place", ["remote", "tracker"])
def test_a_plan_compares_on_a_device(resnet, place, request):
    result = ol.compare(ol.partition(ol.load(resnet), "acl"), device=request.getfixturevalue(place))
    assert result.passed
    assert result.to_dict()["regions"][0]["engine"]["evidence"] == "library"


def test_an_unreachable_device_does_not_get_the_stand_in(resnet, remote):
    with pytest.raises(WorkerError, match="Cannot reach"):
        ol.compare(ol.partition(ol.load(resnet), "acl"), device=replace(remote, port=free_port()))


def test_neon_kernels_really_run(resnet):
    kernels = " ".join(armnn.kernels(resnet, [IMAGE])).lower()
    assert "gemm" in kernels and "pool" in kernels


def test_the_release_is_read_from_the_library():
    assert float(need_acl().acl) >= 20.08


def test_a_refusal_is_legible(resnet):
    with pytest.raises(RefusalError, match=r"not supported|out of range") as caught:
        armnn.load(tflite.write(collect([ops.cos(ops.input("x", (4,)))])).data)
    assert caught.value.reason.isprintable()


def test_inputs_of_the_wrong_size_never_reach_the_library(resnet):
    with pytest.raises(WorkerError, match=r"must have \[12288\] bytes"):
        armnn.load(resnet).run([IMAGE[:, :4]])
