"""The plan of a model that Vela has already compiled, read from that file alone."""

from dataclasses import replace

from offloadlab.backends.ethos_u import compiled
from offloadlab.backends.ethos_u.simulator.disassembly import Disassembly
from offloadlab.ir import Graph
from offloadlab.ir.control import all_nodes, direct_bodies
from offloadlab.partitioning import BaseTarget, Cost, Executable, Plan, Refusal, WholeModel
from offloadlab.partitioning.schedule import Block, as_schedule
from offloadlab.partitioning.subgraphs import throughout
from offloadlab.units import base_units

LEFT_IN_FILE = Refusal("the compiled file has it on the host", "compiled file")
_NO_SOURCE = (
    "Vela has already compiled this model, and without its source there is nothing to compare it with. Give "
    "the source as the model, and this file as --compiled or the option compiled=."
)


def plan_of(model: Graph, target: BaseTarget) -> Plan:
    cost, note = _memory(model)
    plan = _plan_of(model, target, cost, None)
    refusals = {
        node: (LEFT_IN_FILE,) for node in all_nodes(model) if node not in plan.home and not node.is_folded
    }
    return throughout(replace(plan, refusals=refusals, notes=(note,)))


def _plan_of(model: Graph, target: BaseTarget, cost: Cost, subgraph: str | None) -> Plan:
    """Each `ethos-u` operator is a region. They pass data through the arena, so the file's order stands."""
    steps = [
        Block((unit,), target, Disassembly(compiled.payload(unit.view), {}))
        if compiled.is_npu_operator(unit.view)
        else Block((unit,))
        for unit in base_units(model, qdq=False)
    ]

    def executable(_: object, arithmetic: str, fallback: bool) -> Executable:
        program = compiled.prepare(model, arithmetic, fallback)
        return Executable(program.run_step, program.trace_step, compiled.initial_state(model))

    return Plan(
        model,
        (target,),
        as_schedule(model, steps),
        {},
        bodies={body.graph: _plan_of(body.graph, target, Cost(), body.name) for body in direct_bodies(model)},
        subgraph=subgraph,
        whole=WholeModel(
            executable, cost, on_host={n: n for n in model.nodes if not compiled.is_npu_operator(n)}
        ),
        no_reference=_NO_SOURCE,
    )


def _memory(model: Graph) -> tuple[Cost, str]:
    """The sizes that the file asks for. It holds no cycles, and does not say which memory anything is in."""
    streams = compiled.all_npu_operators(model)
    commands, weights, arena, fast = (
        [value.type.nbytes for value in {node.input(position) for node in streams}] for position in range(4)
    )
    # The fast area is the arena itself, unless the NPU has SRAM of its own and all else is in DRAM.
    is_dedicated = max(fast) != max(arena)
    note = (
        f"The file asks for an arena of {max(arena):,} bytes"
        + (f" and {max(fast):,} bytes of dedicated SRAM" if is_dedicated else "")
        + f". It holds {sum(weights):,} bytes of the NPU's weights and {sum(commands):,} of commands, and is "
        f"{len(model.origin.encoding.data):,} bytes in all. It has no estimate of cycles."
    )
    stored = None if is_dedicated else sum(weights)
    return Cost(None, max(fast), stored, file_bytes=len(model.origin.encoding.data)), note
