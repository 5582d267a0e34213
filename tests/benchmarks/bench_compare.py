"""What a whole comparison costs: over a dataset, from the command line, and in memory.

Name some of the parts to run only those: `python -m tests.benchmarks.bench_compare dataset memory`.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import offloadlab as ol
from offloadlab import ops
from offloadlab.tools.conformance import models
from tests.support.needs import corpus
from tests.support.oracles import litert, random_inputs
from tests.support.timing import best_times, peak_resident_bytes, report
from tests.support.vela_command import run_vela

TARGET = "ethos-u55-128"
MOBILENET = "mobilenet_v2_224_int8"


def dataset():
    for name, size, goal in ((MOBILENET, 16, 1.0), ("vww_int8", 128, 1.5), ("kws_int8", 128, 1.5)):
        graph = ol.load(corpus(f"{name}.tflite"))
        samples = [random_inputs(graph, seed) for seed in range(size)]
        compare = partial(ol.compare, ol.partition(graph, TARGET), ol.Dataset(samples))
        invoke = litert(graph.origin.data, samples[0]).invoke
        times = best_times(4, compare, lambda invoke=invoke, size=size: [invoke() for _ in range(size)])
        report(f"compare {name}, per sample of {size}", *(seconds / size for seconds in times), goal)


def spreading():
    """In wall time, with the start of the processes."""
    for name, size in ((MOBILENET, 300), ("vww_int8", 4000)):
        graph = ol.load(corpus(f"{name}.tflite"))
        data = ol.Dataset([random_inputs(graph, seed) for seed in range(size)])
        alone, shared = (ol.compare(ol.partition(graph, TARGET), data, processes=n) for n in (None, 2))
        assert shared.to_dict() | {"timing": None} == alone.to_dict() | {"timing": None}
        report(f"{size} samples of {name}, two processes", shared.seconds, alone.seconds, 0.65)


def command():
    model = corpus(f"{MOBILENET}.tflite")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "sample.npy", random_inputs(ol.load(model))[0])
        words = [sys.executable, "-m", "offloadlab", "check", model, "--inputs", folder / "sample.npy"]

        def check(*more):
            subprocess.run([*words, *more], check=True, capture_output=True)

        with_report = partial(check, "--report", folder / "report.html")
        vela, plain, reported = best_times(3, partial(run_vela, model, folder), check, with_report)
    report("check MobileNet v2, against the vela command", plain, vela, 2)
    report("check --report, against check", reported, plain, 2.5)


def memory():
    with tempfile.TemporaryDirectory() as name:
        frames, weights = Path(name, "frames.tflite"), Path(name, "weights.tflite")
        activations = write_convolutions_at_1080p(frames)
        report("three convolutions at 1080p, Ethos-U", peak_of_check(frames, TARGET), activations, 10, "MB")
        write_dense_layers(weights)
        peak = peak_of_check(weights, "xnnpack")
        report("336 MB of weights, XNNPACK", peak, weights.stat().st_size, 6, "MB")


def write_convolutions_at_1080p(path):
    """Gives the bytes of all activations."""
    net = models.Net()
    x = net.input((1, 1080, 1920, 3))
    for channels in (16, 16, 3):
        x = models.conv(net, x, (3, 3), (1, 1), models.SAME, (1, 1), channels=channels)
    path.write_bytes(net.finish(x))
    graph = ol.load(path)
    return sum(value.type.nbytes for value in (*graph.inputs, *(node.output for node in graph.nodes)))


def write_dense_layers(path):
    rng, x = np.random.default_rng(0), ol.input("x", (1, 4096), "int8", scale=0.05)
    for _ in range(20):
        weights = ops.constant(rng.integers(-127, 128, (4096, 4096), np.int8), "int8", scale=0.0002)
        x = ops.dense(x, weights, scale=0.05)
    ol.save(ol.graph(x), path)


def peak_of_check(model, target):
    return peak_resident_bytes([sys.executable, "-m", "offloadlab", "check", model, "--target", target])


PARTS = {"dataset": dataset, "spreading": spreading, "command": command, "memory": memory}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
