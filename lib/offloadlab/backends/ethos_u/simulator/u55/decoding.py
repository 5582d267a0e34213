"""What the registers of Ethos-U55 and U65 mean at each operation."""

from collections.abc import Mapping
from functools import lru_cache
from operator import itemgetter
from typing import TypeVar

import numpy as np

from offloadlab.backends.ethos_u.simulator.commands import Registers
from offloadlab.backends.ethos_u.simulator.operations import (
    SHRAM,
    Convolution,
    Elementwise,
    FeatureMap,
    Operation,
    OutputStage,
    Pooling,
    Scale,
    Shape,
    Span,
    StreamError,
    Transfer,
    Window,
)
from offloadlab.base.errors import UnsupportedError

T = TypeVar("T")

_ROUNDINGS = {0: "double", 2: "natural"}
_POOLS = {0: "MAX_POOL", 1: "AVERAGE_POOL", 2: "REDUCE_SUM"}
_ELEMENTWISE = dict(enumerate(["MUL", "ADD", "SUB", "MIN", "MAX", "LRELU", "ABS", "CLZ", "SHR", "SHL"]))
_UNARY = {"LRELU", "ABS", "CLZ"}
_UPSCALES = {0: None, 1: "nearest", 2: "zeros"}
_RANGES = {0: None, 2: "uint8", 3: "int8", 5: "int16"}
_BUILT_IN_FUNCTIONS = {3: "tanh", 4: "sigmoid"}
_FIRST_TABLE = 16


def decode(offset: int, command: str, mode: int, registers: Registers) -> Operation:
    if command == "DMA_START":
        return Transfer(offset, "DMA", _dma_end(registers, "SRC"), _dma_end(registers, "DST"))
    shape = (registers["OFM_HEIGHT_M1"] + 1, registers["OFM_WIDTH_M1"] + 1, registers["OFM_DEPTH_M1"] + 1)
    ofm = _feature_map(registers, "OFM", shape)
    output = _output_stage(ofm.dtype, *_OUTPUT_REGISTERS(registers))
    if command == "ELEMENTWISE":
        return _elementwise(offset, _mode(_ELEMENTWISE, mode, "elementwise mode"), registers, ofm, output)
    name = _mode(_POOLS, mode, "pooling mode") if command == "POOL" else command
    window, (height, width) = _window(shape[:2], *_WINDOW_REGISTERS(registers))
    depth = registers["IFM_DEPTH_M1"] + 1 if name in ("CONV", "REDUCE_SUM") else shape[2]
    ifm = _feature_map(registers, "IFM", (height, width, depth))
    if command == "POOL":
        return Pooling(offset, name, ifm, ofm, output, window)
    cores = _mode({0: [""], 1: ["", "1"]}, registers["PARALLEL_MODE"], "parallel mode")
    weights, scales = (
        tuple(_stream(registers, kind, core) for core in cores) for kind in ("WEIGHT", "SCALE")
    )
    block_depth, part_kernel_first = registers["OFM_BLK_DEPTH_M1"] + 1, bool(registers["KERNEL_STRIDE"] & 4)
    return Convolution(
        offset, name, ifm, ofm, output, window, weights, scales, block_depth, part_kernel_first
    )


def _elementwise(
    offset: int, name: str, registers: Registers, ofm: FeatureMap, output: OutputStage
) -> Elementwise:
    flags = 0 if name in _UNARY else registers["IFM2_BROADCAST"]
    ifm2: FeatureMap | int | None = None
    if flags & 0x80:
        signed = registers["IFM2_PRECISION"] & 1
        ifm2 = _extend(registers["IFM2_SCALAR"], signed) - _extend(registers["IFM2_ZERO_POINT"], signed)
    elif name not in _UNARY:
        height, width, depth = (1 if flags >> axis & 1 else size for axis, size in enumerate(ofm.shape))
        ifm2 = _feature_map(registers, "IFM2", (height, width, depth))
    precision = registers["IFM_PRECISION"]
    return Elementwise(
        offset,
        name,
        _feature_map(registers, "IFM", ofm.shape),
        ofm,
        output,
        ifm2,
        swapped=bool(flags & 0x40),
        rescaled=_mode({0: None, 1: "a", 2: "b"}, precision >> 8 & 3, "operand scaling mode"),
        opa=_scale(registers["OPA_SCALE"]),
        opb=registers["OPB_SCALE"] & 0xFFFF,
        operand_rounding=_mode(_ROUNDINGS, precision >> 14, "operand rounding mode"),
    )


_MAP_FIELDS = "PRECISION ZERO_POINT REGION WIDTH0_M1 HEIGHT0_M1 HEIGHT1_M1 STRIDE_Y STRIDE_X STRIDE_C"
_MAP_REGISTERS = {
    role: itemgetter(*(f"{role}_{field}" for field in f"{_MAP_FIELDS} BASE0 BASE1 BASE2 BASE3".split()))
    for role in ("IFM", "IFM2", "OFM")
}


