"""A unit as one layer of the Arm Compute Library.

Layers are described directly, and not through a .tflite file, because that format cannot say all that
the rules take: most padded averages, for one.
Values are only arranged here. All arithmetic on them is the library's.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offloadlab.backends.acl.armnn import Layer, Tensor
from offloadlab.base.errors import TargetError
from offloadlab.ir import Array, Node, Value
from offloadlab.ops.windows import same_padding
from offloadlab.units import Unit

Constants = Mapping[Value, Array]

_MOST_AXES = 4
_NO_PADDING = (0, 0, 0, 0)
_Q8 = ("uint8", "int8")
_NHWC = {"DataLayout": "DataLayout_NHWC"}
_ACTIVATIONS: dict[str, dict[str, Any] | None] = {
    "none": None,
    "relu": {"Function": "ActivationFunction_ReLu"},
    "relu6": {"Function": "ActivationFunction_BoundedReLu", "A": 6.0, "B": 0.0},
    "relu_n1_to_1": {"Function": "ActivationFunction_BoundedReLu", "A": 1.0, "B": -1.0},
    "tanh": {"Function": "ActivationFunction_TanH", "A": 1.0, "B": 1.0},
}


@dataclass(frozen=True)
class Call:
    """A layer, the values that it reads, and how each is arranged for it."""

    layer: Layer
    operands: Sequence[Value]
    arrange: Callable[[Array], Array] = np.asarray

    def inputs(self, arrays: Sequence[Array]) -> list[Array]:
        pairs = zip(arrays, self.layer.inputs, strict=True)
        return [recentred(self.arrange(array), tensor.dtype) for array, tensor in pairs]


def parameters(unit: Unit) -> list[Value]:
    """The weights and bias, which the library wants to know when it loads the layer."""
    return list(unit.view.operands[1:]) if unit.op in ("conv2d", "dense") else []


def call_for(unit: Unit, constants: Constants) -> Call:
    """`constants` holds the contents of the unit's `parameters`."""
    chain = " ".join(node.op for node in unit.fused)
    if chain not in _CALLS:
        raise TargetError(f"there is no layer for {chain}")
    if unit.fused[-1].op != "reshape":
        for node in unit.fused:
            _check(node)
    call = _CALLS[chain](unit, constants)
    activation = _ACTIVATIONS[unit.fused[-1].attrs.get("activation", "none")]
    return replace(call, layer=_in_one_type(replace(call.layer, activation=activation)))


def recentred(array: Array, dtype: str) -> Array:
    """uint8 as int8 or the reverse, 128 apart. Any other array is returned as it is."""
    if array.dtype.name == dtype or array.dtype.name not in _Q8 or dtype not in _Q8:
        return array
    return (array.view(np.uint8) ^ np.uint8(0x80)).view(dtype)


def _check(node: Node) -> None:
    if node.attrs.get("layout", "NHWC") != "NHWC":
        raise TargetError(f"the layout is {node.attrs['layout']}, not NHWC")
    for value in (*node.operands, *node.outputs):
        if value.dtype not in ("float32", "int32", *_Q8) or not value.type.size:
            raise TargetError(f"there are no layers for {value.type.brief}")


def _in_one_type(layer: Layer) -> Layer:
    """The library does not mix uint8 and int8, but either is the other with another zero point."""
    dtype = layer.inputs[0].dtype

    def converted(tensor: Tensor) -> Tensor:
        if {tensor.dtype, dtype} != set(_Q8):
            return tensor
        zero_point = tensor.zero_point + (128 if dtype == "uint8" else -128)
        data = None if tensor.data is None else recentred(tensor.data, dtype)
        return replace(tensor, dtype=dtype, zero_point=zero_point, data=data)

    inputs, constants = list(map(converted, layer.inputs)), list(map(converted, layer.constants))
    return replace(layer, inputs=inputs, output=converted(layer.output), constants=constants)


