"""Why a plan misses its budget: the tensors at the peak, the largest weights, the slowest operators."""

from collections.abc import Iterator, Mapping, Sequence

from offloadlab.base.errors import UnsupportedError
from offloadlab.base.quantities import in_bytes
from offloadlab.base.words import count, index_ranges, listing
from offloadlab.comparison.arena import arena_for, excess
from offloadlab.comparison.budget import Limit
from offloadlab.partitioning import Plan
from offloadlab.partitioning.deployment import Buffer, MemoryMap

_MOST_NAMED = 4
_LONGEST_NAME = 40


def remarks(plan: Plan, limits: Sequence[Limit]) -> Iterator[str]:
    """For an answer: the causes, what may help, and what the figures leave out."""
    yield from causes(plan, limits)
    sram = next((limit for limit in limits if limit.name == "sram"), None)
    if sram is None or plan.deployment is None:
        return
    if not sram.is_met:
        if not hasattr(plan, "tried"):
            yield "Other options may fit: ol.fit searches them, and so does offloadlab check --fit."
        return
    try:
        arena = arena_for(plan.deployment.file)
    except UnsupportedError:
        yield "The SRAM leaves out what TFLite Micro adds, which is unknown since it cannot load the file."
        return
    if warning := excess(arena, int(sram.needed), int(sram.allowed)):
        yield warning
    elif arena.sram_bytes > sram.needed:
        yield f"With what TFLite Micro adds, and a margin, SRAM comes to {in_bytes(arena.sram_bytes)}."


def causes(plan: Plan, limits: Sequence[Limit]) -> Iterator[str]:
    missed = {limit.name for limit in limits if not limit.is_met}
    memory = plan.deployment.memory if plan.deployment and missed else None
    if memory and "sram" in missed:
        yield from at_the_peak(memory)
    if memory and memory.weights and missed & {"sram", "flash"}:
        yield f"The largest weights are those of {_largest(plan, memory.weights, 'bytes')}."
    if "fps" in missed and any(plan.cost.cycles.values()):
        yield f"Most of the time goes to {_largest(plan, plan.cost.cycles, 'cycles')}."


def at_the_peak(memory: MemoryMap) -> Iterator[str]:
    if peak := memory.peak():
        during = f", during {operators(peak.operators)}," if peak.operators else ""
        held = (f"{described(buffer)} ({count(buffer.size, 'byte')})" for buffer in peak.buffers)
        yield f"At its peak{during} SRAM holds {listing(held, most=_MOST_NAMED)}."
    if memory.resident:
        always = (f"{name} ({count(size, 'byte')})" for name, size in memory.resident.items())
        yield f"All the time, it also holds {listing(always)}."


def operators(indices: Sequence[int]) -> str:
    return f"operator{'s' * (len(indices) > 1)} {index_ranges(indices)}"


def described(buffer: Buffer) -> str:
    if buffer.kind != "tensor":
        return buffer.name if buffer.operator is None else f"{buffer.name} of operator {buffer.operator}"
    # A converter joins the names of all that it fuses, the result's first.
    name = buffer.name.partition(";")[0]
    name = name if len(name) <= _LONGEST_NAME else f"…{name[-_LONGEST_NAME:]}"
    if buffer.operator is None:
        return f"the input {name!r}" if name else "an input"
    return f"{name!r} from operator {buffer.operator}" if name else f"operator {buffer.operator}'s result"


def _largest(plan: Plan, amounts: Mapping[int, int], unit: str) -> str:
    labels = {row.index: row.op for row in plan.operators}
    ranked = [pair for pair in sorted(amounts.items(), key=lambda pair: -pair[1])[:3] if pair[1]]
    named = listing(f"{index} ({labels[index]}, {amount:,} {unit})" for index, amount in ranked)
    return f"operator{'s' * (len(ranked) > 1)} {named}"
