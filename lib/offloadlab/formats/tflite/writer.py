"""Writes a graph as a TFLite file. Operators that came from one are copied, and the others are lowered."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from offloadlab.base.errors import ModelError
from offloadlab.formats.tflite.lowering import lower
from offloadlab.formats.tflite.opaque import calls_subgraphs
from offloadlab.formats.tflite.operators.registry import OPERATORS
from offloadlab.formats.tflite.operators.writing import OperatorSpec
from offloadlab.formats.tflite.schema_values import TYPE_CODES, numbers
from offloadlab.formats.tflite.serialized import File, SerializedOperator, SerializedTensor
from offloadlab.ir import CALL, OPAQUE, Array, Graph, Node, Value
from offloadlab.ops.registry import NONSENSE
from offloadlab.units import fuse_graph, fused_units

_ALIGNMENT = 16


@dataclass(frozen=True)
class Written:
    """A TFLite file, and where the graph's values and nodes are in it."""

    data: bytes
    tensors: Mapping[Value, int]
    """The tensor index of each value. Values inside a fused chain have none."""
    operators: Sequence[tuple[Node, ...]]
    """For each operator of the file, the graph's nodes that it stands for, or helps to."""


def write(graph: Graph, plain_names: bool = False) -> Written:
    """Serializes a graph. For toolchains, `plain_names` calls tensor N "tN" and marks no axis dynamic."""
    try:
        return _Writer(graph, plain_names).written()
    except flatbuffers.builder.BuilderSizeError:
        raise ModelError("The model is larger than the 2 GB that a TFLite flatbuffer can hold.") from None
    except NONSENSE as error:
        raise ModelError(f"Cannot write the model as TFLite: {error}. It may be damaged.") from error


class _AlignedBuffer(schema.BufferT):
    def Pack(self, builder: Any) -> Any:
        builder.Prep(_ALIGNMENT, len(self.data))
        return super().Pack(builder)


def _unchanged_original(node: Node) -> SerializedOperator | None:
    """The node as its file serialized it, unless a pass has changed more than where its inputs come from."""
    original = node.source.encoding if node.source else None
    if not isinstance(original, SerializedOperator) or len(node.inputs) != len(original.input_positions):
        return None
    before = [
        original.operands[position] if position < len(original.operands) else None
        for position in original.input_positions
    ]
    unchanged = (
        (node.op, node.attrs) == (original.op, original.attrs)
        and tuple(value.type for value in node.outputs) == original.results
        and [x and x.type for x in before] == [x and x.type for x in node.inputs]
    )
    return original if unchanged or node.op == OPAQUE else None


def _has_qdq_groups(graph: Graph) -> bool:
    """Whether dequantize → operator → quantize means a quantized operator, and not one in floats."""
    return graph.origin.format == "onnx"


def _dequantizes_weights(node: Node) -> bool:
    return node.op == "dequantize" and node.input(0).quant is not None


def _inlined(call: Node) -> Iterator[Node]:
    """The nodes of the called graph, wired to the call's own inputs and outputs."""
    body = fuse_graph(call.attrs["graph"], _has_qdq_groups(call.attrs["graph"]))
    outer = dict(zip(body.inputs, call.operands, strict=True))
    for inner, result in zip(body.outputs, call.outputs, strict=True):
        if not inner.is_constant:
            outer.setdefault(inner, result)
    for node in body.nodes:
        if not node.is_folded:
            outputs = tuple(outer.setdefault(value, Value(value.type, value.name)) for value in node.outputs)
            moved = replace(node, inputs=tuple(x and outer.get(x, x) for x in node.inputs), outputs=outputs)
            yield from _inlined(moved) if moved.op == CALL else [moved]
    for inner, result in zip(body.outputs, call.outputs, strict=True):
        if outer.get(inner) is not result:
            yield Node("reinterpret", (outer.get(inner, inner),), (result,))


