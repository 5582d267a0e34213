"""PyTorch's common kernels in NumPy. Layers call our own operators, which compute at once on constants.

Each takes the type of its first result, then PyTorch's arguments. A result needs only the right values in the
right order: it is then given its declared shape and dtype.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from offloadlab.base.errors import InputError
from offloadlab.ir import Array, TensorType, Value
from offloadlab.ops import convolution, pooling, softmaxes, unary
from offloadlab.ops.building import constant

Ints = Sequence[int]
KERNELS: dict[str, Callable[..., Any]] = {}
"""By name, with the overload where that matters."""


def _ours(builder: Callable[..., Value], *arrays: Array | None, **options: Any) -> Array:
    operands = (None if array is None else constant(array, array.dtype) for array in arrays)
    return np.asarray(builder(*operands, **options).data)


def _floats(y: TensorType, x: Array) -> Array:
    return x.astype(y.dtype, copy=False) if y.is_float else x


def _along(values: Any, axis: int, rank: int) -> Array:
    return np.reshape(values, [-1 if other == axis % rank else 1 for other in range(rank)])


def _axes(dims: Ints | None) -> tuple[int, ...] | None:
    return tuple(dims) if dims else None


def _quantize(y: TensorType, x: Array, scale: Any, zero: Any, low: int, high: int, *_: Any) -> Array:
    # The runtime multiplies by the reciprocal, which rounds otherwise than dividing does.
    steps = np.rint(x * (np.float32(1) / np.asarray(scale, np.float32)))
    return np.asarray(np.nan_to_num(steps.astype(np.float64) + zero).clip(low, high))


def _dequantize(y: TensorType, x: Array, scale: Any, zero: Any, *_: Any) -> Array:
    return np.asarray((x.astype(np.int64) - zero).astype(np.float32) * np.asarray(scale, np.float32))


def _per_channel(per_tensor: Callable[..., Array]) -> Callable[..., Array]:
    def kernel(y: TensorType, x: Array, scales: Array, zeros: Array | None, axis: int, *rest: Any) -> Array:
        zero = 0 if zeros is None else _along(zeros, axis, x.ndim)
        return per_tensor(y, x, _along(scales, axis, x.ndim), zero, *rest)

    return kernel


def _convolution(y: TensorType, x: Array, w: Array, bias: Array | None, *settings: Any) -> Array:
    strides, padding, dilation, transposed, extra, groups = settings
    if x.ndim == 3:
        x, w = x[:, :, None], w[:, :, None]
        strides, padding, dilation, extra = (1, *strides), (0, *padding), (1, *dilation), (0, *extra)
    options = {
        "strides": strides,
        "padding": padding,
        "dilation": dilation,
        "groups": groups,
        "layout": "NCHW",
    }
    if transposed:
        return _ours(
            convolution.conv2d_transpose, x, w, bias, output_padding=extra, kernel_layout="IOHW", **options
        )
    return _ours(convolution.conv2d, x, w, bias, **options)


def _pair(numbers: Ints) -> tuple[int, ...]:
    return tuple(numbers) * (2 // len(numbers))


def _pooled(
    builder: Callable[..., Value], x: Array, size: Ints, strides: Ints, padding: Ints, **more: Any
) -> Array:
    window = {"size": _pair(size), "strides": _pair(strides or size), "padding": _pair(padding)}
    return _ours(builder, x.reshape(-1, *x.shape[-3:]), layout="NCHW", **window, **more)


def _max_pool(
    y: TensorType, x: Array, size: Ints, strides: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> list[Array]:
    # Each plane's values are replaced by their ranks, so that the largest also says where it is.
    planes = x.reshape(-1, x.shape[-2] * x.shape[-1])
    rising = planes.shape[1] - 1 - np.argsort(planes[:, ::-1], axis=1, kind="stable")
    ranks = np.argsort(rising, axis=1).reshape(x.shape)
    best = _pooled(
        pooling.max_pool2d, ranks, size, strides, padding, dilation=_pair(dilation), ceil_mode=ceil_mode
    )
    places = np.take_along_axis(rising, best.reshape(len(planes), -1), 1)
    return [np.take_along_axis(planes, places, 1), places]


def _avg_pool(y: TensorType, x: Array, size: Ints, strides: Ints, padding: Ints, *settings: Any) -> Array:
    ceil_mode, counts_padding, divisor = settings

    def mean(data: Array, counts: bool) -> Array:
        return _pooled(
            pooling.avg_pool2d, data, size, strides, padding, ceil_mode=ceil_mode, count_include_pad=counts
        )

    if divisor is None:
        return mean(x, counts_padding)
    # The mean over the cells that hold data, times their number, is the sum.
    spans = [
        np.minimum(starts + k, n) - np.maximum(starts, 0)
        for n, m, k, s, p in zip(
            x.shape[-2:], y.shape[-2:], *map(_pair, (size, strides or size, padding)), strict=True
        )
        for starts in [np.arange(m) * s - p]
    ]
    return np.asarray(mean(x, False) * np.outer(*spans) / divisor)


def _adaptive_avg_pool(y: TensorType, x: Array, sizes: Ints) -> Array:
    for axis in (-2, -1):
        n, m = x.shape[axis], y.shape[axis]
        cells = (range(i * n // m, -(-(i + 1) * n // m)) for i in range(m))
        x = np.stack([x.take(cell, axis).mean(axis) for cell in cells], axis)
    return x


def _upsample_nearest(y: TensorType, x: Array, sizes: Ints | None, factors: Sequence[float] | None) -> Array:
    for axis in (-2, -1):
        n, m = x.shape[axis], y.shape[axis]
        ratio = np.float32(1 / factors[axis] if factors else n / m)
        x = x.take(np.minimum((np.arange(m, dtype=np.float32) * ratio).astype(int), n - 1), axis)
    return x


def _upsample_bilinear(
    y: TensorType, x: Array, sizes: Ints | None, corners: bool, factors: Sequence[float] | None
) -> Array:
    for axis in (-1, -2):
        n, m = x.shape[axis], y.shape[axis]
        ratio = (n - 1) / max(m - 1, 1) if corners else 1 / factors[axis] if factors else n / m
        half = np.float32(0 if corners else 0.5)
        places = np.maximum((np.arange(m, dtype=np.float32) + half) * np.float32(ratio) - half, 0)
        low = np.minimum(places.astype(int), n - 1)
        weight = _along(places - low.astype(np.float32), axis, x.ndim)
        x = x.take(low, axis) * (1 - weight) + x.take(np.minimum(low + 1, n - 1), axis) * weight
    return x


def _normalized(x: Array, axes: tuple[int, ...], epsilon: float) -> list[Array]:
    mean, reciprocal = x.mean(axes, keepdims=True), 1 / np.sqrt(x.var(axes, keepdims=True) + epsilon)
    return [(x - mean) * reciprocal, mean, reciprocal]


def _affine(x: Array, weight: Array | None, bias: Array | None, shape: Ints) -> Array:
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


def _layer_norm(y: TensorType, x: Array, shape: Ints, weight: Any, bias: Any, epsilon: float) -> list[Array]:
    x, *statistics = _normalized(x, tuple(range(-len(shape), 0)), epsilon)
    return [_affine(x, weight, bias, shape), *statistics]


def _group_norm(y: TensorType, x: Array, weight: Any, bias: Any, *settings: Any) -> list[Array]:
    batch, channels, _, groups, epsilon = settings
    x, *statistics = _normalized(x.reshape(batch, groups, -1), (2,), epsilon)
    return [_affine(x.reshape(batch, channels, -1), weight, bias, (channels, 1)), *statistics]


def _batch_norm(
    y: TensorType, x: Array, weight: Any, bias: Any, mean: Array, variance: Array, *settings: float
) -> list[Array]:
    x = (x.reshape(*x.shape[:2], -1) - mean[:, None]) / np.sqrt(variance[:, None] + settings[1])
    return [_affine(x, weight, bias, (-1, 1)), np.empty(0), np.empty(0)]


def _top(y: TensorType, x: Array, k: int, axis: int, largest: bool = True, *_: Any) -> list[Array]:
    """Of equal values, the first comes first. PyTorch leaves that open."""
    keys = (-x if x.dtype.kind == "f" else ~x) if largest else x
    places = np.argsort(keys, axis, kind="stable").take(range(k), axis)
    return [np.take_along_axis(x, places, axis), places]


def _divide(y: TensorType, a: Array, b: Any, mode: str | None = None) -> Array:
    quotient = _floats(y, a) / b
    return np.asarray(np.floor(quotient) if mode == "floor" else np.trunc(quotient) if mode else quotient)


def _take(x: Array, indices: Array, axis: int) -> Array:
    if indices.size and not -x.shape[axis] <= indices.min() <= indices.max() < x.shape[axis]:
        raise InputError(
            f"An index is outside an axis of {x.shape[axis]:,}. Give inputs that the model is meant for."
        )
    return np.asarray(x.take(indices, axis))


def _gather(y: TensorType, x: Array, axis: int, indices: Array, *_: Any) -> Array:
    covered = tuple(slice(None if i == axis % x.ndim else n) for i, n in enumerate(indices.shape))
    return np.take_along_axis(x[covered], indices, axis)


def _padder(mode: Any) -> Callable[..., Array]:
    def kernel(y: TensorType, x: Array, ends: Ints, *fill: float) -> Array:
        widths = [(0, 0)] * (x.ndim - len(ends) // 2) + list(zip(ends[::2], ends[1::2], strict=True))[::-1]
        if tuple(n + sum(pair) for n, pair in zip(x.shape, widths, strict=True)) != y.shape:
            raise ValueError("its padding does not give its result")
        x = x[tuple(slice(max(0, -before), after if after < 0 else None) for before, after in widths)]
        options = {"constant_values": fill[0]} if fill else {}
        return np.pad(x, np.maximum(widths, 0), mode, **options)

    return kernel


def _repeat(y: TensorType, x: Array, repeats: Ints) -> Array:
    if x.size * np.prod(repeats, dtype=float) != y.size:
        raise ValueError("its repeats do not give its result")
    return np.tile(x, repeats)


def _shuffle(y: TensorType, x: Array, factor: int) -> Array:
    return x.reshape(-1, factor, factor, *x.shape[-2:]).transpose(0, 3, 1, 4, 2)


def _unshuffle(y: TensorType, x: Array, factor: int) -> Array:
    return x.reshape(-1, y.shape[-2], factor, y.shape[-1], factor).transpose(0, 2, 4, 1, 3)


def _on_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda y, x, *more: function(_floats(y, x), *more)


def _elu(x: Array, alpha: float, scale: float, input_scale: float) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(x * input_scale)) * scale


def _clamp(x: Array, low: Any, high: Any) -> Array:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "ceil", "floor", "trunc", "sign", "sqrt", "exp", "expm1")},
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "isnan", "isinf", "fmod")},
    **{
        name: getattr(np, name)
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "maximum", "minimum")
    },
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
    },
    **{
        f"{kind}_{name}": getattr(np, f"{kind}_{name}")
        for kind in ("logical", "bitwise")
        for name in ("and", "or", "xor", "not")
    },
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "neg": np.negative,
    "round": np.rint,
    "mul": np.multiply,
    "remainder": np.remainder,
    "floor_divide": np.floor_divide,
    "pow.Tensor_Scalar_out": np.power,
    "pow.Tensor_Tensor_out": np.power,
    "add": lambda a, b, alpha: a + alpha * b,
    "sub": lambda a, b, alpha: a - alpha * b,
    "rsub": lambda a, b, alpha: b - alpha * a,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": unary.erf,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: _ours(unary.sigmoid, x),
    "gelu": lambda x, form: _ours(unary.gelu, x, approximate=form == "tanh"),
    "leaky_relu": lambda x, slope: np.where(x > 0, x, x * slope),
    "elu": _elu,
    "hardtanh": _clamp,
    "clamp": _clamp,
    "masked_fill": lambda x, mask, value: np.where(mask, value, x),
}
_COPIES = (
    *("view_copy", "et_view", "squeeze_copy", "unsqueeze_copy", "alias_copy", "detach_copy", "clone"),
    *("lift_fresh_copy", "_to_copy", "_to_dim_order_copy", "_clone_dim_order"),
)

KERNELS |= {name: _on_floats(function) for name, function in _ELEMENTWISE.items()}
KERNELS |= dict.fromkeys(_COPIES, lambda y, x, *_: x)
KERNELS |= {
    f"{mode}_pad{rank}d": _padder(ours)
    for mode, ours in (("reflection", "reflect"), ("replication", "edge"))
    for rank in (1, 2, 3)
}
KERNELS |= {
    "quantize_per_tensor": _quantize,
    "dequantize_per_tensor": _dequantize,
    "quantize_per_channel": _per_channel(_quantize),
    "dequantize_per_channel": _per_channel(_dequantize),
    "convolution": _convolution,
    "mm": lambda y, a, b: a @ b,
    "bmm": lambda y, a, b: a @ b,
    "addmm": lambda y, bias, a, b, beta, alpha: beta * bias + alpha * (a @ b),
    "max_pool2d_with_indices": _max_pool,
    "avg_pool2d": _avg_pool,
    "_adaptive_avg_pool2d": _adaptive_avg_pool,
    "upsample_nearest2d.vec_out": _upsample_nearest,
    "upsample_bilinear2d.vec_out": _upsample_bilinear,
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "_native_batch_norm_legit_no_training": _batch_norm,
    "_softmax": lambda y, x, axis, _: _ours(softmaxes.softmax, x, axis=axis),
    "_log_softmax": lambda y, x, axis, _: x - np.logaddexp.reduce(x, axis, keepdims=True),
    "div": _divide,
    "where": lambda y, condition, a, b: np.where(condition, a, b),
    "mean.out": lambda y, x, axes, *_: x.mean(_axes(axes)),
    "mean.dtype_out": lambda y, x, *_: x.mean(),
    "sum.IntList_out": lambda y, x, axes, *_: x.sum(_axes(axes), y.dtype),
    "var.correction_out": lambda y, x, axes, fewer, _: x.var(_axes(axes), ddof=1 if fewer is None else fewer),
    "amax": lambda y, x, axes, _: x.max(_axes(axes)),
    "amin": lambda y, x, axes, _: x.min(_axes(axes)),
    "any": lambda y, x, axes=None, *_: x.any(axes),
    "argmax": lambda y, x, axis, _: x.argmax(axis),
    "argmin": lambda y, x, axis, _: x.argmin(axis),
    "max.unary_out": lambda y, x: x.max(),
    "min.unary_out": lambda y, x: x.min(),
    "max.dim_max": lambda y, x, axis, _: _top(y, x, 1, axis),
    "min.dim_min": lambda y, x, axis, _: _top(y, x, 1, axis, False),
    "topk": _top,
    "cumsum": lambda y, x, axis, _: x.cumsum(axis, y.dtype),
    "cat": lambda y, xs, axis: np.concatenate([x for x in xs if x.size], axis),
    "stack": lambda y, xs, axis: np.stack(xs, axis),
    "split_with_sizes_copy": lambda y, x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "split_copy": lambda y, x, size, axis: np.split(x, range(size, x.shape[axis], size), axis),
    "unbind_copy": lambda y, x, axis: np.unstack(x, axis=axis),
    "slice_copy": lambda y, x, axis, *bounds: x.take(range(x.shape[axis])[slice(*bounds)], axis),
    "select_copy": lambda y, x, axis, index: x.take(index, axis),
    "permute_copy": lambda y, x, axes: x.transpose(axes),
    "transpose_copy": lambda y, x, first, second: x.swapaxes(first, second),
    "t_copy": lambda y, x: x.T,
    "flip": lambda y, x, axes: np.flip(x, axes),
    "expand_copy": lambda y, x, *_: np.broadcast_to(x, y.shape),
    "copy": lambda y, _, x, *__: np.broadcast_to(x, y.shape),
    "copy_": lambda y, _, x, *__: np.broadcast_to(x, y.shape),
    "repeat": _repeat,
    "constant_pad_nd": _padder("constant"),
    "pixel_shuffle": _shuffle,
    "pixel_unshuffle": _unshuffle,
    "embedding": lambda y, table, indices, *_: _take(table, indices, 0),
    "index_select": lambda y, x, axis, indices: _take(x, indices, axis),
    "index": lambda y, x, key: x[tuple(slice(None) if item is None else item for item in key)],
    "gather": _gather,
    "full": lambda y, _, value: np.full(y.shape, value),
    "full_like": lambda y, _, value, *__: np.full(y.shape, value),
    "scalar_tensor": lambda y, value: value,
    "arange.out": lambda y, _: np.arange(y.size),
    "arange.start_out": lambda y, start, _, step: start + step * np.arange(y.size),
}
