"""Convolutions, pools, matrix products, normalisations and softmax."""

import math
from collections.abc import Sequence
from typing import Any

from offloadlab.base.errors import ModelError
from offloadlab.formats.onnx.conversion import Conversion, Results, constant, converts, require
from offloadlab.formats.onnx.converters.elementwise import single
from offloadlab.ir import TensorType, Value
from offloadlab.ops.building import axis_of, one_of
from offloadlab.ops.windows import same_padding

Ints = Sequence[int] | None
_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _letters(x: Value) -> str:
    """The names of the spatial axes."""
    if x.type.rank < 3:
        raise ModelError(f"It needs data with a batch, channels and a size, not of shape {x.shape}.")
    require(x.type.rank <= 5)
    return "DHW"[5 - x.type.rank :]


def _window(
    x: Value,
    kernel: Sequence[int],
    auto_pad: str = "NOTSET",
    pads: Ints = None,
    strides: Ints = None,
    dilations: Ints = None,
    **unknown: Any,
) -> dict[str, Any]:
    """The attributes that convolutions and pools share."""
    require(not unknown)
    rank = len(_letters(x))
    steps, spread = tuple(strides or [1] * rank), tuple(dilations or [1] * rank)
    if {len(kernel), len(steps), len(spread)} != {rank}:
        raise ModelError(f"Its window, strides and dilations do not all fit data of shape {x.shape}.")
    padding = tuple(pads) if pads and auto_pad in ("", "NOTSET") else (0,) * 2 * rank
    if one_of(auto_pad or "NOTSET", _AUTO_PADS, "auto_pad").startswith("SAME"):
        padding = same_padding(x.shape[2:], kernel, steps, spread)
        padding = padding if auto_pad == "SAME_UPPER" else padding[rank:] + padding[:rank]
    layout = "NC" + _letters(x)
    return {"strides": steps, "padding": padding, "dilation": spread, "layout": layout, "activation": "none"}


def _convolution_attributes(
    x: Value, w: Value, leading: str, group: int = 1, kernel_shape: Ints = None, **window: Any
) -> dict[str, Any]:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ModelError(f"Its kernel_shape {tuple(kernel_shape)} does not fit weights of shape {w.shape}.")
    return {**_window(x, w.shape[2:], **window), "groups": group, "kernel_layout": leading + _letters(x)}


@converts("Conv")
def convolve(
    c: Conversion,
    x: Value,
    w: Value,
    bias: Value | None = None,
    stored: TensorType | None = None,
    /,
    **given: Any,
) -> Value:
    attrs = _convolution_attributes(x, w, "OI", **given)
    return c.emit(f"conv{x.type.rank - 2}d", x, w, bias, stored=stored, **attrs)


@converts("ConvTranspose")
def _convolve_transposed(
    c: Conversion,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    output_padding: Ints = None,
    output_shape: Ints = None,
    **given: Any,
) -> Value:
    attrs, rank, auto_pad = (
        _convolution_attributes(x, w, "IO", **given),
        x.type.rank - 2,
        given.get("auto_pad", ""),
    )
    extra = tuple(output_padding or [0] * rank)
    if output_shape or auto_pad.startswith("SAME"):
        sizes = (output_shape or [n * s for n, s in zip(x.shape[2:], attrs["strides"], strict=True)])[-rank:]
        axes = zip(x.shape[2:], attrs["strides"], w.shape[2:], attrs["dilation"], extra, sizes, strict=True)
        totals = [(n - 1) * s + (k - 1) * d + 1 + e - size for n, s, k, d, e, size in axes]
        # Where the result is to be larger than what the kernel reaches, runtimes disagree on its place.
        require(min(totals) >= (0 if auto_pad.startswith("SAME") else -1))
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        attrs["padding"] = (*less, *more) if auto_pad == "SAME_UPPER" else (*more, *less)
    return c.emit(f"conv{rank}d_transpose", x, w, bias, output_padding=extra, **attrs)


def pool(
    c: Conversion,
    kind: str,
    x: Value,
    stored: TensorType | None = None,
    /,
    *,
    kernel_shape: Sequence[int],
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: int = 0,
    **window: Any,
) -> Value:
    """`storage_order` concerns only MaxPool's second output, with which it stays opaque."""
    attrs = {"size": tuple(kernel_shape), **_window(x, kernel_shape, **window), "ceil_mode": bool(ceil_mode)}
    if kind == "avg":
        # For this mixture the standard's test data and ONNX Runtime divide differently, so we take no side.
        require(not (count_include_pad and ceil_mode and max(attrs["dilation"]) > 1))
        attrs["count_include_pad"] = bool(count_include_pad)
    return c.emit(f"{kind}_pool{x.type.rank - 2}d", x, stored=stored, **attrs)


@converts("MaxPool", "GlobalMaxPool", "AveragePool", "GlobalAveragePool", sees_scales=True)
def _pool(c: Conversion, x: Value, **given: Any) -> Value:
    if c.label.startswith("Global"):
        given["kernel_shape"] = x.shape[2:]
    return pool(c, "max" if "Max" in c.label else "avg", c.movable(x), **given)


