"""Layers that work value by value, reduce, or move data. What is left open is drawn at random."""

from collections.abc import Sequence

import numpy as np

from offloadlab.tools.conformance.models.net import Net, Shape, Tensor

UNARY = [
    *("RELU", "RELU6", "RELU_N1_TO_1", "HARD_SWISH", "ABS", "QUANTIZE", "LEAKY_RELU", "PRELU", "EXP"),
    *("LOGISTIC", "TANH", "ELU", "GELU"),
]


def binary(net: Net, x: Tensor, other: Tensor | None = None) -> Tensor:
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


def unary(net: Net, x: Tensor, name: str | None = None) -> Tensor:
    name = name or net.random.choice(UNARY)
    name = "ABS" if (name, x.dtype) == ("QUANTIZE", "float32") else name
    if name == "LEAKY_RELU":
        return net.op(
            name, [x], net.tensor(x.shape), "LeakyRelu", alpha=net.random.choice([0.1, 0.3, 1.5, -0.2])
        )
    if name == "PRELU":
        return net.op(name, [x, net.constant((1, 1, x.shape[3]), scale=0.007)], net.tensor(x.shape))
    if name in ("LOGISTIC", "TANH"):
        return net.op(name, [x], _unit_range(net, x, signed=name == "TANH"))
    return net.op(name, [x], net.tensor(x.shape))


def _unit_range(net: Net, x: Tensor, signed: bool = False) -> Tensor:
    if x.dtype in ("int16", "float32"):
        return net.tensor(x.shape, 2**-15)
    return net.tensor(x.shape, 2**-7 if signed else 2**-8, int(np.iinfo(x.dtype).min) + 128 * signed)


def softmax(net: Net, x: Tensor) -> Tensor:
    return net.op("SOFTMAX", [x], _unit_range(net, x), "Softmax", beta=1.0)


def reduction(
    net: Net, x: Tensor, name: str | None = None, axes: Shape | None = None, keep_dims: bool = True
) -> Tensor:
    name = name or net.random.choice(["MEAN", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"])
    axes = axes or net.random.choice([[1], [2], [3], [3] if name == "SUM" else [1, 2]])
    shape = [
        1 if axis in axes else size for axis, size in enumerate(x.shape) if keep_dims or axis not in axes
    ]
    y = net.like(x, shape) if "REDUCE" in name or net.random.random() < 0.3 else net.tensor(shape)
    return net.op(name, [x, net.integers(axes)], y, "Reducer", keepDims=keep_dims)


def arg_max(net: Net, x: Tensor, axis: int = 3) -> Tensor:
    y = net.tensor(x.shape[:axis] + x.shape[axis + 1 :], 0, dtype=net.random.choice(["int32", "int64"]))
    return net.op("ARG_MAX", [x, net.integers(axis)], y, "ArgMax", outputType=net.graph.tensors[y.index].type)


def resize(
    net: Net,
    x: Tensor,
    factor: int | None = None,
    name: str | None = None,
    mode: str | None = None,
    sizes: Shape | None = None,
) -> Tensor:
    name = name or net.random.choice(["ResizeBilinear", "ResizeNearestNeighbor"])
    mode = net.random.choice(["", "alignCorners", "halfPixelCenters"]) if mode is None else mode
    factor = factor or net.random.choice([2, 2, 4])
    sizes = sizes or [
        (size - 1) * factor + 1 if mode == "alignCorners" else size * factor for size in x.shape[1:3]
    ]
    y = net.like(x, (x.shape[0], *sizes, x.shape[3]))
    code = "RESIZE_BILINEAR" if name == "ResizeBilinear" else "RESIZE_NEAREST_NEIGHBOR"
    return net.op(code, [x, net.integers(sizes)], y, name, **({mode: True} if mode else {}))


def reshape(net: Net, x: Tensor, shape: Shape | None = None) -> Tensor:
    shape = shape or (x.shape[0], *net.random.sample(x.shape[1:], 3))
    return net.op("RESHAPE", [x, net.integers(shape)], net.like(x, shape), "Reshape", newShape=list(shape))


def transpose(net: Net, x: Tensor, axes: Shape | None = None) -> Tensor:
    axes = axes or [0, *net.random.sample([1, 2, 3], 3)]
    return net.op("TRANSPOSE", [x, net.integers(axes)], net.like(x, [x.shape[a] for a in axes]), "Transpose")


def pad(net: Net, x: Tensor) -> Tensor:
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


def strided_slice(net: Net, x: Tensor, steps: Shape = (1, 1, 1, 1)) -> Tensor:
    begin = [0, *(net.random.randint(0, size // 2) for size in x.shape[1:])]
    y = net.like(x, [len(range(*bounds)) for bounds in zip(begin, x.shape, steps, strict=True)])
    return net.op("STRIDED_SLICE", [x, *map(net.integers, (begin, x.shape, steps))], y, "StridedSlice")


def concatenate(
    net: Net, x: Tensor, parts: Sequence[Tensor] | None = None, axis: int | None = None
) -> Tensor:
    parts = parts or [x, net.op("RELU", [x], net.like(x)), x][: net.random.randint(2, 3)]
    axis = axis or net.random.randint(1, 3)
    shape = [sum(p.shape[axis] for p in parts) if a == axis else size for a, size in enumerate(x.shape)]
    return net.op("CONCATENATION", parts, net.like(x, shape), "Concatenation", axis=axis)


def split(net: Net, x: Tensor) -> Tensor:
    x = concatenate(net, x, [x, x], 3) if x.shape[3] % 2 else x
    halves = [net.like(x, (*x.shape[:3], x.shape[3] // 2)) for _ in range(2)]
    net.op("SPLIT", [net.integers(3), x], halves, "Split", numSplits=2)
    return binary(net, unary(net, halves[0], "QUANTIZE"), halves[1])


def tile(net: Net, x: Tensor) -> Tensor:
    repeats = [1, *net.pair(1, 2), net.random.randint(1, 2)]
    return net.op("TILE", [x, net.integers(repeats)], net.like(x, np.multiply(x.shape, repeats)), "Tile")


def reverse(net: Net, x: Tensor) -> Tensor:
    return net.op("REVERSE_V2", [x, net.integers([net.random.randint(1, 3)])], net.like(x), "ReverseV2")


def unstack(net: Net, x: Tensor, axis: int) -> list[Tensor]:
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    parts = [net.like(x, shape) for _ in range(x.shape[axis])]
    return net.op("UNPACK", [x], parts, "Unpack", num=len(parts), axis=axis)


def residual(net: Net, x: Tensor) -> Tensor:
    return binary(net, x, unary(net, x, "LEAKY_RELU"))


def on_host(net: Net, x: Tensor) -> Tensor:
    if x.dtype == "float32":
        return net.op("NEG", [x], net.like(x))
    real = net.op("DEQUANTIZE", [x], net.tensor(x.shape, dtype="float32"))
    return net.op(
        "QUANTIZE", [net.op("NEG", [real], net.tensor(x.shape, dtype="float32"))], net.tensor(x.shape)
    )
