"""What an operator's `write` function gives, and the steps that several of them share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from offloadlab import ops
from offloadlab.base.errors import ModelError
from offloadlab.formats.tflite.schema_values import ACTIVATIONS
from offloadlab.ir import Node, TensorType, Value
from offloadlab.ops import products


@dataclass(frozen=True)
class OperatorSpec:
    """A TFLite operator that is to be written."""

    name: str
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    options: Mapping[str, Any] = field(default_factory=dict)
    """The fields of its options table, by their names in the generated schema."""
    slots: Sequence[int] = ()
    """If optional operands are left out: the position of each input, and then how many places there are."""
    updated: Sequence[int] = ()
    """The positions of its variable tensors. The last of `outputs` are what it leaves in them."""
    intermediates: Sequence[Value] = ()

    @property
    def operands(self) -> Sequence[Value | None]:
        """As the file lists them, with None for each optional one that is left out."""
        if not self.slots:
            return self.inputs
        *places, total = self.slots
        given = dict(zip(places, self.inputs, strict=True))
        return [given.get(place) for place in range(total)]

    @property
    def data(self) -> Value:
        """The operand that it works on. Two operators list their parameters first."""
        return self.inputs[{"SPLIT": 1, "TRANSPOSE_CONV": 2}.get(self.name, 0)]


Specs = Iterable[OperatorSpec]
"""The operators that compute one node, in running order."""


def cannot_write(node: Node, reason: str) -> ModelError:
    return ModelError(f"Cannot write {node} as TFLite: {reason}.")


def check_attribute(node: Node, key: str, supported: Any) -> None:
    if node.attrs[key] != supported:
        raise cannot_write(node, f"its {key} is {node.attrs[key]}, and TFLite has only {supported}")


def check_requantized(node: Node) -> None:
    """TFLite's convolutions and matrix products cannot return their accumulator."""
    if node.output.dtype in ("int32", "int64"):
        raise cannot_write(node, f"its result is {node.output.dtype}; requantize it straight after the bias")


def int32s(values: Any) -> Value:
    return ops.constant(np.array(values, np.int32))


def scalar(number: float, like: Value) -> Value:
    """A constant with that stored value, and the dtype and quantization of `like`."""
    return Value(TensorType((), like.dtype, like.quant), data=np.array(number, like.dtype))


def fused_activation(node: Node) -> dict[str, int]:
    return {"fusedActivationFunction": ACTIVATIONS.index(node.attrs.get("activation", "none"))}


def reshape(x: Value, result: Value) -> OperatorSpec:
    return OperatorSpec("RESHAPE", [x, int32s(result.shape)], [result], {"newShape": list(result.shape)})


def then_reshaped(spec: OperatorSpec, shape: Sequence[int]) -> Specs:
    """For an operator to which TFLite gives a result of `shape`. Adds a RESHAPE if its output has another."""
    (output,) = spec.outputs
    if tuple(shape) == output.shape:
        return [spec]
    middle = Value(replace(output.type, shape=tuple(shape)))
    return [replace(spec, outputs=[middle]), reshape(middle, output)]


def pad(
    x: Value, widths: Sequence[Sequence[int]], fill: float | None, result: Value | None = None
) -> OperatorSpec:
    """Pads with the stored value `fill`, or else with the zero point."""
    shape = tuple(n + before + after for n, (before, after) in zip(x.shape, widths, strict=True))
    outputs = [result or Value(replace(x.type, shape=shape))]
    if fill is None or fill == x.type.zero_point:
        return OperatorSpec("PAD", [x, int32s(widths)], outputs)
    return OperatorSpec("PADV2", [x, int32s(widths), scalar(fill, x)], outputs)


def on_result_scale(spec: OperatorSpec) -> Specs:
    """For an operator whose kernel ignores scales. Requantizes each operand to the result's scale first."""
    inputs, quant = list(spec.inputs), spec.outputs[0].quant
    for position, x in enumerate(spec.inputs):
        if x.quant and quant and x.quant != quant:
            inputs[position] = Value(replace(x.type, quant=quant))
            yield OperatorSpec("QUANTIZE", [x], [inputs[position]])
    yield replace(spec, inputs=inputs)


def bias_operand(node: Node, channels: int) -> Value:
    """The bias of a convolution or dense layer. Runtimes always want one, in the accumulator's units."""
    check_requantized(node)
    x, bias = node.input(0), node.optional_input(2)
    if bias is not None and bias.data is None:
        return bias
    dtype = x.dtype if x.type.is_float else "int64" if products.has_wide_accumulator(node) else "int32"
    type = TensorType((channels,), dtype, products.accumulator_quant(x, node.input(1), 0))
    if bias is None or bias.data is None:
        return Value(type, data=np.zeros(channels, dtype))
    return bias if bias.type == type else Value(type, bias.name, bias.data.ravel().astype(dtype))
