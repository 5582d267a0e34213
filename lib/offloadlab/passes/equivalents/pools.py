"""One pool as several smaller ones."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice, product

from offloadlab import ops
from offloadlab.ir import Graph, Node, Value
from offloadlab.ops import windows
from offloadlab.ops.windows import Window
from offloadlab.passes.edits import Edit, rebuilt
from offloadlab.passes.equivalents.windows import SAME_WINDOWS, positions_of
from offloadlab.passes.layout.padding import window_of

_STAGES = ((3, 2), (2, 2), (3, 3), (3, 1), (2, 1))
"""The sizes and strides that accelerators commonly have."""
_MOST_STAGES = 6
_MOST_FORMS = 4
_MOST_PIECES = 36

_Cover = list[frozenset[int]]
"""Along one axis: for each result, the places of the data that it is taken from."""


def _cover(below: _Cover, size: int, stride: int, before: int, count: int) -> _Cover:
    starts = range(-before, count * stride - before, stride)
    return [frozenset().union(*below[max(0, start) : max(0, start + size)]) for start in starts]


def _places(size: int) -> _Cover:
    return [frozenset([place]) for place in range(size)]


def _covers(window: Window, positions: Sequence[int]) -> list[_Cover]:
    axes = zip(window.sizes, window.kernel, window.strides, window.before, positions, strict=True)
    return [_cover(_places(size), *rest) for size, *rest in axes]


def in_stages(graph: Graph, node: Node) -> Iterator[Edit]:
    """The largest of the largest values is the largest of all, so a max pool is a chain of small ones."""
    if node.op != "max_pool2d" or max(node.attrs["dilation"]) > 1 or node.input(0).quant != node.output.quant:
        return
    window = window_of(node)
    wanted = _covers(window, positions_of(node))
    found = (
        stages
        for steps in _factorizations(window.kernel, window.strides, _MOST_STAGES)
        if len(steps) > 1 and (stages := _padded_to_cover(steps, window.sizes, wanted))
    )
    for stages in islice(found, _MOST_FORMS):
        value, layout = node.input(0), node.attrs["layout"]
        for size, strides, padding in stages[:-1]:
            value = ops.max_pool2d(value, size, strides=strides, padding=padding, layout=layout)
        size, strides, padding = stages[-1]
        value = rebuilt(node, (value,), size=size, strides=strides, padding=padding, ceil_mode=False).output
        proof = "the small windows together cover exactly the values of each large one"
        yield Edit((node,), {node.output: value}, f"{len(stages)} smaller pools in a row", proof)


_Pair = tuple[int, ...]


def _factorizations(kernel: _Pair, strides: _Pair, most: int) -> Iterator[list[tuple[_Pair, _Pair]]]:
    """Sizes and strides of small pools that together have this window and stride."""
    if max(*kernel, *strides) <= 3:
        yield [(kernel, strides)]
    for size, step in _STAGES if most > 1 else ():
        # An axis that is done with is left alone.
        first = [(1, 1) if (k, s) == (1, 1) else (size, step) for k, s in zip(kernel, strides, strict=True)]
        axes = list(zip(kernel, strides, first, strict=True))
        if all(k >= n and (k - n) % by == 0 and s % by == 0 for k, s, (n, by) in axes):
            rest = (
                tuple((k - n) // by + 1 for k, _, (n, by) in axes),
                tuple(s // by for _, s, (_, by) in axes),
            )
            if rest != ((1, 1), (1, 1)):
                stage = tuple(n for n, _ in first), tuple(by for _, by in first)
                yield from ([stage, *others] for others in _factorizations(*rest, most - 1))


def _padded_to_cover(
    steps: Sequence[tuple[_Pair, _Pair]], sizes: _Pair, wanted: Sequence[_Cover]
) -> list[tuple[_Pair, _Pair, _Pair]] | None:
    """The steps, each with SAME padding or none, such that they cover what is wanted."""
    for same in product((False, True), repeat=len(steps)):
        covers, stages = [_places(size) for size in sizes], []
        for (kernel, strides), is_same in zip(steps, same, strict=True):
            lengths = [len(cover) for cover in covers]
            padding = windows.same_padding(lengths, kernel, strides, (1, 1)) if is_same else (0, 0, 0, 0)
            axes = zip(covers, kernel, strides, padding[:2], padding[2:], strict=True)
            covers = [_cover(c, k, s, b, (len(c) + b + a - k) // s + 1) for c, k, s, b, a in axes]
            stages.append((kernel, strides, padding))
        if covers == wanted:
            return stages
    return None


def in_pieces(graph: Graph, node: Node) -> Iterator[Edit]:
    """A mean that leaves its padding out: one pool for the inside, and smaller ones for edges and corners."""
    if node.op != "avg_pool2d" or node.attrs["count_include_pad"] or not any(node.attrs["padding"]):
        return
    window, axis = window_of(node), node.attrs["layout"].index("H")
    covers = _covers(window, positions_of(node))
    if max(window.dilation) > 1 or not all(places for cover in covers for places in cover):
        return
    rows, columns = (_stretches(cover, size) for cover, size in zip(covers, window.kernel, strict=True))
    if len(rows) * len(columns) > _MOST_PIECES:
        return

    def piece(*stretches: _Cover) -> Value:
        begin, end = [min(each[0]) for each in stretches], [max(each[-1]) + 1 for each in stretches]
        x = node.input(0)
        if [stop - start for start, stop in zip(begin, end, strict=True)] != list(window.sizes):
            x = ops.slice(x, [0] * axis + begin, [None] * axis + end)
        strides = tuple(s if len(each) > 1 else 1 for s, each in zip(window.strides, stretches, strict=True))
        size = tuple(len(each[0]) for each in stretches)
        return rebuilt(node, (x,), size=size, strides=strides, padding=(0, 0, 0, 0), ceil_mode=False).output

    value = _joined([_joined([piece(row, column) for column in columns], axis + 1) for row in rows], axis)
    yield Edit(
        (node,), {node.output: value}, "pools without padding for its inside and its edges", SAME_WINDOWS
    )


def _stretches(cover: _Cover, size: int) -> list[_Cover]:
    """The whole windows together, and each that the edge cuts short by itself."""
    runs = [(whole, list(run)) for whole, run in groupby(cover, key=lambda places: len(places) == size)]
    return [stretch for whole, run in runs for stretch in ([run] if whole else [[places] for places in run])]


def _joined(values: Sequence[Value], axis: int) -> Value:
    return values[0] if len(values) == 1 else ops.concatenate(values, axis=axis)
