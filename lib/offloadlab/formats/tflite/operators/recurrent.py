"""The fused LSTM and SVDF. The reader gives each a further output for every variable tensor that it updates.

Other variants stay opaque, and run on LiteRT with their state passed in and out.
"""

from dataclasses import replace

from ai_edge_litert import schema_py_generated as schema

from offloadlab.formats.tflite.operators.reading import NodeSpec, ReadContext
from offloadlab.formats.tflite.operators.registry import register
from offloadlab.formats.tflite.operators.writing import OperatorSpec, Specs
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import Node, TensorType, Value

_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_LSTM_INPUTS = (*range(9), *range(12, 16), 18, 19)
"""The others are for peepholes, a projection and layer normalization."""
_LSTM_TYPES = {
    ("float32",) * 15,
    ("int8",) * 9 + ("int32",) * 4 + ("int8", "int16"),
    ("int16",) + ("int8",) * 8 + ("int64",) * 4 + ("int16", "int16"),
}
_SVDF_TYPES = {("float32",) * 4, ("int8",) * 4, ("int8", "int8", "int16", "int16")}


def _has_plain_scales(ctx: ReadContext) -> bool:
    return not any(x and x.quant and x.quant.per_channel for x in ctx.operands)


def _read_lstm(ctx: ReadContext) -> NodeSpec:
    present = {place: x.dtype for place, x in enumerate(ctx.operands) if x is not None}
    opaque_unless(tuple(present) == _LSTM_INPUTS and tuple(present.values()) in _LSTM_TYPES)
    opaque_unless(ctx.options.fusedActivationFunction == schema.ActivationFunctionType.TANH)
    opaque_unless(not ctx.options.diagonalRecurrentTensors)
    opaque_unless(len(ctx.results) == 3 and _has_plain_scales(ctx))
    # LiteRT takes the hidden state's scale from the last intermediate tensor, and TFLite Micro does not.
    opaque_unless(all(type.quant in (None, ctx.operand(18).quant) for type in ctx.intermediates[4:]))
    attrs = {"cell_clip": float(ctx.options.cellClip), "time_major": bool(ctx.options.timeMajor)}
    return NodeSpec(attrs, _LSTM_INPUTS)


def _write_lstm(node: Node) -> Specs:
    options = {
        "fusedActivationFunction": schema.ActivationFunctionType.TANH,
        "cellClip": node.attrs["cell_clip"],
        "timeMajor": node.attrs["time_major"],
    }
    # Runtimes tell an integer LSTM by its five intermediate tensors, and read the last one's scale.
    types = [*[TensorType((0,), "float32")] * 4, replace(node.output.type, shape=(0,))]
    inner = [Value(type) for type in types if node.output.quant]
    yield OperatorSpec(
        _LSTM, node.operands, node.outputs, options, (*_LSTM_INPUTS, 24), _LSTM_INPUTS[-2:], inner
    )


register(_LSTM, "lstm", options="UnidirectionalSequenceLSTM", read=_read_lstm, write=_write_lstm)


def _read_svdf(ctx: ReadContext) -> NodeSpec:
    opaque_unless(len(ctx.results) == 2 and len(ctx.operands) == 5 and _has_plain_scales(ctx))
    opaque_unless(tuple(ctx.operand(place).dtype for place in (0, 1, 2, 4)) in _SVDF_TYPES)
    return NodeSpec({"rank": ctx.options.rank, "activation": ctx.activation}, range(5))


register("SVDF", "svdf", options="SVDF", read=_read_svdf, write=None)
