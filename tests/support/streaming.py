"""Small models with state, and the two runtimes that judge them over successive frames."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import offloadlab as ol
from tests.support.needs import need
from tests.support.oracles import random_array
from tests.support.tflite_files import Sketch

_ACTIVATIONS = schema.ActivationFunctionType


def frames_for(graph, count, seed=0):
    (x,) = graph.inputs
    return random_array(np.random.default_rng(seed), (count, *x.shape), x.dtype)


def in_sequence(model, frames, **options):
    return ol.run(model, ol.Dataset(frames, sequence=True), **options)[0]


def on_micro(data, frames):
    try:
        from tflite_micro import runtime
    except ImportError:
        need(False, "the tflite-micro package is not installed")
    interpreter, results = runtime.Interpreter.from_bytes(data, arena_size=1 << 22), []
    for frame in frames:
        interpreter.set_input(frame, 0)
        interpreter.invoke()
        results.append(interpreter.get_output(0))
    return np.stack(results)


def on_litert(data, frames):
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    results = []
    for frame in frames:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], frame)
        interpreter.invoke()
        results.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    return np.stack(results)


def _weights(sketch, rng, shape, dtype, scale):
    if dtype == "float32":
        return sketch.constant(rng.uniform(-1, 1, shape), dtype)
    return sketch.constant(rng.integers(-127, 128, shape), dtype, scale=scale)


def lstm(
    seed=0, dtype="int8", batch=1, steps=2, time_major=False, cell_power=-12, clip=10.0, peepholes=False
):
    s, rng, units, width = Sketch(), np.random.default_rng(seed), 5, 6
    is_float, unit = dtype == "float32", 1 if dtype == "int8" else 1 / 256

    def activation(scale):
        zero_point = int(rng.integers(-20, 20)) * (dtype == "int8")
        return {} if is_float else {"scale": float(np.float32(scale * unit)), "zero_point": zero_point}

    front = (steps, batch) if time_major else (batch, steps)
    data, hidden = activation(rng.uniform(0.005, 0.05)), activation(rng.uniform(0.004, 0.008))
    scales = rng.uniform(0.002, 0.02, 8)
    shapes = [(units, width)] * 4 + [(units, units)] * 4
    inputs = [s.input((*front, width), dtype, **data)]
    inputs += [
        _weights(s, rng, *pair[:1], dtype if is_float else "int8", pair[1])
        for pair in zip(shapes, scales, strict=True)
    ]
    inputs += [_weights(s, rng, (units,), dtype, None) if peepholes else -1 for _ in range(3)]
    wide = {"int8": "int32", "int16": "int64"}.get(dtype, dtype)
    inputs += [_weights(s, rng, (units,), wide, scale * data.get("scale", 1)) for scale in scales[:4]]
    cell = ("float32",) if is_float else ("int16", 2.0**cell_power)
    state = [
        s.tensor((batch, units), dtype, isVariable=True, **hidden),
        s.tensor((batch, units), *cell, isVariable=True),
    ]
    options = {"fusedActivationFunction": _ACTIVATIONS.TANH, "cellClip": clip, "timeMajor": time_major}
    operands, result = [*inputs, -1, -1, *state, *[-1] * 4], s.output((*front, units), dtype, **hidden)
    s.operator("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, [result], "UnidirectionalSequenceLSTM", **options)
    if not is_float:
        s.graph.operators[-1].intermediates = [
            *(s.tensor((0,)) for _ in range(4)),
            s.tensor((0,), dtype, **hidden),
        ]
    return s.data


def svdf(seed=0, state="int16", batch=1, rank=1):
    s, rng, units, width, memory = Sketch(), np.random.default_rng(seed), 4, 6, 3
    dtype, filters = "float32" if state == "float32" else "int8", units * rank
    data, features, times = rng.uniform(0.005, 0.02, 3)
    kept = data * features * rng.uniform(150, 400) / (1 if state == "int8" else 64)

    def scaled(scale, has_zero_point=True):
        zero_point = int(rng.integers(-40, 40)) * has_zero_point
        return {} if dtype == "float32" else {"scale": scale, "zero_point": zero_point}

    operands = [
        s.input((batch, width), dtype, **scaled(data)),
        _weights(s, rng, (filters, width), dtype, features),
        _weights(s, rng, (filters, memory), state, times),
        _weights(s, rng, (units,), "int32" if dtype == "int8" else dtype, kept * times),
        s.tensor((batch, filters * memory), state, isVariable=True, **scaled(kept, state == "int8")),
    ]
    result = s.output((batch, units), dtype, **scaled(data * features * times * 40_000))
    s.operator("SVDF", operands, [result], "SVDF", rank=rank, fusedActivationFunction=_ACTIVATIONS.RELU)
    return s.data


def ring_buffer(initial=-3, names=("ring",), dtype="int8"):
    """A convolution over the last three frames, for each name. With `initial=None` there is no CALL_ONCE.

    `initial` may have a value for each name.
    """
    s, rng, scaled = Sketch(), np.random.default_rng(0), {"scale": 0.02, "zero_point": -3}
    weights, bias = ("int8", "int32") if dtype == "int8" else (dtype, dtype)
    scaled = scaled if dtype == "int8" else {}
    x = s.input((1, 1, 1, 8), dtype, **scaled)
    if initial is not None:
        s.operator("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    for name in names:
        handle = s.tensor((), "resource")
        old, window, new, y = (s.tensor((1, rows, 1, 8), dtype, **scaled) for rows in (2, 3, 2, 1))
        s.operator("VAR_HANDLE", [], [handle], "VarHandle", container="", sharedName=name)
        s.operator("READ_VARIABLE", [handle], [old])
        s.operator("CONCATENATION", [old, x], [window], "Concatenation", axis=1)
        bounds = [s.constant(numbers) for numbers in ([0, 1, 0, 0], [1, 3, 1, 8], [1] * 4)]
        s.operator("STRIDED_SLICE", [window, *bounds], [new], "StridedSlice")
        s.operator("ASSIGN_VARIABLE", [handle, new], [])
        layer = [_weights(s, rng, (8, 3, 1, 8), weights, 0.002), _weights(s, rng, (8,), bias, 4e-5)]
        s.operator(
            "CONV_2D", [window, *layer], [y], "Conv2D", strideH=1, strideW=1, padding=schema.Padding.VALID
        )
        x = y
    s.graph.outputs.append(x)
    if initial is not None:
        s.start_subgraph()
        for name, start in zip(names, np.broadcast_to(initial, len(names)), strict=True):
            handle = s.tensor((), "resource")
            s.operator("VAR_HANDLE", [], [handle], "VarHandle", container="", sharedName=name)
            s.operator(
                "ASSIGN_VARIABLE", [handle, s.constant(np.full((1, 2, 1, 8), start), dtype, **scaled)], []
            )
    return s.data
