"""Opaque operators in terms of simpler ones: by the standard's own functions, or spelled out here."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from offloadlab import ops
from offloadlab.base.errors import ModelError, UnsupportedError
from offloadlab.formats.onnx import recurrent
from offloadlab.formats.onnx.reader import read
from offloadlab.formats.onnx.serialized import (
    SerializedOperator,
    domain_of,
    is_unsized,
    original_of,
    schema_of,
)
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.ir.graph import collect

_OWN_DOMAIN = "definition"


def definition(node: Node) -> Graph | None:
    """A graph that computes the node's results from its operands that are not constant, each taken once."""
    original = original_of(node)
    if not original or domain_of(original.proto) or any(map(is_unsized, (*node.operands, *node.outputs))):
        return None
    try:
        own = _SPELLED_OUT.get(node.label)
        body = own(node, original.proto) if own else _function(node, original)
    except (ModelError, UnsupportedError):
        return None
    return body if body and [y.type for y in body.outputs] == [y.type for y in node.outputs] else None


def _type(value: Value) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype)), value.shape)


def _function(node: Node, original: SerializedOperator) -> Graph | None:
    opset = original.header.opsets.get("", 0)
    # The package's type stubs leave out all that concerns functions.
    schema: Any = schema_of(original.proto.op_type, opset)
    if schema is None or not (schema.has_function or schema.has_context_dependent_function):
        return None
    names = {x: f"operand{place}" for place, x in enumerate(dict.fromkeys(node.operands))}
    call = helper.make_node(schema.name, [names[x] if x else "" for x in node.inputs], original.proto.output)
    attributes = {
        name: each.default_value for name, each in schema.attributes.items() if each.default_value.name
    }
    call.attribute.extend((attributes | {each.name: each for each in original.proto.attribute}).values())

    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((each for each in versions if each <= opset), default=min(versions))
    if schema.has_function:
        serialized = schema.get_function_with_opset_version(version)
    else:
        types = [(_type(x) if x else onnx.TypeProto()).SerializeToString() for x in node.inputs]
        serialized = schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), types
        )
    function = onnx.FunctionProto.FromString(serialized)
    if not function.node:
        return None
    call.domain = function.domain = _OWN_DOMAIN
    graph = helper.make_graph(
        [call],
        schema.name,
        [helper.make_value_info(name, _type(x)) for x, name in names.items() if x.data is None],
        [onnx.ValueInfoProto(name=name) for name in call.output if name],
        [numpy_helper.from_array(x.data, name) for x, name in names.items() if x.data is not None],
    )
    opsets = [*function.opset_import, helper.make_opsetid(_OWN_DOMAIN, 1)]
    return read(helper.make_model(graph, opset_imports=opsets, functions=[function]).SerializeToString())


def _einsum(node: Node, proto: onnx.NodeProto) -> Graph | None:
    """For two operands, neither of which repeats a letter or is summed over alone."""
    equation = proto.attribute[0].s.decode(errors="replace").replace(" ", "") if proto.attribute else ""
    terms = re.fullmatch(r"([a-zA-Z]+),([a-zA-Z]+)->([a-zA-Z]+)", equation)
    if terms is None or len(node.operands) != 2 or node.output.dtype != "float32":
        return None
    left, right, result = terms.groups()
    own = {x: Value(x.type, x.name, x.data) for x in node.operands}
    a, b = (own[x] for x in node.operands)
    pairs = {*zip(left, a.shape, strict=False), *zip(right, b.shape, strict=False)}
    sizes = dict(pairs)
    batch = [letter for letter in result if letter in left and letter in right]
    summed = [letter for letter in left if letter in right and letter not in result]
    rows, columns = ([x for x in result if x in term and x not in batch] for term in (left, right))
    ranks = (len(batch + rows + summed), len(batch + summed + columns))
    if len(sizes) < len(pairs) or ranks != (a.type.rank, b.type.rank):
        return None
    if any(len(set(term)) < len(term) for term in (left, right)):
        return None

    def matrices(x: Value, term: str, *groups: Sequence[str]) -> Value:
        ordered = ops.transpose(x, [term.index(letter) for group in groups for letter in group])
        return ops.reshape(ordered, [math.prod(sizes[letter] for letter in group) for group in groups])

    product = ops.batch_matmul(
        matrices(a, left, batch, rows, summed), matrices(b, right, batch, summed, columns)
    )
    order = batch + rows + columns
    y = ops.transpose(ops.reshape(product, [sizes[x] for x in order]), [order.index(x) for x in result])
    return collect([y], [x for x in own.values() if not x.is_constant])


def _scatter(node: Node, proto: onnx.NodeProto) -> Graph | None:
    """With constant indices, which is how PyTorch exports an assignment to a slice."""
    own = {x: Value(x.type, x.name, x.data) for x in node.operands}
    x, indices, updates = (own[x] for x in node.operands)
    if indices.data is None or not updates.type.size or any(each.s != b"none" for each in proto.attribute):
        return None
    sizes = np.array(x.shape[: indices.shape[-1]])
    if ((indices.data < -sizes) | (indices.data >= sizes)).any():
        return None
    # For each value of the result, its place among those of x and then the updates.
    places = np.arange(x.type.size).reshape(x.shape)
    places[tuple(np.moveaxis(indices.data, -1, 0))] = x.type.size + np.arange(updates.type.size).reshape(
        updates.shape
    )
    y = _with_slab(x, updates, places)
    if y is None:
        both = ops.concatenate([ops.reshape(each, (-1,)) for each in (x, updates)])
        y = ops.gather(both, places.astype(np.int32))
    return collect([y], [x for x in own.values() if not x.is_constant])


def _with_slab(x: Value, updates: Value, places: Array) -> Value | None:
    """If the updates, in their order, replace a stretch of one axis: slices and a join, which NPUs have."""
    is_new = places >= x.type.size
    if not np.array_equal(places[is_new], x.type.size + np.arange(updates.type.size)):
        return None
    for axis, size in enumerate(x.shape):
        whole = np.flatnonzero(np.moveaxis(is_new, axis, 0).reshape(size, -1).all(1))
        if whole.size * x.type.size == updates.type.size * size and np.ptp(whole) + 1 == whole.size:
            first, end, before = int(whole[0]), int(whole[-1]) + 1, [None] * axis
            parts = [
                *([ops.slice(x, [*before, 0], [*before, first])] if first else []),
                ops.reshape(updates, (*x.shape[:axis], -1, *x.shape[axis + 1 :])),
                *([ops.slice(x, [*before, end], [*before, size])] if end < size else []),
            ]
            return ops.concatenate(parts, axis=axis) if parts[1:] else parts[0]
    return None


_SPELLED_OUT = {"Einsum": _einsum, "ScatterND": _scatter} | dict.fromkeys(
    recurrent.LAYERS, recurrent.unrolled
)
