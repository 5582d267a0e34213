"""A rearrangement as reshapes, slices, one transpose and concatenations.

Each function guesses from the indices, and gives None unless its guess moves every value to the same place.
"""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple

import numpy as np

from offloadlab import ops
from offloadlab.ir import Array, Node, Value
from offloadlab.ir.graph import defining_nodes
from offloadlab.passes.edits import in_shape
from offloadlab.passes.movement.indices import ZERO, Rearrangement, equals, numbered

Form = Callable[[Rearrangement], Value | None]

# What the smallest runtimes can do: a model that ran on one before a pass should still run on it.
MOST_PIECES = 10
_MOST_AXES = 5
_MOST_AXES_WITH_STEPS = 4


class _Run(NamedTuple):
    """One axis of a strided view of a flat buffer."""

    size: int
    stride: int


def _proven(guess: Form) -> Form:
    @wraps(guess)
    def form(wanted: Rearrangement) -> Value | None:
        if wanted.indices.min() == ZERO or (value := guess(wanted)) is None:
            return None
        if value.type.size != wanted.indices.size:
            return None
        value = _reshaped(value, wanted)
        nodes = defining_nodes([value], [wanted.source])[0]
        return value if all(map(_is_portable, nodes)) and equals(value, wanted) else None

    return form


def _is_portable(node: Node) -> bool:
    has_steps = node.op == "slice" and set(node.attrs["strides"]) != {1}
    most = _MOST_AXES_WITH_STEPS if has_steps else _MOST_AXES
    return node.op == "reshape" or node.output.type.rank <= most


def _reshaped(value: Value, wanted: Rearrangement) -> Value:
    """In the wanted shape, without one new reshape straight after another."""
    if value is not wanted.source and value.made_by and value.made_by.op == "reshape":
        value = value.made_by.input(0)
    return in_shape(value, wanted.indices.shape)


def _runs(indices: Array) -> list[_Run] | None:
    """The fewest axes, outermost first, along each of which the indices take equal steps."""
    runs, rest = [], indices.ravel()
    while rest.size > 1:
        steps = np.diff(rest)
        size = int(np.argmax(steps != steps[0])) + 1 if (steps != steps[0]).any() else rest.size
        if rest.size % size or (np.diff(rest.reshape(-1, size)) != steps[0]).any():
            return None
        runs.append(_Run(size, int(steps[0])))
        rest = rest[::size]
    return runs[::-1]


def as_view(wanted: Rearrangement) -> Value | None:
    """At most a slice and a transpose, on the tensor's own axes as far as they will do."""
    return _as_plain_view(wanted) or as_flat_view(wanted)


@_proven
def _as_plain_view(wanted: Rearrangement) -> Value | None:
    cropped = wanted if wanted.is_reshape else _cropped(wanted)
    if cropped.is_reshape:
        return cropped.source
    runs = _runs(cropped.indices)
    if runs is None or cropped.indices.size < cropped.source.type.size or min(r.stride for r in runs) < 1:
        return None
    return _on_own_axes(cropped, runs) or _strided(cropped.source, 0, runs)


