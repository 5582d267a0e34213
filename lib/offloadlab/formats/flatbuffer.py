"""Reads a flatbuffer by the numbers of its fields, for formats whose generated code we cannot depend on."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.base.limits import Limit
from offloadlab.ir import Array
from offloadlab.ops.registry import NONSENSE

_MOST_SHARING = 4
"""Tables may share what they point at, but not so much that reading all takes this many times the file."""
_TABLE_BYTES = 8
"""The least that a table takes, with the offset that leads to it."""
_MOST_AXES = 32


class Buffer:
    """A file's bytes. Reading is counted, so that offsets which lead round in circles cannot take long."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._bytes_left = _MOST_SHARING * len(data)

    @property
    def root(self) -> "Table":
        return Table(self, self.number("I", 0))

    def number(self, code: str, position: int) -> Any:
        if position < 0:
            raise IndexError("an offset points before the start")
        return struct.unpack_from(f"<{code}", self.data, position)[0]

    def part(self, start: int, size: int) -> memoryview:
        if start + size > len(self.data):
            raise IndexError("data lies beyond the end")
        return memoryview(self.data)[start : start + size]

    def spend(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise IndexError("it lists more than it has room for")


class Table:
    """Fields are numbered as the schema lists them. A union takes two numbers, and its tag comes first."""

    __slots__ = ("_buffer", "_layout", "_layout_size", "_start")

    def __init__(self, buffer: Buffer, start: int) -> None:
        self._buffer, self._start = buffer, start
        self._layout = start - buffer.number("i", start)
        self._layout_size = buffer.number("H", self._layout)

    def _position(self, field: int) -> int | None:
        entry = 4 + 2 * field
        offset = self._buffer.number("H", self._layout + entry) if entry < self._layout_size else 0
        return self._start + offset if offset else None

    def _follow(self, position: int) -> int:
        return int(position + self._buffer.number("I", position))

    def _items(self, position: int | None, size: int) -> tuple[int, int]:
        """Where the items of a vector start, and how many there are."""
        if position is None:
            return 0, 0
        start = self._follow(position)
        length = self._buffer.number("I", start)
        self._buffer.part(start + 4, length * size)
        return start + 4, length

    def _string(self, position: int | None) -> str:
        start, length = self._items(position, 1)
        self._buffer.spend(length // 16)
        return str(self._buffer.part(start, length), "utf-8", "replace")

    def _entries(self, field: int) -> range:
        start, length = self._items(self._position(field), 4)
        self._buffer.spend(length * _TABLE_BYTES)
        return range(start, start + 4 * length, 4)

    def number(self, field: int, code: str, default: Any = 0) -> Any:
        """`code` is that of the `struct` module."""
        position = self._position(field)
        return default if position is None else self._buffer.number(code, position)

    def string(self, field: int) -> str:
        return self._string(self._position(field))

    def strings(self, field: int) -> tuple[str, ...]:
        return tuple(map(self._string, self._entries(field)))

    def array(self, field: int, dtype: str = "u1") -> Array:
        """A view of the file."""
        start, length = self._items(self._position(field), np.dtype(dtype).itemsize)
        return np.frombuffer(self._buffer.data, dtype, length, start)

    def numbers(self, field: int, dtype: str = "<i4") -> tuple[Any, ...]:
        array = self.array(field, dtype)
        self._buffer.spend(array.nbytes)
        return tuple(array.tolist())

    def shape(self, field: int) -> tuple[int, ...]:
        if len(sizes := self.numbers(field)) > _MOST_AXES:
            raise IndexError(f"a tensor has {len(sizes):,} axes")
        return sizes

    def table(self, field: int) -> "Table | None":
        position = self._position(field)
        return None if position is None else Table(self._buffer, self._follow(position))

    def required(self, field: int) -> "Table":
        if (table := self.table(field)) is None:
            raise IndexError("a table is missing")
        return table

    def tables(self, field: int, limit: Limit | None = None, subject: str = "") -> list["Table"]:
        """Their number is held to the limit before any is read."""
        if limit:
            limit.check(self._items(self._position(field), 4)[1], subject)
        return [Table(self._buffer, self._follow(entry)) for entry in self._entries(field)]


@contextmanager
def reading(title: str, kind: str) -> Iterator[None]:
    """Turns what a damaged file makes Python raise into one error."""
    try:
        yield
    except (struct.error, LookupError, AttributeError, *NONSENSE) as error:
        is_ours = type(error) is IndexError and "out of" not in str(error)
        cause = str(error) if is_ours else "its offsets, sizes or numbers lead nowhere"
        raise ModelError(
            f"{title} is a damaged {kind}, or is cut short: {cause}. Download or export it again."
        ) from None
