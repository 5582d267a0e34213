"""Rounding that happens between fused operators, where no trace shows it.

A layer may be one step off. If a steep activation is fused into it, that is several steps in the only tensor
that can be seen, and yet no more than the two operators would be allowed one by one.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from offloadlab import reference
from offloadlab.comparison.probes import Probe
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.ops import Trait, has
from offloadlab.ops.kernel_steps import dtype_range


def nearby_results(probe: Probe, given: Sequence[Array], arithmetic: str) -> Iterator[list[Array]]:
    """The probe's outputs, with a hidden tensor moved up or down by each amount that its tolerance allows."""
    steps = int(probe.tolerance.steps)
    for value in _rounded_and_hidden(probe.graph):
        for shift in filter(None, range(-steps, steps + 1)):
            yield reference.prepare(probe.graph, arithmetic).run(given, partial(_shifted, value, shift))


def _rounded_and_hidden(graph: Graph) -> Iterator[Value]:
    """Those of which each output value depends on a single number, so that all can move at once."""

    def goes_one_by_one(value: Value) -> bool:
        return all(
            has(reader, Trait.ELEMENTWISE, Trait.MOVES) and all(map(goes_one_by_one, reader.outputs))
            for reader in graph.consumers.get(value, ())
        )

    for node in graph.nodes:
        if not node.is_folded and not has(node, Trait.SELECTS, Trait.JOINS):
            hidden = (value for value in node.outputs if value.quant and value not in graph.outputs)
            yield from filter(goes_one_by_one, hidden)


def _shifted(hidden: Value, shift: int, node: Node, arrays: list[Any]) -> list[Any]:
    return [
        np.clip(array.astype(np.int64) + shift, *dtype_range(hidden.dtype)).astype(array.dtype)
        if value is hidden
        else array
        for value, array in zip(node.inputs, arrays, strict=True)
    ]
