"""Which of our operators each of TOSA's is. Those that mean the same in other formats share their kernels."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import TensorType, Value
from offloadlab.ops.indexing import slice_attributes

Fields = Mapping[str, Any]


class Reading(NamedTuple):
    op: str
    inputs: int | None
    """How many of the operands the node keeps as its inputs. None is all."""
    attrs: Fields


Read = Callable[..., Reading]
"""Takes the attribute fields, the declared type of the result, and the operands."""

_RESIZE_MODES = {1: "nearest", 2: "bilinear"}
_ROUNDING_MODES = {1: "single", 2: "single", 3: "double"}
"""The second is INEXACT_ROUND, which single rounding satisfies."""


def _numbers(value: Value) -> tuple[Any, ...]:
    opaque_unless(value.data is not None)
    return tuple(np.ravel(value.data).tolist())  # type: ignore[arg-type]


def _number(value: Value) -> Any:
    (number,) = _numbers(value)
    return number


def _one_of(choices: Mapping[int, str], code: int) -> str:
    if code not in choices:
        raise ModelError(f"Its mode has the code {code}, which means nothing.")
    return choices[code]


def _axis(fields: Fields, x: Value) -> int:
    if not 0 <= fields["axis"] < x.type.rank:
        raise ModelError(f"Shape {x.shape} has no axis {fields['axis']}.")
    return int(fields["axis"])


def _padding(pairs: Sequence[int]) -> tuple[int, ...]:
    """TOSA lists both ends of each axis together, and we list all beginnings first."""
    return (*pairs[::2], *pairs[1::2])


def _same(op: str, operands: int, **attrs: Any) -> Read:
    def read(fields: Fields, result: TensorType, *given: Value) -> Reading:
        if len(given) != operands:
            raise ModelError(f"It has {len(given)} operands, and takes {operands}.")
        return Reading(op, None, attrs)

    return read


def _reduction(op: str) -> Read:
    return lambda fields, result, x: Reading(op, 1, {"axes": (_axis(fields, x),), "keep_dims": True})


def _convolution(op: str) -> Read:
    def read(fields: Fields, result: TensorType, x: Value, w: Value, bias: Value, *zeros: Value) -> Reading:
        x_zero, w_zero = map(_number, zeros)
        padding = fields["pad"] if "pad" in fields else [-width for width in fields["out_pad"]]
        attrs = {"strides": fields["stride"], "dilation": fields.get("dilation", (1, 1))}
        return Reading(op, 3, {**attrs, "padding": _padding(padding), "zero_points": (x_zero, w_zero)})

    return read


def _matmul(fields: Fields, result: TensorType, a: Value, b: Value, a_zero: Value, b_zero: Value) -> Reading:
    return Reading("tosa_matmul", 2, {"zero_points": (_number(a_zero), _number(b_zero))})


def _window(fields: Fields) -> dict[str, Any]:
    window = {"size": fields["kernel"], "strides": fields["stride"], "padding": _padding(fields["pad"])}
    return {**window, "dilation": (1, 1), "layout": "NHWC"}


def _max_pool(fields: Fields, result: TensorType, x: Value) -> Reading:
    return Reading("max_pool2d", 1, {**_window(fields), "ceil_mode": False, "activation": "none"})


def _avg_pool(fields: Fields, result: TensorType, x: Value, before: Value, after: Value) -> Reading:
    return Reading(
        "tosa_avg_pool2d", 1, {**_window(fields), "zero_points": (_number(before), _number(after))}
    )


def _clamp(fields: Fields, result: TensorType, x: Value) -> Reading:
    low, high = (np.frombuffer(fields[end], x.dtype, 1).item() for end in ("min_val", "max_val"))
    return Reading("clip", 1, {"min": low, "max": high})


def _pad(fields: Fields, result: TensorType, x: Value, widths: Value, fill: Value) -> Reading:
    ends = _numbers(widths)
    pairs = tuple(zip(ends[::2], ends[1::2], strict=True))
    return Reading("pad", 1, {"widths": pairs, "value": _number(fill), "mode": "constant"})


def _slice(fields: Fields, result: TensorType, x: Value, starts: Value, sizes: Value) -> Reading:
    key = [slice(start, start + size) for start, size in zip(_numbers(starts), _numbers(sizes), strict=True)]
    return Reading("slice", 1, slice_attributes(x.shape, key))


def _reverse(fields: Fields, result: TensorType, x: Value) -> Reading:
    key = [*[slice(None)] * _axis(fields, x), slice(None, None, -1)]
    return Reading("slice", 1, slice_attributes(x.shape, key))


def _resize(
    fields: Fields, result: TensorType, x: Value, scale: Value, offset: Value, border: Value
) -> Reading:
    geometry = {"scale": _numbers(scale), "offset": _numbers(offset), "border": _numbers(border)}
    return Reading("tosa_resize", 1, {"method": _one_of(_RESIZE_MODES, fields["mode"]), **geometry})


def _rescale(
    fields: Fields, result: TensorType, x: Value, factor: Value, shift: Value, *zeros: Value
) -> Reading:
    unsigned = (fields["input_unsigned"], fields["output_unsigned"])
    # Tensors have no sign of their own, so an unsigned zero point is stored as a signed one.
    zero_points = tuple(
        _number(zero) % 256 ** np.dtype(zero.dtype).itemsize if is_unsigned else _number(zero)
        for zero, is_unsigned in zip(zeros, unsigned, strict=True)
    )
    if factor.dtype != ("int32" if fields["scale32"] else "int16"):
        raise ModelError(f"Its multiplier is {factor.dtype}, with scale32={fields['scale32']}.")
    rounding = _one_of(_ROUNDING_MODES, fields["rounding_mode"])
    attrs = {"zero_points": zero_points, "rounding": rounding, "unsigned": unsigned, "dtype": result.dtype}
    return Reading("tosa_rescale", 3, attrs)


READERS: Mapping[str, Read] = {
    "ARGMAX": lambda fields, result, x: Reading("arg_max", 1, {"axis": _axis(fields, x), "keep_dims": False}),
    "AVG_POOL2D": _avg_pool,
    "MAX_POOL2D": _max_pool,
    "CONV2D": _convolution("tosa_conv2d"),
    "CONV3D": _convolution("tosa_conv3d"),
    "DEPTHWISE_CONV2D": _convolution("tosa_depthwise_conv2d"),
    "TRANSPOSE_CONV2D": _convolution("tosa_transpose_conv2d"),
    "MATMUL": _matmul,
    "CLAMP": _clamp,
    "RESCALE": _rescale,
    "RESIZE": _resize,
    "MUL": lambda fields, result, a, b, shift: Reading("tosa_mul", 2, {"shift": _number(shift)}),
    "NEGATE": lambda fields, result, x, before, after: Reading(
        "tosa_negate", 1, {"zero_points": (_number(before), _number(after))}
    ),
    "ARITHMETIC_RIGHT_SHIFT": lambda fields, result, x, by: Reading("tosa_arithmetic_right_shift", 2, fields),
    **{name: _same(f"tosa_{name.lower()}", 1) for name in ("ABS", "BITWISE_NOT", "CLZ", "LOGICAL_NOT")},
    **{
        name: _same(f"tosa_{name.lower()}", 2)
        for name in (
            *("ADD", "SUB", "INTDIV", "BITWISE_AND", "BITWISE_OR", "BITWISE_XOR", "TABLE"),
            *("LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT"),
        )
    },
    **{
        name: _same(name.lower(), 2)
        for name in ("MAXIMUM", "MINIMUM", "EQUAL", "GREATER", "GREATER_EQUAL", "LOGICAL_AND", "LOGICAL_OR")
    },
    "LOGICAL_XOR": _same("not_equal", 2),
    "SELECT": _same("where", 3),
    "CAST": _same("cast", 1),
    "GATHER": _same("gather", 2, axis=1, batch_dims=1),
    "SCATTER": _same("tosa_scatter", 3),
    "REDUCE_ALL": _reduction("reduce_min"),
    "REDUCE_ANY": _reduction("reduce_any"),
    "REDUCE_MAX": _reduction("reduce_max"),
    "REDUCE_MIN": _reduction("reduce_min"),
    "REDUCE_SUM": _reduction("tosa_reduce_sum"),
    "CONCAT": lambda fields, result, x, *others: Reading(
        "concatenate", None, {"axis": _axis(fields, x), "activation": "none"}
    ),
    "PAD": _pad,
    "SLICE": _slice,
    "REVERSE": _reverse,
    "IDENTITY": lambda fields, result, x: Reading("reshape", 1, {"shape": x.shape}),
    "RESHAPE": lambda fields, result, x, shape: Reading("reshape", 1, {"shape": result.shape}),
    "TILE": lambda fields, result, x, repeats: Reading("tile", 1, {"repeats": _numbers(repeats)}),
    "TRANSPOSE": lambda fields, result, x: Reading("transpose", 1, {"axes": fields["perms"]}),
}
"""The integer profile. An operator with a float operand or result is opaque."""

CHOOSES_DTYPE = ("CAST", "ARGMAX")
"""Their result has whatever dtype the file declares."""
