"""Finds each sample's label in a text or CSV file. docs/data.md lists the layouts; any other is an error."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from offloadlab.base.errors import InputError
from offloadlab.base.words import listing
from offloadlab.datasets.text_files import Row, read_rows

# Titles are matched in lower case, without spaces or punctuation. The first pattern that is found wins.
_LABEL_TITLES = ("label", r"(true|gt)?(labels?|class(es)?|target|category|groundtruth)(id|index|idx|name)?|y")
_SAMPLE_TITLES = ("file", r"(file|image|img)(name|path)?|path", r"(sample|image)?(id|index)")


def normalised(name: str) -> str:
    """Case-folded and in one Unicode normal form: macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFKC", name).casefold()


def label_cells(path: Path, files: Sequence[str], classes: Collection[str]) -> list[tuple[str, int]]:
    """Each sample's label as it is written, and its line. `files` are the samples', if they have any."""
    rows = read_rows(path)
    if len(rows) == 1 and all(map(str.isdecimal, rows[0].cells)):
        return [(cell, rows[0].line) for cell in rows[0].cells]
    header = next((row for row in rows[:10] if set(row.cells).isdisjoint(classes) and _titled(row)), None)
    first = header or (rows[0] if rows else Row(1, ("",)))
    if header:
        rows = rows[rows.index(header) + 1 :]
    elif len(first.cells) == 1:
        header = Row(0, ("label",))
    elif len(first.cells) == 2 and re.fullmatch(r".+\.[A-Za-z]{3,4}", first.cells[0]):
        header = Row(0, ("file", "label"))
    # With a title too few, as R writes its tables, every title would stand over the wrong column.
    if not header or len(_titled(header)) > 1 or not header.cells[-1]:
        raise InputError(
            f"Cannot tell which column of {path} holds the labels: line {first.line} is "
            f"{listing(map(repr, first.cells), most=6)}. In a header with a title for each column, call that "
            "one 'label', and one that names the samples 'file' or 'id'."
        )
    if not rows:
        raise InputError(f"{path} holds no labels.")
    (column,) = _titled(header)
    return [(row.cells[column], row.line) for row in _in_sample_order(header, rows, column, files, path)]


def _titled(header: Row, patterns: Sequence[str] = _LABEL_TITLES) -> list[int]:
    titles = [re.sub(r"[\W_]", "", cell).lower() for cell in header.cells]
    found = ([place for place, title in enumerate(titles) if re.fullmatch(p, title)] for p in patterns)
    return next(filter(None, found), [])


def _in_sample_order(
    header: Row, rows: list[Row], column: int, files: Sequence[str], path: Path
) -> list[Row]:
    keys = _titled(header, _SAMPLE_TITLES)
    if not keys:
        for place in sorted(set(range(len(header.cells))) - {column}):
            if _ordered_by(place, rows, _rows_by_file(place, rows, files)) not in (None, rows):
                raise InputError(
                    f"Column {place + 1} of {path} seems to name the samples, in another order. "
                    "If so, give it the title 'file' or 'id'. If not, leave it out (in pandas, index=False)."
                )
        return rows
    rows_of = _rows_by_file(keys[0], rows, files)
    for name, found in rows_of.items():
        if other := [row for row in found if row.cells[column] != found[0].cells[column]]:
            raise InputError(f"Lines {found[0].line} and {other[0].line} of {path} give {name} two labels.")
    ordered = _ordered_by(keys[0], rows, rows_of)
    if files and not ordered:
        missing = listing((name for name, found in rows_of.items() if not found), most=3)
        raise InputError(
            f"{path} has no label for {missing}. It names files such as {rows[0].cells[keys[0]]!r}."
        )
    return ordered or rows


def _ordered_by(place: int, rows: list[Row], rows_of: dict[str, list[Row]]) -> list[Row] | None:
    """None unless that column names every file, or numbers the samples from 0 or from 1."""
    if rows_of and all(rows_of.values()):
        return [found[0] for found in rows_of.values()]
    cells = {row.cells[place] for row in rows}
    if any(cells == set(map(str, range(start, start + len(rows)))) for start in (0, 1)):
        return sorted(rows, key=lambda row: int(row.cells[place]))
    return None


def _rows_by_file(place: int, rows: list[Row], files: Sequence[str]) -> dict[str, list[Row]]:
    """A row may name a file with or without its ending, in any spelling that no other file shares."""
    spellings = {name: {*_spellings(name), *_spellings(name.rpartition(".")[0])} for name in files}
    owners = Counter(spelling for found in spellings.values() for spelling in found)
    rows_of: dict[str, list[Row]] = {name: [] for name in files}
    by_spelling = {s: rows_of[name] for name, found in spellings.items() for s in found if owners[s] == 1}
    for row in rows:
        next((by_spelling[s] for s in _spellings(row.cells[place]) if s in by_spelling), []).append(row)
    return rows_of


def _spellings(name: str) -> list[str]:
    """The path, and then with fewer and fewer of its folders. A number loses its leading zeros."""
    parts = normalised(name).replace("\\", "/").split("/")
    paths = ("/".join(parts[start:]) for start in range(len(parts)))
    return [path.lstrip("0") or "0" if path.isdecimal() else path for path in paths]
