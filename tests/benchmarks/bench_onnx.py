"""The reference's CPU time on UltraFace as a share of onnx.reference's, and how loading scales."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from offloadlab import formats, reference
from tests.support.needs import corpus
from tests.support.onnx_models import floats, model_bytes
from tests.support.timing import best_times, report


def running():
    path, x = (
        corpus("ultraface_rfb_320.onnx"),
        np.random.default_rng(0).uniform(-1, 1, (1, 3, 240, 320)).astype("f4"),
    )
    ours, theirs = reference.prepare(formats.load(path), fallback=False), ReferenceEvaluator(onnx.load(path))
    report("UltraFace", *best_times(5, lambda: ours.run([x]), lambda: theirs.run(None, {"input": x})), 0.2)


def convolution_chain(length):
    body = " ".join(f"x{i + 1} = Conv(x{i}, w{i})" for i in range(length))
    weights = {f"w{i}": floats(4, 4, 1, 1, seed=i) for i in range(length)}
    return model_bytes(f"g (float[1,4,8,8] x0) => (float[1,4,8,8] x{length}) {{ {body} }}", **weights)


def loading():
    large, small = convolution_chain(10_000), convolution_chain(1_000)
    times = best_times(3, lambda: formats.load(large), lambda: formats.load(small))
    report("Loading 10,000 ONNX operators, against 1,000", *times, 13)


if __name__ == "__main__":
    running()
    loading()
