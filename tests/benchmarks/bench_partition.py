"""Partitioning, comparing and starting up, each against a yardstick measured in the same run."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import offloadlab as ol
from offloadlab import ops
from offloadlab.formats import tflite
from tests.support.needs import corpus
from tests.support.oracles import litert, random_inputs
from tests.support.timing import best_times, cpu_seconds, peak_bytes, report

RULE_TARGETS = {"acl": ("NHWC", "uint8"), "bnns": ("NCHW", "float32"), "ethos-n78": ("NHWC", "uint8")}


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


def scaling():
    files = [tflite.write(chain(length)).data for length in (10_000, 1_000)]
    works = [lambda data=data: partition(ol.load(data), "ethos-n78") for data in files]
    report("load and partition, 10,000 ÷ 1,000 operators", *best_times(3, *works), 13)
    report("the same, peak memory", *map(peak_bytes, works), 13, "MB")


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
