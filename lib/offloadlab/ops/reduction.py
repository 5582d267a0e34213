"""Operators that combine the values along some axes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from offloadlab.base.errors import ModelError
from offloadlab.ir import Array, Node, TensorType, Value
from offloadlab.ops import kernel_steps
from offloadlab.ops.arithmetic import Arithmetic, double_rounding, double_rounding_by, fixed_point
from offloadlab.ops.building import Ints, Operand, axis_of, build, dtype_name, integers, one_of, operand
from offloadlab.ops.docstrings import documented
from offloadlab.ops.registry import Kernel, Op, infer, make_node, no_kernel, only_first_varies, register
from offloadlab.ops.traits import Trait


def reduction_attributes(x: Value, axes: Ints | None, keep_dims: bool) -> dict[str, Any]:
    chosen = range(x.type.rank) if axes is None else integers(axes, "axes")
    return {
        "axes": tuple(sorted({axis_of(axis, x.type.rank) for axis in chosen})),
        "keep_dims": bool(keep_dims),
    }


@documented
def mean(
    x: Operand,
    axes: Ints | None = None,
    *,
    keep_dims: bool = False,
    scale: float | None = None,
    zero_point: int | None = None,
) -> Value:
    """The mean over some axes.

    Returns:
        The reduced value. Without `scale`, it has the quantization of x.

    Example:
        >>> x = ol.input("x", (1, 8, 8, 3))
        >>> ops.mean(x, (1, 2)).shape
        (1, 3)
    """
    x = operand(x)
    return build("mean", (x,), reduction_attributes(x, axes, keep_dims), scale, zero_point)


@documented
def reduce_sum(
    x: Operand,
    axes: Ints | None = None,
    *,
    keep_dims: bool = False,
    scale: float | None = None,
    zero_point: int | None = None,
) -> Value:
    """The sum over some axes.

    Returns:
        The reduced value. Without `scale`, it has the quantization of x.
    """
    x = operand(x)
    return build("reduce_sum", (x,), reduction_attributes(x, axes, keep_dims), scale, zero_point)


@documented
def reduce_max(x: Operand, axes: Ints | None = None, *, keep_dims: bool = False) -> Value:
    """The largest value over some axes.

    Returns:
        The reduced value. It has the dtype and quantization of x.
    """
    x = operand(x)
    return build("reduce_max", (x,), reduction_attributes(x, axes, keep_dims))


@documented
def arg_max(x: Operand, axis: int = -1, *, keep_dims: bool = False, dtype: DTypeLike = "int32") -> Value:
    """Where along an axis the largest value is. Of equal ones, the first counts.

    Args:
        axis: The axis to search along.
        dtype: That of the indices: "int32" or "int64".

    Returns:
        The indices.
    """
    x = operand(x)
    attrs = {"axis": axis_of(axis, x.type.rank), "keep_dims": bool(keep_dims)}
    type = replace(
        infer("arg_max", (x,), attrs)[0], dtype=one_of(dtype_name(dtype), ("int32", "int64"), "dtype")
    )
    return make_node("arg_max", (x,), attrs, [type]).output


def _reduced(shape: tuple[int, ...], axes: tuple[int, ...], keep_dims: bool) -> tuple[int, ...]:
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape) if keep_dims or axis not in axes)


def _infer(node: Node) -> TensorType:
    x = node.input(0)
    return replace(x.type, shape=_reduced(x.shape, node.attrs["axes"], node.attrs["keep_dims"]))


def _infer_position(node: Node) -> TensorType:
    x, axis = node.input(0), node.attrs["axis"]
    if not x.shape[axis]:
        raise ModelError(f"{node.op} has nothing to choose from along axis {axis} of shape {x.shape}.")
    return TensorType(_reduced(x.shape, (axis,), node.attrs["keep_dims"]), "int64")


def _prepare_sum(node: Node, arithmetic: Arithmetic) -> Kernel:
    x, axes, keep_dims = node.input(0), node.attrs["axes"], node.attrs["keep_dims"]
    count = math.prod(x.shape[axis] for axis in axes) if node.op == "mean" else 1

    def real(data: Array) -> Array:
        return data.sum(axes, np.promote_types(data.dtype, np.float32), keepdims=keep_dims) / count

    def total(data: Array) -> Array:
        return data.sum(axes, np.int64, keepdims=keep_dims)

    if x.type.is_float:
        return real
    if x.quant is None:
        return lambda data: np.sign(total(data)) * (np.abs(total(data)) // max(count, 1))
    if arithmetic.through_floats:
        return kernel_steps.through_floats(node, arithmetic, real)
    ratio = x.quant.scale / kernel_steps.quant_of(node, node.output).scale
    if arithmetic.rounding is double_rounding:
        # TFLite folds the division into the multiplier, keeping what bits it can.
        multiplier, exponent = fixed_point(ratio)
        spare = min(count.bit_length() - 1, 32, 31 + int(exponent))
        rescale = double_rounding_by((multiplier << spare) // count, exponent - spare)
    else:
        rescale = arithmetic.rounding(ratio / count)
    offset, finish = (
        x.quant.zero_point * math.prod(x.shape[axis] for axis in axes),
        kernel_steps.finisher(node),
    )
    return lambda data: finish(rescale(total(data) - offset))


def _register_plain(name: str, function: np.ufunc, traits: Trait = Trait.NONE) -> None:
    def prepare(node: Node, arithmetic: Arithmetic) -> Kernel:
        x = node.input(0)
        if x.quant and (name == "reduce_prod" or not kernel_steps.keeps_quantization(node)):
            raise no_kernel(node, "a change of scale")
        start: dict[str, Any] = {}
        if function.identity is None and not x.type.size:
            ends = kernel_steps.dtype_range(x.dtype) if x.type.is_integer else (-np.inf, np.inf)
            start["initial"] = ((False, True) if x.dtype == "bool" else ends)[function is np.minimum]
        return lambda data: function.reduce(
            data, node.attrs["axes"], keepdims=node.attrs["keep_dims"], **start
        )

    register(name, Op(_infer, prepare, batches=_spares_first_axis, traits=traits))


def _prepare_position(node: Node, arithmetic: Arithmetic) -> Kernel:
    find = np.argmax if node.op == "arg_max" else np.argmin
    return lambda x: find(x, node.attrs["axis"], keepdims=node.attrs["keep_dims"])


def _spares_first_axis(node: Node) -> bool:
    return only_first_varies(node) and 0 not in node.attrs["axes"]


def _prepare_cumulative_sum(node: Node, arithmetic: Arithmetic) -> Kernel:
    return lambda x: x.cumsum(node.attrs["axis"])


register(
    "mean", Op(_infer, _prepare_sum, batches=_spares_first_axis, traits=Trait.RESCALES | Trait.COMPUTE_HEAVY)
)
register("reduce_sum", Op(_infer, _prepare_sum, batches=_spares_first_axis, traits=Trait.RESCALES))
_register_plain("reduce_max", np.maximum, Trait.SELECTS)
_register_plain("reduce_min", np.minimum, Trait.SELECTS)
_register_plain("reduce_prod", np.multiply)
_register_plain("reduce_any", np.logical_or)
_register_plain("reduce_all", np.logical_and)
register("cumulative_sum", Op(lambda node: node.input(0).type, _prepare_cumulative_sum))
for _name in ("arg_max", "arg_min"):
    register(
        _name,
        Op(
            _infer_position,
            _prepare_position,
            batches=lambda node: node.attrs["axis"] > 0,
            traits=Trait.RESCALES,
        ),
    )
