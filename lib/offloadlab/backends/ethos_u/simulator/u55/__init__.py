"""The architecture of Ethos-U55 and U65."""

from offloadlab.backends.ethos_u.simulator.commands import Architecture, Hardware
from offloadlab.backends.ethos_u.simulator.operations import SHRAM
from offloadlab.backends.ethos_u.simulator.u55.arithmetic import accumulator
from offloadlab.backends.ethos_u.simulator.u55.decoding import decode
from offloadlab.backends.ethos_u.simulator.u55.registers import COMMANDS, OPERATIONS

ARCHITECTURE = Architecture(COMMANDS, frozenset(OPERATIONS.values()), decode, accumulator, SHRAM)

CONFIGURATIONS = {
    (product, macs.bit_length() - 1): Hardware(ARCHITECTURE, family, macs, kibibytes * 1024)
    for product, family, buffers in (
        (0, "ethos-u55", {32: 16, 64: 16, 128: 24, 256: 48}),
        (1, "ethos-u65", {256: 48, 512: 48}),
    )
    for macs, kibibytes in buffers.items()
}
"""By the product number and log2(MACs per cycle) of a payload's configuration word."""
