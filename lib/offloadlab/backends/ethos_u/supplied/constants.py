"""Which of a compiled model's constants each operation uses, found without running it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from offloadlab.backends.ethos_u import compiled
from offloadlab.backends.ethos_u.simulator.memory import CONSTANTS
from offloadlab.backends.ethos_u.simulator.operations import (
    Computation,
    Convolution,
    FeatureMap,
    Span,
    StreamError,
    Transfer,
    operands,
)
from offloadlab.backends.ethos_u.simulator.payload import read_payload
from offloadlab.ir import Array, Node


class Use(NamedTuple):
    operation: Computation
    weights: Sequence[slice]
    """Ranges of the constants, one for each stream, as for `scales`."""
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
        operation = use.operation
        if not (isinstance(operation, Convolution) and use.weights and use.scales):
            return frozenset()
        key = (operation.layout, *((part.start, part.stop) for part in (*use.weights, *use.scales)))
        if key not in self._known:
            self._known[key] = self._decoded(use, operation)
        return self._known[key]

    def _decoded(self, use: Use, operation: Convolution) -> frozenset[int]:
        assert operation.scales is not None
        weights, scales = (
            [self._constants[part].tobytes() for part in kind] for kind in (use.weights, use.scales)
        )
        try:
            kernels = operation.layout.kernel(weights, compiled.decompress)
            biases = operation.scales.read(scales, len(kernels)).bias.tolist()
        except StreamError:
            return frozenset()
        return frozenset(hash((kernel.tobytes(), bias)) for kernel, bias in zip(kernels, biases, strict=True))


def uses(node: Node) -> Iterator[Use]:
    """One for each computation of an `ethos-u` operator, in order."""
    transfers: dict[Span, Transfer] = {}

    def stored(spans: Sequence[Span]) -> list[slice]:
        return [part for span in spans if (part := _origin(span, list(transfers.values())))]

    for operation in read_payload(compiled.payload(node)).operations():
        if isinstance(operation, Transfer):
            # Buffers are reused, and the latest transfer into one has to come last.
            transfers.pop(operation.destination, None)
            transfers[operation.destination] = operation
            continue
        others = [
            _extent(m) for m in operands(operation) if isinstance(m, FeatureMap) and m.region == CONSTANTS
        ]
        if (table := operation.output.table) and table.entries:
            others.append(table.entries)
        weights = operation.weights if isinstance(operation, Convolution) else ()
        scales = getattr(operation, "scales", None)
        yield Use(operation, stored(weights), stored(scales.streams if scales else ()), stored(others))


def _origin(span: Span, transfers: Sequence[Transfer]) -> slice | None:
    """Where in the constants these bytes are, or were before a DMA fetched them."""
    if span.region == CONSTANTS:
        return slice(span.address, span.address + span.length)
    for _, _, source, destination, *_ in reversed(transfers):
        inside = span.address - destination.address
        if destination.region == span.region and 0 <= inside < destination.length:
            return _origin(Span(source.region, source.address + inside, span.length), ())
    return None


def _extent(feature_map: FeatureMap) -> Span:
    (height, width, depth), (row, column, _) = feature_map.shape, feature_map.strides
    length = (height - 1) * row + (width - 1) * column + depth * feature_map.dtype.itemsize
    return Span(feature_map.region, feature_map.bases[0], length)
