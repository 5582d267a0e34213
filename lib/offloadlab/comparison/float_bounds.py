"""How far two correct implementations of some float operators can differ, value by value.

This is running error analysis. Each value gets a bound on its error, each operator passes its operands'
bounds on to its result, and adds what its own rounding can cause. The manual derives the formulas.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from offloadlab import reference
from offloadlab.comparison.limits import last_bit
from offloadlab.ir import OPAQUE, Array, Graph, Node, TensorType, Value
from offloadlab.ops import registry, windows
from offloadlab.ops.arithmetic import named
from offloadlab.ops.composite import COMPOSITE
from offloadlab.ops.products import PRODUCTS
from offloadlab.partitioning import Tolerance

DEVIATIONS = 8
"""A sum of independent uniform errors passes this many standard deviations less than once in 10^13."""

_ROUNDOFF = 2.0**-24
"""The most that rounding to float32 changes a number, as a share of it."""
_LANES = (1, 4, 8, 16)
"""How many running sums a vector unit keeps."""
_MOST_COPIED = 4
"""A pool's sums are repeated in float32 unless its windows hold more than this many copies of its data."""

Operands = Sequence[Any]
"""An array for each of a node's inputs, and None for one that is left out."""


def bounds(graph: Graph, inputs: Sequence[Array], tolerance: Tolerance, arithmetic: str) -> list[Array]:
    """For each output, the bound on each of its values."""
    analysis = _Analysis(tolerance, arithmetic)
    given = [_wide(array) for array in inputs]
    errors = [analysis.rounding(value, array) for value, array in zip(graph.inputs, given, strict=True)]
    with np.errstate(all="ignore"):
        found = analysis.through(graph, given, errors)[1]
    return [np.where(np.isfinite(bound), bound, 0) for bound in found]


def exact(graph: Graph, inputs: Sequence[Array], arithmetic: str) -> list[Array]:
    """The outputs, without float rounding or overflow."""
    with np.errstate(all="ignore"):
        return _Analysis(Tolerance(), arithmetic).through(graph, inputs, [0] * len(inputs))[0]


def _in_float64(node: Node, operands: Operands, arithmetic: str, **attrs: Any) -> list[Array]:
    """The node's results without float rounding, and with `attrs` changed."""
    if node.op == OPAQUE:
        part = Graph(node.varying, node.outputs, (node,))
        given = [np.asarray(operands[node.inputs.index(value)], value.dtype) for value in part.inputs]
        return [_wide(result) for result in reference.prepare(part, arithmetic).run(given)]

    def widened(value: Value) -> TensorType:
        return replace(value.type, dtype="float64") if value.type.is_float else value.type

    arrays = [None if array is None else _wide(array) for array in operands]
    draft = replace(
        node,
        inputs=tuple(
            x and Value(widened(x), data=array) for x, array in zip(node.inputs, arrays, strict=True)
        ),
        outputs=tuple(Value(widened(value)) for value in node.outputs),
        attrs={**node.attrs, **attrs},
    )
    return registry.evaluate(draft, registry.prepare(draft, named(arithmetic)), arrays)


def _wide(array: Any) -> Array:
    array = np.asarray(array)
    return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array


