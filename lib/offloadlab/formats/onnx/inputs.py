"""A model's inputs, with the shapes and constants that the caller chose."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from offloadlab.base import limits
from offloadlab.base.errors import InputError, ModelError, UnsupportedError
from offloadlab.base.words import listing
from offloadlab.formats.format import DeclaredShapes
from offloadlab.formats.onnx.opaque import dimensions
from offloadlab.formats.onnx.tensors import OBJECT, dtype_of, is_ordinary
from offloadlab.formats.open_axes import shape_advice
from offloadlab.ir import Quant, TensorType, Value
from offloadlab.ops.building import constant, integers


def declared_shapes(data: bytes) -> DeclaredShapes:
    try:
        graph = onnx.ModelProto.FromString(data).graph
    except DecodeError:
        return {}
    stored = {entry.name for entry in graph.initializer}
    shapes = {entry.name: dimensions(entry.type, {}) for entry in graph.input if entry.name not in stored}
    return {name: None if sizes is None else tuple(sizes) for name, sizes in shapes.items()}


class Inputs:
    """Makes the input values. A size given to a symbolic axis holds for all inputs with that axis."""

    def __init__(
        self,
        declared: Sequence[onnx.ValueInfoProto],
        stored: Mapping[str, Value],
        shapes: Mapping[str, Sequence[int]],
        constants: Mapping[str, Any],
    ) -> None:
        self._types = {entry.name: entry.type for entry in declared}
        self._free = [name for name in self._types if name not in stored or name in constants]
        for name in (*shapes, *constants):
            if name not in self._free:
                known = listing(map(repr, self._free), most=12) or "none"
                raise InputError(f"The model has no input {name!r}; its inputs are {known}.")
        self._constants = {name: self._constant(name, given) for name, given in constants.items()}
        self._shapes = {name: _shape(name, given) for name, given in shapes.items()}
        self._shapes |= {name: value.shape for name, value in self._constants.items()}
        self.symbols: dict[str, int] = {}
        self.notes: list[str] = []
        for name, shape in self._shapes.items():
            self._bind(name, shape)
        self._chosen = dict(self.symbols)

    @property
    def advice(self) -> str:
        """What to type if the sizes that were taken as 1 are the trouble."""
        sizes = {name: dimensions(self._types[name], self._chosen) for name in self._free}
        return shape_advice({name: tuple(shape) for name, shape in sizes.items() if shape}, self._shapes)

    def values(self, quants: Mapping[str, Quant]) -> dict[str, Value]:
        """The inputs by name and in the file's order, including those that the caller made constants."""
        return {
            name: self._constants.get(name) or self._value(name, self._chosen, quants.get(name))
            for name in self._free
        }

    def _dtype(self, name: str) -> str:
        type = self._types[name]
        if type.WhichOneof("value") not in ("tensor_type", None):
            kind = str(type.WhichOneof("value")).removesuffix("_type").replace("_", " ")
            raise UnsupportedError(
                f"Input {name!r} is of the kind {kind!r}. Export the model with tensors as inputs."
            )
        return dtype_of(type.tensor_type.elem_type)

    def _constant(self, name: str, given: Any) -> Value:
        dtype = self._dtype(name)
        if not is_ordinary(dtype) and isinstance(given, np.ndarray) and given.dtype.name == dtype:
            return Value(TensorType(given.shape, dtype), name, given.copy())
        try:
            return constant(given, dtype, name=name)
        except ModelError as error:
            raise InputError(f"Input {name!r}: {error}") from None

    def _bind(self, name: str, shape: tuple[int, ...]) -> None:
        type = self._types[name]
        fixed = dimensions(type, {})
        if fixed is None:
            return
        if len(fixed) != len(shape) or any(
            n not in (None, size) for n, size in zip(fixed, shape, strict=True)
        ):
            pattern = ", ".join("any" if size is None else str(size) for size in fixed)
            raise InputError(f"Input {name!r} can have shape ({pattern}), not {shape}.")
        for dim, size in zip(type.tensor_type.shape.dim, shape, strict=True):
            if dim.dim_param:
                self.symbols.setdefault(dim.dim_param, size)

    def _value(self, name: str, chosen: Mapping[str, int], quant: Quant | None) -> Value:
        declared, dtype = self._types[name], self._dtype(name)
        sizes: Sequence[int | None] | None = self._shapes.get(name, dimensions(declared, chosen))
        if sizes is None:
            raise InputError(
                f"The model gives no shape for input {name!r}. Choose one with shapes= or --shape."
            )
        shape = tuple(1 if size is None else size for size in sizes)
        for axis, (dim, fixed) in enumerate(
            zip(declared.tensor_type.shape.dim, dimensions(declared, {}) or (), strict=True)
        ):
            if fixed is None:
                called = f" ({dim.dim_param!r})" if dim.dim_param else ""
                advice = "; shapes= or --shape chooses another size" if sizes[axis] is None else ""
                self.notes.append(
                    f"Input {name!r}: dynamic axis {axis}{called} is bound to {shape[axis]}{advice}."
                )
            if dim.dim_param:
                self.symbols.setdefault(dim.dim_param, shape[axis])
        type = TensorType(shape, dtype, quant if dtype != OBJECT and "int" in dtype else None)
        limits.TENSOR_BYTES.check(type.nbytes, f"Input {name!r}, {type.brief},")
        return Value(type, name)


def _shape(name: str, given: Sequence[int]) -> tuple[int, ...]:
    try:
        shape = integers(given, f"The shape of {name!r}")
    except ModelError as error:
        raise InputError(str(error)) from None
    if min(shape, default=1) < 1:
        raise InputError(f"Every size of input {name!r} must be at least 1, unlike in {shape}.")
    return shape
