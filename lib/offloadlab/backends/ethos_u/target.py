"""Arm's Ethos-U NPUs. Vela decides the placement, and our simulator executes what Vela emits."""

import configparser
import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from offloadlab import formats
from offloadlab.backends.ethos_u import compiled as vela_output
from offloadlab.backends.ethos_u.build import Build, SourceFile
from offloadlab.backends.ethos_u.configurations import ACCELERATORS as ACCELERATORS
from offloadlab.backends.ethos_u.engine import EthosUEngine
from offloadlab.backends.ethos_u.reasons import FLOAT_MODEL, is_float_model, reasons
from offloadlab.backends.ethos_u.supplied.adoption import adopt, hardware_of
from offloadlab.backends.ethos_u.vela import worker as vela_worker
from offloadlab.backends.ethos_u.vela.compiler import Options
from offloadlab.base.errors import TargetError
from offloadlab.base.files import PathLike, user_path
from offloadlab.base.words import listing
from offloadlab.ir import Graph, Node
from offloadlab.partitioning import Group, Placement, Refusal, Toolchain, WholeModel

_REMOVED = Refusal("Vela removes it: it moves no data, or nothing reads its result", "removed")
_IGNORED = Refusal("left on the host by Vela's option ignore_ops", "ignored")
_LEFT_IN_FILE = Refusal("the compiled file has it on the host", "compiled file")
_SEVERAL_SUBGRAPHS = (
    "The model has several subgraphs. Only the first is placed here, and each of its regions is compiled "
    "and costed on its own."
)
_CONSTANT_OUTPUT = (
    "An output is a constant. It was kept from Vela, which drops the contents of such an output: remove it "
    "before you compile the model yourself."
)


class EthosU(Toolchain):
    toolchain = "Vela"
    accepts = (formats.TFLITE,)
    other_formats = "Export a quantized .tflite file from the framework, or convert this one with onnx2tf."
    groups_qdq = False
    arithmetic = vela_output.ARITHMETIC

    def __init__(
        self,
        name: str,
        /,
        *,
        optimise: str | None = None,
        system_config: str | None = None,
        memory_mode: str | None = None,
        config: PathLike | None = None,
        arena_cache_size: int | str | None = None,
        ignore_ops: str | None = None,
        compiled: PathLike | None = None,
    ) -> None:
        """All but `compiled` are Vela's options. That one names a file from Vela to execute instead."""
        self.name = name
        self._config = None if config is None else _path(config, "config")
        self._options = Options(
            name,
            _strategy(optimise),
            system_config,
            memory_mode,
            _byte_count(arena_cache_size),
            ",".join(ignore_ops) if isinstance(ignore_ops, list | tuple) else ignore_ops,
            _checked_config(self._config, system_config, memory_mode),
        )
        self._supplied = None if compiled is None else _supplied_model(compiled, name)
        self.engine = EthosUEngine(self._options, self._supplied.origin.name if self._supplied else None)

    @property
    def settings(self) -> Mapping[str, Any]:
        given = {key: value for key, value in vars(self._options).items() if value is not None}
        given.pop("accelerator")
        if given.pop("config_text", None) and self._config:
            given["config"] = self._config.name
        if self._supplied:
            given["compiled"] = self._supplied.origin.name
        return given

    def place(self, graph: Graph) -> Placement:
        if all(value.is_constant for value in graph.outputs):
            return Placement([], dict.fromkeys(graph.by_index, (_REMOVED,)))
        source = SourceFile.of(graph)
        is_float = is_float_model(source.serialized)
        notes = [f"This is {FLOAT_MODEL}."] if is_float else []
        try:
            build, defects = self._build(source, notes)
        except TargetError as error:
            raise TargetError(" ".join([*notes, str(error)])) from None
        refusals = self._refusals(build, is_float)
        members: dict[Node, list[Any]] = defaultdict(list)
        for operator, stream in build.alignment.on_npu.items():
            members[stream] += [
                node.index for node in source.nodes_of(operator) if node.index not in refusals
            ]
        groups = [Group(members[stream], text) for stream, text in build.disassemblies.items()]
        if build.tasks is None and not self._supplied:
            return Placement(groups, refusals, notes=(*notes, _SEVERAL_SUBGRAPHS))
        whole = WholeModel(
            lambda _, arithmetic, fallback: build.executable(arithmetic, fallback),
            build.cost,
            # The file's host operators have constants of their own, so they are checked too.
            "the reference, from the compiled file" if self._supplied else None,
            defects,
        )
        return Placement(groups, refusals, notes=tuple(notes), whole=whole)

    def _build(self, source: SourceFile, notes: list[str]) -> tuple[Build, tuple[str, ...]]:
        """The build and its defects. Adds to `notes` what else the user should know."""
        if self._supplied:
            build, note, defects = adopt(source, self._supplied, self._options)
            notes.append(f"{note} Its SHA-256 is {self._supplied.origin.sha256}.")
        else:
            build, defects = source.compile(self._options), ()
        if len(source.serialized.outputs) < len(source.graph.outputs):
            notes.append(_CONSTANT_OUTPUT)
        if build.is_estimated and build.alignment.on_npu:
            notes.append(_memory_note(build))
        return build, defects

    def _refusals(self, build: Build, is_float: bool) -> dict[int, list[Refusal]]:
        refusals: dict[int, list[Refusal]] = {}
        for operator in build.source.serialized.nodes:
            if operator not in build.alignment.on_npu and not operator.is_folded:
                found = [FLOAT_MODEL] * is_float + self._reasons(build, operator)
                for node in build.source.nodes_of(operator):
                    assert node.index is not None
                    refusals[node.index] = list(dict.fromkeys([*refusals.get(node.index, ()), *found]))
        return refusals

    def _reasons(self, build: Build, operator: Node) -> list[Refusal]:
        if operator not in build.alignment.on_host:
            return [_REMOVED]
        if complaint := build.complaints.get(operator):
            return reasons(operator, complaint.finding, complaint.constraint)
        if operator.label in (self._options.ignore_ops or "").upper().split(","):
            return [_IGNORED, *reasons(operator, None)]
        return reasons(operator, None) or [_LEFT_IN_FILE] * bool(self._supplied)


