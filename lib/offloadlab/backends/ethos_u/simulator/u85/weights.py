"""The weight and scale streams of a convolution on Ethos-U85, put back into the order of a kernel."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from offloadlab.backends.ethos_u.simulator.filters import SUB_KERNEL, ceil_div, misfit, records, steps
from offloadlab.backends.ethos_u.simulator.operations import ChannelScales, Decompress, StreamError
from offloadlab.ir import Array

DECODERS = {128: 1, 256: 1, 512: 2, 1024: 4, 2048: 4}
"""By MACs per cycle. Each decoder has its own stream, and they take channels in turn."""
_CHANNELS_PER_TURN = 4
_FAST_HEADER = 32
"""Bytes. The body is padded to a multiple of this too."""
_DEPTHWISE_TAPS = 10

_NARROW_RECORD = np.dtype([("bias", "<i4"), ("multiplier", "<u4"), ("shift", "<u2")])
_WIDE_RECORD = np.dtype([("bias_low", "<u4"), ("bias_high", "<i2"), ("multiplier", "<u2"), ("shift", "<u2")])


class Layout(NamedTuple):
    """Everything that decides the order of a weight stream."""

    traversal: str
    """ "depth-first", "part-kernel-first" or "depthwise"."""
    outputs: int
    taps: tuple[int, int]
    inputs: int
    strides: tuple[int, int]
    dilation: tuple[int, int]
    input_bytes: int
    block_depth: int
    micro_block_depth: int
    """How many output channels are computed together."""
    macs: int
    sparse: bool
    """Two of every four weights are zero. They are still stored."""
    fast: bool
    """The fast format has one stream for all decoders, and its own compression."""

    def kernel(self, streams: Sequence[bytes], decompress: Decompress) -> Array:
        shape, decoders = (self.outputs, *self.taps, self.inputs), DECODERS[self.macs]
        decoded = [decompress_fast(streams[0])] if self.fast else [decompress(stream) for stream in streams]
        found = sum(values.size for values in decoded)
        if found < prod(shape) or self.micro_block_depth % (decoders * _CHANNELS_PER_TURN):
            raise misfit(found, shape)
        grain = _grain(self)
        blocks = [_block(self, grain, box) for box in _boxes(self, grain)]
        needed = sum(prod(block.stored) for block in blocks)
        # The fast format's body is padded, and holds up to four values in a byte.
        if self.fast and 0 <= found - needed < 4 * _FAST_HEADER:
            turn = self.micro_block_depth * grain.group * grain.tap_multiple // decoders
            values = decoded[0][:needed].reshape(-1, decoders, turn).swapaxes(0, 1).reshape(decoders, -1)
        elif all(values.size * decoders == needed for values in decoded):
            values = np.stack(decoded)
        else:
            raise misfit(found, shape)
        kernel = _reorder(values, blocks, shape)
        # Vela pads with zeros, so anything else there means that the stream is not what the registers say.
        if np.count_nonzero(kernel) != np.count_nonzero(values):
            raise misfit(found, shape)
        return kernel


def decompress_fast(stream: bytes) -> Array:
    """A header, and then either bytes with a zero point or indices into the header's palette."""
    if len(stream) < _FAST_HEADER:
        raise StreamError(f"its weight stream has {len(stream)} bytes, too few for the fast format's header.")
    header, body = int.from_bytes(stream[:_FAST_HEADER], "little"), stream[_FAST_HEADER:]
    if header & 1:
        return np.frombuffer(body, np.int8).astype(np.int16) - np.frombuffer(stream, np.int8)[13]
    entries = [header >> 112 + 9 * number & 0x1FF for number in range(16)]
    palette = np.array([-(entry >> 1) if entry & 1 else entry >> 1 for entry in entries], np.int16)
    bits = 2 if header & 2 else 4
    indices = (
        np.frombuffer(body, np.uint8)[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    )
    return palette.take(indices.ravel())


class _Grain(NamedTuple):
    """How inputs and taps are bundled: blocks of groups of runs of inputs, for a multiple of some taps."""

    block: int
    group: int
    run: int
    tap_multiple: int


def _grain(layout: Layout) -> _Grain:
    if layout.traversal == "depthwise":
        return _Grain(1, 1, 1, _DEPTHWISE_TAPS)
    run, wide = 16 if layout.sparse else 8, layout.input_bytes > 1
    if layout.traversal == "part-kernel-first":
        return _Grain(16, 8 if wide and not layout.sparse else 16, run, 10 if wide or layout.sparse else 5)
    if layout.sparse:
        block = 64 if wide else 128
    else:
        block = 32 if layout.macs <= 256 and layout.micro_block_depth == 16 else 64
    return _Grain(block, block, run, 1)


Box = tuple[slice, slice, slice, slice]
"""Some outputs, rows, columns and inputs of the kernel."""


def _boxes(layout: Layout, grain: _Grain) -> Iterator[Box]:
    """In stream order. The input blocks go up for one output block, and down again for the next."""
    input_blocks = steps(layout.inputs, grain.block)
    for number, outputs in enumerate(steps(layout.outputs, layout.block_depth)):
        for inputs, columns, rows in product(
            input_blocks[:: -1 if number % 2 else 1],
            steps(layout.taps[1], SUB_KERNEL // layout.dilation[1]),
            steps(layout.taps[0], SUB_KERNEL // layout.dilation[0]),
        ):
            yield outputs, rows, columns, inputs


class _Block(NamedTuple):
    box: Box
    slots: Array
    """Where each tap of the box is among the stored ones, by row and column."""
    stored: tuple[int, ...]
    """Its shape in the streams, padding included: decoder, input group, output group, slot, input run,
    turn, output and input."""


def _block(layout: Layout, grain: _Grain, box: Box) -> _Block:
    outputs, height, width, inputs = (part.stop - part.start for part in box)
    strides = (1, 1) if layout.traversal == "depth-first" else layout.strides
    spare, decoders = _spare_slots(layout), DECODERS[layout.macs]
    stored = (
        decoders,
        ceil_div(inputs, grain.group),
        ceil_div(outputs, layout.micro_block_depth),
        ceil_div(height * width, grain.tap_multiple) * (grain.tap_multiple + spare),
        grain.group // grain.run,
        layout.micro_block_depth // (decoders * _CHANNELS_PER_TURN),
        _CHANNELS_PER_TURN,
        grain.run,
    )
    return _Block(box, _slots(height, width, strides, spare), stored)


def _spare_slots(layout: Layout) -> int:
    """How many empty slots follow every ten taps of a depthwise kernel."""
    if layout.traversal != "depthwise" or (layout.macs <= 256 and layout.input_bytes == 1):
        return 0
    return 2 if layout.macs <= 512 else 6


@lru_cache(maxsize=256)
def _slots(height: int, width: int, strides: tuple[int, int], spare: int) -> Array:
    """Taps are stored one phase of the stride after another, and every second row from right to left."""
    slots, count = np.empty((height, width), np.intp), 0
    for first_row, first_column in product(range(strides[0]), range(strides[1])):
        for number, row in enumerate(slots[first_row :: strides[0], first_column :: strides[1]]):
            row[:: -1 if number % 2 else 1] = np.arange(count, count + row.size)
            count += row.size
    return slots + slots // _DEPTHWISE_TAPS * spare


def _reorder(values: Array, blocks: Sequence[_Block], shape: tuple[int, ...]) -> Array:
    """`values` has a row for each decoder."""
    kernel, position = np.empty(shape, np.int16), 0
    for box, slots, stored in blocks:
        target, size = kernel[box], prod(stored[1:])
        chunk = values[:, position : position + size].reshape(stored).transpose(2, 5, 0, 6, 3, 1, 4, 7)
        padded = chunk.reshape(prod(chunk.shape[:4]), chunk.shape[4], -1)
        target[...] = padded[: target.shape[0], slots, : target.shape[3]]
        position += size
    return kernel


def read_narrow_scales(streams: Sequence[bytes], channels: int) -> ChannelScales:
    """For 32-bit accumulators: a bias of 32 bits, and a multiplier of 31."""
    found = records(streams[0], _NARROW_RECORD, channels)
    bias, multiplier, shift = (found[field].astype(np.int64) for field in ("bias", "multiplier", "shift"))
    return ChannelScales(bias, multiplier & 0x7FFF_FFFF, shift & 0x3F)


def read_wide_scales(streams: Sequence[bytes], channels: int) -> ChannelScales:
    """For 48-bit accumulators: a bias of 48 bits, and a multiplier of 15."""
    found = records(streams[0], _WIDE_RECORD, channels)
    high, multiplier, shift = (
        found[field].astype(np.int64) for field in ("bias_high", "multiplier", "shift")
    )
    return ChannelScales(high << 32 | found["bias_low"], multiplier & 0x7FFF, shift & 0x3F)
