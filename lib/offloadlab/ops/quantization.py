"""Real numbers as the stored integers of a quantized type."""

from dataclasses import replace

import numpy as np

from offloadlab.ir import Array, Node, TensorType
from offloadlab.ops.arithmetic import round_away
from offloadlab.ops.kernel_steps import dtype_range
from offloadlab.ops.registry import stored_attributes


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


def in_steps(real: float, type: TensorType) -> int:
    """One number, as a tensor of that type stores it."""
    return int(quantized(np.array(real), replace(type, shape=()))[0].item())


def as_int8(type: TensorType) -> TensorType:
    """Quantized uint8 as the int8 that stands for the same numbers. Any other type stays as it is."""
    if type.dtype != "uint8" or type.quant is None:
        return type
    shifted = tuple(zero - 128 for zero in type.quant.zero_points)
    return TensorType(type.shape, "int8", replace(type.quant, zero_points=shifted))


def real_attributes(node: Node) -> dict[str, float]:
    """Those that are in its result's stored units, such as the bounds of a clip, as real numbers."""
    return {key: node.output.type.real(np.array(node.attrs[key])).item() for key in stored_attributes(node)}
