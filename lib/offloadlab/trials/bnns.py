"""Fifteen trials of BNNS's batch_matmul: five sizes, with B constant, A constant, or neither."""

from __future__ import annotations

from itertools import product

import numpy as np

from offloadlab import api, ops
from offloadlab.ir import Array
from offloadlab.trials.trial import Trial

_SIZES = [(1, 4, 4, 3), (1, 16, 32, 32), (2, 1, 1, 3), (2, 16, 32, 32), (5, 1, 1, 3)]


def bnns() -> list[Trial]:
    """Trials of batch_matmul on the target "bnns": five sizes, with either operand constant or neither.

    Returns:
        Fifteen trials, each ready to `run`.
    """
    random = np.random.RandomState(0)

    def draw(shape: tuple[int, ...]) -> Array:
        return random.uniform(-128, 127, shape).astype(np.float32)

    trials = []
    for (n, i, j, k), stored in product(_SIZES, ("b", "a", "neither")):
        shapes = {"a": (n, i, k), "b": (n, j, k)}
        inputs = {name: draw(shape) for name, shape in shapes.items()}
        a, b = (
            ops.constant(draw(shape)) if name == stored else ops.input(name, shape)
            for name, shape in shapes.items()
        )
        graph = api.graph(ops.batch_matmul(a, b, transpose_b=True))
        name = f"bnns batch_matmul {n}×{i}×{j}×{k}, {stored} constant"
        trials.append(Trial(name, graph, "bnns", inputs, atol=0.001, rtol=0.01))
    return trials
