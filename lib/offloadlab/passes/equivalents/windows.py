"""Convolutions and pools with other padding, strides, dilation, kernel size or groups."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from offloadlab import ops
from offloadlab.ir import Graph, Node, Value
from offloadlab.ops import windows
from offloadlab.passes.edits import Edit, rebuilt
from offloadlab.passes.layout.padding import lowest, needed_after, window_of
from offloadlab.passes.movement.weights import copying, has_exact_convolution, has_stored_weights, with_data

SAME_WINDOWS = "each result is computed from the same window of values as before"
_ZEROS = "the new weights stand for zero, and add nothing to an integer sum"
_WINDOWED = ("conv2d", "max_pool2d", "avg_pool2d")
_MOST_GROWTH = 32
"""How many times more weights a layer may get."""


def positions_of(node: Node) -> tuple[int, ...]:
    return windows.spatial(node.output.shape, node.attrs["layout"])


def padded_data(node: Node) -> Value | None:
    """What the node's windows slide over, padding included. None for a mean that leaves its padding out."""
    x, window, layout = node.input(0), window_of(node), node.attrs["layout"]
    after = needed_after(window, positions_of(node))
    if not any((*window.before, *after)):
        return x
    overhangs = any(needed > own for needed, own in zip(after, window.after, strict=True))
    if node.op == "avg_pool2d" and (overhangs or not node.attrs["count_include_pad"]):
        return None
    by_letter = dict(zip("HW", zip(window.before, after, strict=True), strict=True))
    fill = lowest(x) if node.op == "max_pool2d" else None
    return ops.pad(x, [by_letter.get(letter, (0, 0)) for letter in layout], fill)


def _sliding(node: Node, x: Value, strides: Sequence[int], padding: Sequence[int] = (0, 0, 0, 0)) -> Value:
    rounding = {"ceil_mode": False} if "ceil_mode" in node.attrs else {}
    return rebuilt(
        node, (x, *node.inputs[1:]), strides=tuple(strides), padding=tuple(padding), **rounding
    ).output


def padded_apart(graph: Graph, node: Node) -> Iterator[Edit]:
    pads = node.op in _WINDOWED and (any(node.attrs["padding"]) or node.attrs.get("ceil_mode"))
    if pads and (x := padded_data(node)):
        value = _sliding(node, x, window_of(node).strides)
        yield Edit((node,), {node.output: value}, "a pad and a window without padding", SAME_WINDOWS)


