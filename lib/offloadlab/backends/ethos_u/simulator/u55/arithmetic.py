"""What the pooling and elementwise units of Ethos-U55 and U65 compute, before the result is scaled."""

from collections.abc import Callable

import numpy as np

from offloadlab.backends.ethos_u.simulator import elementwise, windows
from offloadlab.backends.ethos_u.simulator.commands import Accumulate
from offloadlab.backends.ethos_u.simulator.operations import Computation, Elementwise, Pooling
from offloadlab.ir import Array

_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "MUL": np.multiply,
    "ADD": np.add,
    "SUB": np.subtract,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "SHL": elementwise.shift_left,
}


def accumulator(operation: Computation) -> Accumulate:
    if isinstance(operation, Pooling):
        return _pool(operation)
    assert isinstance(operation, Elementwise)
    match operation.name:
        case "LRELU":
            return elementwise.leaky_relu(operation)
        case "ABS":
            return elementwise.unary(operation, np.abs)
        case "CLZ":
            return elementwise.unary(operation, elementwise.leading_zeros)
        case "SHR":
            return elementwise.rounded_shift_right(operation)
        case name:
            return elementwise.binary(operation, _BINARY[name])


def _pool(operation: Pooling) -> Accumulate:
    if operation.name == "MAX_POOL":
        return windows.window_maximum(operation)
    if operation.name == "REDUCE_SUM":
        return windows.depth_sum(operation)
    # Without padding, an average is a sum whose scale does the dividing.
    return (
        windows.window_average(operation) if any(operation.window.padding) else windows.window_sum(operation)
    )
