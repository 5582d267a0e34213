"""Inputs, constants and calls, and the helpers with which builder functions check their arguments."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from offloadlab.base import limits
from offloadlab.base.errors import ModelError
from offloadlab.base.words import count, listing
from offloadlab.ir import CALL, Graph, Node, Quant, TensorType, Value
from offloadlab.ops.registry import infer, make_node

Operand = Value | ArrayLike
Ints = int | Sequence[int]


def input(
    name: str,
    shape: Sequence[int],
    dtype: DTypeLike = "float32",
    *,
    scale: ArrayLike | None = None,
    zero_point: ArrayLike = 0,
    axis: int | None = None,
) -> Value:
    """An input of a graph.

    Args:
        name: The name by which a run is given its data.
        shape: Its static shape.
        dtype: Its element type, such as "float32" or "int8".
        scale: Makes it quantized: its integers stand for scale × (stored - zero_point). One number, or one
            for each slice along `axis`.
        zero_point: The stored integer that stands for 0: one, or one for each scale.
        axis: The axis that several scales run along.

    Returns:
        A value to build operators on.

    Example:
        >>> x = ol.input("image", (1, 8, 8, 3), "int8", scale=0.5, zero_point=-128)
        >>> ol.graph(ops.relu(x)).inputs[0].shape
        (1, 8, 8, 3)
    """
    if not isinstance(name, str):
        raise ModelError(
            f"An input's name comes first and is text, as in input('x', (1, 4)); found {name!r}."
        )
    type = quantized(TensorType(integers(shape, "shape"), dtype_name(dtype)), scale, zero_point, axis)
    limits.TENSOR_BYTES.check(type.nbytes, f"Input {name!r}")
    return Value(type, name)


def constant(
    data: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    scale: ArrayLike | None = None,
    zero_point: ArrayLike = 0,
    axis: int | None = None,
    name: str = "",
) -> Value:
    """A constant, such as weights. An operator whose operands are all constants is computed at once.

    Args:
        data: Its contents, which are copied. With `scale`, these are the stored integers.
        dtype: Its element type. By default that of `data`, but int32 for Python integers and float32 for
            Python floats and float64 arrays.
        scale: Makes it quantized: its integers stand for scale × (stored - zero_point). One number, or one
            for each slice along `axis`.
        zero_point: The stored integer that stands for 0: one, or one for each scale.
        axis: The axis that several scales run along.
        name: Its name in pictures and saved files.

    Returns:
        A value whose `data` is the array.

    Example:
        >>> w = ol.constant([[1, 2], [3, 4]], "int8", scale=[0.5, 0.25], axis=0)
        >>> ops.dequantize(w).data.tolist()
        [[0.5, 1.0], [0.75, 1.0]]
    """
    try:
        given = np.asarray(data)
    except ValueError:
        raise ModelError("A constant must be a rectangular array of numbers.") from None
    if given.dtype.kind not in "biuf":
        raise ModelError(
            f"A constant must be an array of numbers, not {type(data).__name__} of {given.dtype}."
        )
    if dtype is None:
        plain_integers = given.dtype.kind == "i" and not isinstance(data, np.ndarray | np.generic)
        dtype = "float32" if given.dtype == np.float64 else "int32" if plain_integers else given.dtype
    with np.errstate(all="ignore"):
        array = given.astype(dtype_name(dtype), order="C")
    if array.dtype.kind in "iu" and array.dtype != given.dtype and not np.array_equal(array, given):
        raise ModelError(
            f"The constant holds values that {array.dtype} cannot, such as {given[array != given][0]}."
        )
    return Value(quantized(TensorType(array.shape, array.dtype.name), scale, zero_point, axis), name, array)


def call(graph: Graph, *args: Value, name: str = "", target: str | None = None) -> Any:
    """Runs another graph as one operator, as a partitioned model runs a region.

    Args:
        graph: The graph to call, from `ol.graph`.
        args: One value for each of its inputs, of the same type.
        name: The region's name.
        target: The name of the target that runs it, or None.

    Returns:
        The graph's output, or a tuple if it has several.

    Example:
        >>> body = ol.graph(ops.relu(ol.input("x", (4,))))
        >>> ops.call(body, ol.input("y", (4,)), name="npu_0", target="npu").shape
        (4,)
    """
    if not isinstance(graph, Graph):
        raise ModelError(f"Only a graph can be called, not {type(graph).__name__}; make one with ol.graph.")
    if len(args) != len(graph.inputs):
        raise ModelError(f"The called graph takes {count(len(graph.inputs), 'input')}, not {len(args)}.")
    values = tuple(operand(arg) for arg in args)
    for position, (value, parameter) in enumerate(zip(values, graph.inputs, strict=True)):
        if value.type != parameter.type:
            raise ModelError(
                f"Argument {position} of the call is {value.type}, but must be {parameter.type}."
            )
    outputs = tuple(Value(value.type) for value in graph.outputs)
    Node(CALL, values, outputs, {"graph": graph, "name": name, "target": target}).defining()
    return outputs[0] if len(outputs) == 1 else outputs


def build(
    op: str,
    inputs: Sequence[Value | None],
    attrs: Mapping[str, Any] | None = None,
    scale: ArrayLike | None = None,
    zero_point: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> Value:
    """Makes a node and gives its result. With `scale` that is quantized, by default in the data's dtype."""
    (type,) = infer(op, inputs, attrs or {})
    if scale is not None:
        data = [value for value in inputs[:2] if value is not None]
        if plain := next((value for value in data if value.quant is None), None):
            raise ModelError(f"scale= needs quantized operands, but {op} has {plain.type}; give it a scale.")
        stored = TensorType(type.shape, dtype_name(dtype or data[0].dtype))
        type = quantized(stored, scale, 0 if zero_point is None else zero_point)
    elif zero_point is not None or (dtype is not None and dtype_name(dtype) != type.dtype):
        raise ModelError(f"The result of {op} is {type}. To requantize it, give scale= too.")
    return make_node(op, inputs, attrs or {}, [type]).output


