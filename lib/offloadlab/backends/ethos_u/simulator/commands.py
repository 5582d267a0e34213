"""The command words of a stream, and the operations that they start."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from offloadlab.backends.ethos_u.simulator.operations import Computation, Operation, StreamError, located
from offloadlab.base.errors import Error
from offloadlab.ir import Array

STOP = "STOP"
HAS_DATA = 0x4000
"""Set in a command word when a 32-bit data word follows."""

Registers = Mapping[str, int]
Accumulate = Callable[[Array, Array, slice], Array]
"""From the stored values of the IFM and any IFM2, some rows of a result before it is scaled.

They are int64, in a new array that the caller may overwrite.
"""


@dataclass(frozen=True, eq=False)
class Architecture:
    """All that differs between generations of the NPU."""

    commands: Mapping[int, str]
    """The name of each opcode: operations, signals and registers."""
    operations: Collection[str]
    """The commands that start an operation. Any other sets the register of its name, or only waits."""
    decode: Callable[["Hardware", int, str, int, Registers], Operation]
    """From such a command's offset, name and parameter, and the registers at that point."""
    arithmetic: Callable[[Computation], Accumulate]
    """For every computation but a convolution with stored weights, which all architectures sum alike."""
    internal_region: int
    """The memory inside the NPU that a DMA can fill."""


def numbered(first: int, prefix: str, names: str) -> dict[int, str]:
    """Names for consecutive opcodes; a dash skips one."""
    return {first + step: prefix + name for step, name in enumerate(names.split()) if name != "-"}


@dataclass(frozen=True)
class Hardware:
    """The configuration that a stream was compiled for."""

    architecture: Architecture
    family: str
    macs: int
    internal_bytes: int
    """The size of the internal region, in one core."""

    @property
    def name(self) -> str:
        return f"{self.family}-{self.macs}"


@dataclass(frozen=True, eq=False)
class Stream:
    hardware: Hardware
    words: Sequence[int]

    def commands(self) -> Iterator[tuple[int, str, int]]:
        """Byte offset, name and value of each command up to STOP.

        A command with a data word has that in the low 32 bits of its value, and its parameter above.
        """
        words = iter(enumerate(self.words))
        for position, word in words:
            name, value = self.hardware.architecture.commands.get(word & 0xFFFF), word >> 16
            if name is None:
                raise StreamError(
                    f"Unknown command 0x{word & 0xFFFF:04x} at offset 0x{4 * position:x} of the command "
                    "stream. The file is damaged, or comes from a newer Vela: compile it again."
                )
            if word & HAS_DATA:
                value = value << 32 | next(words, (0, 0))[1]
            yield 4 * position, name, value
            if name == STOP:
                return
        raise StreamError(
            "The command stream ends without STOP, so it is cut short. Compile the model again."
        )

    def operations(self) -> tuple[Operation, ...]:
        """Registers keep their values until they are set again, so each operation is a snapshot of them."""
        architecture, operations = self.hardware.architecture, []
        registers: dict[str, int] = defaultdict(int)
        for offset, name, value in self.commands():
            if name not in architecture.operations:
                registers[name] = value
                continue
            try:
                operations.append(architecture.decode(self.hardware, offset, name, value, registers))
            except Error as error:
                raise located(error, name, offset) from None
        return tuple(operations)
