"""Runs an operator with a window on a band of rows at a time, so that its wide temporaries stay small."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from offloadlab.ir import Array, Node, Value
from offloadlab.ops.registry import Kernel
from offloadlab.ops.windows import Window

_BAND_VALUES = 1 << 21


def in_bands(node: Node, window: Window, prepare: Callable[[Node], Kernel]) -> Kernel:
    """`prepare` makes the kernel of the node, or of the same node on fewer rows."""
    axis = 1 if node.attrs["layout"][-1] == "C" else 2
    x, y = node.input(0), node.output
    stride, span, top = window.strides[0], window.spans[0], window.before[0]
    rows = max(1, y.shape[axis] * _BAND_VALUES // max(1, x.type.size, y.type.size))
    # With that much padding, a band could hold nothing else.
    if rows >= y.shape[axis] or max(top, window.after[0]) >= span:
        return prepare(node)

    def with_rows(value: Value, count: int) -> Value:
        return Value(replace(value.type, shape=(*value.shape[:axis], count, *value.shape[axis + 1 :])))

    @cache
    def kernel(results: int, before: int, after: int) -> Kernel:
        given = with_rows(x, (results - 1) * stride + span - before - after)
        attrs = {**node.attrs, "padding": (before, *window.before[1:], after, *window.after[1:])}
        return prepare(
            replace(node, inputs=(given, *node.inputs[1:]), outputs=(with_rows(y, results),), attrs=attrs)
        )

    def run(data: Array, *others: Array | None) -> Array:
        result = np.empty((len(data), *y.shape[1:]), y.dtype)
        for start in range(0, y.shape[axis], rows):
            stop = min(start + rows, y.shape[axis])
            first, end = start * stride - top, (stop - 1) * stride + span - top
            band = data.swapaxes(0, axis)[max(first, 0) : end].swapaxes(0, axis)
            compute = kernel(stop - start, max(-first, 0), max(end - x.shape[axis], 0))
            result.swapaxes(0, axis)[start:stop] = compute(band, *others).swapaxes(0, axis)
        return result

    # Whatever has no kernel must say so now, and not when it runs.
    prepare(node)
    return run
