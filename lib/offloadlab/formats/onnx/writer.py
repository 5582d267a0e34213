"""Writes a graph as an ONNX file.

The operators of a graph that was read from ONNX, or of a part of one, are copied, at their file's opset.
Any other graph is lowered, at the newest opset that ONNX Runtime runs.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx
from google.protobuf.message import EncodeError
from onnx import helper

from offloadlab.base.errors import ModelError, UnsupportedError
from offloadlab.formats.onnx import lowering
from offloadlab.formats.onnx.control import drop_dead_branches, lacks_branch
from offloadlab.formats.onnx.draft import Draft, Names, type_proto
from offloadlab.formats.onnx.serialized import (
    LACKING_KERNELS,
    OLDEST_OPSET,
    WRITTEN_OPSET,
    Header,
    SerializedOperator,
    domain_of,
    inner_names,
    is_unsized,
    operator_name,
    original_of,
    schema_of,
    subgraphs,
    with_inner_nodes,
)
from offloadlab.formats.onnx.taps import private_int8_pairs, store_unsigned
from offloadlab.ir import CALL, Graph, Node, Value
from offloadlab.ir.control import all_nodes
from offloadlab.ops.composite import COMPOSITE

# Builds of ONNX Runtime for other providers, or on boards, lag behind. What we send them needs no more.
_OLDEST_LOWERED_OPSET = 22
_CONVERSIONS = ("quantize", "dequantize")
_TAG = re.compile(r"<operator (\d+)>")


def write(graph: Graph) -> bytes:
    return _Writer(graph, for_runtime=False, zeros_if_missing=False).serialized()


def for_runtime(
    graph: Graph, taps: Sequence[Value] = (), on_cpu: bool = False, zeros_if_missing: bool = False
) -> bytes:
    """The model to give ONNX Runtime: `taps` are further outputs, and each node's name holds its index."""
    writer = _Writer(replace(graph, outputs=(*graph.outputs, *taps)), True, zeros_if_missing)
    return writer.serialized(private_int8_pairs(graph, taps) if on_cpu else ())


def operator_index(node_name: str) -> int | None:
    """The index in a node name from `for_runtime`, or in one that ONNX Runtime has derived from it."""
    found = _TAG.search(node_name)
    return int(found[1]) if found else None


def foreign_quantized(graph: Graph) -> list[Node]:
    """The nodes that compute on quantized data and are not from an ONNX file. They cannot be written."""
    running = (node for node in _all_nodes(graph) if not node.is_folded)
    return [node for node in running if lowering.is_quantized(node) and not _unchanged_original(node)]


def _all_nodes(graph: Graph) -> Iterator[Node]:
    """The graph's nodes, with the body of each call in place of the call."""
    pending = [graph]
    while pending:
        for node in pending.pop().nodes:
            if node.op == CALL:
                pending.append(node.attrs["graph"])
            else:
                yield node


def _unchanged_original(node: Node) -> SerializedOperator | None:
    original = original_of(node)
    return original if original and original.operands_for(node) is not None else None


def _unpacks_weights(node: Node) -> bool:
    """Whether it dequantizes constant weights. For blockwise or 4-bit ones, only the label shows that."""
    is_ours = node.op == "dequantize" and node.input(0).quant is not None
    return node.is_folded and (is_ours or node.label == "DequantizeLinear")


def _is_written(node: Node) -> bool:
    """Whether the file needs the node. Most folded nodes can be replaced by their results."""
    return not node.is_folded or _unpacks_weights(node)


