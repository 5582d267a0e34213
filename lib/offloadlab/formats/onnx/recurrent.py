"""ONNX's LSTM, GRU and RNN, unrolled over their time steps into dense layers and elementwise operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper

from offloadlab import ops
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.ir.graph import collect

MOST_STEPS = 128
"""Each step takes a dozen operators, and compilers slow down on thousands."""

_USUAL_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}
LAYERS = frozenset(_USUAL_ACTIVATIONS)


@dataclass(frozen=True)
class _Cell:
    """What one direction needs at every step."""

    weights: Array
    """For the hidden state, with the gates one below the other."""
    bias: Array
    resets_late: bool
    """A GRU's `linear_before_reset`, which PyTorch sets."""

    def of(self, hidden: Value, gates: slice = slice(None)) -> Value:
        return ops.dense(hidden, ops.constant(self.weights[gates]), ops.constant(self.bias[gates]))


def _gates(x: Value, number: int) -> list[Value]:
    size = x.shape[1] // number
    return [ops.slice(x, [0, gate * size], [None, (gate + 1) * size]) for gate in range(number)]


def _lstm_step(cell: _Cell, x: Value, hidden: Value, memory: Value) -> list[Value]:
    take_in, give_out, keep, new = _gates(ops.add(x, cell.of(hidden)), 4)
    added = ops.multiply(ops.sigmoid(take_in), ops.tanh(new))
    memory = ops.add(ops.multiply(ops.sigmoid(keep), memory), added)
    return [ops.multiply(ops.sigmoid(give_out), ops.tanh(memory)), memory]


def _gru_step(cell: _Cell, x: Value, hidden: Value) -> list[Value]:
    size = hidden.shape[1]
    both = ops.add(ops.slice(x, [0, 0], [None, 2 * size]), cell.of(hidden, slice(2 * size)))
    (update, reset), last = _gates(ops.sigmoid(both), 2), slice(2 * size, None)
    if cell.resets_late:
        recalled = ops.multiply(reset, cell.of(hidden, last))
    else:
        recalled = cell.of(ops.multiply(reset, hidden), last)
    new = ops.tanh(ops.add(ops.slice(x, [0, 2 * size], [None, None]), recalled))
    return [ops.add(new, ops.multiply(update, ops.subtract(hidden, new)))]


def _rnn_step(cell: _Cell, x: Value, hidden: Value) -> list[Value]:
    return [ops.tanh(ops.add(x, cell.of(hidden)))]


_STEPS: dict[str, Callable[..., list[Value]]] = {"LSTM": _lstm_step, "GRU": _gru_step, "RNN": _rnn_step}


def unrolled(node: Node, proto: onnx.NodeProto) -> Graph | None:
    """None for the rarer forms: see `_is_usual`."""
    attrs = {each.name: helper.get_attribute_value(each) for each in proto.attribute}
    if not _is_usual(node, attrs):
        return None
    own = {x: Value(x.type, x.name, x.data) for x in node.operands}
    x, w, r, b, _, *first = (None if x is None else own[x] for x in map(node.optional_input, range(7)))
    assert x and w and r and w.data is not None and r.data is not None, "the form was found to be usual"
    (steps, batch, _), (directions, rows, size) = x.shape, r.shape
    biases = np.zeros((directions, 2 * rows), np.float32) if b is None or b.data is None else b.data
    zeros = ops.constant(np.zeros((directions, batch, size), np.float32))
    starts = [state or zeros for state in first[: 2 if node.label == "LSTM" else 1]]
    histories, ends = [], []
    for direction in range(directions):
        cell = _Cell(r.data[direction], biases[direction, rows:], bool(attrs.get("linear_before_reset")))
        # What the input adds does not depend on the state, so one layer serves all steps.
        weights, bias = ops.constant(w.data[direction]), ops.constant(biases[direction, :rows])
        added = ops.dense(ops.reshape(x, (steps * batch, -1)), weights, bias)
        state = [ops.reshape(_rows(start, direction, 1), (batch, size)) for start in starts]
        is_backward, history = direction == 1 or attrs.get("direction") == b"reverse", {}
        for step in range(steps)[:: -1 if is_backward else 1]:
            state = _STEPS[node.label](cell, _rows(added, step * batch, batch), *state)
            history[step] = state[0]
        histories.append(history)
        ends.append(state)
    results = [
        _joined(
            [each[step] for step in range(steps) for each in histories], (steps, directions, batch, size)
        ),
        *(_joined(states, (directions, batch, size)) for states in zip(*ends, strict=True)),
    ]
    wanted = [y for y, name in zip(results, proto.output, strict=False) if name]
    return collect(wanted, [x for x in own.values() if not x.is_constant])


def _is_usual(node: Node, attrs: dict[str, Any]) -> bool:
    x, w, r, b, lengths, _, _, peepholes = map(node.optional_input, range(8))
    if not (x and w and r) or x.dtype != "float32" or x.type.rank != 3 or x.shape[0] > MOST_STEPS:
        return False
    if any(constant and constant.data is None for constant in (w, r, b, lengths, peepholes)):
        return False
    usual = _USUAL_ACTIVATIONS[node.label] * w.shape[0]
    return (
        [name.decode(errors="replace").lower() for name in attrs.get("activations", ())] in ([], usual)
        and not any(attrs.get(name) for name in ("clip", "input_forget", "layout"))
        and (lengths is None or bool(np.all(lengths.data == x.shape[0])))
        and (peepholes is None or not np.any(np.asarray(peepholes.data)))
    )


def _rows(x: Value, first: int, number: int) -> Value:
    return x if number == x.shape[0] else ops.slice(x, [first], [first + number])


def _joined(parts: Sequence[Value], shape: Sequence[int]) -> Value:
    # TFLite Micro joins at most ten tensors at once.
    while len(parts) > 1:
        groups = [parts[start : start + 10] for start in range(0, len(parts), 10)]
        parts = [ops.concatenate(group) if len(group) > 1 else group[0] for group in groups]
    return ops.reshape(parts[0], shape)