@_proven
def as_flat_view(wanted: Rearrangement) -> Value | None:
    """The same on as few axes as possible, and with steps only where a further axis cannot replace them."""
    runs = _runs(wanted.indices)
    if runs is None or any(run.stride < 0 for run in runs):
        return None
    value = _strided(wanted.source, int(wanted.indices.flat[0]), [run for run in runs if run.stride])
    inner = 1
    for run in reversed(runs):
        if value is not None and not run.stride:
            if run.size > MOST_PIECES:
                return None
            value = ops.concatenate(
                [in_shape(value, (1, value.type.size // inner, 1, inner))] * run.size, axis=2
            )
        inner *= run.size
    return value


def _cropped(wanted: Rearrangement) -> Rearrangement:
    """The same rearrangement, of the smallest slice of the source that holds all that it takes."""
    source = wanted.source
    used = np.zeros(source.shape, bool)
    used.reshape(-1)[wanted.indices] = True
    if used.all():
        return wanted
    key = []
    for axis in range(used.ndim):
        places = np.flatnonzero(used.any(tuple(other for other in range(used.ndim) if other != axis)))
        key.append(slice(int(places[0]), int(places[-1]) + 1, int(np.gcd.reduce(np.diff(places))) or 1))
    kept = numbered(source)[tuple(key)].ravel()
    if kept.size == used.size:
        return wanted
    part = ops.slice(source, [k.start for k in key], [k.stop for k in key], [k.step for k in key])
    return Rearrangement(part, np.searchsorted(kept, wanted.indices))


def _on_own_axes(wanted: Rearrangement, runs: Sequence[_Run]) -> Value | None:
    """A transpose of the source's axes, or else of the result's, if each run is made of whole ones."""
    source, shape = wanted.source, wanted.indices.shape
    if order := _order_of(source.shape, runs):
        return ops.transpose(source, _with_unit_axes(order, source.shape, shape))
    # Seen from the result, the source is a transpose too.
    inner = _inner_sizes([run.size for run in runs])
    back = [_Run(runs[k].size, inner[k]) for k in sorted(range(len(runs)), key=lambda k: -runs[k].stride)]
    if order := _order_of(shape, back):
        axes = _with_unit_axes(order, shape, ())
        return ops.transpose(in_shape(source, [shape[axis] for axis in axes]), np.argsort(axes).tolist())
    return None


def _inner_sizes(shape: Sequence[int]) -> list[int]:
    """For each axis, how many values one step along it passes over."""
    return list(accumulate(reversed(shape), mul, initial=1))[-2::-1]


def _order_of(shape: Sequence[int], runs: Sequence[_Run]) -> list[int] | None:
    """The axes longer than 1 in the order of the runs, unless one of those begins or ends inside an axis."""
    strides, order = _inner_sizes(shape), []
    for size, stride in runs:
        axes = [axis for axis, n in enumerate(shape) if n > 1 and stride <= strides[axis] < stride * size]
        if math.prod(shape[axis] for axis in axes) != size or strides[axes[-1]] != stride:
            return None
        order += axes
    return order


def _with_unit_axes(order: Sequence[int], shape: Sequence[int], result: Sequence[int]) -> list[int]:
    """All the axes, with those of size 1 where the result has its own if that spares a reshape."""
    units = [axis for axis, size in enumerate(shape) if size == 1]
    if len(result) != len(shape) or result.count(1) != len(units):
        return [*units, *order]
    unit, long = iter(units), iter(order)
    return [next(unit if size == 1 else long) for size in result]


def _strided(source: Value, offset: int, runs: Sequence[_Run]) -> Value | None:
    """Reshapes the source so that each run has an axis, then slices and transposes those."""
    by_stride = sorted(runs, key=lambda run: -run.stride)
    blocks = list(accumulate((run.stride for run in by_stride), math.gcd, initial=source.type.size))
    # The last axis is what lies between two values of the innermost run. One of its cells is taken.
    axes = [*by_stride, _Run(1, 1)] if blocks[-1] > 1 or not runs else by_stride
    blocks += [1] * (len(axes) - len(by_stride))
    shape = [outer // inner for outer, inner in pairwise(blocks)]
    begin = [int(place) for place in np.unravel_index(offset, shape)]
    steps = [run.stride // block for run, block in zip(axes, blocks[1:], strict=True)]
    end = [b + (run.size - 1) * step + 1 for b, run, step in zip(begin, axes, steps, strict=True)]
    if any(stop > size for stop, size in zip(end, shape, strict=True)) or len(set(runs)) < len(runs):
        return None
    # Accelerators think in four axes, of which the first is a batch of 1.
    spare = max(0, 4 - len(shape))
    value = in_shape(source, [1] * spare + shape)
    if math.prod(run.size for run in runs) < source.type.size:
        value = ops.slice(value, [0] * spare + begin, [1] * spare + end, [1] * spare + steps)
    if list(runs) == by_stride:
        return value
    order = [*map(by_stride.index, runs), *range(len(runs), len(axes))]
    return ops.transpose(value, [*range(spare), *(spare + axis for axis in order)])


@_proven
def as_pieces(wanted: Rearrangement) -> Value | None:
    """Slices along one axis, concatenated in another order."""
    found = _along_one_axis(wanted)
    if found is None:
        return None
    source, axis, chosen = found
    stretches = np.split(chosen, np.flatnonzero(np.diff(chosen) != 1) + 1)
    if not 1 < len(stretches) <= MOST_PIECES:
        return None
    pieces = {
        (first, last): source
        if last - first + 1 == source.shape[axis]
        else ops.slice(source, [0] * axis + [first], [None] * axis + [last + 1])
        for first, last in ((int(part[0]), int(part[-1])) for part in stretches)
    }
    return ops.concatenate([pieces[part[0], part[-1]] for part in stretches], axis=axis)


def _along_one_axis(wanted: Rearrangement) -> tuple[Value, int, Array] | None:
    """The source, an axis, and the places along it that are gathered."""
    source, flat = wanted.source, wanted.indices.ravel()
    for axis, inner in enumerate(_inner_sizes(source.shape)):
        others = source.type.size // source.shape[axis]
        if source.shape[axis] > 1 and flat.size % others == 0:
            chosen = flat[: flat.size // others * inner : inner] // inner
            if chosen.max() < source.shape[axis] and np.array_equal(
                numbered(source).take(chosen, axis).ravel(), flat
            ):
                return source, axis, chosen
    return None


@_proven
def as_split(wanted: Rearrangement) -> Value | None:
    """One piece of a split, for a target that has no slice."""
    found = _along_one_axis(wanted)
    if found is None or (np.diff(found[2]) != 1).any():
        return None
    source, axis, chosen = found
    sizes = (int(chosen[0]), len(chosen), source.shape[axis] - int(chosen[-1]) - 1)
    return ops.split(source, [size for size in sizes if size], axis)[bool(sizes[0])]
