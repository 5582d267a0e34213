"""A model's operators one by one, on real numbers: with their own weights, but without their scales."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from offloadlab import reference
from offloadlab.base.cache import cached
from offloadlab.comparison.accuracy import in_real_units
from offloadlab.ir import CALL, OPAQUE, Array, Graph, Node, TensorType, Value
from offloadlab.ops import Trait, has
from offloadlab.ops.composite import COMPOSITE
from offloadlab.ops.quantization import quantized, real_attributes
from offloadlab.reference.runtimes import needs_whole_model
from offloadlab.units.qdq import stored_constant

Values = Mapping[Value, Array]
"""Real numbers, each array with one more axis in front, which runs over the samples."""

CONVERSIONS = frozenset({"quantize", "dequantize", "requantize"})
"""They change how a tensor is stored, not what it stands for."""


def is_quantized(value: Value) -> bool:
    return value.quant is not None and not value.is_constant and np.dtype(value.dtype).itemsize <= 2


def as_given(value: Value, real: Array) -> Array:
    """As the tensor stores those numbers."""
    if value.quant and real.dtype.kind == "f":
        return quantized(np.nan_to_num(real), value.type)[0]
    return real.astype(value.dtype, copy=False)


def rounded(value: Value, real: Array) -> Array:
    """What is left of those numbers once the tensor has stored them."""
    return np.asarray(value.type.real(as_given(value, real))) if is_quantized(value) else real


def has_coarse_constants(node: Node) -> bool:
    """Whether its weights were rounded, to integers or to 16-bit floats."""
    stored = (stored_constant(value) or value for value in node.operands if value.is_constant)
    return any(value.quant or value.dtype == "float16" for value in stored)


def results_of(node: Node, known: Values, traced: Values) -> dict[Value, Array]:
    """`traced` is the model's real run, which stands in for an operator that cannot run alone."""
    if node.op in CONVERSIONS and node.input(0) in known:
        return {node.output: known[node.input(0)]}
    if not node.varying or needs_whole_model(node) or any(x not in known for x in node.varying):
        return {y: in_real_units(y, traced[y]) for y in node.outputs if y in traced}
    return dict(zip(node.outputs, _runner(node)(known), strict=True))


@cached
def _runner(node: Node) -> Callable[[Values], list[Array]]:
    twin = _in_floats(node) if _has_float_form(node) else node
    operands, inputs = node.varying, twin.varying
    program = reference.prepare(Graph(inputs, twin.outputs, (twin,)), "litert")

    def run(known: Values) -> list[Array]:
        stacks = (as_given(x, known[operand]) for x, operand in zip(inputs, operands, strict=True))
        columns = zip(*program.run_many(zip(*stacks, strict=True)), strict=True)
        return [in_real_units(y, np.stack(column)) for y, column in zip(twin.outputs, columns, strict=True)]

    return run


def _has_float_form(node: Node) -> bool:
    """Whether it is quantized, and means the same on the real numbers that its tensors stand for."""
    if node.op in (OPAQUE, CALL, COMPOSITE) or has(node, Trait.CONVERTS):
        return False
    data = node.operands[:1] if has(node, Trait.MOVES) else node.operands
    are_real = all(value.quant or value.type.is_float or value.dtype == "bool" for value in data)
    return are_real and any(value.quant for value in data)


def _in_floats(node: Node) -> Node:
    floats = {value: _as_float(value) for value in (*node.operands, *node.outputs)}
    return replace(
        node,
        inputs=tuple(value and floats[value] for value in node.inputs),
        outputs=tuple(floats[value] for value in node.outputs),
        attrs={**node.attrs, **real_attributes(node)},
        source=None,
    )


def _as_float(value: Value) -> Value:
    if value.quant is None:
        return value
    data = None if value.data is None else np.asarray(value.type.real(value.data), np.float32)
    return Value(TensorType(value.shape, "float32"), value.name, data, value.missing)
