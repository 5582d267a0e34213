import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import offloadlab as ol
from tests.support.graphs import FaultyWhenFused, conv_chain, float_chain, target_of
from tests.support.needs import corpus


def script(folder):
    return subprocess.run(
        [sys.executable, folder / "reproduce.py"], capture_output=True, text=True, check=False
    )


def test_a_fault_in_one_operator_reduces_to_that_operator(tmp_path):
    plan = ol.partition(ol.load(corpus("resnet8_int8.tflite")), "xnnpack")
    case = ol.reduce(ol.compare(ol.inject(plan, 7, lambda y: y + 4)), tmp_path / "case")
    assert [(node.index, node.label) for node in case.graph.nodes] == [(7, "ADD")]
    saved = ol.load(tmp_path / "case/model.tflite")
    assert ol.structural_equal(saved, case.graph)
    inputs = [np.load(tmp_path / f"case/input_{place}.npy") for place in range(2)]
    np.testing.assert_array_equal(inputs, case.inputs)
    np.testing.assert_array_equal(ol.run(saved, inputs)[0], np.load(tmp_path / "case/expected_0.npy"))
    run = script(tmp_path / "case")
    assert run.returncode == 1
    assert "differs beyond atol=1" in run.stderr


def test_a_fault_that_needs_two_operators_keeps_just_those():
    target = replace(target_of("a"), engine=FaultyWhenFused())
    case = ol.reduce(ol.compare(ol.partition(float_chain(), target)))
    assert [node.index for node in case.graph.nodes] == [2, 3]
    assert ol.compare(ol.partition(case.graph, target), case.inputs).verdict == "mismatch"


def test_the_script_runs_a_built_in_target_again(tmp_path):
    plan = ol.partition(ol.load(corpus("resnet8_int8.tflite")), "xnnpack")
    case = ol.reduce(ol.compare(plan, atol=0), tmp_path)
    assert len(case.graph.nodes) == 1
    run = script(tmp_path)
    assert (run.returncode, run.stderr) == (1, "")
    assert "misses atol=0" in run.stdout


def test_nothing_is_overwritten_and_a_pass_cannot_be_reduced(tmp_path):
    plan = ol.partition(conv_chain(), "xnnpack")
    (tmp_path / "README.txt").write_text("mine")
    with pytest.raises(ol.Error, match="not an empty folder"):
        ol.reduce(ol.compare(ol.inject(plan, 3, lambda y: y + 9)), tmp_path)
    assert (tmp_path / "README.txt").read_text() == "mine"
    with pytest.raises(ol.Error, match="Only a mismatch"):
        ol.reduce(ol.compare(plan))
