import json
import resource
import subprocess
import sys

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import backends, ops
from offloadlab.cli import main
from tests.support.needs import corpus
from tests.support.onnx_models import model_bytes
from tests.support.tflite_files import Sketch


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, command="check"):
        status = main([command, *map(str, arguments)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def model():
    return ol.examples.model()


def test_the_answer_comes_first_and_the_result_file_has_the_promised_fields(check, tmp_path):
    status, out, err = check(
        corpus("resnet8_int8.tflite"), "--target", "xnnpack", "--json", "new/result.json"
    )
    assert (status, err) == (0, "")
    assert out.startswith("Passed (rounding)")
    assert "evidence: library" in out
    result = json.loads((tmp_path / "new/result.json").read_text())
    assert (result["format"], len(result["model"]["sha256"]), result["arithmetic"]) == (1, 64, "litert")
    assert result["regions"][0]["engine"].keys() >= {"name", "version", "evidence"}
    promised = {"index", "op", "name", "placement", "region", "reasons", "local_error", "accumulated_error"}
    assert all(row.keys() >= promised | {"biased", "cycles"} for row in result["operators"])
    assert result["cost"] == {
        "npu_cycles": None,
        "npu_ms": None,
        "ram_bytes": None,
        "file_bytes": None,
        "sram_bytes": None,
        "flash_bytes": None,
        "boundary_bytes": 7242,
    }


def test_the_report_and_the_plain_command_give_the_same_result(check, tmp_path):
    plain = check("--json", "plain.json", "--host", 12)
    reported = check("--json", "reported.json", "--report", "report.html", "--host", 12)
    results = [json.loads((tmp_path / f"{name}.json").read_text()) for name in ("plain", "reported")]
    assert plain[0] == reported[0] == 0
    assert {**results[0], "timing": None} == {**results[1], "timing": None}
    assert results[0]["regions"][0]["target"] == "ethos-u55-128"
    assert results[0]["model"]["sha256"] in (tmp_path / "report.html").read_text()
    assert "Report: report.html" in reported[1]


def test_without_a_report_no_kernel_or_plotting_library_is_loaded(model):
    program = (
        "import sys; from offloadlab.cli import main; main(sys.argv[1:]);"
        "sys.exit(' '.join({'papermill', 'jupyter_client', 'matplotlib', 'onnx'} & sys.modules.keys()) or 0)"
    )
    run = subprocess.run([sys.executable, "-c", program, "check", model], capture_output=True, check=False)
    assert (run.returncode, run.stderr) == (0, b"")


def test_help_loads_no_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "offloadlab", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "offloadlab.cli" in imports and "numpy" not in imports


def test_not_passed_is_status_1(check, model):
    assert check(ol.examples.model("float32"))[0] == 1
    assert check(corpus("resnet8_int8.tflite"), "--target", "xnnpack", "--atol", 0)[0] == 1


def test_operators_can_be_kept_on_the_host(check, model):
    status, out, _ = check(model, "--host", "0,12")
    assert (status, out.count("pinned to the host")) == (0, 2)


def test_weaker_evidence_than_required_fails(check, model):
    assert check(model, "--require-evidence", "simulated")[0] == 0
    status, out, _ = check(ol.examples.model("onnx"), "--target", "bnns", "--require-evidence", "library")
    assert status == 1
    assert "this run's is stand-in" in out


def test_a_baseline_passes_unchanged_and_says_what_got_worse(check, model):
    check(model, "--json", "old.json")
    assert check(model, "--baseline", "old.json", "--margin", 0)[0] == 0
    status, out, _ = check(model, "--target", "ethos-u55-32", "--baseline", "old.json")
    assert status == 1
    assert "worse: NPU cycles went from" in out


def test_a_dynamic_batch_is_named_once_and_can_be_bound(check, tmp_path):
    path = corpus("resnet8_int8.tflite")
    assert check(path, "--target", "xnnpack")[1].count("dynamic axis 0 is bound to 1") == 1
    check(path, "--target", "xnnpack", "--shape", "input_1_int8=2x32x32x3", "--json", "two.json")
    assert json.loads((tmp_path / "two.json").read_text())["outputs"][0]["type"] == "int8[2×10]"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.tflite"], "absent.tflite"),
        (["absent.tflite", "--report", "report.html"], "absent.tflite"),
        (["--target", "ethos-u99"], "no target"),
        (["--option", "speed=11"], "no option 'speed'"),
        (["--arithmetic", "exact"], "litert"),
        (["--atol", "-1"], "atol must be"),
        (["--labels", "labels.txt"], "needs --inputs"),
        (["--baseline", "absent.json"], "Cannot read"),
        (["--json", "."], "is a folder"),
        (["--json", "a", "--report", "a"], "would overwrite"),
        (["--baseline", "old.json", "--json", "old.json"], "would overwrite"),
    ],
)
def test_bad_input_is_status_2_and_one_message(check, tmp_path, arguments, message):
    status, out, err = check(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not list(tmp_path.iterdir())


def test_odd_names_stay_text_in_the_terminal_json_and_csv(check, tmp_path):
    name = '=a,"b"\n\x1b[2J<b>é名'
    ol.save(ol.graph(ops.relu(ol.input(name, (1, 4), "float32"))), tmp_path / "=m\x1b.tflite")
    np.save(tmp_path / "x.npy", np.eye(3, 4, dtype=np.float32))
    status, out, _ = check("=m\x1b.tflite", "--target", "xnnpack", "--inputs", "x.npy", "--json", "r.json")
    assert (status, "\x1b" in out) == (0, False)
    assert json.loads((tmp_path / "r.json").read_text())["model"]["name"] == "=m\x1b.tflite"
    status, out, _ = check(
        "=m\x1b.tflite", "--target", "xnnpack", "--csv", "t.csv", "--picture", "t.png", command="sweep"
    )
    assert (status, "\x1b" in out) == (0, False)
    assert (tmp_path / "t.csv").read_text().splitlines()[1].startswith("'=m")
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")


def test_without_vela_the_default_target_is_xnnpack_with_a_note(check, model, monkeypatch):
    monkeypatch.setattr(backends, "find_spec", lambda name: None)
    status, out, _ = check(model)
    assert status == 0
    assert "The target is xnnpack, because" in out


def test_targets_lists_each_with_its_engine(check):
    status, out, _ = check(command="targets")
    assert status == 0
    assert all(name in out for name in backends.all_factories())
    assert {"(evidence: simulated)", "(evidence: modelled)"} <= {
        line[line.find("(evidence") :] for line in out.splitlines()
    }


@pytest.mark.parametrize(("side", "cause"), [(500_000, "above the limit"), (22_000, "Out of memory")])
def test_a_huge_tensor_gets_one_message_under_a_memory_cap(tmp_path, side, cause):
    sketch = Sketch()
    sketch.operator("ADD", [x := sketch.input((side, side)), x], [sketch.output((side, side))], "Add")
    (path := tmp_path / "huge.tflite").write_bytes(sketch.data)
    done = subprocess.run(
        [sys.executable, "-m", "offloadlab", "check", path, "--target", "onnxruntime"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 2 and cause in done.stderr and "Traceback" not in done.stderr


def test_a_gap_in_the_coverage_fails_unless_it_is_allowed(check, tmp_path):
    text = "g (float[1,8] x) => (float[1,8] y) { r = Neg(x) y = com.microsoft.QuickGelu(r) }"
    (tmp_path / "m.onnx").write_bytes(model_bytes(text))
    status, out, _ = check("m.onnx")
    assert status == 1 and out.startswith("Not passed (unchecked): 1 operator could not be compared.")
    assert check("m.onnx", "--allow-unchecked", "--min-agreement", "1")[0] == 0


def test_recorded_outputs_of_a_float_model_need_no_target(check, tmp_path):
    graph, data = ol.graph(ops.tanh(ol.input("x", (1, 4)))), np.eye(3, 4, dtype=np.float32)
    ol.save(graph, tmp_path / "m.tflite")
    np.save(tmp_path / "x.npy", data)
    np.save(tmp_path / "y.npy", ol.run(graph, ol.Dataset(data))[0])
    arguments = ("m.tflite", "--inputs", "x.npy", "--outputs", "y.npy")
    status, out, _ = check(*arguments)
    assert status == 0 and out.startswith("Passed (exact)")
    assert check(*arguments, "--target", "ethos-u55-128")[1].startswith("Not passed (not-offloaded)")
