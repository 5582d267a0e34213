"""Turns a node into TFLite operators, for nodes that cannot be copied from a TFLite file."""

from dataclasses import replace

from offloadlab.formats.tflite.operators.registry import WRITERS, one_operator
from offloadlab.formats.tflite.operators.writing import Specs, cannot_write
from offloadlab.ir import Node, TensorType, Value
from offloadlab.ops import Trait, has, registry


def lower(node: Node) -> Specs:
    """Calls the operator's `write` function, after splitting off what TFLite cannot fuse into it."""
    if node.attrs.get("layout", "NHWC") != "NHWC":
        raise cannot_write(node, f"its layout is {node.attrs['layout']}, and TFLite has only NHWC")
    if node.op not in WRITERS:
        raise cannot_write(node, "TFLite has no such operator")
    activation = node.attrs.get("activation", "none")
    if activation == "tanh" or (activation != "none" and node.op == "concatenate"):
        if activation == "tanh" and not node.output.type.is_float:
            raise cannot_write(node, "TFLite has no fused tanh on integers")
        unfused = replace(node, attrs={**node.attrs, "activation": "none"})
        return _followed_by(unfused, node.output.type, activation)
    if _has_prescribed_scale(node) and node.output.quant and node.input(0).quant:
        prescribed = registry.infer(node.op, node.inputs, node.attrs)[0]
        if prescribed.quant != node.output.quant and prescribed.dtype == node.output.dtype:
            return _followed_by(node, prescribed, "requantize")
    return WRITERS[node.op](node)


def _has_prescribed_scale(node: Node) -> bool:
    """Whether TFLite leaves no choice in the quantization of the node's one result."""
    follows_operand = has(node, Trait.KEEPS_SCALE) and not has(node, Trait.JOINS)
    return len(node.outputs) == 1 and (follows_operand or has(node, Trait.FIXED_SCALE))


def _followed_by(node: Node, between: TensorType, op: str) -> Specs:
    """The node with a result of type `between`, then `op` from there to the node's real result."""
    middle = Value(between)
    return [*lower(replace(node, outputs=(middle,))), *one_operator(Node(op, (middle,), node.outputs))]
