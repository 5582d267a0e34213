"""Layers that fewer accelerators take, or that reach the less usual paths of a compiler."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from offloadlab.tools.conformance.models import layers, windows
from offloadlab.tools.conformance.models.net import WEIGHTS, Net, Shape, Tensor

COMPARISONS = ["EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"]


def booleans(net: Net, shape: Shape) -> Tensor:
    return net.tensor(shape, 0, dtype="bool")


def whole_numbers(net: Net, shape: Shape, dtype: str = "int32", data: Any = None) -> Tensor:
    """Some compilers want a scale for all but 32 bits."""
    return net.tensor(shape, 0 if dtype == "int32" else 1.0, 0, dtype, data)


def comparison(net: Net, x: Tensor, name: str | None = None) -> Tensor:
    shape = net.random.choice([x.shape, (1,), x.shape[3:]])
    quantization = net.random.choice([{}, {"scale": x.scale, "zero_point": x.zero_point}])
    operands = net.random.sample([x, net.random.choice([net.input, net.constant])(shape, **quantization)], 2)
    return net.op(name or net.random.choice(COMPARISONS), operands, booleans(net, x.shape))


def logical(net: Net, x: Tensor) -> Tensor:
    name = net.random.choice(["LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT"])
    operands = [comparison(net, x) for _ in range(1 if name == "LOGICAL_NOT" else 2)]
    return net.op(name, operands, booleans(net, x.shape))


def any_or_all(
    net: Net, x: Tensor, name: str | None = None, axis: int | None = None, keep_dims: bool = True
) -> Tensor:
    axis, name = axis or net.random.randint(1, 3), name or net.random.choice(["REDUCE_ANY", "REDUCE_ALL"])
    y = booleans(net, x.shape[:axis] + (1,) * keep_dims + x.shape[axis + 1 :])
    return net.op(name, [comparison(net, x), net.integers([axis])], y, "Reducer", keepDims=keep_dims)


def select(net: Net, x: Tensor, condition: Tensor | None = None) -> Tensor:
    condition = condition or net.random.choice([comparison, logical, any_or_all])(net, x)
    name = net.random.choice(["SELECT", "SELECT_V2"]) if condition.shape == x.shape else "SELECT_V2"
    other = net.random.choice([net.input, net.constant])(x.shape, scale=x.scale, zero_point=x.zero_point)
    return net.op(name, [condition, *net.random.sample([x, other], 2)], net.like(x))


def gather(net: Net, x: Tensor) -> Tensor:
    """Along the height, with a row of indices for each batch."""
    numbers = net.numbers.integers(0, x.shape[1], (x.shape[0], net.random.randint(1, 9)))
    indices = net.integers(numbers, net.random.choice(["int32", "int64"]))
    y = net.like(x, (*numbers.shape, *x.shape[2:]))
    return net.op("GATHER", [x, indices], y, "Gather", axis=1, batchDims=1)


def embedding(net: Net, x: Tensor) -> Tensor:
    """Rows of a table, chosen by indices that are computed."""
    table = net.constant((x.shape[3], net.random.randint(1, 20)))
    y = net.like(table, (*x.shape[:3], table.shape[1]))
    return net.op("GATHER", [table, layers.arg_max(net, x)], y, "Gather")


def scatter(net: Net, x: Tensor) -> Tensor:
    rows = layers.reshape(net, x, (x.shape[0] * x.shape[1], *x.shape[2:]))
    shape = (rows.shape[0] + net.random.randint(0, 4), *x.shape[2:])
    indices = net.integers(net.numbers.permutation(shape[0])[: rows.shape[0], None])
    y = net.op("SCATTER_ND", [indices, rows, net.integers(shape)], net.like(x, shape))
    return layers.reshape(net, y, (1, *shape))


def cast(net: Net, x: Tensor, dtype: str | None = None) -> Tensor:
    """To whole numbers of another type, and back."""
    dtype = dtype or net.random.choice(["int8", "uint8", "int16", "int32"])
    return net.op("CAST", [net.op("CAST", [x], whole_numbers(net, x.shape, dtype))], net.like(x))


def divide(net: Net, x: Tensor) -> Tensor:
    """As 32-bit whole numbers."""
    numbers = net.numbers.choice([-9, -2, -1, 1, 2, 3, 7], net.random.choice([x.shape, (), x.shape[3:]]))
    operands = [
        net.op("CAST", [x], whole_numbers(net, x.shape)),
        whole_numbers(net, numbers.shape, data=numbers),
    ]
    return net.op("CAST", [net.op("DIV", operands, whole_numbers(net, x.shape), "Div")], net.like(x))


def product(
    net: Net, x: Tensor, other: Tensor | None = None, transposed: tuple[bool, bool] | None = None
) -> Tensor:
    """BATCH_MATMUL of two feature maps, either of which may be transposed, and the second broadcast."""
    first, second = transposed or (net.random.random() < 0.3, net.random.random() < 0.5)
    rows, inner = x.shape[:1:-1] if first else x.shape[2:]
    matrix = (inner, net.random.randint(1, 40))[:: -1 if second else 1]
    other = other or net.input((*net.random.choice([x.shape[:2], (1, 1)]), *matrix))
    y = net.tensor((*x.shape[:2], rows, other.shape[2 if second else 3]), x.scale * 4 * math.sqrt(inner))
    return net.op("BATCH_MATMUL", [x, other], y, "BatchMatMul", adjX=first, adjY=second)


def attention(net: Net, x: Tensor) -> Tensor:
    query, key, value = (windows.dense(net, x, x.shape[3]) for _ in range(3))
    scores = layers.softmax(net, product(net, query, key, (False, True)))
    return layers.binary(net, x, product(net, scores, value, (False, False)))


def weighted(net: Net, x: Tensor, weights: str | None = None) -> Tensor:
    """A convolution or a dense layer whose weights a compiler may encode, or apply, in another way."""
    kinds: list[Callable[..., Tensor]] = [windows.conv, windows.conv, windows.depthwise, windows.dense]
    layer = net.random.choice(kinds)
    net.weights = weights or net.random.choice(WEIGHTS[1:])
    y = layer(net, x)
    net.weights = "dense"
    return y


def deep(net: Net, x: Tensor) -> Tensor:
    """Enough channels for several blocks of inputs and of outputs."""
    net.weights = net.random.choice(WEIGHTS[:3])
    for _ in range(2):
        kernel = net.random.choice([(1, 1), net.pair(1, 3)])
        x = windows.conv(net, x, kernel, channels=4 * net.random.randint(16, 70))
    net.weights = "dense"
    return x


def long_strides(net: Net, x: Tensor) -> Tensor:
    kinds: list[Callable[..., Tensor]] = [windows.conv, windows.depthwise, windows.pool]
    layer = net.random.choice(kinds)
    return layer(net, x, strides=net.pair(2, 6))


def free_resize(net: Net, x: Tensor) -> Tensor:
    """The nearest value for any size, or bilinear by powers of two."""
    if net.random.random() < 0.5:
        mode = net.random.choice(["alignCorners", "halfPixelCenters"])
        return layers.resize(net, x, name="ResizeNearestNeighbor", mode=mode, sizes=net.pair(2, 20))
    sizes = np.multiply(x.shape[1:3], net.numbers.choice([1, 2, 4, 8], 2)).tolist()
    return layers.resize(
        net, x, name="ResizeBilinear", mode=net.random.choice(["", "halfPixelCenters"]), sizes=sizes
    )


def chain(net: Net, x: Tensor) -> Tensor:
    """Elementwise operators after a convolution, which pass their results on without touching memory."""
    x = windows.conv(net, x)
    kinds: list[Callable[..., Tensor]] = [layers.binary, layers.binary, layers.unary]
    for _ in range(net.random.randint(1, 4)):
        x = net.random.choice(kinds)(net, x)
    return x


LAYERS = [
    *(select, gather, embedding, scatter, cast, divide, product, attention),
    *(weighted, deep, long_strides, free_resize, chain),
]
LAST_LAYERS = [comparison, logical, any_or_all]
"""These give booleans, which no other layer takes."""
