"""ONNX Runtime, with any installed execution provider. Its assignment API says who takes what."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from offloadlab.backends.onnxruntime.engine import OnnxRuntimeEngine, reason
from offloadlab.backends.onnxruntime.precision import INT8_LEVEL, precision_notes
from offloadlab.base.errors import ModelError, TargetError
from offloadlab.base.words import listing
from offloadlab.ir import Graph
from offloadlab.partitioning import Group, Placement, Refusal, Toolchain, WholeModel
from offloadlab.units import Unit, fused_units
from offloadlab.workers import onnxruntime
from offloadlab.workers.onnxruntime import CPU
from offloadlab.workers.worker import RefusalError

Pieces = Sequence[tuple[str, Sequence[str]]]

_SWITCH = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}


class OnnxRuntime(Toolchain):
    name = "onnxruntime"
    engine: OnnxRuntimeEngine

    def __init__(
        self,
        provider: str = CPU,
        x64quantprecision: bool | int | str = True,
        qdq_matmulnbits_accuracy_level: int | str = INT8_LEVEL,
    ) -> None:
        precise = _SWITCH.get(str(x64quantprecision).lower())
        if precise is None:
            raise TargetError(f"x64quantprecision is 1 or 0, not {x64quantprecision!r}.")
        level = str(qdq_matmulnbits_accuracy_level)
        if level not in ("0", "1", "2", "3", "4"):
            raise TargetError(f"qdq_matmulnbits_accuracy_level is from 0 to 4, not {level}.")
        self.engine = OnnxRuntimeEngine(str(provider), precise, fused_accuracy_level=int(level))
        self.engine.check_provider()
        self.toolchain = f"ONNX Runtime's {provider}"

    @property
    def settings(self) -> Mapping[str, Any]:
        engine, level = self.engine, self.engine.fused_accuracy_level
        chosen = {} if level == INT8_LEVEL else {"qdq_matmulnbits_accuracy_level": level}
        return {"provider": engine.provider, "x64quantprecision": int(engine.x64quantprecision), **chosen}

    def place(self, graph: Graph) -> Placement:
        _check_form(graph)
        units = fused_units(graph)
        try:
            pieces, notes = self._ask(graph)
        except (RefusalError, ModelError) as error:
            placement = self._place_each(graph, units, reason(error))
        else:
            whole = WholeModel(lambda device, *_: self.engine.executable(graph, units, device))
            placement = replace(self._placement(owners_of(units, pieces)), notes=notes, whole=whole)
        coarse = precision_notes(units, self.engine.fused_accuracy_level)
        return replace(placement, notes=(*placement.notes, *coarse))

    def _ask(self, graph: Graph) -> tuple[Pieces, tuple[str, ...]]:
        from offloadlab.formats import onnx

        # A result that nothing reads would be dropped with its operator, which we still have to place.
        model = onnx.for_runtime(graph, graph.unread, zeros_if_missing=True)
        return self.engine.attempt(lambda config: onnxruntime.assignment(model, self.engine.provider, config))

    def _place_each(self, graph: Graph, units: Sequence[Unit], why: str) -> Placement:
        """ONNX Runtime refuses a model whole. Asking about each operator finds those that it is for."""
        owners: dict[Unit, str] = {}
        notes: tuple[str, ...] = ()
        refusals: dict[int, Sequence[Refusal]] = {}
        for unit in units:
            try:
                pieces, changes = self._ask(graph.part(unit.nodes, unit.outputs))
                owners |= owners_of([unit], pieces)
                notes = notes or changes
            except (RefusalError, ModelError) as error:
                refusal = Refusal(f"ONNX Runtime cannot run it: {reason(error)}", "no kernel")
                refusals[_index(unit)] = [refusal]
        placement = self._placement(owners)
        note = f"ONNX Runtime was asked about each operator, as it cannot load the whole model: {why}."
        return replace(
            placement, refusals={**placement.refusals, **refusals}, are_regions=False, notes=(note, *notes)
        )

    def _placement(self, owners: Mapping[Unit, str]) -> Placement:
        provider = self.engine.provider
        taken = Group({_index(unit) for unit, owner in owners.items() if owner == provider})
        refusals = {
            _index(unit): [
                Refusal(f"{provider} leaves it to {owner}, and gives no reason", "no reason", kind="unknown")
            ]
            for unit, owner in owners.items()
            if owner != provider
        }
        return Placement([taken], refusals, are_regions=not refusals)


def owners_of(units: Sequence[Unit], pieces: Pieces) -> dict[Unit, str]:
    """Each unit's provider. A unit that the optimiser has merged away goes with its neighbours."""
    from offloadlab.formats import onnx

    named = {onnx.operator_index(name): owner for owner, names in pieces for name in names}
    owners = {unit: named[unit.view.index] for unit in units if unit.view.index in named}
    maker = {value: unit for unit in units for value in unit.outputs}
    for unit in units:
        earlier = [owners[maker[value]] for value in unit.inputs if maker.get(value) in owners]
        if earlier:
            owners.setdefault(unit, earlier[0])
    for unit in reversed(units):
        for value in unit.inputs:
            if unit in owners and value in maker:
                owners.setdefault(maker[value], owners[unit])
    return {unit: owners.get(unit) or (pieces[0][0] if pieces else CPU) for unit in units}


def _index(unit: Unit) -> int:
    assert unit.view.index is not None, "the partitioner numbers every node"
    return unit.view.index


def _check_form(graph: Graph) -> None:
    from offloadlab.formats import onnx

    if quantized := onnx.foreign_quantized(graph):
        raise TargetError(
            f"onnxruntime takes ONNX models and float graphs, but {listing(quantized, most=2)} of this model "
            "compute on quantized data. Use the float model, export the quantized one to ONNX, "
            "or choose another target, such as xnnpack."
        )
