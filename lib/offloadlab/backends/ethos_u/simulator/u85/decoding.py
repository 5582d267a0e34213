"""What the registers of Ethos-U85 mean at each operation."""

from functools import lru_cache
from operator import itemgetter

import numpy as np

from offloadlab.backends.ethos_u.simulator import fields
from offloadlab.backends.ethos_u.simulator.commands import Hardware, Registers
from offloadlab.backends.ethos_u.simulator.fields import extend, mode
from offloadlab.backends.ethos_u.simulator.operations import (
    ACCUMULATORS,
    TABLES,
    UNIT,
    Convolution,
    Elementwise,
    FeatureMap,
    Indices,
    OnChip,
    Operand,
    Operation,
    OutputStage,
    Pooling,
    Product,
    Resize,
    Sampling,
    Scalar,
    Scale,
    Scales,
    Shape,
    Span,
    StreamError,
    Table,
    Transfer,
    Window,
)
from offloadlab.backends.ethos_u.simulator.output import CURVES
from offloadlab.backends.ethos_u.simulator.u85 import weights
from offloadlab.base.errors import UnsupportedError

_POOLS = dict(
    enumerate(
        ["MAX_POOL", "AVERAGE_POOL", "REDUCE_SUM", "SUM_POOL", "LOAD", "MIN_POOL", "ARG_MAX_X", "ARG_MAX_Y"]
    )
)
_ELEMENTWISE = {
    **dict(enumerate(["MUL", "ADD", "SUB", "MIN", "MAX", "LRELU", "ABS", "CLZ", "SHR", "SHL", "LSR", "DIV"])),
    **dict(enumerate(["EQUAL", "NOT_EQUAL", "GREATER_EQUAL", "GREATER"], 16)),
    **dict(enumerate(["AND", "OR", "XOR", "NOT"], 33)),
    42: "AND_NOT",
}
_UNARY = {"LRELU", "ABS", "CLZ", "NOT"}
_RESIZES = {0: "BILINEAR", 2: "NEAREST"}
_ROUNDINGS = dict(enumerate(["double", "natural", "double upward", "symmetric", "toward zero", "floor"]))
_TRANSPOSES = {0: (0, 1, 2), 1: (1, 0, 2), 2: (0, 2, 1), 3: (1, 2, 0), 6: (2, 0, 1), 7: (2, 1, 0)}
_TABLES = {
    0: None,
    1: ("lookup", 0, "uint8"),
    4: ("lookup", -128, "int8"),
    5: ("lookup", -128, "int16"),
    7: ("lookup", -128, "int32"),
    8: ("interpolation", -32768, "int16"),
    9: ("interpolation", -32768, "int32"),
    10: ("tanh", 0, "int16"),
    11: ("sigmoid", 0, "int16"),
}
"""The function, the lowest input and the type of the result."""
_MICRO_BLOCK_AREAS = dict(enumerate([1, 2, 4, 4, 8, 16]))
_STORAGE = {0: "memory", 2: "chained", 3: "none"}
_SCALAR, _NO_OUTPUT, _INDEXED = 8, 0x40, 0x800
_OUTPUT_REGISTERS = itemgetter("OFM_PRECISION", "OFM_SCALE", "ACTIVATION", "ACTIVATION_MIN", "ACTIVATION_MAX")
_UNCHANGED = OutputStage(UNIT, False, 0, None, None)


