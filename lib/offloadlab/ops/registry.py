"""The table of operators, and the functions that infer, make, prepare and evaluate nodes from it."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from offloadlab.base import limits
from offloadlab.base.errors import ModelError, UnsupportedError
from offloadlab.ir import CALL, OPAQUE, Array, Node, Source, TensorType, Value, missing_weights
from offloadlab.ops.arithmetic import TVM, Arithmetic
from offloadlab.ops.traits import Trait

Kernel = Callable[..., Any]
"""Takes an array or None for each input, and gives an array or a list. It never writes to its inputs."""

# What NumPy and Python raise on attributes or data that make no sense, as in a damaged file.
NONSENSE = (ValueError, IndexError, TypeError, ArithmeticError, MemoryError)


@dataclass(frozen=True)
class Op:
    """The definition of an operator."""

    infer: Callable[[Node], TensorType | Sequence[TensorType]]
    """The result types of a node that has no outputs yet; raises ModelError if it has no meaning."""
    prepare: Callable[[Node, Arithmetic], Kernel]
    """Makes the kernel, doing once whatever needs no input. Raises UnsupportedError if there is none."""
    macs: Callable[[Node], int] | None = None
    """Counts the multiply-accumulates of one run."""
    batches: Callable[[Node], bool] | None = None
    """Whether the kernel can run several samples in one call, concatenated along axis 0."""
    traits: Trait = Trait.NONE
    stored_attributes: tuple[str, ...] = ()
    """The attributes that are in the stored units of its data, and so change with the scale."""


_OPS: dict[str, Op] = {}


def register(name: str, op: Op) -> None:
    _OPS[name] = op


def lookup(name: str) -> Op | None:
    if name not in _OPS:
        _import_families()
    return _OPS.get(name)


def has(node: Node, *traits: Trait) -> bool:
    """Whether the node's operator has one of these traits. An unknown operator has none."""
    op = lookup(node.op)
    return op is not None and any(trait in op.traits for trait in traits)


def stored_attributes(node: Node) -> tuple[str, ...]:
    op = lookup(node.op)
    return op.stored_attributes if op else ()


def is_known(name: str) -> bool:
    return name in (CALL, OPAQUE) or lookup(name) is not None


@functools.cache
def _import_families() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{module.name}")


def _known(node: Node) -> Op:
    op = lookup(node.op)
    if op is None:
        raise UnsupportedError(f"There is no NumPy kernel for {node}.")
    return op


def infer(op: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any]) -> tuple[TensorType, ...]:
    """The result types, with the default dtype and quantization where the caller may choose others."""
    draft = Node(op, tuple(inputs), (), attrs)
    try:
        types = _known(draft).infer(draft)
    except NONSENSE as error:
        raise ModelError(f"{op} has operands or attributes that do not fit: {error}.") from error
    return (types,) if isinstance(types, TensorType) else tuple(types)


def make_node(
    op: str,
    inputs: Sequence[Value | None],
    attrs: Mapping[str, Any],
    types: Sequence[TensorType] | None = None,
    *,
    names: Sequence[str] = (),
    index: int | None = None,
    name: str = "",
    source: Source | None = None,
    arithmetic: Arithmetic = TVM,
) -> Node:
    """A node with new output values. If every operand is a constant, `arithmetic` evaluates it at once."""
    if types is None:
        types = infer(op, inputs, attrs)
    names = names or [""] * len(types)
    outputs = tuple(Value(type, label) for type, label in zip(types, names, strict=True))
    node = Node(op, tuple(inputs), outputs, attrs, index, name, source)
    for value in outputs:
        limits.TENSOR_BYTES.check(value.type.nbytes, f"The result of {node}, {value.type.brief},")
    if not all(value is None or value.is_constant for value in inputs):
        return node.defining()
    return replace(node, outputs=_folded_outputs(node, arithmetic)).defining()


def _folded_outputs(node: Node, arithmetic: Arithmetic) -> tuple[Value, ...]:
    missing = missing_weights(node.operands)
    if missing:
        return tuple(Value(value.type, value.name, missing=missing) for value in node.outputs)
    try:
        kernel = prepare(node, arithmetic)
    except UnsupportedError:
        return tuple(Value(value.type, value.name) for value in node.outputs)
    with np.errstate(all="ignore"):
        arrays = evaluate(node, kernel, [value.data if value else None for value in node.inputs])
    return tuple(Value(v.type, v.name, array) for v, array in zip(node.outputs, arrays, strict=True))


def prepare(node: Node, arithmetic: Arithmetic) -> Kernel:
    try:
        with np.errstate(all="ignore"):
            return _known(node).prepare(node, arithmetic)
    except NONSENSE as error:
        raise ModelError(f"Cannot prepare {node}: {error}. The model may be damaged.") from error


def evaluate(
    node: Node, kernel: Kernel, arrays: Sequence[Array | None], leading: tuple[int, ...] = ()
) -> list[Array]:
    """The node's outputs, which may share memory with its inputs. Their shapes start with `leading`."""
    try:
        result = kernel(*arrays)
        results = result if isinstance(result, list | tuple) else (result,)
        pairs = zip(results, node.outputs, strict=True)
        return [np.asarray(array, value.dtype).reshape(leading + value.shape) for array, value in pairs]
    except NONSENSE as error:
        raise ModelError(f"Cannot compute {node}: {error}. Check the model and its inputs.") from error


def no_kernel(node: Node, what: str) -> UnsupportedError:
    return UnsupportedError(f"There is no NumPy kernel for {node} with {what}.")


def macs(node: Node) -> int | None:
    """The multiply-accumulates of one run: 0 for an operator that has none, None for an unknown one."""
    if node.op == CALL:
        return sum(macs(inner) or 0 for inner in node.attrs["graph"].nodes)
    op = lookup(node.op)
    if op is None:
        return None
    return op.macs(node) if op.macs and not node.is_folded else 0


def batches(node: Node) -> bool:
    op = lookup(node.op)
    return bool(op and op.batches and op.batches(node))


def only_first_varies(node: Node) -> bool:
    """The usual `Op.batches` rule: the first input has a batch axis, and the others are constants."""
    x, *others = node.operands
    return x.type.rank > 0 and x.type.size > 0 and all(value.is_constant for value in others)
