"""Judges one set of a model's outputs by another, where nothing is known of the values in between."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from offloadlab.comparison import indices
from offloadlab.comparison.measurements import OutputResult
from offloadlab.comparison.stats import measure
from offloadlab.comparison.verify import misses
from offloadlab.ir import Array, Graph, Value
from offloadlab.ops.kernel_steps import MASK_MAGNITUDE
from offloadlab.partitioning import Tolerance

Bounds = tuple[float, float]
"""The caller's atol and rtol."""


def bounds_of(atol: float | None, rtol: float | None) -> Bounds | None:
    return None if atol is None and rtol is None else (atol or 0, rtol or 0)


def output_results(
    graph: Graph,
    actual: Sequence[Array],
    expected: Sequence[Array],
    inner: Callable[[], Mapping[Value, Array]],
    tolerance: Tolerance,
    sample: int,
    bounds: Bounds | None = None,
) -> list[OutputResult]:
    """`inner` gives the values behind `expected`. It is called only to look for ties among their scores."""
    atol, rtol = bounds or (0, 0)
    # Scores that are as close as the caller asks of the outputs count as tied.
    for_scores = replace(
        tolerance,
        steps=max(tolerance.steps, int(atol)),
        absolute=max(tolerance.absolute, atol),
        relative=max(tolerance.relative, rtol),
    )

    def result(value: Value, found: Array, wanted: Array) -> OutputResult:
        limit = indices.for_value(tolerance, value, graph)
        stats = measure(found, wanted, value.type, limit, sample)
        if stats.largest and indices.chooser_of(value, graph):
            found = indices.ties_aside(found, wanted, value, graph, inner(), for_scores)
            stats = replace(stats, excess=measure(found, wanted, value.type, limit, sample).excess)
        if not bounds:
            return OutputResult(value, stats, peak=_peak(wanted, value))
        missed = misses(found, wanted, *bounds).sum() if found.size == wanted.size else wanted.size
        return OutputResult(value, stats, misses=int(missed), peak=_peak(wanted, value))

    return list(map(result, graph.outputs, actual, expected))


def _peak(values: Array, value: Value) -> float:
    if values.dtype.kind not in "iuf" or not values.size:
        return 0
    if values.dtype.kind != "f":
        zero = value.quant.zero_points[0] if value.quant else 0
        return max(int(values.max()) - zero, zero - int(values.min()))
    magnitude = np.abs(values.astype(np.float64))
    return float(magnitude.max(initial=0, where=magnitude <= MASK_MAGNITUDE))
