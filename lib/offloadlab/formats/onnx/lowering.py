"""Turns a node into ONNX operators, for nodes that cannot be copied from an ONNX file."""

from offloadlab.formats.onnx.draft import Draft, Operand
from offloadlab.formats.onnx.operators.registry import WRITERS
from offloadlab.formats.onnx.operators.writing import cannot_write, clipped
from offloadlab.ir import Node, Value
from offloadlab.ops import Trait, has
from offloadlab.ops.kernel_steps import REAL_BOUNDS


def lower(draft: Draft, node: Node) -> list[str]:
    """Calls the operator's `write` function, adds the fused activation, and gives the results' names."""
    if is_quantized(node):
        raise cannot_write(node, "it is quantized, and only float operators are converted")
    if node.op not in WRITERS:
        raise cannot_write(node, "it has no counterpart there")
    result = WRITERS[node.op](draft, node)
    if isinstance(result, list):
        return result
    return [draft.name(_activated(draft, result, node.attrs.get("activation", "none"), node.output))]


def can_lower(node: Node) -> bool:
    return node.op in WRITERS and not is_quantized(node)


def is_quantized(node: Node) -> bool:
    """Whether the node computes on quantized data, and so rounds in a way of its own."""
    if has(node, Trait.MOVES, Trait.CONVERTS) and node.op != "requantize":
        return False
    return any(value.quant for value in (*node.operands, *node.outputs))


def _activated(draft: Draft, x: Operand, activation: str, like: Value) -> Operand:
    if activation in ("relu", "tanh"):
        return draft.add(activation.title(), x)
    return x if activation == "none" else clipped(draft, x, REAL_BOUNDS[activation], like)
