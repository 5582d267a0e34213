"""An int8 exponential as two small dense layers, since TFLite Micro has EXP only for floats.

The first layer gives relu(x - knot) for each knot, which needs no rounding. The second sums those to a
curve of straight pieces.
"""

import numpy as np

from offloadlab import ops
from offloadlab.ir import Array, Quant, Value

PIECES = 16
"""The tensor between the layers is this many times as large as the data."""


def int8_exp(x: Value, result: Quant) -> Value | None:
    """None unless it is within a step of the exponential for every value of x."""
    assert x.quant is not None
    stored = np.arange(-128, 128)
    with np.errstate(over="ignore"):
        steps = np.exp((stored - x.quant.zero_point) * x.quant.scale) / result.scale
    top = 127 - result.zero_point
    held = steps <= top + 1
    if held.sum() < PIECES:
        return None
    # Knots that are evenly spaced in the root of the result give each piece the same error.
    roots = np.sqrt(steps[held])
    knots = np.unique(
        stored[np.searchsorted(roots, np.linspace(roots[0], roots[-1], PIECES, endpoint=False))]
    )
    hinges = np.maximum(stored[:, None] - knots, 0)
    weights, unit, offset = _whole_weights(hinges[held], steps[held])

    def curve(data: Value) -> Value:
        ones = ops.constant(np.ones((len(knots), 1)), "int8", scale=1.0)
        assert data.quant is not None
        bias, scale = data.quant.zero_point - knots, data.quant.scale
        bent = ops.dense(
            ops.reshape(data, (-1, 1)), ones, bias, activation="relu", scale=scale, zero_point=-128
        )
        slopes = ops.constant(weights[None], "int8", scale=unit * result.scale / scale)
        total = ops.dense(bent, slopes, [offset], scale=result.scale, zero_point=result.zero_point)
        return ops.reshape(total, data.shape)

    table = curve(ops.constant(stored, "int8", scale=x.quant.scale, zero_point=x.quant.zero_point)).data
    errors = np.asarray(table, int) - result.zero_point - np.minimum(steps, top)
    return curve(x) if np.abs(errors).max() <= 1 else None


def _whole_weights(columns: Array, wanted: Array) -> tuple[Array, float, int]:
    """A least-squares fit in int8 weights, their scale and a bias. Each makes up for earlier rounding."""
    matrix = np.column_stack([columns, np.ones(len(columns))])
    unit = float(np.abs(np.linalg.lstsq(matrix, wanted)[0][:-1]).max()) / 120 or 1.0
    rest, weights = wanted / unit, []
    for first in range(columns.shape[1]):
        weights.append(np.clip(round(np.linalg.lstsq(matrix[:, first:], rest)[0][0]), -127, 127))
        rest = rest - weights[-1] * columns[:, first]
    return np.array(weights), unit, round(rest.mean())
