"""Rewrites a float graph in int8, given the scale of every tensor."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from offloadlab import formats
from offloadlab.base.errors import ModelError
from offloadlab.base.words import count, listing
from offloadlab.datasets import Samples
from offloadlab.ir import Array, Graph, Node, Quant, TensorType, Value, rewrite
from offloadlab.ops import Trait, has
from offloadlab.ops.arithmetic import round_away
from offloadlab.ops.products import accumulator_quant
from offloadlab.ops.quantization import quantized
from offloadlab.ops.registry import stored_attributes
from offloadlab.passes.qdq import conversion_source, to_qdq
from offloadlab.passes.quantization import spec
from offloadlab.passes.quantization.scales import Range
from offloadlab.units.fusion import channel_axis

# Half of int32, which leaves the other half for the sum of products.
_LARGEST_BIAS = 2**30
# Below this ratio of accumulator scale to result scale, runtimes run out of shift.
_SMALLEST_MULTIPLIER = 2.0**-24


def to_int8(graph: Graph, scales: Mapping[Value, Quant], samples: Samples) -> Graph:
    quantizer = _Quantizer(graph, scales)
    replacements = {node: quantizer.nodes_for(node) for node in graph.nodes}
    notes = [f"Quantized to int8 on {count(len(samples), 'sample')}, {samples.source}.", *samples.notes]
    if quantizer.in_floats:
        notes.append(f"Left in floats, having no int8 form: {listing(quantizer.in_floats, most=12)}.")
    outputs = [quantizer.as_int8(value) for value in graph.outputs]
    result = rewrite(graph, replacements, inputs=quantizer.inputs, outputs=outputs, notes=notes)
    return to_qdq(result) if formats.of(graph).uses_qdq else result


class _Quantizer:
    """Keeps, for each tensor of the float graph, its int8 form, its unquantized form, or both."""

    def __init__(self, graph: Graph, scales: Mapping[Value, Quant]) -> None:
        self._graph, self._scales, self._returned = graph, scales, set(graph.outputs)
        self._int8: dict[Value, Value] = {}
        self._plain: dict[Value, Value] = {}
        self._nodes: list[Node] = []
        self.in_floats: list[Node] = []
        self.inputs = tuple(self._new(value, value in scales) for value in graph.inputs)

    def nodes_for(self, node: Node) -> list[Node]:
        """What runs in the node's place. Nodes must be given in running order."""
        self._nodes = []
        if not node.is_folded:
            self._add(node)
            for value in self._returned.intersection(node.outputs):
                self.as_int8(value)
        return [replace(new, stands_for=node.source_indices) for new in self._nodes]

    def _new(self, value: Value, int8: bool, suffix: str = "") -> Value:
        type = TensorType(value.shape, "int8", self._scales[value]) if int8 else value.type
        made = Value(type, value.name and value.name + suffix, encoding=None if int8 else value.encoding)
        (self._int8 if int8 else self._plain)[value] = made
        return made

    def _emit(self, node: Node, **changes: Any) -> None:
        self._nodes.append(replace(node, **changes))

    def _convert(self, op: str, source: Value, result: Value, **attrs: str) -> None:
        self._nodes.append(Node(op, (source,), (result,), attrs, source=conversion_source(self._graph, op)))

    def as_int8(self, value: Value, quant: Quant | None = None) -> Value:
        """Anything but float32 stays as it is. `quant` is for a constant that must share a scale."""
        if value.dtype != "float32":
            return self._as_plain(value)
        if value.is_constant:
            data = _real(value)
            type = TensorType(value.shape, "int8", quant or Range.of(data).quant)
            return Value(type, value.name, quantized(data, type)[0])
        if value not in self._int8:
            suffix = "" if value in self._returned else "_int8"
            self._convert("quantize", self._plain[value], self._new(value, True, suffix))
        return self._int8[value]

    def _as_plain(self, value: Value) -> Value:
        if value.is_constant:
            return Value(value.type, value.name, value.data, value.missing) if value.made_by else value
        if value not in self._plain:
            self._convert("dequantize", self._int8[value], self._new(value, False, "_float"))
        return self._plain[value]

    def _add(self, node: Node) -> None:
        if not spec.has_int8_form(node):
            self._add_unchanged(node)
            return
        inputs, attrs = self._int8_inputs(node), self._stored_attributes(node)
        # The file's own encoding of the operator describes its float form.
        source = node.source and replace(node.source, encoding=None)
        fixed = spec.prescribed_scale(node)
        if fixed and fixed != self._scales[node.output]:
            first = Value(TensorType(node.output.shape, "int8", fixed))
            self._emit(node, inputs=inputs, outputs=(first,), source=source)
            self._convert("requantize", first, self._new(node.output, True), rounding="upward")
        else:
            outputs = tuple(self._new(value, value in self._scales) for value in node.outputs)
            self._emit(node, inputs=inputs, outputs=outputs, attrs=attrs, source=source)

    def _add_unchanged(self, node: Node) -> None:
        inputs = tuple(value and self._as_plain(value) for value in node.inputs)
        # A model's output has its name on the int8 form, which is the one returned.
        outputs = tuple(
            self._new(value, False, "_float" if value in self._returned and value in self._scales else "")
            for value in node.outputs
        )
        self._emit(node, inputs=inputs, outputs=outputs)
        if node.outputs and spec.floats_of((*node.operands, *node.outputs)):
            self.in_floats.append(node)

    def _int8_inputs(self, node: Node) -> tuple[Value | None, ...]:
        if has(node, Trait.WEIGHTED):
            x = self.as_int8(node.input(0))
            return x, *_weights_and_bias(node, x, self._scales[node.output])
        if node.op == "batch_matmul" and node.input(1).is_constant:
            largest = float(np.abs(_real(node.input(1))).max(initial=0))
            return self.as_int8(node.input(0)), self.as_int8(node.input(1), Quant.of((largest or 1) / 127))
        shared = self._scales[node.output] if has(node, Trait.KEEPS_SCALE) else None
        return tuple(value and self.as_int8(value, shared) for value in node.inputs)

    def _stored_attributes(self, node: Node) -> dict[str, Any]:
        attrs = dict(node.attrs)
        for key in stored_attributes(node):
            type = TensorType((), "int8", self._scales[node.output])
            attrs[key] = quantized(np.array(attrs[key]), type)[0].item()
        return attrs


