import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import cli
from offloadlab.tools.conformance import drawing, judging, limits, stimuli
from offloadlab.tools.conformance.findings import Findings
from tests.support.needs import ROOT

NARROW = """
import numpy as np
import offloadlab as ol

def npu(bits=24):
    def rescale(sums, ratio):
        return np.floor(((sums + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)) * ratio + 0.5)

    int8 = ol.require("dtype", lambda unit: unit.result.dtype, equals="int8")
    depth = ol.require("depth", lambda unit: unit.data.shape[-1], at_least=2, at_most=700)
    engine = ol.ModelledEngine("my NPU", requantize=rescale)
    return ol.Target("my-npu", [ol.pattern("dense", int8, depth)], engine=engine)
"""


def here(target, cases, seed=0, **options):
    with ThreadPoolExecutor(1) as executor:
        return ol.conformance(target, cases, seed, executor=executor, **options)


@pytest.fixture
def narrow(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "npu.py").write_text(NARROW)
    return f"{tmp_path}/npu.py:npu"


def test_the_command_finds_an_overflow_and_saves_it_for_a_bug_tracker(narrow, tmp_path, capsys):
    out, summary = tmp_path / "out", tmp_path / "summary.md"
    words = ["conformance", "--target", narrow, "--cases", "16", "--out", str(out), "--summary", str(summary)]
    assert cli.main(words) == 1
    printed = capsys.readouterr().out
    taken, refused, right, wrong = map(int, re.search(r"^dense +(.*)", printed, re.MULTILINE)[1].split())
    assert taken == right + wrong and min(refused, right, wrong) > 0
    assert "❌" in summary.read_text() and "wrong 8-bit dense" in summary.read_text()

    suite = ElementTree.parse(out / "junit.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("16", str(wrong))
    (report,) = (path for path in out.iterdir() if path.is_dir())
    x, weights = ol.load(report / "model.tflite").nodes[0].operands[:2]
    products = (np.load(report / "input_0.npy").astype(int) - x.type.zero_point) * weights.data
    # One row is left, and it is just long enough to overflow. The bias is below 1,000.
    assert len(products) == 1 and -1000 < abs(products.sum()) - 2**23 < abs(products).max() + 1000
    again = subprocess.run([sys.executable, report / "reproduce.py"], capture_output=True, text=True)
    assert again.returncode == 1 and "adds error beyond tolerance" in again.stdout

    assert cli.main(words) == 2 and "none is overwritten" in capsys.readouterr().err


def test_a_sound_target_passes_on_both_sides_of_each_limit_and_a_seed_repeats(narrow):
    target = ol.target(narrow, bits=32)
    table = here(target, 24)
    assert len(table) == 24 and Findings(table).passed and table.attrs["notes"] == ()
    at_depth = table[table["limit"].str.contains("depth")]
    found = {
        (int(re.search(r"×(\d+)\]", row.model)[1]), row.side, row.verdict == "not-offloaded")
        for row in at_depth.itertuples()
    }
    assert found == {
        (1, "outside", True),
        (2, "inside", False),
        (700, "inside", False),
        (701, "outside", True),
    }
    assert set(table["kind"]) == {"limit", "pattern", "operator", "chain"}
    assert table.equals(here(target, 24)) and not table.equals(here(target, 24, seed=1))
    assert "Passed" in ol.show.conformance(table).html


def test_a_limit_that_no_case_crosses_is_named_and_no_engine_is_no_pass():
    never = ol.require("name", lambda unit: unit.op, equals="relu")
    table = here(ol.Target("mine", [ol.pattern("relu", never), "where"]), 2)
    assert table.attrs["notes"] == (
        "No graph was found that these patterns take: where.",
        "No case crosses these limits: relu: name must = 'relu'.",
    )
    assert "nothing that mine computes could be checked" in Findings(table).headline


def test_a_limit_on_a_scale_is_met_within_a_thousandth():
    ratio = ol.require("ratio", lambda unit: unit.data.quant.scale / unit.result.quant.scale, at_most=3)
    target = ol.Target("mine", [ol.pattern("requantize", ratio)])
    found = {}
    for case in limits.survey(target, 0).at_limits:
        (node,) = case.graph(target).nodes
        found[case.side] = node.input(0).quant.scale / node.output.quant.scale
    assert 2.995 < found["inside"] <= 3 < found["outside"] < 3.005


def test_an_exception_of_the_engine_is_reduced_like_a_mismatch(tmp_path):
    def relu(node, x):
        return [x.clip(0), {}[x.size]][0] if x.shape[-1] > 2 else x.clip(0)

    floats = ol.require("dtype", lambda unit: unit.result.dtype, equals="float32")
    target = ol.Target("mine", [ol.pattern("relu", floats)], engine=ol.ModelledEngine("mine", {"relu": relu}))
    (cause,) = Findings(here(target, 4, folder=tmp_path)).causes
    assert (cause.name, cause.reduced) == ("error at float relu", "relu(float32[1×1×1×3])")
    assert "KeyError at test_conformance.py" in Path(cause.folder, "README.txt").read_text()


def test_a_case_that_kills_its_process_costs_only_itself(tmp_path):
    def relu(node, x):
        return os._exit(1) if x.shape[-1] == 8 else np.maximum(x, node.output.type.zero_point)

    narrow = ol.require("channels", lambda unit: unit.result.shape[-1], at_most=8)
    target = ol.Target("mine", [ol.pattern("relu", narrow)], engine=ol.ModelledEngine("mine", {"relu": relu}))
    table = ol.conformance(target, 3, folder=tmp_path)
    assert table["verdict"].tolist() == ["error", "not-offloaded", "exact"]
    assert "process died" in table["reason"][0]
    assert ol.load(Path(table["folder"][0], "model.tflite")).inputs[0].shape[-1] == 8


def test_a_failing_graph_that_no_format_can_express_is_saved_as_text():
    wrong = ol.ModelledEngine("mine", requantize=lambda sums, ratio: np.floor(sums * ratio) + 9)
    target = ol.Target("mine", ["conv2d bias_add requantize"], engine=wrong)
    weights = ol.constant(np.ones((1, 1, 1, 2), "int8"), scale=1)
    sums = ol.ops.conv2d(ol.input("x", (1, 3, 3, 2), "int8", scale=1), weights)
    y = ol.ops.requantize(ol.ops.bias_add(sums, ol.input("bias", (1,), "int32", scale=1)), scale=512)
    case = SimpleNamespace(seed=0, graph=lambda target: ol.graph(y))
    assert judging.judge(case, target)["cause"] == "wrong 8-bit conv2d"
    for _, files in (judging.evidence(case, target, "title"), judging.as_it_is(case, target, [])):
        assert set(files) == {"README.txt", "input_0.npy", "input_1.npy", "constant_0.npy"}
        assert b"bias_add(%0, %bias" in files["README.txt"]


def test_a_model_on_which_the_compiler_stops_is_a_failure_and_no_skipped_case():
    case = drawing.Drawn(drawing.Form("tflite", "int16"), ("hard_swish",), 0)
    row = judging.judge(case, ol.target("ethos-u55-128"))
    assert (row["verdict"], row["wrong"]) == ("error", ("HARD_SWISH",))
    assert "Vela cannot compile" in row["reason"]


def test_samples_reach_both_ends_of_each_type():
    for dtype in ("int8", "uint8", "int16"):
        graph = ol.graph(ol.ops.relu(ol.input("x", (64,), dtype, scale=1, zero_point=7)))
        values = np.array(stimuli.samples(graph, 0))
        assert (values.min(), values.max()) == (np.iinfo(dtype).min, np.iinfo(dtype).max)


@pytest.mark.parametrize(("name", "format"), [("onnxruntime", "onnx"), ("xnnpack", "tflite")])
def test_a_sound_library_passes_in_its_own_format(name, format):
    assert {form.format for form in drawing.forms_for(ol.target(name))} == {format}
    table = here(name, 12)
    assert Findings(table).passed, Findings(table).causes


def test_a_slice_of_the_long_run_finds_faults_of_vela_by_name():
    target = ol.target("ethos-u55-128")
    cases = drawing.drawn_cases(target, 0)
    suspects = [case for case, _ in zip(cases, range(1000), strict=False) if case.layers[:2] in PAIRS]
    causes = {judging.judge(case, target).get("cause") for case in suspects}
    assert {"known fault sum-of-several-axes", "known fault slice-then-extreme"} <= causes


PAIRS = {(first, second) for first in ("strided_slice", "stepped_slice") for second in ("sum", "reduce_max")}


def test_the_manual_s_examples_run():
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/backends.md").read_text(), re.DOTALL):
        exec(example, names)
    graph = ol.graph(ol.ops.relu(ol.ops.tanh(ol.ops.tanh(ol.input("x", (8,))))))
    result = ol.compare(ol.partition(graph, names["MyNpu"]()))
    assert result.passed and result.coverage.compared == (0, 1)


@pytest.mark.parametrize("arguments", [{"cases": 0}, {"cases": "9"}, {"seed": -1}])
def test_bad_numbers_are_refused(arguments):
    with pytest.raises(ol.InputError, match="must be a whole number"):
        ol.conformance("xnnpack", **arguments)


def test_random_cases_for_a_pattern_with_no_limits_are_not_empty_and_can_be_run():
    pattern = ol.pattern("conv2d")
    target = ol.Target("lenient", [pattern])
    start = limits._first_taken(pattern).settings
    for graph in (limits.WithinLimits(0, start, seed).graph(target) for seed in range(25)):
        zeros = [np.zeros(value.shape, value.dtype) for value in graph.inputs]
        assert ol.run(graph, zeros, fallback=False)[0].size
