"""Seeded damage to real models, and the whole path that each damaged one must survive."""

import contextlib
import functools
import signal

import numpy as np

import offloadlab as ol
from tests.support.mutations import damaged_onnx, damaged_tflite
from tests.support.needs import corpus

# How often each model and target is drawn: the slower, the rarer.
MODELS = {
    "kws_int8.tflite": 60,
    "resnet8_int8.tflite": 50,
    "ds_cnn_small_int16x8.tflite": 30,
    "resnet8_float32.tflite": 30,
    "anomaly_int8.tflite": 30,
    "vww_int8.tflite": 10,
    "yolo_face_int8.tflite": 6,
    "blazeface_float16.tflite": 4,
    "deeplabv3_dm05_uint8.tflite": 1,
    "mobilenet_v2_224_int8.tflite": 1,
    "movenet_lightning_int8.tflite": 1,
    "mnist.onnx": 70,
    "ultraface_rfb_320.onnx": 4,
    "shufflenet_v2_qlinear.onnx": 3,
}
TARGETS = {
    "tflite": {"xnnpack": 10, "ethos-n78": 6, "bnns": 2, "onnxruntime": 1, "ethos-u55-128": 1},
    "onnx": {"onnxruntime": 4, "bnns": 1, "ethos-n78": 1},
}
# Vela needs 10 s of CPU for the largest model, and a busy machine takes several times that.
SECONDS = 200
_BYTES = (0, 1, 2, 3, 9, 127, 128, 255)
_WORDS = (0, -1, 7, 1000, 65536, 2**31 - 1, -(2**31))


class Hang(BaseException):
    """Not an Exception, so that no handler on the way mistakes it for its own."""


@functools.cache
def _structure(name):
    """The file, and the positions in it that hold something other than weights."""
    data = corpus(name).read_bytes()
    wanted = np.ones(len(data), bool)
    for value in ol.load(data).constants:
        if value.data.nbytes > 64 and (start := data.find(value.data.tobytes())) >= 0:
            wanted[start : start + value.data.nbytes] = False
    return data, np.flatnonzero(wanted)


def _draw(weights, rng):
    return str(rng.choice(list(weights), p=np.divide(list(weights.values()), sum(weights.values()))))


def _damaged_bytes(name, rng):
    original, positions = _structure(name)
    data = bytearray(original)
    for position in rng.choice(positions, rng.integers(1, 5)):
        if rng.random() < 0.7:
            data[position] = rng.choice([*_BYTES, rng.integers(256)])
        else:
            start = position - position % 4
            data[start : start + 4] = np.int32(rng.choice(_WORDS)).tobytes()
    return bytes(data)


def mutant(seed):
    """A damaged file and its target. Even seeds change bytes; odd ones, fields of a well-formed file."""
    rng = np.random.default_rng(seed)
    name = _draw(MODELS, rng)
    format = name.rpartition(".")[2]
    target = _draw(TARGETS[format], rng)
    if seed % 2 == 0:
        return _damaged_bytes(name, rng), target
    return (damaged_onnx if format == "onnx" else damaged_tflite)(corpus(name).read_bytes(), rng), target


@contextlib.contextmanager
def time_limit(seconds):
    def give_up(*_):
        raise Hang(f"no end after {seconds} s")

    handler = signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)


def survive(data, target):
    """How far the model gets before an ol.Error. Any other exception escapes, and so does Hang."""
    reached = "refused"
    with time_limit(SECONDS), contextlib.suppress(ol.Error):
        graph = ol.load(data)
        reached = "loaded"
        plan = ol.partition(graph, target)
        reached = "partitioned"
        # A damaged shape can ask for work that is valid, but takes minutes.
        if all(value.type.size < 10**7 for value in (*graph.inputs, *graph.producer)):
            inputs = [np.ones(value.shape, value.dtype) for value in graph.inputs]
            ol.run(graph, inputs)
            ol.run(plan, inputs)
            reached = "ran"
    return reached
