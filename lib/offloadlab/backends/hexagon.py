"""Qualcomm's Hexagon NPU (HTP). Qualcomm's compiler places and runs, through ONNX Runtime's QNN plugin.

Its licence forbids reverse engineering, so all that is used here is the plugin's documented options, the
trace that one of them writes, and ONNX Runtime's log.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from types import MappingProxyType
from typing import Any, NoReturn

from offloadlab.backends.onnxruntime.engine import reason
from offloadlab.backends.onnxruntime.owners import places_of
from offloadlab.backends.onnxruntime.precision import QNN
from offloadlab.backends.onnxruntime.target import OnnxRuntime, as_pairs, index_of
from offloadlab.base.errors import ModelError, SetupError, TargetError, WorkerError
from offloadlab.base.words import count, listing
from offloadlab.ir import Graph
from offloadlab.partitioning import Group, Placement, Refusal, Tolerance, WholeModel
from offloadlab.partitioning.partitioner import merge_units
from offloadlab.units import Unit, fused_units
from offloadlab.workers.onnxruntime import Assignment, NoSessionError

Refusals = Mapping[int, Sequence[Refusal]]

SOCS = {"QCS6490": 35, "SM8450": 36, "SM8550": 43, "SM8650": 57, "SM8750": 69, "SM8850": 87}
"""Qualcomm's number for each chip."""
_WITHOUT_FLOATS = ("QCS6490",)

_INSTALL = (
    "hexagon needs Qualcomm's libraries, which have a licence of their own: "
    'run `pip install "onnxruntime-qnn>=2.7"`, which is the extra `qnn`.'
)
_COARSE = (
    "With 16-bit activations, this backend's operators are often many steps from exact arithmetic. If you "
    "can accept that, the option steps_16bit=N sets their limit: 256 steps are one of an 8-bit tensor."
)
_OURS = ("soc_model", "backend_type", "backend_path")
_REJECTED = re.compile(
    r"backendValidateOpConfig\(\) failed for node `(.+?)` of type `(.+?)` with error code (\d+)"
)
_STRANDED = re.compile(r"Node '(.+?)' OpType:(\w+) .* was not selected by that EP")
_NO_NEWS = "Failed to add node."


