"""Writes a graph as a TFLite file. Operators that came from one are copied, and the others are lowered."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from offloadlab.base.errors import ModelError
from offloadlab.formats.tflite import descriptions, dynamic, provenance, variables
from offloadlab.formats.tflite.dynamic import Step
from offloadlab.formats.tflite.lowering import lower
from offloadlab.formats.tflite.opaque import calls_subgraphs
from offloadlab.formats.tflite.operators.registry import OPERATORS, WRITERS
from offloadlab.formats.tflite.operators.writing import OperatorSpec
from offloadlab.formats.tflite.packing import AlignedBuffer, pack
from offloadlab.formats.tflite.schema_values import TYPE_CODES, numbers
from offloadlab.formats.tflite.serialized import File, SerializedOperator, SerializedTensor
from offloadlab.formats.tflite.versions import version_of
from offloadlab.ir import CALL, OPAQUE, Array, Graph, Node, Value
from offloadlab.ops.registry import NONSENSE
from offloadlab.ops.variables import is_variable_operator
from offloadlab.units import fuse_graph, fused_units


@dataclass(frozen=True)
class Written:
    """A TFLite file, and where the graph's values and nodes are in it."""

    data: bytes
    tensors: Mapping[Value, int]
    """The tensor index of each value. Values inside a fused chain have none."""
    operators: Sequence[tuple[Node, ...]]
    """For each operator of the file, the graph's nodes that it stands for, or helps to."""
    lost: Sequence[str] = ()
    """What the file that the graph came from has, and this one does not."""


def write(graph: Graph, plain_names: bool = False) -> Written:
    """Serializes a graph, with all that its file said about it and that is still true.

    `plain_names` is for a strict parser: tensor N is called "tN", no axis is marked as dynamic, and every
    convolution and dense layer has a bias.
    """
    try:
        return _Writer(graph, plain_names).written()
    except NONSENSE as error:
        raise ModelError(f"Cannot write the model as TFLite: {error}. It may be damaged.") from error


