"""Which operators have an integer form, and what TFLite's specification asks of their scales."""

from offloadlab.base.words import listing
from offloadlab.ir import Graph, Node, Quant, TensorType, Value
from offloadlab.ops import Trait, has
from offloadlab.ops.lstm import HIDDEN
from offloadlab.ops.registry import infer
from offloadlab.ops.variables import ASSIGN, READ

# LiteRT has integer kernels for these too, of which no trait speaks.
_ALSO = {"exp", "log", "sqrt", "rsqrt", "negative", "where", "log_softmax"}
_ORDERINGS = {"less", "less_equal", "greater", "greater_equal"}
_ONLY_8_BITS = {
    *("hard_swish", "elu", "relu_n1_to_1", "relu_0_to_1", "squared_difference", "log_softmax"),
    *("depth_to_space", "space_to_depth", "arg_max", "arg_min", *_ORDERINGS),
}
ONLY_IN_RUNTIME = {"log_softmax", "divide", *_ORDERINGS}
"""The reference has no integer kernel of its own for these."""
_NOT_IN_MICRO = {"exp", "log", "sqrt", "gelu"}


def floats_of(values: tuple[Value, ...]) -> list[Value]:
    return [value for value in values if value.dtype == "float32"]


def computes_in_floats(node: Node) -> bool:
    return not has(node, Trait.CONVERTS) and bool(floats_of((*node.operands, *node.outputs)))


def runs_on(node: Node, dtype: str) -> bool:
    """Whether runtimes have the operator for quantized data of that dtype."""
    if node.attrs.get("activation") == "tanh" or (dtype == "int16" and node.op in _ONLY_8_BITS):
        return False
    return node.op in _ALSO | _ORDERINGS or has(node, Trait.KEEPS_SCALE, Trait.FIXED_SCALE, Trait.RESCALES)


def has_integer_form(node: Node, dtype: str) -> bool:
    """For a float operator."""
    if node.op in (READ, ASSIGN):
        return bool(floats_of(node.operands))
    if node.op == "lstm":
        return bool(floats_of(node.operands)) and all(x.data is not None for x in node.operands[1:HIDDEN])
    if not floats_of(node.operands) or not runs_on(node, dtype):
        return False
    return not has(node, Trait.WEIGHTED) or all(value.data is not None for value in node.operands[1:])


def keeps_scale(node: Node) -> bool:
    return node.op in (READ, ASSIGN) or has(node, Trait.KEEPS_SCALE, Trait.JOINS)


def prescribed_scale(node: Node, dtype: str = "int8") -> Quant | None:
    """The output quantization that the specification fixes for an operator such as softmax; else None."""
    if node.op == "log_softmax":
        return Quant.of(16 / 256, 127)
    if not has(node, Trait.FIXED_SCALE):
        return None
    data = Value(TensorType(node.input(0).shape, dtype, Quant.of(1)))
    return infer(node.op, (data,), node.attrs)[0].quant


def micro_notes(graph: Graph) -> list[str]:
    lacking = [
        f"{node.op} at {node}" for node in graph.nodes if node.op in _NOT_IN_MICRO and node.input(0).quant
    ]
    note = (
        f"TFLite Micro has no integer kernel for {listing(lacking, most=6)}. LiteRT has, and on a "
        "microcontroller the accelerator must take such operators."
    )
    return [note] if lacking else []
