"""A model of Ethos-N's arithmetic, with a kernel of its own for every operator that the NPU takes.

How multipliers are encoded is known from Arm's compiler. What the hardware does with them is assumed.
"""

from collections.abc import Iterator
from functools import partial, reduce

import numpy as np
from numpy.typing import ArrayLike

from offloadlab.ir import Array, Node, Quant, Value
from offloadlab.ops.kernel_steps import REAL_BOUNDS, stored_bounds
from offloadlab.partitioning.modelled import Kernel, ModelledEngine

ASSUMPTIONS = (
    "No NPU ran. Rescaling uses the 16-bit multiplier that Arm's compiler encodes (rounded for convolutions, "
    "truncated for add and leaky relu). Assumed: sums are exact and never overflow, Winograd convolution "
    "adds no error, each result is rounded once with ties upward, and averages, sigmoid and tanh are "
    "exact before that rounding."
)

_LONGEST_SHIFT = 47


def engine(driver: str) -> ModelledEngine:
    rescaling: dict[str, Kernel] = {
        "conv2d": _convolve,
        "conv2d_transpose": _convolve_transposed,
        "dense": _dense,
        "multiply": _multiply,
        "requantize": _requantize,
        "concatenate": _concatenate,
        **{name: _relu for name in REAL_BOUNDS if name != "none"},
    }
    kernels: dict[str, Kernel] = {name: partial(kernel, driver) for name, kernel in rescaling.items()}
    return ModelledEngine(
        "Ethos-N78 model", kernels | _KERNELS, version=f"for driver {driver}", assumptions=ASSUMPTIONS
    )


def multiplier_and_shift(ratio: ArrayLike, driver: str) -> tuple[Array, Array]:
    """The unsigned 16-bit m and the shift s with ratio ≈ m ÷ 2^s."""
    ratio = np.asarray(ratio, np.float64)
    shift = np.minimum(16 - np.frexp(ratio)[1], _LONGEST_SHIFT)
    multiplier = np.floor(np.ldexp(ratio, shift) + 0.5).astype(np.int64)
    # The 2021 drivers have no shift under 16, so they stay just below a ratio of 1 instead.
    carries = (multiplier == 2**16) & ((shift != 16) | (driver >= "23"))
    return np.minimum(multiplier >> carries, 2**16 - 1), shift.astype(np.int64) - carries


def truncated(ratio: float) -> float:
    """The ratio as add and leaky relu hold it: its first 16 significant bits."""
    fraction, exponent = np.frexp(np.float32(ratio))
    return 0.0 if ratio < 2**-17 else float(np.floor(fraction * 2**16)) * 2.0 ** (int(exponent) - 16)


def _quant(value: Value) -> Quant:
    return value.quant or Quant((1.0,), (0,))


def _centred(value: Value, stored: Array) -> Array:
    """As float64, which holds every sum here exactly."""
    return stored.astype(np.float64) - _quant(value).arrays(value.type.rank)[1]


def _rounded(steps: Array, result: Value) -> Array:
    return np.floor(steps + 0.5) + result.type.zero_point


def _rescaled(driver: str, sums: Array, scales: ArrayLike, result: Value) -> Array:
    """`scales` is what one unit of the sums stands for, by channel."""
    ratio = np.asarray(scales, np.float32) / np.float32(_quant(result).scale)
    multiplier, shift = multiplier_and_shift(ratio, driver)
    # Doubled, because the largest ratios have a shift of 0 or -1.
    scaled = (sums.astype(np.int64) * (2 * multiplier) + ((1 << (shift + 1)) >> 1)) >> (shift + 1)
    return np.asarray(scaled + result.type.zero_point)


def _finish_product(driver: str, node: Node, sums: Array, bias: Array | None = None) -> Array:
    a, b = (np.array(_quant(value).scales, np.float32) for value in node.operands[:2])
    return _rescaled(driver, sums if bias is None else sums + bias.ravel(), a * b, node.output)


def _taps(node: Node, x: Array, size: tuple[int, ...], fill: float) -> Iterator[Array]:
    """For each cell of the window in turn, the input that it meets at every position."""
    top, left, bottom, right = node.attrs["padding"]
    padded = np.pad(x, ((0, 0), (top, bottom), (left, right), (0, 0)), constant_values=fill)
    (down, across), (_, height, width, _) = node.attrs["strides"], node.output.shape
    for row, column in np.ndindex(*size):
        yield padded[:, row::down, column::across][:, :height, :width]


def _hwio(node: Node, weights: Array) -> Array:
    order = [node.attrs["kernel_layout"].index(letter) for letter in "HWIO"]
    return _centred(node.input(1), weights).transpose(order)


def _convolve(driver: str, node: Node, x: Array, weights: Array, bias: Array | None = None) -> Array:
    kernel = _hwio(node, weights)
    taps = _taps(node, _centred(node.input(0), x), kernel.shape[:2], 0)
    combine = np.matmul if node.attrs["groups"] == 1 else np.multiply
    sums = reduce(np.add, map(combine, taps, kernel.reshape(-1, *kernel.shape[2:])))
    return _finish_product(driver, node, sums, bias)


