"""Notes on the float operators that ONNX Runtime computes with fewer bits than their types say."""

from collections.abc import Iterator, Sequence

from offloadlab.base.words import listing
from offloadlab.ir import Node
from offloadlab.units import Unit

INT8_LEVEL = 4
"""The `accuracy_level` at which MatMulNBits rounds its input to int8."""
_EFFECT = (
    "to int8, with one scale for each block of inputs, so one large input coarsens its whole block. "
    "The reference computes in floats, and so shows that error."
)


def precision_notes(units: Sequence[Unit], fused_level: int) -> Iterator[str]:
    """`fused_level` is the accuracy level of the MatMulNBits that the optimiser makes itself."""
    nodes = [unit.view for unit in units if not unit.view.is_folded]
    if asked := [node for node in nodes if node.attrs.get("accuracy_level") == INT8_LEVEL]:
        yield (
            f"With accuracy_level=4, ONNX Runtime rounds the input of {listing(asked, most=3)} {_EFFECT} "
            "To avoid it, quantize the model with accuracy_level=1."
        )
    if fused_level == INT8_LEVEL and (fused := list(filter(_has_only_quantized_weights, nodes))):
        yield (
            f"ONNX Runtime may turn {listing(fused, most=3)} into MatMulNBits, and round the input {_EFFECT} "
            "The option qdq_matmulnbits_accuracy_level=1 prevents it, here and as a session option."
        )


def _has_only_quantized_weights(node: Node) -> bool:
    if node.op != "dense" or not node.input(0).type.is_float:
        return False
    maker = node.input(1).made_by
    # The reader transposes a MatMul's weights, with a node that bears the MatMul's label.
    while maker and maker.op == "transpose":
        maker = maker.input(0).made_by
    return maker is not None and maker.label.endswith("DequantizeLinear")
