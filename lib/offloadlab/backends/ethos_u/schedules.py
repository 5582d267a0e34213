"""Vela's schedule for one subgraph of several.

Its debug database keeps the tasks of the last subgraph only. So the file is compiled again with the wanted
subgraph last, and those tasks are taken if they describe the same operations.
"""

from collections.abc import Sequence

from offloadlab.backends.ethos_u import compiled
from offloadlab.backends.ethos_u.simulator.operations import Operation, Transfer
from offloadlab.backends.ethos_u.simulator.payload import read_payload
from offloadlab.backends.ethos_u.vela.compiler import Compilation, Task, compile_model
from offloadlab.base.errors import ModelError, TargetError
from offloadlab.formats.tflite.subgraphs import swapped


def tasks_of(source: bytes, compilation: Compilation, subgraph: int, subgraphs: int) -> Sequence[Task] | None:
    """`compilation` is that of `source`. Streams count from the subgraph's first. None if it is not known."""
    if subgraphs == 1:
        return compilation.tasks
    if not compiled.payloads_in(compilation.model, subgraph):
        return ()
    try:
        found = compilation
        if subgraph != subgraphs - 1:
            found = compile_model(swapped(source, subgraph, subgraphs - 1), compilation.options)
        ours, theirs = _streams(compilation.model, subgraph), _streams(found.model, subgraphs - 1)
        earlier = sum(len(_streams(found.model, other)) for other in range(subgraphs - 1))
    except (ModelError, TargetError):
        return None
    if list(map(_outline, ours)) != list(map(_outline, theirs)):
        return None
    # A register is sent only when it changes, so other addresses move the operations.
    moved = [
        {a.offset: b.offset for a, b in zip(*pair, strict=True)} for pair in zip(theirs, ours, strict=True)
    ]

    def translated(task: Task) -> Task:
        if task.stream is None:
            return task
        offsets = moved[task.stream - earlier]
        return task._replace(stream=task.stream - earlier, offsets=tuple(offsets[at] for at in task.offsets))

    return list(map(translated, found.tasks))


def _streams(model: bytes, subgraph: int) -> list[Sequence[Operation]]:
    return [read_payload(payload).operations() for payload in compiled.payloads_in(model, subgraph)]


def _outline(stream: Sequence[Operation]) -> list[object]:
    return [op.name if isinstance(op, Transfer) else (op.name, op.ofm.shape) for op in stream]
