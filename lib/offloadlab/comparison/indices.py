"""Indices, class maps and counts. They have no rounding, so they are exact, apart from ties."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from offloadlab import reference
from offloadlab.base.cache import cached
from offloadlab.comparison.limits import allowed_error
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.ops import Trait, has, registry
from offloadlab.ops.arithmetic import named
from offloadlab.partitioning import Tolerance

_CHOOSERS = ("arg_max", "arg_min")
# Plain integers that these give are rounded quotients, and not counts.
_ROUNDING = ("mean", "avg_pool1d", "avg_pool2d", "avg_pool3d", "resize", "resample", "quantize", "requantize")


def for_value(tolerance: Tolerance, value: Value, model: Graph) -> Tolerance:
    """The tolerance, or none at all if the value is an index."""
    return replace(tolerance, steps=0, relative=0, absolute=0) if is_index(value, model) else tolerance


def is_index(value: Value, model: Graph) -> bool:
    """Whether it holds wide integers without a scale, or copies of such, like a class map cast to uint8."""
    return value.dtype != "bool" and _is_index(model, value)


@cached
def _is_index(model: Graph, value: Value) -> bool:
    sources = (value, *(node.input(0) for node in _copying_chain(value, model)))
    return any(_is_count(source, model.producer.get(source)) for source in sources)


def _is_count(value: Value, producer: Node | None) -> bool:
    if producer and producer.op in _CHOOSERS:
        return True
    is_wide = value.type.is_integer and np.dtype(value.dtype).itemsize >= 4
    return is_wide and value.quant is None and not (producer and producer.op in _ROUNDING)


def _copying_chain(value: Value, graph: Graph) -> list[Node]:
    """The operators that lead to the value and only rearrange or cast their data, the last one first."""
    chain = []
    while (node := graph.producer.get(value)) and _copies(node):
        chain.append(node)
        value = node.input(0)
    return chain


def _copies(node: Node) -> bool:
    is_nearest = node.op in ("resize", "resample") and node.attrs["method"] == "nearest"
    return node.op == "cast" or is_nearest or has(node, Trait.MOVES)


def chooser_of(value: Value, graph: Graph) -> Node | None:
    """The arg_max or arg_min whose choices the value holds, each at a place that no input decides."""
    chain = _copying_chain(value, graph)
    if any(node.op == "pad" or not all(x.is_constant for x in node.operands[1:]) for node in chain):
        return None
    node = graph.producer.get(chain[-1].input(0) if chain else value)
    return node if node and node.op in _CHOOSERS else None


def ties_aside(
    actual: Array,
    expected: Array,
    value: Value,
    graph: Graph,
    known: Mapping[Value, Array],
    tolerance: Tolerance | None,
) -> Array:
    """`actual`, with the expected choice wherever another is as good.

    `known` holds the scores that were chosen from. Two are tied if they differ by no more than
    `tolerance` allows, or with None, not at all.
    """
    chooser = chooser_of(value, graph)
    if chooser is None or chooser.input(0) not in known:
        return actual
    scores, axis = known[chooser.input(0)], chooser.attrs["axis"]
    classes = scores.shape[axis]
    is_class = (actual >= 0) & (actual < classes) & (actual == np.round(actual))
    rows = _rows_of(value, chooser, graph)

    def at(table: Array, choice: Array) -> Array:
        by_row = np.moveaxis(np.broadcast_to(table, scores.shape), axis, -1).reshape(-1, classes)
        return np.asarray(by_row[rows, choice.astype(np.intp)], np.float64)

    chosen, best = at(scores, np.where(is_class, actual, expected)), at(scores, expected)
    slack = 0 if tolerance is None else at(np.asarray(allowed_error(scores, tolerance)), expected)
    with np.errstate(invalid="ignore"):
        # Among scores that hold NaN, runtimes choose as they please.
        is_tie = (chosen == best) | (np.abs(chosen - best) <= slack) | np.isnan(chosen) | np.isnan(best)
    return np.where(is_class & is_tie, expected, actual)


def _rows_of(value: Value, chooser: Node, graph: Graph) -> Array:
    """For each element of the value, the flat position in the chooser's result that it is a copy of."""
    rows = np.arange(chooser.output.type.size).reshape(chooser.output.shape)
    chain = _copying_chain(value, graph)[::-1]
    results = [*(node.input(0) for node in chain[1:]), value]
    for node, result in zip(chain, results, strict=False):
        if node.op != "cast":
            kernel = registry.prepare(node, named(reference.default_arithmetic(graph)))
            moved = kernel(rows, *(x and x.data for x in node.inputs[1:]))
            moved = moved[node.outputs.index(result)] if isinstance(moved, list | tuple) else moved
            rows = np.reshape(moved, result.shape)
    return rows
