"""A table that is a straight line for each channel, such as (x - mean) ÷ deviation, as a convolution."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from offloadlab import ops
from offloadlab.ir import Array, Node, TensorType, Value
from offloadlab.ir.graph import defining_nodes
from offloadlab.ops import registry
from offloadlab.ops.arithmetic import Arithmetic
from offloadlab.ops.quantization import as_int8
from offloadlab.passes.edits import in_shape, requantized

# Runtimes round twice, and a bias is a whole number, so a convolution can miss a value that lies close to a
# tie. Each of these misses other ones: a weight, an addition to the bias, and a factor on the weight's scale.
_VARIANTS = np.array(list(product(range(127, 95, -1), (0, -1, 1), 1 - 2e-5 * np.arange(6))))
_MOST_TRIED = 1 << 13
"""How many channels the convolution may have that tries variants side by side."""


def results(
    nodes: Sequence[Node], given: Mapping[Value, Array], arithmetic: Arithmetic
) -> dict[Value, Array]:
    """What those elementwise nodes make of arrays of any shape."""
    known = dict(given)
    with np.errstate(all="ignore"):
        for node in nodes:
            operands = (known.get(value, value.data) for value in node.operands)
            # The only operator here that could move values leaves each in its place.
            kernel: registry.Kernel = (
                np.copy if node.op == "transpose" else registry.prepare(node, arithmetic)
            )
            known[node.output] = np.asarray(kernel(*operands), node.output.dtype)
    return known


def as_convolution(
    x: Value, y: TensorType, real: Array, wanted: Sequence[Array], arithmetics: Sequence[Arithmetic]
) -> list[Value]:
    """A 1×1 depthwise convolution from `x` to type `y` that has the table, if one is found.

    `real` is the table before it is quantized, and `wanted` the table under each arithmetic.
    """
    channels = (y.shape or (1,))[-1]
    if real.size != 256 * real.shape[-1] or not np.isfinite(real).all():
        return []
    line = np.broadcast_to(real.reshape(256, -1), (256, channels)).astype(np.float64)
    # Convolutions with a scale for each channel are of int8. The shift from uint8 rounds nothing.
    signed, result = as_int8(x.type), as_int8(y)
    slope = (line[-1] - line[0]) / 255
    at_zero = line[0] + slope * (signed.zero_point + 128)
    bends = np.abs(line - line[0] - slope * np.arange(256)[:, None]) > np.abs(slope) / 2
    if bends.any() or (np.abs(at_zero) >= 2**23 * np.abs(slope)).any():
        return []

    def layer(data: Value, variants: Array) -> Value:
        """`variants` has a row for each of the data's channels, of which there may be several sets."""
        assert signed.quant is not None and result.quant is not None
        (weight, nudge, factor), sets = variants.T, len(variants) // channels
        step = np.tile(np.abs(slope), sets) / weight
        values = (weight * np.tile(np.sign(slope), sets)).reshape(1, 1, 1, -1)
        return ops.conv2d(
            data,
            ops.constant(values, "int8", scale=step * factor / signed.quant.scale, axis=3),
            (np.round(np.tile(at_zero, sets) / step) + nudge).astype(int),
            groups=len(variants),
            kernel_layout="IHWO",
            scale=result.quant.scale,
            zero_point=result.zero_point,
        )

    variants = _VARIANTS[: max(1, _MOST_TRIED // channels)]
    ramp = Value(replace(signed, shape=(1, 1, 256, len(variants) * channels)))
    every = {ramp: np.broadcast_to(np.arange(-128, 128, dtype=np.int8)[:, None], ramp.shape)}
    trial, fits = layer(ramp, variants.repeat(channels, 0)), np.ones((len(variants), channels), bool)
    for arithmetic, table in zip(arithmetics, wanted, strict=True):
        found = results(defining_nodes([trial], [ramp])[0], every, arithmetic)[trial].reshape(
            256, -1, channels
        )
        fits &= (found == table.reshape(256, 1, -1).astype(int) + result.zero_point - y.zero_point).all(0)
    if not fits.any(0).all():
        return []
    image = x.shape if len(x.shape) == 4 else (1, 1, x.type.size // channels, channels)
    value = layer(in_shape(requantized(x, signed), image), variants[fits.argmax(0)])
    return [requantized(in_shape(value, y.shape), y)]
