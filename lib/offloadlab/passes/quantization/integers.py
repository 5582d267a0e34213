"""Rewrites a float graph in int8 or int16, given the scale of every tensor."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np

from offloadlab import formats
from offloadlab.base.errors import ModelError
from offloadlab.base.words import listing
from offloadlab.ir import Array, Graph, Node, Quant, Source, TensorType, Value, rewrite
from offloadlab.ir.graph import defining_nodes
from offloadlab.ops import Trait, has
from offloadlab.ops.arithmetic import round_away
from offloadlab.ops.lstm import BIASES, HIDDEN, RECURRENT, WEIGHTS
from offloadlab.ops.products import accumulator_quant
from offloadlab.ops.quantization import in_steps, quantized
from offloadlab.ops.registry import stored_attributes
from offloadlab.ops.variables import is_variable_operator
from offloadlab.passes.qdq import conversion_source, to_qdq
from offloadlab.passes.quantization import spec, stateful
from offloadlab.passes.quantization.exponential import PIECES, int8_exp
from offloadlab.passes.quantization.inverse_root import int16_rsqrt
from offloadlab.passes.quantization.scales import Range
from offloadlab.units.fusion import channel_axis

# Half of int32, which leaves the other half for the sum of products.
_LARGEST_BIAS = 2**30
# Below this ratio of accumulator scale to result scale, runtimes run out of shift.
_SMALLEST_MULTIPLIER = 2.0**-24


def to_integers(
    graph: Graph, scales: Mapping[Value, Quant], dtype: str, divisors: Set[Value], notes: Sequence[str]
) -> Graph:
    """`divisors` are the tensors that stay far enough above 0 to divide by their integers."""
    quantizer = _Quantizer(graph.step, scales, dtype, divisors)
    replacements = {node: quantizer.nodes_for(node) for node in graph.nodes}
    if quantizer.in_floats:
        notes = [*notes, f"Left in floats, having no {dtype} form: {listing(quantizer.in_floats, most=12)}."]
    outputs = [quantizer.as_stored(value) for value in graph.step.outputs]
    step = rewrite(graph.step, replacements, inputs=quantizer.inputs, outputs=outputs, notes=notes)
    result = stateful.with_state_hidden(graph, step)
    if formats.of(graph).uses_qdq:
        return to_qdq(result)
    return replace(result, origin=replace(result.origin, notes=(*notes, *spec.micro_notes(result))))


class _Quantizer:
    """Keeps, for each tensor of the float graph, its quantized form, its unquantized form, or both."""

    def __init__(self, graph: Graph, scales: Mapping[Value, Quant], dtype: str, divisors: Set[Value]) -> None:
        self._graph, self._scales, self._returned = graph, scales, set(graph.outputs)
        self._dtype, self._divisors, self._is_qdq = dtype, divisors, formats.of(graph).uses_qdq
        self._stored: dict[Value, Value] = {}
        self._plain: dict[Value, Value] = {}
        self._nodes: list[Node] = []
        self._cells = stateful.cell_ends(graph, dtype)
        self.in_floats: list[Node] = []
        self.inputs = tuple(self._new(value, value in scales) for value in graph.inputs)

    def nodes_for(self, node: Node) -> list[Node]:
        """What runs in the node's place. Nodes must be given in running order."""
        self._nodes = []
        if not node.is_folded:
            self._add(node)
            for value in self._returned.intersection(node.outputs):
                self.as_stored(value)
        return [replace(new, stands_for=node.source_indices) for new in self._nodes]

    def _new(self, value: Value, stored: bool, suffix: str = "") -> Value:
        dtype = "int16" if value in self._cells else self._dtype
        type = TensorType(value.shape, dtype, self._scales[value]) if stored else value.type
        made = Value(type, value.name and value.name + suffix, encoding=None if stored else value.encoding)
        (self._stored if stored else self._plain)[value] = made
        return made

    def _emit(self, node: Node, **changes: Any) -> None:
        self._nodes.append(replace(node, **changes))

    def _convert(self, op: str, source: Value, result: Value, **attrs: str) -> None:
        self._nodes.append(Node(op, (source,), (result,), attrs, source=conversion_source(self._graph, op)))

    def as_stored(self, value: Value, quant: Quant | None = None) -> Value:
        """What was given no scale stays as it is. `quant` is for a constant that must share a scale."""
        if value.dtype != "float32" or not (value.is_constant or value in self._scales):
            return self._as_plain(value)
        if value.is_constant:
            data = _real(value)
            type = TensorType(value.shape, self._dtype, quant or Range.of_constant(data).quant(self._dtype))
            return Value(type, value.name, quantized(data, type)[0])
        if value not in self._stored:
            suffix = "" if value in self._returned else f"_{self._dtype}"
            self._convert("quantize", self._plain[value], self._new(value, True, suffix))
        return self._stored[value]

    def _as_plain(self, value: Value) -> Value:
        if value.is_constant:
            return Value(value.type, value.name, value.data, value.missing) if value.made_by else value
        if value not in self._plain:
            self._convert("dequantize", self._stored[value], self._new(value, False, "_float"))
        return self._plain[value]

    def _add(self, node: Node) -> None:
        divides = node.op == "divide" and node.input(1) in self._divisors and self._dtype == "int8"
        if not (divides or spec.has_integer_form(node, self._dtype)):
            self._add_unchanged(node)
            return
        # The file's own encoding of the operator describes its float form.
        source = node.source
        if source and not is_variable_operator(node):
            source = replace(source, encoding=None)
        if source is None and node.op in spec.ONLY_IN_RUNTIME:
            source = Source(formats.TFLITE.name, node.op)
        if node.op == "exp" and self._add_exponential(node, source):
            return
        if node.op == "rsqrt" and self._add_inverse_root(node, source):
            return
        inputs, attrs = self._stored_inputs(node), self._stored_attributes(node)
        if divides and not self._is_qdq:
            inputs = (inputs[0], self._above_zero(node.input(1)))
        fixed = spec.prescribed_scale(node, self._dtype)
        if fixed and fixed != self._scales[node.output]:
            first = Value(TensorType(node.output.shape, self._dtype, fixed))
            self._emit(node, inputs=inputs, outputs=(first,), source=source)
            self._convert("requantize", first, self._new(node.output, True), rounding="upward")
        else:
            outputs = tuple(self._new(value, value in self._scales) for value in node.outputs)
            self._emit(node, inputs=inputs, outputs=outputs, attrs=attrs, source=source)

    def _add_exponential(self, node: Node, source: Source | None) -> bool:
        """In the form that every runtime has, where that needs no more memory than the model does anyway."""
        room = max(value.type.size for value in self._scales)
        if self._dtype != "int8" or self._is_qdq or PIECES * node.output.type.size > room:
            return False
        x = self.as_stored(node.input(0))
        return self._add_steps(node, source, x, int8_exp(x, self._scales[node.output]))

    def _add_inverse_root(self, node: Node, source: Source | None) -> bool:
        if self._dtype != "int16" or self._is_qdq:
            return False
        x = self.as_stored(node.input(0))
        return self._add_steps(node, source, x, int16_rsqrt(x, self._scales[node.output]))

    def _add_steps(self, node: Node, source: Source | None, x: Value, result: Value | None) -> bool:
        """The operators that lead from x to the result, if there is one, in the node's place."""
        if result is None:
            return False
        *steps, last = defining_nodes([result], [x])[0]
        for step in steps:
            self._emit(step, source=source, name=f"{step.op} for operator {node.index}")
        self._emit(last, outputs=(self._new(node.output, True),), source=source, name=node.name)
        return True

    def _above_zero(self, divisor: Value) -> Value:
        """Runtimes stop at a division by 0, which data unlike the calibration's might round to."""
        stored = self.as_stored(divisor)
        step = Value(replace(stored.type, shape=()), data=np.array(stored.type.zero_point + 1, stored.dtype))
        self._nodes.append(Node("maximum", (stored, step), (Value(stored.type),)))
        return self._nodes[-1].output

    def _add_unchanged(self, node: Node) -> None:
        inputs = tuple(value and self._as_plain(value) for value in node.inputs)
        # A model's output has its name on the quantized form, which is the one returned.
        outputs = tuple(
            self._new(value, False, "_float" if value in self._returned and value in self._scales else "")
            for value in node.outputs
        )
        self._emit(node, inputs=inputs, outputs=outputs)
        if node.outputs and spec.floats_of((*node.operands, *node.outputs)):
            self.in_floats.append(node)

    def _stored_inputs(self, node: Node) -> tuple[Value | None, ...]:
        if node.op == "lstm":
            x, hidden, cell = map(self.as_stored, (node.input(0), *node.operands[HIDDEN:]))
            return x, *_gate_constants(node, x), hidden, cell
        if has(node, Trait.WEIGHTED):
            x = self.as_stored(node.input(0))
            # ONNX has no way to dequantize 64 bits.
            sums = "int64" if self._dtype == "int16" and not self._is_qdq else "int32"
            return x, *_weights_and_bias(node, x, self._scales[node.output], sums)
        if node.op == "batch_matmul" and node.input(1).is_constant:
            largest = float(np.abs(_real(node.input(1))).max(initial=0))
            symmetric = Quant.of((largest or 1) / np.iinfo(self._dtype).max)
            return self.as_stored(node.input(0)), self.as_stored(node.input(1), symmetric)
        shared = self._scales[node.output] if spec.keeps_scale(node) else None
        return tuple(value and self.as_stored(value, shared) for value in node.inputs)

    def _stored_attributes(self, node: Node) -> dict[str, Any]:
        steps = {
            key: in_steps(node.attrs[key], TensorType((), self._dtype, self._scales[node.output]))
            for key in stored_attributes(node)
        }
        return {**node.attrs, **steps}


