"""The plan of an ExecuTorch program. Its placement is fixed, and its own bytes are what runs."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from offloadlab import formats, reference
from offloadlab.backends.ethos_u.simulator.disassembly import Disassembly
from offloadlab.backends.ethos_u.simulator.operations import StreamError
from offloadlab.backends.ethos_u.tosa.calls import Call, cost_of, notes_on
from offloadlab.backends.ethos_u.tosa.delegates import Program, is_on_npu, options_of, prepare
from offloadlab.backends.ethos_u.tosa.matching import KEEPING_TOSA, with_sources
from offloadlab.backends.ethos_u.tosa.target import UNUSED, TosaTarget
from offloadlab.base.errors import TargetError
from offloadlab.base.words import count, listing
from offloadlab.formats.executorch import Inlined, delegate_of
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.partitioning import BaseTarget, CompiledFiles, Executable, Plan, Refusal, WholeModel
from offloadlab.partitioning.foreign import ForeignTarget
from offloadlab.partitioning.schedule import Block, as_schedule
from offloadlab.passes.ends import needed
from offloadlab.units import Unit

_LEFT = Refusal("ExecuTorch's quantizer did not mark it, or its partitioner refused it", "compiled file")
_CONVERTS = Refusal("it converts between the host's floats and integers", "conversion")
_FIXED = (
    "A program is already compiled, so its placement and options are fixed. Change the export, or try other "
    "options on the TOSA file of a delegate."
)
_NO_TOSA = (
    "A program does not hold the TOSA of its delegates, so there is nothing to compare them with. "
    f"{KEEPING_TOSA}"
)


def _is_program(graph: Graph) -> bool:
    """A part or a rewrite of a program no longer has its bytes."""
    return formats.of(graph) is formats.EXECUTORCH and graph.origin.data is not None


def _prepare(graph: Graph, arithmetic: str | None, fallback: bool) -> Program | reference.Program:
    """With its TOSA, a program is a graph like any other, and it is its plan that runs on the simulator."""
    if isinstance(graph.origin.encoding, Inlined):
        return reference.prepare(graph, arithmetic, fallback)
    return prepare(graph, arithmetic)


def _program_of(graph: Graph) -> Graph:
    """The program as its file has it, for a graph that may have the operators of its delegates."""
    inlined = graph.origin.encoding
    return inlined.program if isinstance(inlined, Inlined) else graph


def _accelerator_of(graph: Graph) -> str | None:
    return next((options_of(call).accelerator for call in _program_of(graph).nodes if is_on_npu(call)), None)


class _ProgramTarget(TosaTarget):
    def __init__(self, calls: Sequence[Call], settings: Mapping[str, Any]) -> None:
        super().__init__(calls[0].options, settings)
        self._calls = calls

    def for_model(self, graph: Graph) -> BaseTarget:
        """Placing it again would check what Vela makes of it here, and no longer the program."""
        raise TargetError(_FIXED)

    def tune(self, graph: Graph, ram_bytes: int | None, cost_on: object) -> None:
        raise TargetError(_FIXED)

    def accepted_because(self, unit: Unit) -> str:
        return "in a delegate"

    def known_faults(self, wrong: Set[Node], graph: Graph, on_host: Set[Node]) -> Sequence[str]:
        blamed = [
            call for call in self._calls if not call.twin and not wrong.isdisjoint(call.copies.values())
        ]
        return [
            *super().known_faults(wrong, graph, on_host),
            *filter(None, (call.second_look for call in blamed)),
        ]


def _plan_of(graph: Graph, given: Any) -> Plan:
    """`given` brings the user's own configuration file, if the program was compiled with one."""
    program, inlined = _program_of(graph), graph.origin.encoding
    inlined = inlined if isinstance(inlined, Inlined) else None
    own = given.for_model(graph).options if given and given.settings else None
    calls = {node: Call(node, inlined, own) for node in program.nodes if is_on_npu(node)}
    npu = _ProgramTarget(list(calls.values()), given.settings if given else {}) if calls else None
    others = [delegate for node in program.nodes if (delegate := delegate_of(node)) and node not in calls]
    foreign = {delegate.backend: ForeignTarget(delegate.backend) for delegate in others}
    blocks: list[Block] = []
    refusals: dict[Node, tuple[Refusal, ...]] = {}
    for node in program.nodes:
        own_node = inlined.copies[node].get(node, node) if inlined else node
        if call := calls.get(node):
            unused = _unused(call)
            members = [n for n in _members(node, graph, inlined) if n not in unused and not n.is_folded]
            blocks += [Block(tuple(map(Unit.of, members)), npu, _listing(call))] if members else []
            blocks += (Block((Unit.of(member),)) for member in unused)
            refusals |= dict.fromkeys(unused, (UNUSED,))
        elif delegate := delegate_of(node):
            blocks.append(Block((Unit.of(own_node),), foreign[delegate.backend]))
        else:
            blocks.append(Block((Unit.of(own_node),)))
            refusals[own_node] = (_CONVERTS if "quantize_per_" in node.label else _LEFT,)
    not_run = [
        f"The program has {count(sum(d.backend == name for d in others), 'delegate')} for {name}, not run "
        "here: only those for an Ethos-U are."
        for name in foreign
    ]
    whole = _Run(program, inlined, calls).whole(graph)
    targets = (*filter(None, [npu]), *foreign.values()) or (ForeignTarget("an accelerator"),)
    no_reference = None if inlined else " ".join([_NO_TOSA] * bool(calls) + not_run) or None
    notes = (
        *(not_run if inlined else ()),
        *_unknown_kernels(graph),
        *notes_on(program, list(calls.values())),
    )
    return Plan(
        graph, targets, as_schedule(graph, blocks), refusals, notes, whole=whole, no_reference=no_reference
    )


