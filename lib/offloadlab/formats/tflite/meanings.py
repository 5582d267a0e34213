"""What each TFLite operator means: which of its operands are our inputs, and our attributes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from offloadlab.base.errors import ModelError
from offloadlab.formats.tflite.vocabulary import ACTIVATIONS, OPERATORS, numbers
from offloadlab.ir import TensorType, Value
from offloadlab.ops import indexing, reduction, shaping, windows
from offloadlab.ops.building import axis_of


class NotCanonical(Exception):
    """The operator is valid, but has no canonical form here. It loads as an opaque node."""


@dataclass(slots=True)
class Operator:
    name: str
    operands: tuple[Value | None, ...]
    options: Any
    results: list[TensorType]
    """As the file declares them."""

    def operand(self, place: int) -> Value:
        value = self.operands[place] if place < len(self.operands) else None
        if value is None:
            raise ModelError(f"Its input {place} is missing.")
        return value

    def constant(self, place: int) -> list[Any]:
        """The flat contents of an operand that decides shapes."""
        data = self.operand(place).data
        if data is None:
            raise NotCanonical
        return list(data.ravel().tolist())

    def integers(self, place: int) -> list[int]:
        if not self.operand(place).type.is_integer:
            raise ModelError(f"Its input {place} must be integers, not {self.operand(place).dtype}.")
        return self.constant(place)

    @property
    def activation(self) -> str:
        if not 0 <= self.options.fusedActivationFunction < len(ACTIVATIONS):
            raise NotCanonical
        return str(ACTIVATIONS[self.options.fusedActivationFunction])

    def axis(self, axis: int, place: int = 0, extra: int = 0) -> int:
        return axis_of(axis, self.operand(place).type.rank + extra)


Meaning = tuple[tuple[int, ...], dict[str, Any]]
"""The places of the operands that are inputs, and the attributes."""


def _window(op: Operator, kernel: tuple[int, ...], dilation: tuple[int, int]) -> dict[str, Any]:
    strides, sizes = (op.options.strideH, op.options.strideW), windows.spatial(op.operand(0).shape, "NHWC")
    padding = windows.same_padding(sizes, kernel, strides, dilation) if op.options.padding == 0 else (0,) * 4
    return {
        "strides": strides,
        "padding": padding,
        "dilation": dilation,
        "layout": "NHWC",
        "activation": op.activation,
    }


def _convolution(op: Operator) -> Meaning:
    x, w, depthwise = op.operand(0), op.operand(1), op.name == "DEPTHWISE_CONV_2D"
    attrs = _window(
        op, windows.spatial(w.shape, "OHWC"), (op.options.dilationHFactor, op.options.dilationWFactor)
    )
    groups = x.shape[3] if depthwise else x.shape[3] // max(1, w.shape[3])
    return (0, 1, 2), {**attrs, "groups": groups, "kernel_layout": "IHWO" if depthwise else "OHWI"}


def transposed_offset(size: int, kernel: int, stride: int, same: bool) -> int:
    """How many cells TFLite cuts off the start of a transposed convolution whose result has that size."""
    return windows.same_padding([size], [kernel], [stride], [1])[0] if same else 0


def _transposed_convolution(op: Operator) -> Meaning:
    x, w, strides = op.operand(2), op.operand(1), (op.options.strideH, op.options.strideW)
    if x.shape[-1:] != w.shape[-1:]:
        raise NotCanonical
    before, rest = [], []
    for size, n, k, s in zip(op.integers(0)[1:3], x.shape[1:3], w.shape[1:3], strides, strict=True):
        before.append(transposed_offset(size, k, s, op.options.padding == 0))
        rest.append((n - 1) * s + k - before[-1] - size)
    return (2, 1, 3), {
        "strides": strides,
        "padding": (*before, *(max(0, cells) for cells in rest)),
        "dilation": (1, 1),
        "groups": 1,
        "layout": "NHWC",
        "kernel_layout": "OHWI",
        "activation": op.activation,
        "output_padding": tuple(max(0, -cells) for cells in rest),
    }


def _dense(op: Operator) -> Meaning:
    if op.options.weightsFormat or len(op.results) > 1:
        raise NotCanonical
    return (0, 1, 2), {"activation": op.activation, "keep_dims": bool(op.options.keepNumDims)}


def _pool(op: Operator) -> Meaning:
    size = (op.options.filterHeight, op.options.filterWidth)
    counting = {"count_include_pad": False} if op.name == "AVERAGE_POOL_2D" else {}
    return (0,), {"size": size, **_window(op, size, (1, 1)), "ceil_mode": False, **counting}


def _arithmetic(op: Operator) -> Meaning:
    types = [op.operand(0).type, op.operand(1).type, *op.results]
    # With int16 scales that are all powers of two, ADD and SUB only shift.
    if getattr(op.options, "potScaleInt16", False) and all(
        type.dtype == "int16" and type.quant and abs(math.remainder(math.log2(type.quant.scale), 1)) < 1e-3
        for type in types
    ):
        raise NotCanonical
    return (0, 1), {"activation": op.activation}


def _reshape(op: Operator) -> Meaning:
    given = op.operands[1] if len(op.operands) > 1 else None
    if given is not None and given.type.rank == 1 and given.dtype == "int32":
        shape = op.integers(1)
    else:
        shape = numbers(op.options.newShape)
        # Old converters wrote a scalar's shape as [0].
        shape = [] if shape == [0] else shape
    return (0,), {"shape": shaping.resolved_shape(shape, op.operand(0).type.size)}


def _squeeze(op: Operator) -> Meaning:
    shape = op.operand(0).shape
    chosen = {op.axis(axis) for axis in numbers(op.options.squeezeDims)}
    dropped = chosen or {axis for axis, size in enumerate(shape) if size == 1}
    return (0,), {"shape": tuple(size for axis, size in enumerate(shape) if axis not in dropped)}


def _expand_dims(op: Operator) -> Meaning:
    shape, axis = op.operand(0).shape, op.axis(op.integers(1)[0], extra=1)
    return (0,), {"shape": (*shape[:axis], 1, *shape[axis:])}


def _split(op: Operator) -> Meaning:
    place, axis_place = (1, 0) if op.name == "SPLIT" else (0, 2)
    axis = op.axis(op.integers(axis_place)[0], place)
    pieces = len(op.results) if op.name == "SPLIT" else op.integers(1)
    return (place,), {"axis": axis, "sizes": shaping.piece_sizes(pieces, op.operand(place).shape[axis])}


def _pad(op: Operator) -> Meaning:
    flat, type = op.integers(1), op.results[0]
    if min(flat, default=0) < 0:
        raise ModelError("Its padding is negative.")
    value = 0.0 if type.is_float else type.zero_point
    if len(op.operands) > 2 and op.operands[2] is not None:
        value = op.constant(2)[0]
    mode = ("reflect", "symmetric")[op.options.mode] if op.name == "MIRROR_PAD" else "constant"
    return (0,), {"widths": tuple(zip(flat[::2], flat[1::2], strict=True)), "value": value, "mode": mode}


def _sliced(op: Operator, key: list[Any]) -> Meaning:
    return (0,), indexing.slice_attributes(op.operand(0).shape, key)


def _slice(op: Operator) -> Meaning:
    bounds = zip(op.integers(1), op.integers(2), strict=True)
    return _sliced(op, [slice(begin, None if size == -1 else begin + size) for begin, size in bounds])


def _strided_slice(op: Operator) -> Meaning:
    key: list[Any] = []
    masks = op.options
    for place, (begin, end, stride) in enumerate(zip(*map(op.integers, (1, 2, 3)), strict=True)):
        bit = 1 << place
        start = None if masks.beginMask & bit else begin
        if masks.ellipsisMask & bit:
            key.append(Ellipsis)
        elif masks.newAxisMask & bit:
            key.append(None)
        elif masks.offset or (masks.shrinkAxisMask & bit and stride < 0):
            raise NotCanonical
        elif masks.shrinkAxisMask & bit:
            key.append(start or 0)
        else:
            key.append(slice(start, None if masks.endMask & bit else end, stride))
    return _sliced(op, key)


def _reverse(op: Operator) -> Meaning:
    axes = {op.axis(axis) for axis in op.integers(1)}
    return _sliced(
        op, [slice(None, None, -1 if axis in axes else 1) for axis in range(op.operand(0).type.rank)]
    )


def _gather(op: Operator) -> Meaning:
    shared = op.options.batchDims
    return (0, 1), {
        "axis": op.axis(op.options.axis),
        "batch_dims": op.axis(shared, 1) if shared < 0 else shared,
        **_index_range(op),
    }


def _index_range(op: Operator) -> dict[str, Any]:
    """To TFLite a negative index is an error. That makes no difference to stored indices that have none."""
    indices = op.operand(1).data
    return {} if indices is not None and (indices >= 0).all() else {"negative_indices": False}


def _extreme(op: Operator) -> Meaning:
    """TFLite's MAXIMUM and MINIMUM compare stored values, even if their scales differ."""
    quants = {op.operand(0).quant, op.operand(1).quant, op.results[0].quant}
    return (0, 1), {"ignores_scales": True} if len(quants) > 1 else {}


