"""The weight and scale streams of a convolution, put back into the order of a kernel."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from offloadlab.backends.ethos_u.simulator.commands import Decompress, Hardware
from offloadlab.backends.ethos_u.simulator.operations import Convolution, StreamError
from offloadlab.ir import Array

_INPUT_GROUP = 8
_SUB_KERNEL = 8
_SCALE_RECORD = np.dtype([("bias_low", "<u4"), ("bias_high", "i1"), ("multiplier", "<u4"), ("shift", "u1")])


class Layout(NamedTuple):
    """Everything that decides the order of a weight stream."""

    traversal: str
    """ "depth-first", "part-kernel-first" or "depthwise"."""
    outputs: int
    taps: tuple[int, int]
    inputs: int
    dilation: tuple[int, int]
    input_bytes: int
    block_depth: int
    micro_block_depth: int
    """How many output channels are computed together."""

    @staticmethod
    def of(operation: Convolution, hardware: Hardware) -> "Layout":
        depthwise = operation.name == "DEPTHWISE"
        return Layout(
            "depthwise"
            if depthwise
            else "part-kernel-first"
            if operation.part_kernel_first
            else "depth-first",
            operation.ofm.shape[2],
            operation.window.taps,
            1 if depthwise else operation.ifm.shape[2],
            operation.window.dilation,
            operation.ifm.dtype.itemsize,
            operation.block_depth,
            4 if hardware.macs == 32 else 8,
        )


class ChannelScales(NamedTuple):
    bias: Array
    multiplier: Array
    shift: Array


def read_scales(streams: Sequence[bytes], channels: int) -> ChannelScales:
    """Cores take channels in turn, and each has a stream of ten bytes per channel."""
    records = np.empty(channels, _SCALE_RECORD)
    for core, stream in enumerate(streams):
        own = records[core :: len(streams)]
        if len(stream) < own.nbytes:
            raise StreamError(f"its scale stream has {len(stream)} bytes, too few for {own.size} channels.")
        own[...] = np.frombuffer(stream, _SCALE_RECORD, own.size)
    bias = records["bias_high"].astype(np.int64) << 32 | records["bias_low"]
    return ChannelScales(
        bias, records["multiplier"].astype(np.int64), records["shift"].astype(np.int64) & 0x3F
    )


def read_weights(streams: Sequence[bytes], layout: Layout, decompress: Decompress) -> Array:
    """The kernel as outputs × height × width × inputs, from one compressed stream per core."""
    cores = len(streams)
    kernels = []
    for core, stream in enumerate(streams[: layout.outputs]):
        share = layout._replace(
            outputs=len(range(core, layout.outputs, cores)),
            block_depth=len(range(core, layout.block_depth, cores)),
        )
        kernels.append(_reorder(decompress(stream), share))
    kernel = np.empty((layout.outputs, *layout.taps, layout.inputs), np.int16)
    for core, share_of_kernel in enumerate(kernels):
        kernel[core::cores] = share_of_kernel
    return kernel


def _reorder(values: Array, layout: Layout) -> Array:
    shape = (layout.outputs, *layout.taps, layout.inputs)
    misfit = StreamError(
        f"its weight stream of {values.size:,} values does not fit a {'×'.join(map(str, shape))} kernel."
    )
    if not layout.block_depth or values.size < np.prod(shape, dtype=float):
        raise misfit
    kernel = np.empty(shape, np.int16)
    position = 0
    for box in _blocks(layout):
        target = kernel[box]
        stored, axes = _stored_shape(target.shape, layout)
        chunk = values[position : position + int(np.prod(stored))]
        if chunk.size < np.prod(stored):
            raise misfit
        position += chunk.size
        chunk = chunk.reshape(stored).transpose(axes)
        groups, group, taps, *_ = chunk.shape
        outputs, height, width, inputs = target.shape
        target[...] = chunk.reshape(groups * group, taps, -1)[:outputs, : height * width, :inputs].reshape(
            target.shape
        )
    # Vela pads with zeros, so anything else there means that the stream is not what the registers describe.
    if position != values.size or np.count_nonzero(kernel) != np.count_nonzero(values):
        raise misfit
    return kernel


def _blocks(layout: Layout) -> Iterator[tuple[slice, ...]]:
    """The boxes of the kernel in stream order: by output block, then input block, then sub-kernel."""
    for outputs, inputs, rows, columns in product(
        _steps(layout.outputs, layout.block_depth),
        _steps(layout.inputs, _input_block(layout)),
        _steps(layout.taps[0], _SUB_KERNEL // layout.dilation[0]),
        _steps(layout.taps[1], _SUB_KERNEL // layout.dilation[1]),
    ):
        yield outputs, rows, columns, inputs


def _stored_shape(box: tuple[int, ...], layout: Layout) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """How one box is stored, padding included, and the transposition that gives the order
    output group, output, tap, input group, input."""
    outputs, height, width, inputs = box
    group, taps = layout.micro_block_depth, height * width
    groups = _ceil_div(outputs, group)
    if layout.traversal == "depthwise":
        return (groups, 4 * _ceil_div(taps, 4), group), (0, 2, 1)
    if layout.traversal == "depth-first":
        return (groups, taps, _input_block(layout) // _INPUT_GROUP, group, _INPUT_GROUP), (0, 3, 1, 2, 4)
    step = 4 if layout.input_bytes == 1 else 2
    stored = (_ceil_div(inputs, _INPUT_GROUP), groups, step * _ceil_div(taps, step), group, _INPUT_GROUP)
    return stored, (1, 3, 2, 0, 4)


def _input_block(layout: Layout) -> int:
    return 32 if layout.traversal == "depth-first" and layout.input_bytes == 1 else 16


def _steps(size: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, size, step)]


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)
