import json
import platform
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import offloadlab as ol
from offloadlab import cli
from offloadlab.backends.onnxruntime.target import owners_of
from offloadlab.units import base_units
from offloadlab.workers import onnxruntime
from tests.support.needs import corpus, need
from tests.support.onnx_models import classifier, floats, model_bytes, on_runtime, quantized


@pytest.mark.parametrize(
    "name", ["mnist.onnx", "ultraface_rfb_320.onnx", "shufflenet_v2_qlinear.onnx", "resnet8_float32.tflite"]
)
def test_check_passes_for_real_models(tmp_path, name):
    status = cli.main(
        ["check", str(corpus(name)), "--target", "onnxruntime", "--json", str(tmp_path / "r.json")]
    )
    result = json.loads((tmp_path / "r.json").read_text())
    assert (status, result["passed"]) == (0, True)
    assert [region["engine"]["evidence"] for region in result["regions"]] == ["library"]
    running = [row for row in result["operators"] if row["placement"] != "folded"]
    assert all(row["placement"] == "accelerator" and row["local_error"] is not None for row in running)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_what_its_own_quantizer_makes_passes(tmp_path, form, signed):
    plan = ol.partition(ol.load(quantized(classifier(), tmp_path, form, signed, True)), "onnxruntime")
    assert {row.placement for row in plan.operators} <= {"accelerator", "folded"}
    changed = any("x64quantprecision=0" in note for note in plan.notes)
    assert not changed or (form, signed) == ("QOperator", True)
    assert ol.compare(plan).passed


def test_int8_weights_may_have_two_readers():
    body = """f = DequantizeLinear(x, s) w = DequantizeLinear(q, s, z)
        a = MatMul(f, w) y = QuantizeLinear(a, s) b = MatMul(f, w) v = QuantizeLinear(b, t)"""
    numbers = {
        "s": np.float32(0.01),
        "t": np.float32(0.1),
        "z": np.int8(0),
        "q": np.full((8, 8), 127, np.int8),
    }
    graph = ol.load(model_bytes(f"g (uint8[4,8] x) => (uint8[] y, uint8[] v) {{ {body} }}", **numbers))
    plan = ol.partition(graph, "onnxruntime")
    assert plan.notes == ()
    assert ol.compare(plan).passed


@pytest.fixture(scope="module")
def saturates():
    """Whether, without the precise mode, this processor adds pairs of 8-bit products in 16 bits."""
    text = "g (uint8[4,4] x) => (int32[] y) { y = MatMulInteger(x, w) }"
    session = onnxruntime.load(model_bytes(text, w=np.full((4, 4), 127, np.int8)), config={})
    return session.run([np.full((4, 4), 255, np.uint8)])[0][0, 0] != 4 * 255 * 127


def test_avx2_without_vnni_is_what_saturates(saturates):
    need(Path("/proc/cpuinfo").exists(), "the processor's features are read from /proc/cpuinfo")
    flags = Path("/proc/cpuinfo").read_text()
    assert saturates == (platform.machine() == "x86_64" and "avx2" in flags and "vnni" not in flags)


def test_saturation_in_shufflenet_is_found_where_it_happens(saturates):
    graph = ol.load(corpus("shufflenet_v2_qlinear.onnx"))
    x, published = (
        np.load(corpus(f"samples/shufflenet_v2_qlinear/vector0.{kind}.npy"))
        for kind in ("input", "published_output")
    )
    (exact,) = ol.run(graph, x)
    assert exact.argmax() == published.argmax() and not np.array_equal(exact, published)

    plan = ol.partition(graph, ol.target("onnxruntime", x64quantprecision="0"))
    result = ol.compare(plan, x)
    faulty = [row for row in result.to_dict()["operators"] if (row["local_error"] or 0) > 1]
    if saturates:
        np.testing.assert_array_equal(ol.run(plan, x)[0], published)
        assert result.verdict == "mismatch"
        assert {row["op"] for row in faulty} == {"QLinearConv"} and 10 <= len(faulty) <= 14
        assert 10 < max(row["local_error"] for row in faulty) <= 60
    else:
        assert result.passed and not faulty


