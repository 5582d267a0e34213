"""Makes int8 tensors extra outputs (taps) without changing the kernels that ONNX Runtime picks.

On x86 its CPU provider fuses QDQ groups only on uint8. It turns an int8 quantize → dequantize pair into uint8
itself, but not if anything else reads the pair, as a tap does. So we turn those pairs for it.
"""

from collections.abc import Collection

import numpy as np

from offloadlab.formats.onnx.draft import Draft, element_type
from offloadlab.ir import Graph, Node, Value


def private_int8_pairs(graph: Graph, taps: Collection[Value]) -> list[Value]:
    """The taps that only a dequantize reads, whose own result has one use."""
    returned = set(graph.outputs)

    def readers(value: Value) -> list[Node]:
        return [node for node in graph.consumers.get(value, ()) if not node.is_folded]

    def is_private(value: Value) -> bool:
        maker, pair = graph.producer.get(value), readers(value)
        if maker is None or [node.op for node in (maker, *pair)] != ["quantize", "dequantize"]:
            return False
        real = pair[0].output
        return sum(node.inputs.count(real) for node in readers(real)) + (real in returned) == 1

    signed = (
        value for value in taps if value.dtype == "int8" and value.quant and not value.quant.per_channel
    )
    return [value for value in signed if value not in returned and is_private(value)]


def store_unsigned(draft: Draft, values: Collection[Value]) -> None:
    """Rewrites the pair around each value to uint8, and makes the tap a copy that is int8 again."""
    zero_points = {
        draft.written[value]: draft.name(np.array(value.quant.zero_point + 128, np.uint8))
        for value in values
        if value.quant
    }
    for proto in draft.graph.node:
        stored = {"QuantizeLinear": proto.output, "DequantizeLinear": proto.input}.get(proto.op_type)
        if stored and stored[0] in zero_points:
            proto.input[2:] = [zero_points[stored[0]]]
            proto.ClearField("attribute")
    for value in values:
        wide = draft.add("Cast", value, to=element_type("int32"))
        draft.written[value] = draft.add(
            "Cast", draft.add("Sub", wide, np.array(128, np.int32)), to=element_type("int8")
        )
