"""What the registers of Ethos-U55 and U65 mean at each operation."""

from functools import lru_cache
from operator import itemgetter

import numpy as np

from offloadlab.backends.ethos_u.simulator import fields
from offloadlab.backends.ethos_u.simulator.commands import Hardware, Registers
from offloadlab.backends.ethos_u.simulator.fields import extend, feature_map, mode
from offloadlab.backends.ethos_u.simulator.operations import (
    SHRAM,
    UNIT,
    Convolution,
    Elementwise,
    FeatureMap,
    Operand,
    Operation,
    OutputStage,
    Pooling,
    Scalar,
    Scale,
    Scales,
    Span,
    Table,
    Transfer,
)
from offloadlab.backends.ethos_u.simulator.u55.weights import Layout, read_scales
from offloadlab.base.errors import UnsupportedError

_ROUNDINGS = {0: "double", 2: "natural"}
_POOLS = {0: "MAX_POOL", 1: "AVERAGE_POOL", 2: "REDUCE_SUM"}
_ELEMENTWISE = dict(enumerate(["MUL", "ADD", "SUB", "MIN", "MAX", "LRELU", "ABS", "CLZ", "SHR", "SHL"]))
_UNARY = {"LRELU", "ABS", "CLZ"}
_UNSCALED = {"MAX_POOL", "MIN", "MAX", "LRELU", "CLZ", "SHR", "SHL"}
_RANGES = {0: None, 2: "uint8", 3: "int8", 5: "int16"}
_FUNCTIONS: dict[int, str | int | None] = {0: None, 3: "tanh", 4: "sigmoid"} | {16 + n: n for n in range(8)}
"""A number is the slot of a table."""
_TABLE_AREA, _TABLE_SLOT = 2048, 256
_OUTPUT_REGISTERS = itemgetter("OFM_PRECISION", "OFM_SCALE", "ACTIVATION", "ACTIVATION_MIN", "ACTIVATION_MAX")


def decode(hardware: Hardware, offset: int, command: str, parameter: int, registers: Registers) -> Operation:
    if command == "DMA_START":
        return Transfer(offset, "DMA", _dma_end(registers, "SRC"), _dma_end(registers, "DST"))
    ofm = feature_map(registers, "OFM", fields.result_shape(registers))
    output = _output_stage(hardware.internal_bytes, ofm.dtype, ofm.zero_point, *_OUTPUT_REGISTERS(registers))
    if command == "ELEMENTWISE":
        return _elementwise(offset, mode(_ELEMENTWISE, parameter, "elementwise mode"), registers, ofm, output)
    name = mode(_POOLS, parameter, "pooling mode") if command == "POOL" else command
    window, (height, width) = fields.window(registers, ofm.shape)
    depth = registers["IFM_DEPTH_M1"] + 1 if name in ("CONV", "REDUCE_SUM") else ofm.shape[2]
    ifm = feature_map(registers, "IFM", (height, width, depth))
    if command == "POOL":
        # With padding, the hardware divides an average by the number of real taps, and ignores the scale.
        divides = name == "AVERAGE_POOL" and any(window.padding)
        return Pooling(
            offset, name, ifm, ofm, _scaled_once(output, name not in _UNSCALED and not divides), window
        )
    cores = range(mode({0: 1, 1: 2}, registers["PARALLEL_MODE"], "parallel mode"))
    weights, scales = (
        tuple(fields.stream(registers, kind, core) for core in cores) for kind in ("WEIGHT", "SCALE")
    )
    order = "part-kernel-first" if registers["KERNEL_STRIDE"] & 4 else "depth-first"
    layout = Layout(
        "depthwise" if name == "DEPTHWISE" else order,
        ofm.shape[2],
        window.taps,
        1 if name == "DEPTHWISE" else depth,
        window.dilation,
        ifm.dtype.itemsize,
        block_depth=registers["OFM_BLK_DEPTH_M1"] + 1,
        micro_block_depth=4 if hardware.macs == 32 else 8,
    )
    return Convolution(offset, name, ifm, ofm, output, window, weights, layout, Scales(scales, read_scales))


