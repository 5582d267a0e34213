"""A rearrangement of channels as weights: a neighbour's own, or those of a convolution of zeros and ones.

In integers all of these are exact. A weight that stands for zero adds nothing to a sum, the order of a sum
does not matter, and a weight of one between equal scales needs no rounding.
"""

from dataclasses import replace

import numpy as np

from offloadlab import ops
from offloadlab.ir import Array, Graph, Node, Quant, Value
from offloadlab.passes.edits import in_shape, is_plain, rebuilt
from offloadlab.passes.movement.indices import ZERO, Rearrangement, numbered

_MOST_WEIGHTS = 1 << 18
"""A convolution that only copies is not worth more flash than this."""


def has_exact_convolution(value: Value) -> bool:
    """Whether a weight of one copies it. In floats, a weight of zero would turn an infinity into NaN."""
    return bool(value.quant and not value.quant.per_channel and value.dtype in ("int8", "uint8", "int16"))


def copying(x: Value, weights: Array, strides: tuple[int, int] = (1, 1), depthwise: bool = False) -> Value:
    """A convolution of NHWC data with weights of zeros and ones, laid out as OHWI or, if depthwise, IHWO."""
    assert x.quant is not None
    w = ops.constant(weights, "uint8" if x.dtype == "uint8" else "int8", scale=1.0)
    return ops.conv2d(
        x,
        w,
        np.zeros(weights.shape[3 if depthwise else 0], int),
        strides=strides,
        groups=x.shape[3] if depthwise else 1,
        kernel_layout="IHWO" if depthwise else "OHWI",
        scale=x.quant.scale,
        zero_point=x.quant.zero_point,
    )


def selection(wanted: Rearrangement, rows: int) -> Array | None:
    """With both tensors seen as that many rows: the columns that are taken, if all rows take the same."""
    size, flat = wanted.source.type.size, wanted.indices.ravel()
    if size % rows or flat.size % rows:
        return None
    table, width = flat.reshape(rows, -1), size // rows
    chosen = table[0]
    expected = np.where(chosen == ZERO, ZERO, chosen + width * np.arange(rows)[:, None])
    return chosen if chosen.max() < width and np.array_equal(table, expected) else None


def as_convolution(wanted: Rearrangement) -> Value | None:
    """A convolution that picks each channel of the result from one place in a window, mostly of 1×1."""
    source, shape = wanted.source, wanted.indices.shape
    if not has_exact_convolution(source):
        return None
    if source.type.rank == len(shape) == 4 and (value := _from_windows(wanted)):
        return value
    pixels = np.cumprod([1, *source.shape[:-1]]).tolist()
    for rows in dict.fromkeys(reversed(pixels)):
        chosen, width = selection(wanted, rows), source.type.size // rows
        if chosen is not None and width * len(chosen) <= _MOST_WEIGHTS:
            image = source.shape[:3] if source.shape[:1] == (1,) and pixels[3:4] == [rows] else (1, 1, rows)
            weights = (chosen[:, None] == np.arange(width)).reshape(-1, 1, 1, width)
            return in_shape(copying(in_shape(source, (*image, width)), weights), shape)
    return None


def _from_windows(wanted: Rearrangement) -> Value | None:
    """As for a space-to-depth, where each pixel of the result draws on a block of the source."""
    source, indices = wanted.source, wanted.indices
    (_, height, width, depth), first = source.shape, indices[0, 0, 0]
    if indices.min() == ZERO or len(indices) != source.shape[0] or first.max() >= height * width * depth:
        return None
    rows, columns, channels = np.unravel_index(first, (height, width, depth))
    kernel = (int(rows.max()) + 1, int(columns.max()) + 1)
    # Along an axis with one result, the stride is the least that leaves no room for a second.
    down, across = height - kernel[0] + 1, width - kernel[1] + 1
    strides = (
        int(indices[0, 1, 0, 0] - first[0]) // (width * depth) if indices.shape[1] > 1 else down,
        int(indices[0, 0, 1, 0] - first[0]) // depth if indices.shape[2] > 1 else across,
    )
    if min(strides) < 1 or len(first) * kernel[0] * kernel[1] * depth > _MOST_WEIGHTS:
        return None
    corners = numbered(source)[:, : down : strides[0], : across : strides[1], :1]
    if not np.array_equal(corners + first, indices):
        return None
    weights = np.zeros((len(first), *kernel, depth), bool)
    weights[np.arange(len(first)), rows, columns, channels] = True
    return copying(source, weights, strides)


