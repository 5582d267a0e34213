"""Which operators of a source file each operator of its compiled model stands for."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from offloadlab.backends.ethos_u.compiled import is_npu_operator, npu_operators
from offloadlab.backends.ethos_u.vela.compiler import Task
from offloadlab.ir import Graph, Node, Value


@dataclass(frozen=True)
class Alignment:
    on_npu: Mapping[Node, Node]
    """For each offloaded operator of the source, its `ethos-u` operator."""
    on_host: Mapping[Node, Node]
    """For each operator that was left alone, its copy in the compiled model."""


def align(source: Graph, compiled: Graph, meaning: Mapping[Value, Value], tasks: Sequence[Task]) -> Alignment:
    """`meaning` takes tensors of the compiled model to those of the source. `tasks` may be empty.

    An operator that is in neither result was removed by Vela.
    """
    on_host = _host_operators(source, compiled, meaning)
    known = _known_homes(source, compiled, meaning, tasks, on_host)
    place = compiled.position
    # For each position in the compiled model, that of the last `ethos-u` operator up to it, or -1.
    latest = list(accumulate((place[node] if is_npu_operator(node) else -1 for node in compiled.nodes), max))

    # What has no known home runs as late as its readers allow.
    needed_by = dict.fromkeys(source.step.outputs, len(compiled.nodes) - 1)
    homes: dict[Node, int] = {}
    for node in reversed(source.nodes):
        deadlines = [needed_by[value] for value in node.outputs if value in needed_by]
        if node in on_host:
            homes[node] = place[on_host[node]]
        elif deadlines and latest:
            homes[node] = latest[min(*deadlines, known.get(node, len(compiled.nodes)))]
        for value in node.operands if node in homes else ():
            deadline = homes[node] if homes[node] >= 0 else min(deadlines)
            needed_by[value] = min(deadline, needed_by.get(value, deadline))

    # Where no `ethos-u` operator lies between an operator's inputs and its readers, it cannot be in one.
    ready: dict[Value, int] = {}
    on_npu = {}
    for node in source.nodes:
        earliest = max((ready.get(value, 0) for value in node.operands), default=0)
        if node not in on_host and homes.get(node, -1) >= earliest:
            on_npu[node] = compiled.nodes[homes[node]]
        ready.update(dict.fromkeys(node.outputs, max(earliest, homes.get(node, 0))))
    return Alignment(on_npu, on_host)


def _host_operators(source: Graph, compiled: Graph, meaning: Mapping[Value, Value]) -> dict[Node, Node]:
    found: dict[Node, Node] = {}
    nameless = []
    for copy in compiled.nodes:
        if is_npu_operator(copy):
            continue
        original = source.producer.get(meaning.get(copy.output, copy.output)) if copy.outputs else None
        # When Vela drops a reshape, the operator before it can take over its result.
        while original and original.label != copy.label and original.op == "reshape":
            original = source.producer.get(original.input(0))
        if original and original.label == copy.label:
            found[original] = copy
        else:
            nameless.append(copy)
    # Names that repeat, or are empty, say nothing. Such operators are paired by kind, in order.
    spare = defaultdict(list)
    for node in reversed(source.nodes if nameless else ()):
        if node not in found:
            spare[_kind(node)].append(node)
    found.update((spare[_kind(copy)].pop(), copy) for copy in nameless if spare[_kind(copy)])
    return found


def _kind(node: Node) -> tuple[object, ...]:
    return node.label, *((value.type.size, value.dtype, value.quant) for value in node.outputs)


def _known_homes(
    source: Graph,
    compiled: Graph,
    meaning: Mapping[Value, Value],
    tasks: Sequence[Task],
    on_host: Mapping[Node, Node],
) -> dict[Node, int]:
    """Positions in the compiled model, from Vela's schedule or from what each `ethos-u` operator gives."""
    streams = npu_operators(compiled)
    homes: dict[Node, int] = {}
    for task in tasks:
        if task.source is not None and task.stream is not None:
            node, position = source.by_index[task.source], compiled.position[streams[task.stream]]
            # The copies of a split or a concatenation can be spread over several streams.
            if node not in homes or len(node.outputs) == 1:
                homes[node] = position
    for stream in streams:
        for value in stream.outputs:
            if maker := source.producer.get(meaning.get(value, value)):
                homes.setdefault(maker, compiled.position[stream])
    for node in source.nodes:
        before = source.producer.get(node.input(0)) if node.op == "reshape" else None
        if before in homes and before not in on_host:
            homes.setdefault(node, homes[before])
    return homes
