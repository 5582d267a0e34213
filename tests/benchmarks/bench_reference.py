"""The reference's CPU time as a share of that of LiteRT's reference kernels, and how loading scales."""

import numpy as np

import offloadlab as ol
from offloadlab import formats, ir, ops
from offloadlab.formats import tflite
from tests.support.needs import corpus
from tests.support.oracles import litert, random_inputs
from tests.support.timing import best_times, peak_bytes, report

SAMPLES = 64


def running(name, goal, dataset_goal=None):
    data = corpus(f"{name}.tflite").read_bytes()
    graph = formats.load(data)
    samples = [random_inputs(graph, seed) for seed in range(SAMPLES if dataset_goal else 1)]
    dataset, theirs = ol.Dataset(samples), litert(data, samples[0])
    rounds = 30 if dataset_goal else 5
    times = best_times(rounds, lambda: ol.run(graph, samples[0], fallback=False), theirs.invoke, brief=True)
    report(f"{name}, one input", *times, goal)
    if dataset_goal:
        times = best_times(
            3, lambda: ol.run(graph, dataset, fallback=False), lambda: [theirs.invoke() for _ in samples]
        )
        report(f"{name}, per input over {SAMPLES}", *(seconds / SAMPLES for seconds in times), dataset_goal)


def convolution_chain(length):
    rng = np.random.default_rng(0)
    y = ops.input("x", (1, 8, 8, 4), "int8", scale=0.1)
    for _ in range(length):
        w = ops.constant(
            rng.integers(-127, 128, (4, 1, 1, 4)), "int8", scale=rng.uniform(0.01, 0.02, 4), axis=0
        )
        y = ops.conv2d(y, w, rng.integers(-99, 99, 4), scale=0.1)
    return tflite.write(ir.collect([y])).data


def loading():
    works = [lambda data=data: formats.load(data) for data in map(convolution_chain, (10_000, 1_000))]
    report("loading 10,000 convolutions, against 1,000", *best_times(2, *works), 13)
    report("the same, peak memory", *map(peak_bytes, works), 13, "MB")


if __name__ == "__main__":
    running("mobilenet_v2_224_int8", 0.3)
    for model in ("kws_int8", "vww_int8", "resnet8_int8"):
        running(model, 1.5, 0.8)
    loading()
