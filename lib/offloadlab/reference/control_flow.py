"""What a loop or branch does with its subgraphs, whoever runs those."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np

from offloadlab.base import limits
from offloadlab.base.errors import InputError, UnsupportedError
from offloadlab.ir import Array, Node
from offloadlab.ir.control import Body, Control, Role, control_of

RunBody = Callable[[Body, Sequence[Array]], Sequence[Array]]
_Call = Callable[[Role, Sequence[Array]], list[Array]]


def run(node: Node, arrays: Sequence[Any], run_body: RunBody) -> list[Array]:
    """The node's results for the arrays of its inputs, among which None stands for one that is left out."""
    control = control_of(node)
    assert control is not None

    def call(role: Role, arguments: Sequence[Array]) -> list[Array]:
        if role not in control.bodies:
            raise InputError(
                f"This input makes {node} take its {role} branch, which has no meaning for the model's "
                "shapes. Check the input, or bind other shapes."
            )
        body = control.bodies[role]
        given = zip((*arguments, *(arrays[place] for place in body.captured)), body.graph.inputs, strict=True)
        return list(run_body(body, [x.reshape(y.shape) if x.size == y.type.size else x for x, y in given]))

    results = _KINDS[control.kind](node, control, arrays, call)
    pairs = zip(results, node.outputs, strict=True)
    return [
        y.reshape(value.shape) if y.size == value.type.size and value.encoding is None else y
        for y, value in pairs
    ]


def _if(node: Node, control: Control, arrays: Sequence[Any], call: _Call) -> list[Array]:
    return call("then" if arrays[0].any() else "else", ())


def _while(node: Node, control: Control, arrays: Sequence[Any], call: _Call) -> list[Array]:
    carried = list(arrays)
    for _ in iterations(node):
        if not call("condition", carried)[0].any():
            break
        carried = call("body", carried)
    return carried


def _loop(node: Node, control: Control, arrays: Sequence[Any], call: _Call) -> list[Array]:
    most, flag, *carried = arrays[: 2 + control.options["carried"]]
    goes_on, rows = np.array(True) if flag is None else flag, []
    for number in iterations(node):
        if (most is not None and number >= most.item()) or not goes_on.any():
            break
        goes_on, *results = call("body", [np.array(number, np.int64), goes_on, *carried])
        carried, row = results[: len(carried)], results[len(carried) :]
        rows.append(row)
    collected = control.bodies["body"].graph.outputs[1 + len(carried) :]
    empty = [np.empty((0, *value.shape), value.dtype) for value in collected]
    return [*carried, *([np.stack(column) for column in zip(*rows, strict=True)] or empty)]


def _scan(node: Node, control: Control, arrays: Sequence[Any], call: _Call) -> list[Array]:
    carried = list(arrays[: control.options["carried"]])
    # Each way is an axis, and 1 or -1 for the direction along it.
    scanned = zip(arrays[len(carried) :], control.options["input_ways"], strict=False)
    sequences = [np.moveaxis(array, axis, 0)[::direction] for array, (axis, direction) in scanned]
    rows = []
    for step in range(len(sequences[0])):
        results = call("body", [*carried, *(sequence[step, ...].copy() for sequence in sequences)])
        carried, row = results[: len(carried)], results[len(carried) :]
        rows.append(row)
    columns = zip(zip(*rows, strict=True), control.options["output_ways"], strict=True)
    return [*carried, *(np.stack(column[::direction], axis) for column, (axis, direction) in columns)]


_KINDS = {"if": _if, "while": _while, "loop": _loop, "scan": _scan}


def iterations(node: Node) -> Iterator[int]:
    """Counts from 0, and raises where the loop seems to be endless."""
    most = limits.ITERATIONS.value
    for number in count():
        if number > most:
            raise UnsupportedError(
                f"The loop of {node} has not ended after {most:,} iterations. If that is intended, raise the "
                f"limit with the environment variable {limits.ITERATIONS.variable}."
            )
        yield number
