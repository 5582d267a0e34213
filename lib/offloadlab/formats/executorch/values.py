"""The values of a method, which its instructions refer to by number."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from offloadlab.base import limits
from offloadlab.base.errors import UnsupportedError
from offloadlab.formats.flatbuffer import Buffer, Table
from offloadlab.ir import TensorType, Value
from offloadlab.ops.aten import DTYPES

_NULL, _INT, _BOOL, _DOUBLE, _TENSOR, _STRING, _INTS, _DOUBLES, _BOOLS, _TENSORS, _OPTIONAL_TENSORS = range(
    1, 12
)
_NUMBERS = {_INT: "q", _BOOL: "?", _DOUBLE: "d"}
_EXTERNAL = 1


class Tensor(NamedTuple):
    type: TensorType
    """As it lies in memory, which is what a delegate and an application see."""
    order: tuple[int, ...]
    """For each of those axes, the one that it is to PyTorch."""
    place: tuple[int, ...] | None
    """Its arena and address, if the program plans its memory."""
    stored: Value | None
    """Its contents or, if it has a place, those that it starts with."""
    is_dynamic: bool


class Members(NamedTuple):
    """A list of other values. A negative number stands for None."""

    numbers: tuple[int, ...]


class Storage:
    """Where a program keeps its constants and its delegates."""

    def __init__(self, buffer: Buffer) -> None:
        self._buffer, program = buffer, buffer.root
        base = buffer.number("Q", 24) if buffer.data[8:10] == b"eh" else 0
        self._segments = [buffer.part(base + s.number(0, "Q"), s.number(1, "Q")) for s in program.tables(4)]
        self._inline_constants, self._inline_delegates = program.tables(2), program.tables(3)
        self._constants, self._mutable = program.table(5), program.tables(6)
        self.named = {
            entry.string(0): self._copy(self._segments[entry.number(1, "I")]) for entry in program.tables(7)
        }

    def delegate(self, reference: Table) -> bytes:
        index = reference.number(1, "I")
        return self._copy(
            self._segments[index] if reference.number(0, "b") else self._inline_delegates[index].array(0).data
        )

    def _copy(self, part: memoryview) -> bytes:
        self._buffer.spend(len(part))
        return bytes(part)

    def tensor(self, index: int, mutable_segment: int | None) -> memoryview:
        """From the start of the tensor to the end of its segment."""
        listed = self._constants if mutable_segment is None else self._mutable[mutable_segment]
        if listed is None or not (offsets := listed.array(1, "<u8")).size:
            return self._inline_constants[index].array(0).data
        return self._segments[listed.number(0, "I")][int(offsets[index]) :]


def read_values(tables: Sequence[Table], storage: Storage) -> list[Any]:
    """Each is a Tensor, Members, or a plain Python value."""
    return [_value(table.number(0, "B"), table, storage) for table in tables]


def _value(tag: int, entry: Table, storage: Storage) -> Any:
    if tag == _NULL:
        return None
    table = entry.required(1)
    if tag in _NUMBERS:
        return table.number(0, _NUMBERS[tag])
    if tag in (_INTS, _TENSORS, _OPTIONAL_TENSORS):
        return Members(table.numbers(0, "<i8" if tag == _INTS else "<i4"))
    if tag in (_DOUBLES, _BOOLS):
        return table.numbers(0, "<f8" if tag == _DOUBLES else "?")
    if tag == _STRING:
        return table.string(0)
    if tag == _TENSOR:
        return _tensor(table, storage)
    raise IndexError(f"a value is of the unknown kind {tag}")


def _tensor(table: Table, storage: Storage) -> Tensor:
    code, sizes, order = table.number(0, "b"), table.shape(2), table.numbers(3, "u1")
    if code not in DTYPES:
        raise UnsupportedError(f"The program has a tensor whose element type (code {code}) cannot be read.")
    if DTYPES[code] == "bfloat16":
        import ml_dtypes  # noqa: F401  It teaches NumPy the name.
    if sorted(order) != list(range(len(sizes))) or min(sizes, default=0) < 0:
        raise IndexError(f"a tensor has the shape {sizes}, in the order {order[:8]}")
    type = TensorType(tuple(sizes[axis] for axis in order), DTYPES[code])
    limits.TENSOR_BYTES.check(type.nbytes, f"A tensor of the program, {type.brief},")
    allocation, extra, index = table.table(6), table.table(9), table.number(5, "I")
    place = tuple(allocation.number(field, "I") for field in range(3)) if allocation else None
    name, stored = extra.string(1) if extra else "", None
    if extra and extra.number(2, "b") == _EXTERNAL:
        stored = Value(type, name, missing=f"the program keeps {name!r} in a separate .ptd file")
    elif index:
        content = storage.tensor(index, (extra.number(0, "Q") if extra else 0) if place else None)
        stored = Value(type, name, np.frombuffer(content, type.dtype, type.size).reshape(type.shape))
    elif not type.size:
        stored = Value(type, name, np.empty(type.shape, type.dtype))
    return Tensor(type, order, place, stored, bool(table.number(8, "b")))
