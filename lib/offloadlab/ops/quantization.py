"""Real numbers as the stored integers of a quantized type."""

import numpy as np

from offloadlab.ir import Array, TensorType
from offloadlab.ops.arithmetic import round_away
from offloadlab.ops.kernel_steps import dtype_range


def quantized(real: Array, type: TensorType) -> tuple[Array, int]:
    """Quantizes as TFLite's QUANTIZE does. Also gives how many numbers lay over a step out of range."""
    assert type.quant is not None
    scales, zero_points = type.quant.arrays(type.rank)
    low, high = dtype_range(type.dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        steps = round_away((real.astype(np.float32) / scales).clip(-(2.0**40), 2.0**40)) + zero_points
    # One step is spared: 1.0 lands there for the usual scales of 1/128 and 1/256.
    clipped = int(np.count_nonzero((steps < low - 1) | (steps > high + 1)))
    return np.asarray(steps.clip(low, high)).astype(type.dtype, order="C"), clipped


def real_range(type: TensorType) -> tuple[float, float]:
    """The least and the greatest real number that a quantized type holds."""
    low, high = (type.real(np.full((1,) * type.rank, end)) for end in dtype_range(type.dtype))
    return float(low.min()), float(high.max())
