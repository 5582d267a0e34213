"""Binds a computation to memory: read, accumulate, scale, finish and write.

The middle steps take a band of rows at a time. Their wide temporaries then stay in the processor's cache,
and a large feature map needs little more memory than its own size.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod
from typing import NamedTuple

import numpy as np

from offloadlab.backends.ethos_u.simulator import filters
from offloadlab.backends.ethos_u.simulator.commands import Accumulate, Architecture
from offloadlab.backends.ethos_u.simulator.filters import Filter
from offloadlab.backends.ethos_u.simulator.memory import Buffer, Memory, Tiles
from offloadlab.backends.ethos_u.simulator.operations import (
    ChannelScales,
    Computation,
    Convolution,
    Decompress,
    FeatureMap,
    Operand,
    OutputStage,
    Shape,
    Span,
    WeightLayout,
    computed_shape,
    operands,
)
from offloadlab.backends.ethos_u.simulator.output import Finish, finisher, is_rectified
from offloadlab.backends.ethos_u.simulator.rounding import Rescale, by_scale, rescaler
from offloadlab.backends.ethos_u.simulator.windows import band, largest_centred, windows
from offloadlab.base.arrays import ROW
from offloadlab.base.limits import TENSOR_BYTES
from offloadlab.ir import Array

_BAND_RESULTS, _BAND_INPUTS = 2**15, 2**20
"""The most values that a band gives and gathers, unless one row has more."""
_UNBOUNDED = 2**62
_JOINS: dict[str, Callable[[Array, Array], Array]] = {"MAX_POOL": np.maximum, "MIN_POOL": np.minimum}
"""How an operation continues from what the accumulators hold, where it does not add to it."""
_NOTHING = np.empty(0)

Steps = Callable[[], tuple[Accumulate, Rescale]]
"""How to compute, given the weights and scales that are in memory now."""


class _Work(NamedTuple):
    """All of a computation but where its operands are."""

    shape: Shape
    dtype: np.dtype
    bands: Sequence[slice]
    steps: Steps
    start: Operand | None
    join: Callable[[Array, Array], Array]
    finish: Finish
    stage: OutputStage


@dataclass(frozen=True, slots=True)
class Kernel:
    """A computation bound to the places of its operands."""

    work: _Work
    first: Tiles | Buffer
    second: Tiles | Buffer | None
    start: Tiles | Buffer | None
    ofm: Tiles | Buffer

    def __call__(self) -> Array:
        """Runs the operation, and gives the values that it stored."""
        shape, dtype, bands, steps, start, join, finish, stage = self.work
        first, second, before = self.first.read(), _read(self.second), _read(self.start)
        (accumulate, rescale), result = steps(), np.empty(shape, dtype)
        for rows in bands:
            sums = accumulate(first, second, rows)
            if start:
                sums = join(sums, band(before, start, rows))
            finish(rescale(sums), result[rows])
        # Nothing is written until everything has been read, because the two may overlap.
        self.ofm.write(result := _arranged(result, stage))
        return result


class Kernels:
    def __init__(
        self, architecture: Architecture, memory: Memory, decompress: Decompress, operations: int
    ) -> None:
        self._architecture, self._memory = architecture, memory
        # Weights pass through buffers that are reused, so they are cached by content and not by address.
        self._filter = lru_cache(maxsize=operations)(partial(_filter, decompress))
        self._channel_rescaler = lru_cache(maxsize=operations)(_channel_rescaler)
        self._works: dict[Hashable, _Work] = {}

    def bind(self, operation: Computation) -> Kernel:
        place, (first, second, start) = self._memory.place, operands(operation)
        places = place(first), second and place(second), start and place(start), place(operation.ofm, True)
        # Vela can repeat one operation tens of thousands of times, each at other addresses.
        key = _without_addresses(operation)
        if key not in self._works:
            self._works[key] = self._work(operation)
        return Kernel(self._works[key], *places)

    def _work(self, operation: Computation) -> _Work:
        return _Work(
            computed_shape(operation),
            operation.ofm.dtype,
            _bands(operation),
            self._steps(operation),
            operands(operation)[2],
            _JOINS.get(operation.name, np.add),
            finisher(operation.output, operation.ofm.dtype, self._memory),
            operation.output,
        )

    def _steps(self, operation: Computation) -> Steps:
        rescaler_for = self._scaling(operation)
        if not isinstance(operation, Convolution):
            accumulate = self._architecture.arithmetic(operation)
            return lambda: (accumulate, rescaler_for(_UNBOUNDED))
        contents, largest = self._contents(operation.weights), largest_centred(operation.ifm)
        neighbours = operation.name == "DEPTHWISE" and operation.window.strides[1] == 1
        repeats = _repeats(*computed_shape(operation)[1:]) if neighbours else 1

        def convolution() -> tuple[Accumulate, Rescale]:
            kernel = self._filter(contents(), operation.layout, largest, repeats)
            rescale = rescaler_for(_UNBOUNDED if operation.start else kernel.largest_sum)
            return partial(_convolve, operation, kernel.weights), rescale

        return convolution

    def _scaling(self, operation: Computation) -> Callable[[int], Rescale]:
        """From a bound on the accumulators."""
        scales, stage = getattr(operation, "scales", None), operation.output
        if scales is None:
            return partial(by_scale, stage.scale)
        contents, (_, width, depth) = self._contents(scales.streams), computed_shape(operation)
        repeats = _repeats(width, depth)
        return lambda largest: self._channel_rescaler(contents(), scales.read, depth, repeats, stage, largest)

    def _contents(self, spans: Sequence[Span]) -> Callable[[], tuple[bytes, ...]]:
        streams = [self._memory.span(span) for span in spans]
        if any(stream.flags.writeable for stream in streams):
            return lambda: _Streams(map(np.ndarray.tobytes, streams))
        constant = _Streams(map(np.ndarray.tobytes, streams))
        return lambda: constant


class _Streams(tuple[bytes, ...]):
    """Hashing megabytes of weights on every run would take longer than comparing them."""

    def __hash__(self) -> int:
        return hash(tuple([stream[-64:] + stream[:64] for stream in self]))


def _without_addresses(operation: Computation) -> Hashable:
    """Equal for operations that differ only in their offset and in where their feature maps lie."""
    return tuple(
        (field.shape, field.dtype, field.zero_point) if isinstance(field, FeatureMap) else field
        for field in operation[1:]
    )


def _read(place: Tiles | Buffer | None) -> Array:
    return _NOTHING if place is None else place.read()


def _bands(operation: Computation) -> list[slice]:
    height, width, depth = computed_shape(operation)
    results = inputs = width * depth
    if window := getattr(operation, "window", None):
        inputs = max(width * prod(window.taps), window.extent[1] * window.strides[0]) * operation.ifm.shape[2]
    if max(results, inputs) > _BAND_INPUTS:
        TENSOR_BYTES.check(8 * max(results, inputs), "one row of its work")
    return filters.steps(height, max(1, min(_BAND_RESULTS // results, _BAND_INPUTS // inputs)))


def _repeats(width: int, depth: int) -> int:
    """How many columns to treat as one. It divides the width."""
    return next(count for count in range(min(width, ROW // depth + 1), 0, -1) if width % count == 0)


def _filter(
    decompress: Decompress, streams: tuple[bytes, ...], layout: WeightLayout, largest: int, repeats: int
) -> Filter:
    return Filter.of(layout.kernel(streams, decompress), largest, repeats)


def _convolve(operation: Convolution, weights: Array, values: Array, _: Array, rows: slice) -> Array:
    patches = windows(values, operation.ifm.zero_point, operation.window, rows, weights.dtype)
    convolve = filters.convolve_depthwise if operation.name == "DEPTHWISE" else filters.convolve
    return convolve(patches, weights)


def _channel_rescaler(
    streams: tuple[bytes, ...],
    read: Callable[[Sequence[bytes], int], ChannelScales],
    channels: int,
    repeats: int,
    stage: OutputStage,
    largest: int,
) -> Rescale:
    bias, multiplier, shift = (np.tile(column, repeats) for column in read(streams, channels))
    scale, rectified = stage.scale, is_rectified(stage)
    if not stage.per_channel:
        multiplier, shift = np.array(scale.multiplier), np.array(scale.shift)
    largest += int(np.abs(bias).max())
    rescale = rescaler(multiplier, shift, scale.rounding, scale.headroom, largest, rectified, bias)
    return lambda sums: rescale(sums.reshape(-1, bias.size)).reshape(sums.shape)


def _arranged(result: Array, stage: OutputStage) -> Array:
    if stage.reversed_axis is not None:
        result = np.flip(result, stage.reversed_axis)
    elif stage.axes == (0, 1, 2):
        return result
    return np.ascontiguousarray(result.transpose(stage.axes))