def has_stored_weights(graph: Graph, node: Node) -> bool:
    """Whether it is a layer whose weights a pass can change, and still store as they are stored now."""
    if not ops.has(node, ops.Trait.WEIGHTED) or not is_plain(node):
        return False
    x, weights, *_ = node.operands
    makers = (graph.producer.get(value) for value in node.operands[1:])
    return (
        all(value.is_constant for value in node.operands[1:])
        and not any(maker and ops.has(maker, ops.Trait.CONVERTS) for maker in makers)
        and x.type.is_float == weights.type.is_float
        and (weights.quant is None or len(set(weights.quant.zero_points)) == 1)
    )


def _weight_axes(graph: Graph, node: Node) -> tuple[int, int] | None:
    """The axes of the weights for outputs and inputs, in a layer that mixes all channels, the last axis."""
    if not has_stored_weights(graph, node):
        return None
    if node.op == "dense":
        return 0, 1
    layout = node.attrs["kernel_layout"]
    mixes_last_axis = node.attrs["groups"] == 1 and node.attrs["layout"].endswith("C")
    return (layout.index("O"), layout.index("I")) if mixes_last_axis else None


def into_reader(graph: Graph, reader: Node, value: Value, wanted: Rearrangement) -> Value | None:
    """The result of a layer that reads `value`, computed from the source instead."""
    axes = _weight_axes(graph, reader)
    if axes is None or reader.inputs[0] is not value:
        return None
    w, axis = reader.input(1), axes[1]
    rows = value.type.size // w.shape[axis]
    chosen, width = selection(wanted, rows), wanted.source.type.size // rows
    if chosen is None or w.data is None:
        return None
    read = np.flatnonzero(chosen != ZERO)
    repeats = len(set(chosen[read].tolist())) < len(read)
    if (
        repeats
        or (len(read) < width and not value.quant)
        or w.type.size // len(chosen) * width > 4 * w.type.size
    ):
        return None
    spread = np.full((*w.shape[:axis], width, *w.shape[axis + 1 :]), w.type.zero_point, w.dtype)
    np.moveaxis(spread, axis, 0)[chosen[read]] = np.moveaxis(w.data, axis, 0)[read]
    leading = value.shape[:-1] if value.shape[-1] == len(chosen) else (rows,)
    x = in_shape(wanted.source, (*leading, width))
    return rebuilt(reader, (x, with_data(w, spread), *reader.inputs[2:])).output


def into_producer(graph: Graph, wanted: Rearrangement) -> Value | None:
    """The layer that gives the source, computing only the channels that are wanted and in their order."""
    producer = graph.producer.get(wanted.source)
    axes = _weight_axes(graph, producer) if producer else None
    if producer is None or axes is None:
        return None
    chosen = selection(wanted, wanted.source.type.size // wanted.source.shape[-1])
    result = producer.output.quant
    if chosen is None or chosen.min() == ZERO or (result and result.per_channel):
        return None
    w, bias = producer.input(1), producer.optional_input(2)
    # With one scale left, a runtime would take the layer for one of another kind, which rounds otherwise.
    if len(chosen) == 1 and w.quant and w.quant.per_channel:
        return None
    inputs = (
        producer.inputs[0],
        _taken(w, chosen, axes[0]),
        bias and _taken(bias, chosen, bias.type.rank - 1),
    )
    return in_shape(rebuilt(producer, inputs[: len(producer.inputs)]).output, wanted.indices.shape)


def with_data(like: Value, data: Array, quant: Quant | None = None) -> Value:
    """A constant with the name and dtype of `like`, and by default its quantization."""
    type = replace(like.type, shape=data.shape, quant=quant or like.quant)
    return Value(type, like.name, np.ascontiguousarray(data))


def _taken(constant: Value, chosen: Array, axis: int) -> Value:
    quant = constant.quant
    if quant and quant.per_channel:
        scales, zero_points = (tuple(row[k] for k in chosen) for row in (quant.scales, quant.zero_points))
        quant = Quant(scales, zero_points, quant.axis)
    return with_data(constant, np.take(np.asarray(constant.data), chosen, axis), quant)
