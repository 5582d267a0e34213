"""Arrays whose first axis counts samples. Those in files are read one sample at a time."""

import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from offloadlab.base import limits
from offloadlab.base.errors import InputError
from offloadlab.base.files import why_unreadable
from offloadlab.ir import Array

Key = str | int
"""An input's name, or its position where the data has no names."""
Opener = Callable[[], AbstractContextManager[IO[bytes]]]

_FEW_BITS = ("int2", "uint2", "int4", "uint4")
_DAMAGE = (ValueError, EOFError, SyntaxError, TokenError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Stack:
    shape: tuple[int, ...]
    whole: Callable[[], Array]
    rows: Callable[[], Iterator[Array]]


def as_array(data: Any, what: str) -> Array:
    try:
        array = np.asarray(data)
    except (ValueError, TypeError):
        raise InputError(f"{what} is not a rectangular array of numbers.") from None
    if array.dtype.kind not in "biufUS" and array.dtype.name not in _FEW_BITS:
        raise InputError(f"{what} must be an array of numbers, not {type(data).__name__} of {array.dtype}.")
    return array


def in_memory(data: Any, what: str) -> Stack:
    array = as_array(data, what)
    return Stack(array.shape, lambda: array, lambda: map(np.asarray, array))


def is_numpy_file(path: Path) -> bool:
    return _start(path).startswith((npy.MAGIC_PREFIX, b"PK\3\4"))


def in_file(path: Path) -> dict[Key, Stack]:
    """The one array of an .npy, or those of an .npz. The content decides which it is."""
    start = _start(path)
    if start.startswith(npy.MAGIC_PREFIX):
        return {0: _stored(lambda: path.open("rb"), path.stat().st_size, str(path))}
    if not start.startswith(b"PK"):
        raise InputError(f"{path} {_what_it_is(start)}")
    with reading(str(path)), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    if not members or not all(member.filename.endswith(".npy") for member in members):
        raise InputError(
            f"{path} is a zip archive, but not one of NumPy arrays. "
            "Unpack it and pass the folder, or save the data with numpy.savez."
        )
    stacks: dict[Key, Stack] = {}
    for member in members:
        name = member.filename.removesuffix(".npy")
        # numpy.savez calls the arrays that it is given by position arr_0, arr_1 and so on.
        key = int(name[4:]) if name.startswith("arr_") and name[4:].isdecimal() else name
        stacks[key] = _stored(partial(_member, path, member), member.file_size, f"{name!r} in {path}")
    return stacks


def _start(path: Path) -> bytes:
    with reading(str(path)), path.open("rb") as file:
        return file.read(64)


def _what_it_is(start: bytes) -> str:
    if not start:
        return "is empty. Save or copy it again."
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the data. Run `git lfs pull`."
    if start.startswith(b"\x80") and start[1:2] in b"\x02\x03\x04\x05":
        return "looks like a pickle, which is never loaded. Save the arrays with numpy.save or numpy.savez."
    return (
        "is not a NumPy file (.npy or .npz), an image or a folder of those. If it holds raw bytes, end its "
        "name in .bin. Read text with numpy.loadtxt, then write it with numpy.save."
    )


@contextmanager
def reading(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {what}: {why_unreadable(error)}.") from error
    except _DAMAGE as error:
        raise InputError(f"{what} is damaged or cut short ({error}). Save or copy it again.") from error


@contextmanager
def _member(path: Path, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        yield file


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    major, _ = npy.read_magic(file)
    return npy.read_array_header_1_0(file) if major == 1 else npy.read_array_header_2_0(file)


def _stored(opener: Opener, size: int, what: str) -> Stack:
    with reading(what), opener() as file:
        header = shape, column_major, dtype = _header(file)
        if dtype.hasobject:
            raise InputError(
                f"{what} holds Python objects, which are never unpickled. Save plain arrays of numbers."
            )
        if dtype.kind not in "biufUS":
            raise InputError(f"{what} holds {dtype}, not real numbers.")
        if min(shape, default=0) < 0 or size - file.tell() < math.prod(shape) * dtype.itemsize:
            raise EOFError(f"it is too small for shape {shape}")

    def pieces(times: int, piece: tuple[int, ...]) -> Iterator[Array]:
        wanted = math.prod(piece) * dtype.itemsize
        limits.TENSOR_BYTES.check(wanted, f"One sample of {what}")
        # Plain reads and no memory map, whose pages would count as the process's memory once touched.
        with reading(what), opener() as file:
            if _header(file) != header:
                raise InputError(f"{what} has changed since the dataset was made. Make the dataset again.")
            for _ in range(times):
                flat = np.frombuffer(file.read(wanted), dtype).astype(dtype.newbyteorder("="))
                yield flat.reshape(piece, order="F" if column_major else "C")

    def whole() -> Array:
        (array,) = pieces(1, shape)
        return array

    def rows() -> Iterator[Array]:
        # Column-major order scatters each sample over the whole file.
        return map(np.asarray, whole()) if column_major else pieces(shape[0], shape[1:])

    return Stack(shape, whole, rows)