def _transposed(c: Conversion, matrices: Value) -> Value:
    rank = matrices.type.rank
    return (
        c.emit("transpose", matrices, axes=(*range(rank - 2), rank - 1, rank - 2)) if rank > 1 else matrices
    )


@converts("MatMul")
def multiply_matrices(c: Conversion, a: Value, b: Value, stored: TensorType | None = None, /) -> Value:
    if b.is_constant and b.type.rank == 2 and a.type.rank >= 2 and b.type.size:
        if a.shape[-1] != b.shape[0]:
            raise ModelError(f"Matrices of shapes {a.shape} and {b.shape} cannot be multiplied.")
        attrs = {"activation": "none", "keep_dims": a.type.rank > 2}
        return c.emit("dense", a, _transposed(c, b), None, stored=stored, **attrs)
    return c.emit("batch_matmul", a, b, stored=stored, transpose_a=False, transpose_b=False)


def dense_operands(
    c: Conversion, a: Value, b: Value, transpose_a: int, transpose_b: int
) -> tuple[Value, Value]:
    x, w = _transposed(c, a) if transpose_a else a, b if transpose_b else _transposed(c, b)
    if w.type.rank != 2 or x.shape[-1:] != w.shape[1:]:
        raise ModelError(f"Matrices of shapes {a.shape} and {b.shape} cannot be multiplied in this way.")
    return x, w


def is_bias(addend: Value, w: Value) -> bool:
    return addend.shape in ((w.shape[0],), (1, w.shape[0]))


@converts("Gemm")
def _gemm(
    c: Conversion,
    a: Value,
    b: Value,
    addend: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    require(a.type.is_float or (alpha, beta) == (1, 1))
    require(b.type.size)

    def times(value: Value, factor: float) -> Value:
        return value if factor == 1 else c.emit("multiply", value, constant(factor, value.dtype))

    def dense(bias: Value | None) -> Value:
        return c.emit("dense", x, w, bias, stored=a.type, activation="none", keep_dims=x.type.rank != 2)

    x, w = dense_operands(c, a, b, transA, transB)
    if addend is None or beta == 0:
        return times(dense(None), alpha)
    if alpha == 1 and is_bias(addend, w):
        return dense(c.shaped(times(addend, beta), w.shape[:1]))
    return c.emit("add", times(dense(None), alpha), times(addend, beta))


@converts("Softmax", "LogSoftmax")
def _softmax(c: Conversion, x: Value, *, axis: int | None = None) -> Value:
    return softmax(c, "softmax" if c.label == "Softmax" else "log_softmax", x, axis, c.opset)


def softmax(
    c: Conversion, op: str, x: Value, axis: int | None, opset: int, stored: TensorType | None = None
) -> Value:
    """Before opset 13 it spans `axis` and all later axes."""
    axis = axis_of((1 if opset < 13 else -1) if axis is None else axis, x.type.rank)
    attrs = {"beta": 1.0} if op == "softmax" else {}
    if op == "softmax" and opset >= 13 and x.dtype == "float16":
        # The standard defines it by these steps, each rounded to the data's type, which shows in float16.
        along: dict[str, Any] = {"axes": (axis,), "keep_dims": True}
        powers = c.emit("exp", c.emit("subtract", x, c.emit("reduce_max", x, **along)))
        return c.emit("divide", powers, c.emit("reduce_sum", powers, **along))
    if opset >= 13 or math.prod(x.shape[axis + 1 :]) == 1:
        return c.emit(op, x, stored=stored, axis=axis, **attrs)
    rows = c.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))
    return c.reshape(c.emit(op, rows, stored=stored, axis=1, **attrs), x.shape)


@converts("BatchNormalization")
def _batch_norm(
    c: Conversion,
    x: Value,
    gamma: Value,
    beta: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Value:
    require(spatial and not training_mode and x.type.rank > 1)
    return c.emit("batch_norm", x, gamma, beta, mean, variance, axis=1, epsilon=single(epsilon))


@converts("InstanceNormalization")
def _instance_norm(c: Conversion, x: Value, gamma: Value, beta: Value, *, epsilon: float = 1e-5) -> Value:
    return c.emit("instance_norm", x, gamma, beta, axis=1, epsilon=single(epsilon))


@converts("LayerNormalization")
def _layer_norm(
    c: Conversion,
    x: Value,
    gamma: Value,
    beta: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Results:
    require(stash_type == 1)
    axis = axis_of(axis, x.type.rank)
    result = c.emit("layer_norm", x, gamma, beta, axis=axis, epsilon=single(epsilon))
    if not any(c.wanted[1:]):
        return result
    wide, over = c.cast(x, "float32"), tuple(range(axis, x.type.rank))
    mean = c.emit("mean", wide, axes=over, keep_dims=True)
    variance = c.emit("mean", c.emit("squared_difference", wide, mean), axes=over, keep_dims=True)
    return result, mean, c.emit("rsqrt", c.emit("add", variance, constant(epsilon, "float32")))
