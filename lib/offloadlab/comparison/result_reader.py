"""Reading a result file back, with a clear error for anything that is not one."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from offloadlab.base.errors import InputError
from offloadlab.base.files import PathLike, user_path
from offloadlab.comparison.result_writer import FORMAT

_NUMBER = (int, float, type(None))
# The fields that every result of format 1 has. A list holds the shape of each of its items.
_SHAPE: dict[str, Any] = {
    "model": {},
    "inputs": {"source": str},
    "arithmetic": str,
    "passed": bool,
    "verdict": str,
    "regions": [{"target": str, "engine": {"evidence": str}}],
    "operators": [
        {"index": int, "op": str, "name": str, "placement": str, "reasons": [str], "local_error": _NUMBER}
    ],
    "outputs": [{"name": str, "error": _NUMBER}],
    "cost": {"npu_cycles": _NUMBER, "sram_bytes": _NUMBER, "flash_bytes": _NUMBER},
}


def read_result(source: Mapping[str, Any] | PathLike) -> Mapping[str, Any]:
    if isinstance(source, str | os.PathLike):
        record, name = _parsed(user_path(source)), str(source)
    else:
        record, name = source, "The result given"
    remedy = "Write one with `offloadlab check --json FILE`."
    if not isinstance(record, Mapping) or not isinstance(record.get("format"), int):
        raise InputError(f"{name} is not an offloadlab result: it has no format number. {remedy}")
    if record["format"] > FORMAT:
        raise InputError(f"{name} has format {record['format']}, newer than {FORMAT}. Upgrade offloadlab.")
    if where := _misfit(record, _SHAPE, ""):
        raise InputError(f"{name} is not a whole result: {where.lstrip('.')} is missing or wrong. {remedy}")
    return record


def _parsed(path: Path) -> Any:
    try:
        # Given bytes, json finds the encoding itself, so a byte order mark or UTF-16 does no harm.
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the result file {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"The result file {path} is not valid JSON: {error}.") from None


def _misfit(value: Any, shape: Any, where: str) -> str | None:
    """The first place where `value` does not have that shape."""
    if isinstance(shape, dict):
        if not isinstance(value, Mapping):
            return where
        inner = (_misfit(value.get(key, ...), part, f"{where}.{key}") for key, part in shape.items())
    elif isinstance(shape, list):
        if not isinstance(value, list):
            return where
        inner = (_misfit(item, shape[0], f"{where}[{place}]") for place, item in enumerate(value))
    else:
        fits = isinstance(value, shape) and not (isinstance(value, float) and not math.isfinite(value))
        return None if fits else where
    return next(filter(None, inner), None)