def test_the_trace_of_an_int8_qdq_model_runs_the_integer_kernels(saturates):
    body = """q = QuantizeLinear(x, s, z) f = DequantizeLinear(q, s, z) w = DequantizeLinear(ones, s, zero)
        c = Conv(f, w) r = QuantizeLinear(c, t, z) y = DequantizeLinear(r, t, z)"""
    numbers = {"s": np.float32(1 / 127), "t": np.float32(0.1), "z": np.int8(0), "zero": np.int8(0)}
    text = f"g (float[1,8,4,4] x) => (float[] y) {{ {body} }}"
    graph = ol.load(model_bytes(text, ones=np.full((8, 8, 1, 1), 127, np.int8), **numbers))
    plan = ol.partition(graph, ol.target("onnxruntime", x64quantprecision=0))
    rows = ol.compare(plan, np.ones((1, 8, 4, 4), np.float32)).to_dict()["operators"]
    assert (rows[3]["local_error"] > 1) == saturates


def test_an_absent_provider_is_an_error_that_lists_those_present():
    with pytest.raises(ol.Error, match=r"no provider 'NoSuchProvider'.*CPUExecutionProvider"):
        ol.target("onnxruntime", provider="NoSuchProvider")


def test_a_quantized_tflite_model_is_told_what_to_do():
    with pytest.raises(ol.Error, match=r"takes ONNX models and float graphs.*xnnpack"):
        ol.partition(ol.load(corpus("kws_int8.tflite")), "onnxruntime")


def test_an_operator_that_no_runtime_has_still_partitions():
    graph = ol.load(
        model_bytes("g (float[2] x) => (float[2] y) { a = Relu(x) b = custom.Magic(a) y = Neg(b) }")
    )
    plan = ol.partition(graph, "onnxruntime")
    assert [row.region for row in plan.operators] == [0, None, 1]
    assert "Magic" in str(plan.operators[1].reasons[0]) and "custom.Magic" in graph.origin.notes[0]
    assert ol.compare(plan).verdict == "unchecked"


def test_an_operator_that_was_merged_away_goes_with_its_neighbour():
    body = "a = Identity(x) b = Exp(a) c = Relu(b) d = Neg(c) y = Abs(d)"
    units = base_units(ol.load(model_bytes(f"g (float[2] x) => (float[2] y) {{ {body} }}")))
    pieces = [("host", ["<operator 3>"]), ("npu", ["<operator 1>/fused", "added by the optimiser"])]
    assert list(owners_of(units, pieces).values()) == ["npu", "npu", "npu", "host", "host"]


def test_regions_run_alone_once_the_plan_is_cut():
    graph, x = ol.load(corpus("mnist.onnx")), np.load(corpus("samples/mnist/digit3.input.npy"))
    plan = ol.pack_io(ol.partition(graph, "onnxruntime", host=[4]))
    assert len(plan.regions) == 2
    np.testing.assert_allclose(ol.run(plan, x), on_runtime(corpus("mnist.onnx").read_bytes(), [x]), rtol=1e-4)
    rows = ol.compare(ol.inject(plan, 5, lambda y: y + 50), x).to_dict()["operators"]
    assert [row["index"] for row in rows if (row["local_error"] or 0) > 1] == [5]


# The limit is on address space, which is never less than the memory in use, and the worker inherits it.
WITHIN_2_GB = """
import resource, sys
from offloadlab import cli
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
sys.exit(cli.main(sys.argv[1:]))
"""


