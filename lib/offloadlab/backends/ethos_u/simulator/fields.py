"""The registers that all architectures lay out alike: feature maps, windows and the ends of a DMA."""

from collections.abc import Mapping
from functools import lru_cache
from operator import itemgetter
from typing import TypeVar

import numpy as np

from offloadlab.backends.ethos_u.simulator.commands import HAS_DATA, STOP, Registers, numbered
from offloadlab.backends.ethos_u.simulator.operations import FeatureMap, Shape, Span, StreamError, Window
from offloadlab.base.errors import UnsupportedError

T = TypeVar("T")

OPERATIONS = {0x002: "CONV", 0x003: "DEPTHWISE", 0x005: "POOL", 0x006: "ELEMENTWISE", 0x010: "DMA_START"}
# Operations run to completion here, one after another, so these have nothing to do.
_SIGNALS = {0x000: STOP, 0x001: "IRQ", 0x011: "DMA_WAIT", 0x012: "KERNEL_WAIT", 0x013: "PMU_MASK"}
_ADDRESSES = "BASE0 BASE1 BASE2 BASE3 STRIDE_X STRIDE_Y STRIDE_C"
_TILES = "WIDTH0_M1 HEIGHT0_M1 HEIGHT1_M1"
COMMANDS = {
    **_SIGNALS,
    **OPERATIONS,
    **numbered(0x100, "IFM_", "PAD_TOP PAD_LEFT PAD_RIGHT PAD_BOTTOM DEPTH_M1 PRECISION - UPSCALE"),
    **numbered(0x109, "IFM_", f"ZERO_POINT {_TILES} - - REGION"),
    **numbered(0x111, "OFM_", "WIDTH_M1 HEIGHT_M1 DEPTH_M1 PRECISION BLK_WIDTH_M1 BLK_HEIGHT_M1"),
    **numbered(0x117, "OFM_", f"BLK_DEPTH_M1 ZERO_POINT - {_TILES} - - REGION"),
    **numbered(0x120, "KERNEL_", "WIDTH_M1 HEIGHT_M1 STRIDE"),
    **numbered(0x124, "", "ACC_FORMAT ACTIVATION ACTIVATION_MIN ACTIVATION_MAX WEIGHT_REGION SCALE_REGION"),
    0x12F: "BLOCKDEP",
    **numbered(0x130, "DMA0_", "SRC_REGION DST_REGION SIZE0 SIZE1"),
    **numbered(0x180, "IFM2_", f"BROADCAST - - - - PRECISION - - - ZERO_POINT {_TILES} - - REGION"),
    **numbered(HAS_DATA | 0x00, "IFM_", _ADDRESSES),
    **numbered(HAS_DATA | 0x10, "OFM_", _ADDRESSES),
    **numbered(HAS_DATA | 0x20, "", "WEIGHT_BASE WEIGHT_LENGTH SCALE_BASE SCALE_LENGTH OFM_SCALE"),
    **numbered(HAS_DATA | 0x30, "DMA0_", "SRC DST LEN"),
    **numbered(HAS_DATA | 0x80, "IFM2_", _ADDRESSES),
}

_UPSCALES = {0: None, 1: "nearest", 2: "zeros"}
_MAP_REGISTERS = {
    role: itemgetter(
        *(f"{role}_{name}" for name in f"PRECISION ZERO_POINT REGION {_TILES} {_ADDRESSES}".split())
    )
    for role in ("IFM", "IFM2", "OFM")
}
_WINDOW_REGISTERS = itemgetter(
    "KERNEL_HEIGHT_M1",
    "KERNEL_WIDTH_M1",
    "KERNEL_STRIDE",
    "IFM_UPSCALE",
    *(f"IFM_PAD_{side}" for side in ("TOP", "LEFT", "BOTTOM", "RIGHT")),
)


def result_shape(registers: Registers) -> Shape:
    return registers["OFM_HEIGHT_M1"] + 1, registers["OFM_WIDTH_M1"] + 1, registers["OFM_DEPTH_M1"] + 1


def broadcast(shape: Shape, flags: int) -> Shape:
    """The shape of an operand that is repeated along the axes whose bits are set."""
    height, width, depth = (1 if flags >> axis & 1 else size for axis, size in enumerate(shape))
    return height, width, depth


