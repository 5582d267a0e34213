"""Max and average pooling, with one to three spatial axes."""

from collections.abc import Sequence
from typing import Any

from offloadlab.formats.onnx.draft import Draft, Operand
from offloadlab.formats.onnx.operators import windows
from offloadlab.formats.onnx.operators.reading import ReadContext
from offloadlab.formats.onnx.operators.registry import FILE_NAMES, register
from offloadlab.formats.onnx.operators.writing import channels_first
from offloadlab.ir import Node, TensorType, Value


def pool(
    ctx: ReadContext,
    kind: str,
    x: Value,
    stored: TensorType | None = None,
    /,
    *,
    kernel_shape: Sequence[int],
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: int = 0,
    **window: Any,
) -> Value:
    """`kind` is "max" or "avg". `storage_order` concerns only MaxPool's indices, which leave it opaque."""
    attrs = {
        "size": tuple(kernel_shape),
        **windows.read_window(x, kernel_shape, **window),
        "ceil_mode": bool(ceil_mode),
    }
    if kind == "avg":
        attrs["count_include_pad"] = bool(count_include_pad)
    return ctx.emit(f"{kind}_pool{x.type.rank - 2}d", x, stored=stored, **attrs)


def _read_pool(ctx: ReadContext, x: Value, **given: Any) -> Value:
    if ctx.name.startswith("Global"):
        given["kernel_shape"] = x.shape[2:]
    return pool(ctx, "max" if "Max" in ctx.name else "avg", ctx.per_tensor(x), **given)


def _write_pool(draft: Draft, node: Node, x: Operand) -> Operand:
    attrs, op = node.attrs, FILE_NAMES[node.op]
    size = attrs["size"][: node.output.type.rank - 2]
    counted = 1 if attrs.get("count_include_pad") else None
    ceil_mode = int(attrs["ceil_mode"])
    return draft.add(
        op,
        x,
        kernel_shape=size,
        ceil_mode=ceil_mode,
        count_include_pad=counted,
        **windows.window_attributes(node),
    )


register(
    "MaxPool",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    read=_read_pool,
    write=channels_first(_write_pool),
    keeps_scale=True,
)
register(
    "AveragePool",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    read=_read_pool,
    write=channels_first(_write_pool),
    sees_scales=True,
)
register("GlobalMaxPool", read=_read_pool, sees_scales=True)
register("GlobalAveragePool", read=_read_pool, sees_scales=True)
