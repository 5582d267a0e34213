"""Peak memory of a labelled comparison on 10,000 samples, as a multiple of that on 1,000.

Each size runs in a process of its own. Resident memory is mostly libraries, which would hide a small leak,
so the peak of what Python and NumPy allocate during the comparison is measured too.
"""

import os
import resource
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

import offloadlab as ol
from offloadlab import ops

SHAPE, SIZES = (1, 16, 16, 3), (1_000, 10_000)


def measure(path):
    rng = np.random.default_rng(0)
    x = ops.conv2d(ol.input("x", SHAPE), rng.normal(size=(8, 3, 3, 3)), strides=2, activation="relu")
    graph = ol.graph(ops.dense(x, rng.normal(size=(10, x.type.size))))
    plan = ol.partition(ol.quantize(graph, ol.Dataset(path, limit=100)), "xnnpack")
    ol.compare(plan)
    tracemalloc.start()
    ol.compare(plan, path)
    print(tracemalloc.get_traced_memory()[1], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def write_samples(path, size):
    rng = np.random.default_rng(0)
    np.savez(path, x=rng.random((int(size), *SHAPE), np.float32), labels=rng.integers(10, size=int(size)))


def in_child(*arguments):
    """On Linux a child starts with its parent's peak, so the parent must never hold the data."""
    command = [sys.executable, __file__, *map(str, arguments)]
    return [int(word) for word in subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()]


def main():
    peaks = []
    with tempfile.TemporaryDirectory() as folder:
        for size in SIZES:
            in_child("write_samples", Path(folder, "samples.npz"), size)
            peaks.append(in_child("measure", Path(folder, "samples.npz")))
    for what, few, many in zip(("allocated", "resident"), *peaks, strict=True):
        print(f"Peak {what} memory, 10,000 samples against 1,000: {many / few:.2f} × (must reach 1.2 ×)")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        {"measure": measure, "write_samples": write_samples}[sys.argv[1]](*sys.argv[2:])
    else:
        main()
