"""The size of the arena: what the compiler planned, what TFLite Micro adds, and a margin."""

from collections.abc import Mapping
from dataclasses import dataclass

from offloadlab.base.cache import cached
from offloadlab.base.errors import UnsupportedError, WorkerError
from offloadlab.base.quantities import in_bytes
from offloadlab.formats.tflite import needs
from offloadlab.partitioning.deployment import CompiledFile
from offloadlab.workers import micro

_ALIGNMENT = 16
_MARGIN, _MARGIN_FOR_KERNELS = 1024, 4096
"""Optimised kernels, such as CMSIS-NN's, ask for scratch buffers that the portable ones do without."""
_PER_OPERATOR, _PER_TENSOR, _PER_BUFFER, _INTERPRETER = 128, 64, 80, 1024
"""Generous sizes of TFLite Micro's records, for what cannot be measured."""


@dataclass(frozen=True)
class Arena:
    parts: Mapping[str, int]
    """In bytes, by what each is for."""
    sram_bytes: int
    """All that the model then takes of SRAM, wherever the arena lies."""

    @property
    def size(self) -> int:
        return sum(self.parts.values())


@cached
def arena_for(file: CompiledFile) -> Arena:
    """Raises UnsupportedError if TFLite Micro cannot load the file."""
    encoding = file.model.origin.encoding
    planned, has_host = needs.planned_bytes(encoding), bool({*needs.operators(encoding)} - {*file.drivers})
    calls = [node for node in file.model.nodes if node.label in file.drivers]
    # TFLite Micro's Python package has no driver for an accelerator, so it is given the rest.
    own = sum(_PER_OPERATOR + _ALIGNMENT * len((*node.inputs, *node.outputs)) for node in calls)
    tensors = sum(len(subgraph.tensors) for subgraph in encoding.model.subgraphs)
    # While it starts, it keeps a list of all buffers where the tensors will lie. Each call asks for two.
    at_start = max(0, _PER_BUFFER * (tensors + 2 * len(calls)) - planned)
    if micro.is_installed():
        how = "measured with 64-bit pointers"
        own += _measured(file, planned, at_start)
    else:
        how = "a guess, as TFLite Micro is not installed"
        own += at_start + _INTERPRETER + _PER_TENSOR * tensors + needs.unplanned_state_bytes(encoding)
    parts = {
        "the tensors that the compiler has placed": planned,
        f"TFLite Micro's records, scratch buffers and state ({how})": own,
    }
    margin = _MARGIN + _MARGIN_FOR_KERNELS * has_host
    parts["margin"] = margin + -(planned + own) % _ALIGNMENT
    return Arena(parts, file.other_sram_bytes + sum(parts.values()) * file.is_arena_in_sram)


def excess(arena: Arena, planned: int, allowed: int) -> str | None:
    """A warning, if a plan that needs `planned` bytes of SRAM is within `allowed` only without the rest."""
    if arena.sram_bytes <= allowed:
        return None
    room = allowed - (arena.sram_bytes - planned)
    return (
        f"With what TFLite Micro adds, and a margin, SRAM comes to {in_bytes(arena.sram_bytes)}, "
        f"which is {arena.sram_bytes - allowed:,} more than the budget. Measure the arena on the board"
        f"{f', or fit the model to {room:,} bytes' * (room > 0)}."
    )


def _measured(file: CompiledFile, planned: int, at_start: int) -> int:
    """What TFLite Micro needs beyond the planned tensors."""
    content = needs.host_part(file.data, file.drivers)
    plenty = 16 * (planned + len(content)) + 2**20
    try:
        added = micro.arena_used(content, plenty) - planned + at_start
    except WorkerError as error:
        complaint = micro.complaint(error)
        raise UnsupportedError(f"TFLite Micro cannot load the compiled file. It says: {complaint}.") from None
    # Its own figure leaves out what it needs only while it starts.
    while added < plenty and not _starts(content, planned + added):
        added += added // 4
    return added


def _starts(content: bytes, arena_bytes: int) -> bool:
    try:
        return micro.arena_used(content, arena_bytes) > 0
    except WorkerError:
        return False
