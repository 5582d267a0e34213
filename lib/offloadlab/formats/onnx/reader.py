"""Reads an ONNX file: one node per operator."""

import copy
import hashlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, helper

from offloadlab.base import limits
from offloadlab.base.errors import InputError, ModelError, UnsupportedError
from offloadlab.formats.onnx import functions
from offloadlab.formats.onnx.control import ControlReader, Read, inner_count
from offloadlab.formats.onnx.inputs import Inputs
from offloadlab.formats.onnx.opaque import OpaqueResults
from offloadlab.formats.onnx.operators.reading import ReadContext
from offloadlab.formats.onnx.operators.registry import OPERATORS
from offloadlab.formats.onnx.operators.scales import expected_quants
from offloadlab.formats.onnx.serialized import (
    OLDEST_OPSET,
    Header,
    SerializedOperator,
    captured_names,
    domain_of,
    is_unsized,
    operator_name,
    schema_of,
)
from offloadlab.formats.onnx.tensors import Tensors
from offloadlab.formats.variants import UnsupportedVariantError, opaque_unless
from offloadlab.ir import OPAQUE, Graph, Node, Origin, Quant, Source, TensorType, Value, running_order
from offloadlab.ir.control import CONTROL
from offloadlab.ops.composite import COMPOSITE
from offloadlab.ops.registry import NONSENSE

# What our code and ONNX's raise on fields that contradict one another.
_DAMAGE = (*NONSENSE, KeyError, AttributeError)
_AGAIN = "Download or export it again."
_LEFT_OUT = "\0left out"
"""The key in `operands` for a weight that `weights=False` left out. No tensor of a file has this name."""


def read(
    data: bytes,
    *,
    name: str = "",
    folder: Path | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, Any] | None = None,
    weights: bool = True,
) -> Graph:
    """Reads a model whose external data is in `folder`. Without `weights`, that data is left unread."""
    title, tensors = name or "The model", Tensors(folder, name, weights)
    model = _parsed(data, title)
    try:
        notes = functions.inline(model)
        reader = _Reader(model, tensors, shapes or {}, constants or {})
        graph = reader.graph()
    except _DAMAGE as error:
        raise ModelError(f"{title} is damaged: {error}. {_AGAIN}") from error
    digest = hashlib.sha256(data)
    for content in tensors.external_files.values():
        digest.update(content)
    return replace(graph, origin=Origin("onnx", name, digest.hexdigest(), notes=(*notes, *reader.notes)))


def _parsed(data: bytes, title: str) -> onnx.ModelProto:
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        raise ModelError(
            f"{title} starts like an ONNX model, but is cut short or damaged. {_AGAIN}"
        ) from None
    if not model.graph.output or not model.opset_import:
        lacking = "opset" if model.graph.output else "outputs" if model.HasField("graph") else "graph"
        raise ModelError(f"{title} has no {lacking}: it is cut short, or is no ONNX model. {_AGAIN}")
    limits.OPERATORS.check(len(model.graph.node), title)
    if _has_broken_text(model):
        raise ModelError(f"{title} is damaged: a name in it is not UTF-8 text. {_AGAIN}")
    return model


def _has_broken_text(model: onnx.ModelProto) -> bool:
    """Whether a name is not valid UTF-8, which protobuf shows by giving bytes for it."""
    graph = model.graph
    texts = [entry.name for entry in (*graph.input, *graph.output, *graph.initializer)]
    texts += [entry.domain for entry in model.opset_import]
    for node in (*graph.node, *(node for function in model.functions for node in function.node)):
        texts += (node.name, node.op_type, node.domain, *node.input, *node.output)
    return not all(isinstance(text, str) for text in texts)


def _copy(message: Any) -> Any:
    """A copy of a protobuf message. The message itself would keep the whole parsed file in memory."""
    duplicate = type(message)()
    duplicate.CopyFrom(message)
    return duplicate


