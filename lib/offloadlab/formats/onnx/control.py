"""Reads the subgraphs of If, Loop and Scan, for the types that the operator is given."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import onnx
from onnx import helper

from offloadlab.base.errors import ModelError
from offloadlab.formats.onnx.draft import element_type
from offloadlab.formats.onnx.opaque import keep_taken_branch
from offloadlab.formats.onnx.serialized import bodies, is_unsized, operator_name, subgraphs
from offloadlab.formats.onnx.tensors import OBJECT
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import Graph, Node, TensorType, Value
from offloadlab.ir.control import Body, Control, Role, control_of

ReadGraph = Callable[[onnx.GraphProto, int, Sequence[TensorType], Mapping[str, Value]], tuple[str, Graph]]
"""Takes a subgraph, its first index, the types of its own inputs, and what it may read from outside by name.

Gives its name and its graph, whose further inputs are those of the outside values that it does read.
"""

_SCAN_OPSET = 9
"""Before this, Scan had a batch axis."""


class Read(NamedTuple):
    control: Control
    results: Sequence[Value]
    """A value like each output of the operator, without its name."""
    notes: Sequence[str] = ()


def drop_dead_branches(proto: onnx.NodeProto, node: Node) -> None:
    """Changes the node's proto so that it holds no branch that is never taken, at any depth.

    Exporters branch on shapes. Once those are bound, ONNX Runtime refuses what does not fit them.
    """
    control = control_of(node)
    for attribute in proto.attribute if control else ():
        if control and attribute.HasField("g") and (body := control.bodies.get(_role(attribute.name))):
            for inner, index in zip(attribute.g.node, sorted(body.graph.by_index), strict=True):
                drop_dead_branches(inner, body.graph.by_index[index])
    keep_taken_branch(proto, node.optional_input(0))


def lacks_branch(node: Node) -> bool:
    """Whether an input can choose a branch that has no meaning for the bound shapes."""
    control = control_of(node)
    return bool(
        control and control.kind == "if" and len(control.bodies) < 2 and not node.input(0).is_constant
    )


def _role(attribute: str) -> Role:
    return "then" if attribute == "then_branch" else "else" if attribute == "else_branch" else "body"


def inner_count(proto: onnx.NodeProto) -> int:
    """How many operators its subgraphs have, at every depth."""
    return sum(len(graph.node) for graph in subgraphs(proto))


@dataclass(frozen=True)
class ControlReader:
    """Its methods raise UnsupportedVariantError for what only ONNX Runtime can run, as one operator."""

    title: str
    proto: onnx.NodeProto
    inputs: Sequence[Value | None]
    """The operator's own, then what its subgraphs capture."""
    captured: Sequence[str]
    first_index: int
    read_graph: ReadGraph

    def read(self, opset: int) -> Read:
        readers = {"If": self._if, "Loop": self._loop} | (
            {"Scan": self._scan} if opset >= _SCAN_OPSET else {}
        )
        opaque_unless(operator_name(self.proto) in readers and all(self.proto.output))
        opaque_unless(
            not any(value and (is_unsized(value) or value.dtype == OBJECT) for value in self.inputs)
        )
        return readers[operator_name(self.proto)]()

    def _subgraphs(self) -> Iterator[tuple[str, onnx.GraphProto, int]]:
        """Each with its attribute's name and its first index."""
        index = self.first_index
        for name, graph in zip(
            (entry.name for entry in self.proto.attribute if entry.HasField("g")),
            bodies(self.proto),
            strict=True,
        ):
            yield name, graph, index
            index += len(graph.node) + sum(map(inner_count, graph.node))

    def _body(self, proto: onnx.GraphProto, first_index: int, types: Sequence[TensorType]) -> Body:
        places = {name: place for place, name in enumerate(self.captured, len(self.proto.input))}
        outside = {name: value for name, place in places.items() if (value := self.inputs[place])}
        name, graph = self.read_graph(proto, first_index, types, outside)
        opaque_unless(all(value.dtype != OBJECT for value in graph.producer))
        return Body(name, graph, tuple(places[value.name] for value in graph.inputs[len(types) :]))

    def _if(self) -> Read:
        known = self.inputs[0].data if self.inputs[0] else None
        found: dict[Role, Body] = {}
        errors: dict[Role, ModelError] = {}
        for attribute, proto, first_index in self._subgraphs():
            role = _role(attribute)
            if known is not None and bool(known.any()) != (role == "then"):
                continue
            try:
                found[role] = self._body(proto, first_index, ())
            except ModelError as error:
                if known is not None:
                    raise
                errors[role] = error
        if not found:
            raise ModelError(f"Neither branch has a meaning for these shapes. {errors['then']}")
        notes = [
            f"The {role} branch of {self.title} has no meaning for these shapes, so it has no rows. {error}"
            for role, error in errors.items()
        ]
        opaque_unless(all(len(body.graph.outputs) == len(self.proto.output) for body in found.values()))
        columns = zip(*(body.graph.outputs for body in found.values()), strict=True)
        results = [column[0] if known is not None else _either(column) for column in columns]
        if not all(value.is_constant for value in results):
            results = [_either([value]) for value in results]
        return Read(Control("if", found), results, notes)

    def _loop(self) -> Read:
        ((_, proto, first_index),) = self._subgraphs()
        most, flag, *carried = self.inputs[: len(self.proto.input)]
        opaque_unless(all(carried) and len(proto.input) == len(self.proto.input))
        types = [
            TensorType((1,) * len(declared.type.tensor_type.shape.dim), dtype)
            for declared, dtype in zip(proto.input, ("int64", "bool"), strict=False)
        ]
        body = self._body(proto, first_index, [*types, *(value.type for value in carried if value)])
        opaque_unless(len(body.graph.outputs) == 1 + len(self.proto.output))
        goes_on, *results = body.graph.outputs
        kept, collected = results[: len(carried)], results[len(carried) :]
        _check_carried(carried, kept, collected)
        never_stops = (flag is None or _is_true(flag)) and (
            _is_true(goes_on) or _source(goes_on, body.graph) is body.graph.inputs[1]
        )
        trips = max(int(most.data.item()), 0) if never_stops and most and most.data is not None else None
        stacks = [_with_shape(value, (trips, *value.shape)) for value in collected]
        control = Control("loop", {"body": body}, {"carried": len(carried)})
        return Read(control, [*(_either([value]) for value in kept), *stacks])

    def _scan(self) -> Read:
        ((_, proto, first_index),) = self._subgraphs()
        attrs = {entry.name: helper.get_attribute_value(entry) for entry in self.proto.attribute}
        own = [value for value in self.inputs[: len(self.proto.input)] if value]
        carried, scanned = own[: -attrs["num_scan_inputs"]], own[-attrs["num_scan_inputs"] :]
        opaque_unless(len(own) == len(proto.input) and len(proto.output) == len(self.proto.output))

        def ways(side: str, ranks: Sequence[int]) -> tuple[tuple[int, int], ...]:
            axes, reverse = (
                attrs.get(f"scan_{side}_{key}", [0] * len(ranks)) for key in ("axes", "directions")
            )
            return tuple((a % rank, -1 if r else 1) for a, r, rank in zip(axes, reverse, ranks, strict=True))

        input_ways = ways("input", [value.type.rank for value in scanned])
        pairs = [(value, axis) for value, (axis, _) in zip(scanned, input_ways, strict=True)]
        steps, *others = {value.shape[axis] for value, axis in pairs}
        opaque_unless(steps and not others)
        slices = [TensorType((*x.shape[:axis], *x.shape[axis + 1 :]), x.dtype) for x, axis in pairs]
        body = self._body(proto, first_index, [*(value.type for value in carried), *slices])
        kept, collected = body.graph.outputs[: len(carried)], body.graph.outputs[len(carried) :]
        _check_carried(carried, kept, collected)
        output_ways = ways("output", [value.type.rank + 1 for value in collected])
        stacks = [
            _with_shape(y, (*y.shape[:axis], steps, *y.shape[axis:]))
            for y, (axis, _) in zip(collected, output_ways, strict=True)
        ]
        options = {"carried": len(carried), "input_ways": input_ways, "output_ways": output_ways}
        return Read(Control("scan", {"body": body}, options), [*(_either([y]) for y in kept), *stacks])


