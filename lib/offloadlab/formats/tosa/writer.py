"""Writes operators that were read from TOSA back as a file: a whole graph, or any part of one."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.formats.tosa import schema
from offloadlab.ir import Array, Graph, Node, Value

_NUMBERS = {"?": "Bool", "B": "Uint8", "i": "Int32", "I": "Uint32"}
_NESTED = ("CUSTOM", "COND_IF", "WHILE_LOOP")

Field = int | tuple[str, Any] | None
"""An offset in the builder, a number with its `struct` code, or None for a field that is left out."""


def write(graph: Graph, plain_names: bool = False) -> bytes:
    """The graph's own file if it still is that file, unless tensors are to be named t0, t1 and so on."""
    if graph.origin.format == "tosa" and graph.origin.data and not plain_names:
        return graph.origin.data
    return _Writer(graph, plain_names).finish()


def operator_of(node: Node) -> schema.Operator:
    """With the node's own inputs, which may have replaced those that it was read with."""
    operator = node.source.encoding if node.source else None
    if not isinstance(operator, schema.Operator) or operator.name not in schema.OPERATORS:
        raise ModelError(f"Only operators that were read from TOSA 1.0 can be written as TOSA, not {node}.")
    if operator.name in _NESTED:
        raise ModelError(f"The model's {node} can be kept only in its own file.")
    return operator._replace(operands=(*node.operands, *operator.operands[len(node.operands) :]))


class _Writer:
    def __init__(self, graph: Graph, plain_names: bool) -> None:
        self._graph, self._builder = graph, flatbuffers.Builder()
        self._operators = [operator_of(node) for node in graph.nodes]
        read = (value for operator in self._operators for value in operator.operands)
        self._values = list(dict.fromkeys((*graph.inputs, *graph.producer, *read, *graph.outputs)))
        names = [value.name for value in self._values]
        if plain_names or not all(names) or len(set(names)) < len(names):
            names = [f"t{position}" for position in range(len(names))]
        self._names = dict(zip(self._values, map(self._builder.CreateString, names), strict=True))

    def finish(self) -> bytes:
        graph, builder = self._graph, self._builder
        operators = [
            self._operator(
                schema.Operator("CONST_SHAPE" if _is_shape(value) else "CONST", {}, ()), [value], ""
            )
            for value in filter(self._is_stored, self._values)
        ]
        pairs = zip(self._operators, graph.nodes, strict=True)
        operators += [self._operator(operator, node.outputs, node.name) for operator, node in pairs]
        main = builder.CreateString("main")
        block = self._table(
            main,
            self._offsets(operators),
            self._offsets([self._tensor(value) for value in self._values if not _is_shape(value)]),
            self._named(graph.inputs),
            self._named(graph.outputs),
            self._offsets([self._shape(value) for value in self._values if _is_shape(value)]),
        )
        region = self._table(main, self._offsets([block]))
        version = self._table(("i", 1), ("i", 0), ("i", 0), ("?", False))
        builder.Finish(self._table(version, self._offsets([region])), b"TOSA")
        return bytes(builder.Output())

    def _is_stored(self, value: Value) -> bool:
        return value.is_constant and value not in self._graph.producer

    def _operator(self, operator: schema.Operator, results: Sequence[Value], module: str) -> int:
        code = schema.OPERATORS.index(operator.name) + 1
        kinds = schema.ATTRIBUTES.get(operator.name, {})
        attribute = self._table(*(self._field(kind, operator.fields[name]) for name, kind in kinds.items()))
        text = json.dumps({"torch_info": {"nn_module_stack": {module: [module, ""]}}})
        location = self._table(self._builder.CreateString(text)) if module else None
        operands = self._named(operator.operands), self._named(results)
        return self._table(("I", code), ("B", code), attribute, *operands, location)

    def _field(self, kind: str, content: Any) -> Field:
        if kind == schema.BYTES:
            return self._bytes(content)
        if kind == schema.INTEGERS:
            return int(self._builder.CreateNumpyVector(np.array(content, kind)))
        return kind, content

    def _tensor(self, value: Value) -> int:
        kind, shape = schema.dtype_name(value), self._field(schema.INTEGERS, value.shape)
        pack = _PACKERS.get(kind, np.asarray)
        data = self._bytes(pack(np.ravel(value.data)).tobytes() if self._is_stored(value) else b"")  # type: ignore[arg-type]
        return self._table(self._names[value], shape, ("I", list(schema.DTYPES).index(kind) + 1), data)

    def _shape(self, value: Value) -> int:
        data = self._bytes(b"" if value.data is None else value.data.tobytes())
        return self._table(self._names[value], ("I", value.type.size), data)

    def _bytes(self, content: bytes) -> int:
        self._builder.Prep(8, len(content))
        return int(self._builder.CreateByteVector(content))

    def _named(self, values: Sequence[Value]) -> int:
        return self._offsets([self._names[value] for value in values])

    def _offsets(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def _table(self, *fields: Field) -> int:
        builder = self._builder
        builder.StartObject(len(fields))
        for number, field in enumerate(fields):
            if isinstance(field, tuple):
                getattr(builder, f"Prepend{_NUMBERS[field[0]]}Slot")(number, field[1], None)
            elif field is not None:
                builder.PrependUOffsetTRelativeSlot(number, field, 0)
        return int(builder.EndObject())


def _is_shape(value: Value) -> bool:
    return value.encoding == "SHAPE"


def _nibbles(values: Array) -> Array:
    pairs = np.pad(values, (0, values.size % 2)).view(np.uint8)
    return np.asarray(pairs[::2] & 15 | pairs[1::2] << 4)


_PACKERS: Mapping[str, Callable[[Array], Array]] = {
    "INT4": _nibbles,
    "INT48": lambda values: values.view(np.uint8).reshape(-1, 8)[:, :6],
}
