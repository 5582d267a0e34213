"""The opcodes of Ethos-U85: those of every Ethos-U, and its own."""

from offloadlab.backends.ethos_u.simulator import fields
from offloadlab.backends.ethos_u.simulator.commands import HAS_DATA, numbered

OPERATIONS = {**fields.OPERATIONS, 0x007: "RESIZE", HAS_DATA | 0x100: "BRANCH"}
COMMANDS = {
    **fields.COMMANDS,
    **OPERATIONS,
    0x108: "IFM_BROADCAST",
    **numbered(0x12A, "RESIZE_", "X_SCALE_N_M1 Y_SCALE_N_M1 X_OFFSET Y_OFFSET"),
    0x12E: "WEIGHT_FORMAT",
    0x134: "DMA0_IDX_REGION",
    **numbered(HAS_DATA | 0x25, "", "IFM_SCALE IFM2_SCALE OP_SCALAR"),
    **numbered(HAS_DATA | 0x33, "DMA0_", "SRC_STRIDE0 SRC_STRIDE1 DST_STRIDE0 DST_STRIDE1"),
    **numbered(HAS_DATA | 0x37, "DMA0_", "IDX IDX_MAX IDX_SKIP1"),
    **numbered(HAS_DATA | 0x90, "WEIGHT", "1_BASE 1_LENGTH 2_BASE 2_LENGTH 3_BASE 3_LENGTH"),
    **numbered(HAS_DATA | 0x96, "RESIZE_", "X_STEP Y_STEP"),
}
