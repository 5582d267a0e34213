"""What each operation computes. Inputs are height × width × depth arrays with the zero point removed."""

from typing import NamedTuple

import numpy as np

from offloadlab.backends.ethos_u.simulator.operations import (
    Elementwise,
    FeatureMap,
    OutputStage,
    Pooling,
    Scale,
)
from offloadlab.backends.ethos_u.simulator.u55.weights import ChannelScales
from offloadlab.backends.ethos_u.simulator.windows import windows
from offloadlab.base.errors import UnsupportedError
from offloadlab.ir import Array

_INT32 = np.iinfo(np.int32)
_ROOM = 2**62
"""Products below this leave room in an int64 for the rounding terms."""


def rescale(values: Array, multiplier: Array | int, shift: Array | int, rounding: str, bound: int) -> Array:
    """values × multiplier / 2^shift, rounded. `bound` is at least the largest |values × multiplier|.

    Natural rounding takes halves upward. Double rounding imitates TensorFlow Lite's two steps, a rounded
    high multiplication and then a rounded shift, by first moving the product 2^30 away from zero.
    """
    wide = bound >= _ROOM and _largest(values) * _largest(multiplier) >= _ROOM
    # Python's integers are slow, but only accumulators beyond 31 bits get here.
    product = (values.astype(object) if wide else values) * multiplier
    half = (
        (1 << shift) >> 1 if isinstance(shift, int) else np.where(shift > 0, 1 << np.maximum(shift - 1, 0), 0)
    )
    if rounding == "double" and np.any(shift > 31):
        nudge = (shift > 31) * 2**30
        product -= (product < 0) * (2 * nudge)
        half = half + nudge
    product += half
    product >>= shift
    return np.clip(product, -_ROOM, _ROOM).astype(np.int64) if wide else product


def _largest(values: Array | int) -> int:
    return int(np.max(np.abs(values)))


def _scaled(values: Array, scale: Scale | None, rounding: str) -> Array:
    if scale is None:
        raise UnsupportedError("the simulator knows a scale stream only for convolutions.")
    if scale.multiplier == 1 << scale.shift:
        return values
    return rescale(values, scale.multiplier, scale.shift, rounding, _ROOM)


class Filter(NamedTuple):
    """A kernel and its scales, ready for floating-point products that are exact."""

    weights: Array
    """Height × width × inputs × outputs, in the narrowest type that holds every partial sum."""
    scales: ChannelScales
    bound: int

    @staticmethod
    def of(kernel: Array, scales: ChannelScales, largest_input: int) -> "Filter":
        largest_sum = int(np.abs(kernel).sum(axis=(1, 2, 3), dtype=np.int64).max()) * largest_input
        exact = np.float32 if largest_sum < 2**24 else np.float64
        bound = (largest_sum + _largest(scales.bias)) * _largest(scales.multiplier)
        return Filter(np.ascontiguousarray(kernel.transpose(1, 2, 3, 0), exact), scales, bound)


def largest_centred(feature_map: FeatureMap) -> int:
    limits = np.iinfo(feature_map.dtype)
    return max(limits.max - feature_map.zero_point, feature_map.zero_point - limits.min)


def convolve(patches: Array, kernel: Filter, depthwise: bool, output: OutputStage) -> Array:
    """`patches` is what `windows` gives."""
    _, _, height, width, _ = patches.shape
    if depthwise:
        sums = np.einsum("ijyxc,ijc->yxc", patches, kernel.weights[:, :, 0])
    else:
        rows = patches.transpose(2, 3, 0, 1, 4).reshape(height * width, -1)
        sums = (rows @ kernel.weights.reshape(rows.shape[1], -1)).reshape(height, width, -1)
    totals = sums.astype(np.int64)
    totals += kernel.scales.bias
    multiplier, shift = output.scale or kernel.scales[1:]
    return rescale(totals, multiplier, shift, output.rounding, _ROOM if output.scale else kernel.bound)


