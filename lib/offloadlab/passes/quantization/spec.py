"""Which operators have an int8 form, and what TFLite's specification asks of their scales."""

from offloadlab.ir import Node, Quant, Value
from offloadlab.units.fusion import LINEAR_OPS

KEEPING = frozenset(
    {"reshape", "transpose", "slice", "split", "stack", "unstack", "concatenate", "pad", "tile", "gather"}
    | {"gather_nd", "broadcast_to", "depth_to_space", "space_to_depth", "resize", "max_pool2d", "avg_pool2d"}
    | {"maximum", "minimum", "reduce_max", "reduce_min", "clip"}
)
"""Their operands and results share one scale."""

FIXED = {
    "softmax": Quant.of(1 / 256, -128),
    "sigmoid": Quant.of(1 / 256, -128),
    "tanh": Quant.of(1 / 128, 0),
}
"""Their results have a prescribed scale."""


_FREE = frozenset(
    {"add", "subtract", "multiply", "squared_difference", "prelu", "batch_matmul", "mean", "reduce_sum"}
    | {"relu", "relu6", "relu_n1_to_1", "relu_0_to_1", "leaky_relu", "hard_swish", "gelu", "elu", "abs"}
    | {"arg_max", "arg_min"}
)


def floats_of(values: tuple[Value, ...]) -> list[Value]:
    return [value for value in values if value.dtype == "float32"]


def has_int8_form(node: Node) -> bool:
    if not floats_of(node.operands) or node.attrs.get("activation") == "tanh":
        return False
    if node.op in LINEAR_OPS:
        return all(value.data is not None for value in node.operands[1:])
    return node.op in KEEPING or node.op in FIXED or node.op in _FREE
