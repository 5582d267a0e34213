"""What an operator's `read` function works with."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from offloadlab.formats.variants import UnsupportedVariantError
from offloadlab.ir import Array, Node, Quant, Source, TensorType, Value
from offloadlab.ops import registry
from offloadlab.ops.arithmetic import ONNX
from offloadlab.ops.shaping import resolved_shape

Results = Value | Sequence[Value]
Ints = Sequence[int] | None


class ReadContext:
    """The ONNX operator that is being read, and the nodes that have been emitted for it."""

    def __init__(self, name: str, op: str, index: int, opset: int, wanted: Sequence[bool]) -> None:
        self.name, self.opset = name, opset
        self.op = op
        """Our operator that it is registered with, if there is one."""
        self.wanted = wanted
        """For each of the operator's outputs, whether the file names it."""
        self.nodes: list[Node] = []
        self._index, self._source = index, Source("onnx", name)

    def emit_many(
        self, op: str, *inputs: Value | None, types: Sequence[TensorType] | None = None, **attrs: Any
    ) -> tuple[Value, ...]:
        """Adds a node, and gives all of its results."""
        node = registry.make_node(
            op, inputs, attrs, types, index=self._index, source=self._source, arithmetic=ONNX
        )
        self.nodes.append(node)
        return node.outputs

    def emit(self, op: str, *inputs: Value | None, stored: TensorType | None = None, **attrs: Any) -> Value:
        """Adds a node, and gives its one result, with the dtype and quantization of `stored` if given."""
        if op in ("add", "subtract", "multiply", "divide"):
            attrs["activation"] = "none"
        (type,) = registry.infer(op, inputs, attrs)
        type = type if stored is None else TensorType(type.shape, stored.dtype, stored.quant)
        return self.emit_many(op, *inputs, types=[type], **attrs)[0]

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        return self.emit("reshape", x, shape=resolved_shape(shape, x.type.size))

    def shaped(self, x: Value, shape: Sequence[int]) -> Value:
        """As `reshape`, with no node where the shape is right already."""
        return x if x.shape == tuple(shape) else self.reshape(x, shape)

    def cast(self, x: Value, dtype: str) -> Value:
        return x if x.dtype == dtype else self.emit("cast", x, stored=TensorType((), dtype))

    def with_quant(self, x: Value, quant: Quant | None) -> Value:
        """The same stored values under another quantization."""
        if x.quant == quant:
            return x
        type = replace(x.type, quant=quant)
        if x.is_constant:
            return Value(type, x.name, x.data, x.missing)
        return self.emit_many("reinterpret", x, types=[type])[0]

    def plain(self, x: Value) -> Value:
        """Without quantization: the plain integers that ONNX sees."""
        return self.with_quant(x, None)

    def per_tensor(self, x: Value) -> Value:
        """Without per-channel scales, which would no longer fit once the data is rearranged."""
        return self.plain(x) if x.quant and x.quant.per_channel else x


def constant(data: ArrayLike, dtype: DTypeLike | None = None) -> Value:
    array = np.asarray(data, dtype)
    return Value(TensorType(array.shape, array.dtype.name), data=array)


def data_of(value: Value) -> Array:
    """The contents of an input. If that is not a constant, the operator stays opaque."""
    if value.data is None:
        raise UnsupportedVariantError
    return value.data


def numbers(given: Value | Sequence[Any] | None) -> tuple[Any, ...]:
    """The flat contents of a constant input or, as older opsets have it, of an attribute."""
    return tuple(data_of(given).ravel().tolist() if isinstance(given, Value) else given or ())


def as_float32(number: float) -> float:
    """Rounds an attribute's default as a file would have rounded the attribute."""
    return float(np.float32(number))


def read_operands(ctx: ReadContext, *inputs: Value) -> Value:
    """A node whose inputs are all of the operator's, and which has no attributes."""
    return ctx.emit(ctx.op, *inputs)
