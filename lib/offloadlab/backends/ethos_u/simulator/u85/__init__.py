"""The architecture of Ethos-U85."""

from offloadlab.backends.ethos_u.simulator.commands import Architecture, Hardware
from offloadlab.backends.ethos_u.simulator.operations import TABLES
from offloadlab.backends.ethos_u.simulator.u85.arithmetic import accumulator
from offloadlab.backends.ethos_u.simulator.u85.decoding import decode
from offloadlab.backends.ethos_u.simulator.u85.registers import COMMANDS, OPERATIONS

ARCHITECTURE = Architecture(COMMANDS, frozenset(OPERATIONS.values()), decode, accumulator, TABLES)

CONFIGURATIONS = {
    (2, macs.bit_length() - 1): Hardware(ARCHITECTURE, "ethos-u85", macs, 2048)
    for macs in (128, 256, 512, 1024, 2048)
}
"""By the product number and log2(MACs per cycle) of a payload's configuration word."""
