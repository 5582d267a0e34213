"""Tying a compiled file that the user supplies to its source, so that those very bytes can be checked.

The file has no debug database. So the source is compiled again, and if that gives the same streams, its
database describes the user's file as well. Otherwise only the tensors between operators can be compared.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from offloadlab.base.errors import TargetError
from offloadlab.base.words import count, listing
from offloadlab.engines.ethos_u import compiled
from offloadlab.engines.ethos_u.build import Build, SourceFile, paired
from offloadlab.engines.ethos_u.commands import Hardware, read_payload
from offloadlab.engines.ethos_u.compiler import Options
from offloadlab.engines.ethos_u.operations import Transfer, decode
from offloadlab.ir import Graph, Node, Value

# The commonest choices in Vela's own vela.ini, its default first.
_SYSTEMS = {
    "ethos-u55": (None, "Ethos_U55_Deep_Embedded"),
    "ethos-u65": (None, "Ethos_U65_High_End"),
}
_MEMORY_MODES = {"ethos-u55": (None, "Sram_Only"), "ethos-u65": (None, "Shared_Sram")}


def hardware_of(model: Graph) -> Hardware:
    streams = compiled.npu_operators(model)
    if not streams:
        raise TargetError(
            f"{model.origin.name or 'The compiled model'} has no ethos-u operator: it is not Vela's output, "
            "or Vela offloaded nothing. Give the file that Vela wrote, whose name ends in _vela.tflite."
        )
    return read_payload(compiled.payload(streams[0])).hardware


def adopt(source: SourceFile, model: Graph, options: Options) -> tuple[Build, str]:
    """`model` as a build of `source`, and a note on how far it can be looked into."""
    name = model.origin.name
    meaning = _meaning_by_name(source, model)
    _check_ends(source, model, meaning)
    first, commands = source.compile(options), _commands(model)
    similar, difference = None, ""
    for candidate in _likely_options(options, hardware_of(model)):
        ours = first if candidate == options else source.compile(candidate)
        if _commands(ours.model) == commands and (twin := _twin(ours, model)):
            _check_constants(ours.model, model)
            flags = " ".join(candidate.flags)
            return twin, f"{name} itself is executed. Its command streams are those of `vela {flags}`."
        if similar is None and _outline(ours.model) == _outline(model):
            similar, difference = _twin(ours, model), _difference(ours.model, model)
    advice = "Give the options that it was compiled with, and use the same version of Vela, to see"
    if similar:
        return replace(similar, is_estimated=False), (
            f"{name} itself is executed. It has the operations that Vela gives here, but {difference}. "
            "That is damage, which a simulation shows only if it changes a result, or comes from other "
            f"options. {advice} which."
        )
    build = Build(source, model, meaning, first.compilation, None, is_estimated=False)
    _check_host_operators(build)
    return build, (
        f"{name} itself is executed. Vela gives other command streams here, so the operators of a region "
        f"share one error. {advice} each operator's error and cost."
    )


def _likely_options(given: Options, hardware: Hardware) -> Iterator[Options]:
    systems = [given.system_config] if given.system_config else _SYSTEMS[hardware.family]
    modes = [given.memory_mode] if given.memory_mode else _MEMORY_MODES[hardware.family]
    for system, mode, optimise in product(
        systems, modes, [given.optimise] if given.optimise else [None, "Size"]
    ):
        yield replace(given, system_config=system, memory_mode=mode, optimise=optimise)


def _commands(model: Graph) -> list[tuple[int, str, int]]:
    streams = map(read_payload, map(compiled.payload, compiled.npu_operators(model)))
    return [command for stream in streams for command in stream.commands()]


def _difference(ours: Graph, model: Graph) -> str:
    pairs = zip(_commands(model), _commands(ours), strict=False)
    changed = [
        f"{name} at {offset:#x}" for (offset, name, value), own in pairs if (offset, name, value) != own
    ]
    return f"differs in {count(len(changed), 'command')} ({listing(changed, most=3)})"


def _outline(model: Graph) -> list[object]:
    """Where each operation stands, what it is and how much it writes; not its addresses or scales."""
    return [
        [(op.offset, op.name, None if isinstance(op, Transfer) else op.ofm.shape) for op in decode(stream)]
        for stream in map(read_payload, map(compiled.payload, compiled.npu_operators(model)))
    ]


def _twin(ours: Build, model: Graph) -> Build | None:
    """Our build with the user's bytes in it, if the two have the same operators and tensors."""

    def skeleton(graph: Graph) -> list[object]:
        return [(node.label, [value.type for value in node.outputs]) for node in graph.nodes]

    if skeleton(ours.model) != skeleton(model) or len(ours.model.inputs) != len(model.inputs):
        return None
    tensors = zip((*model.inputs, *model.producer), (*ours.model.inputs, *ours.model.producer), strict=True)
    meaning = {theirs: ours.meaning[value] for theirs, value in tensors if value in ours.meaning}
    return replace(ours, model=model, meaning=meaning)


def _meaning_by_name(source: SourceFile, model: Graph) -> dict[Value, Value]:
    """Vela keeps the names of the tensors between operators. Only a name that is unique counts."""
    named = [
        (source.originals[name].name, v) for name, v in source.by_name.items() if name in source.originals
    ]
    uses = Counter(name for name, _ in named)
    unique = {name: value for name, value in named if name and uses[name] == 1}
    return {value: unique[value.name] for value in (*model.inputs, *model.producer) if value.name in unique}


def _stranger(model: Graph, why: str) -> TargetError:
    return TargetError(f"{model.origin.name} was not compiled from this model: {why}. Give its own source.")


def _check_ends(source: SourceFile, model: Graph, meaning: dict[Value, Value]) -> None:
    graph = source.spelled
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
    return value.type.size, value.dtype, value.quant


def _check_host_operators(build: Build) -> None:
    matched = set(build.alignment.on_host.values())
    strangers: list[Node] = [
        node for node in build.model.nodes if node not in matched and not compiled.is_npu_operator(node)
    ]
    if strangers:
        raise _stranger(build.model, f"the model has nothing like its {listing(strangers, most=3)}")


def _check_constants(ours: Graph, model: Graph) -> None:
    """A damaged weight may hide behind a clamp on every input tried, so it is looked for directly."""
    wanted, found = (compiled.constants(compiled.npu_operators(graph)[0]) for graph in (ours, model))
    shared = min(wanted.size, found.size)
    wrong = np.flatnonzero(wanted[:shared] != found[:shared])
    if wrong.size:
        raise TargetError(
            f"{model.origin.name} has the very command streams that Vela gives for this model, but its "
            f"weights, scales and tables differ in {count(wrong.size, 'byte')}, first at "
            f"constants+{wrong[0]:#x}. It is damaged, or was compiled from other weights or by another "
            "version of Vela: compile it again."
        )
