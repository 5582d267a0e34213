"""The operations of a command stream, with the registers already interpreted.

The records are named tuples because a stream can hold tens of thousands of operations.
"""

from typing import NamedTuple

import numpy as np

from offloadlab.base.errors import Error, ModelError

Shape = tuple[int, int, int]
"""Height, width and depth."""

SHRAM = -1
"""Stands for the on-chip buffer where a region number is expected."""

_REMEDY = " If a fresh compile gives the same, the fault is Vela's and not damage to the file."


class StreamError(ModelError):
    """A command stream, or the data it points at, has no meaning."""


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


class Scale(NamedTuple):
    multiplier: int
    shift: int


class Window(NamedTuple):
    taps: tuple[int, int]
    strides: tuple[int, int]
    dilation: tuple[int, int]
    padding: tuple[int, int, int, int]
    """Top, left, bottom and right."""
    upscale: str | None
    extent: tuple[int, int]
    """The rows and columns covered by all positions of the window, padding included."""


class OutputStage(NamedTuple):
    """What happens to every result: scaling, the zero point, clamping and perhaps a table."""

    scale: Scale | None
    """None when each channel has its own in the scale stream."""
    rounding: str
    low: int
    high: int
    table: int | None
    range: np.dtype
    """The type of the clamped value, which decides how a table is indexed."""


class Transfer(NamedTuple):
    offset: int
    name: str
    source: Span
    destination: Span


class Convolution(NamedTuple):
    offset: int
    name: str
    ifm: FeatureMap
    ofm: FeatureMap
    output: OutputStage
    window: Window
    weights: tuple[Span, ...]
    """One stream per core, as for `scales`."""
    scales: tuple[Span, ...]
    block_depth: int
    part_kernel_first: bool


class Pooling(NamedTuple):
    offset: int
    name: str
    ifm: FeatureMap
    ofm: FeatureMap
    output: OutputStage
    window: Window


class Elementwise(NamedTuple):
    offset: int
    name: str
    ifm: FeatureMap
    ofm: FeatureMap
    output: OutputStage
    ifm2: FeatureMap | int | None
    """A scalar has its zero point removed already."""
    swapped: bool
    rescaled: str | None
    """Which operand of ADD or SUB, "a" or "b", takes `opa` in full. With None both take 16-bit factors."""
    opa: Scale
    opb: int
    operand_rounding: str


Computation = Convolution | Pooling | Elementwise
Operation = Transfer | Computation


def located(error: Error, name: str, offset: int) -> Error:
    """The same error, saying which operation met it."""
    remedy = _REMEDY if isinstance(error, StreamError) else ""
    return type(error)(f"{name} at offset 0x{offset:x} of the Ethos-U command stream: {error}{remedy}")