class _Writer:
    def __init__(self, graph: Graph, for_runtime: bool, zeros_if_missing: bool) -> None:
        self._graph, self._for_runtime = graph, for_runtime
        self._model = onnx.ModelProto(producer_name="offloadlab")
        self._node_names = Names()
        nodes = list(_all_nodes(graph))
        originals = [original for original in map(original_of, nodes) if original]
        self._headers = list(dict.fromkeys(original.header for original in originals))
        self._opset = WRITTEN_OPSET
        if for_runtime:
            self._opset = max([_OLDEST_LOWERED_OPSET, *map(_standard_opset, self._headers)])
        self._all_from_file = len(self._headers) == 1 and all(
            map(_unchanged_original, filter(_is_written, nodes))
        )
        if self._all_from_file:
            self._opset = _standard_opset(self._headers[0])
        # An operator that only a later opset has needs that one, even if no runtime then loads the file.
        later = (_since(s) for node in nodes if (s := original_of(node)) and _cannot_be_lowered(node))
        self._opset = max([self._opset, *(version for version in later if version > WRITTEN_OPSET)])
        reserved = (name for original in originals for name in inner_names(original.proto))
        self._draft = Draft(self._model.graph, reserved, zeros_if_missing)
        # The names of inputs and outputs are the model's interface, so they are served first.
        self._promised = {
            value: self._draft.names.fresh(value.name or f"{role}_{position}")
            for role, values in (("input", graph.inputs), ("output", graph.outputs))
            for position, value in enumerate(dict.fromkeys(values))
            if role == "input" or (value in graph.producer and not value.is_constant)
        }

    def serialized(self, unsigned: Sequence[Value] = ()) -> bytes:
        graph, proto = self._graph, self._model.graph
        proto.name = graph.origin.name or "graph"
        for value in graph.inputs:
            self._draft.written[value] = self._promised.pop(value)
            proto.input.append(self._declaration(value))
        if self._for_runtime and any(map(lacks_branch, all_nodes(graph))):
            # With open sizes, as in the user's file, that branch fails only if it is taken.
            for dim in (dim for entry in proto.input for dim in entry.type.tensor_type.shape.dim):
                dim.Clear()
        for node in graph.nodes:
            # For a runtime, the readers of dequantized weights bring them along.
            if not (self._for_runtime and self._all_from_file and _unpacks_weights(node)):
                self._add(node)
        if self._for_runtime:
            _spell_out_zero_points(self._draft)
        store_unsigned(self._draft, unsigned)
        proto.output.extend([self._declaration(value) for value in graph.outputs])
        self._add_header()
        try:
            return self._model.SerializeToString()
        except (EncodeError, ValueError):
            raise UnsupportedError(
                "The model is larger than 2 GB, the most that one ONNX file holds. Work on a part of it."
            ) from None

    def _declaration(self, value: Value) -> onnx.ValueInfoProto:
        type = value.encoding if is_unsized(value) else type_proto(value.type)
        return helper.make_value_info(self._draft.name(value), type)

    def _add_header(self) -> None:
        model, opsets = self._model, dict[str, int]()
        for header in self._headers:
            opsets.update(header.opsets)
            model.functions.extend(header.functions)
            helper.set_model_props(model, dict(header.metadata))
        nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
        nodes = [inner for node in nodes for inner in with_inner_nodes(node)]
        domains = sorted({domain_of(node) for node in nodes} - {""})
        standard = helper.make_opsetid("", self._opset if model.functions else _runnable(self._opset, nodes))
        model.opset_import.extend([standard, *(helper.make_opsetid(d, opsets.get(d, 1)) for d in domains)])
        # Before version 4 every constant had to be an input too, and before 8 there were no functions.
        model.ir_version = max(helper.find_min_ir_version_for([standard]), 8 if model.functions else 4)

    def _add(self, node: Node, index: int | None = None) -> None:
        """Copies, inlines or lowers a node. For a piece of a composite or call, `index` is the whole's."""
        index = node.index if index is None else index
        original = _unchanged_original(node)
        as_in_file = original and _standard_opset(original.header) == self._opset >= _since(original)
        if node.is_folded and (node.output.missing or not (as_in_file or _unpacks_weights(node))):
            return
        if original and (as_in_file or _cannot_be_lowered(node)):
            self._copy(node, original, index)
        elif node.op in (CALL, COMPOSITE):
            self._inline(node, node.attrs["graph" if node.op == CALL else "body"], index)
        else:
            self._lower(node, index)

    def _inline(self, node: Node, body: Graph, index: int | None) -> None:
        draft = self._draft
        arguments = [draft.name(value) for value in node.inputs[: len(body.inputs)]]
        outside = {value: draft.written[value] for value in body.inputs if value in draft.written}
        draft.written.update(zip(body.inputs, arguments, strict=True))
        for inner in body.nodes:
            self._add(inner, index)
        results = [draft.name(value) for value in body.outputs]
        draft.written.update(outside)
        self._name_results(node, results, len(draft.graph.node), index)

    def _lower(self, node: Node, index: int | None) -> None:
        start = len(self._draft.graph.node)
        self._name_results(node, lowering.lower(self._draft, node), start, index)

    def _name_results(self, node: Node, results: Sequence[str], start: int, index: int | None) -> None:
        """Puts the node's own names on its results, and on the ONNX nodes from `start` on."""
        draft, protos = self._draft, self._draft.graph.node
        for value, result in zip(node.outputs, results, strict=True):
            maker = next((proto for proto in protos[start:] if result in proto.output), None)
            if maker is None and value not in self._promised:
                draft.written[value] = result
                continue
            if maker is None:
                result, maker = draft.add("Identity", result), protos[-1]
            maker.output[list(maker.output).index(result)] = self._new_name(value)
        for proto in protos[start:]:
            proto.name = self._node_name(node, index)

    def _copy(self, node: Node, original: SerializedOperator, index: int | None) -> None:
        if not _same_signature(original, self._opset):
            raise ModelError(
                f"{node} was serialized for opset {original.header.opsets.get('')}, and cannot share a file "
                f"with operators of opset {self._opset}. Convert the model with onnx.version_converter first."
            )
        operands = original.operands_for(node) or {}
        names = {old: self._operand_name(node, value) for old, value in operands.items()}
        proto = self._draft.graph.node.add()
        proto.CopyFrom(original.proto)
        _rename_operands(proto, names)
        if self._for_runtime:
            drop_dead_branches(proto, node)
        results = iter(node.outputs)
        proto.output[:] = [name and self._new_name(next(results)) for name in original.proto.output]
        proto.name = self._node_name(node, index)

    def _operand_name(self, reader: Node, value: Value) -> str:
        """The name of a copied operator's input, after writing the DequantizeLinear that gives it, if any.

        A runtime picks integer kernels only if it sees that weights are dequantized integers. With
        session.x64quantprecision, ONNX Runtime fails on int8 weights that have two readers, so for a
        runtime each reader gets its own.
        """
        draft, maker = self._draft, value.made_by
        if not value.is_constant:
            return draft.name(value)
        while self._for_runtime and maker and maker.label == "Identity" and maker.op == "reshape":
            value, maker = maker.input(0), maker.input(0).made_by
        if maker and _unpacks_weights(maker) and (self._for_runtime or value not in draft.written):
            self._add(maker)
        elif (
            self._for_runtime
            and value.dtype == "int8"
            and (reader.is_folded or reader.op not in _CONVERSIONS)
        ):
            return draft.name(draft.data(value))
        return draft.name(value)

    def _new_name(self, value: Value) -> str:
        name = self._promised.pop(value, None) or self._draft.names.fresh(value.name or "tensor")
        self._draft.written[value] = name
        return name

    def _node_name(self, node: Node, index: int | None) -> str:
        wanted = f"<operator {index}>" if self._for_runtime else node.name
        return wanted and self._node_names.fresh(wanted)


