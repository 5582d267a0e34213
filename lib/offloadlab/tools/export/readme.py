"""What the folder says to people and to scripts: its README, and the interface as JSON."""

import hashlib
import json
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from offloadlab.base.words import count
from offloadlab.comparison import answer
from offloadlab.ir import Value
from offloadlab.tools.export import c_code
from offloadlab.tools.export.firmware import INPUTS, SOURCE, Firmware


def interface(firmware: Firmware) -> str:
    file = firmware.file
    record = {
        "name": firmware.name,
        "model": firmware.model_name,
        "sha256": hashlib.sha256(file.data).hexdigest(),
        "arena_bytes": firmware.arena_bytes,
        "arena_parts": dict(firmware.arena.parts),
        "resolver": list(firmware.methods),
        "inputs": list(map(_tensor, file.model.inputs)),
        "outputs": list(map(_tensor, file.model.outputs)),
        "command": list(file.command) or None,
    }
    return json.dumps(record, indent=1) + "\n"


def _tensor(value: Value) -> dict[str, Any]:
    scales, zero_points = c_code.quantization(value)
    return {
        "name": value.name,
        "type": value.dtype,
        "shape": list(value.shape),
        "scale": scales if len(scales) > 1 else next(iter(scales), None),
        "zero_point": zero_points if len(scales) > 1 else next(iter(zero_points), None),
    }


def readme(firmware: Firmware) -> str:
    vectors = firmware.vectors
    facts = (f"{name}: {fact}" for name, fact in firmware.facts.items())
    check = ["offloadlab", "check", *_as_checked(firmware), "--inputs", INPUTS, "--outputs", "board.log"]
    return c_code.filled(
        "README.md",
        firmware.name,
        target=_text(firmware.result.plan.targets[0].name),
        verdict=f"{_text(answer.headline(firmware.result))} `report.html` has the evidence.",
        facts=_bullets((*facts, *(limit.sentence for limit in firmware.result.limits))),
        notes=_bullets((*firmware.warnings, *firmware.notes)),
        tensors=_table(firmware.tensor_columns, firmware.tensor_rows),
        files=_table(("File", "Holds"), [(f"`{name}`", what) for name, what in firmware.files.items()]),
        samples=count(len(vectors.inputs), "successive frame" if vectors.is_sequence else "sample"),
        check=_command([*check, *["--sequence"] * vectors.is_sequence]),
        again="\n\n".join(_again(firmware)),
    )


def _as_checked(firmware: Firmware) -> Iterator[str]:
    """The arguments that give the same plan, from within the folder."""
    file, (target,) = firmware.file, firmware.result.plan.targets
    own = {option: f"{SOURCE}/{name}" for option, name in file.option_files.items()}
    yield from (f"{SOURCE}/{next(iter(file.sources))}", "--target", target.name)
    for option, value in target.settings.items():
        yield "--option"
        yield f"{option}={firmware.model_name if option == 'compiled' else own.get(option, value)}"
    if file.host:
        yield from ("--host", ",".join(map(str, file.host)))


def _again(firmware: Firmware) -> Iterator[str]:
    file = firmware.file
    if file.command:
        yield f"With {_text(file.compiler)}, this writes them to `{SOURCE}/{file.output}`:"
        yield f"    cd {SOURCE} && {_command(file.command)}"
        return
    yield _text(file.why_no_command)
    if "compiled" not in firmware.result.plan.targets[0].settings:
        yield f"With {_text(file.compiler)}, this writes them again:"
        yield "    " + _command(["offloadlab", "export", *_as_checked(firmware), "--out", "again"])


def _command(words: Sequence[str]) -> str:
    """On one line, which keeps it inside an indented block."""
    return " ".join(shlex.join(words).splitlines())


def _text(text: str) -> str:
    """An underscore inside a word means nothing to Markdown."""
    return re.sub(r"([\\`*<>\[\]|&~$]|\b_|_\b)", r"\\\1", " ".join(text.split()))


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {_text(item)}" for item in items)


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (columns, ["---"] * len(columns), *rows))