def operand(x: Operand, like: Value | None = None) -> Value:
    """A value as it is; plain numbers as a constant, in the stored units of `like` if that is given."""
    if isinstance(x, Value):
        return x
    if like is None:
        return constant(x)
    value = constant(x, like.dtype)
    if like.quant is None or like.quant.per_channel:
        return value
    return Value(replace(value.type, quant=like.quant), data=value.data)


def quantized(
    type: TensorType, scale: ArrayLike | None, zero_point: ArrayLike = 0, axis: int | None = None
) -> TensorType:
    if scale is None:
        if np.any(zero_point):
            raise ModelError("A zero point has no meaning without a scale: pass scale= too.")
        return replace(type, quant=None)
    if not type.is_integer:
        raise ModelError(f"Only integers take a scale, not {type.dtype}: pass dtype='int8', say.")
    along = None if axis is None else axis_of(axis, type.rank)
    return replace(type, quant=Quant.of(scale, zero_point, along))


def dtype_name(dtype: DTypeLike) -> str:
    try:
        if dtype is not None and np.dtype(dtype).kind in "biuf":
            return np.dtype(dtype).name
    except TypeError:
        pass
    raise ModelError(f"{dtype!r} is not a dtype of numbers, such as 'float32', 'int8' or 'uint8'.")


def integers(values: Any, what: str, repeat: int = 1) -> tuple[int, ...]:
    """An argument as a tuple of ints. A single number is repeated `repeat` times."""
    try:
        return tuple(map(operator.index, values if np.ndim(values) else [values] * repeat))
    except (TypeError, ValueError):
        raise ModelError(f"{what} must be whole numbers, not {values!r}.") from None


def integer(value: Any, what: str) -> int:
    if not isinstance(value, int | np.integer):
        raise ModelError(f"{what} must be a whole number, not {value!r}.")
    return int(value)


def number(value: Any, what: str) -> float:
    """An argument as a plain int or float."""
    if not isinstance(value, int | float | np.integer | np.floating) or np.isnan(float(value)):
        raise ModelError(f"{what} must be a number, not {value!r}.")
    return value.item() if isinstance(value, np.generic) else value


def axis_of(axis: int, rank: int) -> int:
    """The axis counted from the front."""
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        raise ModelError(f"There is no axis {axis!r} in a tensor of rank {rank}.")
    return int(axis) % rank


def one_of(value: Any, choices: Sequence[Any], what: str) -> Any:
    if value not in choices:
        raise ModelError(f"{what} must be {listing(map(repr, choices), 'or')}, not {value!r}.")
    return value


def reshaped(type: TensorType, shape: Sequence[int]) -> TensorType:
    """The same dtype and quantization, in another shape."""
    return TensorType(tuple(shape), type.dtype, type.quant)