@pytest.mark.parametrize("file", ["onnx/model.onnx", "onnx/model_quantized.onnx"])
def test_a_sentence_encoder_passes_at_128_tokens(tmp_path, file):
    import huggingface_hub

    try:
        path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", file)
    except OSError as error:
        need(False, f"all-MiniLM-L6-v2 cannot be downloaded: {error}")
    options = ["--target", "onnxruntime", "--shape", "input_ids=1x128", "--json", tmp_path / "r.json"]
    done = subprocess.run(
        [sys.executable, "-c", WITHIN_2_GB, "check", path, *options], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads((tmp_path / "r.json").read_text())["outputs"][0]["type"] == "float32[1×128×384]"


@pytest.mark.parametrize("scales", ["stored", "from a Constant"])
def test_weights_with_a_scale_per_channel_and_no_zero_point_pass(scales):
    source = "Identity(stored)" if scales == "stored" else "Constant<value = float[2] {0.01, 0.02}>()"
    body = f"""q = QuantizeLinear(x, s, z) f = DequantizeLinear(q, s, z)
        ws = {source} w = DequantizeLinear<axis=0>(weights, ws)
        c = Conv(f, w) r = QuantizeLinear(c, s, z) y = DequantizeLinear(r, s, z)"""
    numbers = {
        "s": np.float32(0.001),
        "z": np.uint16(32768),
        "stored": np.float32([0.01, 0.02]),
        "weights": np.int8([127, -100, 90, 5]).reshape(2, 2, 1, 1),
    }
    graph = ol.load(model_bytes(f"g (float[1,2,4,4] x) => (float[] y) {{ {body} }}", **numbers))
    plan = ol.partition(graph, "onnxruntime")
    assert ol.compare(plan).passed and plan.notes == ()


def with_an_outlier():
    x = floats(1, 64)
    x[0, 0] = 800
    return x


@pytest.mark.parametrize("level", [1, 4])
def test_matmul_n_bits_on_int8_inputs_is_a_mismatch_that_is_explained(level):
    options = f"K=64, N=16, bits=4, block_size=32, accuracy_level={level}"
    text = (
        f"g (float[1,64] x) => (float[] y) {{ p = com.microsoft.MatMulNBits<{options}>(x, w, s) y = Neg(p) }}"
    )
    weights = np.random.default_rng(0).integers(0, 256, (16, 2, 16), np.uint8)
    # The outlier's own weight is zero, so that it widens no tolerance.
    weights[:, 0, 0] = 0x88
    plan = ol.partition(ol.load(model_bytes(text, w=weights, s=floats(32) / 20)), "onnxruntime")
    result = ol.compare(plan, with_an_outlier(), atol=0.01)
    assert result.to_dict()["culprits"] == ([0] if level == 4 else [])
    assert result.passed == (level == 1)
    assert any("rounds the input of operator 0" in note for note in plan.notes) == (level == 4)


def test_the_matmul_n_bits_that_the_optimiser_makes_is_explained_and_can_be_made_precise():
    body = "w = DequantizeLinear<axis=0, block_size=32>(q, s) y = MatMul(x, w)"
    weights = np.random.default_rng(0).integers(-8, 8, (64, 16)).astype(ml_dtypes.int4)
    graph = ol.load(model_bytes(f"g (float[1,64] x) => (float[] y) {{ {body} }}", q=weights, s=floats(2, 16)))
    plan = ol.partition(graph, "onnxruntime")
    assert ol.compare(plan).verdict == "mismatch"
    assert "may turn operator 1 (MatMul) into MatMulNBits" in plan.notes[0]

    plan = ol.partition(graph, ol.target("onnxruntime", qdq_matmulnbits_accuracy_level="1"))
    assert ol.compare(plan).passed and plan.notes == ()


@pytest.mark.parametrize(
    ("first", "host", "passes"), [("Neg", [], True), ("Neg", [2], False), ("Relu", [], False)]
)
def test_activations_of_4_bits(first, host, passes):
    """They cannot cross a boundary, and ONNX Runtime drops a Relu before them."""
    body = f"a = {first}(x) q = QuantizeLinear(a, s, z) y = DequantizeLinear(q, s, z)"
    numbers = {"s": np.float32(0.1), "z": np.array(1, ml_dtypes.int4)}
    graph = ol.load(model_bytes(f"g (float[16] x) => (float[] y) {{ {body} }}", **numbers))
    assert ol.compare(ol.partition(graph, "onnxruntime", host=host), floats(16)).passed == passes