def _convolve_transposed(
    driver: str, node: Node, x: Array, weights: Array, bias: Array | None = None
) -> Array:
    kernel, data = _hwio(node, weights), _centred(node.input(0), x)
    (_, height, width, _), (rows, columns, _, outputs) = x.shape, kernel.shape
    canvas = np.zeros((1, 2 * height + rows, 2 * width + columns, outputs))
    for row, column in np.ndindex(rows, columns):
        canvas[:, row : row + 2 * height : 2, column : column + 2 * width : 2] += data @ kernel[row, column]
    (top, left, _, _), (_, kept_rows, kept_columns, _) = node.attrs["padding"], node.output.shape
    return _finish_product(driver, node, canvas[:, top:, left:][:, :kept_rows, :kept_columns], bias)


def _dense(driver: str, node: Node, x: Array, weights: Array, bias: Array | None = None) -> Array:
    sums = _centred(node.input(1), weights) @ _centred(node.input(0), x).ravel()
    return _finish_product(driver, node, sums, bias).reshape(node.output.shape)


def _multiply(driver: str, node: Node, a: Array, b: Array) -> Array:
    """As the 1×1 depthwise convolution that it is compiled to."""
    return _finish_product(driver, node, _centred(node.input(0), a) * _centred(node.input(1), b))


def _in_units_of(driver: str, value: Value, stored: Array, result: Value) -> Array:
    """By an identity convolution, whose weight is 128 at a scale of 1/128."""
    if value.quant == result.quant:
        return stored
    return _rescaled(driver, _centred(value, stored) * 128, _quant(value).scale / 128, result)


def _requantize(driver: str, node: Node, x: Array) -> Array:
    return _in_units_of(driver, node.input(0), x, node.output)


def _relu(driver: str, node: Node, x: Array) -> Array:
    low, high = stored_bounds(node.op, node.output.type)
    return np.minimum(np.maximum(_requantize(driver, node, x), low), high)


def _concatenate(driver: str, node: Node, *xs: Array) -> Array:
    pieces = [_in_units_of(driver, value, x, node.output) for value, x in zip(node.operands, xs, strict=True)]
    return np.concatenate(pieces, node.attrs["axis"])


def _clip(node: Node, x: Array) -> Array:
    low, high = np.trunc([node.attrs["min"], node.attrs["max"]], dtype=np.float64)
    return np.where(x < low, low, np.where(x > high, high, x))


def _ratio(value: Value, node: Node) -> float:
    return _quant(value).scale / _quant(node.output).scale


def _add(node: Node, *xs: Array) -> Array:
    a, b = (
        _centred(value, x) * truncated(_ratio(value, node))
        for value, x in zip(node.operands, xs, strict=True)
    )
    return _rounded(a + b, node.output)


def _leaky_relu(node: Node, x: Array) -> Array:
    data, ratio = _centred(node.input(0), x), _ratio(node.input(0), node)
    slopes = np.where(data < 0, truncated(ratio * node.attrs["alpha"]), truncated(ratio))
    return _rounded(data * slopes, node.output)


def _tanh(node: Node, x: Array) -> Array:
    return _rounded(128 * np.tanh(node.input(0).type.real(x)), node.output)


def _sigmoid(node: Node, x: Array) -> Array:
    return _rounded(128 * (1 + np.tanh(node.input(0).type.real(x) / 2)), node.output)


def _max_pool(node: Node, x: Array) -> Array:
    return reduce(np.maximum, _taps(node, x, node.attrs["size"], np.iinfo(x.dtype).min))


def _average_pool(node: Node, x: Array) -> Array:
    size, data = node.attrs["size"], _centred(node.input(0), x)
    cells = reduce(np.add, _taps(node, np.ones_like(data[..., :1]), size, node.attrs["count_include_pad"]))
    return _rounded(reduce(np.add, _taps(node, data, size, 0)) / cells, node.output)


def _mean(node: Node, x: Array) -> Array:
    return _rounded(_centred(node.input(0), x).mean((1, 2)), node.output).reshape(node.output.shape)


def _depth_to_space(node: Node, x: Array) -> Array:
    result = np.empty(node.output.shape, x.dtype)
    for (row, column), channels in zip(np.ndindex(2, 2), np.split(x, 4, 3), strict=True):
        result[:, row::2, column::2] = channels
    return result


def _resize(node: Node, x: Array) -> Array:
    height, width = node.attrs["size"]
    return x.repeat(2, 1).repeat(2, 2)[:, :height, :width]


_KERNELS: dict[str, Kernel] = {
    "clip": _clip,
    "add": _add,
    "leaky_relu": _leaky_relu,
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "max_pool2d": _max_pool,
    "avg_pool2d": _average_pool,
    "mean": _mean,
    "depth_to_space": _depth_to_space,
    "resize": _resize,
    "pad": lambda node, x: np.pad(x, node.attrs["widths"], constant_values=node.attrs["value"]),
    "reshape": lambda node, x: x.reshape(node.output.shape),
    "split": lambda node, x: np.split(x, np.cumsum(node.attrs["sizes"])[:-1], node.attrs["axis"]),
}
