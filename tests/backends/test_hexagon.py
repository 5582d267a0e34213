"""Qualcomm's real compiler and x86 backend, and through them ONNX Runtime's plugin providers."""

import sys
from importlib.util import find_spec

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import cli, ops
from offloadlab.backends import hexagon
from offloadlab.backends.onnxruntime.precision import QNN, precision_of
from offloadlab.workers.onnxruntime import Provider
from tests.support.needs import corpus, need
from tests.support.onnx_models import model_bytes
from tests.support.rules import floats, places, reasons


@pytest.fixture
def qnn():
    need(find_spec("onnxruntime_qnn"), "the extra qnn is not installed")


@pytest.fixture(scope="module")
def digits():
    return ol.quantize(ol.load(ol.examples.model("onnx")), ol.examples.dataset(limit=20))


def curve():
    return ol.graph(ops.tanh(ol.input("x", (1, 64))))


def assert_each_operator_passes(plan, inputs=None):
    result = ol.compare(plan, inputs)
    assert result.passed and len(plan.regions) == 1, result
    running = [row for row in result.operators if row.placement != "folded"]
    assert all(row.placement == "accelerator" and row.local_error is not None for row in running)
    assert result.to_dict()["targets"][0]["engine"]["evidence"] == "simulated"
    return result


def test_the_bundled_model_passes_quantized_and_a_planted_fault_is_named(qnn, digits):
    plan = ol.partition(digits, "hexagon")
    assert "float16" not in assert_each_operator_passes(plan, ol.examples.dataset(limit=3)).answer
    faulty = ol.compare(ol.inject(plan, 4, lambda y: y + 4))
    assert faulty.verdict == "mismatch" and "Operator 4 (Conv) adds error" in faulty.answer


def test_ultraface_passes_quantized(qnn):
    graph = ol.load(corpus("ultraface_rfb_320.onnx"))
    assert_each_operator_passes(
        ol.partition(ol.quantize(graph, ol.examples.random_dataset(graph, 1)), "hexagon")
    )


def test_floats_are_computed_and_judged_in_float16(qnn):
    result = assert_each_operator_passes(ol.partition(ol.load(corpus("mnist.onnx")), "hexagon"))
    assert "computes floats in float16" in result.answer and result.outputs[0].error > 1e-4


def test_softmax_is_within_a_step_in_8_bits_and_in_16_passes_only_if_the_user_allows_more(qnn):
    graph = ol.load(model_bytes("g (float[16,10] x) => (float[] y) { y = Softmax(x) }"))
    scores = ol.Dataset([np.random.default_rng(0).uniform(-8, 8, (16, 10)).astype("float32")])
    narrow, wide = (ol.quantize(graph, scores, activations=name) for name in ("int8", "int16"))
    strict = ol.compare(ol.partition(wide, "hexagon"), scores)
    assert strict.verdict == "mismatch" and "steps_16bit=N" in strict.answer

    lenient = ol.target("hexagon", steps_16bit="16")
    assert "may add 16 steps" in assert_each_operator_passes(ol.partition(wide, lenient), scores).answer
    assert lenient.settings["steps_16bit"] == 16
    for model, offset in ((wide, 32), (narrow, 4)):
        plan = ol.partition(model, lenient)
        assert ol.compare(plan, scores).passed
        assert ol.compare(ol.inject(plan, 0, lambda y, n=offset: y + n), scores).verdict == "mismatch"
    with pytest.raises(ol.TargetError, match="whole number of steps"):
        ol.target("hexagon", steps_16bit=-1)


def test_a_refused_operator_has_the_library_s_reason_and_parts_the_regions(qnn):
    text = "g (float[2,8] x) => (float[] y) { a = Tanh(x) b = Hardmax(a) y = Add(a, b) }"
    plan = ol.partition(ol.load(model_bytes(text)), "hexagon")
    assert (places(plan), reasons(plan, 1)) == ("0h1", ["QNN has no Hardmax"])
    assert ol.compare(plan).coverage.compared == (0, 2)


