"""Arm's Ethos-U NPUs. Vela decides the placement, and our simulator executes what Vela emits."""

import copy
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from offloadlab import formats
from offloadlab.backends.ethos_u import compiled as vela_output
from offloadlab.backends.ethos_u import faults, options, overlaps, remarks, state, tuning
from offloadlab.backends.ethos_u.board_file import board_file
from offloadlab.backends.ethos_u.build import Build, build_of
from offloadlab.backends.ethos_u.engine import EthosUEngine
from offloadlab.backends.ethos_u.failures import Failure, NoOperatorError
from offloadlab.backends.ethos_u.host import MICRO
from offloadlab.backends.ethos_u.memory_map import memory_map
from offloadlab.backends.ethos_u.reasons import FLOAT_MODEL, is_float_model, reasons
from offloadlab.backends.ethos_u.source_file import SourceFile
from offloadlab.backends.ethos_u.supplied.adoption import adopt, hardware_of
from offloadlab.backends.ethos_u.supplied.without_source import LEFT_IN_FILE
from offloadlab.backends.ethos_u.tosa.build import RawOptions
from offloadlab.backends.ethos_u.tosa.target import TosaTarget
from offloadlab.backends.ethos_u.vela.compiler import Options
from offloadlab.base.errors import TargetError
from offloadlab.base.files import PathLike, user_path
from offloadlab.ir import Graph, Node
from offloadlab.ir.control import all_producers, control_of, direct_bodies
from offloadlab.ops.variables import is_variable_operator
from offloadlab.partitioning import Cost, Group, Placement, Refusal, Toolchain, WholeModel
from offloadlab.partitioning.deployment import Deployment

_REMOVED = Refusal("Vela removes it: it moves no data, or nothing reads its result", "removed")
_IGNORED = Refusal("left on the host by Vela's option ignore_ops", "ignored")
_CONTROL = Refusal("the host runs loops and branches", "control flow", kind="operator")
_VARIABLE = Refusal(
    "it keeps the model's variables, which TFLite Micro does on the host", "variable", kind="operator"
)
_UNREAD_SUBGRAPHS = (
    "The model has subgraphs that could not be read, so each region is compiled and costed on its own, and "
    "what Vela makes of those subgraphs is left out."
)
_ONE_SIGNATURE = (
    "The plan and its cost are those of a file with this signature alone, which is what TFLite Micro needs: "
    "it runs only a file's first subgraph. ol.export and offloadlab export write that file."
)
_CONFIG_HINT = (
    "Check {}: Vela takes only lines of the form key=value, tells capitals from small letters, and knows "
    "only comments that start with a semicolon."
)
_FAILS = Refusal("Vela fails on this operator, and so cannot compile the model", "Vela fails", kind="fails")


