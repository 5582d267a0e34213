"""The converters' registry, and what they work with.

A converter is a function of a Conversion, the operator's inputs and, by keyword, its attributes. It gives the
operator's results. An input or attribute that it has no parameter for leaves the operator opaque, so a later
opset can never be misread.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from offloadlab.formats.onnx.tensors import is_ordinary
from offloadlab.ir import Array, Node, Quant, Source, TensorType, Value
from offloadlab.ops import registry
from offloadlab.ops.arithmetic import ONNX
from offloadlab.ops.shaping import resolved_shape

Results = Value | Sequence[Value]


class NoConversionError(Exception):
    """The operator is valid, but our operators cannot say it. It stays opaque."""


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Results]
    sees_scales: bool
    """Whether it wants its inputs with their quantization. Others get the plain integers that ONNX sees."""
    any_dtype: bool

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)


CONVERTERS: dict[str, Converter] = {}
"""By the operator's name, behind its domain unless that is the standard one."""


def converts(*names: str, sees_scales: bool = False, any_dtype: bool = False) -> Callable[[Any], Any]:
    def register(function: Callable[..., Results]) -> Callable[..., Results]:
        CONVERTERS.update(dict.fromkeys(names, Converter(function, sees_scales, any_dtype)))
        return function

    return register


class Conversion:
    """The nodes that one ONNX operator turns into."""

    def __init__(self, label: str, index: int, opset: int, wanted: Sequence[bool]) -> None:
        self.label, self.opset = label, opset
        self.wanted = wanted
        """For each of the operator's outputs, whether the file names it."""
        self.nodes: list[Node] = []
        self._index, self._source = index, Source("onnx", label)

    def run(self, inputs: Sequence[Value | None], attrs: Mapping[str, Any]) -> list[Value]:
        """The results that the file names."""
        converter = CONVERTERS[self.label]
        if not converter.any_dtype and not all(is_ordinary(x.dtype) for x in inputs if x):
            raise NoConversionError
        try:
            converter.signature.bind_partial(self, *inputs, **attrs)
        except TypeError:
            raise NoConversionError from None
        given = inputs if converter.sees_scales else [x and self.plain(x) for x in inputs]
        results = converter.function(self, *given, **attrs)
        results = [results] if isinstance(results, Value) else results
        if any(self.wanted[len(results) :]):
            raise NoConversionError
        return [value for value, named in zip(results, self.wanted, strict=False) if named]

    def several(
        self, op: str, *inputs: Value | None, types: Sequence[TensorType] | None = None, **attrs: Any
    ) -> tuple[Value, ...]:
        node = registry.make_node(
            op, inputs, attrs, types, index=self._index, source=self._source, arithmetic=ONNX
        )
        self.nodes.append(node)
        return node.outputs

    def emit(self, op: str, *inputs: Value | None, stored: TensorType | None = None, **attrs: Any) -> Value:
        """The result has the dtype and quantization of `stored`, if that is given."""
        if op in ("add", "subtract", "multiply", "divide"):
            attrs["activation"] = "none"
        (type,) = registry.infer(op, inputs, attrs)
        type = type if stored is None else TensorType(type.shape, stored.dtype, stored.quant)
        return self.several(op, *inputs, types=[type], **attrs)[0]

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        return self.emit("reshape", x, shape=resolved_shape(shape, x.type.size))

    def shaped(self, x: Value, shape: Sequence[int]) -> Value:
        """As `reshape`, with no node where the shape is right already."""
        return x if x.shape == tuple(shape) else self.reshape(x, shape)

    def cast(self, x: Value, dtype: str) -> Value:
        return x if x.dtype == dtype else self.emit("cast", x, stored=TensorType((), dtype))

    def with_quant(self, x: Value, quant: Quant | None) -> Value:
        if x.quant == quant:
            return x
        type = replace(x.type, quant=quant)
        if x.is_constant:
            return Value(type, x.name, x.data, x.missing)
        return self.several("reinterpret", x, types=[type])[0]

    def plain(self, x: Value) -> Value:
        return self.with_quant(x, None)

    def movable(self, x: Value) -> Value:
        """Without scales that run along an axis, which moving the data about would part from their slices."""
        return self.plain(x) if x.quant and x.quant.per_channel else x


def constant(data: ArrayLike, dtype: DTypeLike | None = None) -> Value:
    array = np.asarray(data, dtype)
    return Value(TensorType(array.shape, array.dtype.name), data=array)


def known(value: Value) -> Array:
    """The contents of an operand that decides a shape, or otherwise must be a constant."""
    if value.data is None:
        raise NoConversionError
    return value.data


def numbers(given: Value | Sequence[Any] | None) -> tuple[Any, ...]:
    """From an input or, as older opsets have it, from an attribute."""
    return tuple(known(given).ravel().tolist() if isinstance(given, Value) else given or ())


def require(condition: object) -> None:
    if not condition:
        raise NoConversionError
