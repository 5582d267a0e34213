"""An ONNX graph that is being written, with a unique name for everything in it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from offloadlab.base.errors import ModelError
from offloadlab.ir import Array, TensorType, Value

Operand = Value | str | Array | None
"""A value of our graph, the name of an ONNX tensor, a new constant, or an operand that is left out."""


class Names:
    """Hands out names, with a number added to those that are taken."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._uses = dict.fromkeys(reserved, 0)

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}_{self._uses[wanted]}"
        self._uses[name] = 0
        return name


class Draft:
    """Adds operators and initializers to a GraphProto. `written` has the ONNX name of each value in it."""

    def __init__(self, graph: onnx.GraphProto, reserved: Iterable[str], zeros_if_missing: bool) -> None:
        self.graph = graph
        self.written: dict[Value, str] = {}
        self.names = Names(reserved)
        self._zeros_if_missing = zeros_if_missing

    def name(self, operand: Operand) -> str:
        """The operand's ONNX name. A constant becomes an initializer on first use."""
        if operand is None or isinstance(operand, str):
            return operand or ""
        if not isinstance(operand, Value):
            return self._initializer(np.asarray(operand), "constant")
        if operand not in self.written:
            self.written[operand] = self._initializer(self.data(operand), operand.name or "constant")
        return self.written[operand]

    def data(self, constant: Value) -> Array:
        if constant.data is not None:
            return constant.data
        if not self._zeros_if_missing:
            raise ModelError(f"The model cannot be written or run without its weights. {constant.missing}")
        return np.zeros(constant.shape, constant.dtype)

    def is_unwritten_constant(self, value: Value) -> bool:
        """Whether it is a constant with no initializer yet, which can still be stored in any arrangement."""
        return value.is_constant and value not in self.written

    def _initializer(self, array: Array, wanted: str) -> str:
        name = self.names.fresh(wanted)
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def add_many(self, count: int, op: str, *operands: Operand, **attributes: Any) -> list[str]:
        """Adds an operator with that many results. Attributes that are None are left out."""
        inputs = [self.name(operand) for operand in operands]
        while inputs and not inputs[-1]:
            inputs.pop()
        outputs = [self.names.fresh(f"{op}_result") for _ in range(count)]
        self.graph.node.append(helper.make_node(op, inputs, outputs, **attributes))
        return outputs

    def add(self, op: str, *operands: Operand, **attributes: Any) -> str:
        return self.add_many(1, op, *operands, **attributes)[0]

    def reshape(self, x: Operand, shape: Iterable[int]) -> str:
        sizes = int64s(shape)
        return self.add("Reshape", x, sizes, allowzero=1 if 0 in sizes else None)

    def transpose(self, x: Operand, axes: Iterable[int]) -> Operand:
        """Adds a Transpose, unless the order is unchanged or x is a constant that can be stored so."""
        order = list(axes)
        if order == sorted(order):
            return x
        if isinstance(x, Value) and self.is_unwritten_constant(x):
            return self._initializer(self.data(x).transpose(order), x.name or "constant")
        return self.add("Transpose", x, perm=order)

    def to_layout(self, x: Operand, layout: str, wanted: str) -> Operand:
        return self.transpose(x, map(layout.index, wanted))


def int64s(numbers: Iterable[int]) -> Array:
    return np.array(list(numbers), np.int64)


def element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def type_proto(type: TensorType) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(element_type(type.dtype), type.shape)
