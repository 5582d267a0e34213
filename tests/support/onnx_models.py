"""Small ONNX models, written in ONNX's text format or made by ONNX Runtime's quantizer."""

import logging

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import offloadlab as ol


def parsed(text, opset=21, **constants):
    """`text` is a graph; the arrays become its initializers."""
    opsets = f'["" : {opset}, "com.microsoft" : 1, "custom" : 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {opsets}> {text}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()
    )
    return model


def model_bytes(text, opset=21, **constants):
    return parsed(text, opset, **constants).SerializeToString()


def on_runtime(model, arrays):
    """ONNX Runtime's answer, in this process and without saturating products."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return session.run(None, {x.name: array for x, array in zip(session.get_inputs(), arrays, strict=True)})


def check_against_runtime(data, arrays, fallback=False, steps=0):
    graph = ol.load(data)
    for found, wanted in zip(ol.run(graph, arrays, fallback=fallback), on_runtime(data, arrays), strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=steps or 1e-5 * np.abs(wanted).max(initial=1))
    return graph


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def classifier():
    """With a residual sum, a gate, two branches and the usual head."""
    return parsed(
        """net (float[1,3,16,16] x) => (float[1,10] y) {
            c1 = Conv<pads=[1,1,1,1]>(x, w1, b1)
            r1 = Relu(c1)
            p1 = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r1)
            c2 = Conv<pads=[1,1,1,1], group=8>(p1, w2, b2)
            r2 = Clip(c2, zero, six)
            c3 = Conv(r2, w3)
            sum = Add(c3, p1)
            gate = Sigmoid(sum)
            gated = Mul(sum, gate)
            leaky = LeakyRelu<alpha=0.1>(sum)
            both = Concat<axis=1>(gated, leaky)
            p2 = AveragePool<kernel_shape=[2,2], strides=[2,2]>(both)
            p3 = GlobalAveragePool(p2)
            flat = Flatten(p3)
            hidden = MatMul(flat, w4)
            scores = Gemm<transB=1>(hidden, w5, b5)
            y = Softmax(scores)
        }""",
        opset=20,
        w1=floats(8, 3, 3, 3) / 4,
        b1=floats(8),
        w2=floats(8, 1, 3, 3) / 2,
        b2=floats(8, seed=1),
        w3=floats(8, 8, 1, 1) / 3,
        w4=floats(16, 12) / 4,
        w5=floats(10, 12) / 4,
        b5=floats(10),
        zero=np.float32(0),
        six=np.float32(6),
    )


def quantized(model, folder, form, signed=False, per_channel=False):
    """The path of `model` after onnxruntime.quantization, in the form "QDQ", "QOperator" or "dynamic"."""
    from onnxruntime import quantization

    source, path = folder / "float.onnx", folder / f"{form}.onnx"
    onnx.save(model, source)
    dtype = quantization.QuantType.QInt8 if signed else quantization.QuantType.QUInt8
    (declared,) = model.graph.input
    shape = [dim.dim_value for dim in declared.type.tensor_type.shape.dim]
    samples = ({declared.name: floats(*shape, seed=seed)} for seed in range(8))

    class Samples(quantization.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    logging.disable(logging.WARNING)
    try:
        if form == "dynamic":
            quantization.quantize_dynamic(source, path, weight_type=dtype, per_channel=per_channel)
        else:
            layout = quantization.QuantFormat[form]
            quantization.quantize_static(
                source, path, Samples(), layout, activation_type=dtype, per_channel=per_channel
            )
    finally:
        logging.disable(logging.NOTSET)
    return path
