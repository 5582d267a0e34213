"""Reading a result file back, with a clear error for anything that is not one."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from offloadlab.base.errors import InputError
from offloadlab.base.files import PathLike, user_path
from offloadlab.comparison.result_writer import FORMAT


def _object(**fields: Any) -> dict[str, Any]:
    return {"type": "object", "properties": fields, "required": list(fields)}


def _list(item: Any) -> dict[str, Any]:
    return {"type": "array", "items": item}


_TEXT, _NUMBER = {"type": "string"}, {"type": ["number", "null"]}
_SHARE = _NUMBER | {"minimum": 0, "maximum": 1}
# The fields that every result of format 1 has, as a JSON Schema.
_SCHEMA = _object(
    model=_object(),
    inputs=_object(source=_TEXT),
    arithmetic=_TEXT,
    passed={"type": "boolean"},
    verdict=_TEXT,
    regions=_list(_object(target=_TEXT, engine=_object(evidence=_TEXT))),
    operators=_list(
        _object(
            index={"type": "integer"},
            op=_TEXT,
            name=_TEXT,
            placement=_TEXT,
            reasons=_list(_TEXT),
            local_error=_NUMBER,
        )
    ),
    outputs=_list(_object(name=_TEXT, error=_NUMBER)),
    cost=_object(npu_cycles=_NUMBER, sram_bytes=_NUMBER, flash_bytes=_NUMBER),
)
# What a baseline is read for, if it has it.
_SCHEMA["properties"] |= {
    "agreement": _SHARE,
    "metrics": {"type": "object", "additionalProperties": _NUMBER},
    "accuracy": {"type": ["object", "null"], "properties": {"actual": _SHARE, "agreement": _SHARE}},
}
_SCHEMA["properties"]["cost"]["properties"] |= dict.fromkeys(("ram_bytes", "file_bytes", "npu_ms"), _NUMBER)
_SCHEMA["properties"]["inputs"]["properties"]["samples"] = {"type": "integer", "minimum": 0}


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
    if where := _misfit(record):
        raise InputError(f"{name} is not a whole result: {where} is missing or wrong. {remedy}")
    return record


def _parsed(path: Path) -> Any:
    try:
        # Given bytes, json finds the encoding itself, so a byte order mark or UTF-16 does no harm.
        # NaN and Infinity stay text, and so fail where a number is wanted.
        return json.loads(path.read_bytes(), parse_constant=str)
    except OSError as error:
        raise InputError(f"Cannot read the result file {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"The result file {path} is not valid JSON: {error}.") from None


def _misfit(record: Mapping[str, Any]) -> str | None:
    """The first field that is missing or has the wrong type."""
    from jsonschema import Draft202012Validator

    error = next(Draft202012Validator(_SCHEMA).iter_errors(dict(record)), None)
    if error is None:
        return None
    absent = (
        [key for key in error.validator_value if key not in error.instance]
        if error.validator == "required"
        else []
    )
    return ".".join([error.json_path, *absent[:1]]).removeprefix("$.")
