"""A dataset that is shared among processes gives the very result that one process does."""

import json
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.cli import main
from offloadlab.comparison import spreading
from offloadlab.reference import program
from tests.support import control_flow
from tests.support.devices import cluster
from tests.support.oracles import random_inputs


@pytest.fixture(autouse=True)
def small_shares(monkeypatch):
    monkeypatch.setattr(spreading, "_MOST_SAMPLES_IN_A_SHARE", 4)


@pytest.fixture
def single_batches(monkeypatch):
    monkeypatch.setattr(program, "_BATCH_BYTES", 1)


class Counting(ThreadPoolExecutor):
    jobs = 0

    def submit(self, *arguments):
        self.jobs += 1
        return super().submit(*arguments)


def record(result):
    return {key: item for key, item in result.to_dict().items() if key != "timing"}


def samples(graph, count=13):
    return ol.Dataset([random_inputs(graph, seed) for seed in range(count)])


def bundled(target="ethos-u55-128"):
    return ol.partition(ol.load(ol.examples.model()), target)


def faulty():
    return ol.inject(bundled("xnnpack"), 1, lambda y: y + 3 * (int(y.sum()) % 5 == 0))


PLANS = {
    "exact": bundled,
    "pinned": lambda: ol.partition(ol.load(ol.examples.model()), "ethos-u55-128", host=[1]),
    "faulty on some samples": faulty,
    "floats": lambda: ol.partition(ol.load(ol.examples.model("onnx")), "onnxruntime"),
    "a program": lambda: ol.partition(
        ol.load(ol.examples.model("executorch"), tosa=ol.examples.model("tosa"))
    ),
    "a branch": lambda: ol.partition(ol.load(control_flow.if_model()), "ethos-u55-128"),
}


@pytest.mark.parametrize("name", PLANS)
def test_the_result_is_the_same(name, single_batches):
    plan = PLANS[name]()
    data = samples(plan.graph)
    alone = ol.compare(plan, data)
    with Counting(2) as executor:
        shared = ol.compare(plan, data, executor=executor)
    assert executor.jobs == 3
    assert record(shared) == record(alone)
    assert (shared.verdict == "mismatch") == (name == "faulty on some samples")
    np.testing.assert_equal(vars(shared.example), vars(alone.example))


def test_local_processes_score_labels_and_a_metric_made_here():
    plan, data = faulty(), ol.examples.dataset()
    assert len(data) > program.prepare(plan.graph).batch_size
    options = {"metric": lambda expected, actual: np.abs(expected[0] - actual[0]).max()}
    shared = ol.compare(plan, data, processes=2, **options)
    assert shared.accuracy.samples == 500
    assert record(shared) == record(ol.compare(plan, data, **options))


def test_the_command_on_a_cluster(tmp_path):
    with cluster() as device:
        words = ["check", "--target", "xnnpack", "--json"]
        assert main([*words, str(tmp_path / "far.json"), "--scheduler", f"127.0.0.1:{device.port}"]) == 0
    assert main([*words, str(tmp_path / "near.json")]) == 0
    far, near = (json.loads((tmp_path / name).read_text()) for name in ("far.json", "near.json"))
    assert far | {"timing": None} == near | {"timing": None}


def test_a_process_that_fails_is_an_error_and_no_verdict(single_batches):
    class Broken(ThreadPoolExecutor):
        def submit(self, *_):
            future = Future()
            future.set_exception(ModuleNotFoundError("No module named 'ethosu'"))
            return future

    plan = bundled()
    with pytest.raises(ol.Error, match="in another process: No module named 'ethosu'"):
        ol.compare(plan, samples(plan.graph), executor=Broken())


def test_a_bad_sample_gives_the_error_that_it_gives_in_one_process(single_batches):
    table = ops.constant(np.ones((4, 8), np.float32))
    graph = ol.graph(ops.relu(ops.gather(table, ol.input("i", (2,), "int32"))))
    data = ol.Dataset([np.array([0, 9 if n == 6 else 1], np.int32) for n in range(9)])
    plan, messages = ol.partition(graph, "xnnpack"), set()
    for executor in (None, ThreadPoolExecutor(1)):
        with pytest.raises(ol.Error, match="9") as raised:
            ol.compare(plan, data, executor=executor)
        messages.add(str(raised.value))
    assert len(messages) == 1


def test_what_cannot_be_shared_says_why():
    plan, lock = bundled("xnnpack"), threading.Lock()
    data = samples(plan.graph, 2)
    with pytest.raises(ol.Error, match="cannot be sent to another process"):
        ol.compare(ol.inject(plan, 1, lambda y: y + lock.locked()), data, executor=Counting())
    with pytest.raises(ol.InputError, match="only one of"):
        ol.compare(plan, data, processes=2, executor=Counting())
    with pytest.raises(ol.InputError, match="at least 1, not 0"):
        ol.compare(plan, data, processes=0)
    frames = ol.Dataset([random_inputs(plan.graph)] * 2, sequence=True)
    with pytest.raises(ol.InputError, match="depend on one another"):
        ol.compare(plan, frames, processes=2)
