"""Resize, and its forerunner Upsample."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from offloadlab import ops
from offloadlab.base.errors import ModelError
from offloadlab.formats.onnx.draft import Draft, Operand, int64s
from offloadlab.formats.onnx.operators.reading import Ints, ReadContext, data_of, numbers
from offloadlab.formats.onnx.operators.registry import register
from offloadlab.formats.onnx.operators.writing import channels_first
from offloadlab.ir import Array, Node, Value
from offloadlab.ops.building import axis_of, one_of
from offloadlab.ops.resize2d import COORDINATES
from offloadlab.ops.resize_nd import CEIL_IF_SHRINKING, Stretch, nearest_cells


def _read_resize(
    ctx: ReadContext,
    x: Value,
    region: Value | None = None,
    given_scales: Value | None = None,
    sizes: Value | None = None,
    *,
    scales: Sequence[float] | None = None,
    axes: Ints = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    keep_aspect_ratio_policy: str = "stretch",
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Value:
    coordinates = coordinate_transformation_mode
    if ctx.opset < 11:
        given_scales, coordinates, nearest_mode = region, "asymmetric", CEIL_IF_SHRINKING
    along = [axis_of(axis, x.type.rank) for axis in axes or range(x.type.rank)]
    before = [x.shape[axis] for axis in along]
    after, ratios = _sizes_and_ratios(
        before, numbers(given_scales or scales), numbers(sizes), keep_aspect_ratio_policy
    )
    crop = numbers(region) if coordinates == "tf_crop_and_resize" else (0,) * len(along) + (1,) * len(along)
    stretches = [Stretch(size, size, 1) for size in x.shape]
    for axis, *parts in zip(
        along, before, after, ratios, crop[: len(along)], crop[len(along) :], strict=True
    ):
        stretches[axis] = Stretch(*parts)
    attrs: dict[str, Any] = {
        "stretches": tuple(stretches),
        "method": "linear" if mode == "bilinear" else mode,
        "coordinates": coordinates,
        "rounding": nearest_mode,
        "antialias": bool(antialias),
        "cubic_coefficient": cubic_coeff_a,
        "exclude_outside": bool(exclude_outside),
        "fill": extrapolation_value,
    }
    x = ctx.per_tensor(x) if mode == "nearest" and coordinates != "tf_crop_and_resize" else ctx.plain(x)
    result = ctx.emit("resample", x, **attrs)
    simpler = _as_resize2d(x, attrs)
    return ctx.emit("resize", x, size=result.shape[2:], layout="NCHW", **simpler) if simpler else result


def _sizes_and_ratios(
    before: Sequence[int], scales: Sequence[float], sizes: Sequence[int], policy: str
) -> tuple[Sequence[int], Sequence[float]]:
    if bool(scales) == bool(sizes):
        raise ModelError("It needs either scales or sizes.")
    if scales:
        return [
            int(np.float32(n) * np.float32(scale)) for n, scale in zip(before, scales, strict=True)
        ], scales
    ratios = [size / n for size, n in zip(sizes, before, strict=True)]
    if one_of(policy, ("stretch", "not_larger", "not_smaller"), "keep_aspect_ratio_policy") == "stretch":
        return sizes, ratios
    ratio = min(ratios) if policy == "not_larger" else max(ratios)
    return [math.floor(n * ratio + 0.5) for n in before], [ratio] * len(before)


def _as_resize2d(x: Value, attrs: Mapping[str, Any]) -> dict[str, Any] | None:
    """The attributes with which the simpler `resize` gives the same result, if any. Targets know only it."""
    kept, stretches = attrs["stretches"][:2], attrs["stretches"][2:]
    if len(stretches) != 2 or any(s.scale != 1 for s in kept) or attrs["coordinates"] == "tf_crop_and_resize":
        return None
    if attrs["method"] == "nearest":
        for coordinates in COORDINATES:
            if all(
                np.array_equal(nearest_cells(s, attrs), _resize2d_cells(s, coordinates)) for s in stretches
            ):
                return {"method": "nearest", "coordinates": coordinates}
        return None
    coordinates = attrs["coordinates"].removeprefix("pytorch_")
    is_plain = attrs["method"] == "linear" and not attrs["antialias"] and x.type.is_float
    is_exact = all(s.after > 1 and math.isclose(s.scale, s.after / s.before, rel_tol=1e-7) for s in stretches)
    fits = is_plain and is_exact and coordinates in COORDINATES
    return {"method": "bilinear", "coordinates": coordinates} if fits else None


def _resize2d_cells(stretch: Stretch, coordinates: str) -> Array:
    cells = np.arange(stretch.before).reshape(1, -1, 1, 1)
    return data_of(ops.resize(cells, (stretch.after, 1), coordinates=coordinates)).ravel()


def _write_resize(draft: Draft, node: Node, x: Operand) -> Operand:
    shape, coordinates = node.output.shape, node.attrs["coordinates"]
    sizes = int64s((shape[0], shape[node.attrs["layout"].index("C")], *node.attrs["size"]))
    rounding = "floor" if coordinates == "asymmetric" else "round_prefer_ceil"
    method = {"nearest_mode": rounding} if node.attrs["method"] == "nearest" else {"mode": "linear"}
    return draft.add("Resize", x, None, None, sizes, coordinate_transformation_mode=coordinates, **method)


register("Resize", "resize", read=_read_resize, write=channels_first(_write_resize), keeps_scale=True)
register("Upsample", read=_read_resize, sees_scales=True)