def _spell_out_zero_points(draft: Draft) -> None:
    """Gives int8 weights that have several scales and no zero point one zero for each scale.

    With session.x64quantprecision, ONNX Runtime would make up a single one, and then fail on it when it runs.
    """
    graphs = [draft.graph, *(body for node in draft.graph.node for body in subgraphs(node))]
    nodes = [node for graph in graphs for node in graph.node]
    stored = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    stored |= {node.output[0]: node.attribute[0].t for node in nodes if operator_name(node) == "Constant"}
    for node in nodes:
        operands = [stored.get(name) for name in node.input if name]
        if node.op_type == "DequantizeLinear" and len(operands) == 2:
            weights, scales = operands
            if weights and scales and weights.data_type == onnx.TensorProto.INT8 and scales.dims:
                node.input[2:] = [draft.name(np.zeros(tuple(scales.dims), np.int8))]


def _standard_opset(header: Header) -> int:
    return min(max(header.opsets.get("", WRITTEN_OPSET), OLDEST_OPSET), WRITTEN_OPSET)


def _runnable(opset: int, nodes: Sequence[onnx.NodeProto]) -> int:
    """The opset to declare: one lower if ONNX Runtime has a needed kernel only there, and all nodes fit."""
    standard = [node for node in nodes if not domain_of(node)]
    if opset != WRITTEN_OPSET or LACKING_KERNELS.isdisjoint(node.op_type for node in standard):
        return opset
    for node in standard:
        schema = schema_of(node.op_type, opset - 1)
        if schema is None or any(attribute.name not in schema.attributes for attribute in node.attribute):
            return opset
    return opset - 1


def _since(original: SerializedOperator) -> int:
    """The standard opset in which the operator, with all that it contains, got the form it has."""
    proto, opset = original.proto, original.header.opsets.get("", OLDEST_OPSET)
    # Opset 29 lets Gemm take data of any rank, and changes nothing for matrices.
    if opset <= WRITTEN_OPSET or (proto.op_type == "Gemm" and original.outputs[0].type.rank == 2):
        return min(opset, WRITTEN_OPSET)
    schemas = (schema_of(inner.op_type, opset) for inner in with_inner_nodes(proto) if not domain_of(inner))
    return max((schema.since_version for schema in schemas if schema), default=0)


def _cannot_be_lowered(node: Node) -> bool:
    pieces = node.attrs["body"].nodes if node.op == COMPOSITE else (node,)
    return _is_written(node) and not all(map(lowering.can_lower, pieces))


def _same_signature(original: SerializedOperator, opset: int) -> bool:
    """Whether the operator is serialized alike in that opset. Most revisions only admit more dtypes."""
    proto = original.proto
    own = max(original.header.opsets.get("", opset), OLDEST_OPSET)
    if domain_of(proto) or own == opset:
        return True
    for inner in with_inner_nodes(proto):
        old, new = (schema_of(inner.op_type, v) for v in (own, opset))
        if old and new and old.since_version != new.since_version:
            old_inputs, new_inputs = ([formal.name for formal in schema.inputs] for schema in (old, new))
            defaults_kept = all(
                name in new.attributes and new.attributes[name].default_value == attribute.default_value
                for name, attribute in old.attributes.items()
            )
            if new.deprecated or old_inputs != new_inputs[: len(old_inputs)] or not defaults_kept:
                return False
    return True


def _rename_operands(proto: onnx.NodeProto, names: Mapping[str, str]) -> None:
    proto.input[:] = [names.get(name, name) for name in proto.input]
    for body in subgraphs(proto):
        for inner in body.node:
            inner.input[:] = [names.get(name, name) for name in inner.input]
        for output in body.output:
            output.name = names.get(output.name, output.name)
