"""Vela's allocation in the user's terms: their tensors' names and their operators' indices."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from offloadlab.backends.ethos_u import compiled
from offloadlab.backends.ethos_u.build import Build
from offloadlab.backends.ethos_u.simulator.operations import Transfer
from offloadlab.backends.ethos_u.simulator.payload import read_payload
from offloadlab.backends.ethos_u.source_file import PLAIN_NAME
from offloadlab.backends.ethos_u.vela.compiler import Lifetime
from offloadlab.partitioning.deployment import SRAM, Buffer, MemoryMap

_TICKS_PER_STEP = 2
"""In the second tick of a step, Vela may already fetch the weights of the next."""
_WEIGHT_BUFFER = re.compile(r"WB_\w+")


def memory_map(build: Build) -> MemoryMap | None:
    """Vela plans each subgraph on its own, so their schedules follow the main graph's."""
    maps = [_of_one_graph(part) for part in build.parts if part.is_estimated and part.tasks]
    if not maps:
        return None
    buffers, schedule = list[Buffer](), list[tuple[int, ...]]()
    for one in maps:
        start, end = len(schedule), len(schedule) + len(one.schedule) - 1
        buffers += [
            replace(
                b, first=start + b.first, last=start + b.last if one is maps[-1] else min(start + b.last, end)
            )
            for b in one.buffers
        ]
        schedule += one.schedule
    weights = {index: size for part in build.parts for index, size in _weights(part).items()}
    return MemoryMap(buffers, schedule, weights, build.resident)


def _own_lifetimes(build: Build) -> Sequence[Lifetime]:
    """Vela lists those of all subgraphs together. A buffer for weights is of the one that fills it."""
    lifetimes = build.compilation.lifetimes
    if len(build.source.file.model.subgraphs) == 1:
        return lifetimes
    streams = (read_payload(compiled.payload(node)) for node in compiled.npu_operators(build.model))
    filled = {
        op.destination.address for stream in streams for op in stream.operations() if isinstance(op, Transfer)
    }

    def is_own(lifetime: Lifetime) -> bool:
        plain = PLAIN_NAME.match(lifetime.name)
        return plain[1] in build.source.originals if plain else lifetime.start in filled

    return list(filter(is_own, lifetimes))


def _of_one_graph(build: Build) -> MemoryMap:
    schedule, weights = _schedule(build), _weights(build)
    buffers = []
    for lifetime in _own_lifetimes(build):
        # A buffer may be filled a step early, but its last tick is that of the operators that it serves.
        users = schedule[min(lifetime.last, len(schedule) - 1)] if schedule else ()
        users = tuple(index for index in users if index in weights) or users
        buffers.append(_buffer(build, lifetime, users[0] if len(users) == 1 else None))
    return MemoryMap(list(_merged(buffers)), schedule, weights)


def _schedule(build: Build) -> list[tuple[int, ...]]:
    running = defaultdict(set)
    for task, node in build.served:
        if task.time is not None and node.index is not None:
            running[task.time // _TICKS_PER_STEP].add(node.index)
    steps: list[tuple[int, ...]] = []
    for step in range(max(running, default=-1) + 1):
        steps.append(tuple(sorted(running[step])) or (steps[-1] if steps else ()))
    return [operators for operators in steps for _ in range(_TICKS_PER_STEP)]


def _buffer(build: Build, lifetime: Lifetime, user: int | None) -> Buffer:
    source = build.source
    memory = SRAM if lifetime.memory == "Sram" else lifetime.memory.upper()
    place = (memory, lifetime.start, lifetime.end, lifetime.first, lifetime.last)
    if _WEIGHT_BUFFER.fullmatch(lifetime.name):
        return Buffer("a buffer for weights", "weights", user, *place)
    plain = PLAIN_NAME.match(lifetime.name)
    value = source.originals.get(plain[1]) if plain else None
    if value is None or plain is None:
        return Buffer("working memory", "inner", user, *place)
    maker = source.graph.producer.get(value)
    if lifetime.name != plain[1]:
        return Buffer("working memory", "inner", user if maker is None else maker.index, *place)
    return Buffer(value.name, "tensor", None if maker is None else maker.index, *place)


def _merged(buffers: Sequence[Buffer]) -> Iterator[Buffer]:
    """Vela lists each tensor that is computed in place, with the lifetime of them all."""
    groups = defaultdict(list)
    for buffer in buffers:
        groups[buffer.memory, buffer.start, buffer.first, buffer.last].append(buffer)
    for group in groups.values():
        first = min(group, key=lambda b: (b.kind != "tensor", -1 if b.operator is None else b.operator))
        yield replace(first, end=max(buffer.end for buffer in group))


def _weights(build: Build) -> Mapping[int, int]:
    """As Vela has compressed them or, on the host, as they are."""
    sizes: Counter[int | None] = Counter()
    # The tasks of an operator that Vela has cut up share its weights.
    for index, size in {(node.index, task.weight_bytes) for task, node in build.served}:
        sizes[index] += size
    for operator in build.alignment.on_host:
        constants = (value for value in dict.fromkeys(operator.operands) if value.is_constant)
        sizes[build.source.nodes_of(operator)[0].index] = sum(value.type.nbytes for value in constants)
    return {index: size for index, size in sizes.items() if index is not None and size}