def _negative(op: Operator) -> Meaning:
    # On quantized data, NEG negates the stored values whatever they stand for, and wraps around.
    if op.operand(0).quant:
        raise NotCanonical
    return (0,), {}


def _resize(op: Operator) -> Meaning:
    corners, centres = op.options.alignCorners, op.options.halfPixelCenters
    if corners and centres:
        raise NotCanonical
    return (0,), {
        "size": tuple(op.integers(1)),
        "method": "bilinear" if op.name == "RESIZE_BILINEAR" else "nearest",
        "coordinates": "align_corners" if corners else "half_pixel" if centres else "asymmetric",
        "layout": "NHWC",
    }


def _every(op: Operator) -> tuple[int, ...]:
    return tuple(range(len(op.operands)))


_BY_OP: dict[str, Callable[[Operator], Meaning]] = {
    "conv2d": _convolution,
    "conv2d_transpose": _transposed_convolution,
    "dense": _dense,
    "batch_matmul": lambda op: ((0, 1), {"transpose_a": op.options.adjX, "transpose_b": op.options.adjY}),
    **dict.fromkeys(("max_pool2d", "avg_pool2d"), _pool),
    **dict.fromkeys(("add", "subtract", "multiply", "divide"), _arithmetic),
    "leaky_relu": lambda op: ((0,), {"alpha": op.options.alpha}),
    "elu": lambda op: ((0,), {"alpha": 1.0}),
    "gelu": lambda op: ((0,), {"approximate": op.options.approximate}),
    "softmax": lambda op: ((0,), {"axis": op.axis(-1), "beta": op.options.beta}),
    "log_softmax": lambda op: ((0,), {"axis": op.axis(-1)}),
    **dict.fromkeys(
        ("mean", "reduce_sum", "reduce_max", "reduce_min", "reduce_prod"),
        lambda op: ((0,), reduction.reduction_attributes(op.operand(0), op.integers(1), op.options.keepDims)),
    ),
    **dict.fromkeys(
        ("arg_max", "arg_min"), lambda op: ((0,), {"axis": op.axis(op.integers(1)[0]), "keep_dims": False})
    ),
    "transpose": lambda op: ((0,), {"axes": tuple(map(op.axis, op.integers(1)))}),
    "concatenate": lambda op: (_every(op), {"axis": op.axis(op.options.axis), "activation": op.activation}),
    "split": _split,
    "stack": lambda op: (_every(op), {"axis": op.axis(op.options.axis, extra=1)}),
    "unstack": lambda op: ((0,), {"axis": op.axis(op.options.axis)}),
    "pad": _pad,
    "depth_to_space": lambda op: ((0,), {"block": op.options.blockSize, "layout": "NHWC", "mode": "DCR"}),
    "space_to_depth": lambda op: ((0,), {"block": op.options.blockSize, "layout": "NHWC"}),
    "tile": lambda op: ((0,), {"repeats": tuple(op.integers(1))}),
    "gather": _gather,
    "gather_nd": lambda op: ((0, 1), _index_range(op)),
    **dict.fromkeys(("maximum", "minimum"), _extreme),
    "negative": _negative,
    "resize": _resize,
}
_BY_NAME: dict[str, Callable[[Operator], Meaning]] = {
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": _expand_dims,
    "BROADCAST_TO": lambda op: ((0,), {"shape": tuple(op.integers(1))}),
    "FILL": lambda op: ((1,), {"shape": tuple(op.integers(0))}),
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "REVERSE_V2": _reverse,
}


def meaning(op: Operator) -> tuple[str, tuple[int, ...], dict[str, Any]]:
    """Our op, the places of its inputs, and its attributes."""
    if op.name == "QUANTIZE" and op.operand(0).type.is_integer:
        return "requantize", (0,), {"rounding": "upward"}
    name = OPERATORS[op.name][0]
    reader = _BY_NAME.get(op.name) or _BY_OP.get(name)
    return name, *(reader(op) if reader else (_every(op), {}))
