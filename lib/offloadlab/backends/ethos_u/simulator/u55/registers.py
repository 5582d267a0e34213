"""The opcodes of Ethos-U55 and U65."""

from offloadlab.backends.ethos_u.simulator.commands import HAS_DATA, STOP, numbered

OPERATIONS = {0x002: "CONV", 0x003: "DEPTHWISE", 0x005: "POOL", 0x006: "ELEMENTWISE", 0x010: "DMA_START"}
# Operations run to completion here, one after another, so these have nothing to do.
_SIGNALS = {0x000: STOP, 0x001: "IRQ", 0x011: "DMA_WAIT", 0x012: "KERNEL_WAIT", 0x013: "PMU_MASK"}


_ADDRESSES = "BASE0 BASE1 BASE2 BASE3 STRIDE_X STRIDE_Y STRIDE_C"
_TILES = "WIDTH0_M1 HEIGHT0_M1 HEIGHT1_M1"
_REGISTERS = {
    **numbered(0x100, "IFM_", "PAD_TOP PAD_LEFT PAD_RIGHT PAD_BOTTOM DEPTH_M1 PRECISION - UPSCALE"),
    **numbered(0x109, "IFM_", f"ZERO_POINT {_TILES} IB_END - REGION"),
    **numbered(0x111, "OFM_", "WIDTH_M1 HEIGHT_M1 DEPTH_M1 PRECISION BLK_WIDTH_M1 BLK_HEIGHT_M1"),
    **numbered(0x117, "OFM_", f"BLK_DEPTH_M1 ZERO_POINT - {_TILES} - - REGION"),
    **numbered(0x120, "KERNEL_", "WIDTH_M1 HEIGHT_M1 STRIDE"),
    **numbered(0x123, "", "PARALLEL_MODE ACC_FORMAT ACTIVATION ACTIVATION_MIN ACTIVATION_MAX"),
    **numbered(0x128, "", "WEIGHT_REGION SCALE_REGION - - - AB_START - BLOCKDEP"),
    **numbered(0x130, "DMA0_", "SRC_REGION DST_REGION SIZE0 SIZE1"),
    **numbered(
        0x180, "IFM2_", f"BROADCAST SCALAR - - - PRECISION - - - ZERO_POINT {_TILES} IB_START - REGION"
    ),
    **numbered(HAS_DATA | 0x00, "IFM_", _ADDRESSES),
    **numbered(HAS_DATA | 0x10, "OFM_", _ADDRESSES),
    **numbered(HAS_DATA | 0x20, "", "WEIGHT_BASE WEIGHT_LENGTH SCALE_BASE SCALE_LENGTH"),
    **numbered(HAS_DATA | 0x24, "", "OFM_SCALE OPA_SCALE OPB_SCALE"),
    **numbered(HAS_DATA | 0x30, "DMA0_", "SRC DST LEN SKIP0 SKIP1"),
    **numbered(HAS_DATA | 0x80, "IFM2_", _ADDRESSES),
    **numbered(HAS_DATA | 0x90, "", "WEIGHT1_BASE WEIGHT1_LENGTH SCALE1_BASE SCALE1_LENGTH"),
}
COMMANDS = {**_SIGNALS, **OPERATIONS, **_REGISTERS}
