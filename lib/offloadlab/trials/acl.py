"""Three trials of how ACL regions run: in a row, around a host operator, and again and again."""

from __future__ import annotations

from functools import partial

import numpy as np

from offloadlab import api, ops
from offloadlab.ir import Array, Value
from offloadlab.trials.trial import Trial

_trial = partial(Trial, target="acl", atol=0.002, rtol=0.01)


def acl() -> list[Trial]:
    """Trials of the target "acl": regions in a row, regions around a host operator, and repeated runs.

    Returns:
        Three trials, each ready to `run`.
    """
    a = ops.input("a", (1, 1, 1, 1000))
    row = ops.reshape(a, (1, 1, 1000))
    image = ops.input("a", (1, 28, 28, 512))
    convolved = ops.conv2d(image, np.ones((256, 1, 1, 512), np.float32), kernel_layout="OHWI")
    return [
        _trial(
            "acl multiple_ops", api.graph(ops.reshape(row, (1, 1000))), inputs=_uniform(a, 0, 1), regions=2
        ),
        _trial(
            "acl heterogeneous",
            api.graph(ops.reshape(ops.sigmoid(row), (1, 1000))),
            inputs=_uniform(a, -127, 128),
            regions=2,
            host_operators=1,
        ),
        _trial("acl multiple_runs", api.graph(convolved), inputs=_uniform(image, -127, 128), runs=3),
    ]


def _uniform(value: Value, low: float, high: float) -> dict[str, Array]:
    return {value.name: np.random.RandomState(0).uniform(low, high, value.shape).astype(np.float32)}
