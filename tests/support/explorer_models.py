"""A graph of any length, for the explorer's tests and its benchmark."""

import numpy as np

import offloadlab as ol
from offloadlab import ops


def long_plan(length, host_every):
    """Quantized convolutions on ethos-n78. Each `host_every`-th operator is an `abs`, which it refuses."""
    y = ol.input("x", (1, 6, 6, 4), "int8", scale=0.05, zero_point=0)
    weights = ol.constant((np.eye(4) * 100).astype(np.int8).reshape(4, 1, 1, 4), scale=0.01)
    bias = np.zeros(4, np.int32)
    for step in range(1, length + 1):
        y = (
            ops.conv2d(y, weights, bias, scale=0.05, zero_point=0, dtype="int8")
            if step % host_every
            else ops.abs(y)
        )
    return ol.partition(ol.graph(y), "ethos-n78")
