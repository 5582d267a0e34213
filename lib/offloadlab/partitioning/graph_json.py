"""A graph as a flat JSON list of nodes, which stays the same when tensors are renamed."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from offloadlab.ir import Graph, Value


def to_json(graph: Graph) -> str:
    """Entries are inputs, constants and kernels. A kernel's `inputs` are [entry, output, 0] triples."""
    entries: list[dict[str, Any]] = []
    place: dict[Value, list[int]] = {}

    def declare(kind: str, value: Value) -> None:
        place[value] = [len(entries), 0, 0]
        entries.append({"op": kind, "name": "", "attrs": _types([value])})

    for value in graph.inputs:
        declare("input", value)
    for node in graph.nodes:
        for value in node.operands:
            if value not in place:
                declare("const", value)
        place.update({value: [len(entries), position, 0] for position, value in enumerate(node.outputs)})
        inputs = [place[value] for value in node.operands]
        entries.append(
            {
                "op": "kernel",
                "name": node.op,
                "inputs": inputs,
                "attrs": {**node.attrs, **_types(node.outputs)},
            }
        )
    return json.dumps(entries, indent=1, default=_plain)


def _types(values: Sequence[Value]) -> dict[str, Any]:
    types: dict[str, Any] = {"shape": [v.shape for v in values], "dtype": [v.dtype for v in values]}
    if any(value.quant for value in values):
        types["scale"] = [value.quant and value.quant.scales for value in values]
        types["zero_point"] = [value.quant and value.quant.zero_points for value in values]
    return types


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
