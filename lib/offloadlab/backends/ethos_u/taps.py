"""Rebuilding the source model's tensors from what the operations of a stream write.

Vela's debug database says which operations write a tensor of which name. A tensor that it fused away, or
whose identity is in any doubt, is left out: the comparison then measures its operator with the next.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from offloadlab.backends.ethos_u.simulator.memory import BRICK, Memory
from offloadlab.backends.ethos_u.simulator.operations import FeatureMap, OnChip, Operation, Span, Transfer
from offloadlab.backends.ethos_u.vela.compiler import Allocation, Task
from offloadlab.ir import Array, Value


class Result(NamedTuple):
    """A tensor of the source file."""

    value: Value
    operator: int
    """The index in the file of the operator that gives it."""


class TensorTap(NamedTuple):
    value: Value
    task: Task
    """The last to write it."""
    allocations: Sequence[Allocation]


def tensor_taps(
    tasks: Sequence[Task], allocations: Mapping[str, Sequence[Allocation]], results: Mapping[str, Result]
) -> list[TensorTap]:
    last_writer: dict[str, Task] = {}
    last_name: dict[int | None, str] = {}
    for task in tasks:
        last_name[task.source] = task.tensor
        # A task of a later operator can borrow its input's name for a tensor of its own.
        if task.tensor in results and (task.source or 0) <= results[task.tensor].operator:
            last_writer[task.tensor] = task
    taps = []
    for name, task in last_writer.items():
        value, operator = results[name]
        # Inner tensors borrow the result's name too, so the operator must really have ended with it.
        ending = results.get(last_name[task.source])
        finished = task.source is None or (ending is not None and ending.operator == operator)
        if (
            finished
            and task.offsets
            and (math.prod(task.shape), task.dtype) == (value.type.size, value.dtype)
        ):
            taps.append(TensorTap(value, task, allocations.get(name, ())))
    return taps


class Recorder:
    """The simulator's tap for one run of one stream. Adds each tensor to `values` once it is complete."""

    def __init__(self, taps: Sequence[TensorTap], memory: Memory, values: dict[Value, Array]) -> None:
        self._memory, self._values = memory, values
        self._tap_at = {offset: tap for tap in taps for offset in tap.task.offsets}
        self._pieces: dict[Value, list[Array]] = {}

    def __call__(self, operation: Operation, written: Array) -> None:
        tap = self._tap_at.get(operation.offset)
        if tap is None:
            return
        if isinstance(operation, Transfer):
            whole = self._transferred(tap, operation)
        else:
            self._pieces.setdefault(tap.value, []).append(written)
            if operation.offset != tap.task.offsets[-1]:
                return
            whole = self._computed(tap, operation.ofm)
        if whole is not None:
            # Inside a U85, true is all ones.
            self._values[tap.value] = whole.astype(tap.value.dtype, copy=False).reshape(tap.value.shape)

    def _computed(self, tap: TensorTap, last: FeatureMap | OnChip) -> Array | None:
        pieces = self._pieces.pop(tap.value)
        # A rolling buffer never holds all of its tensor, so joining the pieces comes first.
        whole = _joined(pieces, tap.task) if tap.task.in_order else None
        if whole is None and isinstance(last, FeatureMap):
            return self._stored(tap, last.region, last.bases[0])
        return whole

    def _transferred(self, tap: TensorTap, transfer: Transfer) -> Array | None:
        if transfer.indices is None:
            return None
        scatters, (region, address, length) = transfer.indices.side == "destination", transfer.destination
        length *= transfer.indices.largest + 1 if scatters else math.prod(transfer.counts)
        if length != tap.value.type.nbytes:
            return self._stored(tap, region, address)
        return self._memory.span(Span(region, address, length)).view(_stored_dtype(tap.task)).copy()

    def _stored(self, tap: TensorTap, region: int, address: int) -> Array | None:
        """The tensor as it lies in memory around that address, if it was written in slices or transposed."""
        homes = {home for home in tap.allocations if home.start <= address < home.end}
        if len(homes) != 1:
            return None
        (start, end, bricks), dtype = homes.pop(), _stored_dtype(tap.task)
        batch, height, width, depth = tap.task.shape
        column = dtype.itemsize * (-(-depth // BRICK) * BRICK if bricks else depth)
        if batch * height * width * column > end - start:
            return None
        shape, strides = (
            (batch * height, width, depth),
            (width * column, column, width * BRICK * dtype.itemsize),
        )
        whole = FeatureMap(shape, dtype, 0, bricks, region, (start,), strides, width, (shape[0], shape[0]))
        return self._memory.place(whole).read().copy()


def _stored_dtype(task: Task) -> np.dtype:
    return np.dtype("int8" if task.dtype == "bool" else task.dtype)


def _joined(pieces: Sequence[Array], task: Task) -> Array | None:
    """Slices of the depth make a stripe, and stripes make the tensor. None if they do not add up to it."""
    batch, height, width, depth = task.shape
    shape, dtype = (batch * height, width, depth), _stored_dtype(task)
    if len(pieces) == 1 and (pieces[0].shape, pieces[0].dtype) == (shape, dtype):
        return pieces[0]
    whole = np.empty(shape, dtype)
    row = channel = 0
    for piece in pieces:
        place = whole[row : row + piece.shape[0], :, channel : channel + piece.shape[2]]
        if (place.shape, place.dtype) != (piece.shape, piece.dtype):
            return None
        place[...] = piece
        channel = (channel + piece.shape[2]) % depth
        row += 0 if channel else piece.shape[0]
    return whole if row == len(whole) else None
