"""What Vela's reports lose about GATHER and SCATTER_ND on Ethos-U85.

Each is only a DMA, and the debug database does not say where in a stream that is. Vela also renames the
tensors around them, so that those are no longer found by name.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from offloadlab.backends.ethos_u import compiled
from offloadlab.backends.ethos_u.simulator.operations import Transfer
from offloadlab.backends.ethos_u.simulator.payload import read_payload
from offloadlab.backends.ethos_u.vela.compiler import Allocation, Task
from offloadlab.ir import Graph, Node, Value

Allocations = Mapping[str, Sequence[Allocation]]

_TASKS = ("Gather", "Scatter")
_OPERATORS = ("GATHER", "SCATTER_ND")
_NEW_NAMES = ("values", "indices", "output", "input", "values_out")


def restored(
    reported: Sequence[Task], places: Allocations, source: Graph, model: Graph
) -> tuple[Sequence[Task], Allocations]:
    """With a stream and an offset for each such task, and the source's names for the tensors of all tasks."""
    indexed = [number for number, task in enumerate(reported) if task.operator in _TASKS]
    if not indexed:
        return reported, places
    tasks, transfers = list(reported), list(_indexed_transfers(model))
    if len(transfers) == len(indexed):
        for number, (stream, offset) in zip(indexed, transfers, strict=True):
            tasks[number] = tasks[number]._replace(stream=stream, offsets=(offset,))
    renamed, busy = _renamed(source), {task.source for task in tasks}
    allocations = dict(places)
    for number, task in enumerate(tasks):
        if task.tensor in _NEW_NAMES and (value := _written_by(task, source, renamed, busy)):
            tasks[number] = task._replace(tensor=value.name)
            allocations[value.name] = allocations.get(task.tensor, ())
    return tasks, allocations


def meaning(source: Graph, model: Graph) -> Mapping[Value, Value]:
    """The source's tensor for each renamed one of the compiled model, where only one has its type."""
    alike = defaultdict(list)
    for value in _renamed(source):
        alike[value.type.size, value.dtype, value.quant].append(value)
    return {
        copy: originals[0]
        for copy in (*model.inputs, *model.producer)
        for originals in [alike[copy.type.size, copy.dtype, copy.quant]]
        if copy.name in _NEW_NAMES and len(originals) == 1
    }


def _indexed_transfers(model: Graph) -> Iterator[tuple[int, int]]:
    for number, node in enumerate(compiled.npu_operators(model)):
        for operation in read_payload(compiled.payload(node)).operations():
            if isinstance(operation, Transfer) and operation.indices:
                yield number, operation.offset


def _renamed(source: Graph) -> set[Value]:
    nodes = (node for node in source.nodes if node.label in _OPERATORS)
    return {value for node in nodes for value in (*node.operands, *node.outputs) if not value.is_constant}


def _written_by(
    task: Task, source: Graph, renamed: Collection[Value], busy: Collection[int | None]
) -> Value | None:
    """Its operator's result, or that of a later operator which has no task because Vela merged it."""

    def candidates(node: Node) -> Iterator[Value]:
        for value in node.outputs:
            if value in renamed:
                yield value
                continue
            for reader in source.consumers.get(value, ()):
                if reader.index not in busy:
                    yield from candidates(reader)

    found = set(candidates(source.by_index[task.source])) if task.source is not None else set()
    return found.pop() if len(found) == 1 else None
