"""Random .tflite models over the operators that Vela takes, written without any of our own code."""

import math
import random
from dataclasses import dataclass

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support.tflite_files import Sketch

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
UNARY = [
    *("RELU", "RELU6", "RELU_N1_TO_1", "HARD_SWISH", "ABS", "QUANTIZE", "LEAKY_RELU", "PRELU", "EXP"),
    *("LOGISTIC", "TANH", "ELU", "GELU"),
]
WEIGHTS = ["dense", "sparse", "palette", "input"]
"""Any values; two zeros in every four; a few distinct values; or given at run time."""


@dataclass(frozen=True)
class Tensor:
    index: int
    shape: tuple
    dtype: str
    scale: float
    zero_point: int


class Net:
    """A sketch whose tensors know their types, with the randomness to choose what is left open."""

    def __init__(self, seed=0, dtype="int8"):
        self.random, self.dtype = random.Random(seed), dtype
        self.numbers = np.random.default_rng(seed)
        self.sketch = Sketch()
        self.graph = self.sketch.graph
        self.weights = "dense"
        """How the next layers' weights are drawn: one of WEIGHTS."""

    def tensor(self, shape, scale=None, zero_point=None, dtype=None, data=None, axis=0):
        dtype = dtype or self.dtype
        if scale is None:
            scale = self.random.uniform(0.01, 0.08) / (256 if dtype == "int16" else 1)
        if zero_point is None:
            zero_point = 128 * (dtype == "uint8") + self.random.randint(-30, 30) if "8" in dtype else 0
        shape, quantized = tuple(map(int, shape)), np.any(scale) and dtype != "float32"
        buffer = 0 if data is None else self.sketch.buffer(np.asarray(data, dtype).tobytes())
        name = f"tensor{len(self.graph.tensors)}"
        index = self.sketch.tensor(
            shape, dtype, scale if quantized else None, zero_point, buffer=buffer, name=name
        )
        if quantized:
            self.graph.tensors[index].quantization.quantizedDimension = axis
        return Tensor(index, shape, dtype, scale, zero_point)

    def like(self, x, shape=None):
        return self.tensor(x.shape if shape is None else shape, x.scale, x.zero_point, x.dtype)

    def input(self, shape, **quantization):
        x = self.tensor(shape, **quantization)
        self.graph.inputs.append(x.index)
        return x

    def constant(self, shape, **quantization):
        limits = np.iinfo(self.dtype)
        return self.tensor(shape, data=self.numbers.integers(limits.min, limits.max, shape), **quantization)

    def integers(self, values, dtype="int32"):
        return self.tensor(np.shape(values), 0, dtype=dtype, data=values)

    def op(self, name, inputs, outputs, options=None, **fields):
        results = outputs if isinstance(outputs, list) else [outputs]
        self.sketch.operator(name, [x.index for x in inputs], [y.index for y in results], options, **fields)
        return outputs

    def finish(self, *outputs):
        self.graph.outputs = [y.index for y in outputs]
        return self.sketch.data

    def pair(self, low, high):
        return self.random.randint(low, high), self.random.randint(low, high)

    def activation(self):
        return self.random.choice([0, 0, 1, 2, 3])


