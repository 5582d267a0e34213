"""The plan of a model that Vela has already compiled, read from that file alone."""

from offloadlab.backends.ethos_u import compiled
from offloadlab.backends.ethos_u.simulator.disassembly import Disassembly
from offloadlab.ir import Graph
from offloadlab.partitioning import BaseTarget, Cost, Executable, Plan, Refusal, WholeModel
from offloadlab.partitioning.schedule import Block, as_schedule
from offloadlab.units import base_units

LEFT_IN_FILE = Refusal("the compiled file has it on the host", "compiled file")
_NO_SOURCE = (
    "Vela has already compiled this model, and without its source there is nothing to compare it with. Give "
    "the source as the model, and this file as --compiled or the option compiled=."
)


def plan_of(model: Graph, target: BaseTarget) -> Plan:
    """Each `ethos-u` operator is a region. They pass data through the arena, so the file's order stands."""
    steps = [
        Block((unit,), target, Disassembly(compiled.payload(unit.view), {}))
        if compiled.is_npu_operator(unit.view)
        else Block((unit,))
        for unit in base_units(model, qdq=False)
    ]
    on_host = [node for step in steps if step.target is None for node in step.units[0].nodes]
    cost, note = _memory(model)

    def executable(_: object, arithmetic: str, fallback: bool) -> Executable:
        program = compiled.prepare(model, arithmetic, fallback)
        return Executable(program.run_step, program.trace_step, compiled.initial_state(model))

    return Plan(
        model,
        (target,),
        as_schedule(model, steps),
        dict.fromkeys(on_host, (LEFT_IN_FILE,)),
        notes=(note,),
        whole=WholeModel(
            executable, cost, on_host={n: n for n in model.nodes if not compiled.is_npu_operator(n)}
        ),
        no_reference=_NO_SOURCE,
    )


def _memory(model: Graph) -> tuple[Cost, str]:
    """The sizes that the file asks for. It holds no cycles, and does not say which memory anything is in."""
    streams = compiled.npu_operators(model)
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
