"""The text form of a graph, for reading. It is not parsed back."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from offloadlab.ir.node import CALL, Node, Value

_LARGEST_SHOWN = 4


def to_text(
    inputs: Sequence[Value], outputs: Sequence[Value], nodes: Sequence[Node], name: str = "main"
) -> str:
    """One line per operator; each called graph comes first, once."""
    callees = {node.attrs["graph"]: node.attrs.get("name") for node in nodes if node.op == CALL}
    # The attribute `control` of a loop or branch has its subgraphs.
    inner = (
        body for node in nodes if "control" in node.attrs for body in node.attrs["control"].bodies.values()
    )
    callees |= {body.graph: body.name for body in inner}
    blocks = [to_text(c.inputs, c.outputs, c.nodes, title or "region") for c, title in callees.items()]
    refer = _namer(inputs, nodes)
    lines = [f"graph {name}({', '.join(f'{refer(value)}: {value.type}' for value in inputs)}):"]
    lines += [f"  {_line(node, refer)}" for node in nodes]
    lines.append(f"  return {', '.join(map(refer, outputs))}")
    return "\n\n".join([*blocks, "\n".join(lines)])


def _namer(inputs: Sequence[Value], nodes: Sequence[Node]) -> Callable[[Value | None], str]:
    """Results are named after their operator's index. Inputs keep their name where it is plain."""
    names: dict[Value, str] = {}
    for position, value in enumerate(inputs):
        plain = value.name.isidentifier() and f"%{value.name}" not in names.values()
        names[value] = f"%{value.name}" if plain else f"%in.{position}"
    for position, node in enumerate(nodes):
        stem = f"%{node.index}" if node.index is not None else f"%t.{position}"
        for place, value in enumerate(node.outputs):
            names[value] = stem if len(node.outputs) == 1 else f"{stem}.{place}"
    return lambda value: "none" if value is None else names.get(value) or _constant(value)


def _constant(value: Value) -> str:
    if value.data is not None and value.data.size <= _LARGEST_SHOWN:
        return f"const {value.dtype} {np.array2string(value.data.ravel(), separator=', ')}"
    return f"const {value.type.brief}"


def _line(node: Node, refer: Callable[[Value | None], str]) -> str:
    arguments = [refer(value) for value in node.inputs]
    if node.op == CALL:
        op = f"call {node.attrs.get('name') or 'region'}"
    else:
        op = node.label
        arguments += [f"{key}={attribute_text(value)}" for key, value in node.attrs.items()]
    types = ", ".join(str(value.type) for value in node.outputs)
    call = f"{op}({', '.join(arguments)})"
    return f"{', '.join(map(refer, node.outputs))} = {call} -> {types}" if node.outputs else call


def attribute_text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return f"{value:.6g}" if isinstance(value, float) else repr(value)