class EthosU(Toolchain):
    toolchain = "Vela"
    accepts = (formats.TFLITE,)
    other_formats = "Convert an ONNX model with ol.convert or `offloadlab convert`, and quantize it."
    groups_qdq = False
    host_runtime = MICRO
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
            options.strategy(optimise),
            system_config,
            memory_mode,
            options.byte_count(arena_cache_size),
            options.operator_list(ignore_ops),
            options.config_text(self._config, system_config, memory_mode),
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

    def for_model(self, graph: Graph) -> "EthosU | TosaTarget":
        if formats.of(graph) not in (formats.TOSA, formats.EXECUTORCH):
            return self
        if given := [option for option in ("compiled", "ignore_ops") if option in self.settings]:
            raise TargetError(f"The option {given[0]} is for TFLite models, so leave it out.")
        return TosaTarget(RawOptions.of(self._options), self.settings)

    def leaving_on_host(self, graph: Graph, nodes: Set[Node]) -> tuple["EthosU", str]:
        """Vela cannot pin one operator, so every operator of those types is left on the host."""
        source = SourceFile.of(graph)
        labels = {
            op.label
            for part in source.parts
            for op in part.serialized.nodes
            if not nodes.isdisjoint(part.nodes_of(op))
        }
        listed = ",".join(sorted(labels.union(filter(None, (self._options.ignore_ops or "").split(",")))))
        other = self._with(replace(self._options, ignore_ops=listed))
        return other, f"That takes the option ignore_ops={listed}, which is Vela's --ignore-ops {listed}."

    def _with(self, changed: Options) -> "EthosU":
        other = copy.copy(self)
        other._options, other.engine = changed, EthosUEngine(changed)
        return other

    def tune(self, graph: Graph, ram_bytes: int | None, cost_on: Callable[["EthosU"], Cost]) -> None:
        """Tries itself with other options that trade memory for time, in the same memory system."""
        if not self._supplied:
            given = build_of(SourceFile.of(graph), self._options).compilation
            tuning.search(given, ram_bytes, lambda changed: cost_on(self._with(changed)))

    def known_faults(self, wrong: Set[Node], graph: Graph, on_host: Set[Node]) -> Sequence[str]:
        source = SourceFile.of(graph)
        left = {op for op in source.serialized.nodes if not on_host.isdisjoint(source.nodes_of(op))}
        fitting = defaultdict(list)
        for match in faults.matches(source.serialized, self.name, left):
            named = [source.nodes_of(operator)[0] for operator in match.nodes]
            if match.fault.outcome != "error" and not wrong.isdisjoint(named):
                fitting[match.fault.name].append((match, named))
        return [faults.explanation(*zip(*found, strict=True)) for found in fitting.values()]

    def fault_names(self, graph: Graph, verdict: str) -> Sequence[str]:
        """The longest pattern comes first, since every operator of such a model is needed."""
        source = SourceFile.of(graph)
        left = build_of(source, self._options).alignment.on_host if verdict == "mismatch" else {}
        found = faults.matches(source.serialized, self.name, left)
        fitting = (match for match in found if (match.fault.outcome == "error") == (verdict == "error"))
        return [match.fault.name for match in sorted(fitting, key=lambda match: -len(match.nodes))]

    def place(self, graph: Graph) -> Placement:
        return self.place_without(graph, frozenset())

    def place_without(self, graph: Graph, taken: Set[Node]) -> Placement:
        if all(value.is_constant for value in graph.outputs):
            return _all_removed(graph)
        source = SourceFile.of(graph)
        is_float = is_float_model(source.serialized) and not any(x.quant for x in all_producers(graph))
        notes = [f"This is {FLOAT_MODEL}."] if is_float else []
        try:
            build, defects = self._build(source, taken, notes)
        except TargetError as error:
            hints = (
                [_CONFIG_HINT.format(self._config)]
                if self._config and isinstance(error, NoOperatorError)
                else []
            )
            raise TargetError(" ".join([*notes, str(error), *hints])) from None
        alerts = tuple(remarks.alerts(build))
        if source.has_unread_subgraphs and not self._supplied:
            placement = self._placement(build, build, is_float)
            return replace(placement, notes=(*notes, _UNREAD_SUBGRAPHS), whole=None, alerts=alerts)
        main, *inner = (self._placement(part, build, is_float) for part in build.parts)
        placed = {body.source.graph: placement for body, placement in zip(build.bodies, inner, strict=True)}
        deployment = Deployment(partial(memory_map, build), partial(board_file, build, bool(self._supplied)))
        assert main.whole is not None
        cost = replace(build.cost, file_bytes=lambda: build.file_bytes or len(deployment.file.data))
        whole = replace(main.whole, cost=cost, defects=defects, deployment=deployment)
        whole = replace(whole, part=partial(_part, build, whole))
        return _with_bodies(replace(main, notes=tuple(notes), whole=whole, alerts=alerts), graph, placed)

    def _placement(self, build: Build, main: Build, is_float: bool) -> Placement:
        """That of one graph: the main one, or a subgraph."""
        source, refusals = build.source, self._refusals(build, main.failure, is_float)
        members: dict[Node, list[Any]] = defaultdict(list)
        for operator, stream in build.alignment.on_npu.items():
            members[stream] += [
                node.index for node in source.nodes_of(operator) if node.index not in refusals
            ]
        whole = WholeModel(
            lambda _, arithmetic, fallback: build.executable(arithmetic, fallback),
            # The file's host operators have constants of their own, so they are checked too.
            host_kernels="the reference, from the compiled file" if self._supplied else None,
            on_host={n: copy for op, copy in build.alignment.on_host.items() for n in source.nodes_of(op)},
            hazards=dict(overlaps.hazards(build)),
        )
        groups = [Group(members[stream], text) for stream, text in build.disassemblies.items()]
        return Placement(groups, refusals, whole=whole)

    def _build(self, source: SourceFile, taken: Set[Node], notes: list[str]) -> tuple[Build, tuple[str, ...]]:
        """The build and its defects. Adds to `notes` what else the user should know."""
        if self._supplied:
            build, note, defects = adopt(source, self._supplied, self._options)
            notes.append(f"{note} Its SHA-256 is {self._supplied.origin.sha256}.")
        else:
            build, defects = build_of(source, self._options).with_pins(taken), ()
        if source.with_other_signatures:
            notes.append(_ONE_SIGNATURE)
        if remedy := remarks.dynamic_note(build):
            notes.append(remedy)
        if build.is_estimated and build.alignment.on_npu:
            notes.append(remarks.memory_note(build.compilation))
        return build, (*defects, *state.defects(source, build.model, build.meaning))

    def _refusals(self, build: Build, failure: Failure | None, is_float: bool) -> dict[int, list[Refusal]]:
        refusals: dict[int, list[Refusal]] = {}
        for operator in build.source.serialized.nodes:
            if operator not in build.alignment.on_npu and not operator.is_folded:
                found = [FLOAT_MODEL] * is_float + self._reasons(build, failure, operator)
                for node in build.source.nodes_of(operator):
                    assert node.index is not None
                    refusals[node.index] = list(dict.fromkeys([*refusals.get(node.index, ()), *found]))
        return refusals

    def _reasons(self, build: Build, failure: Failure | None, operator: Node) -> list[Refusal]:
        if operator not in build.alignment.on_host:
            return [_REMOVED]
        if failure and not set(failure.nodes).isdisjoint(build.source.nodes_of(operator)):
            return [_FAILS, *reasons(operator, self.name)]
        if is_variable_operator(operator):
            return [_VARIABLE]
        if control_of(operator):
            return [_CONTROL]
        if complaint := build.complaints.get(operator):
            found, *others = reasons(operator, self.name, complaint.finding, complaint.constraint)
            if complaint.finding.startswith(remarks.DYNAMIC_FINDING):
                found = replace(found, message=f"{found}. If an input has that axis, {remarks.BIND_SHAPES}")
            return [found, *others]
        if operator.label in (self._options.ignore_ops or "").upper().split(","):
            return [_IGNORED, *reasons(operator, self.name)]
        return reasons(operator, self.name) or [LEFT_IN_FILE] * bool(self._supplied)


def _with_bodies(placement: Placement, graph: Graph, placed: Mapping[Graph, Placement]) -> Placement:
    """A subgraph that is not among those `placed` is one that Vela has dropped."""
    bodies = {
        body: _with_bodies(placed.get(body) or _all_removed(body), body, placed)
        for body in (body.graph for body in direct_bodies(graph))
    }
    return replace(placement, bodies=bodies)


def _all_removed(graph: Graph) -> Placement:
    return Placement([], dict.fromkeys(graph.by_index, (_REMOVED,)))


def _part(build: Build, whole: WholeModel, graph: Graph) -> WholeModel | None:
    model = build.model_up_to(graph.step.outputs)
    if model is None:
        return None
    return replace(
        whole, compile=lambda _, arithmetic, fallback: build.executable(arithmetic, fallback, (graph, model))
    )


def accelerator_of(model: Graph) -> str:
    """The name of the target that a file was compiled for."""
    return hardware_of(model).name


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