def _check_carried(
    before: Sequence[Value | None], after: Sequence[Value], collected: Sequence[Value]
) -> None:
    """A body is read once, so every iteration must have the same shapes."""
    opaque_unless(not any(map(is_unsized, (*after, *collected))))
    opaque_unless([x and (x.shape, x.dtype) for x in before] == [(y.shape, y.dtype) for y in after])


def _is_true(value: Value) -> bool:
    return value.data is not None and bool(value.data.all())


def _source(value: Value, graph: Graph) -> Value:
    while (node := graph.producer.get(value)) and node.op == "reshape":
        value = node.input(0)
    return value


def _either(values: Sequence[Value]) -> Value:
    """A value that any of these could be."""
    first = values[0]
    if len({value.type.rank for value in values}) > 1 or any(map(is_unsized, values)):
        return _with_shape(first, None)
    sizes = zip(*(value.shape for value in values), strict=True)
    return _with_shape(first, [size if set(others) <= {size} else None for size, *others in sizes])


def _with_shape(value: Value, shape: Sequence[int | None] | None) -> Value:
    """None is a size, or a whole shape, that only a run shows."""
    shown = value.shape if shape is None else tuple(1 if size is None else size for size in shape)
    is_open = shape is None or None in shape
    encoding = helper.make_tensor_type_proto(element_type(value.dtype), shape) if is_open else None
    return Value(replace(value.type, shape=shown, quant=None), encoding=encoding)
