"""Giving a called graph one input and one output, as a driver with one buffer each way needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from offloadlab import ops
from offloadlab.base.errors import TargetError
from offloadlab.base.words import listing
from offloadlab.ir import CALL, Graph, Node, TensorType, Value, rewrite


@dataclass(frozen=True)
class Packing:
    graph: Graph
    """`entry`, the original nodes, then `exit`."""
    entry: Graph
    """From the one parameter to the original inputs."""
    exit: Graph
    """From the original outputs to the one result."""


def packing_of(graph: Graph, name: str) -> Packing:
    parameters, unpack = graph.inputs, []
    if len(parameters) > 1:
        flat = Value(_flat_type(parameters, f"inputs of {name}"), "packed")
        parameters, unpack = (flat,), _unflatten(flat, graph.inputs)
    results, pack = graph.outputs, []
    if len(results) > 1:
        pack = _flatten(results, _flat_type(results, f"outputs of {name}"))
        results = pack[-1].outputs
    origin = graph.origin.derived()
    return Packing(
        Graph(parameters, results, (*unpack, *graph.nodes, *pack), origin),
        Graph(parameters, graph.inputs, tuple(unpack), origin),
        Graph(tuple(dict.fromkeys(graph.outputs)), results, tuple(pack), origin),
    )


def packed_call(call: Node, callee: Graph) -> list[Node]:
    """The nodes that replace `call` once its graph is the packed `callee`. They give the same values."""
    arguments, pack = call.operands, []
    if len(arguments) > 1:
        pack = _flatten(arguments, callee.inputs[0].type)
        arguments = pack[-1].outputs
    results, unpack = call.outputs, []
    if len(results) > 1:
        results = (Value(callee.outputs[0].type),)
        unpack = _unflatten(results[0], call.outputs)
    return [
        *pack,
        replace(call, inputs=arguments, outputs=results, attrs={**call.attrs, "graph": callee}),
        *unpack,
    ]


def pack_calls(graph: Graph) -> Graph:
    """Pack each called graph once, and mend every place that calls it."""
    packed: dict[Graph, Graph] = {}
    calls: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if node.op == CALL and not node.is_folded:
            callee = node.attrs["graph"]
            if callee not in packed:
                packed[callee] = packing_of(callee, node.attrs.get("name") or str(node)).graph
            calls[node] = packed_call(node, packed[callee])
    return rewrite(graph, calls)


def _flat_type(values: Sequence[Value], what: str) -> TensorType:
    """Tensors whose quantizations differ travel as bare integers, since joining them would rescale."""
    dtypes = list(dict.fromkeys(value.dtype for value in values))
    if len(dtypes) > 1:
        raise TargetError(
            f"The {what} have mixed dtypes ({listing(dtypes)}), and one tensor holds only one. "
            "Cast them to a common dtype, or keep the operator that needs the other on the host with host=."
        )
    quant = values[0].quant
    shared = quant and not quant.per_channel and all(value.quant == quant for value in values)
    return TensorType((sum(value.type.size for value in values),), dtypes[0], quant if shared else None)


def _flatten(values: Sequence[Value], flat: TensorType) -> list[Node]:
    bare = [value if value.quant == flat.quant else ops.reinterpret(value) for value in values]
    pieces = [ops.reshape(value, (value.type.size,)) for value in bare]
    changed = [new for new, old in zip(bare, values, strict=True) if new is not old]
    return [_producer(value) for value in (*changed, *pieces, ops.concatenate(pieces, axis=0))]


def _unflatten(flat: Value, values: Sequence[Value]) -> list[Node]:
    pieces = ops.split(flat, sizes=[value.type.size for value in values], axis=0)
    nodes = [_producer(pieces[0])]
    for piece, value in zip(pieces, values, strict=True):
        shaped = ops.reshape(piece, value.shape)
        if value.quant == flat.quant:
            nodes.append(replace(_producer(shaped), outputs=(value,)))
        else:
            nodes += [_producer(shaped), Node("reinterpret", (shaped,), (value,))]
    return nodes


def _producer(value: Value) -> Node:
    assert value.made_by is not None, "a builder's result always has its node"
    return value.made_by