def _real(constant: Value) -> Array:
    if constant.data is None or np.isnan(constant.data).any():
        raise ModelError(constant.missing or f"{constant!r} holds NaN, so it cannot be quantized.")
    return constant.type.real(constant.data)


def _weights_and_bias(node: Node, x: Value, result: Quant, dtype: str) -> Sequence[Value]:
    """Symmetric weights, and a bias in the accumulator's units; integer kernels always want one."""
    assert x.quant is not None
    weights, bias = node.input(1), node.optional_input(2)
    # An int8 dense layer gets one scale, which every runtime and NPU takes. In int16 that would be most of
    # the noise.
    axis = node.attrs["kernel_layout"].index("O") if node.op != "dense" else 0
    channels = node.output.shape[channel_axis(node)]
    real, offsets = _real(weights), _real(bias).ravel() if bias else np.zeros(channels)
    if not (np.isfinite(real).all() and np.isfinite(offsets).all()):
        raise ModelError(f"The weights of {node} hold Inf, so they cannot be quantized.")
    largest = np.abs(np.moveaxis(real, axis, 0)).reshape(real.shape[axis], -1).max(1, initial=0)
    for_bias = np.abs(offsets) / (x.quant.scale * _LARGEST_BIAS)
    if (node.op == "dense" and x.dtype != "int16") or len(largest) != channels:
        largest, for_bias = largest.max(), for_bias.max()
    floor = _SMALLEST_MULTIPLIER * result.scale / x.quant.scale
    scales = np.maximum(np.maximum(largest / 127, for_bias), floor)
    type = TensorType(weights.shape, "int8", Quant.of(scales, 0, axis))
    stored = Value(type, weights.name, quantized(real, type)[0])
    sums = accumulator_quant(x, stored, 0)
    assert sums is not None
    steps = round_away(offsets / np.array(sums.scales)).astype(dtype)
    return stored, Value(TensorType(steps.shape, dtype, sums), bias.name if bias else "", steps)


