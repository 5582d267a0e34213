"""Where samples come from: stacked arrays, a list of samples, or files with one sample each."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from offloadlab.base.errors import InputError
from offloadlab.base.files import user_path
from offloadlab.base.words import count, listing
from offloadlab.datasets import board_log, images, raw, stacked_arrays
from offloadlab.datasets.stacked_arrays import Key, Stack
from offloadlab.ir import Array, Value

Record = Mapping[Key, Array]

_ARRAY_SUFFIXES = (".npy", ".npz")
_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")


@dataclass(frozen=True)
class Source:
    description: str
    """Names a file or folder, but never the folder that it is in."""
    size: int
    records: Callable[[], Iterator[Record]] | None = None
    """None for images and untyped data, which cannot be read before the model's tensors are known."""
    stacked: Mapping[Key, Stack] = field(default_factory=dict)
    folder: Path = Path()
    files: tuple[str, ...] = ()
    """Relative to the folder, one for each sample."""
    notes: tuple[str, ...] = ()
    typed: Callable[[Sequence[Value], str], "Source"] | None = None
    """For data that has no type or shape of its own: reads it as those tensors, "input" or "output".

    Until then, `size` and `files` only count and list its files.
    """
    is_arranged: bool = False
    """Whether its arrays are known to have the model's own layout, having been made for that model."""

    @property
    def holds_images(self) -> bool:
        return self.records is None and self.typed is None


def source_of(data: Any) -> Source:
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        return _at(user_path(data))
    if isinstance(data, Mapping) or hasattr(data, "__array__"):
        named = data if isinstance(data, Mapping) else {0: data}
        found = {key: stacked_arrays.in_memory(array, _called(key)) for key, array in named.items()}
        return stacked_source("arrays given by the caller", found)
    if isinstance(data, Iterable) and not isinstance(data, bytes):
        samples = list(data)
        return Source("arrays given by the caller", len(samples), lambda: map(_record, samples))
    raise InputError(
        "A dataset is a path, a stacked array, a dict of those by input name, or a list of samples; "
        f"not {type(data).__name__}."
    )


def _called(key: Key) -> str:
    return repr(key) if isinstance(key, str) else "The data"


def _record(sample: Any) -> Record:
    if isinstance(sample, list | tuple) and sample and all(getattr(item, "ndim", 0) for item in sample):
        sample = dict(enumerate(sample))
    named = sample if isinstance(sample, Mapping) else {0: sample}
    return {key: stacked_arrays.as_array(array, "A sample") for key, array in named.items()}


def stacked_source(description: str, found: Mapping[Key, Stack]) -> Source:
    def records() -> Iterator[Record]:
        if len({stack.shape[:1] for stack in found.values()}) > 1:
            lengths = listing(f"{key!r} has shape {stack.shape}" for key, stack in found.items())
            raise InputError(f"The first axis counts samples and must be the same for all, but {lengths}.")
        for rows in zip(*(stack.rows() for stack in found.values()), strict=True):
            yield dict(zip(found, rows, strict=True))

    size = next((stack.shape[0] for stack in found.values() if stack.shape), int(bool(found)))
    return Source(description, size, records, found)


def _at(path: Path) -> Source:
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on names that are too long)
        return _in_folder(path)
    if images.has_image_suffix(path.name) and not stacked_arrays.is_numpy_file(path):
        return Source(path.name, 1, folder=path.parent, files=(path.name,))
    if raw.has_raw_suffix(path.name) and not stacked_arrays.is_numpy_file(path):
        return _raw_source(Source(path.name, 1, folder=path.parent, files=(path.name,)))
    if not stacked_arrays.is_numpy_file(path) and path.is_file() and (log := board_log.read(path)):
        return _log_source(path, log)
    return stacked_source(path.name, stacked_arrays.in_file(path))


def _log_source(path: Path, log: Mapping[tuple[int, int], board_log.Pieces]) -> Source:
    listed = Source(path.name, 1, folder=path.parent, files=(path.name,))

    def typed(values: Sequence[Value], role: str) -> Source:
        if role != "output":
            raise InputError(f"{path} holds the outputs that a self-test has printed, and no {role}s.")
        samples: list[Record] = [dict(enumerate(arrays)) for arrays in board_log.samples(path, log, values)]
        return replace(listed, size=len(samples), records=lambda: iter(samples), files=())

    return replace(listed, typed=typed)


def _raw_source(listed: Source) -> Source:
    def typed(values: Sequence[Value], role: str) -> Source:
        streams = raw.streams(listed.folder, listed.files, values, role)

        def records() -> Iterator[Record]:
            for parts in zip(*(stream.samples() for stream in streams), strict=True):
                yield dict(enumerate(array for part in parts for array in part))

        size, types = streams[0].size, listing((value.type.brief for value in values), most=4)
        files = listed.files if len(streams) == 1 and len(listed.files) == size else ()
        description = f"{listed.description}, read as {types}"
        return replace(listed, description=description, size=size, records=records, files=files)

    return replace(listed, typed=typed)


def _in_folder(folder: Path) -> Source:
    names = sorted(_files_below(folder), key=_natural_order)
    arrays = tuple(name for name in names if name.lower().endswith(_ARRAY_SUFFIXES))
    pictures = tuple(filter(images.has_image_suffix, names))
    if arrays and pictures:
        raise InputError(
            f"{folder} holds both arrays ({arrays[0]}) and images ({pictures[0]}). Keep one kind in a folder."
        )
    files = arrays or pictures or tuple(filter(raw.has_raw_suffix, names))
    if not files:
        found = f"only {listing(names, most=3)}" if names else "nothing"
        raise InputError(f"{folder} holds no .npy, .npz or .bin file and no image: it has {found}.")
    # Text files beside the samples are labels or licences. Anything else may be a sample that we missed.
    taken = set(files)
    others = [n for n in names if n not in taken and Path(n).suffix.lower() not in (".txt", ".csv", ".md")]
    note = f"Left out {count(len(others), 'file')} of another kind: {listing(others, most=3)}."

    def records() -> Iterator[Record]:
        for name in files:
            yield {key: stack.whole() for key, stack in stacked_arrays.in_file(folder / name).items()}

    description = (
        f"{'arrays' if arrays else 'images' if pictures else 'raw files'} in {folder.resolve().name}"
    )
    notes = (note,) if others else ()
    source = Source(description, len(files), records if arrays else None, {}, folder, files, notes)
    return source if arrays or pictures else _raw_source(source)


def _files_below(folder: Path) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

    def visible(names: Sequence[str]) -> list[str]:
        return [name for name in names if not name.startswith(".") and name.lower() not in _CLUTTER]

    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent).resolve()
        folders[:] = [name for name in visible(folders) if not here.is_relative_to((here / name).resolve())]
        yield from ((Path(parent) / name).relative_to(folder).as_posix() for name in visible(files))


def _natural_order(name: str) -> tuple[list[list[str | int]], str]:
    """2.png comes before 10.png."""

    def pieces(part: str) -> list[str | int]:
        return [int(text) if place % 2 else text for place, text in enumerate(re.split(r"(\d+)", part))]

    return [pieces(part) for part in name.casefold().split("/")], name
