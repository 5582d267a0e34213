"""Max and average pooling."""

import numpy as np

from offloadlab.formats.tflite.operators import windows
from offloadlab.formats.tflite.operators.reading import NodeSpec, ReadContext
from offloadlab.formats.tflite.operators.registry import FILE_NAMES, register
from offloadlab.formats.tflite.operators.writing import OperatorSpec, Specs, cannot_write, check_attribute
from offloadlab.ir import Node
from offloadlab.ops.kernel_steps import dtype_range


def _read_pool(ctx: ReadContext) -> NodeSpec:
    size = (ctx.options.filterHeight, ctx.options.filterWidth)
    counting = {"count_include_pad": False} if ctx.name == "AVERAGE_POOL_2D" else {}
    return NodeSpec({"size": size, **windows.read_window(ctx, size, (1, 1)), "ceil_mode": False, **counting})


def _write_pool(node: Node) -> Specs:
    options, attrs, x = windows.window_options(node), node.attrs, node.input(0)
    check_attribute(node, "dilation", (1, 1))
    size, before = attrs["size"], attrs["padding"][:2]
    axes = zip(node.output.shape[1:3], attrs["strides"], size, x.shape[1:3], before, strict=True)
    after = tuple(max(0, (m - 1) * s + k - n - b) for m, s, k, n, b in axes)
    counts_padding = attrs.get("count_include_pad", False) and any(attrs["padding"])
    lowest = dtype_range(x.dtype)[0] if x.type.is_integer else float(np.finfo(x.dtype).min)
    fill = lowest if node.op == "max_pool2d" else None
    pads, x, options["padding"] = windows.padded_input(
        node, size, before + after, fill, allow_same=not counts_padding
    )
    overhangs = any(a > b for a, b in zip(after, attrs["padding"][2:], strict=True))
    if pads and node.op == "avg_pool2d" and (not counts_padding or overhangs):
        raise cannot_write(node, f"TFLite averages only with SAME or no padding, not with {before + after}")
    options["filterHeight"], options["filterWidth"] = size[:2]
    return [*pads, OperatorSpec(FILE_NAMES[node.op], [x], node.outputs, options)]


register("MAX_POOL_2D", "max_pool2d", options="Pool2D", read=_read_pool, write=_write_pool)
register("AVERAGE_POOL_2D", "avg_pool2d", options="Pool2D", read=_read_pool, write=_write_pool)
