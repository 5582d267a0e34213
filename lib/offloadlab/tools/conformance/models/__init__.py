"""Seeded random .tflite models: one layer, or a chain of them."""

import math
from collections.abc import Callable, Sequence

from offloadlab.tools.conformance.models.layers import (
    UNARY,
    arg_max,
    binary,
    concatenate,
    on_host,
    pad,
    reduction,
    reshape,
    residual,
    resize,
    reverse,
    softmax,
    split,
    strided_slice,
    tile,
    transpose,
    unary,
    unstack,
)
from offloadlab.tools.conformance.models.net import SAME, VALID, WEIGHTS, Net, Tensor
from offloadlab.tools.conformance.models.windows import (
    conv,
    dense,
    depthwise,
    long_sum,
    matmul,
    pool,
    transpose_conv,
)

__all__ = [
    "LAYERS",
    "SAME",
    "UNARY",
    "VALID",
    "WEIGHTS",
    "Layer",
    "Net",
    "Tensor",
    "arg_max",
    "binary",
    "concatenate",
    "conv",
    "dense",
    "depthwise",
    "long_sum",
    "matmul",
    "on_host",
    "pad",
    "pool",
    "random_model",
    "reduction",
    "reshape",
    "residual",
    "resize",
    "reverse",
    "softmax",
    "split",
    "strided_slice",
    "tile",
    "transpose",
    "transpose_conv",
    "unary",
    "unstack",
]

Layer = Callable[[Net, Tensor], Tensor]

LAYERS: Sequence[Layer] = [
    *(conv, depthwise, transpose_conv, dense, matmul, pool, binary, unary, softmax, reduction, resize),
    *(reshape, transpose, pad, strided_slice, concatenate, split, tile, reverse, residual, on_host),
]


def random_model(seed: int, layers: Sequence[Layer] = LAYERS, depth: int = 1, dtype: str = "int8") -> bytes:
    """`depth` layers in a row. Now and then an inner tensor is an output too."""
    net = Net(seed, dtype)
    x = net.input((1, *net.pair(1, 14), net.random.choice([1, 3, 8, 16, 19, 34])))
    outputs = []
    for _ in range(depth):
        layer = net.random.choice(layers) if math.prod(x.shape) < 20_000 else strided_slice
        x = layer(net, x)
        outputs += [x] * (net.random.random() < 0.15)
    return net.finish(*dict.fromkeys([*outputs, x]))
