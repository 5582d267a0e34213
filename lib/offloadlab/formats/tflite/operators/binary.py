"""Elementwise operators of two or three operands."""

import math

from offloadlab.formats.tflite.operators import scales, writing
from offloadlab.formats.tflite.operators.reading import NodeSpec, ReadContext
from offloadlab.formats.tflite.operators.registry import one_operator, register
from offloadlab.formats.tflite.operators.writing import Specs, fused_activation
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import Node

register("FLOOR_DIV", "floor_divide", options="FloorDiv")
register("FLOOR_MOD", "floor_mod", options="FloorMod")
register("POW", "power", options="Pow")
register("SQUARED_DIFFERENCE", "squared_difference", options="SquaredDifference")
register("PRELU", "prelu", check_scales=scales.of_rescaling)
register("EQUAL", "equal", options="Equal")
register("NOT_EQUAL", "not_equal", options="NotEqual")
register("LESS", "less", options="Less")
register("LESS_EQUAL", "less_equal", options="LessEqual")
register("GREATER", "greater", options="Greater")
register("GREATER_EQUAL", "greater_equal", options="GreaterEqual")
register("LOGICAL_AND", "logical_and", options="LogicalAnd")
register("LOGICAL_OR", "logical_or", options="LogicalOr")
register("SELECT_V2", "where", options="SelectV2")


def _read_select(ctx: ReadContext) -> NodeSpec:
    """A condition of one axis chooses along the first here, where broadcasting would make it the last."""
    opaque_unless(ctx.operand(0).shape in ((), ctx.operand(1).shape))
    return NodeSpec({}, (0, 1, 2))


register("SELECT", "where", options="Select", read=_read_select, write=None)


def _read_fused(ctx: ReadContext) -> NodeSpec:
    return NodeSpec({"activation": ctx.activation}, (0, 1))


def _write_fused(node: Node) -> Specs:
    return one_operator(node, **fused_activation(node))


register(
    "MUL",
    "multiply",
    options="Mul",
    read=_read_fused,
    write=_write_fused,
    check_scales=scales.of_multiplication,
    chooses_dtype=True,
)
register("DIV", "divide", options="Div", read=_read_fused, write=_write_fused)


def _read_sum(ctx: ReadContext) -> NodeSpec:
    # With int16 scales that are all powers of two, ADD and SUB only shift.
    only_shifts = ctx.options.potScaleInt16 and all(
        type.dtype == "int16" and type.quant and abs(math.remainder(math.log2(type.quant.scale), 1)) < 1e-3
        for type in (ctx.operand(0).type, ctx.operand(1).type, *ctx.results)
    )
    opaque_unless(not only_shifts)
    return _read_fused(ctx)


def _write_sum(node: Node) -> Specs:
    return one_operator(node, **fused_activation(node), potScaleInt16=False)


register("ADD", "add", options="Add", read=_read_sum, write=_write_sum, check_scales=scales.of_sum)
register("SUB", "subtract", options="Sub", read=_read_sum, write=_write_sum, check_scales=scales.of_sum)


def _read_extreme(ctx: ReadContext) -> NodeSpec:
    """MAXIMUM and MINIMUM compare stored values, even if their scales differ."""
    quants = {ctx.operand(0).quant, ctx.operand(1).quant, ctx.results[0].quant}
    return NodeSpec({"ignores_scales": True} if len(quants) > 1 else {}, (0, 1))


def _write_extreme(node: Node) -> Specs:
    (spec,) = one_operator(node)
    return [spec] if node.attrs.get("ignores_scales") else writing.on_result_scale(spec)


register("MAXIMUM", "maximum", options="MaximumMinimum", read=_read_extreme, write=_write_extreme)
register("MINIMUM", "minimum", options="MaximumMinimum", read=_read_extreme, write=_write_extreme)
