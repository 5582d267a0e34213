"""The reference's CPU time as a share of that of LiteRT's reference kernels, and how loading scales."""

import time
import tracemalloc

import numpy as np

from offloadlab import formats, ir, ops, reference
from offloadlab.formats import tflite
from tests.support.needs import corpus
from tests.support.oracles import litert, random_inputs

SAMPLES = 64


def best_times(rounds, *works):
    """The least CPU time of each, taking turns."""
    best = [float("inf")] * len(works)
    for _ in range(rounds):
        for position, work in enumerate(works):
            start = time.process_time()
            work()
            best[position] = min(best[position], time.process_time() - start)
    return best


def report(what, ours, theirs, goal):
    print(f"{what:52} {ours * 1e3:8.2f} ms ÷ {theirs * 1e3:8.2f} ms = {ours / theirs:5.2f} (goal {goal})")


def running(name, goal, dataset_goal=None):
    data = corpus(f"{name}.tflite").read_bytes()
    graph = formats.load(data)
    samples = [random_inputs(graph, seed) for seed in range(SAMPLES if dataset_goal else 1)]
    program, theirs = reference.prepare(graph, fallback=False), litert(data, samples[0])
    rounds = 30 if dataset_goal else 5
    report(f"{name}, one input", *best_times(rounds, lambda: program.run(samples[0]), theirs.invoke), goal)
    if dataset_goal:
        times = best_times(
            3, lambda: list(program.run_many(samples)), lambda: [theirs.invoke() for _ in samples]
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


def peak_memory(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def loading():
    works = [lambda data=data: formats.load(data) for data in map(convolution_chain, (10_000, 1_000))]
    report("loading 10,000 convolutions, against 1,000", *best_times(2, *works), 13)
    large, small = map(peak_memory, works)
    print(
        f"{'the same, peak memory':52} {large / 1e6:8.2f} MB ÷ {small / 1e6:8.2f} MB "
        f"= {large / small:5.2f} (goal 13)"
    )


def long_chain():
    y, one = ops.input("x", (1,)), ops.constant([1.0])
    for _ in range(100_000):
        y = ops.add(y, one)
    built = ir.collect([y])
    data, start = tflite.write(built).data, time.process_time()
    graph = formats.load(data)
    assert ir.structural_equal(graph, built)
    assert reference.prepare(graph).run([np.zeros(1, "float32")])[0] == 100_000
    print(f"a chain of 100,000 operators loads, compares and runs in {time.process_time() - start:.1f} s")


if __name__ == "__main__":
    running("mobilenet_v2_224_int8", 0.6)
    for model in ("kws_int8", "vww_int8", "resnet8_int8"):
        running(model, 1.5, 0.8)
    loading()
    long_chain()
