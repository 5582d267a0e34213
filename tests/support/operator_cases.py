"""One-operator graphs with shapes, options and scales drawn from a seed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from offloadlab import ops
from offloadlab.ops.building import build
from tests.support.oracles import random_array

ALL = ("float32", "int8", "uint8", "int16")
ACTIVATIONS = ("none", "none", "relu", "relu6", "relu_n1_to_1")


class Maker:
    def __init__(self, seed, dtype):
        self.rng, self.dtype = np.random.default_rng(seed), dtype

    def int(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def ints(self, low, high, count=2):
        return tuple(self.int(low, high) for _ in range(count))

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def shape(self, lowest_rank=1, highest_rank=4):
        return self.ints(1, 6, self.int(lowest_rank, highest_rank))

    def quant(self, reach=4.0):
        """For reals up to about `reach`. Some scales are powers of two, which make ties common."""
        if self.dtype == "float32":
            return {}
        info = np.iinfo(self.dtype)
        scale = reach * self.rng.uniform(0.5, 2) / (info.max - info.min) * 2
        if self.int(0, 3) == 0:
            scale = 2.0 ** np.round(np.log2(scale))
        return {"scale": scale, "zero_point": 0 if self.dtype == "int16" else self.int(info.min, info.max)}

    def input(self, shape, **quant):
        return ops.input(f"x{self.int(0, 10**9)}", shape, self.dtype, **(quant or self.quant()))

    def image(self, channels=None, smallest=1):
        return self.input((self.int(1, 2), *self.ints(smallest, smallest + 8), channels or self.int(1, 5)))

    def constant(self, shape):
        return ops.constant(random_array(self.rng, shape, self.dtype), **self.quant())

    def weights(self, shape, axis):
        if self.dtype in ("float32", "uint8"):
            return ops.constant(random_array(self.rng, shape, self.dtype), **self.quant(1.0))
        scales = self.rng.uniform(0.002, 0.01, self.pick(1, shape[axis]))
        return ops.constant(self.rng.integers(-127, 128, shape), "int8", scale=scales, axis=axis)

    def bias(self, size):
        if self.int(0, 3) == 0:
            return None
        return (
            self.rng.uniform(-1, 1, size) if self.dtype == "float32" else self.rng.integers(-3000, 3000, size)
        )

    def padding(self):
        return self.pick("same", "same", "valid", self.ints(0, 2, 4))

    def fused(self, reach=12.0):
        return {"activation": self.pick(*ACTIVATIONS), **self.quant(reach)}


@dataclass
class Case:
    build: Callable
    dtypes: tuple


CASES = {}


def case(name, function, dtypes=ALL):
    def outputs(maker):
        result = function(maker)
        return result if isinstance(result, tuple) else (result,)

    CASES[name] = Case(outputs, dtypes)


def convolution(m, groups, inputs, outputs, layout):
    kernel, dilation = m.ints(1, 3), m.pick((1, 1), m.ints(1, 3))
    x = m.image(groups * inputs, max(d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)))
    sizes = dict(zip("HWIO", (*kernel, inputs, groups * outputs), strict=True))
    w = m.weights([sizes[letter] for letter in layout], layout.index("O"))
    options = {"strides": m.ints(1, 3), "padding": m.padding(), "dilation": dilation, "kernel_layout": layout}
    return ops.conv2d(x, w, m.bias(sizes["O"]), groups=groups, **options, **m.fused())


def transposed_convolution(m):
    x, outputs = m.image(smallest=3), m.int(1, 4)
    w = m.weights((outputs, *m.ints(1, 4), x.shape[3]), 0)
    padding = m.pick("same", "valid", m.ints(0, 1, 4))
    return ops.conv2d_transpose(x, w, m.bias(outputs), strides=m.ints(1, 3), padding=padding, **m.fused())


def dense(m):
    x, units = m.input((*m.shape(1, 3), m.int(1, 40))), m.int(1, 20)
    w = m.weights((units, x.shape[-1]), 0)
    return ops.dense(x, w, m.bias(units), keep_dims=m.pick(False, True), **m.fused())


def batch_matmul(m):
    (i, j, k), batch, flip_a, flip_b = (
        m.ints(1, 9, 3),
        m.shape(0, 2),
        m.pick(False, True),
        m.pick(False, True),
    )
    a = m.input((*batch, *((k, i) if flip_a else (i, k))))
    b = m.input((*m.pick(batch, (), (1,) * len(batch)), *((j, k) if flip_b else (k, j))))
    return ops.batch_matmul(a, b, transpose_a=flip_a, transpose_b=flip_b, **m.quant(60.0))


def pool(m, function, paddings):
    size, padding = m.ints(2, 6), m.pick(*paddings)
    counting = {"count_include_pad": True} if function is ops.avg_pool2d and padding == 1 else {}
    options = {"strides": m.ints(1, 3), "padding": padding, "activation": m.pick(*ACTIVATIONS), **counting}
    return function(m.image(smallest=max(size)), size, **options)


def pair(m, **quant):
    shape = m.shape()
    other = tuple(m.pick(n, n, 1) for n in shape)[m.int(0, len(shape)) :]
    operands = m.input(shape, **quant), m.pick(lambda s: m.input(s, **quant), m.constant)(other)
    return operands if not quant or not operands[1].is_constant else (operands[0], m.input(other, **quant))


def reduced(m, function, rescales):
    x = m.input(m.shape())
    axes = m.ints(-x.type.rank, x.type.rank - 1, m.int(1, 2))
    return function(x, axes, keep_dims=m.pick(False, True), **(m.pick({}, m.quant(8.0)) if rescales else {}))


def concatenation(m):
    shape, quant = m.shape(), m.quant()
    axis = m.int(0, len(shape) - 1)
    shapes = [(*shape[:axis], m.int(1, 4), *shape[axis + 1 :]) for _ in range(m.int(1, 3))]
    return ops.concatenate([m.input(s, **({} if m.dtype == "uint8" else quant)) for s in shapes], axis=axis)


def padded(m, mode):
    x = m.input(tuple(n + 2 for n in m.shape()))
    return ops.pad(x, [m.ints(0, 2) for _ in x.shape], m.pick(None, 3), mode)


def sliced(m):
    x = m.input(tuple(n + 3 for n in m.shape()))
    strides = [m.pick(1, 1, 2, -1, -2) for _ in x.shape]
    bounds = [
        (m.pick(None, 0, 1), m.pick(None, -1, 3, 99)) if s > 0 else (m.pick(None, -2), m.pick(None, 0))
        for s in strides
    ]
    return ops.slice(x, *zip(*bounds, strict=True), strides)


def gathered(m):
    x = m.input(m.shape())
    axis = m.int(0, x.type.rank - 1)
    shared = m.int(0, axis)
    indices = m.rng.integers(0, x.shape[axis], (*x.shape[:shared], *m.shape(1, 2))).astype(np.int32)
    return ops.gather(x, indices, axis, batch_dims=shared)


def transposed(m):
    x = m.input(m.shape())
    return ops.transpose(x, m.rng.permutation(x.type.rank))


def resized(m, method):
    return ops.resize(
        m.image(), m.ints(1, 20), method, coordinates=m.pick("asymmetric", "half_pixel", "align_corners")
    )


def requantized(m):
    x = m.input(m.shape())
    m.dtype = m.pick("int8", "int16" if x.dtype != "uint8" else "uint8", x.dtype)
    return ops.requantize(x, **m.quant(), dtype=m.dtype)


def sigmoid_or_tanh(m, function):
    quant = m.quant(m.pick(3.0, 30.0))
    if m.dtype == "int16" and m.pick(False, False, True):
        quant["scale"] = m.pick(8, 16) / 32767
    return function(m.input((m.pick(7, 9000),), **quant))


def root(m):
    x = ops.relu(long_vector(m))
    return ops.sqrt(x, **m.quant(2.0))


def long_vector(m, **quant):
    return m.input((m.pick(7, 600),), **quant)


NO_UINT8, NO_INT16, FLOAT, INTEGERS = ("float32", "int8", "int16"), ALL[:3], ALL[:1], ALL[1:]

case("conv2d", lambda m: convolution(m, 1, m.int(1, 6), m.int(1, 6), m.pick("OHWI", "HWIO", "OIHW")))
case("depthwise", lambda m: convolution(m, m.int(2, 6), 1, m.int(1, 3), m.pick("IHWO", "HWOI")))
case("grouped", lambda m: convolution(m, m.int(2, 3), m.int(2, 3), m.int(1, 3), "OHWI"))
case("conv2d_transpose", transposed_convolution)
case("dense", dense)
case("batch_matmul", batch_matmul, NO_UINT8)
case("max_pool2d", lambda m: pool(m, ops.max_pool2d, ("same", "valid", 1)))
case("avg_pool2d", lambda m: pool(m, ops.avg_pool2d, ("same", "valid", 1)))
case("add", lambda m: ops.add(*pair(m), **m.fused(8.0)))
case("subtract", lambda m: ops.subtract(*pair(m), **m.fused(8.0)))
case("multiply", lambda m: ops.multiply(*pair(m), **m.fused(20.0)))
case("divide", lambda m: ops.divide(*pair(m), **m.fused()), FLOAT)
case("quantized_sqrt", root, ("int8", "int16"))
case("floor_divide", lambda m: ops.floor_divide(*pair(m)), FLOAT)
case("floor_mod", lambda m: ops.floor_mod(*pair(m)), FLOAT)
case("power", lambda m: ops.power(*pair(m)), FLOAT)
case("maximum", lambda m: ops.maximum(*pair(m, **m.quant())))
case("minimum", lambda m: ops.minimum(*pair(m, **m.quant())))
case("squared_difference", lambda m: ops.squared_difference(*pair(m), **m.quant(60.0)), ALL[:2])
case("prelu", lambda m: ops.prelu(*pair(m), **m.quant(10.0)), NO_INT16)
case("relu", lambda m: ops.relu(long_vector(m), **m.pick({}, m.quant())))
case("relu6", lambda m: ops.relu6(long_vector(m), **m.pick({}, m.quant())))
case("sigmoid", lambda m: sigmoid_or_tanh(m, ops.sigmoid))
case("tanh", lambda m: sigmoid_or_tanh(m, ops.tanh))
case("leaky_relu", lambda m: ops.leaky_relu(long_vector(m), m.rng.uniform(0.01, 1.5), **m.quant()))
case(
    "hard_swish",
    lambda m: ops.hard_swish(long_vector(m, **m.quant(m.pick(0.5, 4.0, 30.0))), **m.quant()),
    NO_INT16,
)
case("abs", lambda m: ops.abs(long_vector(m), **m.pick({}, m.quant())), NO_UINT8)
case("exp", lambda m: ops.exp(long_vector(m), **m.quant(30.0)), ALL[:2])
case("gelu", lambda m: ops.gelu(long_vector(m), approximate=m.pick(False, True), **m.quant()), NO_INT16)
case("elu", lambda m: build("elu", [long_vector(m)], {"alpha": 1.0}, **m.quant()), ALL[:2])
case("clip", lambda m: ops.clip(long_vector(m), *m.pick((0, 6), (-1, 1), (0.0, np.inf), (3, 100))))
for name in ("negative", "log", "sqrt", "rsqrt", "sin", "cos", "square", "floor", "ceil", "round", "sign"):
    case(name, lambda m, name=name: build(name, [long_vector(m)]), FLOAT)
case(
    "softmax",
    lambda m: ops.softmax(
        m.input((*m.shape(0, 2), m.int(1, 60)), **m.quant(m.pick(2.0, 20.0))), beta=m.pick(1, 0.7)
    ),
)
case("log_softmax", lambda m: build("log_softmax", [m.input((3, m.int(1, 9)))], {"axis": 1}), FLOAT)
case("mean", lambda m: reduced(m, ops.mean, True))
case(
    "global_mean",
    lambda m: ops.mean(m.image(), (1, 2), keep_dims=m.pick(False, True), **m.pick({}, m.quant())),
)
case("reduce_sum", lambda m: reduced(m, ops.reduce_sum, True))
case("reduce_max", lambda m: reduced(m, ops.reduce_max, False))
case(
    "arg_max",
    lambda m: ops.arg_max(m.input(m.shape(2)), m.int(-1, 1), keep_dims=m.pick(False, True)),
    NO_INT16,
)
case("reshape", lambda m: ops.reshape(m.input((*m.shape(), 6)), m.pick((-1,), (2, -1, 3))))
case("transpose", transposed)
case("concatenate", concatenation)
case("split", lambda m: ops.split(m.input((2, 6, m.int(1, 3))), m.pick(2, 3, (1, -1, 2)), 1))
case("pad", lambda m: padded(m, "constant"))
case("mirror_pad", lambda m: padded(m, m.pick("reflect", "symmetric")))
case("slice", sliced)
case("gather", gathered)
case("depth_to_space", lambda m: ops.depth_to_space(m.image(36), m.int(2, 3)), NO_INT16)
case("space_to_depth", lambda m: ops.space_to_depth(m.input((2, 6, 12, m.int(1, 3))), m.int(2, 3)), NO_INT16)
case("nearest", lambda m: resized(m, "nearest"))
case("bilinear", lambda m: resized(m, "bilinear"))
case("quantize", lambda m: ops.quantize(ops.input("x", (600,)), **m.quant(1.0), dtype=m.dtype), INTEGERS)
case(
    "cast",
    lambda m: ops.cast(ops.multiply(long_vector(m), 400.0), m.pick("int8", "uint8", "int32", "bool")),
    FLOAT,
)
case("dequantize", lambda m: ops.dequantize(long_vector(m)), INTEGERS)
case("requantize", requantized, INTEGERS)


# Runtimes differ in the last bits of their multipliers, which small random tensors almost never show.


def near_ties(m, op):
    """Biases that put large accumulators within a few counts of a rounding boundary."""
    channels, x = 256, m.input((1, 1, 1, 1), **{**m.quant(), "scale": m.rng.uniform(0.01, 0.02)})
    count = 1 if m.dtype == "uint8" else m.pick(1, channels)
    scales = m.rng.uniform(0.01, 0.011, count)
    ratio = m.rng.uniform(1e-7, 2e-7) * (200 if m.dtype == "int16" else 1)
    scale = x.quant.scale * scales[0] / ratio
    steps = m.rng.integers(-100, 100, channels) * (200 if m.dtype == "int16" else 1) + 0.5
    bias = np.round(steps * scale / (x.quant.scale * scales)).astype(np.int64) + m.rng.integers(
        -20, 20, channels
    )
    shape = {"dense": (channels, 1), "depthwise": (1, 1, 1, channels)}.get(op, (channels, 1, 1, 1))
    dtype = "uint8" if m.dtype == "uint8" else "int8"
    w = ops.constant(np.zeros(shape, dtype), scale=scales, axis=shape.index(channels))
    if m.dtype == "int16" and op in ("conv2d", "dense") and m.pick(False, True):
        bias = ops.constant(bias, "int32")
    result = {"scale": scale, "zero_point": 128 if m.dtype == "uint8" else 0}
    if op == "depthwise":
        return ops.conv2d(x, w, bias, kernel_layout="IHWO", **result)
    return getattr(ops, op)(x, w, bias, **result)


def crossed(m, function, reach):
    return function(m.input((400, 1)), m.input((1, 400)), **m.quant(reach))


def swept(m, function):
    return function(m.input((20000,)), **m.quant())


for name in ("conv2d", "depthwise", "conv2d_transpose", "dense"):
    case(f"{name}_near_ties", lambda m, name=name: near_ties(m, name), INTEGERS)
case("large_add", lambda m: crossed(m, ops.add, 8.0), INTEGERS)
case("large_multiply", lambda m: crossed(m, ops.multiply, 20.0), INTEGERS)
case("large_prelu", lambda m: ops.prelu(m.input((600, 256)), m.input((256,)), **m.quant(8.0)), ("int8",))
case(
    "large_matmul",
    lambda m: ops.batch_matmul(m.input((400, 3)), m.input((3, 400)), **m.quant(40.0)),
    ("int8", "int16"),
)
for name in ("relu", "leaky_relu", "abs"):
    case(f"large_{name}", lambda m, name=name: swept(m, getattr(ops, name)), ("int16",))
case("large_softmax", lambda m: ops.softmax(m.input((500, 10), **m.quant(m.pick(2.0, 10.0)))), INTEGERS)
case("large_mean", lambda m: ops.mean(m.input((1, 3, m.int(1, 7), 3000)), (1, 2), **m.quant()), INTEGERS)