def _tensor(value: Value, shape: tuple[int, ...] | None = None, data: Array | None = None) -> Tensor:
    shape = (value.shape if shape is None else shape) or (1,)
    if value.quant is None:
        return Tensor(shape, value.dtype, data=data)
    if value.quant.per_channel:
        raise TargetError("its layers take one scale per tensor here; the target armnn takes more")
    return Tensor(shape, value.dtype, value.quant.scale, value.quant.zero_point, data)


def _framed(x: Value, padding: Sequence[int]) -> tuple[Tensor, Callable[[Array], Array]]:
    """An image with its padding as data, and the function that adds it."""
    top, left, bottom, right = padding
    widths = ((0, 0), (top, bottom), (left, right), (0, 0))
    shape = tuple(length + sum(width) for length, width in zip(x.shape, widths, strict=True))
    return _tensor(x, shape), lambda array: np.pad(array, widths, constant_values=x.type.zero_point)


def _window(strides: Sequence[int], padding: Sequence[int]) -> dict[str, Any]:
    names = ("StrideY", "StrideX", "PadTop", "PadLeft", "PadBottom", "PadRight")
    return {**dict(zip(names, (*strides, *padding), strict=True)), **_NHWC}


def _weights_and_bias(unit: Unit, weights: Array, constants: Constants) -> list[Tensor]:
    kernel = _tensor(unit.weights, weights.shape, np.ascontiguousarray(weights))
    if unit.bias is None:
        return [kernel]
    bias, scale = constants[unit.bias].ravel(), _tensor(unit.data).scale * kernel.scale
    return [kernel, Tensor(bias.shape, unit.bias.dtype, scale, 0, bias)]


def _convolution(unit: Unit, constants: Constants) -> Call:
    x, attrs = unit.data, unit.attrs
    depthwise = attrs["groups"] > 1
    if depthwise and attrs["groups"] != x.shape[3]:
        raise TargetError(f"{attrs['groups']} groups for {x.shape[3]} channels is not depthwise")
    order = [attrs["kernel_layout"].index(letter) for letter in ("IHWO" if depthwise else "OHWI")]
    padding = attrs["padding"]
    if unit.outer_pad:
        padding = [own + outer for own, outer in zip(padding, _as_padding(unit.outer_pad), strict=True)]
    weights = constants[unit.weights].transpose(order)
    # Other padding becomes data. Release 20.08 refuses it for 1×1 kernels, and with some depthwise ones
    # reads it from memory that the previous run has left dirty.
    usual = tuple(padding) == same_padding(
        x.shape[1:3], weights.shape[1:3], attrs["strides"], attrs["dilation"]
    )
    image, frame = _framed(x, _NO_PADDING if usual else padding)
    options = {
        **_window(attrs["strides"], padding if usual else _NO_PADDING),
        **dict(zip(("DilationY", "DilationX"), attrs["dilation"], strict=True)),
        "BiasEnabled": unit.bias is not None,
    }
    tensors = _weights_and_bias(unit, weights, constants)
    kind = "DepthwiseConvolution2d" if depthwise else "Convolution2d"
    return Call(Layer(kind, [image], _tensor(unit.result), options, tensors), [x], frame)


def _as_padding(pad: Node) -> tuple[int, ...]:
    batch, (top, bottom), (left, right), channels = pad.attrs["widths"]
    neutral = pad.attrs["mode"] == "constant" and pad.attrs["value"] == pad.input(0).type.zero_point
    if not neutral or any((*batch, *channels)) or min(top, left, bottom, right) < 0:
        raise TargetError("a convolution can only pad its height and width, and only with zeros")
    return top, left, bottom, right


def _dense(unit: Unit, constants: Constants) -> Call:
    units, depth = unit.weights.shape
    rows = unit.data.type.size // depth
    options = {"TransposeWeightMatrix": True, "BiasEnabled": unit.bias is not None}
    x, y = _tensor(unit.data, (rows, depth)), _tensor(unit.result, (rows, units))
    tensors = _weights_and_bias(unit, constants[unit.weights], constants)
    return Call(Layer("FullyConnected", [x], y, options, tensors), [unit.data])