def with_smaller_strides(graph: Graph, node: Node) -> Iterator[Edit]:
    """Computes more windows than are needed, and drops the others."""
    if node.op not in _WINDOWED:
        return
    window = window_of(node)
    divisors = (
        tuple(max(step for step in range(1, most + 1) if stride % step == 0) for stride in window.strides)
        for most in (3, 2, 1)
    )
    for strides in (each for each in dict.fromkeys(divisors) if each != window.strides):
        skips = [old // new for old, new in zip(window.strides, strides, strict=True)]
        starts = [(_sliding(node, x, strides), [0, 0])] if (x := padded_data(node)) else []
        same = windows.same_padding(window.sizes, window.kernel, strides, window.dilation)
        shifts = [
            divmod(new - old, step) for new, old, step in zip(same, window.before, strides, strict=False)
        ]
        may_pad = any(node.attrs["padding"]) and not node.attrs.get("count_include_pad")
        if may_pad and all(shift >= 0 and not rest for shift, rest in shifts):
            starts.insert(0, (_sliding(node, node.input(0), strides, same), [shift for shift, _ in shifts]))
        for dense, first in starts:
            for value in _thinned(dense, node, first, skips):
                if value.shape == node.output.shape:
                    form = f"a stride of {'×'.join(map(str, strides))}, of whose results some are dropped"
                    yield Edit((node,), {node.output: value}, form, SAME_WINDOWS)


def _thinned(x: Value, node: Node, first: Sequence[int], skips: Sequence[int]) -> Iterator[Value]:
    """Ways to take every so many pixels: a slice, a 1×1 pool and a 1×1 convolution."""
    layout = node.attrs["layout"]
    stops = [
        start + (n - 1) * skip + 1 for start, n, skip in zip(first, positions_of(node), skips, strict=True)
    ]
    leading = layout.index("H")
    yield ops.slice(x, [0] * leading + list(first), [None] * leading + stops, [1] * leading + list(skips))
    if not any(first):
        yield ops.max_pool2d(x, 1, strides=skips, layout=layout)
        if layout == "NHWC" and has_exact_convolution(x):
            yield copying(x, np.ones((1, 1, 1, x.shape[3])), (skips[0], skips[1]), depthwise=True)


def _has_integer_weights(graph: Graph, node: Node) -> bool:
    return node.op == "conv2d" and has_stored_weights(graph, node) and node.input(1).quant is not None


def undilated(graph: Graph, node: Node) -> Iterator[Edit]:
    if not _has_integer_weights(graph, node) or max(node.attrs["dilation"]) == 1:
        return
    window, w, layout = window_of(node), node.input(1), node.attrs["kernel_layout"]
    spans, steps = dict(zip("HW", window.spans, strict=True)), dict(zip("HW", window.dilation, strict=True))
    spread = np.full(
        [spans.get(k, n) for k, n in zip(layout, w.shape, strict=True)], w.type.zero_point, w.dtype
    )
    if spread.size <= _MOST_GROWTH * w.type.size:
        spread[tuple(slice(None, None, steps.get(letter)) for letter in layout)] = w.data
        value = rebuilt(
            node, (node.inputs[0], with_data(w, spread), *node.inputs[2:]), dilation=(1, 1)
        ).output
        yield Edit((node,), {node.output: value}, "a kernel with zeros between its taps", _ZEROS)


def with_larger_kernel(graph: Graph, node: Node) -> Iterator[Edit]:
    """The next square kernel with an odd side, with the zeros before or behind the user's weights."""
    if not _has_integer_weights(graph, node) or max(node.attrs["dilation"]) > 1:
        return
    window, w, layout = window_of(node), node.input(1), node.attrs["kernel_layout"]
    side = max(window.kernel) | 1
    spare = [side - size for size in window.kernel]
    for leading in dict.fromkeys(tuple((n + up) // 2 for n in spare) for up in (0, 1)) if any(spare) else ():
        borders = {letter: (lead, n - lead) for letter, lead, n in zip("HW", leading, spare, strict=True)}
        widths = [borders.get(letter, (0, 0)) for letter in layout]
        wider = with_data(w, np.pad(np.asarray(w.data), widths, constant_values=w.type.zero_point))
        added = (*leading, *(behind for _, behind in borders.values()))
        padding = tuple(own + more for own, more in zip(node.attrs["padding"], added, strict=True))
        larger = rebuilt(node, (node.inputs[0], wider, *node.inputs[2:]), padding=padding)
        # A format that can state only some paddings needs a pad of its own for the others.
        apart = [_sliding(larger, x, window.strides)] if (x := padded_data(larger)) else []
        for value in (larger.output, *apart):
            yield Edit(
                (node,), {node.output: value}, f"a {side}×{side} kernel with a border of zeros", _ZEROS
            )


def ungrouped(graph: Graph, node: Node) -> Iterator[Edit]:
    if not _has_integer_weights(graph, node):
        return
    w, layout, groups = node.input(1), node.attrs["kernel_layout"], node.attrs["groups"]
    if groups > _MOST_GROWTH or (groups == 1 and layout != "IHWO"):
        return
    blocks = np.asarray(w.data).transpose([layout.index(letter) for letter in "OHWI"])
    outputs, inputs = len(blocks) // groups, blocks.shape[3]
    full = np.full((*blocks.shape[:3], inputs * groups), w.type.zero_point, w.dtype)
    for group in range(groups):
        rows = slice(group * outputs, (group + 1) * outputs)
        full[rows, :, :, group * inputs : (group + 1) * inputs] = blocks[rows]
    quant = w.quant and replace(w.quant, axis=0 if w.quant.per_channel else None)
    operands = (node.inputs[0], with_data(w, full, quant), *node.inputs[2:])
    value = rebuilt(node, operands, groups=1, kernel_layout="OHWI").output
    yield Edit((node,), {node.output: value}, "a plain convolution with zeros between the groups", _ZEROS)
