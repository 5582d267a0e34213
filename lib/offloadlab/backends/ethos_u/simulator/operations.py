"""The operations of a command stream, with the registers already interpreted.

The records are named tuples because a stream can hold tens of thousands of operations.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from offloadlab.base.errors import Error, ModelError
from offloadlab.ir import Array

Shape = tuple[int, int, int]
"""Height, width and depth."""

Decompress = Callable[[bytes], Array]
"""Expands one compressed weight stream into its signed 9-bit weights, in stream order."""

SHRAM, TABLES = -1, -2
"""Stand for the memory inside a U55 or U65, and inside a U85, where a region number is expected."""

ACCUMULATORS = -1
"""Stands for the accumulators where the number of a chaining buffer is expected."""

_REMEDY = " If a fresh compile gives the same, the fault is Vela's and not damage to the file."


class StreamError(ModelError):
    """A command stream, or the data it points at, has no meaning."""

    offset: int | None = None
    """Of the operation that met it."""
    finding: str = ""
    """What is wrong with that operation, without advice."""


class Span(NamedTuple):
    region: int
    address: int
    length: int


class FeatureMap(NamedTuple):
    """Up to four tiles in one region: 0 and 1 are the upper left and right, 2 and 3 the lower."""

    shape: Shape
    dtype: np.dtype
    zero_point: int
    bricks: bool
    """NHCWB16, in which channels are stored sixteen at a time, rather than NHWC."""
    region: int
    bases: tuple[int, ...]
    strides: tuple[int, int, int]
    """Bytes between rows, between columns, and between bricks."""
    left_width: int
    upper_heights: tuple[int, int]
    """Of tiles 0 and 1."""


class OnChip(NamedTuple):
    """Values that one operation leaves for a later one, and that never reach memory."""

    shape: Shape
    dtype: np.dtype
    zero_point: int
    buffer: int


class Scalar(NamedTuple):
    """An operand that is held in a register."""

    value: int
    dtype: np.dtype
    zero_point: int
    shape: Shape = (1, 1, 1)


Operand = FeatureMap | OnChip | Scalar


class Scale(NamedTuple):
    """Multiplies by multiplier / 2^shift."""

    multiplier: int
    shift: int
    rounding: str = "natural"
    headroom: int = 0
    """Double rounding acts as if the value had been shifted left by this much, and `shift` were larger."""


UNIT = Scale(1, 0)


class Window(NamedTuple):
    taps: tuple[int, int]
    strides: tuple[int, int]
    dilation: tuple[int, int]
    padding: tuple[int, int, int, int]
    """Top, left, bottom and right."""
    upscale: str | None
    extent: tuple[int, int]
    """The rows and columns covered by all positions of the window, padding included."""


class Table(NamedTuple):
    function: str
    """One of "lookup", "interpolation", "tanh" and "sigmoid"."""
    lowest: int
    """The value that selects the first entry."""
    entries: Span | None
    """None where they are built into the hardware."""


class OutputStage(NamedTuple):
    """What happens to every result: scaling, the zero point, clamping, perhaps a table and a new order."""

    scale: Scale
    per_channel: bool
    """Whether the multiplier and the shift come from the scale stream instead."""
    zero_point: int
    low: int | None
    high: int | None
    """Without bounds, a value that is too large wraps around."""
    table: Table | None = None
    axes: tuple[int, int, int] = (0, 1, 2)
    """The transposition from the computed result to the stored one."""
    reversed_axis: int | None = None


class WeightLayout(Hashable, Protocol):
    """Everything that decides the order of a weight stream."""

    def kernel(self, streams: Sequence[bytes], decompress: Decompress) -> Array:
        """The weights, as outputs × height × width × inputs."""


class ChannelScales(NamedTuple):
    bias: Array
    multiplier: Array
    shift: Array


class Scales(NamedTuple):
    """Where each output channel's bias, multiplier and shift are."""

    streams: tuple[Span, ...]
    read: Callable[[Sequence[bytes], int], ChannelScales]
    """From the streams' contents and the number of channels."""


class Indices(NamedTuple):
    """32-bit numbers that stand in for the row number on one side of a transfer."""

    side: str
    """ "source" gathers rows, and "destination" scatters them."""
    region: int
    address: int
    skip: int
    """Bytes to pass over after each plane's indices."""
    largest: int


class Transfer(NamedTuple):
    """Copies planes × rows runs of bytes. The spans are the first run on each side."""

    offset: int
    name: str
    source: Span
    destination: Span
    counts: tuple[int, int] = (1, 1)
    source_strides: tuple[int, int] = (0, 0)
    destination_strides: tuple[int, int] = (0, 0)
    indices: Indices | None = None


class Convolution(NamedTuple):
    offset: int
    name: str
    ifm: Operand
    ofm: FeatureMap | OnChip
    output: OutputStage
    window: Window
    weights: tuple[Span, ...]
    layout: WeightLayout
    scales: Scales | None
    start: Operand | None = None
    """What the accumulators hold beforehand, if not zeros."""


class Product(NamedTuple):
    """A 1×1 convolution whose weights are a second feature map, of 1 × outputs × inputs."""

    offset: int
    name: str
    ifm: Operand
    ofm: FeatureMap | OnChip
    output: OutputStage
    window: Window
    ifm2: Operand
    start: Operand | None


class Pooling(NamedTuple):
    offset: int
    name: str
    ifm: Operand
    ofm: FeatureMap | OnChip
    output: OutputStage
    window: Window
    scales: Scales | None = None
    start: Operand | None = None


class Elementwise(NamedTuple):
    offset: int
    name: str
    ifm: Operand
    ofm: FeatureMap | OnChip
    output: OutputStage
    ifm2: Operand | None
    operand_scales: tuple[Scale, Scale]
    """Of the operands after any swap. A leaky ReLU has those of its positive and its negative inputs."""
    swapped: bool = False


class Sampling(NamedTuple):
    """Along one axis, output `i` lies at (i × step + offset) / denominator in the input."""

    step: int
    offset: int
    denominator: int


class Resize(NamedTuple):
    offset: int
    name: str
    ifm: Operand
    ofm: FeatureMap | OnChip
    output: OutputStage
    rows: Sampling
    columns: Sampling


Computation = Convolution | Product | Pooling | Elementwise | Resize
Operation = Transfer | Computation


def computed_shape(operation: Computation) -> Shape:
    """That of the result before it is transposed."""
    stored, axes = operation.ofm.shape, operation.output.axes
    return stored[axes.index(0)], stored[axes.index(1)], stored[axes.index(2)]


def operands(operation: Computation) -> tuple[Operand, Operand | None, Operand | None]:
    """The IFM, the IFM2 and what the accumulators start from."""
    return operation.ifm, getattr(operation, "ifm2", None), getattr(operation, "start", None)


def located(error: Error, name: str, offset: int) -> Error:
    """The same error, saying which operation met it."""
    finding = f"{name} at offset 0x{offset:x} of the Ethos-U command stream: {error}"
    if not isinstance(error, StreamError):
        return type(error)(finding)
    placed = type(error)(finding + _REMEDY)
    placed.offset, placed.finding = offset, finding
    return placed
