"""A check compiles a model once, and executes its stream once for each sample."""

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.backends.ethos_u.simulator.executor import Simulator
from offloadlab.backends.ethos_u.vela import compiler, worker
from offloadlab.formats.tflite import editing
from offloadlab.partitioning import compile_plan
from offloadlab.tools.conformance.models import random_model
from tests.support.oracles import random_inputs
from tests.support.vela_command import run_vela


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(1) or original(*given))
    return calls


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u85-256"])
@pytest.mark.parametrize("seed", range(4))
def test_taps_change_no_output(accelerator, seed):
    graph = ol.load(random_model(seed, depth=3))
    compiled, inputs = compile_plan(ol.partition(graph, accelerator)), random_inputs(graph)
    traced = compiled.trace(inputs)
    np.testing.assert_equal([traced[value] for value in graph.outputs], compiled.run(inputs))


def test_each_stream_runs_once_for_a_sample(monkeypatch):
    plan = ol.partition(ol.load(ol.examples.model()), "ethos-u55-128")
    runs = counted(monkeypatch, Simulator, "run")
    assert ol.compare(plan, ol.examples.dataset(limit=3)).verdict == "exact"
    assert len(runs) == 3 * len(plan.regions)


@pytest.mark.parametrize(
    ("name_of", "compilations"),
    [("model/conv_{0}/Relu;größe,'{0}'\n".format, 1), ("a tensor".format, 2), (lambda n: chr(64 + n), 2)],
    ids=["long", "all the same", "short"],
)
def test_the_size_is_that_of_the_vela_commands_file(name_of, compilations, monkeypatch, tmp_path):
    numbers, path = iter(range(1, 60)), tmp_path / "model.tflite"
    path.write_bytes(editing.renamed(ol.examples.model().read_bytes(), lambda _: name_of(next(numbers))))
    compiler.compile_model.cache_clear()
    calls = counted(monkeypatch, worker, "compile_model")
    plan = ol.partition(ol.load(path), "ethos-u55-128")
    assert plan.cost.file_bytes == run_vela(path, tmp_path).stat().st_size
    assert len(calls) == compilations


def test_a_tap_cannot_stand_in_for_an_output_that_the_file_lacks():
    table = ops.constant(np.array([[3]]), "int8", scale=0.05)
    x = ol.input("x", (1, 1, 1, 1), "int8", scale=0.05)
    graph = ol.graph(ops.gather(table, ops.arg_max(x, 3, dtype="int64")))
    with pytest.raises(ol.TargetError, match=r"has no int8\[1×1×1×1\] for the output .* of operator 1"):
        ol.compare(ol.partition(graph, "ethos-u55-128"))
