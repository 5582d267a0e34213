"""Resizing the height and width of images, as TFLite does."""

import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.ir import Array, Node, TensorType, Value
from offloadlab.ops import kernel_steps, windows
from offloadlab.ops.arithmetic import Arithmetic, round_away
from offloadlab.ops.building import Ints, Operand, build, integers, one_of, operand, reshaped
from offloadlab.ops.docstrings import documented
from offloadlab.ops.kernel_steps import Transform
from offloadlab.ops.registry import Kernel, Op, only_first_varies, register
from offloadlab.ops.traits import Trait

COORDINATES = ("asymmetric", "half_pixel", "align_corners")


@documented
def resize(
    x: Operand, size: Ints, method: str = "nearest", *, coordinates: str = "asymmetric", layout: str = "NHWC"
) -> Value:
    """Changes the height and width of images.

    Args:
        size: The new size: one number, or (height, width).
        method: "nearest" or "bilinear".
        coordinates: Where in x pixel i of the result lies: at i × ratio ("asymmetric"), at (i + ½) × ratio -
            ½ ("half_pixel"), or so that the first and last pixels coincide ("align_corners"). "nearest"
            rounds that down for "asymmetric", and otherwise half up.

    Returns:
        The resized images, in the same layout. It has the dtype and quantization of x.

    Example:
        >>> x = ol.input("x", (1, 8, 8, 3))
        >>> ops.resize(x, (16, 12), "bilinear", coordinates="half_pixel").shape
        (1, 16, 12, 3)
    """
    attrs = {
        "size": integers(size, "size", 2),
        "method": one_of(method, ("nearest", "bilinear"), "method"),
        "coordinates": one_of(coordinates, COORDINATES, "coordinates"),
        "layout": one_of(layout, windows.LAYOUTS, "layout"),
    }
    return build("resize", (operand(x),), attrs)


def _infer(node: Node) -> TensorType:
    x, size, layout = node.input(0), node.attrs["size"], node.attrs["layout"]
    before = windows.spatial(x.shape, layout)
    if len(size) != len(before) or min(*size, *before) < 1:
        raise ModelError(f"Images of size {before} cannot be resized to {size}.")
    return reshaped(x.type, windows.laid_out(x.shape[0], size, x.shape[layout.index("C")], layout))


def _intervals(before: int, after: int, coordinates: str) -> tuple[int, int]:
    return (before - 1, after - 1) if coordinates == "align_corners" and after > 1 else (before, after)


def _places(before: int, after: int, coordinates: str) -> Array:
    """Each result's source coordinate, in float32 as in TFLite. For "half_pixel", from the image's edge."""
    old, new = _intervals(before, after, coordinates)
    cells = np.arange(after, dtype=np.float32) + np.float32(0.5 if coordinates == "half_pixel" else 0)
    return cells * (np.float32(old) / np.float32(new))


def _nearest(before: int, after: int, coordinates: str) -> Array:
    places = _places(before, after, coordinates)
    return np.minimum(round_away(places) if coordinates == "align_corners" else places, before - 1).astype(
        np.intp
    )


def _float_neighbours(before: int, after: int, coordinates: str) -> tuple[Array, Array, Array]:
    """The two cells that each result lies between, and the weight of the second."""
    places = _places(before, after, coordinates) - np.float32(0.5 if coordinates == "half_pixel" else 0)
    low, high = np.floor(places).clip(0, before - 1), np.ceil(places).clip(0, before - 1)
    return low.astype(np.intp), high.astype(np.intp), places - low


def _fixed_neighbours(before: int, after: int, coordinates: str) -> tuple[Array, Array, Array]:
    """As `_float_neighbours`, in fixed point with 10 fractional bits."""
    old, new = _intervals(before, after, coordinates)
    step = (1024 * old + new // 2) // new
    places = np.arange(after) * step + (step // 2 - 512 if coordinates == "half_pixel" else 0)
    low, high = (places >> 10).clip(0, before - 1), ((places + 1023) >> 10).clip(0, before - 1)
    return low, high, places - 1024 * low


def _bilinear_floats(rows: tuple[Array, ...], columns: tuple[Array, ...]) -> Transform:
    """Adds the four terms in TFLite's order, which decides ties when the result is cut to integers."""
    (top, bottom, down), (left, right, across) = rows, columns
    down, across = down[:, None, None], across[:, None]

    def kernel(x: Array) -> Array:
        upper, lower = x.take(top, 1) * (1 - down), x.take(bottom, 1) * down
        total = upper.take(left, 2) * (1 - across)
        for part, cells, weight in (
            (lower, left, 1 - across),
            (upper, right, across),
            (lower, right, across),
        ):
            total += part.take(cells, 2) * weight
        return total

    return kernel


def _bilinear_fixed(rows: tuple[Array, ...], columns: tuple[Array, ...]) -> Transform:
    (top, bottom, down), (left, right, across) = rows, columns
    down, across = down[:, None, None], across[:, None]

    def kernel(x: Array) -> Array:
        lines = x.take(top, 1) * (1024 - down) + x.take(bottom, 1) * down
        total = lines.take(left, 2) * (1024 - across) + lines.take(right, 2) * across
        return (total + (1 << 19) - (total < 0)) >> 20

    return kernel


def _prepare(node: Node, arithmetic: Arithmetic) -> Kernel:
    x, layout, coordinates = node.input(0), node.attrs["layout"], node.attrs["coordinates"]
    axes = [
        (*pair, coordinates)
        for pair in zip(windows.spatial(x.shape, layout), node.attrs["size"], strict=True)
    ]

    def laid_out(step: Transform) -> Transform:
        return lambda data: windows.in_layout(step(windows.channels_last(data, layout)), layout)

    if node.attrs["method"] == "nearest":
        rows, columns = (_nearest(*axis) for axis in axes)
        return laid_out(lambda data: data.take(rows, 1).take(columns, 2))
    floats = laid_out(_bilinear_floats(*(_float_neighbours(*axis) for axis in axes)))
    if x.type.is_float:
        return floats
    if x.quant and arithmetic.through_floats:
        return kernel_steps.through_floats(node, arithmetic, floats)
    if x.dtype == "uint8":
        return lambda data: floats(data) + np.float32(0.5)
    return laid_out(_bilinear_fixed(*(_fixed_neighbours(*axis) for axis in axes)))


register(
    "resize", Op(_infer, _prepare, batches=only_first_varies, traits=Trait.SELECTS | Trait.COMPUTE_HEAVY)
)
