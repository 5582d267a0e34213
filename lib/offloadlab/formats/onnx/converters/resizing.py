"""Resize, and its forerunner Upsample."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from offloadlab import ops
from offloadlab.base.errors import ModelError
from offloadlab.formats.onnx.conversion import Conversion, converts, known, numbers
from offloadlab.ir import Array, Value
from offloadlab.ops.building import axis_of, one_of
from offloadlab.ops.resize2d import COORDINATES
from offloadlab.ops.resize_nd import Stretch, nearest_cells


@converts("Resize", "Upsample", sees_scales=True)
def _resize(
    c: Conversion,
    x: Value,
    region: Value | None = None,
    given_scales: Value | None = None,
    sizes: Value | None = None,
    *,
    scales: Sequence[float] | None = None,
    axes: Sequence[int] | None = None,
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
    if c.opset < 11:
        given_scales, coordinates = region, "asymmetric"
        nearest_mode = "ceil" if min(numbers(given_scales or scales)) < 1 else "floor"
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
    x = c.movable(x) if mode == "nearest" and coordinates != "tf_crop_and_resize" else c.plain(x)
    result = c.emit("resample", x, **attrs)
    shared = _as_shared_resize(x, attrs)
    return c.emit("resize", x, size=result.shape[2:], layout="NCHW", **shared) if shared else result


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


def _as_shared_resize(x: Value, attrs: Mapping[str, Any]) -> dict[str, Any] | None:
    """The attributes with which `resize`, which targets have rules for, gives the same."""
    kept, stretches = attrs["stretches"][:2], attrs["stretches"][2:]
    if len(stretches) != 2 or any(s.scale != 1 for s in kept) or attrs["coordinates"] == "tf_crop_and_resize":
        return None
    if attrs["method"] == "nearest":
        for coordinates in COORDINATES:
            if all(np.array_equal(nearest_cells(s, attrs), _shared_cells(s, coordinates)) for s in stretches):
                return {"method": "nearest", "coordinates": coordinates}
        return None
    coordinates = attrs["coordinates"].removeprefix("pytorch_")
    is_plain = attrs["method"] == "linear" and not attrs["antialias"] and x.type.is_float
    is_exact = all(s.after > 1 and math.isclose(s.scale, s.after / s.before, rel_tol=1e-7) for s in stretches)
    fits = is_plain and is_exact and coordinates in COORDINATES
    return {"method": "bilinear", "coordinates": coordinates} if fits else None


def _shared_cells(stretch: Stretch, coordinates: str) -> Array:
    cells = np.arange(stretch.before).reshape(1, -1, 1, 1)
    return known(ops.resize(cells, (stretch.after, 1), coordinates=coordinates)).ravel()
