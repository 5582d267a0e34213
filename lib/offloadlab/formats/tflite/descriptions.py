"""A file's signatures, metadata and appended zip, carried over to a model that was made from it."""

import copy
import io
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from offloadlab.base import limits
from offloadlab.base.words import count
from offloadlab.formats.tflite.schema_values import numbers, operator_name, text
from offloadlab.formats.tflite.serialized import File
from offloadlab.formats.tflite.versions import oldest_runtime
from offloadlab.ir import Graph, Value

# Entries that refer to tensors or operators by number.
_NUMBERED = ("OfflineMemoryAllocation", "model_control_dependencies", "debug_metadata")
_ABOUT_ENDS = "TFLITE_METADATA"
_RUNTIME = "min_runtime_version"


@dataclass(frozen=True)
class Ends:
    """The graph's inputs and outputs that are the file's, by the index of the file's tensor."""

    inputs: Mapping[int, Value]
    outputs: Mapping[int, Value]
    are_same: bool
    """Whether none was added, removed or moved."""


def ends_of(graph: Graph, file: File) -> Ends | None:
    """None unless the graph is still the file's model, as opposed to a piece of it."""
    main = file.model.subgraphs[0]
    before = [[file.tensor_index[value] for value in side] for side in file.boundary]
    inputs, outputs = (
        {file.tensor_index[old]: new for old, new in _paired(*side).items()}
        for side in zip(file.boundary, (graph.inputs, graph.outputs), strict=True)
    )
    if len(inputs) < len(graph.inputs) or not outputs:
        return None
    after = (tuple(map(inputs.get, before[0])), tuple(map(outputs.get, before[1])))
    are_same = after == (graph.inputs, graph.outputs) and before[0] == numbers(main.inputs)
    return Ends(inputs, outputs, are_same)


def _paired(before: Sequence[Value], after: Sequence[Value]) -> dict[Value, Value]:
    """By name. Failing that, a tensor of the same size in the same place has taken over."""
    pairs, spare = {}, dict.fromkeys(after)
    for old in dict.fromkeys(before):
        if new := old if old in spare else next((value for value in spare if value.name == old.name), None):
            pairs[old] = new
            del spare[new]
    for old, new in zip(before, after, strict=True) if len(before) == len(after) else ():
        if old not in pairs and new in spare and old.type.size == new.type.size:
            pairs[old] = new
    return pairs


def renamings(file: File, ends: Ends) -> list[str]:
    tensors = file.model.subgraphs[0].tensors
    return [
        f"the name of {kind} {text(tensors[index].name)!r}, which is now {value.name!r}"
        for kind, side in (("input", ends.inputs), ("output", ends.outputs))
        for index, value in side.items()
        if value.name != text(tensors[index].name)
    ]


def signatures(file: File, ends: Ends, graph: Graph, indices: Mapping[Value, int]) -> list[Any]:
    """A removed input or output leaves the main subgraph's signature, and a new one joins under its name."""

    def entries(old: Any, kept: Mapping[int, Value], values: Sequence[Value]) -> list[Any]:
        named = [(entry.name, kept[entry.tensorIndex]) for entry in old or () if entry.tensorIndex in kept]
        named += [(value.name, value) for value in dict.fromkeys(values) if value not in kept.values()]
        return [schema.TensorMapT(name, indices[value]) for name, value in named]

    found = [copy.copy(signature) for signature in file.model.signatureDefs or ()]
    for signature in found:
        if signature.subgraphIndex == 0:
            signature.inputs = entries(signature.inputs, ends.inputs, graph.inputs)
            signature.outputs = entries(signature.outputs, ends.outputs, graph.outputs)
    return found


def metadata(
    file: File, ends: Ends, codes: Sequence[Any], keeps_numbers: bool
) -> tuple[list[tuple[bytes, bytes]], list[str]]:
    """The entries that are true of a model with these operator codes, and what is lost with the others."""
    kept, lost = [], []
    for entry in file.model.metadata or ():
        name, content = text(entry.name), file.buffer(entry.buffer).tobytes()
        if name in _NUMBERED and not keeps_numbers:
            lost.append(f"the metadata {name}, which describes the tensors and operators as they were")
        elif name == _ABOUT_ENDS and not ends.are_same:
            lost.append(f"the metadata {name}, which describes the inputs and outputs as they were")
        else:
            kept.append((entry.name, _raised(content, file, codes) if name == _RUNTIME else content))
    return kept, lost


def _raised(stated: bytes, file: File, codes: Sequence[Any]) -> bytes:
    """The oldest runtime that the file names, or a later one if its new operators need that."""
    before, after = (
        {(operator_name(code), code.version) for code in table or ()}
        for table in (file.model.operatorCodes, codes)
    )
    needed = oldest_runtime(after - before)
    if needed <= tuple(int(part) for part in stated.rstrip(b"\0").split(b".") if part.isdigit()):
        return stated
    return ".".join(map(str, needed)).encode().ljust(16, b"\0")


def with_zip(data: bytes, file: File) -> tuple[bytes, list[str]]:
    """`data` followed by the zip that follows the file's model, where label lists are kept; and any loss."""
    if not zipfile.is_zipfile(io.BytesIO(file.data)):
        return data, []
    # A zip's offsets count from the start of the file, so it is packed again and not copied.
    stream = io.BytesIO(data)
    stream.seek(0, io.SEEK_END)
    try:
        with zipfile.ZipFile(io.BytesIO(file.data)) as old, zipfile.ZipFile(stream, "w") as new:
            limits.FILE_BYTES.check(sum(entry.file_size for entry in old.infolist()), "The appended zip")
            for entry in old.infolist():
                new.writestr(copy.copy(entry), old.read(entry))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        return data, [f"the appended zip, which cannot be read ({error})"]
    return stream.getvalue(), []


def all_of(file: File, keeps_subgraphs: bool) -> list[str]:
    """What a piece of the file's model goes without."""
    model = file.model
    others = 0 if keeps_subgraphs else len(model.subgraphs) - 1
    return [
        *(f"the signature {text(signature.signatureKey)!r}" for signature in model.signatureDefs or ()),
        *(f"the metadata {text(entry.name)}" for entry in model.metadata or ()),
        *[count(others, "other subgraph")] * bool(others),
        *["the appended zip"] * zipfile.is_zipfile(io.BytesIO(file.data)),
    ]