def accelerator_of(model: Graph) -> str:
    """The name of the target that a file was compiled for."""
    return hardware_of(model).name


def _memory_note(build: Build) -> str:
    compilation = build.compilation
    note = f"Vela's estimates are for {compilation.system_config} with memory mode {compilation.memory_mode}."
    dram = compilation.memory_bytes["dram"]
    return f"{note} The model also takes {dram:,} bytes of DRAM, weights included." if dram else note


def _path(value: object, option: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise TargetError(f"The option {option} takes the path of a file, not {type(value).__name__}.")
    return user_path(value)


def _supplied_model(path: PathLike, target: str) -> Graph:
    model = formats.load(_path(path, "compiled"))
    if (built_for := hardware_of(model).name) != target:
        raise TargetError(
            f"{model.origin.name} was compiled for {built_for}, so an {target} would refuse it. "
            f"Choose the target {built_for}, or compile with --accelerator-config {target}."
        )
    return model


def _strategy(optimise: str | None) -> str | None:
    if optimise is not None and str(optimise).capitalize() not in ("Performance", "Size"):
        raise TargetError(f"The option optimise is Performance or Size, not {optimise!r}.")
    return optimise and optimise.capitalize()


def _byte_count(size: int | str | None) -> int | None:
    if size is not None and not str(size).isdecimal():
        raise TargetError(f"The option arena_cache_size is a whole number of bytes, not {size!r}.")
    return None if size is None else int(size)


def _checked_config(path: Path | None, system_config: str | None, memory_mode: str | None) -> str | None:
    """The text of the user's .ini file, once both names are known to be in it, or in Vela's own."""
    own = path is None or (path == Path("Arm/vela.ini") and not path.exists())
    if own and system_config is None and memory_mode is None:
        return None
    title = "Vela's vela.ini" if own else str(path)
    parser = configparser.ConfigParser()
    try:
        text = vela_worker.default_config() if own or path is None else path.read_text(encoding="utf-8")
        parser.read_string(text, title)
    except (OSError, ValueError, configparser.Error) as error:
        reason = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise TargetError(f"Cannot read {title} as a Vela configuration: {reason.rstrip('.')}.") from None
    chosen = {
        "System_Config.": ("system_config", system_config),
        "Memory_Mode.": ("memory_mode", memory_mode),
    }
    for prefix, (option, name) in chosen.items():
        offered = [section.removeprefix(prefix) for section in parser if section.startswith(prefix)]
        if name not in offered and not (own and name is None):
            problem = "is needed with a config file" if name is None else f"cannot be {name!r}"
            raise TargetError(f"The option {option} {problem}: {title} has {listing(offered) or 'none'}.")
    return None if own else text
