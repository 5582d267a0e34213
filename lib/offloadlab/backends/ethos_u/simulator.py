"""Executes one command stream. It is given bytes and never sees the model that they were compiled from."""

from collections.abc import Callable, Mapping
from functools import cache, lru_cache, partial

import numpy as np
from threadpoolctl import ThreadpoolController

from offloadlab.backends.ethos_u import arithmetic
from offloadlab.backends.ethos_u.commands import Hardware, read_payload
from offloadlab.backends.ethos_u.memory import Memory, Tiles
from offloadlab.backends.ethos_u.operations import (
    SHRAM,
    Computation,
    Convolution,
    Elementwise,
    FeatureMap,
    Operation,
    Pooling,
    Span,
    Transfer,
    decode,
    located,
)
from offloadlab.backends.ethos_u.weights import Decompress, Layout, read_scales, read_weights
from offloadlab.base.errors import Error
from offloadlab.base.limits import TENSOR_BYTES
from offloadlab.ir import Array

Tap = Callable[[Operation, Array], None]
"""Called after each operation with what it wrote: height × width × depth values, or a DMA's bytes."""
Step = Callable[[], Array]
Finish = Callable[[Array], Array]

UNWRITTEN = 0xA5
"""What memory holds before a run. Not zero, so that reading what nothing wrote changes the result."""
_TABLE_AREA, _TABLE_SLOT = 2048, 256


class Simulator:
    """A decoded stream bound to its memory regions, which the caller owns, fills and reads."""

    def __init__(self, payload: bytes, regions: Mapping[int, Array], decompress: Decompress) -> None:
        stream = read_payload(payload)
        self.hardware = stream.hardware
        self.operations = decode(stream)
        self._shram = np.empty(self.hardware.shram_bytes, np.uint8)
        self.memory = Memory({**regions, SHRAM: self._shram})
        # Weights pass through buffers that are reused, so they are cached by content and not by address.
        self._filter = lru_cache(maxsize=len(self.operations))(partial(_filter, decompress))
        self._steps = [self._bind(operation) for operation in self.operations]

    def run(self, tap: Tap | None = None) -> None:
        self._shram.fill(UNWRITTEN)
        # The products are too small to gain from more threads, which on a busy machine cost dearly.
        with _thread_pools().limit(limits=1, user_api="blas"):
            for operation, step in zip(self.operations, self._steps, strict=True):
                try:
                    written = step()
                except Error as error:
                    raise located(error, operation.name, operation.offset) from None
                if tap:
                    tap(operation, written)

    def _bind(self, operation: Operation) -> Step:
        """Resolves and checks the operation's addresses once, for all runs."""
        try:
            if isinstance(operation, Transfer):
                source = self.memory.span(operation.source)
                return partial(_copy, source, self.memory.span(operation.destination, writing=True))
            ofm = self.memory.tiles(operation.ofm, writing=True)
            return partial(_store, self._computation(operation), ofm)
        except Error as error:
            raise located(error, operation.name, operation.offset) from None

    def _computation(self, operation: Computation) -> Step:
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

    def _convolution(self, operation: Convolution, ifm: Tiles, finish: Finish) -> Step:
        layout, largest = Layout.of(operation, self.hardware), arithmetic.largest_centred(operation.ifm)
        weights = [self.memory.span(span) for span in operation.weights]
        scales = [self.memory.span(span) for span in operation.scales]
        depthwise = operation.name == "DEPTHWISE"

        def convolve() -> Array:
            kernel = self._filter(_contents(weights), _contents(scales), layout, largest)
            patches = arithmetic.windows(
                ifm.read_centred(kernel.weights.dtype), operation.window, operation.ofm.shape
            )
            return finish(arithmetic.convolve(patches, kernel, depthwise, operation.output))

        return convolve

    def _table(self, operation: Computation) -> Array | None:
        if operation.output.table is None:
            return None
        size = arithmetic.table_bytes(operation.output, operation.ofm)
        return self.memory.span(table_span(self.hardware, operation.output.table, size))


def table_span(hardware: Hardware, slot: int, size: int) -> Span:
    return Span(SHRAM, hardware.shram_bytes - _TABLE_AREA + _TABLE_SLOT * slot, size)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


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


def _copy(source: Array, destination: Array) -> Array:
    destination[...] = source
    return destination


def _pool(operation: Pooling, ifm: Tiles, finish: Finish) -> Array:
    return finish(arithmetic.pool(ifm.read_centred(np.int64), operation))


def _elementwise(operation: Elementwise, ifm: Tiles, second: Tiles | Array, finish: Finish) -> Array:
    values = second.read_centred(np.int64) if isinstance(second, Tiles) else second
    return finish(arithmetic.elementwise(ifm.read_centred(np.int64), values, operation))


def _store(compute: Step, ofm: Tiles) -> Array:
    """Every input is read before anything is written, because the two may overlap."""
    values = compute()
    ofm.write(values)
    return values
