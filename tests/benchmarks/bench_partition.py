"""Partitioning, comparing and starting up, each against a yardstick measured in the same run."""

import gc
import os
import resource
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import offloadlab as ol
from offloadlab import ops
from offloadlab.formats import tflite
from tests.support.needs import corpus
from tests.support.oracles import litert, random_inputs

RULE_TARGETS = {"acl": ("NHWC", "uint8"), "bnns": ("NCHW", "float32"), "ethos-n78": ("NHWC", "uint8")}


def cpu_seconds():
    """Ours, that of finished children and, on Linux, that of the workers that are still running."""
    finished = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = time.process_time() + finished.ru_utime + finished.ru_stime
    for children in Path(f"/proc/{os.getpid()}/task").glob("*/children"):
        for child in children.read_text().split():
            threads = Path(f"/proc/{child}/task").glob("*/schedstat")
            seconds += sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9
    return seconds


def best_times(rounds, *works):
    best = [float("inf")] * len(works)
    for _ in range(rounds):
        for position, work in enumerate(works):
            gc.collect()
            start = cpu_seconds()
            work()
            best[position] = min(best[position], cpu_seconds() - start)
    return best


def report(what, ours, theirs, goal):
    print(f"{what:52} {ours * 1e3:8.2f} ms ÷ {theirs * 1e3:8.2f} ms = {ours / theirs:5.2f} (goal {goal})")


def chain(length, layout="NHWC", dtype="uint8"):
    random = np.random.default_rng(0)
    quantization = {} if dtype == "float32" else {"scale": 0.05, "zero_point": 128}
    x = ol.input("x", (1, 4, 4, 4), dtype, **quantization)
    for _ in range(length):
        weights = ol.constant(random.integers(0, 256, (4, 1, 1, 4)), dtype, **quantization)
        x = ops.conv2d(x, weights, np.zeros(4), layout=layout, kernel_layout="OHWI", **quantization)
    return ol.graph(x)


def partition(graph, target):
    assert all(row.placement == "accelerator" for row in ol.partition(graph, target).operators)


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def scaling():
    files = [tflite.write(chain(length)).data for length in (10_000, 1_000)]
    works = [lambda data=data: partition(ol.load(data), "ethos-n78") for data in files]
    report("load and partition, 10,000 ÷ 1,000 operators", *best_times(3, *works), 13)
    large, small = map(peak_bytes, works)
    sizes = f"{large / 1e6:8.2f} MB ÷ {small / 1e6:8.2f} MB"
    print(f"{'the same, peak memory':52} {sizes} = {large / small:5.2f} (goal 13)")


def long_chain(length=100_000):
    """Nothing may recurse on a graph's depth, in either format."""
    x = y = ol.input("x", (1, 4), "float32")
    for _ in range(length):
        y = ops.add(y, x)
    built = ol.graph(y)
    for name, target in (("chain.tflite", "xnnpack"), ("chain.onnx", "acl")):
        with tempfile.TemporaryDirectory() as folder:
            ol.save(built, path := Path(folder, name))
            marks = [cpu_seconds()]
            graph = ol.load(path)
        marks.append(cpu_seconds())
        ol.partition(graph, target)
        marks.append(cpu_seconds())
        assert ol.structural_equal(graph, built)
        marks.append(cpu_seconds())
        assert ol.run(graph, np.ones((1, 4), "float32"))[0].tolist() == [[length + 1] * 4]
        seconds = np.diff([*marks, cpu_seconds()])
        steps = zip(("load", f"partition for {target}", "compare structurally", "run"), seconds, strict=True)
        print(f"{length:,} operators, {name}:", ", ".join(f"{step} {took:.1f} s" for step, took in steps))


def against_litert():
    data = corpus("mobilenet_v2_224_int8.tflite").read_bytes()
    mobilenet = ol.load(data)
    inputs = random_inputs(mobilenet)
    yardstick = litert(data, inputs).invoke
    plan = ol.partition(mobilenet, "xnnpack")
    report("compare MobileNet v2 on XNNPACK", *best_times(6, lambda: ol.compare(plan, inputs), yardstick), 4)
    for target, kind in RULE_TARGETS.items():
        graph = chain(10_000, *kind)
        times = best_times(3, lambda graph=graph, target=target: partition(graph, target), yardstick)
        report(f"partition 10,000 convolutions, {target}", *times, 8)


def starting():
    def python(*arguments):
        return lambda: subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)

    for what in (("-c", "import offloadlab"), ("-m", "offloadlab", "--help")):
        report(" ".join(what[1:]), *best_times(5, python(*what), python("-c", "import numpy")), 3)


if __name__ == "__main__":
    starting()
    against_litert()
    scaling()
    long_chain()
