"""The NPU's view of memory: numbered regions, and feature maps laid out in them as tiles."""

from collections.abc import Iterator, Mapping
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from offloadlab.backends.ethos_u.simulator.operations import (
    ACCUMULATORS,
    SHRAM,
    TABLES,
    FeatureMap,
    OnChip,
    Operand,
    Scalar,
    Span,
    StreamError,
)
from offloadlab.base.limits import TENSOR_BYTES
from offloadlab.ir import Array

CONSTANTS, ARENA, FAST = 0, 1, 2
BRICK = 16
_REGION_NAMES = {CONSTANTS: "constants", ARENA: "arena", FAST: "fast", SHRAM: "shram", TABLES: "tables"}

Box = tuple[slice, slice, slice]


def region_name(region: int) -> str:
    return _REGION_NAMES.get(region, f"region {region}")


def buffer_name(buffer: int) -> str:
    return "accumulators" if buffer == ACCUMULATORS else f"chain {buffer}"


class Memory:
    """Regions of bytes. Every view is checked against its region when it is made."""

    def __init__(self, regions: Mapping[int, Array]) -> None:
        self._regions, self._largest = regions, TENSOR_BYTES.value
        self.on_chip: dict[int, Array] = {}
        """What each chaining buffer and the accumulators hold."""

    def span(self, span: Span, writing: bool = False) -> Array:
        if not span.length:
            return np.empty(0, np.uint8)
        return self.view(span.region, span.address, (span.length,), (1,), np.uint8, writing)

    def place(self, operand: Operand, writing: bool = False) -> "Tiles | Buffer":
        """Where an operand is read from, or a result is written to."""
        if (size := prod(operand.shape) * operand.dtype.itemsize) > self._largest:
            TENSOR_BYTES.check(size, "a feature map")
        if isinstance(operand, FeatureMap):
            return Tiles(operand, list(self._parts(operand, writing)))
        if isinstance(operand, Scalar):
            register = {0: np.array(operand.value, operand.dtype)}
            return Buffer(OnChip(operand.shape, operand.dtype, operand.zero_point, 0), register)
        return Buffer(operand, self.on_chip)

    def _parts(self, feature_map: FeatureMap, writing: bool) -> Iterator[tuple[Box, Array]]:
        """Each box of the feature map that one strided view can reach, with that view."""
        region, dtype, depth = feature_map.region, feature_map.dtype, feature_map.shape[2]
        (row, column, brick), size = feature_map.strides, dtype.itemsize
        bricks, rest = divmod(depth, BRICK) if feature_map.bricks else (0, depth)
        if feature_map.bricks:
            column = BRICK * size
        for base, rows, columns in _tile_boxes(feature_map):
            area = (rows.stop - rows.start, columns.stop - columns.start)
            if bricks:
                # As one element, a brick is copied several times faster than as sixteen.
                whole = f"V{BRICK * size}"
                view = self.view(region, base, (*area, bricks), (row, column, brick), whole, writing)
                yield (rows, columns, slice(0, depth - rest)), view
            if rest:
                view = self.view(
                    region, base + bricks * brick, (*area, rest), (row, column, size), dtype, writing
                )
                yield (rows, columns, slice(depth - rest, depth)), view

    def view(
        self,
        region: int,
        address: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: DTypeLike,
        writing: bool,
    ) -> Array:
        if region not in self._regions:
            raise StreamError(f"it uses {region_name(region)}, which the operator does not have.")
        content = self._regions[region]
        if writing and not content.flags.writeable:
            raise StreamError(f"it writes to the {region_name(region)}, which are read-only.")
        first, end = address, address + np.dtype(dtype).itemsize
        for size, stride in zip(shape, strides, strict=True):
            if stride < 0:
                first += (size - 1) * stride
            else:
                end += (size - 1) * stride
        if first < 0 or end > content.size:
            raise StreamError(
                f"addresses {first:#x} to {end:#x} are out of range: "
                f"{region_name(region)} has {content.size:#x} bytes."
            )
        return np.ndarray(shape, dtype, content, address, strides)


def _tile_boxes(feature_map: FeatureMap) -> Iterator[tuple[int, slice, slice]]:
    """The base address, rows and columns of each tile that is not empty."""
    height, width, _ = feature_map.shape
    middle = min(feature_map.left_width, width)
    for side, columns in enumerate((slice(0, middle), slice(middle, width))):
        if columns.start < columns.stop:
            split = min(feature_map.upper_heights[side], height)
            if split > 0:
                yield feature_map.bases[side], slice(0, split), columns
            if split < height:
                yield feature_map.bases[side + 2], slice(split, height), columns


class Tiles:
    """A feature map bound to memory, to be read or written as one height × width × depth array."""

    __slots__ = ("_feature_map", "_parts", "_whole")

    def __init__(self, feature_map: FeatureMap, parts: list[tuple[Box, Array]]) -> None:
        in_one_piece = len(parts) == 1 and parts[0][1].dtype == feature_map.dtype
        self._whole = parts[0][1] if in_one_piece else None
        self._feature_map, self._parts = feature_map, () if in_one_piece else parts

    def read(self) -> Array:
        """This may be the memory itself, and not a copy."""
        if self._whole is not None:
            return self._whole
        values = np.empty(self._feature_map.shape, self._feature_map.dtype)
        for box, view in self._parts:
            values[box].view(view.dtype)[...] = view
        return values

    def write(self, values: Array) -> None:
        """`values` is contiguous."""
        if self._whole is not None:
            self._whole[...] = values
        for box, view in self._parts:
            view[...] = values[box].view(view.dtype)


class Buffer:
    """Values inside the NPU. They have no layout, so a reader may give them another shape."""

    __slots__ = ("_contents", "_operand")

    def __init__(self, operand: OnChip, contents: dict[int, Array]) -> None:
        self._operand, self._contents = operand, contents

    def read(self) -> Array:
        shape, dtype, _, buffer = self._operand
        values = self._contents.get(buffer)
        if values is None or (values.size, values.itemsize) != (prod(shape), dtype.itemsize):
            raise StreamError(
                f"it reads {prod(shape):,} values of {dtype} from the {buffer_name(buffer)}, where no "
                "operation has left those."
            )
        return values.view(dtype).reshape(shape)

    def write(self, values: Array) -> None:
        self._contents[self._operand.buffer] = values
