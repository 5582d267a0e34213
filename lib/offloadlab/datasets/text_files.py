"""Text and CSV files as people and spreadsheets save them."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from offloadlab.base.errors import InputError
from offloadlab.base.files import why_unreadable


@dataclass(frozen=True)
class Row:
    line: int
    cells: tuple[str, ...]


def read_text(path: Path) -> str:
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {why_unreadable(error)}.") from error
    except UnicodeDecodeError:
        text = None
    # UTF-16 without a byte order mark decodes, with a null beside each letter.
    if text is None or "\0" in text:
        raise InputError(f'{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, "CSV UTF-8").')
    return text


def read_rows(path: Path) -> list[Row]:
    """The rows that hold something, with cells trimmed and empty columns left out."""
    lines = ["" if line.startswith(("# ", "sep=")) else line for line in read_text(path).split("\n")]
    delimiter = _delimiter([line for line in lines if line.strip()])
    if delimiter == " ":
        # A file's name may hold spaces, so only the last one parts the columns, unless all are numbers.
        cells = (
            line.split() if re.fullmatch(r"[\d\s.e+-]*", line) else line.rsplit(None, 1) for line in lines
        )
        lines, delimiter = list(map("\t".join, cells)), "\t"
    reader = csv.reader(io.StringIO("\n".join(lines)), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, tuple(cell.strip() for cell in cells)) for cells in reader]
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} of {path} is not CSV: {error}.") from error
    used = sorted({place for row in rows for place, cell in enumerate(row.cells) if cell})
    rows = [row for row in rows if any(row.cells)]
    return [Row(r.line, tuple(r.cells[p] if p < len(r.cells) else "" for p in used)) for r in rows]


def _delimiter(lines: list[str]) -> str:
    """The first that most lines have outside quotes. A comma comes late, as it may be a decimal sign."""
    bare = [re.sub(r'"[^"]*"', "x", line) for line in lines]
    # A space counts only before a number, so that a class called "hot dog" stays whole.
    patterns = {"\t": "\t", ";": ";", "|": r"\|", ",": ",", " ": r"\S +[\d.e+-]*\d\s*$"}
    for delimiter, pattern in patterns.items():
        if 2 * sum(bool(re.search(pattern, line)) for line in bare) > len(bare):
            return delimiter
    return "\t"
