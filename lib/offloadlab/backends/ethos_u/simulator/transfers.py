"""The DMA: copies runs of bytes, in up to three dimensions, perhaps to or from rows that indices choose."""

from collections.abc import Callable
from functools import partial

import numpy as np

from offloadlab.backends.ethos_u.simulator.memory import Memory
from offloadlab.backends.ethos_u.simulator.operations import Indices, Span, Transfer
from offloadlab.base.errors import InputError
from offloadlab.base.limits import TENSOR_BYTES
from offloadlab.ir import Array


def bind(transfer: Transfer, memory: Memory) -> Callable[[], Array]:
    """A function that does the transfer, and gives the bytes that it moved."""
    (planes, rows), indices = transfer.counts, transfer.indices
    TENSOR_BYTES.check(planes * rows * transfer.source.length, "a transfer")
    if not planes * rows * transfer.source.length:
        return partial(np.empty, 0, np.uint8)

    def side(name: str, span: Span, strides: tuple[int, int]) -> Array:
        shape = (planes, indices.largest + 1 if indices and indices.side == name else rows, span.length)
        return memory.view(span.region, span.address, shape, (*strides, 1), np.uint8, name == "destination")

    source = side("source", transfer.source, transfer.source_strides)
    destination = side("destination", transfer.destination, transfer.destination_strides)
    if indices is None:
        return partial(_copy, source, destination)
    strides = (4 * rows + indices.skip, 4)
    numbers = memory.view(indices.region, indices.address, (planes, rows), strides, "<i4", False)
    return partial(_copy_rows, source, destination, indices, numbers)


def _copy(source: Array, destination: Array) -> Array:
    destination[...] = source
    return destination


def _copy_rows(source: Array, destination: Array, indices: Indices, numbers: Array) -> Array:
    outside = numbers[(numbers < 0) | (numbers > indices.largest)]
    if outside.size:
        raise InputError(
            f"the index {outside[0]} is not between 0 and {indices.largest}, and what the hardware does "
            "then is not known. Give inputs whose indices are in range."
        )
    chosen = (np.arange(len(numbers))[:, None], numbers)
    if indices.side == "source":
        return _copy(source[chosen], destination)
    destination[chosen] = source
    return source
