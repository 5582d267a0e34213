"""Converts one sample to a model's tensors: matches names, reshapes, and casts or quantizes."""

from collections.abc import Collection, Sequence

import numpy as np

from offloadlab.base.errors import InputError
from offloadlab.base.words import count, listing
from offloadlab.datasets.stacked_arrays import Key
from offloadlab.ir import Array, Value
from offloadlab.ops.quantization import quantized


def keys_for(values: Sequence[Value], keys: Collection[Key], role: str) -> Sequence[Key]:
    """The key of each value's array. `role` is "input" or "output"."""
    names = [value.name for value in values]
    if set(keys) == set(range(len(values))):
        return range(len(values))
    if set(keys) == set(names) and len(set(names)) == len(set(values)):
        return names
    if names == [""] and len(keys) == 1:
        return list(keys)
    named = [repr(key) for key in keys if isinstance(key, str)]
    found = listing(named, most=8) if named else count(len(keys), "unnamed array")
    hint = " If one of them holds the labels, give its name as labels=." if len(keys) > len(values) else ""
    raise InputError(
        f"The model has {count(len(values), role)}, {listing(map(repr, names), most=8)}, but the data has "
        f"{found}. Give one array for each {role}, by name or by position.{hint if role == 'input' else ''}"
    )


def has_shape(shape: tuple[int, ...], value: Value) -> bool:
    """Axes of size 1, such as the batch axis or a grey image's channel, may be there or not."""
    return _long_axes(shape) == _long_axes(value.shape)


def has_channels_first(shape: tuple[int, ...], value: Value) -> bool:
    """Whether the shape is the one that the value had before its channels were moved last."""
    return _long_axes(shape) == _long_axes(_channels_first(value))


def layout_in(shape: tuple[int, ...], value: Value) -> str | None:
    """The layout of an array for a value whose channels were moved last. None if its shape does not tell."""
    if not has_channels_first(shape, value):
        return "NHWC"
    if not has_shape(shape, value):
        return "NCHW"
    if not hides_layout(value):
        return "NHWC"
    # An axis of size 1 can still tell them apart: 64×1×64 from 1×64×64.
    ends = {"NHWC": value.shape[1:], "NCHW": _channels_first(value)[1:]}
    fitting = [layout for layout, end in ends.items() if shape[-len(end) :] == end]
    return fitting[0] if len(fitting) == 1 else None


def hides_layout(value: Value) -> bool:
    """Whether moving its channels changes the order of its numbers, and yet not the sizes of its axes."""
    is_reordered = value.type.rank > 2 and value.shape[-1] > 1 and max(value.shape[1:-1]) > 1
    return is_reordered and has_channels_first(value.shape, value)


def with_channels_last(array: Array, value: Value) -> Array:
    return np.moveaxis(array.reshape(_channels_first(value)), 1, -1)


def _channels_first(value: Value) -> tuple[int, ...]:
    return (*value.shape[:1], *value.shape[-1:], *value.shape[1:-1])


def _long_axes(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def shaped(array: Array, value: Value, role: str) -> Array:
    if has_shape(array.shape, value):
        return array.reshape(value.shape)
    wanted, found = _long_axes(value.shape), _long_axes(array.shape)
    if sorted(wanted) == sorted(found):
        hint = "The axes are in another order (NCHW against NHWC?): transpose the data."
    elif found == wanted[1:] and value.shape[0] > 1:
        hint = f"If {value.shape[0]} is a batch, stack whole batches, or bind that axis to 1 with shapes=."
    else:
        hint = "In a stacked array the first axis counts samples; a file in a folder holds one sample."
    raise InputError(f"{role.capitalize()} {value.name!r} has shape {value.shape}, not {array.shape}. {hint}")


def stored(array: Array, value: Value, role: str) -> tuple[Array, int]:
    """The array in the value's dtype, and how many of its numbers were clipped on the way."""
    type, kind, called = value.type, array.dtype.kind, f"{role.capitalize()} {value.name!r}"
    if array.dtype == type.dtype:
        return np.ascontiguousarray(array).reshape(array.shape), 0
    if kind == "f" and type.is_float:
        with np.errstate(over="ignore"):
            return array.astype(type.dtype, order="C"), 0
    if kind == "f" and type.quant:
        if np.isnan(array).any():
            raise InputError(f"{called} is quantized, so it cannot take the NaN in this sample.")
        return quantized(array, type)
    # A quantized input could take other integers as stored or as real; an output is always as stored.
    if kind in "biu" and not type.is_float and (type.quant is None or role == "output"):
        converted = array.astype(type.dtype, order="C")
        if np.array_equal(converted, array):
            return converted, 0
        raise InputError(f"{called} is {type.dtype}, which cannot hold {array[converted != array][0]}.")
    remedy = f"Convert it to {type.dtype}"
    if type.quant:
        remedy += " if it holds stored integers, or to float32 if it holds real values"
    if role == "input" and (type.quant or type.is_float):
        remedy += "; for pixels, state mean= and std="
    raise InputError(f"{called} is {type.dtype}, but the data is {array.dtype}. {remedy}.")
