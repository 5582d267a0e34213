"""Shrinks the tensors of a failing model, an axis at a time, for as long as it still fails.

Only inputs and stored constants are cut. Every other shape follows from those, so a cut is tried by
inferring the graph again. Where an operator then does not fit, the axes that must go with it are cut too.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from offloadlab import formats
from offloadlab.base.errors import Error, ModelError
from offloadlab.ir import Array, Graph, Node, TensorType, Value, rewrite
from offloadlab.ops import registry, windows
from offloadlab.tools.remedies.saving import written

Fails = Callable[[Graph, Sequence[Array]], bool]
Axes = Mapping[Value, int]
"""The axis along which each input or constant is cut."""

_MOST_ATTEMPTS = 150
_MOST_COMBINATIONS = 32


@dataclass(frozen=True)
class _Window:
    """What is kept of an axis of size `whole`, and of any axis that is a multiple of it."""

    whole: int
    start: int
    size: int

    def on(self, size: int) -> slice:
        times = size // self.whole
        return slice(self.start * times, (self.start + self.size) * times)


class _MisfitError(ModelError):
    def __init__(self, node: Node) -> None:
        super().__init__(f"{node} does not fit.")
        self.node = node


def shrink_tensors(graph: Graph, inputs: Sequence[Array], fails: Fails) -> tuple[Graph, Sequence[Array]]:
    """The smallest model that was found to fail, with its inputs. Operators keep their indices."""
    attempts, length, has_shrunk = 0, _length_in_a_file(graph), not graph.state
    while has_shrunk:
        has_shrunk = False
        places = [(i, axis) for i, leaf in enumerate(_leaves(graph)) for axis in range(leaf.type.rank)]
        for place, axis in sorted(places, key=lambda p: -_leaves(graph)[p[0]].shape[p[1]]):
            step = _leaves(graph)[place].shape[axis] - 1
            while step and attempts < _MOST_ATTEMPTS:
                leaf = _leaves(graph)[place]
                for smaller, arrays in _without(graph, inputs, {leaf: axis}, step):
                    # A window that no longer pads as its format can would be saved as two operators.
                    if _length_in_a_file(smaller) == length:
                        attempts += 1
                        if fails(smaller, arrays):
                            graph, inputs, has_shrunk = smaller, arrays, True
                            step = min(step, _leaves(graph)[place].shape[axis] - 1)
                            break
                else:
                    step //= 2
    return graph, inputs


def _leaves(graph: Graph) -> tuple[Value, ...]:
    return (*graph.inputs, *graph.constants)


def _length_in_a_file(graph: Graph) -> int | None:
    """How many operators run once it is saved and loaded. None if it cannot be."""
    try:
        return len(formats.load(written(graph)[0]).running)
    except Error:
        return None


def _without(
    graph: Graph, inputs: Sequence[Array], seed: Axes, step: int
) -> Iterator[tuple[Graph, list[Array]]]:
    """The model without that many cells at the end of the axis, and then without those at its start."""
    ((leaf, axis),) = seed.items()
    whole = leaf.shape[axis]
    for start in (0, step):
        window = _Window(whole, start, whole - step)
        if found := _fitted(graph, seed, window):
            smaller, axes = found
            pairs = zip(graph.inputs, inputs, strict=True)
            if len(_leaves(smaller)) == len(_leaves(graph)):
                yield (
                    smaller,
                    [_cropped(x, axes[value], window) if value in axes else x for value, x in pairs],
                )


def _fitted(graph: Graph, axes: Axes, window: _Window, after: int = -1) -> tuple[Graph, Axes] | None:
    """The graph with these axes cut, and others if need be. All operators up to `after` must fit already."""
    try:
        return _rebuilt(graph, axes, window), axes
    except _MisfitError as misfit:
        position = graph.position[misfit.node]
        for more in _companions(graph, misfit.node, axes, window.whole) if position > after else ():
            if found := _fitted(graph, {**axes, **more}, window, position):
                return found
    return None


def _companions(graph: Graph, node: Node, axes: Axes, whole: int) -> Iterator[Axes]:
    """Ways to cut the node's other inputs and constants, those with the fewest cuts first."""
    leaves, pending = list[Value](), list(node.operands)
    for value in pending:
        if value in graph.producer:
            pending += [operand for operand in graph.producer[value].operands if operand not in pending]
        elif value not in axes and value not in leaves:
            leaves.append(value)
    choices = [
        [
            None,
            *sorted((a for a, n in enumerate(leaf.shape) if n and not n % whole), key=leaf.shape.__getitem__),
        ]
        for leaf in leaves[:4]
    ]
    ways = (
        {leaf: axis for leaf, axis in zip(leaves, way, strict=False) if axis is not None}
        for way in itertools.product(*choices)
    )
    return iter(sorted(filter(None, ways), key=len)[:_MOST_COMBINATIONS])


def _cropped(array: Array, axis: int, window: _Window) -> Array:
    return array[(*[slice(None)] * axis, window.on(array.shape[axis]))].copy()


def _cut(leaf: Value, axis: int, window: _Window) -> Value:
    kept, quant = window.on(leaf.shape[axis]), leaf.quant
    if quant and quant.per_channel and quant.axis == axis:
        quant = quant.of(quant.scales[kept], quant.zero_points[kept], axis)
    shape = (*leaf.shape[:axis], kept.stop - kept.start, *leaf.shape[axis + 1 :])
    data = None if leaf.data is None else _cropped(leaf.data, axis, window)
    return Value(TensorType(shape, leaf.dtype, quant), leaf.name, data)


