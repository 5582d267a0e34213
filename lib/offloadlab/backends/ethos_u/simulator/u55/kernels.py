"""Binds each computation of Ethos-U55 and U65 to the memory that it reads."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from offloadlab.backends.ethos_u.simulator.commands import Decompress, Hardware, Kernel
from offloadlab.backends.ethos_u.simulator.memory import Memory, Tiles
from offloadlab.backends.ethos_u.simulator.operations import (
    SHRAM,
    Computation,
    Convolution,
    Elementwise,
    FeatureMap,
    Pooling,
    Span,
)
from offloadlab.backends.ethos_u.simulator.u55 import arithmetic
from offloadlab.backends.ethos_u.simulator.u55.weights import Layout, read_scales, read_weights
from offloadlab.backends.ethos_u.simulator.windows import windows
from offloadlab.base.limits import TENSOR_BYTES
from offloadlab.ir import Array

OutputStep = Callable[[Array], Array]

_TABLE_AREA, _TABLE_SLOT = 2048, 256


class Kernels:
    def __init__(self, hardware: Hardware, memory: Memory, decompress: Decompress, operations: int) -> None:
        self.hardware, self.memory = hardware, memory
        # Weights pass through buffers that are reused, so they are cached by content and not by address.
        self._filter = lru_cache(maxsize=operations)(partial(_filter, decompress))

    def __call__(self, operation: Computation) -> Kernel:
        ifm = self.memory.tiles(operation.ifm)
        finish = partial(arithmetic.finish, operation.output, operation.ofm, self._table(operation))
        if isinstance(operation, Elementwise):
            ifm2 = operation.ifm2
            second = (
                self.memory.tiles(ifm2) if isinstance(ifm2, FeatureMap) else np.array(ifm2 or 0, np.int64)
            )
            return partial(_elementwise, operation, ifm, second, finish)
        height, width = operation.window.extent
        TENSOR_BYTES.check(height * width * operation.ifm.shape[2] * 8, "the padded input")
        if isinstance(operation, Pooling):
            return partial(_pool, operation, ifm, finish)
        return self._convolution(operation, ifm, finish)

    def _convolution(self, operation: Convolution, ifm: Tiles, finish: OutputStep) -> Kernel:
        layout, largest = Layout.of(operation, self.hardware), arithmetic.largest_centred(operation.ifm)
        weights = [self.memory.span(span) for span in operation.weights]
        scales = [self.memory.span(span) for span in operation.scales]
        depthwise = operation.name == "DEPTHWISE"

        def convolve() -> Array:
            kernel = self._filter(_contents(weights), _contents(scales), layout, largest)
            patches = windows(ifm.read_centred(kernel.weights.dtype), operation.window, operation.ofm.shape)
            return finish(arithmetic.convolve(patches, kernel, depthwise, operation.output))

        return convolve

    def _table(self, operation: Computation) -> Array | None:
        if operation.output.table is None:
            return None
        size = arithmetic.table_bytes(operation.output, operation.ofm)
        return self.memory.span(table_span(self.hardware, operation.output.table, size))


def table_span(hardware: Hardware, slot: int, size: int) -> Span:
    return Span(SHRAM, hardware.shram_bytes - _TABLE_AREA + _TABLE_SLOT * slot, size)


def _contents(streams: list[Array]) -> tuple[bytes, ...]:
    return tuple(stream.tobytes() for stream in streams)


def _filter(
    decompress: Decompress,
    weights: tuple[bytes, ...],
    scales: tuple[bytes, ...],
    layout: Layout,
    largest: int,
) -> arithmetic.Filter:
    kernel = read_weights(weights, layout, decompress)
    return arithmetic.Filter.of(kernel, read_scales(scales, layout.outputs), largest)


def _pool(operation: Pooling, ifm: Tiles, finish: OutputStep) -> Array:
    return finish(arithmetic.pool(ifm.read_centred(np.int64), operation))


def _elementwise(operation: Elementwise, ifm: Tiles, second: Tiles | Array, finish: OutputStep) -> Array:
    values = second.read_centred(np.int64) if isinstance(second, Tiles) else second
    return finish(arithmetic.elementwise(ifm.read_centred(np.int64), values, operation))
