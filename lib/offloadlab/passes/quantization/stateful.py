"""What state needs of quantization: variables and the fused LSTM in integers, and hidden state kept hidden.

The quantizer works on `Graph.step`, in which all state is among the inputs and outputs.
"""

import math
from dataclasses import replace

from offloadlab.ir import Graph, Node, Quant, Value
from offloadlab.ops.lstm import CELL
from offloadlab.ops.quantization import quantized
from offloadlab.ops.variables import is_variable_operator
from offloadlab.passes.quantization import spec

# From ±8, where tanh has long been flat, to ±64, beyond which LiteRT has no tanh for the cell.
_CELL_POWERS = (-12, -9)


def cell_ends(graph: Graph, dtype: str) -> dict[Value, Node]:
    """The values that hold the cell state of an LSTM that is to be quantized. They have 16 bits always."""
    layers = [node for node in graph.nodes if node.op == "lstm" and spec.has_integer_form(node, dtype)]
    return {value: node for node in layers for value in (node.input(CELL), node.outputs[2])}


def cell_scale(node: Node, largest: float) -> Quant:
    """A power of two. Calibration sees the cell only between frames, so this leaves room for twice that."""
    reach = min(2 * largest, node.attrs["cell_clip"] or math.inf)
    power = math.ceil(math.log2(max(reach, 1))) - 15
    return Quant.of(2.0 ** min(max(power, _CELL_POWERS[0]), _CELL_POWERS[1]))


def kept_in_floats(graph: Graph, dtype: str) -> set[Value]:
    """The hidden state of operators with no integer form, which update it in place."""
    hidden = {state.before for state in graph.hidden_state}
    return {
        value
        for node in graph.nodes
        if not (is_variable_operator(node) or spec.has_integer_form(node, dtype))
        for value in hidden.intersection(node.operands)
    }


def with_state_hidden(original: Graph, step: Graph) -> Graph:
    """`step` is the quantized form of `original.step`."""
    inputs, outputs = len(original.inputs), len(original.outputs)
    hidden = []
    for state, before, after in zip(
        original.hidden_state, step.inputs[inputs:], step.outputs[outputs:], strict=True
    ):
        type = before.type
        initial = quantized(state.initial, type)[0] if type.quant else state.initial
        hidden.append(replace(state, before=before, after=after, initial=initial))
    paired = [state for state in step.state if state.before in step.inputs[:inputs]]
    return replace(
        step, inputs=step.inputs[:inputs], outputs=step.outputs[:outputs], state=(*hidden, *paired)
    )
