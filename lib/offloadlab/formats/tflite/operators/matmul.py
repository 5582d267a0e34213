"""Matrix products, and the bias that may follow one."""

from offloadlab import ops
from offloadlab.formats.tflite.operators import scales, writing
from offloadlab.formats.tflite.operators.reading import NodeSpec, ReadContext
from offloadlab.formats.tflite.operators.registry import one_operator, register, register_writer
from offloadlab.formats.tflite.operators.writing import OperatorSpec, Specs, cannot_write, fused_activation
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import Node


def _read_dense(ctx: ReadContext) -> NodeSpec:
    opaque_unless(not ctx.options.weightsFormat and len(ctx.results) <= 1)
    return NodeSpec({"activation": ctx.activation, "keep_dims": bool(ctx.options.keepNumDims)}, (0, 1, 2))


def _write_dense(node: Node) -> Specs:
    x, w = node.input(0), node.input(1)
    options = {"keepNumDims": node.attrs["keep_dims"] and x.type.rank != 2, **fused_activation(node)}
    inputs = [x, w, writing.bias_operand(node, w.shape[0])]
    return [OperatorSpec("FULLY_CONNECTED", inputs, node.outputs, options)]


register(
    "FULLY_CONNECTED",
    "dense",
    options="FullyConnected",
    read=_read_dense,
    write=_write_dense,
    check_scales=scales.of_matrix_product,
    chooses_dtype=True,
)


def _write_matmul(node: Node) -> Specs:
    if min(value.type.rank for value in node.operands) < 2:
        raise cannot_write(node, "TFLite multiplies matrices, not vectors")
    writing.check_requantized(node)
    return one_operator(node, adjX=node.attrs["transpose_a"], adjY=node.attrs["transpose_b"])


register(
    "BATCH_MATMUL",
    "batch_matmul",
    options="BatchMatMul",
    read=lambda ctx: NodeSpec({"transpose_a": ctx.options.adjX, "transpose_b": ctx.options.adjY}, (0, 1)),
    write=_write_matmul,
    check_scales=scales.of_matrix_product,
    chooses_dtype=True,
)


def _write_bias_add(node: Node) -> Specs:
    x, bias = node.operands
    if x.quant is not None:
        raise cannot_write(node, "a quantized bias_add must stand between a convolution and its requantize")
    if (trailing := x.type.rank - 1 - node.attrs["axis"]) > 0:
        vector, bias = bias, ops.reshape(bias, (-1,) + (1,) * trailing)
        if not bias.is_constant:
            yield writing.reshape(vector, bias)
    yield OperatorSpec("ADD", [x, bias], node.outputs)


register_writer("bias_add", write=_write_bias_add)
