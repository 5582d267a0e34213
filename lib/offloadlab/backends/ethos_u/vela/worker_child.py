"""Arm's Vela compiler, driven as its own command line would, and its weight decoder."""

from __future__ import annotations

import csv
import io
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from ethosu import mlw_codec

_TABLE = re.compile(r'<table name="(\w+)">\n<!\[CDATA\[\n(.*?)\]\]>\n</table>', re.DOTALL)


def version() -> str:
    return metadata.version("ethos-u-vela")


def default_config() -> str:
    from ethosu.vela.architecture_features import CONFIG_FILES_PATH

    return Path(CONFIG_FILES_PATH, "Arm", "vela.ini").read_text(encoding="utf-8")


def decompress(stream: bytes) -> np.ndarray:
    return np.fromiter(mlw_codec.decode(bytearray(stream)), np.int16)


def compile_model(
    content: bytes, arguments: list[str], config: str | None, columns: dict[str, list[str]]
) -> dict[str, Any]:
    """`columns` names what is wanted from each table of the debug database, which can be huge.

    Vela tells TOSA from TFLite by the content, whatever the file's name.
    """
    from ethosu.vela import vela
    from ethosu.vela.errors import VelaError

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.tflite").write_bytes(content)
        if config is not None:
            (folder / "user.ini").write_text(config, encoding="utf-8")
            arguments = [*arguments, "--config", str(folder / "user.ini")]
        if columns:
            arguments = [*arguments, "--enable-debug-db"]
        with _output_to(folder / "log"):
            try:
                vela.main([str(folder / "model.tflite"), "--output-dir", name, *arguments])
            except VelaError as error:
                raise RuntimeError(error.data.removeprefix("Error: ")) from None
        summary = next(folder.glob("model_summary_*.csv")).read_text(encoding="utf-8")
        database = (folder / "model_debug.xml").read_text(encoding="utf-8") if columns else ""
        return {
            # Raw output is an .npz file.
            "model": next(folder.glob("model_vela.*")).read_bytes(),
            "log": (folder / "log").read_text(encoding="utf-8", errors="replace"),
            "summary": next(csv.DictReader(io.StringIO(summary))),
            "tables": {
                table: _select(text, columns[table])
                for table, text in _TABLE.findall(database)
                if table in columns
            },
        }


def _select(table: str, names: list[str]) -> list[Any]:
    rows = csv.reader(io.StringIO(table))
    header = next(rows)
    return list(map(itemgetter(*map(header.index, names)), rows))


@contextmanager
def _output_to(path: Path) -> Iterator[None]:
    """The reasons for leaving an operator on the CPU are only printed, by C++, to descriptor 1."""
    original = os.dup(1)
    with path.open("wb") as log:
        os.dup2(log.fileno(), 1)
        try:
            yield
        finally:
            sys.stdout.flush()
            os.dup2(original, 1)
            os.close(original)
