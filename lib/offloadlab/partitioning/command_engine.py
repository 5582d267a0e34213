"""An engine that is somebody else's program. The region, its inputs and its outputs travel as files."""

from __future__ import annotations

import math
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from offloadlab import formats
from offloadlab.base.docstrings import public
from offloadlab.base.errors import ModelError, SetupError, TargetError
from offloadlab.base.files import PathLike, user_path
from offloadlab.base.words import listing
from offloadlab.ir import Array, Value
from offloadlab.partitioning.executable import EVIDENCE, EngineInfo, Executable
from offloadlab.partitioning.interfaces import Engine, Region
from offloadlab.passes.qdq import to_qdq
from offloadlab.workers.command import run_command

if TYPE_CHECKING:
    from offloadlab.workers.device import Device

_PLACES = ("model", "inputs", "outputs")
_PLACEHOLDER = re.compile(rf"\{{({'|'.join(_PLACES)})\}}")
_SUFFIXES = {"npy": ".npy", "raw": ".bin"}
_EVIDENCE = EVIDENCE[1:-1]


@public
class CommandEngine(Engine):
    """An engine that runs each region on a program of yours, once for each sample. No shell is involved.

    In the command, `{model}` becomes the region's file, `{inputs}` a folder with input_0.npy, input_1.npy and
    so on, and `{outputs}` a folder in which to write output_0.npy and so on, all in the file's order.
    A crash, a hang, or an output of the wrong type is an `ol.TargetError` that shows what it printed.

    Args:
        command: The program and its arguments, as a list.
        format: The format of the region's file: "tflite" or "onnx".
        arrays: "npy" for NumPy's files, or "raw" for .bin files that hold only the values, row by row.
        timeout: The seconds after which one run is stopped.
        name: What reports call the engine. By default, the program's file name.
        version: The version that reports give.
        evidence: How far its numbers speak for the accelerator: "stand-in", "modelled", "simulated" or
            "library".
    """

    def __init__(
        self,
        command: Sequence[PathLike],
        format: str = "tflite",
        *,
        arrays: str = "npy",
        timeout: float = 60,
        name: str = "",
        version: str = "",
        evidence: str = "simulated",
    ) -> None:
        is_list = isinstance(command, list | tuple) and all(isinstance(w, str | os.PathLike) for w in command)
        if not is_list or not command:
            raise TargetError(
                'The command is a list of words, as in ["my-simulator", "{model}", "{inputs}", "{outputs}"].'
            )
        program, *self._arguments = (os.fspath(word) for word in command)
        if not any("{outputs}" in word for word in self._arguments):
            raise TargetError("The command must name {outputs}, the folder in which the program writes.")
        for what, given, allowed in (
            ("format", format, list(formats.FORMATS)),
            ("arrays", arrays, list(_SUFFIXES)),
            ("evidence", evidence, _EVIDENCE),
        ):
            if given not in allowed:
                raise TargetError(f"{what} must be {listing(map(repr, allowed), 'or')}, not {given!r}.")
        if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
            raise TargetError(f"timeout must be a positive number of seconds, not {timeout!r}.")
        # A relative path should mean the same after a change of folder.
        self._program = os.fspath(user_path(program).absolute()) if os.sep in program else program
        self._format, self._arrays, self._timeout = format, arrays, timeout
        self._info = EngineInfo(name or Path(program).name, str(version), evidence)

    def info(self, device: Device | None = None) -> EngineInfo:
        if not shutil.which(self._program):
            raise SetupError(f"The engine's program {self._program} is not there, or is not executable.")
        return self._info

    def compile(self, region: Region, device: Device | None = None) -> Executable:
        model = self._serialized(region)
        return Executable(lambda inputs: self._run(region, model, inputs))

    def _serialized(self, region: Region) -> bytes:
        format = formats.named(self._format)
        # A region has no use for the model's signatures and metadata, whose loss the writer warns of.
        with warnings.catch_warnings(action="ignore"):
            try:
                return format.write(region.graph)
            except ModelError:
                if not format.uses_qdq:
                    raise
                return format.write(to_qdq(region.fused))

    def _run(self, region: Region, model: bytes, inputs: Sequence[Array]) -> list[Array]:
        suffix = _SUFFIXES[self._arrays]
        with tempfile.TemporaryDirectory(prefix="offloadlab-") as folder:
            places = {place: Path(folder, place) for place in _PLACES}
            places["model"] = places["model"].with_suffix(formats.named(self._format).suffix)
            places["model"].write_bytes(model)
            places["inputs"].mkdir()
            places["outputs"].mkdir()
            for number, array in enumerate(inputs):
                path, rows = places["inputs"] / f"input_{number}{suffix}", np.asarray(array, order="C")
                np.save(path, rows) if self._arrays == "npy" else rows.tofile(path)
            words = [_PLACEHOLDER.sub(lambda found: str(places[found[1]]), word) for word in self._arguments]
            ending = run_command([self._program, *words], self._timeout)
            try:
                if ending.problem:
                    raise ValueError(ending.problem)
                return [
                    self._output(places["outputs"] / f"output_{number}{suffix}", value)
                    for number, value in enumerate(region.outputs)
                ]
            except ValueError as problem:
                where = listing(region.nodes, most=4)
                error = TargetError(f"{self._info.name} {problem}, on {where}. {ending.quoted_output}")
                raise error from (TimeoutError() if ending.timed_out else None)

    def _output(self, path: Path, value: Value) -> Array:
        """Raises ValueError, with the end of a sentence about the program."""
        wanted = value.type
        if not path.is_file():
            others = sorted(other.name for other in path.parent.iterdir())
            raise ValueError(
                f"wrote no {path.name}" + (f" (only {listing(others, most=4)})" if others else "")
            )
        if self._arrays == "raw":
            if (size := path.stat().st_size) != wanted.nbytes:
                raise ValueError(
                    f"wrote {size:,} bytes to {path.name}, where {wanted.brief} has {wanted.nbytes:,}"
                )
            return np.fromfile(path, wanted.dtype).reshape(wanted.shape)
        try:
            # Mapping it reads only the header, so a wrong shape costs no memory.
            array = np.lib.format.open_memmap(path, "r")
        except (ValueError, OSError) as error:
            raise ValueError(f"wrote an {path.name} that NumPy cannot read ({error})") from None
        if (array.shape, array.dtype) != (wanted.shape, wanted.dtype):
            found = f"{array.dtype}[{'×'.join(map(str, array.shape))}]"
            raise ValueError(f"wrote {found} to {path.name}, which should be {wanted.brief}")
        return np.array(array)
