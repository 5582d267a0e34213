"""Raw bytes, as a board dumps them. Only the model's tensors say how to read them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from offloadlab.base.errors import InputError
from offloadlab.base.words import count, listing
from offloadlab.datasets import stacked_arrays
from offloadlab.ir import Array, Value

SUFFIXES = (".bin", ".raw")


def has_raw_suffix(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


@dataclass(frozen=True)
class Stream:
    """Files in which some tensors follow one another, sample after sample, with nothing between."""

    paths: Sequence[Path]
    values: Sequence[Value]

    @property
    def sample_bytes(self) -> int:
        return sum(value.type.nbytes for value in self.values)

    @property
    def size(self) -> int:
        """The number of samples. A lone file may hold many; of several files, each holds one."""
        if len(self.paths) > 1:
            return len(self.paths)
        return _file_size(self.paths[0]) // self.sample_bytes

    def misfit(self) -> str | None:
        """Why the files cannot hold these tensors, if their sizes show that."""
        sample = " + ".join(value.type.brief for value in self.values)
        if not self.sample_bytes or any(value.dtype == "object" for value in self.values):
            return f"Raw bytes cannot hold {sample}."
        for path in self.paths:
            found = _file_size(path)
            if not found or found != self.sample_bytes * (self.size if len(self.paths) == 1 else 1):
                wanted = "a whole number of samples" if len(self.paths) == 1 else "one sample"
                return (
                    f"{path} has {count(found, 'byte')}, which is not {wanted} of {self.sample_bytes:,} "
                    f"({sample}). Raw files hold the tensor's own type, with no header or padding."
                )
        return None

    def samples(self) -> Iterator[list[Array]]:
        for path in self.paths:
            with stacked_arrays.reading(str(path)), path.open("rb") as file:
                for _ in range(self.size // len(self.paths)):
                    yield [array_of(file.read(value.type.nbytes), value) for value in self.values]


def array_of(data: bytes, value: Value) -> Array:
    little_endian = np.dtype(value.dtype).newbyteorder("<")
    return np.frombuffer(data, little_endian).astype(value.dtype).reshape(value.shape)


def _file_size(path: Path) -> int:
    with stacked_arrays.reading(str(path)):
        return path.stat().st_size


def streams(folder: Path, files: Sequence[str], values: Sequence[Value], role: str) -> list[Stream]:
    """One stream of all the tensors or, if the files are named after them, one for each."""
    together = [Stream([folder / name for name in files], values)]
    groups = _files_by_tensor(files, values, role) if len(values) > 1 else None
    if groups is None:
        if misfit := together[0].misfit():
            apart = f" For files of one {role} each, call them {role}_0.bin, {role}_1.bin and so on."
            raise InputError(misfit + apart * (len(values) > 1))
        return together
    each = [Stream([folder / name for name in group], [v]) for group, v in zip(groups, values, strict=True)]
    misfit = next(filter(None, (stream.misfit() for stream in each)), None)
    if not misfit and len({stream.size for stream in each}) > 1:
        sizes = listing(f"{stream.size:,} of {stream.values[0].name!r}" for stream in each)
        misfit = f"Each {role} needs as many samples as the others, but {folder} holds {sizes}."
    if together[0].misfit():
        if misfit:
            raise InputError(misfit)
        return each
    if not misfit:
        raise InputError(
            f"{folder / files[0]} could be one sample of every {role}, or several samples of one. Call the "
            f"files sample_0.bin and so on in the first case, and in the second split them into samples."
        )
    return together


def _files_by_tensor(files: Sequence[str], values: Sequence[Value], role: str) -> list[list[str]] | None:
    """Each tensor's files, if every path holds a tensor's name or else its position, as in "output_1"."""
    names = [re.escape(_words(value.name)) for value in values]
    positions = [f"{role.removesuffix('put')}(put)? ?0*{place}" for place in range(len(values))]
    for patterns in (names, positions):
        groups: list[list[str]] = [[] for _ in values]
        for name in files:
            path = _words(name.rpartition(".")[0])
            # "Identity_1" holds both "Identity" and itself.
            found = {
                place: re.search(rf"\b{pattern}\b", path) for place, pattern in enumerate(patterns) if pattern
            }
            lengths = {place: len(match[0]) for place, match in found.items() if match}
            if lengths:
                groups[max(lengths, key=lengths.__getitem__)].append(name)
        if all(groups) and sum(map(len, groups)) == len(files):
            return groups
    return None


def _words(name: str) -> str:
    """Tools replace the slashes and colons of a tensor's name in ways of their own."""
    return re.sub(r"[\W_]+", " ", name).strip().lower()
