"""Replaces each call of one of a model's own functions by the function's operators.

The operators come in the order that `onnx.inliner` gives them. Unlike it, we name each after the calls that
it came through, such as "encoder/block_2/Conv", which is how the user finds it in the file.
"""

import collections
from collections.abc import Callable, Iterator, Sequence

import onnx
from onnx import helper

from offloadlab.base import limits
from offloadlab.base.errors import ModelError
from offloadlab.base.words import count, listing
from offloadlab.formats.onnx.draft import Names
from offloadlab.formats.onnx.serialized import (
    bodies,
    domain_of,
    inner_names,
    schema_of,
    subgraphs,
    with_inner_nodes,
)

_DEEPEST = 100


def inline(model: onnx.ModelProto) -> list[str]:
    """Changes the model in place, and gives the notes that tell the user so."""
    if not model.functions:
        return []
    inliner = _Inliner(model)
    inliner.expand_graph(model.graph, depth=0)
    if len(inliner.functions) == len(model.functions):
        del model.functions[:]
    if not inliner.calls:
        return []
    return [
        f"{count(inliner.calls.total(), 'call')} of the model's own functions "
        f"({listing(inliner.calls, most=4)}) became the operators inside. "
        "These are numbered in order with the others, and named after their call."
    ]


class _Inliner:
    def __init__(self, model: onnx.ModelProto) -> None:
        opsets = {domain_of(entry): entry.version for entry in model.opset_import}
        for entry in (entry for function in model.functions for entry in function.opset_import):
            if domain_of(entry) not in opsets:
                opsets[domain_of(entry)] = entry.version
                model.opset_import.append(entry)
        self.functions = {
            (function.domain, function.name, function.overload): function
            for function in model.functions
            if _can_be_inlined(function, opsets)
        }
        self.calls = collections.Counter[str]()
        self._tensor_names, self._added = Names(_tensor_names(model.graph)), 0

    def expand_graph(self, graph: onnx.GraphProto, depth: int) -> None:
        nodes = list(self._expanded(graph.node, graph, depth))
        del graph.node[:]
        graph.node.extend(nodes)

    def _expanded(
        self, nodes: Sequence[onnx.NodeProto], graph: onnx.GraphProto, depth: int
    ) -> Iterator[onnx.NodeProto]:
        for node in nodes:
            function = self.functions.get((node.domain, node.op_type, node.overload))
            if function is None:
                for body in bodies(node):
                    self.expand_graph(body, depth)
                yield node
            elif depth == _DEEPEST:
                raise ModelError(
                    f"The model's function {function.name!r} calls itself, or lies more than {_DEEPEST} "
                    "calls deep. Export the model without functions."
                )
            else:
                yield from self._expanded(self._operators_of(node, function, graph), graph, depth + 1)

    def _operators_of(
        self, call: onnx.NodeProto, function: onnx.FunctionProto, graph: onnx.GraphProto
    ) -> Sequence[onnx.NodeProto]:
        """The function's operators, on the call's tensors and with the call's attributes."""
        if len(call.input) > len(function.input) or len(call.output) > len(function.output):
            raise ModelError(f"A call of {function.name!r} has more inputs or outputs than that function.")
        prefix = call.name or f"{function.name}_{self.calls[function.name]}"
        self.calls[function.name] += 1
        self._added += len(function.node)
        limits.OPERATORS.check(self._added, "The model, with its functions inlined,")
        # An optional input that the call leaves out is left out inside, too.
        names = dict.fromkeys(("", *function.input), "") | dict(zip(function.input, call.input, strict=False))
        copy = onnx.GraphProto(node=function.node)
        for inner, outer in zip(function.output, call.output, strict=False):
            if outer and inner in names:
                # The function returns one of its inputs, or one result twice.
                copy.node.append(helper.make_node("Identity", [inner], [f"\0{outer}"]))
                names[f"\0{outer}"] = outer
            elif outer:
                names[inner] = outer
        copy.value_info.extend(entry for entry in function.value_info if entry.name not in names)

        def renamed(name: str) -> str:
            if name not in names:
                names[name] = self._tensor_names.fresh(f"{prefix}/{name}")
            return names[name]

        _rename(copy, renamed)
        graph.value_info.extend(copy.value_info)
        arguments = {entry.name: entry for entry in (*function.attribute_proto, *call.attribute)}
        for node in copy.node:
            node.name = f"{prefix}/{node.name or node.op_type}"
            for inner_node in with_inner_nodes(node):
                _bind_attributes(inner_node, arguments)
        return copy.node


def _can_be_inlined(function: onnx.FunctionProto, opsets: dict[str, int]) -> bool:
    """Not if a runtime would run its own kernel instead, or the model's opset would change the meaning."""
    domain = function.domain
    if domain == "com.microsoft" or schema_of(function.name, opsets.get(domain, 1), domain):
        return False
    own = opsets | {domain_of(entry): entry.version for entry in function.opset_import}

    def revision(node: onnx.NodeProto, versions: dict[str, int]) -> int | None:
        schema = schema_of(node.op_type, versions.get(domain_of(node), 1), domain_of(node))
        return schema.since_version if schema else None

    nodes = (inner for node in function.node for inner in with_inner_nodes(node))
    return all(revision(node, own) == revision(node, opsets) for node in nodes)


def _tensor_names(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (entry.name for entry in (*graph.input, *graph.initializer))
    for node in graph.node:
        yield from (*node.output, *inner_names(node))


def _rename(outermost: onnx.GraphProto, renamed: Callable[[str], str]) -> None:
    for graph in (outermost, *(body for node in outermost.node for body in subgraphs(node))):
        stored = (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer))
        for entry in (*graph.input, *graph.output, *graph.value_info, *stored):
            entry.name = renamed(entry.name)
        for node in graph.node:
            node.input[:], node.output[:] = list(map(renamed, node.input)), list(map(renamed, node.output))


def _bind_attributes(node: onnx.NodeProto, arguments: dict[str, onnx.AttributeProto]) -> None:
    """Fills in the attributes that refer to the function's. One that has no value there is left out."""
    for position in reversed(range(len(node.attribute))):
        attribute = node.attribute[position]
        name, reference = attribute.name, attribute.ref_attr_name
        if reference in arguments:
            attribute.CopyFrom(arguments[reference])
            attribute.name = name
        elif reference:
            del node.attribute[position]
