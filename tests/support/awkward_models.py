"""Seeded models with what converters leave behind and accelerators refuse, for the passes and `ol.fix`."""

import math
import random

import numpy as np

import offloadlab as ol
from offloadlab import formats, ops

TO_LAST, TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def as_file(*outputs):
    """The graph of those values, as it is once saved as TFLite and loaded."""
    return ol.load(formats.TFLITE.write(ol.graph(*outputs)))


def image(shape=(1, 8, 8, 4), dtype="int8", zero_point=-5):
    if dtype == "float32":
        return ol.input("x", shape)
    offset = {"int8": zero_point, "uint8": zero_point + 128, "int16": 0}[dtype]
    return ol.input("x", shape, dtype, scale=0.05, zero_point=offset)


def like(x):
    return {"scale": x.quant.scale, "zero_point": x.quant.zero_point} if x.quant else {}


def conv(x, channels=8, kernel=3, seed=0, groups=1, **options):
    """It keeps the scale of x, and its weights are so small that few results saturate."""
    rng, depth = np.random.default_rng(seed), x.shape[3] // groups
    shape, terms = (channels, kernel, kernel, depth), kernel * kernel * depth
    options = {"padding": "same", "groups": groups, **like(x), **options}
    if not x.quant:
        return ops.conv2d(x, rng.normal(0, terms**-0.5, shape), rng.normal(0, 0.1, channels), **options)
    values, scales = rng.integers(-127, 128, shape), rng.uniform(0.006, 0.012, channels) / math.sqrt(terms)
    if x.dtype == "uint8":
        w = ol.constant(values + 128, "uint8", scale=scales[0], zero_point=128)
    else:
        w = ol.constant(values, "int8", scale=scales, axis=0)
    return ops.conv2d(x, w, rng.integers(-500, 500, channels), **options)


