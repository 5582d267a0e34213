"""Pairing a model's inputs with its outputs, and carrying state from frame to frame.

Kernels and engines are pure: they run `Graph.step`, in which all state is among the inputs and outputs.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from offloadlab.base.errors import InputError
from offloadlab.base.words import listing
from offloadlab.ir.graph import Graph
from offloadlab.ir.node import Array, Value
from offloadlab.ir.state import State


class Carrier:
    """Holds the state of one side, reference or accelerator, between the frames of one sequence."""

    def __init__(self, graph: Graph, initial: Mapping[Value, Array] | None = None) -> None:
        """`initial` takes the place of some of the graph's own initial values."""
        self._graph = graph
        self._held = {**graph.initial, **(initial or {})}

    def inputs(self, frame: Sequence[Array]) -> list[Array]:
        """Those of `graph.step`. What a frame gives for a paired input counts only until `keep` is called."""
        values = dict(zip(self._graph.inputs, frame, strict=True)) | self._held
        return [values[value] for value in self._graph.step.inputs]

    def keep(self, outputs: Sequence[Array]) -> None:
        """Takes the state for the next frame from the outputs of `graph.step`."""
        values = dict(zip(self._graph.step.outputs, outputs, strict=True))
        self._held = {state.before: state.carried(values[state.after]) for state in self._graph.state}


def in_sequence(
    graph: Graph,
    run_step: Callable[[Sequence[Array]], Sequence[Array]],
    frames: Iterable[Sequence[Array]],
    initial: Mapping[Value, Array] | None = None,
) -> Iterator[list[Array]]:
    """The graph's outputs for each frame. `run_step` computes `graph.step`."""
    carrier = Carrier(graph, initial)
    for frame in frames:
        outputs = run_step(carrier.inputs(frame))
        carrier.keep(outputs)
        yield list(outputs[: len(graph.outputs)])


def with_pairs(graph: Graph, pairs: Mapping[Any, str | int], advice: Callable[[], str] = str) -> Graph:
    """The graph in which each of those inputs takes that output of the frame before.

    `advice` gives the remedy for a pair that does not fit, if it knows one.
    """
    if not isinstance(pairs, Mapping):
        raise InputError(f"state= must be a dict from input name to output name, not {type(pairs).__name__}.")
    ends = {_named(graph.inputs, x, "input"): _named(graph.outputs, y, "output") for x, y in pairs.items()}
    paired = [State.from_zero(before.name, before, after) for before, after in ends.items()]
    for state in paired:
        if not can_carry(state.before, state.after):
            shapes = listing((f"{x.name!r} is {x.type.brief}" for x in graph.inputs), most=8)
            remedy = advice() or f"Check the pairs in state= or --state, and the shapes: {shapes}."
            raise InputError(
                f"Input {state.before.name!r} is {state.before.type.brief}, so it cannot take output "
                f"{state.after.name!r}, which is {state.after.type.brief}. {remedy}"
            )
    return replace(graph, state=(*graph.state, *paired))


def can_carry(before: Value, after: Value) -> bool:
    """Axes of size 1 may differ, and so may the way in which real numbers are stored."""
    sizes = [[size for size in value.shape if size != 1] for value in (before, after)]
    are_real = all(value.type.is_float or value.quant for value in (before, after))
    return sizes[0] == sizes[1] and (are_real or (before.dtype, before.quant) == (after.dtype, after.quant))


def _named(values: Sequence[Value], name: str | int, role: str) -> Value:
    """By its name, or else by its position, which the command line gives as text."""
    found = [value for value in dict.fromkeys(values) if value.name == name]
    found = found or [value for place, value in enumerate(values) if str(place) == str(name)]
    if len(found) != 1:
        names = listing((repr(value.name) for value in values), most=12)
        raise InputError(
            f"state= pairs an input with an output, and the model has {'several' if found else 'no'} "
            f"{role}{'s' * bool(found)} called {name!r}. Its {role}s are {names or 'none'}. A position "
            "will do too."
        )
    return found[0]
