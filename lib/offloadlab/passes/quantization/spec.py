"""Which operators have an int8 form, and what TFLite's specification asks of their scales."""

from offloadlab.ir import Node, Quant, TensorType, Value
from offloadlab.ops import Trait, has
from offloadlab.ops.registry import infer


def floats_of(values: tuple[Value, ...]) -> list[Value]:
    return [value for value in values if value.dtype == "float32"]


def has_int8_form(node: Node) -> bool:
    if not floats_of(node.operands) or node.attrs.get("activation") == "tanh":
        return False
    if has(node, Trait.WEIGHTED):
        return all(value.data is not None for value in node.operands[1:])
    return has(node, Trait.KEEPS_SCALE, Trait.FIXED_SCALE, Trait.RESCALES)


def prescribed_scale(node: Node) -> Quant | None:
    """The output quantization that the specification fixes for an operator such as softmax; else None."""
    if not has(node, Trait.FIXED_SCALE):
        return None
    data = Value(TensorType(node.input(0).shape, "int8", Quant.of(1)))
    return infer(node.op, (data,), node.attrs)[0].quant