class _Reader:
    def __init__(
        self,
        model: onnx.ModelProto,
        tensors: Tensors,
        shapes: Mapping[str, Sequence[int]],
        constants: Mapping[str, Any],
    ) -> None:
        graph = model.graph
        self._tensors = tensors
        self._header = Header(
            {domain_of(entry): entry.version for entry in model.opset_import},
            tuple(map(_copy, model.functions)),
            {
                entry.key: entry.value
                for entry in model.metadata_props
                if {type(entry.key), type(entry.value)} == {str}
            },
        )
        embedded = [tensors.embed(proto) for function in self._header.functions for proto in function.node]
        self._left_out_of_functions = next(filter(None, embedded), None)
        self._opset = self._header.opsets.get("", OLDEST_OPSET)
        if self._opset > onnx.defs.onnx_opset_version():
            raise UnsupportedError(
                f"The model has opset {self._opset}, but onnx {onnx.__version__} knows none above "
                f"{onnx.defs.onnx_opset_version()}. Upgrade onnx, or export the model at a lower opset."
            )
        self._begin(graph, 0)
        self._inputs = Inputs(graph.input, self._values, shapes, constants)
        self._opaque_results = OpaqueResults(graph, self._header, self._inputs.symbols)
        self._body_names: Counter[str] = Counter()
        self._body_notes: list[str] = []

    def _begin(self, graph: onnx.GraphProto, first_index: int) -> None:
        self._source, self._first_index = graph, first_index
        # A subgraph's operators are numbered after those of the graph that holds it.
        self._inner_index = list(
            accumulate(map(inner_count, graph.node), initial=first_index + len(graph.node))
        )
        self._values = {tensor.name: self._tensors.value(tensor, tensor.name) for tensor in graph.initializer}
        for sparse in graph.sparse_initializer:
            self._values[sparse.values.name] = self._tensors.sparse_value(sparse, sparse.values.name)

    def _body(
        self,
        proto: onnx.GraphProto,
        first_index: int,
        types: Sequence[TensorType],
        outside: Mapping[str, Value],
    ) -> tuple[str, Graph]:
        inner = copy.copy(self)
        inner._begin(proto, first_index)
        inner._opaque_results = OpaqueResults(proto, self._header, self._inputs.symbols, strict=True)
        captured = {name: x if x.is_constant else Value(x.type, name) for name, x in outside.items()}
        inner._values = captured | inner._values

        def inputs(quants: Mapping[str, Quant]) -> dict[str, Value]:
            own = zip((entry.name for entry in proto.input), types, strict=True)
            return {name: Value(replace(type, quant=quants.get(name)), name) for name, type in own}

        given, outputs, nodes = inner._contents(inputs)
        read = {*outputs, *(value for node in nodes for value in node.operands)}
        given += tuple(value for value in captured.values() if value in read and not value.is_constant)
        name = proto.name or "subgraph"
        self._body_names[name] += 1
        suffix = f" {self._body_names[name]}" if self._body_names[name] > 1 else ""
        return name + suffix, Graph(given, outputs, nodes, Origin("onnx"))

    def graph(self) -> Graph:
        return Graph(*self._contents(self._inputs.values))

    def _contents(
        self, make_inputs: Callable[[Mapping[str, Quant]], dict[str, Value]]
    ) -> tuple[tuple[Value, ...], tuple[Value, ...], tuple[Node, ...]]:
        """The inputs, outputs and nodes. `make_inputs` is told the quantization that their readers assume."""
        protos = self._source.node
        order = _running_order(protos)
        # Constant operators come first, since they may hold the scales that the inputs' types need.
        nodes = {i: self._node(i, protos[i]) for i in order if operator_name(protos[i]) == "Constant"}
        inputs = make_inputs(expected_quants([protos[i] for i in order], self._values))
        self._values |= inputs
        nodes |= {i: self._node(i, protos[i]) for i in order if i not in nodes}
        outputs = tuple(self._value(entry.name, "the model's output") for entry in self._source.output)
        running = tuple(value for value in inputs.values() if not value.is_constant)
        return running, outputs, tuple(nodes[i] for i in order)

    @property
    def notes(self) -> list[str]:
        return [*self._inputs.notes, *self._opaque_results.notes, *self._body_notes]

    def _value(self, name: str, reader: str) -> Value:
        if name not in self._values:
            raise ModelError(f"Nothing in the model gives the tensor {name!r}, {reader}. {_AGAIN}")
        return self._values[name]

    def _node(self, position: int, original: onnx.NodeProto) -> Node:
        index = self._first_index + position
        proto, label = _copy(original), operator_name(original)
        title = f"operator {index} ({label})"
        names = [name for name in (*proto.input, *captured_names(proto)) if name]
        operands = {name: self._value(name, f"which {title} reads") for name in names}
        try:
            self._check(proto, title)
            try:
                made = self._converted(index, proto, operands)
            except UnsupportedVariantError:
                made = self._opaque(title, proto, operands, self._inner_index[position])
            self._tensors.embed(proto)
        except (ModelError, InputError) as error:
            raise ModelError(f"Cannot read {title}. {error}{self._shape_advice()}") from error
        except _DAMAGE as error:
            raise ModelError(
                f"Cannot read {title}: {error}.{self._shape_advice() or ' ' + _AGAIN}"
            ) from error
        op, inputs, attrs, outputs = made
        serialized = SerializedOperator(proto, self._header, operands, op, inputs, dict(attrs), outputs)
        for value in outputs:
            if value.name in self._values:
                raise ModelError(
                    f"The tensor {value.name!r} is given twice, the second time by {title}. {_AGAIN}"
                )
            self._values[value.name] = value
        return Node(
            op, inputs, outputs, attrs, index, proto.name, Source("onnx", label, serialized)
        ).defining()

    def _shape_advice(self) -> str:
        if self._first_index:
            return ""
        if guessed := self._opaque_results.guessed:
            return f" The result of {guessed[-1]} had to be guessed; declare it in the model's value_info."
        if advice := self._inputs.advice:
            return f" {advice}"
        if self._inputs.notes:
            return " ".join([" A dynamic size may be the cause.", *self._inputs.notes[:4]])
        return ""

    def _check(self, proto: onnx.NodeProto, title: str) -> None:
        """Checks the operator against its schema, which ONNX's shape inference takes for granted."""
        domain = domain_of(proto)
        schema = schema_of(proto.op_type, self._header.opsets.get(domain, 1), domain)
        if not domain and self._opset < OLDEST_OPSET:
            oldest = schema_of(proto.op_type, OLDEST_OPSET)
            if not schema or not oldest or schema.since_version != oldest.since_version:
                raise UnsupportedError(
                    f"The model has opset {self._opset}, in which {title} has a form that is no longer read. "
                    f"Convert the model to opset {OLDEST_OPSET} or later with onnx.version_converter."
                )
        if schema is None:
            return
        required = [i for i, formal in enumerate(schema.inputs) if formal.option == formal.option.Single]
        if not schema.min_input <= len(proto.input) <= schema.max_input or not all(
            proto.input[i] for i in required
        ):
            raise ModelError(f"Its inputs are not those that opset {self._opset} asks for. {_AGAIN}")
        if not schema.min_output <= len(proto.output) <= schema.max_output or not any(proto.output):
            raise ModelError(f"Its outputs are not those that opset {self._opset} asks for. {_AGAIN}")
        given, formals = {entry.name: entry.type for entry in proto.attribute}, schema.attributes
        for name, formal in formals.items():
            wanted = formal.type.value  # type: ignore[attr-defined]
            if given.get(name, None if formal.required else wanted) != wanted:
                raise ModelError(f"Its attribute {name!r} is absent or of the wrong type. {_AGAIN}")

    def _attribute(self, attribute: AttributeProto, result: str) -> Any:
        if attribute.type == AttributeProto.TENSOR:
            return self._tensors.value(attribute.t, result)
        if attribute.type == AttributeProto.SPARSE_TENSOR:
            return self._tensors.sparse_value(attribute.sparse_tensor, result)
        value = helper.get_attribute_value(attribute)
        return value.decode() if isinstance(value, bytes) else value

    def _converted(self, index: int, proto: onnx.NodeProto, operands: Mapping[str, Value]) -> "_Made":
        label, names = operator_name(proto), [name for name in proto.output if name]
        opaque_unless(label in OPERATORS and names and not any(map(is_unsized, operands.values())))
        known = OPERATORS[label]
        ctx = ReadContext(label, known.op, index, self._opset, [bool(name) for name in proto.output])
        attrs = {attribute.name: self._attribute(attribute, names[0]) for attribute in proto.attribute}
        with np.errstate(all="ignore"):
            results = known.convert(ctx, [operands.get(name) for name in proto.input], attrs)
        outputs = tuple(
            Value(x.type, name, x.data, x.missing) for x, name in zip(results, names, strict=True)
        )
        return (*_as_one(ctx.nodes, list(operands.values()), results), outputs)

    def _opaque(
        self, title: str, proto: onnx.NodeProto, operands: dict[str, Value], inner_index: int
    ) -> "_Made":
        """An opaque node. If its subgraphs lack weights, one joins `operands` to bar running and saving."""
        inputs = (
            *(operands.get(name) for name in proto.input),
            *(operands[n] for n in captured_names(proto)),
        )
        read = self._control(
            ControlReader(title, proto, inputs, captured_names(proto), inner_index, self._body)
        )
        left_out = self._tensors.embed(proto) or self._left_out_of_functions
        if read:
            named = (replace(y, name=name) for y, name in zip(read.results, proto.output, strict=True))
            outputs = self._opaque_results.noted(title, operands, list(named))
        else:
            outputs = self._opaque_results.of(title, proto, operands)
        if left_out:
            operands[_LEFT_OUT], inputs = left_out, (*inputs, left_out)
        options = b"".join(
            entry.SerializeToString() for entry in sorted(proto.attribute, key=lambda a: a.name)
        )
        attrs: dict[str, Any] = {"options": hashlib.sha256(options).hexdigest()[:16]} if options else {}
        if read and not all(value.is_constant for value in outputs):
            attrs[CONTROL] = read.control
        return OPAQUE, inputs, attrs, outputs

    def _control(self, reader: ControlReader) -> Read | None:
        earlier = len(self._body_notes)
        try:
            read = reader.read(self._opset)
        except (UnsupportedVariantError, UnsupportedError):
            del self._body_notes[earlier:]
            return None
        except ModelError as error:
            if self._first_index:
                raise
            advice = "" if self._first_index else self._inputs.advice
            self._body_notes[earlier:] = [
                f"The inside of {reader.title} has no rows. {error} {advice}".strip()
            ]
            return None
        self._body_notes += read.notes
        return read


