"""LiteRT and TFLite Micro in this process, as the judges of our kernels."""

import warnings

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.support.needs import need

TFLITE_MODELS = [
    "kws_int8",
    "vww_int8",
    "resnet8_int8",
    "anomaly_int8",
    "resnet8_float32",
    "mobilenet_v2_224_int8",
    "yolo_face_int8",
    "movenet_lightning_int8",
    "deeplabv3_dm05_uint8",
    "ds_cnn_small_int16x8",
    "blazeface_float16",
]


def litert(data, arrays, keep=False):
    """LiteRT's reference kernels, after one run."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        interpreter = Interpreter(
            model_content=data,
            num_threads=1,
            experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
            experimental_preserve_all_tensors=keep,
        )
    interpreter.allocate_tensors()
    for detail, array in zip(interpreter.get_input_details(), arrays, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return interpreter


def litert_outputs(data, arrays):
    interpreter = litert(data, arrays)
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def micro_outputs(data, arrays, outputs=1):
    try:
        from tflite_micro import runtime
    except ImportError:
        need(False, "the tflite-micro package is not installed")
    interpreter = runtime.Interpreter.from_bytes(data, arena_size=1 << 24)
    for position, array in enumerate(arrays):
        interpreter.set_input(array, position)
    interpreter.invoke()
    return [interpreter.get_output(position) for position in range(outputs)]


def random_array(rng, shape, dtype):
    if np.dtype(dtype).kind == "f":
        return np.asarray(rng.uniform(-1, 1, shape), dtype)
    return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))


def random_inputs(graph, seed=0):
    rng = np.random.default_rng(seed)
    return [random_array(rng, value.shape, value.dtype) for value in graph.inputs]


def assert_agrees(found, expected, what=""):
    """Integers exactly; floats to 1e-4 of the tensor's range."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), what
    if expected.dtype.kind == "f":
        reach = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * reach + 1e-7, err_msg=str(what))
    else:
        np.testing.assert_array_equal(found, expected, err_msg=str(what))