def test_operators_that_it_takes_only_fused_are_not_traced_on_the_cpu(qnn):
    body = "a = Div(x, r) b = Erf(a) c = Add(b, one) d = Mul(x, c) e = Mul(d, half) y = Tanh(e)"
    numbers = {"r": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    plan = ol.partition(
        ol.load(model_bytes(f"g (float[2,32] x) => (float[] y) {{ {body} }}", **numbers)), "hexagon"
    )
    result = assert_each_operator_passes(plan)
    assert result.operators[1].local_error > 1e-5


def test_a_refusal_that_ends_the_session_becomes_host_rows(qnn):
    plan = ol.partition(ol.load(ol.examples.model("onnx")), ol.target("hexagon", soc="qcs6490"))
    assert "rejects this Conv2d" in reasons(plan, 0)[0] and "QCS6490 has no float16" in reasons(plan, 0)[1]
    result = ol.compare(plan)
    assert result.verdict == "unchecked" and result.coverage.compared
    assert "cannot open this model for QCS6490" in result.answer


def test_a_plugin_takes_its_options_and_one_session_does_not_change_another(qnn):
    on_chip = ol.target("onnxruntime", provider=QNN, provider_options="backend_type=htp, soc_model=57")
    without = ol.target("onnxruntime", provider=QNN, provider_options={"backend_type": "htp"})
    coarse, fine = (ol.compare(ol.partition(curve(), target)) for target in (on_chip, without))
    assert coarse.passed and coarse.outputs[0].error > 1e-5 and "in float16" in coarse.answer
    assert fine.passed and fine.outputs[0].error < 1e-6 and "in float16" not in fine.answer
    assert on_chip.settings["provider_options"] == {"backend_type": "htp", "soc_model": "57"}
    assert coarse.engines[on_chip].evidence == "simulated"
    strict = ol.target(
        "onnxruntime",
        provider=QNN,
        provider_options='{"backend_type": "htp", "soc_model": 57}',
        precision="float32",
    )
    assert ol.compare(ol.partition(curve(), strict)).verdict == "mismatch"


def test_a_chip_that_the_library_does_not_know_is_an_error(qnn):
    with pytest.raises(ol.TargetError, match=r"cannot work with these options.*Invalid config"):
        ol.partition(curve(), ol.target("hexagon", soc=9999))
    with pytest.raises(ol.TargetError, match=r"soc is QCS6490, .* not 'SM865'"):
        ol.target("hexagon", soc="SM865")


def test_without_the_extra_it_says_how_to_install_it(monkeypatch, capsys):
    monkeypatch.setattr(hexagon, "find_spec", lambda name: None)
    assert cli.main(["check", str(ol.examples.model("onnx")), "--target", "hexagon"]) == 2
    assert "pip install" in capsys.readouterr().err and "onnxruntime_qnn" not in sys.modules


@pytest.mark.parametrize(
    ("name", "options", "precision"),
    [
        ("CPU", {}, "float32"),
        ("CUDA", {}, "tf32"),
        ("CUDA", {"use_tf32": "0"}, "float32"),
        ("Tensorrt", {"trt_fp16_enable": "True"}, "float16"),
        ("OpenVINO", {"device_type": "NPU"}, "float16"),
        ("QNN", {"backend_type": "gpu", "soc_model": "57"}, "float32"),
    ],
)
def test_a_provider_s_precision_follows_its_options(name, options, precision):
    assert precision_of(Provider(f"{name}ExecutionProvider", tuple(options.items()))) == precision


def test_tf32_is_allowed_for_products_only():
    target = ol.target("onnxruntime", precision="tf32")
    plan = ol.partition(ol.graph(ops.tanh(ops.dense(ol.input("x", (4, 64)), floats(8, 64) / 8))), target)
    assert "computes floats in tf32" in ol.compare(plan).answer
    verdicts = [ol.compare(ol.inject(plan, index, lambda y: y * 1.0005)).verdict for index in (0, 1)]
    assert verdicts == ["rounding", "mismatch"]
