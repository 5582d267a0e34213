"""Elementwise operators of one operand."""

import math

from offloadlab.formats.onnx.draft import Draft, Operand
from offloadlab.formats.onnx.operators.reading import ReadContext, as_float32, constant, data_of
from offloadlab.formats.onnx.operators.registry import (
    one_operator,
    register,
    register_writer,
    with_attributes,
)
from offloadlab.formats.onnx.operators.writing import clipped
from offloadlab.ir import Node, Value
from offloadlab.ops.building import one_of
from offloadlab.ops.kernel_steps import REAL_BOUNDS
from offloadlab.ops.unary import clip_bounds

register("Abs", "abs")
register("Neg", "negative")
register("Sign", "sign")
register("Not", "logical_not")
register("Ceil", "ceil")
register("Floor", "floor")
register("Round", "round")
register("Reciprocal", "reciprocal")
register("Sqrt", "sqrt")
register("Exp", "exp")
register("Log", "log")
register("Sin", "sin")
register("Cos", "cos")
register("Erf", "erf")
register("Relu", "relu")
register("Sigmoid", "sigmoid")
register("Tanh", "tanh")
register("Softplus", "softplus")
register("HardSwish", "hard_swish")
register("IsNaN", read=lambda ctx, x: ctx.emit("not_equal", x, x))
register_writer("square", write=lambda draft, node: draft.add("Mul", node.input(0), node.input(0)))
register_writer("rsqrt", write=lambda draft, node: draft.add("Reciprocal", draft.add("Sqrt", *node.inputs)))


def _read_leaky_relu(ctx: ReadContext, x: Value, *, alpha: float = 0.01) -> Value:
    return ctx.emit("leaky_relu", x, alpha=as_float32(alpha))


register("LeakyRelu", "leaky_relu", read=_read_leaky_relu, write=with_attributes("alpha"))


def _read_elu(ctx: ReadContext, x: Value, *, alpha: float = 1.0) -> Value:
    return ctx.emit("elu", x, alpha=alpha)


register("Elu", "elu", read=_read_elu, write=with_attributes("alpha"))


def _read_hard_sigmoid(ctx: ReadContext, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return ctx.emit("hard_sigmoid", x, alpha=as_float32(alpha), beta=beta)


register("HardSigmoid", "hard_sigmoid", read=_read_hard_sigmoid, write=with_attributes("alpha", "beta"))


def _read_gelu(ctx: ReadContext, x: Value, *, approximate: str = "none") -> Value:
    return ctx.emit("gelu", x, approximate=one_of(approximate, ("none", "tanh"), "approximate") == "tanh")


def _write_gelu(draft: Draft, node: Node) -> Operand:
    return one_operator(draft, node, approximate="tanh" if node.attrs["approximate"] else None)


register("Gelu", "gelu", read=_read_gelu, write=_write_gelu)
register("com.microsoft.Gelu", read=_read_gelu)


def _read_swish(ctx: ReadContext, x: Value, *, alpha: float = 1.0) -> Value:
    return ctx.emit("multiply", x, ctx.emit("sigmoid", ctx.emit("multiply", x, constant(alpha, x.dtype))))


register("Swish", read=_read_swish)


def _read_mish(ctx: ReadContext, x: Value) -> Value:
    return ctx.emit("multiply", x, ctx.emit("tanh", ctx.emit("softplus", x)))


register("Mish", read=_read_mish)


def _read_clip(
    ctx: ReadContext,
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float = -math.inf,
    max: float = math.inf,
) -> Value:
    if any(bound and bound.data is None for bound in (low, high)):
        x = ctx.plain(x)
        for op, bound in (("maximum", low), ("minimum", high)):
            x = ctx.emit(op, x, ctx.shaped(ctx.plain(bound), ())) if bound else x
        return x
    min, max = data_of(low).item() if low else min, data_of(high).item() if high else max
    if x.type.is_float and (min, max) == (0, 6):
        return ctx.emit("relu6", x)
    return ctx.emit("clip", x, min=min, max=max)


def _write_clip(draft: Draft, node: Node) -> Operand:
    bounds = clip_bounds(node) if node.op == "clip" else REAL_BOUNDS[node.op]
    return clipped(draft, node.input(0), bounds, node.output)


register(
    "Clip",
    "clip",
    "relu6",
    "relu_n1_to_1",
    "relu_0_to_1",
    read=_read_clip,
    write=_write_clip,
    sees_scales=True,
)