def _feature_map(registers: Registers, role: str, shape: Shape) -> FeatureMap:
    precision, zero_point, region, width0, height0, height1, y, x, c, *bases = _MAP_REGISTERS[role](registers)
    dtype, bricks = _format(role, precision)
    return FeatureMap(
        shape,
        dtype,
        _extend(zero_point, precision & 1),
        bricks,
        region,
        tuple(bases),
        (_extend(y, True, 32), _extend(x, True, 32), _extend(c, True, 32)),
        width0 + 1,
        (height0 + 1, height1 + 1),
    )


@lru_cache(maxsize=256)
def _format(role: str, precision: int) -> tuple[np.dtype, bool]:
    size = _mode({0: 1, 1: 2, 2: 4}, precision >> (1 if role == "OFM" else 2) & 3, f"{role} precision")
    bricks = _mode({0: False, 1: True}, precision >> 6 & 3, f"{role} layout")
    return np.dtype(f"<{'i' if precision & 1 else 'u'}{size}"), bricks


_WINDOW_REGISTERS = itemgetter(
    "KERNEL_HEIGHT_M1",
    "KERNEL_WIDTH_M1",
    "KERNEL_STRIDE",
    "IFM_UPSCALE",
    *(f"IFM_PAD_{side}" for side in ("TOP", "LEFT", "BOTTOM", "RIGHT")),
)


@lru_cache(maxsize=256)
def _window(
    positions: tuple[int, int], height_m1: int, width_m1: int, flags: int, upscale: int, *padding: int
) -> tuple[Window, tuple[int, int]]:
    """The window, and the height and width of the input that it reads, which no register holds."""
    if flags & 0x20:
        raise UnsupportedError("the simulator does not know the weight order of the 4×4 kernel split.")
    top, left, bottom, right = padding
    strides = (1 + (flags >> 1 & 1) + 2 * (flags >> 9 & 7), 1 + (flags & 1) + 2 * (flags >> 6 & 7))
    dilation = (1 + (flags >> 4 & 1), 1 + (flags >> 3 & 1))
    taps = (height_m1 // dilation[0] + 1, width_m1 // dilation[1] + 1)
    extent = ((positions[0] - 1) * strides[0] + height_m1 + 1, (positions[1] - 1) * strides[1] + width_m1 + 1)
    height, width = extent[0] - top - bottom, extent[1] - left - right
    if height < 0 or width < 0:
        raise StreamError(f"its padding {padding} is larger than the {extent[0]}×{extent[1]} that it covers.")
    mode = _mode(_UPSCALES, upscale, "upscaling mode")
    fetched = ((height + 1) // 2, (width + 1) // 2) if mode else (height, width)
    return Window(taps, strides, dilation, (top, left, bottom, right), mode, extent), fetched


_OUTPUT_REGISTERS = itemgetter("OFM_PRECISION", "OFM_SCALE", "ACTIVATION", "ACTIVATION_MIN", "ACTIVATION_MAX")


@lru_cache(maxsize=256)
def _output_stage(
    dtype: np.dtype, precision: int, scale: int, activation: int, minimum: int, maximum: int
) -> OutputStage:
    function = activation & 0x1F
    if function in _BUILT_IN_FUNCTIONS:
        raise UnsupportedError(
            f"the hardware's built-in {_BUILT_IN_FUNCTIONS[function]}, which LSTMs and 16-bit TANH and "
            "LOGISTIC use, has no published definition and is not simulated. To check the rest, keep those "
            "operators on the host, with ol.partition(graph, target, host=[index])."
        )
    tables = {0: None} | {_FIRST_TABLE + slot: slot for slot in range(8)}
    clamped = np.dtype(_mode(_RANGES, activation >> 12 & 7, "activation range") or dtype)
    low, high = int(np.iinfo(clamped).min), int(np.iinfo(clamped).max)
    # The bounds are 16 bits wide, so they cannot apply to a 32-bit range.
    if clamped.itemsize < 4:
        low, high = max(low, _extend(minimum, precision & 1)), min(high, _extend(maximum, precision & 1))
    return OutputStage(
        _scale(scale) if precision & 0x100 else None,
        _mode(_ROUNDINGS, precision >> 14, "rounding mode"),
        low,
        high,
        _mode(tables, function, "activation function"),
        clamped,
    )


def _stream(registers: Registers, kind: str, core: str) -> Span:
    return Span(
        registers[f"{kind}_REGION"], registers[f"{kind}{core}_BASE"], registers[f"{kind}{core}_LENGTH"]
    )


def _dma_end(registers: Registers, end: str) -> Span:
    flags = registers[f"DMA0_{end}_REGION"]
    _mode({0: "linear"}, flags >> 9 & 3, "DMA stride mode")
    return Span(SHRAM if flags & 0x100 else flags & 7, registers[f"DMA0_{end}"], registers["DMA0_LEN"])


def _scale(value: int) -> Scale:
    return Scale(value & 0xFFFF_FFFF, value >> 32 & 0x3F)


def _extend(value: int, signed: int, bits: int = 16) -> int:
    """The low bits of a register as a number."""
    value &= (1 << bits) - 1
    return value - (1 << bits) if signed and value >> (bits - 1) else value


def _mode(known: Mapping[int, T], code: int, what: str) -> T:
    if code not in known:
        raise UnsupportedError(
            f"the simulator does not know {what} {code}. The file is damaged, or comes from another Vela."
        )
    return known[code]
