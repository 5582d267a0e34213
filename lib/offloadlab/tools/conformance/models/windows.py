"""Layers that sum products or slide a window. What is left open is drawn at random."""

import math
from typing import Any

import numpy as np

from offloadlab.ir import Array
from offloadlab.tools.conformance.models.layers import reshape
from offloadlab.tools.conformance.models.net import ONE_SIGNED, SAME, VALID, Net, Pair, Shape, Tensor


def _slide(
    net: Net, x: Tensor, kernel: Pair, strides: Pair, padding: int | None, dilation: Pair = (1, 1)
) -> tuple[list[int], dict[str, int]]:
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


def _weight_values(net: Net, shape: Shape) -> Array:
    if net.weights == ONE_SIGNED:
        signs = np.resize([1, -1], shape[0]).reshape(-1, *[1] * (len(shape) - 1))
        return signs * net.numbers.integers(120, 128, shape)
    if net.weights == "palette":
        return net.numbers.choice(net.numbers.integers(-127, 128, net.random.choice([3, 13])), shape)
    values = net.numbers.integers(-127, 128, shape)
    return values * (np.arange(shape[-1]) % 4 < 2) if net.weights == "sparse" else values


def _weights(
    net: Net, x: Tensor, shape: Shape, axis: int, per_channel: bool = True
) -> tuple[Tensor, Tensor, float]:
    """Weights and a bias, and an output scale that keeps results from saturating."""
    channels, unsigned = shape[axis], x.dtype == "uint8"
    terms = math.prod(shape) / channels
    # Sums of random signs grow with the root of their length. Those of one sign grow with the length.
    growth = 2.5 * terms if net.weights == ONE_SIGNED else math.sqrt(terms)
    if x.dtype == "float32":
        real = _weight_values(net, shape) / (64 * growth)
        return (
            net.input(shape) if net.weights == "input" else net.tensor(shape, data=real),
            net.constant([channels]),
            1,
        )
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
    return weights, bias, x.scale * net.random.uniform(0.5, 1) * growth


def conv(
    net: Net,
    x: Tensor,
    kernel: Pair | None = None,
    strides: Pair | None = None,
    padding: int | None = None,
    dilation: Pair | None = None,
    depthwise: bool = False,
    multiplier: int | None = None,
    channels: int | None = None,
) -> Tensor:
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


def depthwise(net: Net, x: Tensor, **window: Any) -> Tensor:
    return conv(net, x, depthwise=True, **window)


def transpose_conv(
    net: Net, x: Tensor, kernel: Pair | None = None, stride: int | None = None, padding: int | None = None
) -> Tensor:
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


def dense(net: Net, x: Tensor, units: int | None = None) -> Tensor:
    units = units or net.random.randint(1, 40)
    weights, bias, scale = _weights(net, x, (units, x.shape[3]), 0, per_channel=False)
    y = net.tensor((math.prod(x.shape[:3]), units), scale)
    net.op(
        "FULLY_CONNECTED", [x, weights, bias], y, "FullyConnected", fusedActivationFunction=net.activation()
    )
    return reshape(net, y, (*x.shape[:3], units))


def long_sum(net: Net) -> Tensor:
    """A layer and its input, with sums that fill an accumulator of up to 28 bits, or 36 for int16."""
    x = net.input((1, *net.pair(3, 4), net.random.choice([64, 256, 512])))
    net.weights = ONE_SIGNED
    y = (
        conv(net, x, (3, 3), (1, 1), dilation=(1, 1), channels=4)
        if net.random.random() < 0.6
        else dense(net, x, 4)
    )
    net.weights = "dense"
    return y


def matmul(net: Net, x: Tensor) -> Tensor:
    other = net.random.choice([net.input, net.constant])((*x.shape[:2], x.shape[3], net.random.randint(1, 6)))
    y = net.tensor((*x.shape[:3], other.shape[3]), x.scale * 4 * math.sqrt(x.shape[3]))
    return net.op("BATCH_MATMUL", [x, other], y, "BatchMatMul")


def pool(
    net: Net,
    x: Tensor,
    name: str | None = None,
    kernel: Pair | None = None,
    strides: Pair | None = None,
    padding: int | None = None,
) -> Tensor:
    kernel = kernel or net.random.choice([(2, 2), net.pair(1, 5), x.shape[1:3]])
    sizes, fields = _slide(net, x, kernel, strides or net.pair(1, 3), padding)
    y = net.like(x, (x.shape[0], *sizes, x.shape[3]))
    name = name or net.random.choice(["MAX_POOL_2D", "AVERAGE_POOL_2D"])
    return net.op(name, [x], y, "Pool2D", filterHeight=kernel[0], filterWidth=kernel[1], **fields)
