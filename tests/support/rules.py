"""Small graphs for the rule targets, and how their plans read."""

import numpy as np

import offloadlab as ol
from offloadlab import ops


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def quantized_input(shape=(1, 8, 8, 4), dtype="uint8", scale=0.05, zero_point=100, name="x"):
    return ol.input(name, shape, dtype, scale=scale, zero_point=zero_point)


def quantized_constant(shape, dtype="uint8", scale=0.02, axis=None):
    stored = np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)
    return ol.constant(stored, scale=scale, zero_point=128 if dtype == "uint8" else 0, axis=axis)


def requantized(sums, dtype="uint8", scale=0.5):
    biased = ops.bias_add(sums, np.arange(sums.shape[-1]) * 50)
    return ops.requantize(biased, scale=scale, zero_point=110 if dtype == "uint8" else -3, dtype=dtype)


def quantized_conv(x, kernel=(3, 3), outputs=4, groups=1, **options):
    """Spelled out: convolution, bias_add, requantize."""
    weights = quantized_constant((outputs, *kernel, x.shape[3] // groups), x.dtype)
    return requantized(ops.conv2d(x, weights, groups=groups, **options), x.dtype)


def places(plan):
    """A letter per running operator: its region's number, or "h" for the host."""
    rows = [row for row in plan.operators if row.placement != "folded"]
    return "".join("h" if row.region is None else str(row.region) for row in rows)


def reasons(plan, index):
    return [str(reason) for reason in plan.operators[index].reasons]


def assert_really_compared(plan):
    """Every offloaded operator has an error of its own, within tolerance."""
    result = ol.compare(plan)
    # Some operators give one value whatever their input, which agrees but exercises nothing.
    assert result.passed or (result.verdict, result.coverage.compared) == ("unchecked", ()), result
    rows = [row for row in result.to_dict()["operators"] if row["placement"] == "accelerator"]
    assert all(row["local_error"] is not None for row in rows)
    return result
