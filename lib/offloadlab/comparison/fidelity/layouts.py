"""The ways in which one model's tensor can be another's with its axes in another order."""

from dataclasses import dataclass
from functools import cache
from itertools import permutations

from offloadlab.ir import Array, Value
from offloadlab.passes.layout.axes import Axes, inverse, moved_last

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Match:
    original: Value
    by: str
    """ "name", "structure" (the same operator with the same weights), "position" or "values"."""
    axes: Axes | None = None
    """The transpose of the original that has the values in this tensor's order. None if they are already."""

    def arranged(self, stack: Array, shape: Shape) -> Array:
        """The original's arrays, stacked by sample, in the shape of the tensor that is matched with it."""
        moved = stack if self.axes is None else stack.transpose(0, *(axis + 1 for axis in self.axes))
        return moved.reshape(len(stack), *shape)

    def restored(self, array: Array) -> Array:
        """One array of the matched tensor, in the original's shape."""
        shape = self.original.shape
        if self.axes is None:
            return array.reshape(shape)
        return array.reshape([shape[axis] for axis in self.axes]).transpose(inverse(self.axes))

    @property
    def moves_channels_last(self) -> bool:
        return self.axes == moved_last(1, self.original.type.rank)


def _long(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _distinct(orders: list[Axes], shape: Shape) -> tuple[Axes | None, ...]:
    """Axes of size 1 can stand anywhere, so orders that differ only in those are one."""
    found: dict[Axes, Axes | None] = {}
    for axes in orders:
        moved = tuple(axis for axis in axes if shape[axis] != 1)
        found.setdefault(moved, None if list(moved) == sorted(moved) else axes)
    return tuple(found.values())


def _usual_orders(rank: int) -> list[Axes]:
    moves = [moved_last(1, rank), inverse(moved_last(1, rank))] if rank > 2 else []
    return [tuple(range(rank)), *moves]


@cache
def usual_layouts(mine: Shape, theirs: Shape) -> tuple[Axes | None, ...]:
    """As it is, with the channels last, or with the channels first: those that give the shape `mine`."""
    fitting = [o for o in _usual_orders(len(theirs)) if _long(tuple(theirs[a] for a in o)) == _long(mine)]
    return _distinct(fitting, theirs)


@cache
def all_layouts(mine: Shape, theirs: Shape) -> tuple[Axes | None, ...]:
    """For tensors of one size: any order that gives the shape `mine`, and the usual ones in any shape."""
    orders = permutations(range(len(theirs))) if len(theirs) <= 6 else ()
    fitting = [o for o in orders if _long(tuple(theirs[axis] for axis in o)) == _long(mine)]
    return _distinct([*_usual_orders(len(theirs)), *fitting], theirs)
