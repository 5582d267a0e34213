"""Changes of dtype and of quantization."""

from offloadlab.formats.tflite.operators import scales
from offloadlab.formats.tflite.operators.reading import NodeSpec, ReadContext, read_operands
from offloadlab.formats.tflite.operators.registry import one_operator, register
from offloadlab.formats.tflite.operators.writing import Specs
from offloadlab.formats.tflite.schema_values import TYPE_CODES
from offloadlab.ir import Node


def _read_quantize(ctx: ReadContext) -> NodeSpec:
    if ctx.operand(0).type.is_integer:
        return NodeSpec({"rounding": "upward"}, op="requantize")
    return read_operands(ctx)


register(
    "QUANTIZE",
    "quantize",
    "requantize",
    options="Quantize",
    read=_read_quantize,
    check_scales=scales.of_rescaling,
    chooses_dtype=True,
)
register(
    "DEQUANTIZE", "dequantize", options="Dequantize", check_scales=scales.of_rescaling, chooses_dtype=True
)


def _write_cast(node: Node) -> Specs:
    before, after = TYPE_CODES[node.input(0).dtype], TYPE_CODES[node.output.dtype]
    return one_operator(node, inDataType=before, outDataType=after)


register("CAST", "cast", options="Cast", write=_write_cast, chooses_dtype=True)
# Sparse tensors are already dense once they are loaded, so this has nothing left to do.
register("DENSIFY", "reinterpret", options="Densify", write=None)