class _Analysis:
    def __init__(self, tolerance: Tolerance, arithmetic: str) -> None:
        self._tolerance, self._arithmetic = tolerance, arithmetic

    def rounding(self, value: Value, array: Array) -> Array:
        """What storing the value can change, where that is in fewer bits than float32 has.

        It applies to operands too: a runtime may show a float16 value in its trace, and go on with more bits.
        """
        unit = last_bit(value.dtype, self._tolerance) / 2
        is_stored_so = value.is_constant and value.dtype == self._tolerance.precision
        is_kept = value.is_constant and self._tolerance.precision == "float32"
        if not value.type.is_float or unit <= _ROUNDOFF or is_stored_so or is_kept:
            return np.zeros(())
        return np.asarray(unit * np.abs(array))

    def through(self, graph: Graph, inputs: Operands, errors: Operands) -> tuple[list[Array], list[Array]]:
        """The graph's exact outputs and their bounds, given its inputs and theirs."""
        values = dict(zip(graph.inputs, inputs, strict=False))
        bound = dict(zip(graph.inputs, errors, strict=False))
        for node in graph.running:
            for value in (value for value in node.operands if value.data is not None):
                values[value] = _wide(value.data)
                bound[value] = self.rounding(value, values[value])
            operands, doubts = ([x and table[x] for x in node.inputs] for table in (values, bound))
            results, found = self._node(node, operands, doubts)
            for value, result, error in zip(node.outputs, results, found, strict=True):
                values[value] = result
                # Each side rounds the result, and they can round it in opposite directions.
                own = np.maximum(self.rounding(value, result), _ROUNDOFF * np.abs(result))
                bound[value] = error + 2 * own if value.type.is_float else error
        return [values.get(y, y.data) for y in graph.outputs], [bound.get(y, 0) for y in graph.outputs]  # type: ignore[misc]

    def _node(self, node: Node, operands: Operands, errors: Operands) -> tuple[list[Array], list[Array]]:
        if node.op == COMPOSITE:
            return self.through(node.attrs["body"], operands, errors)

        def evaluate(*arrays: Any, **attrs: Any) -> Array:
            return _in_float64(node, arrays, self._arithmetic, **attrs)[0]

        results = _in_float64(node, operands, self._arithmetic)
        is_float = bool(node.operands) and node.input(0).type.is_float
        if is_float and node.op in PRODUCTS and node.input(1).type.is_float:
            return results, [_product(node, evaluate, operands, errors)]
        passed_on = self._passed_on(node, operands, errors, results)
        if is_float and (rule := _OWN_ERRORS.get(node.op)):
            passed_on[0] = passed_on[0] + rule(node, evaluate, operands)
        return results, passed_on

    def _passed_on(
        self, node: Node, operands: Operands, errors: Operands, results: list[Array]
    ) -> list[Array]:
        """How far the results move when each operand moves by its bound: up, down, and in mixed directions.

        Twice the largest movement is allowed, since an operator that mixes values has worse directions.
        """
        total = [np.zeros(result.shape) for result in results]
        rng = np.random.default_rng(0)
        for place, (value, error) in enumerate(zip(node.inputs, errors, strict=True)):
            if value is None or not value.type.is_float or not np.any(error):
                continue
            mixed = [rng.choice((-1, 1), operands[place].shape) for _ in range(2)]
            changes = []
            for sign in (1, -1, *mixed):
                moved = [*operands[:place], operands[place] + sign * error, *operands[place + 1 :]]
                pairs = zip(_in_float64(node, moved, self._arithmetic), results, strict=True)
                changes.append([np.abs(np.subtract(a, b, dtype=np.float64)) for a, b in pairs])
            total = [sum_ + 2 * np.fmax.reduce(column) for sum_, *column in zip(total, *changes, strict=True)]
        return total


Evaluate = Callable[..., Array]
"""Takes operands and changed attributes, and gives a node's first result in float64."""


def _summation(terms: int, magnitude: Array, total: Array) -> Array:
    """For sums of so many terms, in any order, given the sum of their magnitudes and their total.

    No partial sum exceeds that of all the terms of one sign, and each addition rounds one.
    """
    partial = (magnitude + np.abs(total)) / 2
    return np.asarray(min(2 * terms, DEVIATIONS * math.sqrt(2 * terms / 3)) * _ROUNDOFF * partial)


def _product(node: Node, evaluate: Evaluate, operands: Operands, errors: Operands) -> Array:
    (x, w, *bias), (dx, dw, *dbias) = operands, errors
    plain = {"activation": "none"}
    magnitude = evaluate(*(None if array is None else np.abs(array) for array in operands), **plain)
    bound = _summation(PRODUCTS[node.op].terms(node) + 1, magnitude, evaluate(*operands, **plain))
    no_bias = [None if array is None else np.zeros_like(array) for array in bias]
    for factor, error, is_data in ((w, dx, True), (x, dw, False)):
        if np.any(error):
            pair = (error, np.abs(factor)) if is_data else (np.abs(factor), error)
            at_worst = evaluate(*pair, *no_bias, **plain)
            deviation = np.sqrt(evaluate(*map(np.square, pair), *no_bias, **plain) / 3)
            bound = bound + np.minimum(at_worst, DEVIATIONS * deviation)
    if bias and bias[0] is not None and np.any(dbias[0]):
        bound = bound + evaluate(np.zeros_like(x), w, dbias[0], **plain)
    return bound


