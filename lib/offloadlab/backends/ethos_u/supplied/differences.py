"""How a supplied file differs from a fresh compile of its source.

A run cannot settle this. A changed weight may hide behind a clamp on every input tried, and the simulator
ignores the registers that govern timing.
"""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any

import numpy as np

from offloadlab.backends.ethos_u import compiled
from offloadlab.backends.ethos_u.build import Build, paired
from offloadlab.backends.ethos_u.simulator.payload import read_payload
from offloadlab.backends.ethos_u.supplied.constants import Channels, Use, uses
from offloadlab.base.errors import UnsupportedError
from offloadlab.base.words import count, listing
from offloadlab.formats.tflite.needs import MEMORY_PLAN
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.ops import Trait, has

_FIELDS = {"scale": "scale", "zeroPoint": "zero point", "shape": "shape", "type": "type", "name": "name"}
_LONGEST_ALIGNED = 20_000
"""Commands. Aligning two streams can take quadratic time."""


def commands(model: Graph) -> list[tuple[int, str, int]]:
    streams = map(read_payload, map(compiled.payload, compiled.all_npu_operators(model)))
    return [command for stream in streams for command in stream.commands()]


def changed_commands(fresh: Graph, model: Graph) -> list[str]:
    ours, theirs = commands(fresh), commands(model)
    if len(ours) == len(theirs) or len(theirs) > _LONGEST_ALIGNED:
        changed = [command for command, own in zip(theirs, ours, strict=False) if command != own]
    else:
        matcher = SequenceMatcher(None, [c[1:] for c in ours], [c[1:] for c in theirs])
        edits = (edit for edit in matcher.get_opcodes() if edit[0] != "equal")
        changed = [c for _, a, b, start, end in edits for c in theirs[start:end] or ours[a:b]]
    return [f"{name} at {offset:#x}" for offset, name, _ in changed]


def differences(fresh: Graph, model: Graph) -> list[str]:
    """Every field of the two files that differs, in words. They have the same operators."""
    found = []
    if changed := changed_commands(fresh, model):
        found.append(f"{count(len(changed), 'command')} ({listing(changed, most=3)})")
    contents = _buffer_contents(model)
    for path in _unequal(fresh.origin.encoding.model, model.origin.encoding.model):
        match path:
            case ("buffers", int(index), *_):
                found.append(contents.get(index, f"buffer {index}"))
            case ("subgraphs", 0, "tensors", int(index), *_, field) if field in _FIELDS:
                found.append(f"the {_FIELDS[field]} of tensor {index}")
            case _:
                found.append("the field " + ".".join(map(str, path)))
    return [phrase for phrase in dict.fromkeys(found) if not (changed and phrase == "the driver's header")]


def same_but_for_names(one: Graph, other: Graph) -> bool:
    paths = _unequal(one.origin.encoding.model, other.origin.encoding.model)
    return all(path[2:3] == ("tensors",) and path[-1] == "name" for path in paths)


def _buffer_contents(model: Graph) -> dict[int, str]:
    file = model.origin.encoding
    contents = {
        entry.buffer: "the memory plan" if name == MEMORY_PLAN else f"the metadata {name}"
        for entry in file.model.metadata or ()
        for name in [(entry.name or b"").decode(errors="replace")]
    }
    tensors = file.model.subgraphs[0].tensors
    for node in model.nodes:
        roles = ["the driver's header", "the constants"] if compiled.is_npu_operator(node) else []
        for value, role in zip(node.operands, roles, strict=False):
            contents[tensors[file.tensor_index[value]].buffer] = role
    return contents


def _unequal(ours: Any, theirs: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[str | int, ...]]:
    """The paths at which two of the schema's objects differ."""
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from _unequal(*pair, (*path, index))
    elif type(ours) is type(theirs) and hasattr(ours, "__dict__"):
        for field, value in vars(ours).items():
            yield from _unequal(value, getattr(theirs, field), (*path, field))
    elif not np.array_equal(ours, theirs):
        yield path


def other_boundaries(build: Build) -> Iterator[str]:
    """An application takes these scales from the file, so equal integers would mean other numbers."""
    model, source = build.model, build.source.serialized
    for kind, copies, originals in (
        ("input", model.inputs, source.inputs),
        ("output", model.outputs, source.outputs),
    ):
        for position, (copy, original) in enumerate(paired(copies, originals, build.meaning)):
            if copy.quant != original.quant:
                yield f"its {kind} {position} is {copy.type}, where the model's is {original.type}"


def other_constants(ours: Build, model: Graph) -> Iterator[str]:
    """`model` has the same operators as our build, and the same streams or the same compiler."""
    for part in ours.parts:
        yield from _other_constants(part, part.source.part_in(model) or part.model)


def _other_constants(ours: Build, model: Graph) -> Iterator[str]:
    if compiled.npu_operators(model):
        same_streams = commands(ours.model) == commands(model)
        yield from (_other_bytes if same_streams else _other_weights)(ours, model)
    originals = {copy: node for node, copy in ours.alignment.on_host.items()}
    on_host = [
        ours.source.nodes_of(originals[own])[0]
        for own, node in zip(ours.model.nodes, model.nodes, strict=True)
        if own in originals and _stored(own.operands) != _stored(node.operands)
    ]
    if on_host:
        yield f"it has other constants for {_named(on_host)}, on the host"


def _other_bytes(ours: Build, model: Graph) -> Iterator[str]:
    wanted, found = _constants(ours.model), _constants(model)
    shared = min(wanted.size, found.size)
    if (wrong := np.flatnonzero(wanted[:shared] != found[:shared])).size:
        readers = _named([node for node, use in _served_uses(ours) if use.reads(wrong)])
        yield (
            f"it has Vela's own command streams, but its constants differ in {count(wrong.size, 'byte')}, "
            f"first at constants+{wrong[0]:#x}{readers and f', read by {readers}'}"
        )


def _other_weights(ours: Build, model: Graph) -> Iterator[str]:
    """Another schedule slices and encodes the kernels otherwise, but each channel of them stays the same."""
    wanted, found = Channels(_constants(ours.model)), Channels(_constants(model))
    present = {c for node in compiled.npu_operators(model) for use in _uses(node) for c in found.of(use)}
    missing = [
        node
        for node, use in _served_uses(ours)
        if has(node, Trait.WEIGHTED) and not wanted.of(use) <= present
    ]
    if missing:
        yield f"it has other weights or biases for {_named(missing)}"


def _constants(model: Graph) -> Array:
    return compiled.constants(compiled.npu_operators(model)[0])


def _served_uses(ours: Build) -> Iterator[tuple[Node, Use]]:
    """Each computation with the source operator that it serves, where Vela says."""
    for stream, served in ours.served_at.items():
        yield from (
            (served[use.operation.offset], use) for use in _uses(stream) if use.operation.offset in served
        )


def _uses(stream: Node) -> list[Use]:
    try:
        return list(uses(stream))
    except UnsupportedError:
        # Such a stream does not run either, and the comparison says why.
        return []


def _stored(values: Sequence[Value]) -> list[bytes]:
    return [value.data.tobytes() for value in values if value.data is not None]


def _named(nodes: Sequence[Node]) -> str:
    return listing(dict.fromkeys(nodes), most=4) if nodes else ""
