"""What may be exported, and writing it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from numbers import Integral
from pathlib import Path, PurePath

from offloadlab import formats
from offloadlab.base.errors import InputError, SetupError, UnsupportedError
from offloadlab.base.files import new_folder
from offloadlab.base.words import listing
from offloadlab.comparison import answer
from offloadlab.comparison.arena import arena_for
from offloadlab.comparison.result import Comparison
from offloadlab.formats.tflite import needs
from offloadlab.partitioning.deployment import CompiledFile
from offloadlab.tools.export import c_code, readme
from offloadlab.tools.export.firmware import INPUTS, OUTPUTS, SOURCE, Firmware
from offloadlab.tools.export.resolver import methods_for
from offloadlab.tools.export.vectors import as_bytes, vectors_for

_REFUSED = "Nothing was exported"


def prepare(result: Comparison, folder: Path, name: str | None, samples: int | None) -> Firmware:
    if samples is not None and not (isinstance(samples, Integral) and samples > 0):
        raise InputError(f"samples is a whole number above 0, not {samples!r}.")
    file = _file_of(result)
    methods = methods_for(needs.operators(file.model.origin.encoding), file.drivers)
    prefix = c_code.prefix(PurePath(result.plan.graph.origin.name).stem if name is None else str(name))
    try:
        arena = arena_for(file)
    except UnsupportedError as error:
        raise UnsupportedError(f"{_REFUSED}: {error}") from None
    return Firmware(folder, prefix, result, file, arena, methods, vectors_for(result, file.model, samples))


def _file_of(result: Comparison) -> CompiledFile:
    plan, support = result.plan, result.plan.host_support
    if formats.of(plan.graph).is_lowered:
        raise UnsupportedError(
            f"{_REFUSED}: the firmware is for TFLite Micro. Build a program into ExecuTorch's own runner."
        )
    if not result.passed:
        raise InputError(f"{_REFUSED}, because the result has not passed. {answer.headline(result)}")
    if result.recording:
        raise InputError(
            f"{_REFUSED}: recorded outputs do not say which bytes ran. Compare the plan without outputs=."
        )
    if plan.deployment is None:
        raise UnsupportedError(
            f"{_REFUSED}: this plan on {listing(target.name for target in plan.targets)} is not one compiled "
            "file for a microcontroller. That takes a target that compiles whole models for TFLite Micro, "
            "such as ethos-u55-128, and a plan that is not pruned, forced, packed or injected."
        )
    if obstacle := plan.deployment.file.obstacle or (support and support.obstacle):
        raise UnsupportedError(f"{_REFUSED}. {obstacle}")
    if support and support.untried and not result.allow_unchecked:
        raise SetupError(
            f"{_REFUSED}. {' '.join(support.caveats())} With allow_unchecked=True or --allow-unchecked, the "
            "folder is written with that warning."
        )
    return plan.deployment.file


def contents(firmware: Firmware) -> dict[str, bytes | str]:
    """All but the report, by path in the folder."""
    file, vectors, result = firmware.file, firmware.vectors, firmware.result
    return {
        "README.md": readme.readme(firmware),
        firmware.model_name: file.data,
        **c_code.sources(firmware.name, file, firmware.arena, firmware.methods, vectors, result.plan.graph),
        INPUTS: as_bytes(vectors.inputs),
        OUTPUTS: as_bytes(vectors.outputs),
        "interface.json": readme.interface(firmware),
        "result.json": json.dumps(result.to_dict(), indent=1, allow_nan=False) + "\n",
        **{f"{SOURCE}/{name}": data for name, data in file.sources.items()},
    }


def write(folder: Path, files: Mapping[str, bytes | str]) -> None:
    """A failure leaves none of the files, so that half a folder is never taken for a whole one."""
    existed, written = new_folder(folder).exists(), []
    try:
        for name, content in files.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                written.append(path)
                file.write(content.encode() if isinstance(content, str) else content)
    except BaseException as error:
        for path in written:
            path.unlink(missing_ok=True)
        with suppress(OSError):
            (folder / SOURCE).rmdir()
        with suppress(OSError):
            if not existed:
                folder.rmdir()
        if isinstance(error, OSError):
            raise InputError(f"Cannot write {folder}: {error.strerror or error}.") from error
        raise
