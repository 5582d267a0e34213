"""Decodes the type, the quantization and the constant data of a file's tensors."""

import math
from typing import Any

import numpy as np

from offloadlab.base import limits
from offloadlab.base.errors import ModelError
from offloadlab.formats.tflite.schema_values import DTYPES, TYPE_NAMES, numbers
from offloadlab.ir import Array, Quant, TensorType
from offloadlab.ops.kernel_steps import dtype_range

_HIGHEST_RANK = 32
_NARROW = {"INT4": ("int8", 4), "UINT4": ("uint8", 4), "INT2": ("int8", 2)}
_TINY = np.finfo(np.float32).tiny


def has_dtype(tensor: Any) -> bool:
    """Whether NumPy has an element type for it. Strings and resources, say, become "object"."""
    return tensor.type in DTYPES or is_packed(tensor)


def is_packed(tensor: Any) -> bool:
    """Whether several of its numbers share a byte."""
    return TYPE_NAMES.get(tensor.type) in _NARROW


def is_plain(tensor: Any) -> bool:
    """Whether a Value fully describes the tensor: it is no variable, and is not sparse or packed."""
    quantization = tensor.quantization
    custom = quantization is not None and quantization.details is not None
    return tensor.type in DTYPES and not (tensor.isVariable or tensor.sparsity or custom)


def tensor_type(tensor: Any, oddities: list[str]) -> TensorType:
    """Appends harmless faults to `oddities`. Those and its errors read on from the tensor's name."""
    if tensor.type not in TYPE_NAMES:
        raise ModelError(f"has the unknown element type {tensor.type}")
    shape = tuple(numbers(tensor.shape))
    if len(shape) > _HIGHEST_RANK:
        raise ModelError(f"has {len(shape):,} axes")
    if shape and min(shape) < 0:
        if min(shape) < -1:
            raise ModelError(f"has the impossible shape {shape}")
        shape = tuple(map(abs, shape))
    dtype = DTYPES.get(tensor.type) or _NARROW.get(TYPE_NAMES[tensor.type], ("object",))[0]
    quantization = tensor.quantization
    if (
        "int" not in dtype
        or quantization is None
        or quantization.scale is None
        or not len(quantization.scale)
    ):
        return TensorType(shape, dtype)
    return TensorType(shape, dtype, _quant(quantization, shape, dtype, oddities))


def _quant(quantization: Any, shape: tuple[int, ...], dtype: str, oddities: list[str]) -> Quant | None:
    scales, zero_points = quantization.scale.tolist(), numbers(quantization.zeroPoint) or [0]
    if not (min(scales) >= 0 and math.isfinite(sum(scales))):
        found = next(scale for scale in scales if not 0 <= scale < math.inf)
        raise ModelError(f"has the absurd quantization scale {found}, where a positive number is needed")
    if not any(scales):
        return None
    if not all(scales):
        oddities.append("has channels whose scale is 0; they count as the smallest positive number")
        scales = [scale or float(_TINY) for scale in scales]
    if len(zero_points) == 1:
        zero_points *= len(scales)
    if len(zero_points) != len(scales):
        raise ModelError(f"has {len(scales)} scales but {len(zero_points)} zero points")
    lowest, highest = dtype_range("int32" if dtype == "int64" else dtype)
    if min(zero_points) < lowest or max(zero_points) > highest:
        raise ModelError(f"has the absurd zero point {max(zero_points, key=abs)}, which {dtype} cannot hold")
    if len(scales) == 1:
        return Quant((scales[0],), (zero_points[0],))
    axis = quantization.quantizedDimension
    if not 0 <= axis < len(shape) or shape[axis] != len(scales):
        if shape != (len(scales),):
            raise ModelError(f"has {len(scales)} scales, which do not fit axis {axis} of its shape {shape}")
        oddities.append("names a quantized axis that it does not have; its only axis is used")
        axis = 0
    return Quant(tuple(scales), tuple(zero_points), axis)


def check_size(type: TensorType, name: str) -> None:
    limits.TENSOR_BYTES.check(type.nbytes, f"{name}, {type.brief},")


def tensor_data(tensor: Any, type: TensorType, raw: Array) -> Array:
    if not has_dtype(tensor):
        return np.broadcast_to(np.array(raw.tobytes(), object), type.shape)
    if tensor.type in DTYPES:
        itemsize = np.dtype(type.dtype).itemsize
        flat = raw[: len(raw) - len(raw) % itemsize].view(type.dtype)
    else:
        flat = _widened(raw, *_NARROW[TYPE_NAMES[tensor.type]])
    if tensor.sparsity is not None:
        return _densified(flat, tensor.sparsity, type.shape)
    if len(flat) < type.size:
        raise ModelError(f"holds {len(raw):,} bytes, too few for {type.brief}")
    data = flat[: type.size].reshape(type.shape)
    return data if data.flags.aligned else data.copy()


def _widened(raw: Array, dtype: str, bits: int) -> Array:
    """Unpacks 4-bit or 2-bit numbers into a byte each. The first lies in the lowest bits."""
    lifts = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    return ((raw[:, None] << lifts).view(dtype) >> (8 - bits)).ravel()


def _densified(values: Array, sparsity: Any, shape: tuple[int, ...]) -> Array:
    """Expands a sparse tensor. Each axis, and each axis within a block, is stored dense or as CSR."""
    order, blocked, rank = numbers(sparsity.traversalOrder), numbers(sparsity.blockMap), len(shape)
    block = [1] * rank
    for level, axis in enumerate(order):
        if axis >= rank:
            block[blocked[axis - rank]] = sparsity.dimMetadata[level].denseSize
    offsets = np.zeros(1, np.int64)
    for axis, level in zip(order, sparsity.dimMetadata, strict=True):
        real_axis = axis if axis < rank else blocked[axis - rank]
        step = math.prod(shape[real_axis + 1 :]) * (block[axis] if axis < rank else 1)
        if level.arraySegments is None or level.format == 0:
            if len(offsets) * level.denseSize > math.prod(shape):
                raise ModelError("has a sparse index that is larger than the tensor")
            offsets = (offsets[:, None] + np.arange(level.denseSize) * step).ravel()
        else:
            children = np.array(level.arrayIndices.values, np.int64)
            ends = np.array(level.arraySegments.values, np.int64)
            offsets = offsets[np.searchsorted(ends, np.arange(len(children)), "right") - 1] + children * step
    dense = np.zeros(math.prod(shape), values.dtype)
    dense[offsets] = values[: len(offsets)]
    return dense.reshape(shape)
