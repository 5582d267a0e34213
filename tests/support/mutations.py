"""Files that are well formed but say something wrong: in a shape, index, scale, option or operator."""

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

from tests.support.tflite_files import pack, unpack

_INTEGERS = (0, 0, 1, 1, 2, 3, 5, -1, -2, 127, 1000, 2**31 - 1, -(2**31))
_FLOATS = (0.0, -1.0, 1e-30, 1e-8, 3.0, 1e6, 1e30, np.nan, np.inf)
_ONNX_OPERATORS = (
    *("Add", "Mul", "Div", "Conv", "ConvTranspose", "MatMul", "Gemm", "Relu", "Clip", "Softmax", "MaxPool"),
    *("AveragePool", "Reshape", "Concat", "Split", "Transpose", "Gather", "Slice", "Pad", "Resize", "Tile"),
    *("Expand", "Shape", "Cast", "Squeeze", "Unsqueeze", "ReduceMean", "ConstantOfShape", "QuantizeLinear"),
    *("DequantizeLinear", "BatchNormalization", "Constant", "If", "Unheard"),
)


def _pick(items, rng):
    return items[rng.integers(len(items))]


def _edited(items, choices, rng):
    """With one item replaced, dropped or added."""
    items = [] if items is None else list(items)
    place, kind = rng.integers(max(1, len(items))), rng.random()
    items[place : place + (kind < 0.85)] = [] if kind < 0.15 else [_pick(choices, rng)]
    return items


def damaged_tflite(data, rng):
    model = unpack(data)
    for _ in range(rng.integers(1, 3)):
        _pick((_tensor, _quantization, _wiring, _option, _opcode, _small_constant), rng)(model, rng)
    return pack(model)


def _tensor(model, rng):
    graph = model.subgraphs[0]
    tensor = graph.tensors[0 if rng.random() < 0.2 else rng.integers(len(graph.tensors))]
    field, value = _pick(
        [
            ("shape", _edited(tensor.shape, _INTEGERS, rng)),
            ("shape", _edited(tensor.shape, _INTEGERS, rng)),
            ("shapeSignature", _edited(tensor.shape, _INTEGERS, rng)),
            ("type", rng.integers(22)),
            ("buffer", rng.integers(len(model.buffers) + 1)),
            ("isVariable", True),
        ],
        rng,
    )
    setattr(tensor, field, value)


def _quantization(model, rng):
    tensor = _pick(model.subgraphs[0].tensors, rng)
    quantization = tensor.quantization = tensor.quantization or schema.QuantizationParametersT()
    field, choices = _pick([("scale", _FLOATS), ("zeroPoint", _INTEGERS), ("quantizedDimension", None)], rng)
    old = getattr(quantization, field)
    setattr(quantization, field, _edited(old, choices, rng) if choices else _pick(_INTEGERS, rng))


def _wiring(model, rng):
    graph = model.subgraphs[0]
    owner, side = _pick([graph, *graph.operators], rng), _pick(("inputs", "inputs", "outputs"), rng)
    setattr(owner, side, _edited(getattr(owner, side), range(-2, len(graph.tensors) + 1), rng))


def _option(model, rng):
    options = _pick(model.subgraphs[0].operators, rng).builtinOptions
    fields = [item for item in vars(options).items() if isinstance(item[1], int | float)] if options else []
    if fields:
        name, old = _pick(fields, rng)
        # Enumerations are stored in one byte, and flags are 0 or 1.
        wide = name.startswith(("stride", "dilation", "filter", "depth", "axis"))
        choices = _FLOATS if isinstance(old, float) else _INTEGERS if wide else range(7)
        setattr(options, name, not old if isinstance(old, bool) else _pick(choices, rng))


def _opcode(model, rng):
    number = int(rng.integers(165))
    model.operatorCodes.append(
        schema.OperatorCodeT(min(number, 127), None, _pick((1, 1, 2, 99), rng), number)
    )
    _pick(model.subgraphs[0].operators, rng).opcodeIndex = len(model.operatorCodes) - 1


def _small_constant(model, rng):
    """These are shapes, axes, paddings and biases."""
    if small := [b for b in model.buffers if b.data is not None and len(b.data) in range(4, 257, 4)]:
        buffer = _pick(small, rng)
        words = np.array(buffer.data).view(np.int32)
        words[rng.integers(len(words))] = _pick(_INTEGERS, rng)
        buffer.data = words.view(np.uint8)


def damaged_onnx(data, rng):
    model = onnx.load_from_string(data)
    for _ in range(rng.integers(1, 3)):
        _pick((_declaration, _initializer, _names, _attribute, _attribute, _operator), rng)(model, rng)
    return model.SerializeToString()


def _declaration(model, rng):
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    type = _pick([v for v in (*graph.input, *graph.output) if v.name not in weights], rng).type.tensor_type
    if rng.random() < 0.3:
        type.elem_type = rng.integers(26)
    elif type.shape.dim:
        _pick(type.shape.dim, rng).dim_value = _pick(_INTEGERS, rng)


def _initializer(model, rng):
    tensor = _pick(model.graph.initializer, rng)
    kind = rng.random()
    if kind < 0.2:
        tensor.dims[:] = _edited(tensor.dims, _INTEGERS, rng)
    elif kind < 0.3:
        tensor.data_type = rng.integers(26)
    else:
        try:
            array = onnx.numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError):
            return
        values = _edited(array.ravel(), _FLOATS if array.dtype.kind == "f" else _INTEGERS, rng)
        shape = array.shape if len(values) == array.size else -1
        changed = np.array(values).astype(array.dtype).reshape(shape)
        tensor.CopyFrom(onnx.numpy_helper.from_array(changed, tensor.name))


def _names(model, rng):
    node = _pick(model.graph.node, rng)
    known = ["", "unheard", *(name for other in model.graph.node for name in (*other.input, *other.output))]
    names = _pick((node.input, node.input, node.output), rng)
    names[:] = _edited(names, known, rng)


def _attribute(model, rng):
    node = _pick([node for node in model.graph.node if node.attribute], rng)
    attribute = _pick(node.attribute, rng)
    if rng.random() < 0.15:
        node.attribute.remove(attribute)
    elif rng.random() < 0.1:
        attribute.type = int(rng.integers(1, 9))
    elif attribute.ints:
        attribute.ints[:] = _edited(attribute.ints, _INTEGERS, rng)
    else:
        attribute.i, attribute.f = _pick(_INTEGERS, rng), _pick(_FLOATS, rng)
        attribute.s = _pick((b"", b"VALID", b"SAME_LOWER", b"\xff"), rng)


def _operator(model, rng):
    if rng.random() < 0.2:
        _pick(model.opset_import, rng).version = rng.integers(30)
    else:
        _pick(model.graph.node, rng).op_type = _pick(_ONNX_OPERATORS, rng)