def decode(hardware: Hardware, offset: int, command: str, parameter: int, registers: Registers) -> Operation:
    if command == "DMA_START":
        return _transfer(offset, registers)
    if command == "BRANCH":
        raise UnsupportedError("the simulator does not follow branches, which loops and conditions use.")
    shape = fields.result_shape(registers)
    ofm, output = _result(registers, shape)
    if command == "ELEMENTWISE":
        name = mode(_ELEMENTWISE, parameter, "elementwise mode")
        return _elementwise(offset, name, registers, ofm, _without_scale_stream(output))
    if command == "RESIZE":
        name = mode(_RESIZES, parameter, "resize mode")
        size = (registers["KERNEL_HEIGHT_M1"] + 1, registers["KERNEL_WIDTH_M1"] + 1, shape[2])
        axes = (_sampling(registers, axis) for axis in "YX")
        return Resize(offset, name, _input(registers, "IFM", size), ofm, _without_scale_stream(output), *axes)
    name = mode(_POOLS, parameter, "pooling mode") if command == "POOL" else command
    (window, (height, width)), start = fields.window(registers, shape), _start(registers, shape)
    scales = _scales(registers) if output.per_channel else None
    if name == "LOAD":
        nothing = Scalar(0, np.dtype(np.int8), 0)
        return Pooling(offset, name, start or nothing, ofm, output, window, scales)
    depth = registers["IFM_DEPTH_M1"] + 1 if name in ("CONV", "REDUCE_SUM") else shape[2]
    ifm = _input(registers, "IFM", (height, width, depth))
    if command == "POOL":
        if start and name in ("AVERAGE_POOL", "ARG_MAX_X", "ARG_MAX_Y"):
            raise UnsupportedError(f"the simulator does not know how {name} continues from earlier sums.")
        return Pooling(offset, name, ifm, ofm, output, window, scales, start)
    if name == "CONV" and mode({0: False, 1: True}, parameter, "convolution mode"):
        if window.taps != (1, 1):
            raise UnsupportedError("the simulator knows weights from IFM2 only for a 1×1 kernel.")
        ifm2 = _input(registers, "IFM2", (1, shape[2], depth))
        return Product(offset, "MATMUL", ifm, ofm, _without_scale_stream(output), window, ifm2, start)
    layout = _layout(hardware, name, registers, ifm, window)
    count = 1 if layout.fast else weights.DECODERS[hardware.macs]
    streams = tuple(fields.stream(registers, "WEIGHT", number) for number in range(count))
    biases = None if output is _UNCHANGED else _scales(registers)
    return Convolution(offset, name, ifm, ofm, output, window, streams, layout, biases, start)


def _layout(
    hardware: Hardware, name: str, registers: Registers, ifm: Operand, window: Window
) -> weights.Layout:
    order = "part-kernel-first" if registers["KERNEL_STRIDE"] & 4 else "depth-first"
    area = mode(_MICRO_BLOCK_AREAS, registers["ACC_FORMAT"] >> 8 & 7, "micro-block")
    return weights.Layout(
        "depthwise" if name == "DEPTHWISE" else order,
        registers["OFM_DEPTH_M1"] + 1,
        window.taps,
        1 if name == "DEPTHWISE" else ifm.shape[2],
        window.strides,
        window.dilation,
        ifm.dtype.itemsize,
        block_depth=registers["OFM_BLK_DEPTH_M1"] + 1,
        micro_block_depth=hardware.macs // (8 * area),
        macs=hardware.macs,
        sparse=bool(registers["WEIGHT_FORMAT"] & 0x10),
        fast=bool(registers["WEIGHT_FORMAT"] & 1),
    )


def _scales(registers: Registers) -> Scales:
    readers = {0: weights.read_narrow_scales, 1: weights.read_wide_scales}
    read = mode(readers, registers["ACC_FORMAT"] & 3, "accumulator format")
    return Scales((fields.stream(registers, "SCALE"),), read)


def _start(registers: Registers, shape: Shape) -> Operand | None:
    source = mode({0: "zeros", 1: "kept", 2: "IFM2"}, registers["ACC_FORMAT"] >> 4 & 3, "accumulator input")
    if source == "IFM2":
        return _input(registers, "IFM2", shape)
    return _accumulators(shape) if source == "kept" else None


def _accumulators(shape: Shape) -> OnChip:
    return OnChip(shape, np.dtype(np.int64), 0, ACCUMULATORS)


def _elementwise(
    offset: int, name: str, registers: Registers, ofm: FeatureMap | OnChip, output: OutputStage
) -> Elementwise:
    ifm = _operand(registers, "IFM")
    ifm2 = None if name in _UNARY else _operand(registers, "IFM2")
    if name == "MUL" and ifm.dtype.itemsize == 4:
        output = output._replace(scale=output.scale._replace(multiplier=1))
    # An operand's rounding is one bit, with the same meaning as in the result's three.
    first, second = (_scale(registers[f"{role}_SCALE"] & ~(3 << 46)) for role in ("IFM", "IFM2"))
    return Elementwise(offset, name, ifm, ofm, output, ifm2, (first, second))


def _operand(registers: Registers, role: str) -> Operand:
    """Of an elementwise operation, where either can be broadcast, or be the scalar."""
    flags = registers[f"{role}_BROADCAST"]
    if flags == _SCALAR:
        dtype, zero_point = fields.number_format(registers, role)
        return Scalar(
            extend(registers["OP_SCALAR"], dtype.kind == "i", 8 * min(dtype.itemsize, 4)), dtype, zero_point
        )
    mode(dict.fromkeys(range(_SCALAR)), flags, f"{role} broadcast mode")
    return _input(registers, role, fields.broadcast(fields.result_shape(registers), flags))


