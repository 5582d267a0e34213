"""The opcodes of Ethos-U55 and U65: those of every Ethos-U, and their own."""

from offloadlab.backends.ethos_u.simulator import fields
from offloadlab.backends.ethos_u.simulator.commands import HAS_DATA, numbered

OPERATIONS = fields.OPERATIONS
COMMANDS = {
    **fields.COMMANDS,
    0x10D: "IFM_IB_END",
    0x123: "PARALLEL_MODE",
    0x12D: "AB_START",
    0x181: "IFM2_SCALAR",
    0x18D: "IFM2_IB_START",
    **numbered(HAS_DATA | 0x25, "", "OPA_SCALE OPB_SCALE"),
    **numbered(HAS_DATA | 0x33, "DMA0_", "SKIP0 SKIP1"),
    **numbered(HAS_DATA | 0x90, "", "WEIGHT1_BASE WEIGHT1_LENGTH SCALE1_BASE SCALE1_LENGTH"),
}
