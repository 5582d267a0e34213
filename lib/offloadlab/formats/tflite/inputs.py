"""Gives a model's inputs the shapes and constants that the caller chose."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from offloadlab.base.errors import InputError, ModelError
from offloadlab.base.words import listing
from offloadlab.formats.format import DeclaredShapes
from offloadlab.formats.tflite.parsing import parse
from offloadlab.formats.tflite.schema_values import numbers, text
from offloadlab.formats.tflite.tensors import check_size
from offloadlab.ir import Value
from offloadlab.ops.building import constant, integers


def dynamic_axes(tensor: Any) -> list[int]:
    sizes = numbers(tensor.shapeSignature) or numbers(tensor.shape)
    return [axis for axis, size in enumerate(sizes[: len(numbers(tensor.shape))]) if size < 0]


def declared_shapes(data: bytes) -> DeclaredShapes:
    main = parse(data, "The model").subgraphs[0]
    tensors = [main.tensors[index] for index in numbers(main.inputs)]
    return {
        text(tensor.name): tuple(
            None if axis in dynamic_axes(tensor) else size for axis, size in enumerate(numbers(tensor.shape))
        )
        for tensor in tensors
    }


def check_names(names: Sequence[str], *choices: Mapping[str, Any]) -> None:
    for name in (name for chosen in choices for name in chosen):
        if name not in names:
            raise InputError(f"The model has no input {name!r}; its inputs are {listing(map(repr, names))}.")


def with_shape(value: Value, tensor: Any, wanted: Sequence[int] | None, notes: list[str]) -> Value:
    """The input with the wanted shape. If the file marks no axis as dynamic, its batch may still change."""
    dynamic = dynamic_axes(tensor)
    try:
        shape = value.shape if wanted is None else integers(wanted, f"The shape of {value.name!r}")
    except ModelError as error:
        raise InputError(str(error)) from None
    free = dynamic or [0]
    if len(shape) != value.type.rank or any(
        size < 1 if axis in free and wanted is not None else size != value.shape[axis]
        for axis, size in enumerate(shape)
    ):
        pattern = ", ".join("any" if axis in free else str(size) for axis, size in enumerate(value.shape))
        raise InputError(f"Input {value.name!r} can have shape ({pattern}), not {shape}.")
    for axis in free:
        if axis in dynamic or shape != value.shape:
            advice = "; shapes= or --shape chooses another size" if wanted is None else ""
            kind = "dynamic axis" if axis in dynamic else "axis"
            notes.append(f"Input {value.name!r}: {kind} {axis} is bound to {shape[axis]}{advice}.")
    type = replace(value.type, shape=shape)
    check_size(type, f"Input {value.name!r}")
    return Value(type, value.name)


def as_constant(value: Value, given: Any) -> Value:
    try:
        data = constant(given, value.dtype).data
    except ModelError as error:
        raise InputError(f"Input {value.name!r}: {error}") from None
    if data is None or data.shape != value.shape:
        raise InputError(f"The constant for input {value.name!r} must have shape {value.shape}.")
    return Value(value.type, value.name, data)