def _input(registers: Registers, role: str, shape: Shape) -> FeatureMap | OnChip:
    storage = mode(_STORAGE, registers[f"{role}_PRECISION"] >> 14, f"{role} storage")
    if storage == "none":
        raise StreamError(f"it needs its {role}, which has no storage.")
    if storage == "chained":
        return OnChip(shape, *fields.number_format(registers, role), registers[f"{role}_REGION"])
    return fields.feature_map(registers, role, shape)


def _result(registers: Registers, shape: Shape) -> tuple[FeatureMap | OnChip, OutputStage]:
    if registers["ACC_FORMAT"] & _NO_OUTPUT:
        return _accumulators(shape), _UNCHANGED
    output = _output_stage(*fields.number_format(registers, "OFM"), *_OUTPUT_REGISTERS(registers))
    height, width, depth = (shape[axis] for axis in output.axes)
    return _input(registers, "OFM", (height, width, depth)), output


@lru_cache(maxsize=256)
def _output_stage(
    dtype: np.dtype, zero_point: int, precision: int, scale: int, activation: int, minimum: int, maximum: int
) -> OutputStage:
    table = _table(activation, dtype)
    low, high = extend(minimum, precision & 1), extend(maximum, precision & 1)
    if table and table.function in CURVES:
        low, high = -32768, 32767
    clamps = not activation & 0x1000
    return OutputStage(
        _scale(scale),
        not precision & 0x100,
        zero_point,
        low if clamps else None,
        high if clamps else None,
        table,
        mode(_TRANSPOSES, precision >> 11 & 7, "transposition"),
        (None, 0, 1, 2)[precision >> 9 & 3],
    )


def _table(activation: int, dtype: np.dtype) -> Table | None:
    kind = mode(_TABLES, activation & 0x1F, "activation function")
    if kind is None:
        return None
    function, lowest, result = kind
    if dtype != result:
        raise StreamError(f"its table gives {result}, but its result is {dtype}.")
    size = 256 * dtype.itemsize if function == "lookup" else 2048
    return Table(function, lowest, Span(TABLES, size * (activation >> 5 & 7), size))


def _without_scale_stream(output: OutputStage) -> OutputStage:
    if output.per_channel:
        raise UnsupportedError("the simulator knows a scale stream only for convolutions and pooling.")
    return output


def _scale(value: int) -> Scale:
    rounding = mode(_ROUNDINGS, value >> 45, "rounding mode")
    return Scale(value & 0x7FFF_FFFF, value >> 32 & 0x3F, rounding, headroom=value >> 38 & 0x1F)


def _sampling(registers: Registers, axis: str) -> Sampling:
    denominator, step = registers[f"RESIZE_{axis}_SCALE_N_M1"] + 1, registers[f"RESIZE_{axis}_STEP"]
    whole, remainder = step >> 32 & 0xF, step & 0x7FF
    offset = extend(registers[f"RESIZE_{axis}_OFFSET"], True, 12)
    return Sampling(whole * denominator + remainder, offset, denominator)


def _transfer(offset: int, registers: Registers) -> Transfer:
    source, destination = registers["DMA0_SRC_REGION"], registers["DMA0_DST_REGION"]
    dimensions = mode({0: 1, 1: 2, 2: 3}, source >> 9 & 3, "DMA stride mode")
    counts = (
        registers["DMA0_SIZE1"] if dimensions > 2 else 1,
        registers["DMA0_SIZE0"] if dimensions > 1 else 1,
    )
    if source & destination & _INDEXED:
        raise StreamError("both of its sides are indexed.")
    indices = None
    if (source | destination) & _INDEXED:
        where = (registers[f"DMA0_IDX{field}"] for field in ("_REGION", "", "_SKIP1", "_MAX"))
        indices = Indices("source" if source & _INDEXED else "destination", *where)
    return Transfer(
        offset,
        "DMA",
        fields.dma_end(registers, "SRC", TABLES),
        fields.dma_end(registers, "DST", TABLES),
        counts,
        _dma_strides(registers, "SRC"),
        _dma_strides(registers, "DST"),
        indices,
    )


def _dma_strides(registers: Registers, end: str) -> tuple[int, int]:
    """Between planes, and between rows."""
    return extend(registers[f"DMA0_{end}_STRIDE1"], True, 32), extend(
        registers[f"DMA0_{end}_STRIDE0"], True, 32
    )