def feature_map(registers: Registers, role: str, shape: Shape) -> FeatureMap:
    precision, zero_point, region, width0, height0, height1, *bases, x, y, c = _MAP_REGISTERS[role](registers)
    dtype, bricks = _format(role, precision)
    return FeatureMap(
        shape,
        dtype,
        extend(zero_point, precision & 1),
        bricks,
        region,
        tuple(bases),
        (extend(y, True, 32), extend(x, True, 32), extend(c, True, 32)),
        width0 + 1,
        (height0 + 1, height1 + 1),
    )


def number_format(registers: Registers, role: str) -> tuple[np.dtype, int]:
    """The dtype and the zero point."""
    precision = registers[f"{role}_PRECISION"]
    return _format(role, precision)[0], extend(registers[f"{role}_ZERO_POINT"], precision & 1)


@lru_cache(maxsize=256)
def _format(role: str, precision: int) -> tuple[np.dtype, bool]:
    size = 1 << (precision >> (1 if role == "OFM" else 2) & 3)
    bricks = mode({0: False, 1: True}, precision >> 6 & 3, f"{role} layout")
    return np.dtype(f"<{'i' if precision & 1 else 'u'}{size}"), bricks


def window(registers: Registers, shape: Shape) -> tuple[Window, tuple[int, int]]:
    """The window, and the height and width of the input that it reads, which no register holds."""
    return _window(shape[:2], *_WINDOW_REGISTERS(registers))


@lru_cache(maxsize=256)
def _window(
    positions: tuple[int, int], height_m1: int, width_m1: int, flags: int, upscale: int, *padding: int
) -> tuple[Window, tuple[int, int]]:
    if flags & 0x20:
        raise UnsupportedError("the simulator does not know the weight order of the 4×4 kernel split.")
    top, left, bottom, right = padding
    strides = (1 + (flags >> 1 & 1) + 2 * (flags >> 9 & 7), 1 + (flags & 1) + 2 * (flags >> 6 & 7))
    dilation = (1 + (flags >> 4 & 1), 1 + (flags >> 3 & 1))
    if height_m1 % dilation[0] or width_m1 % dilation[1]:
        raise StreamError(f"a kernel with dilation 2 cannot span {height_m1 + 1}×{width_m1 + 1}.")
    taps = (height_m1 // dilation[0] + 1, width_m1 // dilation[1] + 1)
    extent = ((positions[0] - 1) * strides[0] + height_m1 + 1, (positions[1] - 1) * strides[1] + width_m1 + 1)
    height, width = extent[0] - top - bottom, extent[1] - left - right
    if height < 0 or width < 0:
        raise StreamError(f"its padding {padding} is larger than the {extent[0]}×{extent[1]} that it covers.")
    upscaling = mode(_UPSCALES, upscale, "upscaling mode")
    fetched = ((height + 1) // 2, (width + 1) // 2) if upscaling else (height, width)
    return Window(taps, strides, dilation, (top, left, bottom, right), upscaling, extent), fetched


def stream(registers: Registers, kind: str, number: int = 0) -> Span:
    """Where one of the streams of WEIGHT or SCALE is."""
    name = f"{kind}{number or ''}"
    return Span(registers[f"{kind}_REGION"], registers[f"{name}_BASE"], registers[f"{name}_LENGTH"])


def dma_end(registers: Registers, end: str, internal_region: int) -> Span:
    flags = registers[f"DMA0_{end}_REGION"]
    return Span(
        internal_region if flags & 0x100 else flags & 7, registers[f"DMA0_{end}"], registers["DMA0_LEN"]
    )


def extend(value: int, signed: int, bits: int = 16) -> int:
    """The low bits of a register as a number."""
    value &= (1 << bits) - 1
    return value - (1 << bits) if signed and value >> (bits - 1) else value


def mode(known: Mapping[int, T], code: int, what: str) -> T:
    if code not in known:
        raise UnsupportedError(
            f"the simulator does not know {what} {code}. The file is damaged, or comes from another Vela."
        )
    return known[code]