def as_loaded(graph: Graph) -> Written | None:
    """The very file that the graph was read from. None if the graph is no longer that."""
    file = graph.origin.encoding
    if graph.origin.data is None or not isinstance(file, File) or not file.is_all_of(graph):
        return None
    return Written(file.data, file.tensor_index, [(node,) for _, node in sorted(graph.by_index.items())])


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
        self.buffers: dict[tuple[int, int], int] = {}
        """By the address and length of their bytes, so that constants which shared a buffer still do."""
        self.computed: set[Value] = set()
        file = graph.origin.encoding
        self.file: File | None = file if isinstance(file, File) else None
        self.is_whole = self.file is not None and self.file.is_all_of(graph)
        self.ends = self.file and descriptions.ends_of(graph, self.file)

    def written(self) -> Written:
        steps = list(self._steps())
        self.computed = {value for step in steps for value in step.outputs}
        marks, lost = self._dynamic_axes(steps)
        if self.file and self.is_whole:
            self._keep_tensor_order(self.file)
        self.main.inputs = [self._tensor(value) for value in self.graph.inputs]
        self.main.operators = [self._operator(step, marks) for step in steps]
        self.main.outputs = [self._tensor(value) for value in self.graph.outputs]
        for value, axes in marks.items():
            signature = [-1 if axis in axes else size for axis, size in enumerate(value.shape)]
            self.main.tensors[self.indices[value]].shapeSignature = signature if axes else None

        copied = (step.content for step in steps if isinstance(step.content, SerializedOperator))
        called = next((original.file for original in copied if calls_subgraphs(original.operator)), None)
        self.model.subgraphs = [self.main]
        if file := self.file if self.ends else called:
            self.model.subgraphs += [self._copied_subgraph(file, other) for other in file.model.subgraphs[1:]]
            self._retype_initial_state(file)
        if self.file and self.ends:
            lost += self._copy_descriptions(self.file, self.ends)
            data, lost_zip = descriptions.with_zip(pack(self.model), self.file)
            lost += lost_zip
        else:
            self._record_conversion(steps)
            data = pack(self.model)
            lost += descriptions.all_of(self.file, keeps_subgraphs=bool(called)) if self.file else []
        return Written(data, self.indices, [step.sources for step in steps], tuple(lost))

    def _retype_initial_state(self, file: File) -> None:
        """CALL_ONCE must give a variable the type that it has now, which quantization changes."""
        states = {state.name: state for state in self.graph.hidden_state}
        for index in variables.initialisers(file, file.model.subgraphs[0]):
            subgraph, replaced = self.model.subgraphs[index], set()
            for place, name in variables.assignments(file, file.model.subgraphs[index]):
                operator, state = subgraph.operators[place], states.get(name)
                handle, old = numbers(operator.inputs)
                if state and subgraph.tensors[old].type != TYPE_CODES[state.before.dtype]:
                    start = Value(state.before.type, f"initial {name}", state.initial)
                    operator.inputs = [handle, len(subgraph.tensors)]
                    subgraph.tensors.append(self._new_tensor(start))
                    replaced.add(old)
            for operator in subgraph.operators:
                replaced -= {*numbers(operator.inputs), *numbers(operator.outputs)}
            for old in replaced:
                subgraph.tensors[old] = schema.TensorT(np.zeros(1, np.int32))
            if replaced:
                self._empty_unused_buffers()

    def _empty_unused_buffers(self) -> None:
        used = {tensor.buffer for subgraph in self.model.subgraphs for tensor in subgraph.tensors}
        for key, index in list(self.buffers.items()):
            if index not in used:
                self.model.buffers[self.buffers.pop(key)] = schema.BufferT()

    def _steps(self) -> Iterator[Step]:
        work = list(self._nodes())
        read = {value for node, _ in work if not node.is_folded for value in node.operands}
        for node, sources in work:
            needs_bias = self.plain_names and node.op in ("conv2d", "dense") and not node.optional_input(2)
            if is_variable_operator(node):
                yield from self._variable_steps(node, sources)
            elif not needs_bias and (original := _unchanged_original(node)):
                operands = list(original.operands)
                for position, value in zip(original.input_positions, node.inputs, strict=True):
                    if position < len(operands):
                        operands[position] = value
                yield Step(operands, node.outputs, original, sources)
            elif not node.is_folded or (_dequantizes_weights(node) and node.output in read):
                yield from (Step(spec.inputs, spec.outputs, spec, sources) for spec in lower(node))

    def _variable_steps(self, node: Node, sources: tuple[Node, ...]) -> Iterator[Step]:
        """Where the state is among the inputs and outputs, as in a part of a model, only copies are left."""
        hidden = {state.name for state in self.graph.hidden_state}
        if self.is_whole or (
            variables.state_name(node.attrs["variable"]) in hidden if node.outputs else hidden
        ):
            assert node.source is not None, "only a file has variables"
            yield Step(*variables.as_in_file(node, node.source.encoding), node.source.encoding, sources)
        elif node.outputs:
            copied = Node("reshape", node.inputs, node.outputs, {"shape": node.output.shape})
            yield from (Step(spec.inputs, spec.outputs, spec, sources) for spec in WRITERS["reshape"](copied))

    def _nodes(self) -> Iterator[tuple[Node, tuple[Node, ...]]]:
        """What is to be written, each with the graph's nodes that it stands for."""
        fused = fuse_graph(self.graph, _has_qdq_groups(self.graph))
        units = [] if fused is self.graph else fused_units(self.graph, _has_qdq_groups(self.graph))
        members = {unit.nodes[-1].outputs: unit.nodes for unit in units}
        for node in fused.nodes:
            for part in _inlined(node) if node.op == CALL else [node]:
                yield part, members.get(node.outputs) or (node,)

    def _dynamic_axes(self, steps: Sequence[Step]) -> tuple[dynamic.Marks, list[str]]:
        if self.plain_names or not self.file or not self.ends:
            return {}, []
        if self.is_whole and not self.file.bound:
            return dynamic.as_in(self.file), []
        return dynamic.still_dynamic(steps, self.file, self.ends.inputs)

    def _keep_tensor_order(self, file: File) -> None:
        """Gives every tensor its old index, which metadata such as a memory plan relies on."""
        values = {index: value for value, index in file.tensor_index.items()}
        for index, tensor in enumerate(file.model.subgraphs[0].tensors):
            if index in values:
                self._tensor(values[index])
            else:
                self._append(self._copied_tensor(file, tensor))
        self.indices.update(file.tensor_index)

    def _copy_descriptions(self, file: File, ends: descriptions.Ends) -> list[str]:
        """Returns what is lost."""
        original, main = file.model, file.model.subgraphs[0]
        self.model.description, self.main.name = original.description, main.name
        self.model.signatureDefs = descriptions.signatures(file, ends, self.graph, self.indices)
        self.model.externalBufferGroups = original.externalBufferGroups
        self.model.externalBuffers = original.externalBuffers
        if original.metadataBuffer is not None:
            self.model.metadataBuffer = [self._buffer(file.buffer(at)) for at in original.metadataBuffer]
        keeps_numbers = self.is_whole and not file.is_resized and len(self.main.tensors) == len(main.tensors)
        kept, lost = descriptions.metadata(file, ends, self.model.operatorCodes, keeps_numbers)
        self.model.metadata = [
            schema.MetadataT(name, self._buffer(np.frombuffer(content, np.uint8))) for name, content in kept
        ]
        self.main.debugMetadataIndex = main.debugMetadataIndex if self.is_whole else -1
        return [*descriptions.renamings(file, ends), *lost]

    def _record_conversion(self, steps: Sequence[Step]) -> None:
        if not self.graph.origin.converted_from:
            return
        makers = {}
        for place, step in enumerate(steps):
            # What lowering adds, such as a convolution's PAD, has no name yet.
            tensor, node = self.main.tensors[self.indices[step.outputs[0]]], step.sources[0]
            tensor.name = tensor.name or f"{node.output.name}/operator_{place}"
            makers[tensor.name] = node
        content = np.frombuffer(provenance.packed(self.graph.origin, makers), np.uint8)
        self.model.metadata = [schema.MetadataT(provenance.NAME, self._buffer(content))]

    def _buffer(self, data: Array) -> int:
        if not data.size:
            return 0
        content = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        key = (content.ctypes.data, content.size)
        if key not in self.buffers:
            self.buffers[key] = len(self.model.buffers)
            self.model.buffers.append(AlignedBuffer(content))
        return self.buffers[key]

    def _copied_tensor(self, file: File, tensor: Any) -> Any:
        tensor = copy.copy(tensor)
        tensor.buffer = self._buffer(file.buffer(tensor.buffer))
        return tensor

    def _copied_subgraph(self, file: File, subgraph: Any) -> Any:
        subgraph = copy.copy(subgraph)
        if not self.is_whole:
            subgraph.debugMetadataIndex = -1
        subgraph.tensors = [self._copied_tensor(file, tensor) for tensor in subgraph.tensors or ()]
        subgraph.operators = [self._copied_operator(file, operator) for operator in subgraph.operators or ()]
        return subgraph

    def _copied_operator(self, file: File, operator: Any) -> Any:
        code, operator = file.model.operatorCodes[operator.opcodeIndex], file.detached(operator)
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        operator.opcodeIndex = self._code(number, code.version, code.customCode)
        if not self.is_whole:
            operator.debugMetadataIndex = -1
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
            tensor = self._copied_tensor(value.encoding.file, value.encoding.tensor)
            tensor.shapeSignature = None
            return tensor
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

    def _operator(self, step: Step, marks: dynamic.Marks) -> Any:
        if isinstance(step.content, SerializedOperator):
            return self._rewired(step, step.content)
        return self._new_operator(dynamic.with_open_batch(step.content, marks))

    def _rewired(self, step: Step, original: SerializedOperator) -> Any:
        """A copy of the original operator that reads and writes the step's values."""
        file = original.file
        operator = self._copied_operator(file, original.operator)
        operator.inputs = [self._tensor(value) for value in step.inputs]
        self._connect_outputs(operator, step.outputs, original.updated)
        if not self.is_whole and operator.intermediates is not None:
            tensors = file.model.subgraphs[0].tensors
            operator.intermediates = [
                self._append(self._copied_tensor(file, tensors[index]))
                for index in numbers(operator.intermediates)
            ]
        return operator

    def _connect_outputs(self, operator: Any, outputs: Sequence[Value], updated: Sequence[int]) -> None:
        """The last outputs are no tensors of their own, but the variable ones at the `updated` inputs."""
        results = len(outputs) - len(updated)
        operator.outputs = [self._tensor(value) for value in outputs[:results]]
        for place, value in zip(updated, outputs[results:], strict=True):
            self.indices[value] = operator.inputs[place]
            self.main.tensors[operator.inputs[place]].isVariable = True

    def _new_operator(self, spec: OperatorSpec) -> Any:
        known = OPERATORS[spec.name]
        table = known.options.__name__.removesuffix("T") if known.options else "NONE"
        operator = schema.OperatorT(
            self._code(getattr(schema.BuiltinOperator, spec.name), version_of(spec)),
            inputs=[self._tensor(value) for value in spec.operands],
            intermediates=[self._tensor(value) for value in spec.intermediates] or None,
            builtinOptionsType=getattr(schema.BuiltinOptions, table),
            builtinOptions=known.options and known.options(**spec.options),
        )
        self._connect_outputs(operator, spec.outputs, spec.updated)
        return operator
