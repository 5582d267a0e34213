"""Which of a compiled model's constants each operation uses, found without running it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from offloadlab.backends.ethos_u import compiled
from offloadlab.backends.ethos_u.simulator.commands import Hardware
from offloadlab.backends.ethos_u.simulator.memory import CONSTANTS
from offloadlab.backends.ethos_u.simulator.operations import (
    Computation,
    Convolution,
    FeatureMap,
    Span,
    StreamError,
    Transfer,
)
from offloadlab.backends.ethos_u.simulator.payload import read_payload
from offloadlab.backends.ethos_u.simulator.u55 import arithmetic
from offloadlab.backends.ethos_u.simulator.u55.kernels import table_span
from offloadlab.backends.ethos_u.simulator.u55.weights import Layout, read_scales, read_weights
from offloadlab.ir import Array, Node


class Use(NamedTuple):
    operation: Computation
    hardware: Hardware
    weights: Sequence[slice]
    """Ranges of the constants, one for each core, as for `scales`."""
    scales: Sequence[slice]
    others: Sequence[slice]
    """Its table and its constant operands."""

    def reads(self, addresses: Array) -> bool:
        """Whether it reads any of these, which are sorted."""
        ranges = (*self.weights, *self.scales, *self.others)
        return any(np.ptp(addresses.searchsorted([part.start, part.stop])) for part in ranges)


class Channels:
    """Fingerprints of convolutions' output channels: each stands for one kernel and its bias."""

    def __init__(self, constants: Array) -> None:
        self._constants = constants
        # Each stripe of a layer uses the same weights again.
        self._known: dict[tuple[object, ...], frozenset[int]] = {}

    def of(self, use: Use) -> frozenset[int]:
        """Empty if it has no stored weights, or they do not decode."""
        if not (isinstance(use.operation, Convolution) and use.weights and use.scales):
            return frozenset()
        layout = Layout.of(use.operation, use.hardware)
        key = (layout, *((part.start, part.stop) for part in (*use.weights, *use.scales)))
        if key not in self._known:
            self._known[key] = self._decoded(use, layout)
        return self._known[key]

    def _decoded(self, use: Use, layout: Layout) -> frozenset[int]:
        weights, scales = (
            [self._constants[part].tobytes() for part in kind] for kind in (use.weights, use.scales)
        )
        try:
            kernels = read_weights(weights, layout, compiled.decompress)
            biases = read_scales(scales, layout.outputs).bias.tolist()
        except StreamError:
            return frozenset()
        return frozenset(hash((kernel.tobytes(), bias)) for kernel, bias in zip(kernels, biases, strict=True))


def uses(node: Node) -> Iterator[Use]:
    """One for each computation of an `ethos-u` operator, in order."""
    stream = read_payload(compiled.payload(node))
    transfers: dict[Span, Transfer] = {}

    def stored(spans: Sequence[Span]) -> list[slice]:
        return [part for span in spans if (part := _origin(span, list(transfers.values())))]

    for operation in stream.operations():
        if isinstance(operation, Transfer):
            # Buffers are reused, and the latest transfer into one has to come last.
            transfers.pop(operation.destination, None)
            transfers[operation.destination] = operation
            continue
        maps = (operation.ifm, getattr(operation, "ifm2", None))
        others = [_extent(m) for m in maps if isinstance(m, FeatureMap) and m.region == CONSTANTS]
        if operation.output.table is not None:
            size = arithmetic.table_bytes(operation.output, operation.ofm)
            others.append(table_span(stream.hardware, operation.output.table, size))
        weights, scales = (
            (operation.weights, operation.scales) if isinstance(operation, Convolution) else ((), ())
        )
        yield Use(operation, stream.hardware, stored(weights), stored(scales), stored(others))


def _origin(span: Span, transfers: Sequence[Transfer]) -> slice | None:
    """Where in the constants these bytes are, or were before a DMA fetched them."""
    if span.region == CONSTANTS:
        return slice(span.address, span.address + span.length)
    for _, _, source, destination in reversed(transfers):
        inside = span.address - destination.address
        if destination.region == span.region and 0 <= inside < destination.length:
            return _origin(Span(source.region, source.address + inside, span.length), ())
    return None


def _extent(feature_map: FeatureMap) -> Span:
    (height, width, depth), (row, column, _) = feature_map.shape, feature_map.strides
    length = (height - 1) * row + (width - 1) * column + depth * feature_map.dtype.itemsize
    return Span(feature_map.region, feature_map.bases[0], length)