def _long_sums(data: Array, axes: Sequence[int]) -> Array:
    """The bound on sums over those axes, which keep a size of 1.

    Terms that resemble each other, as the pixels of a sky do, round the same way many times running, and
    their errors are not independent. So the sums are also made in float32, in the usual orders, and
    each side is allowed the worst of those.
    """
    axes = tuple(axes)
    terms = math.prod(data.shape[axis] for axis in axes)
    total = data.sum(axes, keepdims=True)
    rows = np.moveaxis(data, axes, range(-len(axes), 0)).reshape(total.size, terms).astype(np.float32)
    drift = np.zeros(total.size)
    for lanes in (lanes for lanes in _LANES if lanes < terms):
        whole = rows[:, : terms // lanes * lanes].reshape(total.size, -1, lanes)
        running = whole.cumsum(1, np.float32)[:, -1].sum(-1, np.float64)
        drift = np.maximum(drift, np.abs(running - whole.sum((1, 2), np.float64)))
    return _summation(terms, np.abs(data).sum(axes, keepdims=True), total) + 2 * drift.reshape(total.shape)


def _reduction(node: Node, evaluate: Evaluate, operands: Operands) -> Array:
    x, axes = operands[0], node.attrs["axes"]
    divisor = math.prod(x.shape[axis] for axis in axes) if node.op == "mean" else 1
    return _long_sums(x, axes).reshape(node.output.shape) / max(divisor, 1)


def _average_pool(node: Node, evaluate: Evaluate, operands: Operands) -> Array:
    x, layout, size = operands[0], node.attrs["layout"], node.attrs["size"]
    terms = math.prod(size)
    if terms * node.output.type.size > _MOST_COPIED * x.size:
        return _summation(terms, evaluate(np.abs(x), activation="none"), evaluate(x, activation="none"))
    window = windows.Window.of(node, size)
    cells = window.slide(windows.channels_last(x, layout), window.positions(node.attrs["ceil_mode"]))
    within = tuple(range(1 + len(size), 1 + 2 * len(size)))
    return windows.in_layout(_long_sums(cells, within).squeeze(within), layout) / terms


def _cumulative_sum(node: Node, evaluate: Evaluate, operands: Operands) -> Array:
    return _long_sums(operands[0], [node.attrs["axis"]])


def _softmax(node: Node, evaluate: Evaluate, operands: Operands) -> Array:
    """The shares sum to 1, so the bound on that sum is the relative error of the divisor."""
    result, axis = evaluate(*operands), node.attrs["axis"]
    if node.op == "log_softmax":
        return _long_sums(np.exp(result), [axis])
    return np.asarray(result * _long_sums(result, [axis]))


def _normalization(node: Node, evaluate: Evaluate, operands: Operands) -> Array:
    """The error of the mean shifts every result, and that of the variance scales it."""
    x, gamma = operands[:2]
    first = node.attrs["axis"] % x.ndim
    axes = tuple(range(first, x.ndim) if node.op == "layer_norm" else set(range(1, x.ndim)) - {first})
    terms = math.prod(x.shape[axis] for axis in axes)
    centred = x - x.mean(axes, keepdims=True)
    variance = np.square(centred).mean(axes, keepdims=True) + node.attrs["epsilon"]
    # Some runtimes take the variance as the mean of the squares less the square of the mean.
    of_mean, of_squares = (_long_sums(data, axes) / terms for data in (x, np.square(x)))
    of_variance = of_squares + 2 * np.abs(x.mean(axes, keepdims=True)) * of_mean
    standard = (of_mean + np.abs(centred) * of_variance / (2 * variance)) / np.sqrt(variance)
    gain = gamma if node.op == "layer_norm" else gamma.reshape(-1, *[1] * (x.ndim - 1 - first))
    return np.asarray(standard * np.abs(gain))


def _batch_norm(node: Node, evaluate: Evaluate, operands: Operands) -> Array:
    """Its three terms can cancel, and each is rounded up to four times on each side."""
    x, gamma, beta, mean, variance = operands
    return 8 * _ROUNDOFF * evaluate(np.abs(x), np.abs(gamma), np.abs(beta), -np.abs(mean), variance)


def _interpolation(node: Node, evaluate: Evaluate, operands: Operands) -> Array:
    """A result's place in the input is a float32 that each side rounds three times, so far from the origin it
    is off by a visible part of a cell. The result is off by that times the slope of the data there."""
    x = operands[0]
    if node.attrs["method"] == "nearest":
        return np.zeros(())
    slopes = np.zeros(x.shape)
    for axis, (before, after) in enumerate(zip(x.shape, node.output.shape, strict=True)):
        if before != after and before > 1:
            padding = [(2, 2) if other == axis else (0, 0) for other in range(x.ndim)]
            steps = np.pad(np.abs(np.diff(x, axis=axis)), padding)
            slopes += before * np.lib.stride_tricks.sliding_window_view(steps, 4, axis).max(-1)
    if node.attrs["method"] == "cubic":
        # A cubic overshoots, and can be twice as steep as the data.
        return 12 * _ROUNDOFF * evaluate(slopes, *operands[1:], method="linear")
    return 6 * _ROUNDOFF * evaluate(slopes, *operands[1:])


_OWN_ERRORS: Mapping[str, Callable[[Node, Evaluate, Operands], Array]] = {
    "mean": _reduction,
    "reduce_sum": _reduction,
    "cumulative_sum": _cumulative_sum,
    **dict.fromkeys(("avg_pool1d", "avg_pool2d", "avg_pool3d"), _average_pool),
    **dict.fromkeys(("softmax", "log_softmax"), _softmax),
    **dict.fromkeys(("layer_norm", "instance_norm"), _normalization),
    "batch_norm": _batch_norm,
    **dict.fromkeys(("resize", "resample"), _interpolation),
}
