"""Folds a pad into the windows that read it."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from offloadlab.ir import Graph, Node, Value
from offloadlab.ops import windows
from offloadlab.ops.kernel_steps import dtype_range
from offloadlab.ops.windows import Window
from offloadlab.passes.edits import Edit, is_plain, rebuilt
from offloadlab.passes.movement.weights import has_stored_weights, with_data

_PROOF = "each window covers the same values as before, and the same padding"
CONVOLUTIONS = ("conv1d", "conv2d", "conv3d")


def window_of(node: Node) -> Window:
    """For a convolution or a pool."""
    if "size" in node.attrs:
        return Window.of(node, node.attrs["size"])
    layout = node.attrs["kernel_layout"]
    return Window.of(
        node, [node.input(1).shape[layout.index(letter)] for letter in "DHW" if letter in layout]
    )


def lowest(value: Value) -> float:
    """The padding that never wins in a max pool."""
    return dtype_range(value.dtype)[0] if value.type.is_integer else float(np.finfo(value.dtype).min)


def needed_after(window: Window, positions: Sequence[int]) -> tuple[int, ...]:
    """The padding at the end of each axis that the last window really reaches."""
    axes = zip(positions, window.strides, window.spans, window.sizes, window.before, strict=True)
    return tuple(
        max(0, (count - 1) * stride + span - size - before) for count, stride, span, size, before in axes
    )


def folded_pads(graph: Graph) -> Iterator[Edit]:
    return (edit for node in graph.nodes if (edit := folded_pad(graph, node)))


def folded_pad(graph: Graph, pad: Node, widen: bool = False) -> Edit | None:
    """None unless every reader can pad by itself.

    With `widen`, a convolution's kernel gains zeros until its padding is SAME, which every format can state.
    """
    if pad.op != "pad" or pad.attrs["mode"] != "constant" or not is_plain(pad) or pad.output in graph.outputs:
        return None
    readers = graph.consumers.get(pad.output, ())
    if not readers or np.min(pad.attrs["widths"], initial=0) < 0 or pad.input(0).quant != pad.output.quant:
        return None
    folded = [new for reader in readers if (new := _padding_itself(reader, pad))]
    if widen:
        folded = [new for node in folded if (new := _widened_to_same(graph, node))]
    if len(folded) < len(readers):
        return None
    replacements = {old.output: new.output for old, new in zip(readers, folded, strict=True)}
    form = "a kernel with a border of zeros" if widen else "the window's own padding"
    return Edit((pad, *readers), replacements, form, _PROOF)


def _padding_itself(node: Node, pad: Node) -> Node | None:
    is_max, is_average = node.op.startswith("max_pool"), node.op.startswith("avg_pool")
    if not (is_max or is_average or node.op in CONVOLUTIONS) or not is_plain(node):
        return None
    x, fill, layout = pad.input(0), pad.attrs["value"], node.attrs["layout"]
    widths = dict(zip(layout, pad.attrs["widths"], strict=True))
    if pad.output in node.inputs[1:] or any(widths.pop("N")) or any(widths.pop("C")):
        return None
    if node.attrs.get("ceil_mode") or (fill > lowest(x) if is_max else fill != x.type.zero_point):
        return None
    window = window_of(node)
    if is_average and any(node.attrs["padding"]) and not node.attrs["count_include_pad"]:
        return None
    before = tuple(own + added for own, (added, _) in zip(window.before, widths.values(), strict=True))
    sizes = windows.spatial(x.shape, layout)
    inside = Window(sizes, window.kernel, window.strides, window.dilation, before, window.after)
    after = needed_after(inside, windows.spatial(node.output.shape, layout))
    # A pool has no value for a window that lies wholly in its padding.
    beyond = any(width >= span for width, span in zip((*before, *after), window.spans * 2, strict=True))
    if is_max and (beyond or max(window.dilation) > 1):
        return None
    counted = {"count_include_pad": True} if is_average else {}
    folded = rebuilt(node, (x, *node.inputs[1:]), padding=(*before, *after), **counted)
    return folded if folded.output.shape == node.output.shape else None


def _widened_to_same(graph: Graph, node: Node) -> Node | None:
    if node.op not in CONVOLUTIONS or not node.input(0).quant or not has_stored_weights(graph, node):
        return None
    window, w = window_of(node), node.input(1)
    borders = [border for axis in range(len(window.sizes)) if (border := _border(window, axis))]
    if len(borders) < len(window.sizes) or not np.any(borders):
        return None
    layout = node.attrs["kernel_layout"]
    by_letter = dict(zip((letter for letter in "DHW" if letter in layout), borders, strict=True))
    widths = [by_letter.get(letter, (0, 0)) for letter in layout]
    kernel = [size + sum(border) for size, border in zip(window.kernel, borders, strict=True)]
    wider = with_data(w, np.pad(np.asarray(w.data), widths, constant_values=w.type.zero_point))
    padding = windows.same_padding(window.sizes, kernel, window.strides, window.dilation)
    widened = rebuilt(node, (node.inputs[0], wider, *node.inputs[2:]), padding=padding)
    return widened if widened.output.shape == node.output.shape else None


def _border(window: Window, axis: int) -> tuple[int, int] | None:
    """The fewest zeros before and after the kernel with which SAME puts its taps where they are now."""
    size, stride, dilation = window.sizes[axis], window.strides[axis], window.dilation[axis]
    for before, after in sorted(product(range(3), repeat=2), key=sum):
        same = windows.same_padding([size], [window.kernel[axis] + before + after], [stride], [dilation])
        if same[0] == window.before[axis] + before * dilation:
            return before, after
    return None
