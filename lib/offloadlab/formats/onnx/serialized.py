"""What the reader keeps so that the writer can copy whatever no pass has changed."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import onnx

from offloadlab.ir import Node, Value

OLDEST_OPSET = 7
# The newest that ONNX Runtime runs, in the oldest release that offloadlab accepts.
WRITTEN_OPSET = 28
# What that release has no kernel for at that opset, which only admits more dtypes to them.
LACKING_KERNELS = frozenset({"QuantizeLinear", "DequantizeLinear", "ReduceLogSum", "ReduceLogSumExp"})


@dataclass(frozen=True, eq=False)
class Header:
    """What all operators of a file share: its opsets, functions and metadata."""

    opsets: Mapping[str, int]
    """By domain; the standard one is ""."""
    functions: tuple[onnx.FunctionProto, ...] = ()
    metadata: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class SerializedOperator:
    """An operator as its file has it, with the node that was made of it. The `encoding` of a Source."""

    proto: onnx.NodeProto
    header: Header
    operands: Mapping[str, Value]
    """Everything that it reads, by its name in the file, with what its subgraphs capture."""
    # The node that was made of it.
    op: str
    inputs: tuple[Value | None, ...]
    attrs: Mapping[str, Any]
    outputs: tuple[Value, ...]

    def operands_for(self, node: Node) -> dict[str, Value] | None:
        """`operands` with the node's current inputs put in. None if a pass has changed anything else."""
        if (node.op, node.attrs, len(node.inputs)) != (self.op, self.attrs, len(self.inputs)):
            return None
        if [value.type for value in node.outputs] != [value.type for value in self.outputs]:
            return None
        rewired: dict[Value, Value] = {}
        for before, after in zip(self.inputs, node.inputs, strict=True):
            if before is None or after is None:
                if before is not after:
                    return None
            elif rewired.setdefault(before, after) is not after:
                # The file has one name where the node now reads two values.
                return None
            elif before is not after and (before.type != after.type or before not in self.operands.values()):
                return None
        return {name: rewired.get(value, value) for name, value in self.operands.items()}


def original_of(node: Node) -> SerializedOperator | None:
    encoding = node.source and node.source.encoding
    return encoding if isinstance(encoding, SerializedOperator) else None


def is_unsized(value: Value) -> bool:
    """Whether the value's shape is only a placeholder: the real one is known at run time, or it is no tensor.

    Its `encoding` then holds what is known of its type.
    """
    return isinstance(value.encoding, onnx.TypeProto)


def domain_of(entry: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if entry.domain == "ai.onnx" else entry.domain


def operator_name(proto: onnx.NodeProto) -> str:
    """Its op_type, after its domain unless that is the standard one."""
    return f"{proto.domain}.{proto.op_type}" if domain_of(proto) else proto.op_type


@functools.cache
def schema_of(op: str, opset: int, domain: str = "") -> onnx.defs.OpSchema | None:
    return onnx.defs.get_schema(op, opset, domain) if onnx.defs.has(op, opset, domain) else None


def bodies(proto: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    """The branches or the body of a control-flow operator."""
    for attribute in proto.attribute:
        yield from (attribute.g,) if attribute.HasField("g") else attribute.graphs


def subgraphs(proto: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    """The bodies of a control-flow operator, at every depth."""
    pending = [proto]
    while pending:
        for graph in bodies(pending.pop()):
            yield graph
            pending += graph.node


def with_inner_nodes(proto: onnx.NodeProto) -> list[onnx.NodeProto]:
    return [proto, *(node for graph in subgraphs(proto) for node in graph.node)]


def inner_names(proto: onnx.NodeProto) -> set[str]:
    """The names that the operator's subgraphs define."""
    names: set[str] = set()
    for graph in subgraphs(proto):
        names.update(entry.name for entry in (*graph.input, *graph.initializer))
        names.update(name for node in graph.node for name in node.output)
    return names


def captured_names(proto: onnx.NodeProto) -> list[str]:
    """The names from outside that the operator's subgraphs read."""
    read = [
        name
        for graph in subgraphs(proto)
        for name in (*(name for node in graph.node for name in node.input), *(y.name for y in graph.output))
    ]
    inner = inner_names(proto) if read else set()
    return [name for name in dict.fromkeys(read) if name and name not in inner]
