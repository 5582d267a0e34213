"""The same operator on a tensor of another rank, batch, order of axes or sign."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from offloadlab import ops
from offloadlab.ir import Graph, Node, Value
from offloadlab.ops import Trait, has, registry
from offloadlab.ops.quantization import as_int8
from offloadlab.passes.edits import Edit, in_shape, rebuilt, requantized
from offloadlab.passes.layout.axes import REDUCTIONS, data_operands, inverse, moved_last, rank_of, sums_floats
from offloadlab.passes.movement.indices import Rearrangement, numbered, only_moves
from offloadlab.passes.movement.views import MOST_PIECES, as_view
from offloadlab.passes.movement.weights import with_data

_PROOF = "each result is computed from the same values as before, in the same way"
_ALONG_LINES = ("softmax", "log_softmax", "arg_max", "arg_min")
_LONGEST_AXIS = 1 << 16
"""Accelerators keep a size in 16 bits, and a compiler can take for ever to cut up a longer axis."""
_MOST_CONSTANT_BYTES = 1 << 15
"""How large a constant may become when it is broadcast beforehand."""


def _edit(node: Node, results: Sequence[Value], form: str) -> Edit:
    pairs = zip(node.outputs, results, strict=True)
    replacements = {old: in_shape(new, old.shape) for old, new in pairs}
    return Edit((node,), replacements, form, None if sums_floats(node) else _PROOF)


def _has_scales_per_channel(node: Node) -> bool:
    return any(value.quant and value.quant.per_channel for value in (*node.operands, *node.outputs))


def _roles(node: Node, shapes: Sequence[tuple[int, ...]]) -> list[Hashable] | None:
    """What the node does along each axis, with None for nothing. Neighbours with one role can be merged."""
    axes = range(len(shapes[0]))
    if has(node, Trait.ELEMENTWISE):
        broadcast = [tuple(shape[axis] < node.output.shape[axis] for shape in shapes) for axis in axes]
        return [operands if any(operands) else None for operands in broadcast]
    if node.op in REDUCTIONS:
        return ["reduced" if axis in node.attrs["axes"] else None for axis in axes]
    if node.op in ("concatenate", "split", *_ALONG_LINES):
        return [axis if axis == node.attrs["axis"] else None for axis in axes]
    if node.op == "pad":
        return [axis if any(node.attrs["widths"][axis]) else None for axis in axes]
    return None


def on_four_axes(graph: Graph, node: Node) -> Iterator[Edit]:
    """With axes merged or added until there are four, of which the first is a batch of 1 if that can be."""
    rank = rank_of(node)
    shapes = [(1,) * (rank - value.type.rank) + value.shape for value in data_operands(node)]
    roles = _roles(node, shapes)
    if roles is None or _has_scales_per_channel(node):
        return
    kept = [axis for axis in range(rank) if roles[axis] is not None or max(s[axis] for s in shapes) > 1]
    groups, layouts = [[axis] for axis in kept], list[list[list[int]]]()
    for most in (3, 1):
        while len(groups) > most and (
            pairs := [k for k in range(len(groups) - 1) if roles[groups[k][0]] == roles[groups[k + 1][0]]]
        ):
            groups[pairs[0] : pairs[0] + 2] = [groups[pairs[0]] + groups[pairs[0] + 1]]
        layouts.append([list[int]()] * (4 - len(groups)) + groups)
    how = "with some axes merged" if rank == 4 else "on four axes"
    for layout in layouts:
        merged = [tuple(math.prod(shape[axis] for axis in group) for group in layout) for shape in shapes]
        fits = max(map(max, merged)) <= max([_LONGEST_AXIS, *(size for shape in shapes for size in shape)])
        if len(layout) == 4 and fits and merged != [value.shape for value in data_operands(node)]:
            data = [in_shape(value, shape) for value, shape in zip(data_operands(node), merged, strict=True)]
            new = rebuilt(node, (*data, *node.inputs[len(data) :]), **_on_merged_axes(node, layout))
            yield _edit(node, new.outputs, f"the same operator {how}")


def _on_merged_axes(node: Node, groups: Sequence[Sequence[int]]) -> dict[str, Any]:
    home = {axis: place for place, group in enumerate(groups) for axis in group}
    if node.op in REDUCTIONS:
        return {"axes": tuple(sorted({home[axis] for axis in node.attrs["axes"]})), "keep_dims": True}
    if node.op == "pad":
        return {"widths": tuple(node.attrs["widths"][group[0]] if group else (0, 0) for group in groups)}
    return {"axis": home[node.attrs["axis"]]} if "axis" in node.attrs else {}


def flattened(graph: Graph, node: Node) -> Iterator[Edit]:
    """An elementwise operator on rows of many channels, with any small constant broadcast beforehand."""
    y = node.output
    if not has(node, Trait.ELEMENTWISE) or _has_scales_per_channel(node) or node.op == "prelu":
        return
    spread = [value for value in node.operands if 1 < value.type.size < y.type.size]
    if spread and (y.type.nbytes > _MOST_CONSTANT_BYTES or not all(value.is_constant for value in spread)):
        return
    divisors = [depth for depth in range(1, 513) if y.type.size % depth == 0]
    depth = max(divisors, key=lambda depth: (depth % 16 == 0, depth))
    shape = (1, 1, y.type.size // depth, depth)

    def flat(value: Value) -> Value:
        if value in spread:
            return with_data(value, np.broadcast_to(np.asarray(value.data), y.shape).reshape(shape))
        return in_shape(value, shape if value.type.size > 1 else (1, 1, 1, 1))

    if shape != y.shape or spread:
        new = rebuilt(node, [flat(value) for value in node.operands])
        yield _edit(node, new.outputs, "the same operator on rows of many channels")


def along_the_last_axis(graph: Graph, node: Node) -> Iterator[Edit]:
    x = node.input(0)
    if node.op not in _ALONG_LINES or node.attrs["axis"] == x.type.rank - 1:
        return
    axes = moved_last(node.attrs["axis"], x.type.rank)
    if moved := as_view(Rearrangement(x, numbered(x).transpose(axes))):
        result: Value | None = rebuilt(node, (moved,), axis=x.type.rank - 1).output
        if result and not node.op.startswith("arg_"):
            result = as_view(Rearrangement(result, numbered(result).transpose(inverse(axes))))
        if result:
            yield _edit(node, [result], "the same operator along the last axis of the transposed data")


def sample_by_sample(graph: Graph, node: Node) -> Iterator[Edit]:
    x = node.input(0)
    samples = x.shape[0] if x.shape else 1
    if not 1 < samples <= MOST_PIECES or only_moves(node) or len(node.outputs) > 1:
        return
    if not registry.batches(node) or node.output.shape[:1] != (samples,):
        return
    pieces = {value: ops.split(value, samples) for value in node.varying}
    results = [
        rebuilt(node, [pieces[value][sample] if value in pieces else value for value in node.inputs]).output
        for sample in range(samples)
    ]
    yield _edit(node, [ops.concatenate(results)], "the same operator once for each sample of the batch")


def as_signed(graph: Graph, node: Node) -> Iterator[Edit]:
    """An operator that moves unsigned bytes, moving them as signed ones."""
    x = node.input(0)
    if x.dtype != "uint8" or x.quant is None or node.op != "transpose" or not only_moves(node):
        return
    signed = requantized(x, as_int8(x.type))
    moved = rebuilt(node, (signed,), [replace(signed.type, shape=node.output.shape)]).output
    back = requantized(moved, x.type)
    proof = "taking 128 off each value and its zero point, and adding it again, rounds nothing"
    yield Edit((node,), {node.output: back}, "the same operator on int8", proof)
