"""The NPU's view of memory: numbered regions, and feature maps laid out in them as tiles."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import DTypeLike

from offloadlab.backends.ethos_u.simulator.operations import SHRAM, FeatureMap, Span, StreamError
from offloadlab.base.limits import TENSOR_BYTES
from offloadlab.ir import Array

CONSTANTS, ARENA, FAST = 0, 1, 2
BRICK = 16
_REGION_NAMES = {CONSTANTS: "constants", ARENA: "arena", FAST: "fast", SHRAM: "shram"}

Box = tuple[slice, slice, slice]


def region_name(region: int) -> str:
    return _REGION_NAMES.get(region, f"region {region}")


class Memory:
    """Regions of bytes. Every view is checked against its region when it is made."""

    def __init__(self, regions: Mapping[int, Array]) -> None:
        self._regions = regions

    def span(self, span: Span, writing: bool = False) -> Array:
        if not span.length:
            return np.empty(0, np.uint8)
        return self._view(span.region, span.address, (span.length,), (1,), np.uint8, writing)

    def tiles(self, feature_map: FeatureMap, writing: bool = False) -> "Tiles":
        return Tiles(feature_map, list(self._parts(feature_map, writing)))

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
                view = self._view(
                    region, base, (*area, bricks, BRICK), (row, column, brick, size), dtype, writing
                )
                yield (rows, columns, slice(0, depth - rest)), view
            if rest:
                view = self._view(
                    region, base + bricks * brick, (*area, rest), (row, column, size), dtype, writing
                )
                yield (rows, columns, slice(depth - rest, depth)), view

    def _view(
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
        reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        first = address + sum(reach for reach in reaches if reach < 0)
        end = address + sum(reach for reach in reaches if reach > 0) + np.dtype(dtype).itemsize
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

    __slots__ = ("_parts", "feature_map")

    def __init__(self, feature_map: FeatureMap, parts: list[tuple[Box, Array]]) -> None:
        height, width, depth = feature_map.shape
        TENSOR_BYTES.check(height * width * depth * 8, "The accumulator of an Ethos-U operation")
        self.feature_map = feature_map
        self._parts = parts

    def read(self, dtype: DTypeLike) -> Array:
        values = np.empty(self.feature_map.shape, dtype)
        for box, view in self._parts:
            # Splitting the last axis into bricks never copies, so this writes into `values`.
            values[box].reshape(view.shape)[...] = view
        return values

    def read_centred(self, dtype: DTypeLike) -> Array:
        """The values less the zero point."""
        values = self.read(dtype)
        if self.feature_map.zero_point:
            values -= self.feature_map.zero_point
        return values

    def write(self, values: Array) -> None:
        for box, view in self._parts:
            view[...] = values[box].reshape(view.shape)