def _elementwise(
    offset: int, name: str, registers: Registers, ofm: FeatureMap, output: OutputStage
) -> Elementwise:
    ifm, flags = (
        feature_map(registers, "IFM", ofm.shape),
        0 if name in _UNARY else registers["IFM2_BROADCAST"],
    )
    ifm2: Operand | None = None
    if flags & 0x80:
        signed = registers["IFM2_PRECISION"] & 1
        value, zero_point = (extend(registers[f"IFM2_{field}"], signed) for field in ("SCALAR", "ZERO_POINT"))
        ifm2 = Scalar(value, np.dtype(np.int16 if signed else np.uint16), zero_point)
    elif name not in _UNARY:
        ifm2 = feature_map(registers, "IFM2", fields.broadcast(ofm.shape, flags))
    scales = (UNIT, UNIT)
    if name in ("ADD", "SUB"):
        scales = _operand_scales(registers, ifm.dtype)
    elif name == "LRELU":
        scales = (UNIT, _scaled_once(output, True).scale)
    elif name == "MUL" and ifm.dtype.itemsize == 4:
        output = output._replace(scale=output.scale._replace(multiplier=1))
    output = _scaled_once(output, name not in _UNSCALED)
    return Elementwise(offset, name, ifm, ofm, output, ifm2, scales, swapped=bool(flags & 0x40))


def _operand_scales(registers: Registers, dtype: np.dtype) -> tuple[Scale, Scale]:
    """What brings the operands of ADD or SUB to a common scale."""
    precision, opa, opb = registers["IFM_PRECISION"], registers["OPA_SCALE"], registers["OPB_SCALE"]
    rescaled = mode({0: None, 1: "a", 2: "b"}, precision >> 8 & 3, "operand scaling mode")
    if rescaled is None:
        return Scale(opa & 0xFFFF, 0), Scale(opb & 0xFFFF, 0)
    # One operand takes OPA_SCALE in full, whichever it is. The other is only shifted.
    headroom = 20 if dtype.itemsize == 1 else 15
    full = _scale(opa, mode(_ROUNDINGS, precision >> 14, "operand rounding mode"))._replace(headroom=headroom)
    shifted = Scale(1 << headroom - 1, 0)
    return (full, shifted) if rescaled == "a" else (shifted, full)


def _scaled_once(output: OutputStage, is_scaled: bool) -> OutputStage:
    """The stage of an operation that has no scale stream, and may ignore OFM_SCALE too."""
    if not is_scaled:
        return output._replace(scale=Scale(1, 0, output.scale.rounding), per_channel=False)
    if output.per_channel:
        raise UnsupportedError("the simulator knows a scale stream only for convolutions.")
    return output


@lru_cache(maxsize=256)
def _output_stage(
    shram_bytes: int,
    dtype: np.dtype,
    zero_point: int,
    precision: int,
    scale: int,
    activation: int,
    minimum: int,
    maximum: int,
) -> OutputStage:
    clamped = np.dtype(mode(_RANGES, activation >> 12 & 7, "activation range") or dtype)
    if dtype.itemsize > 4:
        raise UnsupportedError("only an Ethos-U85 has 64-bit results. The file is damaged.")
    low, high = int(np.iinfo(clamped).min), int(np.iinfo(clamped).max)
    # The bounds are 16 bits wide, so they cannot apply to a 32-bit range. Nor does the zero point, though
    # Vela's legacy core leaves one in the register.
    if clamped.itemsize < 4:
        low, high = max(low, extend(minimum, precision & 1)), min(high, extend(maximum, precision & 1))
    return OutputStage(
        _scale(scale, mode(_ROUNDINGS, precision >> 14, "rounding mode")),
        not precision & 0x100,
        zero_point if clamped.itemsize < 4 else 0,
        low,
        high,
        _table(mode(_FUNCTIONS, activation & 0x1F, "activation function"), clamped, dtype, shram_bytes),
    )


def _table(function: str | int | None, source: np.dtype, result: np.dtype, shram_bytes: int) -> Table | None:
    if function is None:
        return None
    if isinstance(function, str):
        if result != np.int16:
            raise UnsupportedError(f"the simulator knows the built-in {function} only for int16 results.")
        return Table(function, 0, None)
    address, lowest = shram_bytes - _TABLE_AREA + _TABLE_SLOT * function, int(np.iinfo(source).min)
    if source.itemsize == 1:
        return Table("lookup", lowest, Span(SHRAM, address, 256 * result.itemsize))
    if source == result == np.int16:
        return Table("interpolation", lowest, Span(SHRAM, address, 2048))
    raise UnsupportedError(f"the simulator does not know a table from {source} to {result}.")


def _dma_end(registers: Registers, end: str) -> Span:
    mode({0: "linear"}, registers[f"DMA0_{end}_REGION"] >> 9 & 3, "DMA stride mode")
    return fields.dma_end(registers, end, SHRAM)


def _scale(value: int, rounding: str) -> Scale:
    return Scale(value & 0xFFFF_FFFF, value >> 32 & 0x3F, rounding)