class _Writer:
    def __init__(self, graph: Graph, plain_names: bool) -> None:
        self.graph, self.plain_names = graph, plain_names
        self.model = schema.ModelT(
            version=3, operatorCodes=[], buffers=[schema.BufferT()], description="offloadlab"
        )
        self.main = schema.SubGraphT(tensors=[], operators=[], name="main")
        self.indices: dict[Value, int] = {}
        self.codes: dict[tuple[Any, ...], int] = {}
        self.copied_buffers: dict[tuple[File, int], int] = {}
        self.sources: list[tuple[Node, ...]] = []
        self.computed: set[Value] = set()
        file = graph.origin.encoding
        is_whole = isinstance(file, File) and file.boundary == (graph.inputs, graph.outputs)
        self.whole: File | None = file if is_whole else None
        """The file that the graph was read from, if the graph is still all of it."""

    def written(self) -> Written:
        work = [(node, _unchanged_original(node), sources) for node, sources in self._nodes()]
        read = {value for node, _, _ in work if not node.is_folded for value in node.operands}
        work = [
            (node, original, sources)
            for node, original, sources in work
            if original or not node.is_folded or (_dequantizes_weights(node) and node.output in read)
        ]
        self.computed = {value for node, _, _ in work for value in node.outputs}
        if self.whole and len(self.graph.nodes) == len(self.whole.model.subgraphs[0].operators or ()):
            self._keep_tensor_order(self.whole)
        else:
            self.whole = None
        self.main.inputs = [self._tensor(value) for value in self.graph.inputs]
        for node, original, sources in work:
            for operator in [self._rewired(node, original)] if original else map(self._operator, lower(node)):
                self.main.operators.append(operator)
                self.sources.append(sources)
        self.main.outputs = [self._tensor(value) for value in self.graph.outputs]
        self.model.subgraphs = [self.main]
        callers = [
            original.file for _, original, _ in work if original and calls_subgraphs(original.operator)
        ]
        if file := self.whole or next(iter(callers), None):
            self.model.subgraphs += [self._copied_subgraph(file, other) for other in file.model.subgraphs[1:]]
        if self.whole:
            self._copy_descriptions(self.whole)
        builder = flatbuffers.Builder(1024)
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return Written(bytes(builder.Output()), self.indices, self.sources)

    def _nodes(self) -> Iterator[tuple[Node, tuple[Node, ...]]]:
        """What is to be written, each with the graph's nodes that it stands for."""
        fused = fuse_graph(self.graph, _has_qdq_groups(self.graph))
        units = [] if fused is self.graph else fused_units(self.graph, _has_qdq_groups(self.graph))
        members = {unit.nodes[-1].outputs: unit.nodes for unit in units}
        for node in fused.nodes:
            for part in _inlined(node) if node.op == CALL else [node]:
                yield part, members.get(node.outputs) or (node,)

    def _keep_tensor_order(self, file: File) -> None:
        """Gives every tensor its old index, which signatures and metadata such as a memory plan rely on."""
        values = {index: value for value, index in file.tensor_index.items()}
        for index, tensor in enumerate(file.model.subgraphs[0].tensors):
            if index not in values:
                self._append(self._copied_tensor(file, tensor))
                continue
            self._tensor(values[index])
            if not self.plain_names and len(numbers(tensor.shapeSignature)) == values[index].type.rank:
                sizes = zip(numbers(tensor.shapeSignature), values[index].shape, strict=True)
                self.main.tensors[index].shapeSignature = [
                    -1 if old < 0 else new for old, new in sizes
                ] or None
        self.indices.update(file.tensor_index)

    def _copy_descriptions(self, file: File) -> None:
        original = file.model
        self.model.description, self.main.name = original.description, original.subgraphs[0].name
        self.model.metadata = [
            schema.MetadataT(entry.name, self._copied_buffer(file, entry.buffer))
            for entry in original.metadata or ()
        ]
        self.model.signatureDefs = [copy.copy(signature) for signature in original.signatureDefs or ()]
        for signature in self.model.signatureDefs:
            if signature.subgraphIndex == 0:
                signature.inputs = [x for x in signature.inputs or () if x.tensorIndex in self.main.inputs]

    def _buffer(self, data: Array) -> int:
        if not data.size:
            return 0
        self.model.buffers.append(_AlignedBuffer(np.ascontiguousarray(data).reshape(-1).view(np.uint8)))
        return len(self.model.buffers) - 1

    def _copied_buffer(self, file: File, index: int) -> int:
        if (file, index) not in self.copied_buffers:
            self.copied_buffers[file, index] = self._buffer(file.buffer(index))
        return self.copied_buffers[file, index]

    def _copied_tensor(self, file: File, tensor: Any) -> Any:
        tensor = copy.copy(tensor)
        tensor.buffer = self._copied_buffer(file, tensor.buffer)
        return tensor

    def _copied_subgraph(self, file: File, subgraph: Any) -> Any:
        subgraph = copy.copy(subgraph)
        subgraph.tensors = [self._copied_tensor(file, tensor) for tensor in subgraph.tensors or ()]
        subgraph.operators = [self._copied_operator(file, operator) for operator in subgraph.operators or ()]
        return subgraph

    def _copied_operator(self, file: File, operator: Any) -> Any:
        code, operator = file.model.operatorCodes[operator.opcodeIndex], copy.copy(operator)
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        operator.opcodeIndex, operator.debugMetadataIndex = (
            self._code(number, code.version, code.customCode),
            -1,
        )
        return operator

    def _code(self, number: int, version: int, custom: bytes | None = None) -> int:
        if (number, version, custom) not in self.codes:
            self.codes[number, version, custom] = len(self.codes)
            self.model.operatorCodes.append(schema.OperatorCodeT(min(number, 127), custom, version, number))
        return self.codes[number, version, custom]

    def _append(self, tensor: Any) -> int:
        if self.plain_names:
            tensor.name, tensor.shapeSignature = f"t{len(self.main.tensors)}", None
        self.main.tensors.append(tensor)
        return len(self.main.tensors) - 1

    def _tensor(self, value: Value | None) -> int:
        if value is None:
            return -1
        if value not in self.indices:
            self.indices[value] = self._append(self._new_tensor(value))
        return self.indices[value]

    def _new_tensor(self, value: Value) -> Any:
        if isinstance(value.encoding, SerializedTensor):
            return self._copied_tensor(value.encoding.file, value.encoding.tensor)
        if value.missing:
            raise ModelError(f"Cannot write {value!r}, whose contents are missing: {value.missing}.")
        if value.dtype not in TYPE_CODES:
            raise ModelError(f"Cannot write {value!r}: TFLite has no such dtype.")
        tensor = schema.TensorT(
            np.array(value.shape, np.int32), TYPE_CODES[value.dtype], name=value.name, hasRank=True
        )
        if value.data is not None and value not in self.computed:
            tensor.buffer = self._buffer(value.data)
        if value.quant is not None:
            tensor.quantization = schema.QuantizationParametersT(
                scale=np.array(value.quant.scales, np.float32),
                zeroPoint=np.array(value.quant.zero_points, np.int64),
                quantizedDimension=value.quant.axis or 0,
            )
        return tensor

    def _rewired(self, node: Node, original: SerializedOperator) -> Any:
        """A copy of the original operator that reads and writes the node's values."""
        file, operands = original.file, list(original.operands)
        for position, value in zip(original.input_positions, node.inputs, strict=True):
            if position < len(operands):
                operands[position] = value
        if self.plain_names and node.op in ("conv2d", "dense") and not node.optional_input(2):
            return self._operator(list(lower(node))[-1])
        operator = self._copied_operator(file, original.operator)
        operator.inputs = [self._tensor(value) for value in operands]
        operator.outputs = [self._tensor(value) for value in node.outputs]
        if not self.whole and operator.intermediates is not None:
            tensors = file.model.subgraphs[0].tensors
            operator.intermediates = [
                self._append(self._copied_tensor(file, tensors[index]))
                for index in numbers(operator.intermediates)
            ]
        return operator

    def _operator(self, spec: OperatorSpec) -> Any:
        known = OPERATORS[spec.name]
        table = known.options.__name__.removesuffix("T") if known.options else "NONE"
        return schema.OperatorT(
            self._code(getattr(schema.BuiltinOperator, spec.name), known.version),
            inputs=[self._tensor(value) for value in spec.inputs],
            outputs=[self._tensor(value) for value in spec.outputs],
            builtinOptionsType=getattr(schema.BuiltinOptions, table),
            builtinOptions=known.options and known.options(**spec.options),
        )
