"""Matches a caller's arrays with a graph's inputs, or says how they differ."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from offloadlab.base.errors import InputError
from offloadlab.base.words import count, listing
from offloadlab.formats.signatures import tensor_names
from offloadlab.ir import Array, Graph, Value

Arrays = ArrayLike | Sequence[ArrayLike] | Mapping[str, ArrayLike]
"""One sample: the only input's array, a list of arrays by position, or a dict of them by name."""


def bind_inputs(graph: Graph, inputs: Any) -> list[Array]:
    """From a list, a lone array, or a dict in which names that the graph lacks are ignored."""
    if isinstance(inputs, Mapping) and (names := tensor_names(graph, "inputs", inputs)):
        inputs = {names[key]: array for key, array in inputs.items()}
    omitted = omitted_state(graph, inputs if isinstance(inputs, Mapping) else range(_how_many(graph, inputs)))
    wanted = tuple(value for value in graph.inputs if value not in omitted)
    if isinstance(inputs, Mapping):
        given = _by_name(wanted, inputs)
    elif inputs is None:
        given = []
    elif isinstance(inputs, list | tuple) and not _is_one_nested_list(wanted, inputs):
        given = list(inputs)
    else:
        given = [inputs]
    if len(given) != len(wanted):
        described = listing((f"{value.name!r} ({value.type.brief})" for value in wanted), most=8)
        raise InputError(
            f"The model takes {count(len(wanted), 'input')}{', ' if wanted else ''}{described}, "
            f"but got {count(len(given), 'array')}."
        )
    arrays = omitted | {value: _fitted(value, data) for value, data in zip(wanted, given, strict=True)}
    return [arrays[value] for value in graph.inputs]


def omitted_state(graph: Graph, keys: Collection[Any]) -> dict[Value, Array]:
    """The initial value of each paired input that arrays with these names or positions do not give."""
    paired = {state.before: state.initial for state in graph.state if state.before in graph.inputs}
    if any(isinstance(key, str) for key in keys):
        return {value: initial for value, initial in paired.items() if value.name not in keys}
    return paired if len(keys) < len(graph.inputs) else {}


def _how_many(graph: Graph, inputs: Any) -> int:
    is_list = isinstance(inputs, list | tuple) and not _is_one_nested_list(graph.inputs, inputs)
    return len(inputs) if is_list else int(inputs is not None)


def _is_one_nested_list(wanted: tuple[Value, ...], inputs: Any) -> bool:
    """Plain numbers, such as [1, 2], nested exactly as deep as the only input."""
    depth = 0
    while isinstance(inputs, list | tuple) and inputs:
        depth, inputs = depth + 1, inputs[0]
    return len(wanted) == 1 and isinstance(inputs, int | float) and depth <= wanted[0].type.rank


def _by_name(wanted: tuple[Value, ...], inputs: Mapping[Any, Any]) -> list[Any]:
    names = [value.name for value in wanted]
    if len(set(names)) < len(names):
        raise InputError(
            "Several of the model's inputs have the same name; give them as a list, by position."
        )
    if absent := [name for name in names if name not in inputs]:
        raise InputError(
            f"Nothing was given for input {listing(map(repr, absent), most=8)}. The model expects "
            f"{listing(map(repr, names), most=8)}; found {listing(map(repr, inputs), most=8) or 'no names'}."
        )
    return [inputs[name] for name in names]


def _fitted(value: Value, data: Any) -> Array:
    try:
        array = np.asarray(data)
    except (ValueError, TypeError, RuntimeError):
        array = np.array(None)
    if array.dtype.kind not in "biufc" and not (value.type.is_integer and array.dtype == value.dtype):
        raise InputError(f"Input {value.name!r} expects {value.type.brief}, but found {type(data).__name__}.")
    if array.shape != value.shape:
        raise InputError(
            f"Input {value.name!r} expects shape {value.shape}, but found {array.shape}."
            f"{_shape_advice(value.shape, array.shape)}"
        )
    if array.dtype == value.dtype:
        return array
    plain = not hasattr(data, "dtype")
    if value.type.is_float and (array.dtype.kind == "f" or (plain and array.dtype.kind == "i")):
        with np.errstate(over="ignore"):
            return array.astype(value.dtype)
    # NumPy's default integers are taken where nothing is lost. Other dtypes suggest other units.
    countable = plain or array.dtype.name in ("int64", value.dtype) or value.dtype == "int64"
    if value.type.is_integer and array.dtype.kind in "iu" and countable:
        converted = array.astype(value.dtype)
        if np.array_equal(converted, array):
            return converted
    raise InputError(
        f"Input {value.name!r} expects dtype {value.dtype}, but found {array.dtype}. "
        f"{_dtype_advice(value, array)}"
    )


def _shape_advice(wanted: tuple[int, ...], found: tuple[int, ...]) -> str:
    if wanted == (1, *found):
        return " The batch axis is missing: pass x[None]."
    if len(found) == 4:
        for axes, have, need in (((0, 2, 3, 1), "NCHW", "NHWC"), ((0, 3, 1, 2), "NHWC", "NCHW")):
            if tuple(found[axis] for axis in axes) == wanted:
                return f" The layout looks like {have} where {need} is expected: pass x.transpose{axes}."
    if wanted and found and wanted[1:] == found[1:]:
        return " For several samples use ol.Dataset, or load the model with another batch size (shapes=)."
    return ""


def _dtype_advice(value: Value, array: Array) -> str:
    if value.quant is None or value.quant.per_channel:
        return f"Convert it with x.astype({value.dtype!r}), after any scaling that the model needs."
    recipe = f"round(x / {value.quant.scale:.8g}) + {value.quant.zero_point}".replace("+ -", "- ")
    lead = "Quantize it" if array.dtype.kind == "f" else "Quantize the real values"
    return f"{lead} as {recipe}, clipped to {value.dtype}."
