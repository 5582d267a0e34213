"""Tying a compiled file that the user supplies to its source, so that those very bytes can be checked.

The file has no debug database. So the source is compiled again, and if that gives the same operations, its
database describes the user's file as well. Otherwise only the tensors between operators can be compared.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from offloadlab.backends.ethos_u import compiled, state
from offloadlab.backends.ethos_u.build import Build, build_of, compile_source, paired
from offloadlab.backends.ethos_u.configurations import COMMON_MEMORY_MODES, COMMON_SYSTEMS
from offloadlab.backends.ethos_u.simulator.commands import Hardware
from offloadlab.backends.ethos_u.simulator.operations import Transfer
from offloadlab.backends.ethos_u.simulator.payload import read_payload
from offloadlab.backends.ethos_u.source_file import SourceFile
from offloadlab.backends.ethos_u.supplied import differences
from offloadlab.backends.ethos_u.vela.compiler import Options, compiled_file
from offloadlab.base.errors import TargetError
from offloadlab.base.words import count, listing
from offloadlab.formats import tflite
from offloadlab.formats.tflite import subgraphs
from offloadlab.formats.tflite.parsing import parse
from offloadlab.ir import Graph, Node, Value
from offloadlab.ir.control import all_nodes

_OTHER_STREAMS = (
    "It is not byte-identical to what Vela gives here, and has other operations. So the operators of a "
    "region share one error, and damage can go unseen. Give the options that it was "
    "compiled with, and use the same version of Vela, to see each operator's error and cost."
)
_NO_FRESH_COMPILE = (
    "Vela cannot compile its source with these options, so the operators of a region share one error, and "
    "damage can go unseen."
)


def hardware_of(model: Graph) -> Hardware:
    streams = compiled.all_npu_operators(model)
    if not streams:
        raise TargetError(
            f"{model.origin.name or 'The compiled model'} has no ethos-u operator: it is not Vela's output, "
            "or Vela offloaded nothing. Give the file that Vela wrote, whose name ends in _vela.tflite."
        )
    return read_payload(compiled.payload(streams[0])).hardware


class Adoption(NamedTuple):
    build: Build
    note: str
    """How the file compares with a fresh compile, and so how far it can be looked into."""
    defects: tuple[str, ...]
    """Why it is not this model's, whatever a run shows."""


def adopt(source: SourceFile, model: Graph, options: Options) -> Adoption:
    """`model` as a build of `source`."""
    name, supplied = model.origin.name, model
    model, original = _own_signature(source, supplied)
    _check_ends(source, model, _meaning_by_name(source, model))
    ours = build_of(source, options)
    if not ours.failure and (closest := _closest(source, model, options)):
        ours, chosen = closest
        fresh = compiled_file(original, chosen)
        build = _twin(ours, model, is_fresh=fresh == supplied.origin.data)
        note = _beside_fresh_compile(fresh, supplied, chosen)
        defects = list(differences.other_constants(ours, model))
    else:
        note = _NO_FRESH_COMPILE if ours.failure else _OTHER_STREAMS
        main, *bodies = (_by_names(part, model) for part in ours.parts)
        build = replace(main, bodies=tuple(bodies))
        comparable = (_skeleton(ours.model), _compiler(ours.model)) == (_skeleton(model), _compiler(model))
        defects = list(differences.other_constants(ours, model)) if comparable else []
    defects += differences.other_boundaries(build)
    verdict = (
        f"{name} is not what Vela makes of this model: {'; '.join(defects)}. It is damaged, or was compiled "
        "from other weights or by another version of Vela: compile it again."
    )
    return Adoption(build, f"The plan is that of {name} itself. {note}", (verdict,) if defects else ())


def _own_signature(source: SourceFile, model: Graph) -> tuple[Graph, bytes]:
    """The model with only the source's signature, and the source file as it must have been compiled."""
    file = model.origin.encoding
    number = subgraphs.signatures(file.model).get(subgraphs.first_signature(source.file.model) or "", 0)
    original = source.with_other_signatures
    if original is None or len(file.model.subgraphs) != len(parse(original, "The model").subgraphs):
        return model, source.written.data
    data = subgraphs.swapped(file.data, 0, number)
    alone = subgraphs.keeping(data, subgraphs.reachable(parse(data, model.origin.name)))
    return tflite.read(alone, model.origin.name), subgraphs.swapped(original, 0, number)


def _by_names(part: Build, model: Graph) -> Build:
    """One graph of a file that has other operations than our build."""
    copy = part.source.part_in(model)
    if copy is None:
        raise _stranger(model, "it has other loops or branches")
    build = Build(
        part.source, copy, _meaning_by_name(part.source, copy), part.compilation, None, is_estimated=False
    )
    _check_host_operators(build, model)
    return build


def _closest(source: SourceFile, model: Graph, options: Options) -> tuple[Build, Options] | None:
    """The fresh compile that is most like `model`, of those that have its operations."""
    commands, outline = differences.commands(model), _outline(model)
    similar = []
    for candidate in _likely_options(options, hardware_of(model)):
        try:
            ours = compile_source(source, candidate)
        except TargetError:
            # Not every system has the memories that every mode needs.
            continue
        if _skeleton(ours.model) != _skeleton(model):
            continue
        if differences.commands(ours.model) == commands:
            return ours, candidate
        # Another compiler may order branches of one shape otherwise, and they would be confused.
        if _outline(ours.model) == outline and _compiler(ours.model) == _compiler(model):
            similar.append((ours, candidate))
    return min(
        similar, key=lambda pair: len(differences.changed_commands(pair[0].model, model)), default=None
    )


