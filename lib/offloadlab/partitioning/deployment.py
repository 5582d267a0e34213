"""What a toolchain knows of the one file that goes on a board: where its tensors lie, and its bytes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from offloadlab.base.cache import Caching
from offloadlab.ir import Graph

SRAM = "SRAM"


@dataclass(frozen=True)
class Buffer:
    """A stretch of memory that is in use from one tick of the schedule to another, both included."""

    name: str
    kind: Literal["tensor", "weights", "inner"]
    """A tensor of the model, a working copy of weights, or something of the toolchain's own."""
    operator: int | None
    """The index of the operator that writes it, or whose weights it holds. None for an input."""
    memory: str
    start: int
    end: int
    first: int
    last: int

    @property
    def size(self) -> int:
        return self.end - self.start


@dataclass(frozen=True)
class Peak:
    tick: int
    operators: tuple[int, ...]
    buffers: tuple[Buffer, ...]
    """Those in use then, the largest first."""

    @property
    def size(self) -> int:
        return _covered(self.buffers)


@dataclass(frozen=True, eq=False)
class MemoryMap:
    buffers: Sequence[Buffer]
    schedule: Sequence[tuple[int, ...]]
    """For each tick, the indices of the operators that run. There are several where they are interleaved."""
    weights: Mapping[int, int]
    """The bytes that each operator's weights take in the file, by its index."""
    resident: Mapping[str, int] = field(default_factory=dict)
    """What else lies in SRAM all the time, such as "the weights", with its bytes."""

    def within(self, memory: str) -> list[Buffer]:
        return [buffer for buffer in self.buffers if buffer.memory == memory]

    def peak(self, memory: str = SRAM) -> Peak | None:
        """The moment at which most of that memory is in use."""
        buffers = sorted(self.within(memory), key=lambda buffer: -buffer.size)
        # Use grows only where a buffer begins.
        moments = (
            Peak(tick, self._running(tick), tuple(b for b in buffers if b.first <= tick <= b.last))
            for tick in sorted({buffer.first for buffer in buffers})
        )
        return max(moments, key=lambda peak: peak.size, default=None)

    def _running(self, tick: int) -> tuple[int, ...]:
        return self.schedule[min(tick, len(self.schedule) - 1)] if self.schedule else ()


def _covered(buffers: Sequence[Buffer]) -> int:
    """A result that overwrites its operand takes no memory of its own."""
    total = reached = 0
    for buffer in sorted(buffers, key=lambda buffer: buffer.start):
        total += max(0, buffer.end - max(reached, buffer.start))
        reached = max(reached, buffer.end)
    return total


@dataclass(frozen=True, eq=False, repr=False)
class CompiledFile(Caching):
    """The file to flash, and how it is made."""

    model: Graph
    """As loaded from `data`."""
    data: bytes
    suffix: str
    """How such a file's name ends."""
    compiler: str
    """Its name and version."""
    sources: Mapping[str, bytes]
    """What the compiler reads, by file name. The model comes first."""
    command: tuple[str, ...]
    """Run beside the sources, it writes `data` to `output`. Empty if the compiler alone does not."""
    output: str
    why_no_command: str
    option_files: Mapping[str, str]
    """For each of the target's options that names a file, its name among the sources."""
    host: tuple[int, ...]
    """The operators of the source that were kept from the compiler, by their position in that file."""
    is_arena_in_sram: bool
    other_sram_bytes: int
    """What lies in SRAM besides the arena."""
    obstacle: str | None
    """Why it must not be shipped, whatever a comparison shows."""
    drivers: Mapping[str, str]
    """For each custom operator of the accelerator, the method of TFLite Micro's resolver that adds it."""
    notes: tuple[str, ...] = ()
    """What the firmware must see to, such as the memory that each thing lies in."""
    warnings: tuple[str, ...] = ()
    """Where the file is not what its options asked for."""


@dataclass(frozen=True, eq=False)
class Deployment:
    """Each part is worked out when it is first asked for, since few plans are ever flashed."""

    find_memory: Callable[[], MemoryMap | None]
    find_file: Callable[[], CompiledFile]

    @cached_property
    def memory(self) -> MemoryMap | None:
        return self.find_memory()

    @cached_property
    def file(self) -> CompiledFile:
        return self.find_file()
