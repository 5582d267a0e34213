"""`resample`: every mode of ONNX's Resize, on any axes. The modes that TFLite shares are in `resize2d`."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from offloadlab.base import limits
from offloadlab.base.errors import ModelError
from offloadlab.ir import Array, Node, TensorType
from offloadlab.ops import kernel_steps
from offloadlab.ops.arithmetic import Arithmetic
from offloadlab.ops.building import one_of, reshaped
from offloadlab.ops.registry import Kernel, Op, no_kernel, register

CEIL_IF_SHRINKING = "ceil_if_shrinking"
"""How ONNX Runtime rounds before opset 11: up along the axes that shrink, and down along the others."""
_ROUNDINGS: dict[str, kernel_steps.Transform] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}


class Stretch(NamedTuple):
    """How one axis is resized: its size before and after."""

    before: int
    after: int
    scale: float
    """The ratio that was asked for, which need not be after ÷ before."""
    start: float = 0.0
    end: float = 1.0
    """With `start`, the share of the axis that is kept when cropping."""


def _places(stretch: Stretch, coordinates: str) -> Array:
    """Where in the input each cell of the result lies. In float32, which decides ties in ONNX Runtime."""
    before, after, scale, start, end = map(np.float32, stretch)
    cells, half = np.arange(stretch.after, dtype=np.float32), np.float32(0.5)
    centred = (cells + half) / scale - half
    match coordinates:
        case "asymmetric":
            return cells / scale
        case "half_pixel":
            return centred
        case "tf_half_pixel_for_nn":
            return (cells + half) / scale
        case "pytorch_half_pixel":
            return centred if after > 1 else cells
        case "half_pixel_symmetric":
            return centred + before / 2 * (1 - after / (scale * before))
        case "align_corners":
            return cells * (before - 1) / (after - 1) if after > 1 else cells
        case "tf_crop_and_resize" if after > 1:
            return start * (before - 1) + cells * (end - start) * (before - 1) / (after - 1)
        case "tf_crop_and_resize":
            return cells + half * (start + end) * (before - 1)
    raise ModelError(f"There is no way of placing cells called {coordinates!r}.")


def nearest_cells(stretch: Stretch, attrs: Mapping[str, Any]) -> Array:
    mode = attrs["rounding"]
    if mode == CEIL_IF_SHRINKING:
        mode = "ceil" if stretch.scale < 1 else "floor"
    rounding = _ROUNDINGS[one_of(mode, list(_ROUNDINGS), "nearest_mode")]
    return rounding(_places(stretch, attrs["coordinates"])).clip(0, stretch.before - 1).astype(np.intp)


def _cubic(distance: Array, a: float) -> Array:
    """The weights of cubic interpolation, by Keys' formula."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _taps(stretch: Stretch, attrs: Mapping[str, Any]) -> tuple[Array, Array]:
    """The cells that each result mixes and their weights, both as (taps, results)."""
    places = _places(stretch, attrs["coordinates"]).astype(np.float64)
    is_cubic = attrs["method"] == "cubic"
    narrowing = min(stretch.scale, 1) if attrs["antialias"] else 1
    reach = math.ceil((2 if is_cubic else 1) / narrowing)
    limits.TENSOR_BYTES.check(16 * reach * stretch.after, "The filter of a resize")
    cells = np.floor(places) + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.abs(cells - places) * narrowing
    weights = _cubic(distance, attrs["cubic_coefficient"]) if is_cubic else np.maximum(1 - distance, 0)
    if attrs["exclude_outside"]:
        weights *= (cells >= 0) & (cells < stretch.before)
    total = weights.sum(0)
    return cells.clip(0, stretch.before - 1).astype(np.intp), weights / np.where(total, total, 1)


def _along(axis: int, rank: int, stretch: Stretch, attrs: Mapping[str, Any]) -> kernel_steps.Transform:
    if attrs["method"] == "nearest":
        chosen = nearest_cells(stretch, attrs)
        return lambda x: x.take(chosen, axis)
    cells, weights = _taps(stretch, attrs)
    weights = weights.reshape(len(cells), -1, *[1] * (rank - 1 - axis))

    def mix(x: Array) -> Array:
        shares = weights.astype(np.promote_types(x.dtype, np.float32))
        return np.asarray(sum(x.take(tap, axis) * share for tap, share in zip(cells, shares, strict=True)))

    return mix


def _infer(node: Node) -> TensorType:
    x, stretches = node.input(0), node.attrs["stretches"]
    one_of(node.attrs["method"], ("nearest", "linear", "cubic"), "mode")
    if any(min(stretch[:3]) <= 0 for stretch in stretches):
        raise ModelError(f"Shape {x.shape} cannot be resized to {tuple(s.after for s in stretches)}.")
    return reshaped(x.type, [stretch.after for stretch in stretches])


def _prepare(node: Node, arithmetic: Arithmetic) -> Kernel:
    x, attrs, rank = node.input(0), node.attrs, node.output.type.rank
    changed = {
        axis: stretch
        for axis, stretch in enumerate(attrs["stretches"])
        if stretch != Stretch(stretch.before, stretch.before, 1)
    }
    steps = [_along(axis, rank, stretch, attrs) for axis, stretch in changed.items()]
    outside = np.zeros((), bool)
    if attrs["coordinates"] == "tf_crop_and_resize":
        for axis, stretch in changed.items():
            places = _places(stretch, attrs["coordinates"]).reshape(-1, *[1] * (rank - 1 - axis))
            outside = outside | (places < 0) | (places > stretch.before - 1)

    def kernel(data: Array) -> Array:
        for step in steps:
            data = step(data)
        return np.where(outside, attrs["fill"], data) if outside.any() else data

    if x.quant and node.output.quant:
        return kernel_steps.through_floats(node, arithmetic, kernel)
    if not x.type.is_float and attrs["method"] != "nearest":
        raise no_kernel(node, f"{x.dtype} data")
    return kernel


register("resample", Op(_infer, _prepare))
