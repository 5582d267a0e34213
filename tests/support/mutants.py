"""Seeded damage to real models, and the whole path that each damaged one must survive."""

import contextlib
import functools

import numpy as np

import offloadlab as ol
from tests.support.needs import corpus

MODELS = (
    "kws_int8.tflite",
    "resnet8_int8.tflite",
    "ds_cnn_small_int16x8.tflite",
    "resnet8_float32.tflite",
    "mnist.onnx",
)
_BYTES = (0, 1, 2, 3, 9, 127, 128, 255)
_WORDS = (0, -1, 7, 1000, 65536, 2**31 - 1, -(2**31))


@functools.cache
def _structure(name):
    """The file, and the positions in it that hold something other than weights."""
    data = corpus(name).read_bytes()
    wanted = np.ones(len(data), bool)
    for value in ol.load(data).constants:
        if value.data.nbytes > 64 and (start := data.find(value.data.tobytes())) >= 0:
            wanted[start : start + value.data.nbytes] = False
    return data, np.flatnonzero(wanted)


def mutant(seed):
    rng = np.random.default_rng(seed)
    original, positions = _structure(MODELS[seed % len(MODELS)])
    data = bytearray(original)
    for position in rng.choice(positions, rng.integers(1, 5)):
        if rng.random() < 0.7:
            data[position] = rng.choice([*_BYTES, rng.integers(256)])
        else:
            start = position - position % 4
            data[start : start + 4] = np.int32(rng.choice(_WORDS)).tobytes()
    return bytes(data)


def survive(data):
    """How far the model gets before an ol.Error. Any other exception escapes."""
    reached = "refused"
    with contextlib.suppress(ol.Error):
        graph = ol.load(data)
        reached = "loaded"
        plan = ol.partition(graph, "ethos-n78")
        reached = "partitioned"
        if sum(value.type.size for value in graph.inputs) < 10**6:
            inputs = [np.ones(value.shape, value.dtype) for value in graph.inputs]
            ol.run(graph, inputs)
            ol.run(plan, inputs)
            reached = "ran"
    return reached