class Hexagon(OnnxRuntime):
    name = "hexagon"
    report_options = MappingProxyType(
        {"enable_framework_op_trace": "1", "framework_op_trace_dir": "{folder}"}
    )

    def __init__(
        self,
        soc: str | int = "SM8650",
        provider_options: Mapping[str, Any] | str | None = None,
        steps_16bit: int | str = 1,
    ) -> None:
        """`soc` is a chip's name, or Qualcomm's number for one that is not listed.

        `steps_16bit` is the error that an operator with a 16-bit result may add.
        """
        if not re.fullmatch("[0-9]{1,5}", str(steps_16bit)):
            raise TargetError(f"steps_16bit is a whole number of steps, such as 256, not {steps_16bit!r}.")
        self._steps_16bit = int(steps_16bit)
        self._soc = next((name for name, number in SOCS.items() if str(number) == str(soc)), str(soc).upper())
        if self._soc not in SOCS and not re.fullmatch("[1-9][0-9]*", self._soc):
            raise TargetError(
                f"soc is {listing(SOCS, 'or')}, or Qualcomm's number for another chip, not {soc!r}."
            )
        self._given = dict(as_pairs(provider_options))
        if reserved := [key for key in self._given if key in _OURS]:
            raise TargetError(
                f"hexagon sets {listing(reserved)} itself. The target onnxruntime leaves all to you."
            )
        if not find_spec("onnxruntime_qnn"):
            raise SetupError(_INSTALL)
        options = {
            "backend_type": "htp",
            "soc_model": SOCS.get(self._soc, self._soc),
            # Otherwise the CPU would compute each conversion that a trace makes an output of the model.
            "offload_graph_io_quantization": 0,
        }
        # The precise mode is for the CPU's kernels, and would turn int8 weights into uint8.
        super().__init__(QNN, x64quantprecision=False, provider_options=options | self._given)
        self.engine = replace(self.engine, name="Qualcomm's HTP backend in ONNX Runtime")
        self.toolchain = f"Qualcomm's compiler for {self._soc}"

    @property
    def settings(self) -> Mapping[str, Any]:
        options = {"provider_options": self._given} if self._given else {}
        steps = {"steps_16bit": self._steps_16bit} if self._steps_16bit != 1 else {}
        return {"soc": self._soc, **options, **steps}

    def tolerance_of(self, unit: Unit) -> Tolerance:
        usual = super().tolerance_of(unit)
        return replace(usual, steps=self._steps_16bit) if _gives_16_bits(unit) else usual

    def place(self, graph: Graph) -> Placement:
        placement = super().place(graph)
        if not any(map(_gives_16_bits, fused_units(graph))):
            return placement
        asked = f"As asked, an operator with a 16-bit result may add {count(self._steps_16bit, 'step')}."
        return replace(placement, notes=(*placement.notes, _COARSE if self._steps_16bit == 1 else asked))

    def as_a_whole(self, graph: Graph, units: Sequence[Unit], found: Assignment) -> Placement:
        """The regions are ONNX Runtime's own, and its CPU provider runs the rest, as it does on a device."""
        taken, refusals = self.sorted_out(units, found)
        members = defaultdict(set)
        for unit, place in places_of(units, found.pieces).items():
            if index_of(unit) in taken:
                members[place].add(index_of(unit))
        on_host = {unit for unit in units if index_of(unit) not in taken}
        whole = WholeModel(lambda device, *_: self.engine.executable(graph, units, device, on_host))
        return Placement([Group(indices) for indices in members.values()], refusals, whole=whole)

    def in_parts(self, graph: Graph, units: Sequence[Unit], error: Exception) -> Placement:
        """A model that ONNX Runtime cannot open gets its rows and errors, but no pass."""
        taken, refusals, fatal = self._without_fatal(graph, units, error)
        cause = f"{reason(error)}."
        if fatal:
            nodes = listing((graph.by_index[index] for index in sorted(fatal)), most=4)
            cause = f"the session ends when the compiler refuses {nodes}. Change those, or split the model."
        alert = f"ONNX Runtime cannot open this model for {self._soc}: {cause}"

        def refuse(*_: object) -> NoReturn:
            raise WorkerError("ONNX Runtime cannot open it.")

        blocks = merge_units(graph, units, [], self, [unit for unit in units if index_of(unit) in taken])
        groups = [Group([index_of(unit) for unit in block.units]) for block in blocks]
        return Placement(groups, {**refusals, **fatal}, whole=WholeModel(refuse), alerts=(alert,))

    def _without_fatal(
        self, graph: Graph, units: Sequence[Unit], error: Exception
    ) -> tuple[Collection[int], Refusals, Refusals]:
        """What is taken and refused once the operators that end the session are left out, and those."""
        fatal: dict[int, Sequence[Refusal]] = {}
        while named := self._named_in(error, units):
            fatal |= named
            units = [unit for unit in units if index_of(unit) not in fatal]
            if not units:
                break
            try:
                return *self.sorted_out(units, self.ask(_part(graph, units))[0]), fatal
            except (WorkerError, ModelError) as again:
                error = again
        each = super().in_parts(graph, units, error)
        return each.groups[0].indices, each.refusals, fatal

    def reasons_in(self, found: Assignment) -> Mapping[int | None, Sequence[Refusal]]:
        from offloadlab.formats import onnx

        reasons = self._rejections(found.log)
        for node in json.loads(found.files.get("qnn_op_trace.json", "{}")).get("unsupported_nodes", ()):
            index, said = onnx.operator_index(node["node_name"]), node["reason"]
            if said != _NO_NEWS or index not in reasons:
                reasons[index].append(_refusal(node["op_type"], said))
        return reasons

    def _rejections(self, log: Sequence[str]) -> dict[int | None, list[Refusal]]:
        from offloadlab.formats import onnx

        found = defaultdict(list)
        for name, op, code in _REJECTED.findall("\n".join(log)):
            message = (
                f"{self.toolchain} rejects this {op}, with validation error {code} and no further reason"
            )
            found[onnx.operator_index(name)].append(Refusal(message, "validation", kind="unknown"))
        return found

    def sorted_out(
        self, units: Sequence[Unit], found: Assignment
    ) -> tuple[set[int], dict[int, Sequence[Refusal]]]:
        taken, refusals = super().sorted_out(units, found)
        return taken, self._with_floats(units, refusals)

    def _with_floats(self, units: Sequence[Unit], refusals: Refusals) -> dict[int, Sequence[Refusal]]:
        """Adds the one reason that the compiler does not give, and that has a remedy."""
        hint = Refusal(
            f"{self._soc} has no float16, so it takes only quantized operators", "dtype", kind="float"
        )
        in_floats = {index_of(unit) for unit in units if any(value.type.is_float for value in unit.inputs)}
        lacks = in_floats if self._soc in _WITHOUT_FLOATS else ()
        return {index: [*found, hint] if index in lacks else found for index, found in refusals.items()}

    def _named_in(self, error: Exception, units: Sequence[Unit]) -> dict[int, Sequence[Refusal]]:
        """Those of the units that the error, or a warning before it, is about."""
        from offloadlab.formats import onnx

        if not isinstance(error, NoSessionError) or not (stranded := _STRANDED.search(error.reason)):
            return {}
        reasons = self._rejections(error.log)
        message = f"{self.toolchain} does not take this {stranded[2]}, and gives no reason"
        reasons.setdefault(onnx.operator_index(stranded[1]), [Refusal(message, "no reason", kind="unknown")])
        named = {index_of(unit): list(dict.fromkeys(reasons.get(index_of(unit), ()))) for unit in units}
        return self._with_floats(units, {index: found for index, found in named.items() if found})


def _gives_16_bits(unit: Unit) -> bool:
    return all(value.quant and value.dtype in ("int16", "uint16") for value in unit.outputs)


def _refusal(op: str, said: str) -> Refusal:
    """Without the node's name, so that operators with one cause have one reason."""
    if "are not supported by QNN EP" in said:
        return Refusal(f"QNN has no {op}", "operator", found=op, kind="operator")
    text = re.sub(r" ?`?<operator \d+>[\w/]*`?", "", said).rstrip(".")
    return Refusal(f"QNN does not take this {op}: {text}", text)


def _part(graph: Graph, units: Sequence[Unit]) -> Graph:
    """Without the floats of the QDQ groups among its outputs, which would take the groups apart."""
    nodes = {node for unit in units for node in unit.nodes}
    needed = set(graph.part(nodes).outputs)
    return graph.part(nodes, [value for unit in units for value in unit.outputs if value in needed])


TARGETS = {"hexagon": Hexagon}
