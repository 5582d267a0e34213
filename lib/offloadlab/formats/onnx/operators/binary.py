"""Elementwise operators of two or more operands."""

import functools

from offloadlab.formats.onnx.draft import Draft, Operand, int64s
from offloadlab.formats.onnx.operators.reading import ReadContext, constant
from offloadlab.formats.onnx.operators.registry import register, register_writer
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import Node, Value

register("Add", "add")
register("Sub", "subtract")
register("Mul", "multiply")
register("Div", "divide")
register("Pow", "power")
register("Equal", "equal")
register("Less", "less")
register("LessOrEqual", "less_equal")
register("Greater", "greater")
register("GreaterOrEqual", "greater_equal")
register("And", "logical_and")
register("Or", "logical_or")
register("Xor", "not_equal", write=None)
register("Where", "where")
register_writer("not_equal", write=lambda draft, node: draft.add("Not", draft.add("Equal", *node.inputs)))


def _read_variadic(ctx: ReadContext, *inputs: Value) -> Value:
    total = functools.reduce(functools.partial(ctx.emit, ctx.op), inputs)
    return ctx.emit("divide", total, constant(len(inputs), total.dtype)) if ctx.name == "Mean" else total


register("Max", "maximum", read=_read_variadic)
register("Min", "minimum", read=_read_variadic)
register("Sum", "add", read=_read_variadic, write=None)
register("Mean", "add", read=_read_variadic, write=None)


def _write_prelu(draft: Draft, node: Node) -> Operand:
    x, slope = node.operands
    widened = x if x.shape == node.output.shape else draft.add("Expand", x, int64s(node.output.shape))
    return draft.add("PRelu", widened, slope)


register("PRelu", "prelu", write=_write_prelu)


def _read_mod(ctx: ReadContext, a: Value, b: Value, *, fmod: int = 0) -> Value:
    opaque_unless(not fmod)
    return ctx.emit("floor_mod", a, b)


def _write_floor_divide(draft: Draft, node: Node) -> str:
    a, b = node.operands
    if a.type.is_float:
        return draft.add("Floor", draft.add("Div", a, b))
    return draft.add("Div", draft.add("Sub", a, draft.add("Mod", a, b)), b)


def _write_mod(draft: Draft, node: Node) -> str:
    a, b = node.operands
    if a.type.is_float:
        return draft.add("Sub", a, draft.add("Mul", _write_floor_divide(draft, node), b))
    return draft.add("Mod", a, b)


register("Mod", "floor_mod", read=_read_mod, write=_write_mod)
register_writer("floor_divide", write=_write_floor_divide)


def _write_squared_difference(draft: Draft, node: Node) -> Operand:
    difference = draft.add("Sub", *node.inputs)
    return draft.add("Mul", difference, difference)


register_writer("squared_difference", write=_write_squared_difference)
