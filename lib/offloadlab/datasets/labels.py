"""Class labels from an array, a text or CSV file, or the names of folders."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from offloadlab.base.errors import InputError
from offloadlab.base.files import user_path
from offloadlab.base.words import listing
from offloadlab.datasets import stacked_arrays
from offloadlab.datasets.label_table import label_cells, normalised
from offloadlab.datasets.text_files import read_text
from offloadlab.ir import Array

# Three digits after the sign could be a thousand, as in 1.000, so that form is refused.
_WHOLE = re.compile(r"\+?(\d{1,9})([.,](0{0,2}|0{4,}))?")
_SCIENTIFIC = re.compile(r"\d(\.\d+)?[eE][+-]?0?[0-8]")


@dataclass(frozen=True)
class Labels:
    numbers: Array
    """For each sample, the position of its class in the model's output."""
    source: str
    classes: tuple[str, ...] = ()
    alphabetical: bool = False
    """Whether classes were numbered by the order of their names, which holds only if none is missing."""


def class_names(classes: Any) -> tuple[str, ...]:
    if isinstance(classes, str | os.PathLike):
        if not (text := read_text(user_path(classes)).strip()):
            raise InputError(f"{classes} is empty. It should name the model's classes, one on each line.")
        classes = text.split("\n")
    try:
        return tuple(str(name).strip() for name in (() if classes is None else classes))
    except TypeError:
        raise InputError(f"classes is a list of names or a file of them, not {classes!r}.") from None


def from_folders(files: Sequence[str], classes: tuple[str, ...]) -> Labels | None:
    """None unless every file is in a folder, and so has a class."""
    if not files or not all("/" in name for name in files):
        return None
    folders = [name.split("/")[0] for name in files]
    if classes or all(map(str.isdecimal, folders)):
        return _numbered([(name, f"Folder {name!r}") for name in folders], "folder names", classes)
    names = tuple(sorted(set(folders)))
    numbers = _numbered([(name, name) for name in folders], "", names).numbers
    return Labels(numbers, "folder names in alphabetical order", names, alphabetical=True)


def from_array(data: Any, source: str, classes: tuple[str, ...]) -> Labels:
    array = np.atleast_1d(stacked_arrays.as_array(data, "labels"))
    if array.size != max(array.shape):
        hot = array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all()
        if not hot:
            raise InputError(f"Labels must be one class per sample, or one-hot; not of shape {array.shape}.")
        array = array.argmax(1)
    array = array.ravel()
    if array.dtype.kind in "US":
        return _numbered([(str(x), f"Label {n}") for n, x in enumerate(array.astype(str))], source, classes)
    with np.errstate(invalid="ignore"):
        numbers = array.astype(np.int32)
    if (wrong := np.flatnonzero((numbers != array) | (numbers < 0))).size:
        raise InputError(f"Label {wrong[0]} is {array[wrong[0]]}, but classes are whole numbers from 0.")
    return Labels(numbers, source, classes)


def from_file(path: Path, files: Sequence[str], classes: tuple[str, ...]) -> Labels:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Leave labels out: samples in subfolders take those names.")
    if stacked_arrays.is_numpy_file(path):
        if path.suffix.lower() in (".xlsx", ".ods"):
            raise InputError(f"{path} is a spreadsheet. Save it as CSV.")
        found = stacked_arrays.in_file(path)
        if len(found) > 1 and "labels" not in found:
            raise InputError(f"{path} holds {listing(map(repr, found))}, and none is called 'labels'.")
        return from_array(found.get("labels", next(iter(found.values()))).whole(), path.name, classes)
    cells = label_cells(path, files, classes)
    return _numbered([(text, f"Line {line} of {path}") for text, line in cells], path.name, classes)


def _number(text: str) -> int | None:
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1])
    # What numpy.savetxt writes by default.
    return int(float(text)) if _SCIENTIFIC.fullmatch(text) and float(text).is_integer() else None


def _numbered(cells: Sequence[tuple[str, str]], source: str, classes: tuple[str, ...]) -> Labels:
    """From each label's text and the place where it stands."""
    positions: dict[str, list[int]] = {}
    for number, name in enumerate(classes):
        positions.setdefault(normalised(name), []).append(number)
    numbers = []
    for text, where in cells:
        alike = positions.get(normalised(text), [])
        named = [number for number in alike if classes[number] == text] or alike
        if len(named) > 1:
            raise InputError(f"{where}: {len(named)} classes are called {text!r}. Use the class's number.")
        found = named[0] if named else _number(text)
        if found is None:
            remedy = (
                f"nor one of the classes ({listing(classes, most=4)})."
                if classes
                else "counted from 0. For names, give classes=: the model's classes in order."
            )
            if where.startswith("Line 1 "):
                remedy += " If this is a header, give the labels' column the title 'label'."
            raise InputError(f"{where}: {text!r} is not a class number, {remedy}")
        numbers.append(found)
    return Labels(np.array(numbers, np.int32), source, classes)
