"""ONNX Runtime, with any installed execution provider. Its assignment API says who takes what."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from offloadlab import ops
from offloadlab.backends.onnxruntime.engine import OnnxRuntimeEngine, reason
from offloadlab.backends.onnxruntime.owners import owners_of
from offloadlab.backends.onnxruntime.precision import INT8_LEVEL, precision_notes, precision_of, tolerance_for
from offloadlab.base.errors import ModelError, TargetError, WorkerError
from offloadlab.base.words import SWITCH, listing
from offloadlab.ir import Graph, collect
from offloadlab.partitioning import Group, Placement, Refusal, Tolerance, Toolchain, WholeModel
from offloadlab.units import Unit, fused_units
from offloadlab.workers import onnxruntime
from offloadlab.workers.onnxruntime import CPU, Assignment
from offloadlab.workers.worker import RefusalError


class OnnxRuntime(Toolchain):
    name = "onnxruntime"
    engine: OnnxRuntimeEngine
    report_options: Mapping[str, str] = MappingProxyType({})
    """Those that make the provider say, in files in "{folder}", what it did with each node."""

    def __init__(
        self,
        provider: str = CPU,
        x64quantprecision: bool | int | str = True,
        qdq_matmulnbits_accuracy_level: int | str = INT8_LEVEL,
        provider_options: Mapping[str, Any] | str | None = None,
        precision: str | None = None,
    ) -> None:
        precise = SWITCH.get(str(x64quantprecision).lower())
        if precise is None:
            raise TargetError(f"x64quantprecision is 1 or 0, not {x64quantprecision!r}.")
        level = str(qdq_matmulnbits_accuracy_level)
        if level not in ("0", "1", "2", "3", "4"):
            raise TargetError(f"qdq_matmulnbits_accuracy_level is from 0 to 4, not {level}.")
        self.engine = OnnxRuntimeEngine(
            str(provider),
            precise,
            fused_accuracy_level=int(level),
            provider_options=as_pairs(provider_options),
        )
        self.engine.check_provider()
        self._stated = {"precision": Tolerance(precision=precision).precision} if precision else {}
        plugin = onnxruntime.plugin(self.engine.configured)
        self.precision = precision or precision_of(self.engine.configured, plugin.hardware if plugin else "")
        self.toolchain = f"ONNX Runtime's {provider}"

    @property
    def settings(self) -> Mapping[str, Any]:
        engine, level = self.engine, self.engine.fused_accuracy_level
        chosen = {} if level == INT8_LEVEL else {"qdq_matmulnbits_accuracy_level": level}
        options = {"provider_options": dict(engine.provider_options)} if engine.provider_options else {}
        always = {"provider": engine.provider, "x64quantprecision": int(engine.x64quantprecision)}
        return {**always, **chosen, **options, **self._stated}

    def tolerance_of(self, unit: Unit) -> Tolerance:
        return tolerance_for(unit, self.precision)

    def place(self, graph: Graph) -> Placement:
        self._check_form(graph)
        units = fused_units(graph)
        try:
            found, notes = self.ask(graph)
        except (WorkerError, ModelError) as error:
            self._check_starts(error)
            placement = self.in_parts(graph, units, error)
        else:
            placement = replace(self.as_a_whole(graph, units, found), notes=notes)
        coarse = precision_notes(units, self.engine.fused_accuracy_level)
        return replace(placement, notes=(*placement.notes, *coarse))

    def ask(self, graph: Graph) -> tuple[Assignment, tuple[str, ...]]:
        from offloadlab.formats import onnx

        # A result that nothing reads would be dropped with its operator, which we still have to place.
        model = onnx.for_runtime(graph, graph.unread, zeros_if_missing=True)
        provider = self.engine.configured
        return self.engine.attempt(
            lambda config: onnxruntime.assignment(model, provider, config, self.report_options)
        )

    def as_a_whole(self, graph: Graph, units: Sequence[Unit], found: Assignment) -> Placement:
        taken, refusals = self.sorted_out(units, found)
        whole = WholeModel(lambda device, *_: self.engine.executable(graph, units, device))
        return Placement([Group(taken)], refusals, are_regions=not refusals, whole=whole)

    def in_parts(self, graph: Graph, units: Sequence[Unit], error: Exception) -> Placement:
        """ONNX Runtime refuses a model whole. Asking about each operator finds those that it is for."""
        taken: set[int] = set()
        notes: tuple[str, ...] = ()
        refusals: dict[int, Sequence[Refusal]] = {}
        for unit in units:
            try:
                found, changes = self.ask(graph.part(unit.nodes, unit.outputs))
            except (WorkerError, ModelError) as own:
                refusals[index_of(unit)] = [
                    Refusal(f"ONNX Runtime cannot run it: {reason(own)}", "no kernel")
                ]
            else:
                accepted, refused = self.sorted_out([unit], found)
                taken, refusals, notes = taken | accepted, refusals | refused, notes or changes
        note = (
            f"ONNX Runtime was asked about each operator, as it cannot load the whole model: {reason(error)}."
        )
        return Placement([Group(taken)], refusals, are_regions=False, notes=(note, *notes))

    def sorted_out(
        self, units: Sequence[Unit], found: Assignment
    ) -> tuple[set[int], dict[int, Sequence[Refusal]]]:
        """The indices of the units that the provider takes, and the refusals of the others."""
        provider, owners = self.engine.provider, owners_of(units, found.pieces)
        given = self.reasons_in(found)
        refusals = {
            index_of(unit): list(dict.fromkeys(why for node in unit.own for why in given.get(node.index, ())))
            or [Refusal(f"{provider} leaves it to {owner}, and gives no reason", "no reason", kind="unknown")]
            for unit, owner in owners.items()
            if owner != provider
        }
        return set(map(index_of, units)) - set(refusals), {**refusals}

    def reasons_in(self, found: Assignment) -> Mapping[int | None, Sequence[Refusal]]:
        """By operator index. ONNX Runtime itself gives none."""
        return {}

    def _check_starts(self, error: Exception) -> None:
        """A provider that fails on any model must not be taken for one that refuses each operator."""
        if isinstance(error.__context__, TimeoutError):
            raise error
        try:
            self.ask(collect([ops.relu(ops.input("x", (1, 4)))]))
        except RefusalError as always:
            raise TargetError(
                f"{self.toolchain} cannot work with these options: {reason(always)}."
            ) from error

    def _check_form(self, graph: Graph) -> None:
        from offloadlab.formats import onnx

        if quantized := onnx.foreign_quantized(graph):
            raise TargetError(
                f"{self.name} takes ONNX models and float graphs, but this model computes on quantized data "
                f"in {listing(quantized, most=2)}. Use the float model, export the quantized one to ONNX, "
                "or choose another target, such as xnnpack."
            )


def index_of(unit: Unit) -> int:
    assert unit.view.index is not None, "the partitioner numbers every node"
    return unit.view.index


def as_pairs(options: Mapping[str, Any] | str | None) -> tuple[tuple[str, str], ...]:
    """A provider's options as ONNX Runtime takes them. As text they are a=1,b=2 or a JSON object."""
    given: Any = options or {}
    with suppress(ValueError):
        if isinstance(given, str):
            is_json = given.lstrip().startswith("{")
            given = (
                json.loads(given)
                if is_json
                else dict(item.strip().split("=", 1) for item in given.split(","))
            )
    if not isinstance(given, Mapping):
        raise TargetError(
            f"provider_options is a dict, or text such as a=1,b=2 or a JSON object, not {options!r}."
        )
    return tuple(
        (str(key), str(int(value) if isinstance(value, bool) else value)) for key, value in given.items()
    )
