"""Text and CSV files as people and spreadsheets save them."""

import codecs
import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from offloadlab.base.errors import InputError

_DELIMITERS = "\t;,|"


@dataclass(frozen=True)
class Row:
    line: int
    cells: tuple[str, ...]


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as CSV or plain text, in UTF-8.")
    return re.sub(r"\r+\n?", "\n", text.rstrip("\x1a"))


def read_rows(path: Path) -> list[Row]:
    """The rows that hold something, with cells trimmed and empty columns left out."""
    text = read_text(path)
    delimiter = _delimiter([line for line in text.split("\n") if line.strip()])
    if delimiter == " ":
        text, delimiter = "\n".join(map(_with_tabs, text.split("\n"))), "\t"
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, tuple(cell.strip() for cell in cells)) for cells in reader]
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} of {path} is not CSV: {error}.") from error
    rows = [row for row in rows if any(row.cells) and not row.cells[0].startswith(("# ", "sep="))]
    used = sorted({place for row in rows for place, cell in enumerate(row.cells) if cell})
    return [Row(r.line, tuple(r.cells[p] if p < len(r.cells) else "" for p in used)) for r in rows]


def _with_tabs(line: str) -> str:
    """A file's name may hold spaces, so only numbers are split everywhere."""
    if line.startswith("# "):
        return line
    return "\t".join(line.split() if re.fullmatch(r"[\d\s.eE+-]*", line) else line.strip().rsplit(None, 1))


def _delimiter(lines: list[str]) -> str:
    """The first that most lines have outside quotes. A comma comes late, as it may be a decimal sign."""
    bare = [re.sub(r'"[^"]*"', "x", line).strip(" ") for line in lines]
    seen = Counter(sign for line in bare for sign in _DELIMITERS if sign in line)
    # Spaces split only before a number, so that a class called "hot dog" stays whole.
    seen[" "] = sum(bool(re.search(r"\S +[\d.e+-]*\d\s*$", line)) for line in bare)
    return next((sign for sign in _DELIMITERS + " " if 2 * seen[sign] > len(lines)), "\t")
