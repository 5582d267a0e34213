"""Class labels from an array, a text or CSV file, or the names of folders."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from offloadlab.base.errors import InputError
from offloadlab.base.files import user_path
from offloadlab.base.words import listing
from offloadlab.datasets import stacked_arrays
from offloadlab.datasets.text_files import Row, read_rows, read_text
from offloadlab.ir import Array

_LABEL_TITLE = re.compile(r"(true|gt)?(labels?|class(es)?|target|category|y|groundtruth)(id|index|idx|name)?")
_FILE_TITLE = re.compile(r"(file|image|img)?(name|path)|file|image|img")
_INDEX_TITLE = re.compile(r"|index|idx|id|row|sample(id|index)?")
# Three digits after the sign could be a thousand, as in 1.000, so that form is refused.
_WHOLE = re.compile(r"\+?(\d{1,9})([.,](0{0,2}|0{4,}))?")
_SCIENTIFIC = re.compile(r"\d(\.\d+)?[eE][+-]?0?[0-8]")
_NUMERIC = re.compile(r"[+-]?\d[\d.,eE+-]*")
_TITLE_ROWS = 10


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
    rows = read_rows(path)
    if len(rows) == 1 and all(map(_is_number, rows[0].cells)):
        rows = [Row(rows[0].line, (cell,)) for cell in rows[0].cells]
    titles, rows = _split_header(rows, classes)
    if not rows:
        raise InputError(f"{path} holds no labels.")
    key = _file_column(titles, rows, files, path)
    index = None if key is not None else _index_column(titles, rows)
    column = _label_column(titles, rows, {key, index}, path)
    if key is not None:
        rows = _in_order_of(files, rows, key, column, path)
    elif index is not None:
        rows = sorted(rows, key=lambda row: int(row.cells[index]))
    return _numbered([(row.cells[column], f"Line {row.line} of {path}") for row in rows], path.name, classes)


def _number(text: str) -> int | None:
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1])
    # What numpy.savetxt writes by default.
    return int(float(text)) if _SCIENTIFIC.fullmatch(text) and float(text).is_integer() else None


def _is_number(text: str) -> bool:
    return _number(text) is not None


def _split_header(rows: list[Row], classes: tuple[str, ...]) -> tuple[list[str], list[Row]]:
    """The columns' titles, which are empty if there is no header, and the rows below them."""
    above: list[list[str]] = []
    known = set(map(_normalised, classes))
    for row in rows[:_TITLE_ROWS]:
        titles = [re.sub(r"[\W_]", "", cell).lower() for cell in row.cells]
        is_data = any(_NUMERIC.fullmatch(cell) or _normalised(cell) in known for cell in row.cells)
        # The second is how pandas writes a column that has no name.
        if (any(map(_LABEL_TITLE.fullmatch, titles)) and not is_data) or row.cells == ("", "0"):
            return titles, rows[len(above) + 1 :]
        if is_data:
            return (above[-1] if above else []), rows[len(above) :]
        above.append(titles)
    return [], rows


def _column(rows: Sequence[Row], place: int) -> list[str]:
    return [row.cells[place] for row in rows]


def _normalised(name: str) -> str:
    """Case-folded and in one Unicode normal form: macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFKC", name).casefold()


def _name_variants(name: str) -> list[str]:
    """The ways in which a row may name a file, the most exact first."""
    path = _normalised(name).replace("\\", "/")
    parts = path.split("/")
    return [*("/".join(parts[start:]) for start in range(len(parts))), path.rpartition(".")[0]]


def _file_column(titles: list[str], rows: list[Row], files: Sequence[str], path: Path) -> int | None:
    if not files or len(rows[0].cells) < 2:
        return None
    known = {variant for name in files for variant in _name_variants(name)} - {""}
    hits = {
        place: len({cell for cell in _column(rows, place) if not known.isdisjoint(_name_variants(cell))})
        for place in range(len(rows[0].cells))
        if not (titles and _LABEL_TITLE.fullmatch(titles[place]))
    }
    best = max(hits, key=hits.__getitem__, default=None)
    if best is not None and hits[best]:
        return best
    for place, cell in enumerate(rows[0].cells):
        if (titles and _FILE_TITLE.fullmatch(titles[place])) or re.search(r"\.[A-Za-z]{3,4}$", cell):
            raise InputError(
                f"{path} names files such as {cell!r}, but the samples are such as {files[0]!r}."
            )
    return None


def _index_column(titles: list[str], rows: list[Row]) -> int | None:
    """A first column that numbers the samples, from 0 or from 1."""
    first = _column(rows, 0)
    if len(rows[0].cells) < 2 or not all(map(str.isdecimal, first)):
        return None
    numbers = [int(cell) for cell in first]
    if titles and not _INDEX_TITLE.fullmatch(titles[0]):
        return None
    # Without a title, shuffled numbers could as well be the labels.
    numbers = sorted(numbers) if titles else numbers
    return 0 if numbers in (list(range(len(rows))), list(range(1, len(rows) + 1))) else None


def _label_column(titles: list[str], rows: list[Row], taken: set[int | None], path: Path) -> int:
    free = [place for place in range(len(rows[0].cells)) if place not in taken]
    places = [place for place in free if titles and _LABEL_TITLE.fullmatch(titles[place])] or free
    numeric = [place for place in places if _is_number(rows[0].cells[place])]
    if len(places) != 1 and len(numeric) != 1:
        raise InputError(
            f"Cannot tell which column of {path} holds the labels: line {rows[0].line} is "
            f"{listing(map(repr, rows[0].cells), most=6)}. Give that column, and no other, the title 'label'."
        )
    return (numeric or places)[0]


def _in_order_of(files: Sequence[str], rows: list[Row], key: int, column: int, path: Path) -> list[Row]:
    owners = Counter(variant for name in files for variant in set(_name_variants(name)))
    sample_of = {s: name for name in files for s in _name_variants(name) if s and owners[s] == 1}
    row_of: dict[str, Row] = {}
    for row in rows:
        # Another ending is another file, so the row's own name is not tried without its ending.
        variants = _name_variants(row.cells[key])[:-1]
        name = next((sample_of[variant] for variant in variants if variant in sample_of), None)
        if name is not None and row_of.setdefault(name, row).cells[column] != row.cells[column]:
            raise InputError(f"Lines {row_of[name].line} and {row.line} of {path} give {name} two labels.")
    if missing := [name for name in files if name not in row_of]:
        raise InputError(f"{path} has no label for {listing(missing, most=3)}.")
    return [row_of[name] for name in files]


def _numbered(cells: Sequence[tuple[str, str]], source: str, classes: tuple[str, ...]) -> Labels:
    """From each label's text and the place where it stands."""
    positions: dict[str, list[int]] = {}
    for number, name in enumerate(classes):
        positions.setdefault(_normalised(name), []).append(number)
    numbers = []
    for text, where in cells:
        alike = positions.get(_normalised(text), [])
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
            raise InputError(f"{where}: {text!r} is not a class number, {remedy}")
        numbers.append(found)
    return Labels(np.array(numbers, np.int32), source, classes)
