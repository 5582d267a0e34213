"""Values for an input that chooses a branch, such as a sample rate. Noise would never hit the right one."""

import numpy as np

from offloadlab.base.errors import Error
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.ir.control import control_of
from offloadlab.ir.graph import defining_nodes
from offloadlab.ops import registry
from offloadlab.ops.arithmetic import LITERT


def branch_choices(graph: Graph, value: Value) -> list[Array]:
    """One for each branch that the input alone can choose, the first branch first. Usually there is none."""
    if value.type.size != 1 or not (value.type.is_integer or value.dtype == "bool"):
        return []
    found: dict[tuple[Node, str], int] = {}
    for node in graph.nodes:
        if (control := control_of(node)) and control.kind == "if":
            taken = _taken(graph, value, node.input(0))
            found |= {
                (node, role): taken[role]
                for role in ("then", "else")
                if role in control.bodies and role in taken
            }
    return [np.full(value.shape, number, value.dtype) for number in dict.fromkeys(found.values())]


def _taken(graph: Graph, value: Value, condition: Value) -> dict[str, int]:
    """For each branch, a number that leads to it, from among the constants on the way and next to them."""
    known = {x for x in (*graph.constants, *graph.producer) if x.is_constant}
    nodes, free = defining_nodes([condition], known)
    if free != [value]:
        return {}
    marks = [x.data for node in nodes for x in node.operands if x.data is not None and x.data.size == 1]
    numbers = [int(mark.item()) + step for mark in marks if mark.dtype.kind in "iu" for step in (0, 1, -1)]
    low, high = (0, 1) if value.dtype == "bool" else (np.iinfo(value.dtype).min, np.iinfo(value.dtype).max)
    found: dict[str, int] = {}
    for number in (number for number in (*numbers, 1, 0) if low <= number <= high):
        arrays = {value: np.full(value.shape, number, value.dtype)}
        try:
            for node in nodes:
                given = [None if x is None else arrays.get(x, x.data) for x in node.inputs]
                results = registry.evaluate(node, registry.prepare(node, LITERT), given)
                arrays.update(zip(node.outputs, results, strict=True))
        except Error:
            return {}
        found.setdefault("then" if arrays[condition].any() else "else", number)
    return found