def _gate_constants(node: Node, x: Value) -> Sequence[Value]:
    """An LSTM's eight matrices, each with one scale, and its biases in the units of the first four's sums."""
    assert x.quant is not None
    sums = "int64" if x.dtype == "int16" else "int32"
    if not all(np.isfinite(_real(value)).all() for value in node.operands[1:HIDDEN]):
        raise ModelError(f"The weights of {node} hold Inf, so they cannot be quantized.")

    def stored(value: Value, dtype: str, scale: float) -> Value:
        steps = round_away(_real(value) / scale).astype(dtype)
        return Value(TensorType(value.shape, dtype, Quant.of(scale)), value.name, steps)

    def scale_for(value: Value, largest: float) -> float:
        return float(np.float32(np.abs(_real(value)).max(initial=0) / largest))

    weights, biases = [], []
    for matrix, bias in zip(node.operands[WEIGHTS], node.operands[BIASES], strict=True):
        scale = max(scale_for(matrix, 127), scale_for(bias, x.quant.scale * _LARGEST_BIAS)) or 1 / 127
        weights.append(stored(matrix, "int8", scale))
        biases.append(stored(bias, sums, scale * x.quant.scale))
    recurrent = [stored(w, "int8", scale_for(w, 127) or 1 / 127) for w in node.operands[RECURRENT]]
    return [*weights, *recurrent, *biases]
