"""Operators that combine the values along some axes."""

from offloadlab.formats.tflite.operators import writing
from offloadlab.formats.tflite.operators.reading import NodeSpec, ReadContext
from offloadlab.formats.tflite.operators.registry import one_operator, register
from offloadlab.formats.tflite.operators.writing import Specs
from offloadlab.formats.tflite.schema_values import TYPE_CODES
from offloadlab.ir import Node
from offloadlab.ops.reduction import reduction_attributes


def _read_reduction(ctx: ReadContext) -> NodeSpec:
    return NodeSpec(reduction_attributes(ctx.operand(0), ctx.integers(1), ctx.options.keepDims))


def _write_reduction(node: Node) -> Specs:
    return one_operator(node, node.attrs["axes"], keepDims=node.attrs["keep_dims"])


register("MEAN", "mean", options="Reducer", read=_read_reduction, write=_write_reduction)
register("SUM", "reduce_sum", options="Reducer", read=_read_reduction, write=_write_reduction)
register("REDUCE_MAX", "reduce_max", options="Reducer", read=_read_reduction, write=_write_reduction)
register("REDUCE_MIN", "reduce_min", options="Reducer", read=_read_reduction, write=_write_reduction)
register("REDUCE_PROD", "reduce_prod", options="Reducer", read=_read_reduction, write=_write_reduction)
register("REDUCE_ANY", "reduce_any", options="Reducer", read=_read_reduction, write=_write_reduction)
register("REDUCE_ALL", "reduce_all", options="Reducer", read=_read_reduction, write=_write_reduction)


def _read_arg(ctx: ReadContext) -> NodeSpec:
    return NodeSpec({"axis": ctx.axis(ctx.integers(1)[0]), "keep_dims": False})


def _write_arg(node: Node) -> Specs:
    shape, axis = node.input(0).shape, node.attrs["axis"]
    (spec,) = one_operator(node, axis, outputType=TYPE_CODES[node.output.dtype])
    return writing.then_reshaped(spec, shape[:axis] + shape[axis + 1 :])


register("ARG_MAX", "arg_max", options="ArgMax", read=_read_arg, write=_write_arg, chooses_dtype=True)
register("ARG_MIN", "arg_min", options="ArgMin", read=_read_arg, write=_write_arg, chooses_dtype=True)