def _pool(algorithm: str) -> Callable[[Unit, Constants], Call]:
    def call(unit: Unit, _: Constants) -> Call:
        attrs = next(node.attrs for node in unit.fused if node.op.endswith("pool2d"))
        x, y, size, strides = unit.inputs[0], unit.result, attrs["size"], attrs["strides"]
        if tuple(attrs["dilation"]) != (1, 1):
            raise TargetError("its pools have no dilation")
        # The library cannot count padding in a quantized average, so padding that counts becomes data.
        counted = attrs.get("count_include_pad", False)
        image, frame = _framed(x, attrs["padding"] if counted else _NO_PADDING)
        before = (0, 0) if counted else attrs["padding"][:2]
        # Just enough at the end for the last window, which takes care of ceil_mode as well.
        after = [
            max(0, (y.shape[1 + i] - 1) * strides[i] + size[i] - image.shape[1 + i] - before[i])
            for i in (0, 1)
        ]
        options = {
            **_window(strides, (*before, *after)),
            **dict(zip(("PoolHeight", "PoolWidth"), size, strict=True)),
            "PoolType": f"PoolingAlgorithm_{algorithm}",
            "PaddingMethod": "PaddingMethod_Exclude",
        }
        return Call(Layer("Pooling2d", [image], _tensor(y), options), [x], frame)

    return call


def _elementwise(kind: str) -> Callable[[Unit, Constants], Call]:
    def call(unit: Unit, _: Constants) -> Call:
        operands, y = unit.view.operands, unit.result
        if y.type.rank > _MOST_AXES:
            flat = (y.type.size,)
            layer = Layer(kind, [_tensor(x, flat) for x in operands], _tensor(y, flat))
            return Call(layer, operands, lambda array: np.broadcast_to(array, y.shape))
        inputs = [_tensor(x, (1,) * (y.type.rank - x.type.rank) + x.shape) for x in operands]
        return Call(Layer(kind, inputs, _tensor(y)), operands)

    return call


def _reshape(unit: Unit, _: Constants) -> Call:
    x, y = unit.data, unit.result
    if not x.type.size:
        raise TargetError(f"there are no layers for {x.type.brief}")
    if x.dtype == "float32" and all(0 < value.type.rank <= _MOST_AXES for value in (x, y)):
        return Call(Layer("Reshape", [_tensor(x)], _tensor(y), {"TargetShape": y.shape}), [x])
    # A reshape only moves bytes, so bytes can stand for the types and ranks that the library lacks.
    source, result = Tensor((x.type.nbytes,), "uint8"), Tensor((1, x.type.nbytes), "uint8")
    layer = Layer("Reshape", [source], result, {"TargetShape": result.shape})
    return Call(layer, [x], lambda array: np.frombuffer(array.tobytes(), np.uint8))


def _concatenate(unit: Unit, _: Constants) -> Call:
    operands, y = unit.view.operands, unit.result
    rows = math.prod(y.shape[: unit.attrs["axis"]])
    *inputs, output = (_tensor(value, (rows, value.type.size // rows)) for value in (*operands, y))
    return Call(Layer("Concat", inputs, output, {"Axis": 1}), operands)


_CALLS: dict[str, Callable[[Unit, Constants], Call]] = {
    "conv2d": _convolution,
    "pad conv2d": _convolution,
    "dense": _dense,
    "max_pool2d": _pool("Max"),
    "avg_pool2d": _pool("Average"),
    "power avg_pool2d sqrt": _pool("L2"),
    "add": _elementwise("Addition"),
    "maximum": _elementwise("Maximum"),
    "reshape": _reshape,
    "concatenate": _concatenate,
}
