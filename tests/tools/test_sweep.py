import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor

import pandas as pd
import pytest

import offloadlab as ol
from offloadlab.backends.ethos_u.vela import worker as vela_worker
from offloadlab.partitioning import NoEngine
from tests.support.graphs import conv_chain, float_chain
from tests.support.needs import corpus
from tests.support.onnx_models import model_bytes


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OFFLOADLAB_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def models():
    return [corpus(f"{name}.tflite") for name in ("kws_int8", "resnet8_int8", "anomaly_int8")]


class InThisThread(Executor):
    """Counts the cells it runs. After `patience` of them, the user presses Ctrl-C."""

    def __init__(self, patience=None):
        self.patience, self.ran = patience, 0

    def submit(self, job):
        future = Future()
        if self.ran == self.patience:
            future.exception = self.interrupt
            threading.Timer(0.2, future.set_result, [None]).start()
        else:
            self.ran += 1
            future.set_result(job())
        return future

    def interrupt(self):
        raise KeyboardInterrupt


def test_a_row_per_cell_that_agrees_with_a_single_comparison(models, tmp_path):
    (tmp_path / "empty.tflite").touch()
    drivers = {"driver": ["21.08", "25.03", "1.0"]}
    frame = ol.sweep([models[1], tmp_path / "empty.tflite"], ["xnnpack", "ethos-n78"], drivers)
    assert frame["options"].tolist() == ["", "driver=21.08", "driver=25.03", "driver=1.0"] * 2
    assert frame["verdict"].tolist()[:2] == ["rounding", "not-offloaded"]
    assert frame["verdict"].tolist()[3:] == ["error"] * 5
    assert "1.0" in frame["reason"][3]
    assert "empty" in frame["reason"][4]
    alone = ol.compare(ol.partition(ol.load(models[1]), "xnnpack"))
    assert frame.loc[0, ["offloaded", "regions", "output_error"]].tolist() == [14, 2, alone.outputs[0].error]
    assert frame["npu_cycles"].isna().all()


def test_built_graphs_and_a_target_made_in_a_cell_travel_and_a_crash_is_one_row():
    class Crashing(NoEngine):
        def compile(self, region, device=None):
            import os

            os._exit(1)

    rule = ol.pattern("relu", ol.require("rank", lambda unit: unit.data.type.rank, at_most=4))
    graphs = {"float": float_chain(), "int8": conv_chain()}
    frame = ol.sweep(graphs, ["xnnpack", ol.Target("mine", [rule], engine=Crashing())])
    assert frame["passed"].tolist() == [True, False, True, False]
    assert frame["verdict"][[1, 3]].tolist() == ["error", "not-offloaded"]
    assert "process died" in frame["reason"][1]


def test_an_interrupted_sweep_resumes_and_a_finished_one_starts_afresh(models):
    with pytest.raises(KeyboardInterrupt):
        ol.sweep(models, "xnnpack", executor=InThisThread(patience=2))
    second, third = InThisThread(), InThisThread()
    resumed, fresh = (ol.sweep(models, "xnnpack", executor=executor) for executor in (second, third))
    assert (second.ran, third.ran, resumed.attrs["resumed"]) == (1, 3, 2)
    pd.testing.assert_frame_equal(resumed, fresh)


def test_a_model_gives_in_another_process_what_it_gives_here(tmp_path):
    ol.save(ol.quantize(ol.load(ol.examples.model("onnx")), ol.examples.dataset(20)), tmp_path / "qdq.onnx")
    unsized = model_bytes(
        "g (float[8] x) => (float[] y) { r = LeakyRelu(x) z = NonZero(r) y = Cast<to=1>(z) }"
    )
    graphs = {"qdq": ol.load(tmp_path / "qdq.onnx"), "unsized": ol.load(unsized)}
    graphs["tflite"] = ol.load(ol.examples.model("float32"))
    # Run here first, so that the graphs are sent with kernels already prepared.
    here = ol.sweep(graphs, ["ethos-n78", "onnxruntime"], executor=InThisThread())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        there = ol.sweep(graphs, ["ethos-n78", "onnxruntime"], executor=pool)
    assert here["passed"].tolist() == [True, True, False, True, False, True]
    pd.testing.assert_frame_equal(there, here)


def test_an_onnx_file_is_resumed_too():
    arguments = [ol.examples.model("onnx")], ["onnxruntime", "bnns"]
    with pytest.raises(KeyboardInterrupt):
        ol.sweep(*arguments, executor=InThisThread(patience=1))
    assert ol.sweep(*arguments, executor=InThisThread()).attrs["resumed"] == 1


def test_a_changed_model_is_not_resumed(models, tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(models[0].read_bytes())
    with pytest.raises(KeyboardInterrupt):
        ol.sweep([path, models[2]], "xnnpack", executor=InThisThread(patience=1))
    path.write_bytes(models[1].read_bytes())
    assert ol.sweep([path, models[2]], "xnnpack", executor=InThisThread())["operators"][0] == 16


def test_a_changed_file_of_an_option_is_not_resumed(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "own.ini").write_text(vela_worker.default_config())
    options = {
        "config": "~/own.ini",
        "system_config": "Ethos_U55_High_End_Embedded",
        "memory_mode": "Shared_Sram",
    }
    arguments = [ol.examples.model()], ["ethos-u55-128", "xnnpack"], options
    for added, resumed in (("", 1), ("; changed", 0)):
        with pytest.raises(KeyboardInterrupt):
            ol.sweep(*arguments, executor=InThisThread(patience=1))
        (tmp_path / "own.ini").write_text(vela_worker.default_config() + added)
        assert ol.sweep(*arguments, executor=InThisThread()).attrs["resumed"] == resumed


def test_a_cluster_that_loses_a_worker_midway_gives_the_same_table(models):
    from distributed import LocalCluster

    targets = ["xnnpack", "ethos-n78"]
    with LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=50
    ) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--host", "127.0.0.1"]
        workers = [subprocess.Popen(command, stderr=subprocess.DEVNULL)]
        killed_while_busy = []

        def replace_the_worker():
            for _ in range(6000):
                if any(worker.processing for worker in list(cluster.scheduler.workers.values())):
                    workers[0].kill()
                    killed_while_busy.append(True)
                    break
                time.sleep(0.01)
            workers.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))

        thread = threading.Thread(target=replace_the_worker)
        thread.start()
        try:
            frame = ol.sweep(models, targets, scheduler=cluster.scheduler_address)
        finally:
            thread.join()
            for worker in workers:
                worker.kill()
                worker.wait()
    assert killed_while_busy
    assert "error" not in frame["verdict"].tolist()
    pd.testing.assert_frame_equal(frame, ol.sweep(models, targets, executor=InThisThread()))


def test_a_misspelt_option_or_target_stops_the_sweep_before_it_starts(models):
    with pytest.raises(ol.Error, match="drivre"):
        ol.sweep(models, "ethos-n78", {"drivre": ["21.08"]})
    with pytest.raises(ol.Error, match="Did you mean"):
        ol.sweep(models, "xnpack")