def _members(call: Node, graph: Graph, inlined: Inlined | None) -> list[Node]:
    if inlined is None:
        return [call]
    return sorted([*inlined.copies[call].values(), *inlined.adapters[call]], key=graph.position.__getitem__)


def _unused(call: Call) -> list[Node]:
    used = needed(call.source) if call.source else set()
    return [copy for node, copy in call.copies.items() if node not in used and not node.is_folded]


def _listing(call: Call) -> Disassembly:
    return call.twin.disassembly(call.copies) if call.twin else Disassembly(call.stream.payload)


def _unknown_kernels(graph: Graph) -> Iterator[str]:
    unknown = [node for node in graph.nodes if "kernel" in node.attrs and not reference.runtime_of(node)]
    if unknown and not isinstance(graph.origin.encoding, Inlined):
        yield f"There is no kernel here for {listing(unknown, most=4)}, so the program cannot be run."


@dataclass(frozen=True, eq=False)
class _Run:
    """Runs the program, and gives its results as those of the graph that is planned."""

    program: Graph
    inlined: Inlined | None
    calls: Mapping[Node, Call]

    def whole(self, graph: Graph) -> WholeModel | None:
        """`graph` is all or part of the planned one. None if it has only some operators of a delegate."""
        nodes = []
        for node in self.program.nodes:
            copies = self.inlined.copies[node].values() if self.inlined else [node]
            present = {copy in graph.position for copy in copies if not copy.is_folded}
            if len(present) > 1:
                return None
            nodes += [node] * (False not in present)
        calls = list(self.calls.values())
        defects = tuple(defect for call in calls for defect in call.defects)
        cost = cost_of(self.program, calls)
        return WholeModel(partial(self._executable, graph, nodes), cost, defects=defects, part=self.whole)

    @cached_property
    def _inner(self) -> Mapping[Node, Mapping[Value, Value]]:
        """For each call, the planned graph's value for each of its source's."""
        return {
            node: {own.output: copy.output for own, copy in call.copies.items()}
            for node, call in self.calls.items()
        }

    def _executable(
        self, graph: Graph, nodes: Sequence[Node], _: object, arithmetic: str, fallback: bool
    ) -> Executable:
        for call in (self.calls[node] for node in nodes if node in self.calls):
            if call.obstacle:
                raise StreamError(call.obstacle)
        program = Program(self.program, arithmetic, nodes)
        twins = {node: call.twin for node, call in self.calls.items() if call.twin}

        def execute(arrays: Sequence[Array], tapped: bool) -> dict[Value, Array]:
            found: dict[Value, Array] = {}

            def show(call: Node, inner: Mapping[Value, Array]) -> None:
                found.update((self._inner[call][value], array) for value, array in inner.items())

            outer = program.trace(arrays, twins, show if tapped else None)
            return found | {
                self.inlined.values[v] if self.inlined else v: array for v, array in outer.items()
            }

        def run(arrays: Sequence[Array]) -> list[Array]:
            values = execute(arrays, tapped=False)
            return [np.asarray(values.get(value, value.data)) for value in graph.step.outputs]

        return Executable(run, partial(execute, tapped=True))


PROGRAMS = CompiledFiles(
    "ExecuTorch",
    _is_program,
    _accelerator_of,
    _prepare,
    _plan_of,
    options=("config", "system_config", "memory_mode"),
    with_sources=with_sources,
)