def _rebuilt(graph: Graph, axes: Axes, window: _Window) -> Graph:
    values = {leaf: _cut(leaf, axis, window) for leaf, axis in axes.items()}
    nodes = {}
    for node in graph.nodes:
        if not values.keys().isdisjoint(node.operands):
            try:
                nodes[node] = [_inferred(node, tuple(x and values.get(x, x) for x in node.inputs))]
            except (Error, ValueError):
                raise _MisfitError(node) from None
            values.update(zip(node.outputs, nodes[node][0].outputs, strict=True))
    inputs, outputs = ([values.get(value, value) for value in ends] for ends in (graph.inputs, graph.outputs))
    return rewrite(graph, nodes, inputs=inputs, outputs=outputs)


def _inferred(node: Node, inputs: tuple[Value | None, ...]) -> Node:
    attrs = {**node.attrs, **_resized_attributes(node, replace(node, inputs=inputs))}
    types = [
        TensorType(new.shape, old.dtype, new.quant if old.quant and old.quant.per_channel else old.quant)
        for old, new in zip(node.outputs, registry.infer(node.op, inputs, attrs), strict=True)
    ]
    if not all(type.size for type in types):
        raise ModelError("Nothing is left of a result.")
    names = [value.name for value in node.outputs]
    return registry.make_node(
        node.op, inputs, attrs, types, names=names, index=node.index, name=node.name, source=node.source
    )


def _resized_attributes(old: Node, new: Node) -> dict[str, Any]:
    """The attributes that spell out a size, as they must be for the new operands."""
    attrs, before, after = old.attrs, old.input(0).shape, new.input(0).shape
    if old.op == "reshape":
        return {"shape": _rescaled(attrs["shape"], before, after)}
    if old.op == "split":
        axis = attrs["axis"]
        return {"sizes": tuple(size * after[axis] // before[axis] for size in attrs["sizes"])}
    if old.op == "slice":
        return _slice_attributes(old, after)
    if old.op == "resize":
        ends = attrs["coordinates"] == "align_corners"
        sizes = zip(
            attrs["size"], *(windows.spatial(x, attrs["layout"]) for x in (before, after)), strict=True
        )
        return {"size": tuple((size - ends) * (m - ends) // max(n - ends, 1) + ends for size, n, m in sizes)}
    if "padding" in attrs and "dilation" in attrs:
        return _window_attributes(old, new)
    return {}


def _rescaled(shape: Sequence[int], before: Sequence[int], after: Sequence[int]) -> tuple[int, ...]:
    """One axis of `shape` takes the whole change, by preference one of the size that was cut."""
    old, new = math.prod(before), math.prod(after)
    cut = {n for n, m in zip(before, after, strict=True) if n != m}
    axis = min(range(len(shape)), key=lambda a: (bool(shape[a] * new % old), shape[a] not in cut))
    return (*shape[:axis], shape[axis] * new // old, *shape[axis + 1 :])


def _slice_attributes(node: Node, sizes: Sequence[int]) -> dict[str, Any]:
    """It leaves out as many cells at each end as it did, or at least one where it left out any."""
    attrs, begins, ends, lengths = node.attrs, [], [], []
    for begin, end, stride, n, m in zip(
        attrs["begin"], attrs["end"], attrs["strides"], node.input(0).shape, sizes, strict=True
    ):
        if n != m:
            head, tail = (begin, n - end) if stride > 0 else (n - 1 - begin, end + 1)
            head, tail = (head, tail) if head + tail < m else (min(head, 1), min(tail, 1))
            begin, end = (head, m - tail) if stride > 0 else (m - 1 - head, tail - 1)
        begins.append(begin)
        ends.append(end)
        lengths.append(len(range(begin, end, stride)))
    if len(attrs["shape"]) != len(lengths):
        raise ModelError("The slice drops or adds an axis.")
    return {"begin": tuple(begins), "end": tuple(ends), "shape": tuple(lengths)}


def _window_attributes(old: Node, new: Node) -> dict[str, Any]:
    """A depthwise convolution stays one, a global pool stays global, and SAME padding stays SAME."""
    attrs, layout, changes = old.attrs, old.attrs["layout"], dict[str, Any]()
    before, after = (windows.spatial(node.input(0).shape, layout) for node in (old, new))
    channels = layout.index("C")
    if attrs.get("groups", 1) > 1 and attrs["groups"] == old.input(0).shape[channels]:
        changes["groups"] = new.input(0).shape[channels]
    if attrs.get("size") == before:
        changes["size"] = after

    def same(node: Node, sizes: Sequence[int], pool: Sequence[int] | None) -> tuple[int, ...]:
        letters = attrs.get("kernel_layout", "")
        kernel = pool or [node.input(1).shape[letters.index(axis)] for axis in "DHW" if axis in letters]
        return windows.same_padding(sizes, kernel, attrs["strides"], attrs["dilation"])

    is_transposed = "output_padding" in attrs
    if (
        any(attrs["padding"])
        and not is_transposed
        and attrs["padding"] == same(old, before, attrs.get("size"))
    ):
        changes["padding"] = same(new, after, changes.get("size", attrs.get("size")))
    return changes