def _slide(net, x, kernel, strides, padding, dilation=(1, 1)):
    """The output's height and width, and the options that windows have in common."""
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    if padding is None:
        fits = all(span <= size for span, size in zip(spans, x.shape[1:3], strict=True))
        padding = net.random.choice([SAME, VALID]) if fits else SAME
    sizes = [
        -(-(size if padding == SAME else size - span + 1) // stride)
        for size, span, stride in zip(x.shape[1:3], spans, strides, strict=True)
    ]
    return sizes, {"padding": padding, "strideH": strides[0], "strideW": strides[1]}


def _weight_values(net, shape):
    if net.weights == "palette":
        return net.numbers.choice(net.numbers.integers(-127, 128, net.random.choice([3, 13])), shape)
    values = net.numbers.integers(-127, 128, shape)
    return values * (np.arange(shape[-1]) % 4 < 2) if net.weights == "sparse" else values


def _weights(net, x, shape, axis, per_channel=True):
    """Weights and a bias, and an output scale that keeps results from saturating."""
    channels, unsigned = shape[axis], x.dtype == "uint8"
    scale = net.numbers.uniform(0.004, 0.01, channels if per_channel and not unsigned else 1).astype(
        "float32"
    )
    values = None if net.weights == "input" else _weight_values(net, shape) + 128 * unsigned
    weights = net.tensor(shape, scale, 128 * unsigned, "uint8" if unsigned else "int8", values, axis)
    if values is None:
        net.graph.inputs.append(weights.index)
    bias = net.tensor(
        [channels],
        scale * np.float32(x.scale),
        dtype="int64" if x.dtype == "int16" else "int32",
        data=net.numbers.integers(-3000, 3000, channels),
    )
    return weights, bias, x.scale * net.random.uniform(0.5, 1) * math.sqrt(math.prod(shape) / channels)


def conv(
    net,
    x,
    kernel=None,
    strides=None,
    padding=None,
    dilation=None,
    depthwise=False,
    multiplier=None,
    channels=None,
):
    kernel = kernel or net.random.choice([(1, 1), (3, 3), net.pair(1, 5), net.pair(1, 11)])
    strides = strides or net.random.choice([(1, 1), net.pair(1, 3)])
    dilation = dilation or net.random.choice([(1, 1), (1, 1), net.pair(1, 2), net.pair(1, 4)])
    sizes, fields = _slide(net, x, kernel, strides, padding, dilation)
    fields |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
    fields["fusedActivationFunction"] = net.activation()
    if depthwise:
        multiplier = multiplier or net.random.choice([1, 1, 1, 2, 3])
        channels = x.shape[3] * multiplier
        weights, bias, scale = _weights(net, x, (1, *kernel, channels), 3)
        y = net.tensor((x.shape[0], *sizes, channels), scale)
        return net.op(
            "DEPTHWISE_CONV_2D",
            [x, weights, bias],
            y,
            "DepthwiseConv2D",
            depthMultiplier=multiplier,
            **fields,
        )
    channels = channels or net.random.randint(1, 40)
    weights, bias, scale = _weights(net, x, (channels, *kernel, x.shape[3]), 0)
    return net.op(
        "CONV_2D", [x, weights, bias], net.tensor((x.shape[0], *sizes, channels), scale), "Conv2D", **fields
    )


def depthwise(net, x, **window):
    return conv(net, x, depthwise=True, **window)


def transpose_conv(net, x, kernel=None, stride=None, padding=None):
    kernel, stride = kernel or net.pair(2, 4), stride or net.random.randint(1, 2)
    padding = net.random.choice([SAME, VALID]) if padding is None else padding
    sizes = [
        size * stride + (k - stride) * (padding == VALID)
        for size, k in zip(x.shape[1:3], kernel, strict=True)
    ]
    shape = (x.shape[0], *sizes, net.random.randint(1, 20))
    weights, bias, scale = _weights(net, x, (shape[3], *kernel, x.shape[3]), 0)
    operands, fields = [net.integers(shape), weights, x, bias], {"strideH": stride, "strideW": stride}
    return net.op(
        "TRANSPOSE_CONV", operands, net.tensor(shape, scale), "TransposeConv", padding=padding, **fields
    )


def dense(net, x, units=None):
    units = units or net.random.randint(1, 40)
    weights, bias, scale = _weights(net, x, (units, x.shape[3]), 0, per_channel=False)
    y = net.tensor((math.prod(x.shape[:3]), units), scale)
    net.op(
        "FULLY_CONNECTED", [x, weights, bias], y, "FullyConnected", fusedActivationFunction=net.activation()
    )
    return reshape(net, y, (*x.shape[:3], units))


def matmul(net, x):
    other = net.random.choice([net.input, net.constant])((*x.shape[:2], x.shape[3], net.random.randint(1, 6)))
    y = net.tensor((*x.shape[:3], other.shape[3]), x.scale * 4 * math.sqrt(x.shape[3]))
    return net.op("BATCH_MATMUL", [x, other], y, "BatchMatMul")


def pool(net, x, name=None, kernel=None, strides=None, padding=None):
    kernel = kernel or net.random.choice([(2, 2), net.pair(1, 5), x.shape[1:3]])
    sizes, fields = _slide(net, x, kernel, strides or net.pair(1, 3), padding)
    y = net.like(x, (x.shape[0], *sizes, x.shape[3]))
    name = name or net.random.choice(["MAX_POOL_2D", "AVERAGE_POOL_2D"])
    return net.op(name, [x], y, "Pool2D", filterHeight=kernel[0], filterWidth=kernel[1], **fields)


def binary(net, x, other=None):
    name = net.random.choice(["Add", "Sub", "Mul", "SquaredDifference", "MINIMUM", "MAXIMUM"])
    if name.isupper():
        return net.op(
            name, [x, net.constant(x.shape[3:], scale=x.scale, zero_point=x.zero_point)], net.like(x)
        )
    shape = net.random.choice([x.shape, (), x.shape[3:], [net.random.choice([1, n]) for n in x.shape]])
    other = other or net.random.choice([net.input, net.constant])(shape)
    operands = net.random.sample([x, other], 2)
    if name == "SquaredDifference":
        return net.op("SQUARED_DIFFERENCE", operands, net.tensor(x.shape, net.like(x).scale * 6), name)
    return net.op(name.upper(), operands, net.tensor(x.shape), name, fusedActivationFunction=net.activation())


def unary(net, x, name=None):
    name = name or net.random.choice(UNARY)
    if name == "LEAKY_RELU":
        return net.op(
            name, [x], net.tensor(x.shape), "LeakyRelu", alpha=net.random.choice([0.1, 0.3, 1.5, -0.2])
        )
    if name == "PRELU":
        return net.op(name, [x, net.constant((1, 1, x.shape[3]), scale=0.007)], net.tensor(x.shape))
    if name in ("LOGISTIC", "TANH"):
        return net.op(name, [x], _unit_range(net, x, signed=name == "TANH"))
    return net.op(name, [x], net.tensor(x.shape))


def _unit_range(net, x, signed=False):
    if x.dtype == "int16":
        return net.tensor(x.shape, 2**-15)
    return net.tensor(x.shape, 2**-7 if signed else 2**-8, int(np.iinfo(x.dtype).min) + 128 * signed)


def softmax(net, x):
    return net.op("SOFTMAX", [x], _unit_range(net, x), "Softmax", beta=1.0)


def reduction(net, x, name=None, axes=None):
    name = name or net.random.choice(["MEAN", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"])
    axes = axes or net.random.choice([[1], [2], [3], [3] if name == "SUM" else [1, 2]])
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    y = net.like(x, shape) if "REDUCE" in name or net.random.random() < 0.3 else net.tensor(shape)
    return net.op(name, [x, net.integers(axes)], y, "Reducer", keepDims=True)


def arg_max(net, x, axis=3):
    y = net.tensor(x.shape[:axis] + x.shape[axis + 1 :], 0, dtype=net.random.choice(["int32", "int64"]))
    return net.op("ARG_MAX", [x, net.integers(axis)], y, "ArgMax", outputType=net.graph.tensors[y.index].type)


def resize(net, x, factor=None, name=None, mode=None, sizes=None):
    name = name or net.random.choice(["ResizeBilinear", "ResizeNearestNeighbor"])
    mode = net.random.choice(["", "alignCorners", "halfPixelCenters"]) if mode is None else mode
    factor = factor or net.random.choice([2, 2, 4])
    sizes = sizes or [
        (size - 1) * factor + 1 if mode == "alignCorners" else size * factor for size in x.shape[1:3]
    ]
    y = net.like(x, (x.shape[0], *sizes, x.shape[3]))
    code = "RESIZE_BILINEAR" if name == "ResizeBilinear" else "RESIZE_NEAREST_NEIGHBOR"
    return net.op(code, [x, net.integers(sizes)], y, name, **({mode: True} if mode else {}))


def reshape(net, x, shape=None):
    shape = shape or (x.shape[0], *net.random.sample(x.shape[1:], 3))
    return net.op("RESHAPE", [x, net.integers(shape)], net.like(x, shape), "Reshape", newShape=list(shape))


def transpose(net, x, axes=None):
    axes = axes or [0, *net.random.sample([1, 2, 3], 3)]
    return net.op("TRANSPOSE", [x, net.integers(axes)], net.like(x, [x.shape[a] for a in axes]), "Transpose")


def pad(net, x):
    mirror = min(x.shape[1:3]) > 2 and net.random.random() < 0.3
    widths = [
        (0, 0),
        net.pair(0, 2),
        net.pair(0, 2),
        (0, 0) if mirror else net.random.choice([(0, 0), (1, 2)]),
    ]
    y = net.like(x, [size + sum(width) for size, width in zip(x.shape, widths, strict=True)])
    if mirror:
        return net.op("MIRROR_PAD", [x, net.integers(widths)], y, "MirrorPad", mode=net.random.randint(0, 1))
    return net.op("PAD", [x, net.integers(widths)], y, "Pad")


def strided_slice(net, x, steps=(1, 1, 1, 1)):
    begin = [0, *(net.random.randint(0, size // 2) for size in x.shape[1:])]
    y = net.like(x, [len(range(*bounds)) for bounds in zip(begin, x.shape, steps, strict=True)])
    return net.op("STRIDED_SLICE", [x, *map(net.integers, (begin, x.shape, steps))], y, "StridedSlice")


def concatenate(net, x, parts=None, axis=None):
    parts = parts or [x, net.op("RELU", [x], net.like(x)), x][: net.random.randint(2, 3)]
    axis = axis or net.random.randint(1, 3)
    shape = [sum(p.shape[axis] for p in parts) if a == axis else size for a, size in enumerate(x.shape)]
    return net.op("CONCATENATION", parts, net.like(x, shape), "Concatenation", axis=axis)


def split(net, x):
    x = concatenate(net, x, [x, x], 3) if x.shape[3] % 2 else x
    halves = [net.like(x, (*x.shape[:3], x.shape[3] // 2)) for _ in range(2)]
    net.op("SPLIT", [net.integers(3), x], halves, "Split", numSplits=2)
    return binary(net, unary(net, halves[0], "QUANTIZE"), halves[1])


def tile(net, x):
    repeats = [1, *net.pair(1, 2), net.random.randint(1, 2)]
    return net.op("TILE", [x, net.integers(repeats)], net.like(x, np.multiply(x.shape, repeats)), "Tile")


def reverse(net, x):
    return net.op("REVERSE_V2", [x, net.integers([net.random.randint(1, 3)])], net.like(x), "ReverseV2")


def unstack(net, x, axis):
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    parts = [net.like(x, shape) for _ in range(x.shape[axis])]
    return net.op("UNPACK", [x], parts, "Unpack", num=len(parts), axis=axis)


def residual(net, x):
    return binary(net, x, unary(net, x, "LEAKY_RELU"))


def on_host(net, x):
    real = net.op("DEQUANTIZE", [x], net.tensor(x.shape, dtype="float32"))
    return net.op(
        "QUANTIZE", [net.op("NEG", [real], net.tensor(x.shape, dtype="float32"))], net.tensor(x.shape)
    )


LAYERS = [
    *(conv, depthwise, transpose_conv, dense, matmul, pool, binary, unary, softmax, reduction, resize),
    *(reshape, transpose, pad, strided_slice, concatenate, split, tile, reverse, residual, on_host),
]


def random_model(seed, layers=LAYERS, depth=1, dtype="int8"):
    """`depth` layers in a row. Now and then an inner tensor is an output too."""
    net = Net(seed, dtype)
    x = net.input((1, *net.pair(1, 14), net.random.choice([1, 3, 8, 16, 19, 34])))
    outputs = []
    for _ in range(depth):
        layer = net.random.choice(layers) if math.prod(x.shape) < 20_000 else strided_slice
        x = layer(net, x)
        outputs += [x] * (net.random.random() < 0.15)
    return net.finish(*dict.fromkeys([*outputs, x]))
