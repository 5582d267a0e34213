"""Four trials of the pass that gives each Ethos-U region one input and one output."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from offloadlab import api, ops
from offloadlab.ir import Graph, Value
from offloadlab.partitioning import Target, pattern
from offloadlab.partitioning.modelled import Kernel, ModelledEngine
from offloadlab.trials.trial import Trial

Body = Callable[..., Sequence[Value]]

_SHAPE, _SIZE = (10, 10), 100
_KERNELS: dict[str, Kernel] = {
    "relu": lambda node, x: np.where(x > 0, x, 0),
    "tanh": lambda node, x: np.tanh(x, dtype=np.float64),
    "add": lambda node, a, b: a + b,
    "subtract": lambda node, a, b: a - b,
    "multiply": lambda node, a, b: a * b,
}
# The real Ethos-U takes no floats, and the trials have nothing else.
_FLOAT_NPU = Target(
    "ethos-u", [pattern(name) for name in _KERNELS], engine=ModelledEngine("float kernels", _KERNELS)
)


def pack_io() -> list[Trial]:
    """Trials of `ol.pack_io`, on regions with one or several inputs and outputs.

    Returns:
        Four trials, each ready to `run`.
    """

    def two_of_four(x: Value, w0: Value, w1: Value, w2: Value) -> list[Value]:
        z = ops.add(x, w0)
        return [ops.subtract(z, w1), ops.multiply(z, w2)]

    return [
        _trial("single_io", ["x"], lambda x: [ops.relu(x)]),
        _trial("2ins_single_out", ["x", "w0"], lambda x, w0: [ops.add(x, w0)]),
        _trial("single_in_2outs", ["x"], lambda x: [ops.relu(x), ops.tanh(x)]),
        _trial("4ins_2outs", ["x", "w0", "w1", "w2"], two_of_four),
    ]


def _trial(name: str, inputs: Sequence[str], body: Body) -> Trial:
    random = np.random.RandomState(0)
    results = body(*(ops.input(name, _SHAPE) for name in inputs))
    return Trial(
        f"pack_io {name}",
        _returning(results),
        _FLOAT_NPU,
        {name: random.uniform(-2, 2, _SHAPE).astype(np.float32) for name in inputs},
        host_operators=int(len(results) > 1),
        atol=1e-6,
        packed=_packed_by_hand(inputs, body),
    )


def _returning(results: Sequence[Value]) -> Graph:
    return api.graph(results[0] if len(results) == 1 else ops.concatenate(results, axis=0))


def _packed_by_hand(inputs: Sequence[str], body: Body) -> Graph:
    """With the builder alone, so that it shares nothing with the pass."""
    parameter = ops.input("packed", _SHAPE if len(inputs) == 1 else (_SIZE * len(inputs),))
    results = body(*_apart(parameter, len(inputs)))
    region = api.graph(_joined(results))
    argument = _joined([ops.input(name, _SHAPE) for name in inputs])
    result = ops.call(region, argument, name="ethos-u_0", target="ethos-u")
    return _returning(_apart(result, len(results)))


def _joined(values: Sequence[Value]) -> Value:
    if len(values) == 1:
        return values[0]
    return ops.concatenate([ops.reshape(value, (_SIZE,)) for value in values], axis=0)


def _apart(value: Value, pieces: int) -> list[Value]:
    if pieces == 1:
        return [value]
    return [ops.reshape(piece, _SHAPE) for piece in ops.split(value, [_SIZE] * pieces, axis=0)]
