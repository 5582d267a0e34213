"""Structural equality: the same computation, whatever the names and the order of independent nodes."""

from typing import Any

import numpy as np

from offloadlab.ir.graph import Graph
from offloadlab.ir.node import OPAQUE, Node, Value


def structural_equal(a: Graph, b: Graph) -> bool:
    return first_difference(a, b) is None


def first_difference(a: Graph, b: Graph) -> str | None:
    """How two graphs differ, or None.

    Inputs pair by position. A result with two readers is not equal to the same result computed twice.
    """
    if (len(a.inputs), len(a.outputs)) != (len(b.inputs), len(b.outputs)):
        return "the numbers of inputs or outputs differ"
    if _loops(a) != _loops(b):
        return "the state differs"
    a, b = a.step, b.step
    for left, right in zip(a.inputs, b.inputs, strict=True):
        if left.type != right.type:
            return f"{left!r} differs from {right!r}"
    partner = dict(zip(a.inputs, b.inputs, strict=True))
    paired = set(b.inputs)
    pending: list[tuple[Value | None, Value | None]] = list(zip(a.outputs, b.outputs, strict=True))
    while pending:
        x, y = pending.pop()
        if x is None or y is None or x.is_constant or y.is_constant:
            if not _same_constant(x, y):
                return f"{x!r} differs from {y!r}"
        elif x in partner or y in paired:
            if partner.get(x) is not y:
                return f"{x!r} and {y!r} are wired differently"
        else:
            p, q = a.producer[x], b.producer[y]
            if not _same_node(p, q) or p.outputs.index(x) != q.outputs.index(y):
                return f"{p} differs from {q}"
            partner.update(zip(p.outputs, q.outputs, strict=True))
            paired.update(q.outputs)
            width = max(len(p.inputs), len(q.inputs))
            pending.extend((p.optional_input(i), q.optional_input(i)) for i in range(width))
    return None


def _loops(graph: Graph) -> set[tuple[int, int, bytes]]:
    inputs, outputs = graph.step.inputs, graph.step.outputs
    return {(inputs.index(s.before), outputs.index(s.after), s.initial.tobytes()) for s in graph.state}


def _same_constant(x: Value | None, y: Value | None) -> bool:
    if x is None or y is None or x is y:
        return x is y
    return x.type == y.type and x.data is not None and _same_attribute(x.data, y.data)


def _same_node(p: Node, q: Node) -> bool:
    return (
        p.op == q.op
        and (p.op != OPAQUE or p.label == q.label)
        and [value.type for value in p.outputs] == [value.type for value in q.outputs]
        and p.attrs.keys() == q.attrs.keys()
        and all(_same_attribute(value, q.attrs[key]) for key, value in p.attrs.items())
    )


def _same_attribute(x: Any, y: Any) -> bool:
    if isinstance(x, Graph) and isinstance(y, Graph):
        return structural_equal(x, y)
    if isinstance(x, np.ndarray) and isinstance(y, np.ndarray):
        return x.dtype == y.dtype and np.array_equal(x, y, equal_nan=x.dtype.kind == "f")
    if isinstance(x, np.ndarray) or isinstance(y, np.ndarray):
        return False
    return bool(x == y or (x != x and y != y))
