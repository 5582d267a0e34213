"""Arithmetic, comparisons, activations and reductions."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from offloadlab.formats.onnx.conversion import (
    Conversion,
    Results,
    constant,
    converts,
    known,
    numbers,
    require,
)
from offloadlab.formats.onnx.tensors import dtype_of, is_ordinary
from offloadlab.formats.onnx.translation import REDUCTIONS, SAME_MEANING
from offloadlab.ir import TensorType, Value
from offloadlab.ops.building import axis_of, one_of
from offloadlab.ops.reduction import reduction_attributes

_OURS = {theirs: ours for ours, theirs in (SAME_MEANING | REDUCTIONS).items()}


def single(number: float) -> float:
    """A default, as precise as an attribute in a file."""
    return float(np.float32(number))


@converts(*(name for name in SAME_MEANING.values() if name not in ("Max", "Min", "Log")))
def _same(c: Conversion, *inputs: Value) -> Value:
    return c.emit(_OURS[c.label], *inputs)


@converts("Log")
def _log(c: Conversion, x: Value) -> Value:
    """Of constants only. The standard's tests ask more digits of a running Log than its input has."""
    require(x.is_constant)
    return c.emit("log", x)


@converts("Xor")
def _xor(c: Conversion, a: Value, b: Value) -> Value:
    return c.emit("not_equal", a, b)


@converts("IsNaN")
def _is_nan(c: Conversion, x: Value) -> Value:
    return c.emit("not_equal", x, x)


@converts("Max", "Min", "Sum", "Mean")
def _of_many(c: Conversion, *inputs: Value) -> Value:
    total = functools.reduce(functools.partial(c.emit, _OURS.get(c.label, "add")), inputs)
    return c.emit("divide", total, constant(len(inputs), total.dtype)) if c.label == "Mean" else total


@converts("Mod")
def _mod(c: Conversion, a: Value, b: Value, *, fmod: int = 0) -> Value:
    require(not fmod)
    return c.emit("floor_mod", a, b)


@converts("LeakyRelu")
def _leaky_relu(c: Conversion, x: Value, *, alpha: float = 0.01) -> Value:
    return c.emit("leaky_relu", x, alpha=single(alpha))


@converts("Elu")
def _elu(c: Conversion, x: Value, *, alpha: float = 1.0) -> Value:
    return c.emit("elu", x, alpha=alpha)


@converts("HardSigmoid")
def _hard_sigmoid(c: Conversion, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return c.emit("hard_sigmoid", x, alpha=single(alpha), beta=beta)


@converts("Gelu", "com.microsoft.Gelu")
def _gelu(c: Conversion, x: Value, *, approximate: str = "none") -> Value:
    return c.emit("gelu", x, approximate=one_of(approximate, ("none", "tanh"), "approximate") == "tanh")


@converts("Swish")
def _swish(c: Conversion, x: Value, *, alpha: float = 1.0) -> Value:
    return c.emit("multiply", x, c.emit("sigmoid", c.emit("multiply", x, constant(alpha, x.dtype))))


@converts("Mish")
def _mish(c: Conversion, x: Value) -> Value:
    return c.emit("multiply", x, c.emit("tanh", c.emit("softplus", x)))


@converts("Clip", sees_scales=True)
def _clip(
    c: Conversion,
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float = -math.inf,
    max: float = math.inf,
) -> Value:
    if any(bound and bound.data is None for bound in (low, high)):
        x = c.plain(x)
        for op, bound in (("maximum", low), ("minimum", high)):
            x = c.emit(op, x, c.shaped(c.plain(bound), ())) if bound else x
        return x
    min, max = known(low).item() if low else min, known(high).item() if high else max
    if x.type.is_float and (min, max) == (0, 6):
        return c.emit("relu6", x)
    return c.emit("clip", x, min=min, max=max)


def _converted(c: Conversion, x: Value, dtype: str) -> Value:
    require(is_ordinary(dtype))
    return c.emit("cast", x, stored=TensorType((), dtype))


# `saturate` and `round_mode` concern only 8-bit floats.
@converts("Cast")
def _cast(c: Conversion, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return _converted(c, x, dtype_of(to))


@converts("CastLike")
def _cast_like(c: Conversion, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return _converted(c, x, like.dtype)


@converts(*REDUCTIONS.values(), "ReduceL1", "ReduceL2", "ReduceSumSquare")
def _reduce(
    c: Conversion,
    x: Value,
    given_axes: Value | None = None,
    *,
    axes: Sequence[int] | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    chosen: Any = numbers(given_axes or axes)
    attrs = reduction_attributes(x, chosen if chosen or noop_with_empty_axes else None, bool(keepdims))
    if c.label in _OURS:
        return c.emit(_OURS[c.label], x, **attrs)
    total = c.emit("reduce_sum", c.emit("abs" if c.label == "ReduceL1" else "square", x), **attrs)
    return c.emit("sqrt", total) if c.label == "ReduceL2" else total


@converts("ArgMax", "ArgMin")
def _position(
    c: Conversion, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    require(not select_last_index)
    op = "arg_max" if c.label == "ArgMax" else "arg_min"
    return c.emit(op, x, axis=axis_of(axis, x.type.rank), keep_dims=bool(keepdims))


@converts("CumSum")
def _cumulative_sum(c: Conversion, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Results:
    require(not exclusive and not reverse)
    return c.emit("cumulative_sum", x, axis=axis_of(known(axis).item(), x.type.rank))