def shuffled_halves(x):
    """ShuffleNet's channel shuffle, as PyTorch writes it."""
    _, height, width, depth = x.shape
    pairs = ops.reshape(ops.transpose(x, TO_FIRST), (depth // 2, 2, height * width))
    halves = ops.reshape(ops.transpose(pairs, (1, 0, 2)), (2, 1, depth // 2, height, width))
    return [ops.transpose(ops.gather(halves, half), TO_LAST) for half in (0, 1)]


def shuffle_block(x, seed=0):
    kept, changed = shuffled_halves(x)
    return ops.concatenate(kept, conv(changed, changed.shape[3], seed=seed), axis=3)


def channels_first_conv(x, channels=8, seed=0, strides=1):
    """A convolution of NCHW data and its activation, as a converter from ONNX writes them."""
    padded = ops.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    y = conv(ops.transpose(padded, TO_LAST), channels, seed=seed, padding="valid", strides=strides)
    return ops.leaky_relu(ops.transpose(y, TO_FIRST), 0.1, **like(y))


def in_floats(x, function, **result):
    return ops.quantize(function(ops.dequantize(x)), **{**like(x), "dtype": x.dtype, **result})


def _factors(r, size, parts):
    shape = [1] * parts
    for prime in (2, 3, 5, 7, 11, 13):
        while size % prime == 0:
            shape[r.randrange(parts)] *= prime
            size //= prime
    shape[-1] *= size
    return shape


def moved(r, x):
    """One random operator that only moves data."""
    rank = x.type.rank
    axis = r.randrange(rank)
    size, kind = x.shape[axis], r.choice("rrtttsgpjbn")
    if kind == "t":
        return ops.transpose(x, r.sample(range(rank), rank))
    if kind == "s":
        begin = [r.randrange(n) if r.random() < 0.3 else 0 for n in x.shape]
        return ops.slice(x, begin, [None] * rank, [r.choice([1, 1, 1, 2]) for _ in begin])
    if kind == "g":
        return ops.gather(x, r.choices(range(size), k=r.randint(1, size)), axis)
    if kind == "p" and size > 1:
        first = r.randrange(1, size)
        return ops.concatenate(ops.split(x, [first, size - first], axis)[::-1], axis=axis)
    if kind == "j" and x.type.size < 600:
        return ops.concatenate(x, x, axis=axis)
    if kind == "b" and rank == 4 and x.shape[1] % 2 == x.shape[2] % 2 == 0 and x.dtype != "int16":
        return ops.space_to_depth(x, 2)
    if kind == "n" and rank == 4 and x.type.size < 600:
        return ops.resize(x, (x.shape[1] * r.randint(1, 3), x.shape[2] * r.randint(1, 3)), method="nearest")
    return ops.reshape(x, _factors(r, x.type.size, r.randint(2, 5)))


def _chain(r, x):
    for _ in range(r.randint(1, 4)):
        x = moved(r, x)
    if x.type.rank == 4 and x.shape[0] == 1:
        return x
    return ops.reshape(x, [1, *_factors(r, x.type.size, 3)])


def _any_order(r, x):
    """A random operator that takes its axes in any order."""
    axis, kind = r.randint(1, 3), r.randrange(8)
    if kind == 0:
        shape = [r.choice([1, size]) for size in x.shape[r.randint(1, 3) :]]
        data = np.random.default_rng(r.randrange(99)).integers(0, 100, shape)
        return ops.add(x, ol.constant(data, x.dtype, scale=0.02) if x.quant else data / 50, **like(x))
    if kind == 1:
        return ops.concatenate(x, ops.relu(x), axis=axis)
    if kind == 2:
        return ops.pad(x, [(0, 0), *((r.randint(0, 1), r.randint(0, 1)) for _ in range(3))])
    if kind == 3 and x.shape[axis] % 2 == 0:
        return ops.add(*ops.split(x, 2, axis), **like(x))
    if kind == 4:
        return ops.subtract(x, ops.mean(x, (2, 3), keep_dims=True), **like(x))
    if kind == 5 and x.shape[axis] > 1:
        return ops.slice(x, [0] * axis + [1], [None] * (axis + 1))
    return ops.relu(x) if kind == 6 else ops.maximum(x, ops.relu(x))


def _channels_first(r, x):
    x = ops.transpose(x, TO_FIRST)
    for _ in range(r.randint(1, 3)):
        x = _any_order(r, x)
    return _conv(r, ops.transpose(x, TO_LAST))


def _conv(r, x):
    return conv(x, r.choice([4, 6, 8]), r.choice([1, 3]), r.randrange(99))


def _window(r, x):
    size = r.randint(1, 6)
    fits = size <= min(x.shape[1:3])
    options = {"strides": r.choice([1, 2, 4, 5]), "padding": r.choice(["same", "valid"]) if fits else "same"}
    kind = r.randrange(5)
    if kind < 2:
        return (ops.max_pool2d, ops.avg_pool2d)[kind](x, size, **options)
    if kind == 2:
        return conv(x, x.shape[3] * r.choice([1, 2]), size, groups=x.shape[3], **options)
    if kind == 3:
        return conv(x, 4, size, **options)
    return conv(x, 4, 3, dilation=r.randint(2, 3))


def _padded_window(r, x):
    x = ops.pad(x, [(0, 0), (1, r.randint(1, 2)), (1, 1), (0, 0)])
    strides = r.randint(1, 2)
    return (
        conv(x, padding="valid", strides=strides)
        if r.random() < 0.7
        else ops.max_pool2d(x, 3, strides=strides)
    )


def _island(r, x):
    if x.dtype not in ("int8", "uint8"):
        return ops.relu(x)
    function = r.choice(
        [
            ops.relu,
            ops.hard_swish,
            ops.sin,
            lambda y: ops.leaky_relu(y, 0.25),
            lambda y: ops.add(ops.multiply(y, 0.7), 0.3),
            lambda y: ops.transpose(y, (0, 2, 1, 3)),
            lambda y: ops.concatenate(y, ops.relu(y), axis=3),
        ]
    )
    return in_floats(x, function)


def _other_shape(r, x):
    """An operator with a batch, with five axes, or along an axis that is not the last."""
    _, height, width, depth = x.shape
    kind = r.randrange(3)
    if kind == 0 and height <= 8:
        rows = ops.reshape(x, (height, 1, width, depth))
        return ops.reshape(ops.mean(rows, (1, 2)), (1, 1, height, depth))
    if kind == 1:
        five = ops.reshape(x, (1, height, 1, width, depth))
        return ops.reshape(ops.add(five, ops.reduce_max(five, 3, keep_dims=True), **like(x)), x.shape)
    return ops.reduce_max(x, r.choice([1, 2, (1, 2)]), keep_dims=True)


def _shuffle(r, x):
    return shuffle_block(x, r.randrange(99)) if x.shape[3] % 2 == 0 else _conv(r, x)


BLOCKS = (_conv, _chain, _chain, _channels_first, _window, _padded_window, _island, _other_shape, _shuffle)


def random_model(seed, dtype="int8", blocks=BLOCKS, depth=3):
    r = random.Random(seed)
    x = image((1, r.choice([4, 6, 8, 9]), r.choice([4, 6, 8]), r.choice([2, 4])), dtype, r.choice([-128, -5]))
    results = [x]
    for _ in range(depth):
        y = results[-1]
        results.append(r.choice(blocks)(r, y) if y.shape[3] <= 64 else ops.reduce_max(y, 3, keep_dims=True))
    outputs = [results[-1], *([results[-2]] if depth > 1 and r.random() < 0.25 else [])]
    if r.random() < 0.15 and dtype == "int8":
        outputs.append(ops.arg_max(results[-1], r.randint(1, 3)))
    return as_file(*dict.fromkeys(outputs))
