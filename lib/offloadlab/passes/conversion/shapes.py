"""Operators that TFLite has only along the last axis, only for matrices, or not in every mode."""

import numpy as np

from offloadlab import ops
from offloadlab.ir import Array, Node, Value
from offloadlab.passes.conversion.windows import along_axis
from offloadlab.passes.edits import in_shape, rebuilt
from offloadlab.passes.expansion import by_operator
from offloadlab.passes.layout.axes import inverse, moved_last
from offloadlab.passes.movement.views import MOST_PIECES


def _softmax(node: Node) -> Value | None:
    x, axis = node.input(0), node.attrs["axis"]
    if axis == x.type.rank - 1:
        return None
    order = moved_last(axis, x.type.rank)
    moved = rebuilt(node, (ops.transpose(x, order),), axis=x.type.rank - 1)
    return ops.transpose(moved.output, inverse(order))


def _matmul(node: Node) -> Value | None:
    a, b = node.operands
    if min(a.type.rank, b.type.rank) > 1 or node.attrs["transpose_a"] or node.attrs["transpose_b"]:
        return None
    row = a if a.type.rank > 1 else ops.reshape(a, (1, -1))
    return rebuilt(node, (row, b if b.type.rank > 1 else ops.reshape(b, (-1, 1)))).output


def _pad(node: Node) -> Value | None:
    """A negative width is a slice, and cells that repeat the edge or wrap around are slices too."""
    x, widths, mode = node.input(0), node.attrs["widths"], node.attrs["mode"]
    if not np.any(widths):
        return x
    if np.min(widths) < 0:
        x = ops.slice(
            x, [max(0, -before) for before, _ in widths], [min(0, after) or None for _, after in widths]
        )
        return rebuilt(
            node, (x,), widths=tuple((max(0, before), max(0, after)) for before, after in widths)
        ).output
    if mode not in ("edge", "wrap"):
        return None
    for axis, pair in enumerate(widths):
        if any(pair):
            x = ops.gather(x, np.pad(np.arange(x.shape[axis], dtype=np.int32), pair, mode), axis)
    return x


def _cumulative_sum(node: Node) -> Value | None:
    x, axis = node.input(0), node.attrs["axis"]
    triangle = ops.constant(np.tri(x.shape[axis]))
    return along_axis(x, triangle, axis) if x.dtype == "float32" and x.shape[axis] <= 1024 else None


def _gather_elements(node: Node) -> Value | None:
    x, indices = node.operands
    if indices.data is None:
        return None
    places = list(np.indices(indices.shape))
    places[node.attrs["axis"]] = indices.data % x.shape[node.attrs["axis"]]
    return ops.gather(in_shape(x, (x.type.size,)), np.ravel_multi_index(places, x.shape).astype(np.int32))


def _gather(node: Node) -> Value | None:
    """TFLite Micro takes only int32 indices, and no runtime takes negative ones."""
    x, indices = node.operands
    if indices.data is None:
        return None
    sizes = x.shape[node.attrs["axis"]] if node.op == "gather" else np.array(x.shape[: indices.shape[-1]])
    places = indices.data + (indices.data < 0) * sizes
    if ((places < 0) | (places >= sizes)).any():
        return None
    is_plain = node.op == "gather" and not node.attrs["batch_dims"]
    if is_plain and (joined := _sliced(x, places, node.attrs["axis"])):
        return joined
    is_ready = indices.dtype == "int32" and np.array_equal(places, indices.data)
    return None if is_ready else rebuilt(node, (x, ops.constant(places, "int32"))).output


def _sliced(x: Value, places: Array, axis: int) -> Value | None:
    """A few slices will often do, which accelerators have and which take any order of the axes."""
    stretches = np.split(places.ravel(), np.flatnonzero(np.diff(places.ravel()) != 1) + 1)
    if len(stretches) > MOST_PIECES:
        return None
    pieces = [
        x
        if len(each) == x.shape[axis]
        else ops.slice(x, [0] * axis + [int(each[0])], [None] * axis + [int(each[-1]) + 1])
        for each in stretches
    ]
    return ops.concatenate(pieces, axis=axis) if len(pieces) > 1 else pieces[0]


def _cast(node: Node) -> Value | None:
    return node.input(0) if node.input(0).type == node.output.type else None


other_shapes = by_operator(
    {
        "softmax": _softmax,
        "log_softmax": _softmax,
        "batch_matmul": _matmul,
        "pad": _pad,
        "cumulative_sum": _cumulative_sum,
        "gather_elements": _gather_elements,
        "gather": _gather,
        "gather_nd": _gather,
        "cast": _cast,
    }
)