def pool(values: Array, operation: Pooling) -> Array:
    window, shape, output = operation.window, operation.ofm.shape, operation.output
    if operation.name == "MAX_POOL":
        return np.asarray(windows(values, window, shape, fill=_INT32.min).max(axis=(0, 1)))
    sums = np.asarray(windows(values, window, shape).sum(axis=(0, 1)))
    if operation.name == "REDUCE_SUM":
        sums = np.broadcast_to(sums.sum(axis=2, keepdims=True), shape).copy()
    elif any(window.padding):
        # The hardware divides by the number of real taps here, halves away from zero, and ignores the scale.
        counts = np.maximum(windows(np.ones_like(values[..., :1]), window, shape).sum(axis=(0, 1)), 1)
        return np.asarray(np.sign(sums) * ((np.abs(sums) + counts // 2) // counts))
    return _scaled(sums, output.scale, output.rounding)


def elementwise(first: Array, second: Array, operation: Elementwise) -> Array:
    """`first` is the IFM. Unary operations ignore `second`."""
    a, b = (second, first) if operation.swapped else (first, second)
    scale, rounding = operation.output.scale, operation.output.rounding
    match operation.name:
        case "MUL":
            if scale and operation.ifm.dtype.itemsize == 4:
                scale = Scale(1, scale.shift)
            return _scaled(a * b, scale, rounding)
        case "ADD" | "SUB":
            a, b = _on_one_scale(a, b, operation)
            return _scaled(a + b if operation.name == "ADD" else a - b, scale, rounding)
        case "MIN":
            return np.asarray(np.minimum(a, b))
        case "MAX":
            return np.asarray(np.maximum(a, b))
        case "LRELU":
            return np.where(a >= 0, a, _scaled(a, scale, rounding))
        case "ABS":
            return _scaled(np.abs(a), scale, rounding)
        case "CLZ":
            return 32 - np.frexp(a & 0xFFFF_FFFF)[1].astype(np.int64)
        case "SHR":
            a, b = np.broadcast_arrays(a, b)
            return rescale(a, 1, b & 0x3F, rounding, 2**32)
        case _:
            return np.asarray(a << (b & 0x1F))


def _on_one_scale(a: Array, b: Array, operation: Elementwise) -> tuple[Array, Array]:
    """The operands of ADD or SUB, brought to a common scale."""
    multiplier, shift = operation.opa
    if operation.rescaled is None:
        return a * (multiplier & 0xFFFF), b * operation.opb
    headroom = 20 if operation.ifm.dtype.itemsize == 1 else 15
    scale = Scale(multiplier, min(shift + headroom, 63))
    if operation.rescaled == "a":
        return _scaled(a << headroom, scale, operation.operand_rounding), b << (headroom - 1)
    return a << (headroom - 1), _scaled(b << headroom, scale, operation.operand_rounding)


def table_bytes(output: OutputStage, ofm: FeatureMap) -> int:
    if output.range.itemsize == 1:
        return 256 * ofm.dtype.itemsize
    if output.range == ofm.dtype == np.int16:
        return 2048
    raise UnsupportedError(f"the simulator does not know a table from {output.range} to {ofm.dtype}.")


def finish(output: OutputStage, ofm: FeatureMap, table: Array | None, values: Array) -> Array:
    """The output stage after scaling: zero point, clamp and table. `values` is overwritten."""
    # Vela's legacy core leaves a zero point in the register for 32-bit results, which do not take one.
    if ofm.zero_point and output.range.itemsize < 4:
        values += ofm.zero_point
    np.maximum(values, output.low, out=values)
    np.minimum(values, output.high, out=values)
    if table is None:
        return values.astype(ofm.dtype)
    entries = table.view(ofm.dtype)
    values -= np.iinfo(output.range).min
    if output.range.itemsize == 1:
        return entries.take(values, mode="clip")
    # 512 segments of a line, each a base and a slope.
    base, slope = np.moveaxis(
        entries.reshape(512, 2).astype(np.int64).take(values >> 7, 0, mode="clip"), -1, 0
    )
    return np.asarray(np.clip(base + ((slope * (values & 127) + 64) >> 7), -32768, 32767), ofm.dtype)
