"""Decodes a TFLite flatbuffer into the generated schema's objects.

The tables that a model has thousands of are decoded here, by the order of their fields, and the generated
code decodes the rest. It could decode everything, but for two things:

- It cannot stop early. A damaged file whose offsets point at the same tables again and again takes it time
  that grows with the square of the size, over 3 seconds for 2.5 kB, and the limit on operators could be
  checked only after all are decoded. So whatever is left to it is first walked here, and counted.
- A model of thousands of operators takes three times as long to load with it.
"""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers.table import Table

from offloadlab.base import limits

_UINT, _INT, _USHORT = (struct.Struct(code).unpack_from for code in ("<I", "<i", "<H"))
_MOST_FIELDS = 32
_MOST_SHARING = 64
"""Tables may share a string or a vector, but not so much that reading all takes this many times the file."""

# What the generated code will follow from a table, by field number. A dict is a table, a list of one dict
# is a vector of tables, and None is a string or a vector of numbers.
_Nested = Mapping[int, Any]
_NAMED: _Nested = {0: None}
_IN_MODEL: _Nested = {1: [{1: None}], 6: [_NAMED], 7: [{0: [_NAMED], 1: [_NAMED], 2: None}], 8: [_NAMED]}
_IN_QUANTIZATION: _Nested = {2: None, 3: None}
_IN_TENSOR: _Nested = {3: None, 4: _IN_QUANTIZATION, 6: {2: [{}]}, 9: [{}]}
_IN_OPERATOR: _Nested = {1: None, 2: None, 5: None}


class _Outline(schema.Model):
    """A Model without its subgraphs and buffers, so that the generated code decodes only the rest."""

    def SubgraphsIsNone(self) -> bool:
        return True

    BuffersIsNone = SubgraphsIsNone


def parse(data: bytes, title: str) -> Any:
    """Gives the ModelT. A damaged file raises struct.error, IndexError or the like."""
    decoder, root, outline = _Decoder(data), _UINT(data, 0)[0], _Outline()
    decoder.walk(root, _IN_MODEL)
    outline.Init(data, root)
    model = schema.ModelT.InitFromObj(outline)
    _, _, subgraphs, _, buffers = decoder.fields(root)[:5]
    model.subgraphs = [decoder.subgraph(table, title) for table in decoder.tables(root, subgraphs)]
    model.buffers = [decoder.buffer(table) for table in decoder.tables(root, buffers)]
    return model


