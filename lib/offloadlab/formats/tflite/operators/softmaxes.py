"""Softmax and its logarithm, which TFLite takes only along the last axis."""

from offloadlab.formats.tflite.operators import scales
from offloadlab.formats.tflite.operators.reading import NodeSpec
from offloadlab.formats.tflite.operators.registry import one_operator, register
from offloadlab.formats.tflite.operators.writing import Specs, check_attribute
from offloadlab.ir import Node


def _write_softmax(node: Node) -> Specs:
    check_attribute(node, "axis", node.output.type.rank - 1)
    return one_operator(node, beta=node.attrs["beta"]) if node.op == "softmax" else one_operator(node)


register(
    "SOFTMAX",
    "softmax",
    options="Softmax",
    read=lambda ctx: NodeSpec({"axis": ctx.axis(-1), "beta": ctx.options.beta}),
    write=_write_softmax,
    check_scales=scales.present,
    chooses_dtype=True,
)
register(
    "LOG_SOFTMAX",
    "log_softmax",
    options="LogSoftmax",
    read=lambda ctx: NodeSpec({"axis": ctx.axis(-1)}),
    write=_write_softmax,
)