def _beside_fresh_compile(fresh: bytes, model: Graph, options: Options) -> str:
    """Our own builds have other tensor names, so `fresh` is the user's very source compiled once more."""
    yardstick = f"what `vela {' '.join(options.flags)}` gives here"
    if fresh == model.origin.data:
        return f"It is byte-identical to {yardstick}."
    if not (found := differences.differences(tflite.read(fresh, "Vela's output"), model)):
        return f"It is not byte-identical to {yardstick}, but only padding or layout differs, and no field."
    return (
        f"It is not byte-identical to {yardstick}: it differs in {listing(found, most=6)}. That comes from "
        "other options, another source or damage, and can matter on a board even where a simulation shows "
        "nothing. Give the options that it was compiled with, or compile it again."
    )


def _likely_options(given: Options, hardware: Hardware) -> Iterator[Options]:
    systems = [given.system_config] if given.system_config else COMMON_SYSTEMS[hardware.family]
    modes = [given.memory_mode] if given.memory_mode else COMMON_MEMORY_MODES[hardware.family]
    for system, mode, optimise in product(
        systems, modes, [given.optimise] if given.optimise else [None, "Size"]
    ):
        yield replace(given, system_config=system, memory_mode=mode, optimise=optimise)


def _compiler(model: Graph) -> object:
    file = model.origin.encoding
    return file.model.description, file.metadata.get("vela_version")


def _skeleton(model: Graph) -> list[object]:
    return [
        len(model.inputs),
        len(model.state),
        *((node.label, list(map(_essence, node.outputs))) for node in all_nodes(model)),
    ]


def _computations(node: Node) -> dict[int, tuple[object, ...]]:
    """By offset, what each operation but a DMA is and how much it writes; not its addresses or scales."""
    operations = read_payload(compiled.payload(node)).operations()
    return {op.offset: (op.name, op.ofm.shape) for op in operations if not isinstance(op, Transfer)}


def _outline(model: Graph) -> list[object]:
    return [list(_computations(node).values()) for node in compiled.all_npu_operators(model)]


def _twin(ours: Build, model: Graph, is_fresh: bool) -> Build:
    """Our build with the user's bytes in it.

    Its estimates hold for a file that `is_fresh`, even if other signatures have moved its weights.
    """
    tensors = zip(*((*graph.step.inputs, *graph.producer) for graph in (model, ours.model)), strict=True)
    meaning = {theirs: ours.meaning[value] for theirs, value in tensors if value in ours.meaning}
    bodies = tuple(_twin(body, body.source.part_in(model) or body.model, is_fresh) for body in ours.bodies)
    twin = replace(ours, model=model, meaning=meaning, bodies=bodies, file_bytes=None)
    if differences.commands(ours.model) == differences.commands(model):
        return twin
    # A register is sent only when it changes, so other values move the operations.
    moved = [
        dict(zip(_computations(own), _computations(node), strict=True))
        for own, node in zip(*map(compiled.npu_operators, (ours.model, model)), strict=True)
    ]
    tasks = ours.tasks and [
        task._replace(
            offsets=tuple(moved[task.stream][at] for at in task.offsets if at in moved[task.stream])
        )
        if task.stream is not None
        else task
        for task in ours.tasks
    ]
    return replace(twin, tasks=tasks, is_estimated=is_fresh)


def _meaning_by_name(source: SourceFile, model: Graph) -> dict[Value, Value]:
    """Vela keeps the names of the tensors between operators. Only a name that is unique counts."""
    named = [
        (source.originals[name].name, v) for name, v in source.by_name.items() if name in source.originals
    ]
    uses = Counter(name for name, _ in named)
    unique = {name: value for name, value in named if name and uses[name] == 1}
    return source.means(model, unique) | state.meaning_of(
        source, model, lambda s: source.originals[s.name].name
    )


def _stranger(model: Graph, why: str) -> TargetError:
    return TargetError(f"{model.origin.name} was not compiled from this model: {why}. Give its own source.")


def _check_ends(source: SourceFile, model: Graph, meaning: dict[Value, Value]) -> None:
    graph = source.serialized
    read = [value for value in graph.inputs if value in graph.consumers]
    computed = [value for value in graph.outputs if value in graph.producer and not value.is_constant]
    ends = (("input", model.inputs, graph.inputs, read), ("output", model.outputs, graph.outputs, computed))
    for kind, copies, originals, essential in ends:
        pairs = paired(copies, originals, meaning)
        if len(pairs) < len(copies) or not {*essential} <= {original for _, original in pairs} <= {
            *originals
        }:
            raise _stranger(model, f"it has {count(len(copies), kind)}, and the model has {len(originals)}")
        for position, (copy, original) in enumerate(pairs):
            if _essence(copy) != _essence(original):
                raise _stranger(model, f"its {kind} {position} is {copy.type}, not {original.type}")


def _essence(value: Value) -> tuple[object, ...]:
    return value.type.size, value.dtype


def _check_host_operators(build: Build, model: Graph) -> None:
    matched = set(build.alignment.on_host.values())
    strangers: list[Node] = [
        node for node in build.model.nodes if node not in matched and not compiled.is_npu_operator(node)
    ]
    if strangers:
        raise _stranger(model, f"the model has nothing like its {listing(strangers, most=3)}")