class _Decoder:
    """In its methods, `table` is a position in the file, and `field` an offset from there, 0 if absent."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.layouts: dict[int, tuple[int, ...]] = {}
        self.plain_options: dict[tuple[int, int, bytes], Any] = {}
        self.budget = len(data)
        """The bytes of table offsets that may still be followed. An intact file has no more than its size."""
        self.items_left = _MOST_SHARING * len(data)
        """The characters and numbers that may still be read."""

    def fields(self, table: int) -> tuple[int, ...]:
        vtable = table - _INT(self.data, table)[0]
        if vtable not in self.layouts:
            if vtable < 0:
                raise IndexError("a table lies before the start")
            count = min((_USHORT(self.data, vtable)[0] - 4) // 2, _MOST_FIELDS)
            self.layouts[vtable] = struct.unpack_from(f"<{count}H", self.data, vtable + 4) + (0,) * 16
        return self.layouts[vtable]

    def follow(self, table: int, field: int) -> int:
        return int(table + field + _UINT(self.data, table + field)[0])

    def length(self, start: int) -> int:
        """That of the string or vector at `start`, which is counted as read."""
        length: int = _UINT(self.data, start)[0]
        self.items_left -= length
        if self.items_left < 0:
            raise IndexError("there are more names and numbers than the file has room for")
        return length

    def walk(self, table: int, nested: _Nested) -> None:
        fields = self.fields(table)
        for field, inner in ((fields[number], inner) for number, inner in nested.items() if fields[number]):
            if inner is None:
                self.length(self.follow(table, field))
            elif isinstance(inner, list):
                for entry in self.tables(table, field):
                    self.walk(entry, inner[0])
            else:
                self.walk(self.follow(table, field), inner)

    def vector(self, table: int, field: int, dtype: type) -> Any:
        if not field:
            return None
        start = self.follow(table, field)
        return np.frombuffer(self.data, dtype, self.length(start), start + 4)

    def string(self, table: int, field: int) -> bytes | None:
        if not field:
            return None
        start = self.follow(table, field) + 4
        length = self.length(start - 4)
        if start + length > len(self.data):
            raise IndexError("a name runs past the end")
        return self.data[start : start + length]

    def tables(self, table: int, field: int) -> list[int]:
        if not field:
            return []
        offsets = self.vector(table, field, np.uint32)
        self.budget -= 4 * len(offsets)
        if self.budget < 0:
            raise IndexError("there are more tables than the file has room for")
        return list((self.follow(table, field) + 4 + 4 * np.arange(len(offsets)) + offsets).tolist())

    def subgraph(self, table: int, title: str) -> Any:
        tensors, inputs, outputs, operators, name, debug = self.fields(table)[:6]
        listed = self.tables(table, operators)
        limits.OPERATORS.check(len(listed), title)
        return schema.SubGraphT(
            tensors=[self.tensor(entry) for entry in self.tables(table, tensors)],
            inputs=self.vector(table, inputs, np.int32),
            outputs=self.vector(table, outputs, np.int32),
            operators=[self.operator(entry) for entry in listed],
            name=self.string(table, name),
            debugMetadataIndex=_INT(self.data, table + debug)[0] if debug else -1,
        )

    def buffer(self, table: int) -> Any:
        content, *rare = self.fields(table)
        if any(rare):
            return schema.BufferT.InitFromBuf(self.data, table)
        return schema.BufferT(self.vector(table, content, np.uint8))

    def tensor(self, table: int) -> Any:
        shape, type, buffer, name, quantization, variable, sparsity, signature, rank, *rare = self.fields(
            table
        )
        data = self.data
        if sparsity or any(rare):
            self.walk(table, _IN_TENSOR)
            return schema.TensorT.InitFromBuf(data, table)
        return schema.TensorT(
            shape=self.vector(table, shape, np.int32),
            type=type and data[table + type],
            buffer=buffer and _UINT(data, table + buffer)[0],
            name=self.string(table, name),
            quantization=self.quantization(self.follow(table, quantization)) if quantization else None,
            isVariable=bool(variable and data[table + variable]),
            shapeSignature=self.vector(table, signature, np.int32),
            hasRank=bool(rank and data[table + rank]),
        )

    def quantization(self, table: int) -> Any:
        low, high, scale, zero_point, _, details, axis, *rare = self.fields(table)
        if details or any(rare):
            self.walk(table, _IN_QUANTIZATION)
            return schema.QuantizationParametersT.InitFromBuf(self.data, table)
        return schema.QuantizationParametersT(
            min=self.vector(table, low, np.float32),
            max=self.vector(table, high, np.float32),
            scale=self.vector(table, scale, np.float32),
            zeroPoint=self.vector(table, zero_point, np.int64),
            quantizedDimension=axis and _INT(self.data, table + axis)[0],
        )

    def operator(self, table: int) -> Any:
        code, inputs, outputs, kind, options, *rare = self.fields(table)
        if any(rare):
            self.walk(table, _IN_OPERATOR)
            return schema.OperatorT.InitFromBuf(self.data, table)
        kind = kind and self.data[table + kind]
        return schema.OperatorT(
            opcodeIndex=code and _UINT(self.data, table + code)[0],
            inputs=self.vector(table, inputs, np.int32),
            outputs=self.vector(table, outputs, np.int32),
            builtinOptionsType=kind,
            builtinOptions=self.options(kind, self.follow(table, options)) if options else None,
        )

    def options(self, kind: int, table: int) -> Any:
        """An operator's options. Equal tables of plain numbers are decoded once, and cached."""
        fields, vtable = self.fields(table), table - _INT(self.data, table)[0]
        size = _USHORT(self.data, vtable + 2)[0]
        key = (kind, vtable, self.data[table + 4 : table + size])
        if key in self.plain_options:
            return self.plain_options[key]
        options = schema.BuiltinOptionsCreator(kind, Table(self.data, table))
        if (
            options
            and max(fields) < size
            and all(isinstance(x, int | float | None) for x in vars(options).values())
        ):
            self.plain_options[key] = options
        return options
