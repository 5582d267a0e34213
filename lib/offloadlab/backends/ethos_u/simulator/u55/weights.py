"""The weight and scale streams of a convolution, put back into the order of a kernel."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from offloadlab.backends.ethos_u.simulator.filters import SUB_KERNEL, ceil_div, misfit, records, steps
from offloadlab.backends.ethos_u.simulator.operations import ChannelScales, Decompress
from offloadlab.ir import Array

_INPUT_GROUP = 8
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

    def kernel(self, streams: Sequence[bytes], decompress: Decompress) -> Array:
        """Cores take channels in turn, and each has its own compressed stream."""
        cores, shares = len(streams), []
        for core, stream in enumerate(streams[: self.outputs]):
            share = self._replace(
                outputs=len(range(core, self.outputs, cores)),
                block_depth=len(range(core, self.block_depth, cores)),
            )
            shares.append(_reorder(decompress(stream), share))
        kernel = np.empty((self.outputs, *self.taps, self.inputs), np.int16)
        for core, weights in enumerate(shares):
            kernel[core::cores] = weights
        return kernel


def read_scales(streams: Sequence[bytes], channels: int) -> ChannelScales:
    """Each core has a stream of ten bytes for each of its channels."""
    found = np.empty(channels, _SCALE_RECORD)
    for core, stream in enumerate(streams):
        own = found[core :: len(streams)]
        own[...] = records(stream, _SCALE_RECORD, own.size)
    bias = found["bias_high"].astype(np.int64) << 32 | found["bias_low"]
    return ChannelScales(bias, found["multiplier"].astype(np.int64), found["shift"].astype(np.int64) & 0x3F)


def _reorder(values: Array, layout: Layout) -> Array:
    shape = (layout.outputs, *layout.taps, layout.inputs)
    if not layout.block_depth or values.size < prod(shape):
        raise misfit(values.size, shape)
    kernel = np.empty(shape, np.int16)
    position = 0
    for box in _blocks(layout):
        target = kernel[box]
        stored, axes = _stored_shape(target.shape, layout)
        chunk = values[position : position + prod(stored)]
        if chunk.size < prod(stored):
            raise misfit(values.size, shape)
        position += chunk.size
        chunk = chunk.reshape(stored).transpose(axes)
        groups, group, taps, *_ = chunk.shape
        outputs, height, width, inputs = target.shape
        target[...] = chunk.reshape(groups * group, taps, -1)[:outputs, : height * width, :inputs].reshape(
            target.shape
        )
    # Vela pads with zeros, so anything else there means that the stream is not what the registers describe.
    if position != values.size or np.count_nonzero(kernel) != np.count_nonzero(values):
        raise misfit(values.size, shape)
    return kernel


def _blocks(layout: Layout) -> Iterator[tuple[slice, ...]]:
    """The boxes of the kernel in stream order: by output block, then input block, then sub-kernel."""
    for outputs, inputs, rows, columns in product(
        steps(layout.outputs, layout.block_depth),
        steps(layout.inputs, _input_block(layout)),
        steps(layout.taps[0], SUB_KERNEL // layout.dilation[0]),
        steps(layout.taps[1], SUB_KERNEL // layout.dilation[1]),
    ):
        yield outputs, rows, columns, inputs


def _stored_shape(box: tuple[int, ...], layout: Layout) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """How one box is stored, padding included, and the transposition that gives the order
    output group, output, tap, input group, input."""
    outputs, height, width, inputs = box
    group, taps = layout.micro_block_depth, height * width
    groups = ceil_div(outputs, group)
    if layout.traversal == "depthwise":
        return (groups, 4 * ceil_div(taps, 4), group), (0, 2, 1)
    if layout.traversal == "depth-first":
        return (groups, taps, _input_block(layout) // _INPUT_GROUP, group, _INPUT_GROUP), (0, 3, 1, 2, 4)
    step = 4 if layout.input_bytes == 1 else 2
    stored = (ceil_div(inputs, _INPUT_GROUP), groups, step * ceil_div(taps, step), group, _INPUT_GROUP)
    return stored, (1, 3, 2, 0, 4)


def _input_block(layout: Layout) -> int:
    return 32 if layout.traversal == "depth-first" and layout.input_bytes == 1 else 16