_Made = tuple[str, tuple[Value | None, ...], Mapping[str, Any], tuple[Value, ...]]
"""A node's op, inputs, attributes and outputs."""


def _as_one(
    emitted: Sequence[Node], operands: Sequence[Value], results: Sequence[Value]
) -> tuple[str, tuple[Value | None, ...], Mapping[str, Any]]:
    """The op, inputs and attributes of the one node that stands for all that a `read` function emitted."""
    if all(value.is_constant for value in results):
        if len(emitted) == 1 and emitted[0].outputs == tuple(results):
            return emitted[0].op, emitted[0].inputs, emitted[0].attrs
        return "constant", tuple(operands), {}
    needed, steps = set(results), list[Node]()
    for node in reversed(emitted):
        if not node.is_folded and not needed.isdisjoint(node.outputs):
            needed.update(node.operands)
            steps.insert(0, node)
    if len(steps) == 1 and steps[0].outputs == tuple(results):
        return steps[0].op, steps[0].inputs, steps[0].attrs
    if not steps and len(results) == 1:
        return "reshape", tuple(results), {"shape": results[0].shape}
    running = tuple(dict.fromkeys(value for value in operands if not value.is_constant))
    body = Graph(running, tuple(results), tuple(steps), Origin("onnx"))
    return COMPOSITE, (*running, *(value for value in operands if value.is_constant)), {"body": body}


def _running_order(protos: Sequence[onnx.NodeProto]) -> list[int]:
    maker = {name: index for index, proto in enumerate(protos) for name in proto.output if name}
    order = running_order(
        [
            [maker[name] for name in (*proto.input, *captured_names(proto)) if name in maker]
            for proto in protos
        ]
    )
    if len(order) < len(protos):
        stuck = min(set(range(len(protos))) - set(order))
        name = operator_name(protos[stuck])
        raise ModelError(f"The graph has a cycle, so operator {stuck} ({name}) can never run. {_AGAIN}")
    return order
