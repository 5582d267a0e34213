"""Elementwise operators of one operand."""

from offloadlab.formats.tflite.operators import scales
from offloadlab.formats.tflite.operators.reading import NodeSpec, ReadContext
from offloadlab.formats.tflite.operators.registry import FILE_NAMES, one_operator, register, register_writer
from offloadlab.formats.tflite.operators.writing import OperatorSpec, Specs, check_attribute, scalar
from offloadlab.formats.tflite.schema_values import ACTIVATIONS
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import Node, Value
from offloadlab.ops.kernel_steps import REAL_BOUNDS, stored_bounds
from offloadlab.ops.unary import clip_bounds

register("RELU", "relu", check_scales=scales.of_rescaling)
register("RELU6", "relu6", check_scales=scales.of_rescaling)
register("RELU_N1_TO_1", "relu_n1_to_1")
register("RELU_0_TO_1", "relu_0_to_1")
register("LOGISTIC", "sigmoid", check_scales=scales.present)
register("TANH", "tanh", check_scales=scales.present)
register("HARD_SWISH", "hard_swish", options="HardSwish", check_scales=scales.of_rescaling)
register("ABS", "abs", options="Abs")
register("EXP", "exp", options="Exp")
register("LOG", "log")
register("SQRT", "sqrt")
register("RSQRT", "rsqrt")
register("SQUARE", "square", options="Square")
register("SIN", "sin")
register("COS", "cos", options="Cos")
register("FLOOR", "floor")
register("CEIL", "ceil")
register("ROUND", "round")
register("SIGN", "sign", options="Sign")
register("LOGICAL_NOT", "logical_not", options="LogicalNot")
register(
    "LEAKY_RELU",
    "leaky_relu",
    options="LeakyRelu",
    read=lambda ctx: NodeSpec({"alpha": ctx.options.alpha}),
    write=lambda node: one_operator(node, alpha=node.attrs["alpha"]),
    check_scales=scales.of_rescaling,
)
register(
    "GELU",
    "gelu",
    options="Gelu",
    read=lambda ctx: NodeSpec({"approximate": ctx.options.approximate}),
    write=lambda node: one_operator(node, approximate=node.attrs["approximate"]),
)


def _write_elu(node: Node) -> Specs:
    check_attribute(node, "alpha", 1.0)
    return one_operator(node)


register("ELU", "elu", read=lambda ctx: NodeSpec({"alpha": 1.0}), write=_write_elu)


def _read_negative(ctx: ReadContext) -> NodeSpec:
    """On quantized data NEG is no negation: it negates the stored values, and wraps around."""
    opaque_unless(not ctx.operand(0).quant)
    return NodeSpec({})


def _write_negative(node: Node) -> Specs:
    x = node.input(0)
    if x.quant is None:
        return one_operator(node)
    return [OperatorSpec("SUB", [scalar(x.type.zero_point, x), x], node.outputs, {"potScaleInt16": False})]


register("NEG", "negative", options="Neg", read=_read_negative, write=_write_negative)


def _write_clip(node: Node) -> Specs:
    """As the ReLU that has these bounds, or else as a MAXIMUM and a MINIMUM."""
    x, y, bounds = node.input(0), node.output, clip_bounds(node)
    for activation in ACTIVATIONS[1:] if y.quant or y.type.is_float else ():
        if bounds == (stored_bounds(activation, y.type) if y.quant else REAL_BOUNDS[activation]):
            return [OperatorSpec(FILE_NAMES[activation], [x], [y])]
    raised = Value(x.type)
    return [
        OperatorSpec("MAXIMUM", [x, scalar(bounds[0], x)], [raised]),
        OperatorSpec("MINIMUM", [raised, scalar(bounds[1], x)], [y]),
    ]


register_writer("clip", write=_write_clip)
