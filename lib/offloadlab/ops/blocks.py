"""Operators on weights of a few bits, which have a scale and a zero point for each block along one axis.

The weights stay packed, and only those in use are dequantized: floats are 4 to 16 times as large.
"""

import math

import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.ir import Array, Node, TensorType
from offloadlab.ops.arithmetic import Arithmetic
from offloadlab.ops.registry import Kernel, Op, only_first_varies, register
from offloadlab.ops.traits import Trait

_WEIGHTS_AT_ONCE = 2**22


def _unpacked(packed: Array, bits: int) -> Array:
    """The numbers in each byte, lowest bits first, along the last axis."""
    if bits == 8:
        return packed
    parts = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(parts, -1).reshape(*packed.shape[:-1], packed.shape[-1] * len(parts))


def _real(stored: Array, scales: Array, zero_points: Array, blocks: Array, axis: int) -> Array:
    """In float32. `blocks` says which block each cell along the axis is in."""
    scales, zero_points = (x.astype(np.float32).take(blocks, axis) for x in (scales, zero_points))
    return (stored.astype(np.float32) - zero_points) * scales


def _infer_matmul(node: Node) -> TensorType:
    x, packed, scales = node.input(0), node.input(1), node.input(2)
    units, inputs, bits, block_size = (node.attrs[key] for key in ("units", "inputs", "bits", "block_size"))
    blocks = units * math.ceil(inputs / block_size)
    if x.shape[-1:] != (inputs,):
        raise ModelError(f"Weights for {inputs} inputs do not fit data of shape {x.shape}.")
    if scales.type.size != blocks or packed.type.size * 8 != blocks * block_size * bits:
        raise ModelError(
            f"Weights of shape {packed.shape} and scales of shape {scales.shape} are not {blocks} blocks "
            f"of {block_size} numbers with {bits} bits."
        )
    return TensorType((*x.shape[:-1], units), x.dtype)


def _prepare_matmul(node: Node, arithmetic: Arithmetic) -> Kernel:
    units, inputs, bits, block_size = (node.attrs[key] for key in ("units", "inputs", "bits", "block_size"))
    step = max(_WEIGHTS_AT_ONCE // inputs, 1)

    def kernel(
        x: Array,
        packed: Array,
        scales: Array,
        zero_points: Array | None,
        groups: Array | None,
        bias: Array | None,
    ) -> Array:
        packed, scales = packed.reshape(units, -1), scales.reshape(units, -1)
        if zero_points is None:
            zero_points = np.full(scales.shape, 2 ** (bits - 1), np.uint8)
        elif zero_points.dtype == np.uint8:
            zero_points = _unpacked(zero_points.reshape(units, -1), bits)
        zero_points = zero_points.reshape(units, -1)
        blocks = np.arange(inputs) // block_size if groups is None else groups[:inputs]
        wide, result = x.astype(np.float32), np.empty((*x.shape[:-1], units), np.float32)
        for start in range(0, units, step):
            rows = slice(start, start + step)
            stored = _unpacked(packed[rows], bits)[:, :inputs]
            result[..., rows] = wide @ _real(stored, scales[rows], zero_points[rows], blocks, 1).T
        return result if bias is None else result + bias

    return kernel


register(
    "blocked_dense",
    Op(
        _infer_matmul,
        _prepare_matmul,
        macs=lambda node: node.output.type.size * node.attrs["inputs"],
        batches=lambda node: only_first_varies(node) and node.output.type.rank > 1,
        traits=Trait.COMPUTE_HEAVY,
    ),
)


def _infer_gather(node: Node) -> TensorType:
    table, indices, scales, axis = node.input(0), node.input(1), node.input(2), node.attrs["axis"]
    shape = (*table.shape[:-1], table.shape[-1] * 8 // node.attrs["packed_bits"])
    blocked = list(shape)
    blocked[node.attrs["block_axis"]] = math.ceil(shape[node.attrs["block_axis"]] / node.attrs["block_size"])
    if scales.shape != tuple(blocked):
        raise ModelError(
            f"A table of shape {shape} needs scales of shape {tuple(blocked)}, not {scales.shape}."
        )
    return TensorType((*shape[:axis], *indices.shape, *shape[axis + 1 :]), scales.dtype)


def _prepare_gather(node: Node, arithmetic: Arithmetic) -> Kernel:
    axis, block_axis, block_size, bits = (
        node.attrs[key] for key in ("axis", "block_axis", "block_size", "packed_bits")
    )
    default_zero_point = 2 ** (bits - 1) if node.input(0).dtype == "uint8" else 0

    def kernel(table: Array, indices: Array, scales: Array, zero_points: Array | None) -> Array:
        size, indices = table.shape[axis], indices.ravel()
        rows = indices % size
        stored = _unpacked(table.take(rows, axis), bits)
        blocks = np.arange(stored.shape[block_axis])
        if axis == block_axis:
            rows = rows // block_size
        else:
            blocks //= block_size
        scales = scales.take(rows, axis)
        if zero_points is None:
            zero_points = np.full(scales.shape, default_zero_point)
        else:
            zero_points = _unpacked(zero_points.take(rows, axis), bits)[..., : scales.shape[-1]]
        # Unlike in a plain gather, an index that is out of range gives zeros.
        inside = ((indices >= -size) & (indices < size)).reshape(-1, *[1] * (table.ndim - 1 - axis))
        return np.where(inside, _real(stored, scales, zero_points, blocks, block_axis), 0)

    return kernel


register("blocked_gather", Op(_infer_gather, _prepare_gather))
