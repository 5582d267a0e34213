"""Partitions a chain of convolutions with distinct weights on each rule target, at two lengths.

Run from the project's root: python tests/benchmarks/bench_rule_targets.py
"""

import time

import numpy as np

import offloadlab as ol
from offloadlab import ops


def chain(length, layout, dtype):
    random = np.random.default_rng(0)
    quantization = {} if dtype == "float32" else {"scale": 0.05, "zero_point": 128}
    x = ol.input("x", (1, 4, 4, 4), dtype, **quantization)
    for _ in range(length):
        weights = ol.constant(random.integers(0, 256, (4, 1, 1, 4)), dtype, **quantization)
        x = ops.conv2d(x, weights, np.zeros(4), layout=layout, kernel_layout="OHWI", **quantization)
    return ol.graph(x)


def seconds(graph, target):
    started = time.process_time()
    plan = ol.partition(graph, target)
    assert all(row.placement == "accelerator" for row in plan.operators)
    return time.process_time() - started


if __name__ == "__main__":
    for name, layout, dtype in [
        ("acl", "NHWC", "uint8"),
        ("bnns", "NCHW", "float32"),
        ("ethos-n78", "NHWC", "uint8"),
    ]:
        target = ol.target(name)
        short, long = (seconds(chain(length, layout, dtype), target) for length in (1_000, 10_000))
        print(f"{name}: 10,000 convolutions in {long:.2f} CPU seconds, {long / short:.1f} times 1,000")