def _real(constant: Value) -> Array:
    if constant.data is None or np.isnan(constant.data).any():
        raise ModelError(constant.missing or f"{constant!r} holds NaN, so it cannot be quantized.")
    return constant.type.real(constant.data)


def _weights_and_bias(node: Node, x: Value, result: Quant) -> Sequence[Value]:
    """Symmetric weights, and an int32 bias in the accumulator's units; int8 kernels always want one."""
    assert x.quant is not None
    weights, bias = node.input(1), node.optional_input(2)
    # A dense layer gets one scale: that is the form that every runtime and NPU takes.
    axis = node.attrs["kernel_layout"].index("O") if node.op != "dense" else 0
    channels = node.output.shape[channel_axis(node)]
    real, offsets = _real(weights), _real(bias).ravel() if bias else np.zeros(channels)
    if not (np.isfinite(real).all() and np.isfinite(offsets).all()):
        raise ModelError(f"The weights of {node} hold Inf, so they cannot be quantized.")
    largest = np.abs(np.moveaxis(real, axis, 0)).reshape(real.shape[axis], -1).max(1, initial=0)
    for_bias = np.abs(offsets) / (x.quant.scale * _LARGEST_BIAS)
    if node.op == "dense" or len(largest) != channels:
        largest, for_bias = largest.max(), for_bias.max()
    floor = _SMALLEST_MULTIPLIER * result.scale / x.quant.scale
    scales = np.maximum(np.maximum(largest / 127, for_bias), floor)
    type = TensorType(weights.shape, "int8", Quant.of(scales, 0, axis))
    stored = Value(type, weights.name, quantized(real, type)[0])
    sums = accumulator_quant(x, stored, 0)
    assert sums is not None
    steps = round_away(offsets / np.array(sums.scales)).astype(np.int32)
    return stored, Value(TensorType(steps.shape, "int32", sums), bias.name if bias else "", steps)
