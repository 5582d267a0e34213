"""Which of a file's subgraphs belong together, and copies of the file that have only some of them."""

import copy
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from offloadlab.base.errors import InputError
from offloadlab.base.words import guess, listing
from offloadlab.formats.tflite.descriptions import with_zip
from offloadlab.formats.tflite.editing import editable
from offloadlab.formats.tflite.needs import MEMORY_PLAN, planned_offsets
from offloadlab.formats.tflite.packing import AlignedBuffer, pack
from offloadlab.formats.tflite.parsing import parse
from offloadlab.formats.tflite.schema_values import text
from offloadlab.formats.tflite.serialized import File

_BY_SUBGRAPH = ("model_control_dependencies", "debug_metadata")
_OPTIONS = ("builtinOptions", "builtinOptions2")


def _references(options: Any) -> dict[str, int]:
    fields = vars(options).items() if options else ()
    return {key: value for key, value in fields if "subgraph" in key.lower() and isinstance(value, int)}


def _called_by(subgraph: Any) -> Iterator[int]:
    for operator in subgraph.operators or ():
        for table in _OPTIONS:
            yield from _references(getattr(operator, table)).values()


def reachable(model: Any) -> list[int]:
    """The first subgraph and those that it may run, in the file's order."""
    found, pending = {0}, [0]
    while pending:
        called = set(_called_by(model.subgraphs[pending.pop()])).intersection(range(len(model.subgraphs)))
        pending += called - found
        found |= called
    return sorted(found)


def signatures(model: Any) -> dict[str, int]:
    """The subgraph of each, by its name."""
    return {text(entry.signatureKey): entry.subgraphIndex for entry in model.signatureDefs or ()}


def first_signature(model: Any) -> str | None:
    return next((name for name, number in signatures(model).items() if number == 0), None)


def names_in_signature(model: Any, ends: str) -> dict[str, str]:
    """For the first subgraph's "inputs" or "outputs": each tensor's name, by its name in the signature."""
    tensors = model.subgraphs[0].tensors
    return {
        text(end.name): text(tensors[end.tensorIndex].name)
        for entry in model.signatureDefs or ()
        for end in getattr(entry, ends) or ()
        if entry.subgraphIndex == 0 and end.tensorIndex < len(tensors)
    }


def with_signature_first(data: bytes, signature: str | None) -> bytes:
    """The same model, in which that signature has changed places with the first subgraph."""
    if signature is None:
        return data
    known = signatures(parse(data, "The model"))
    if not isinstance(signature, str) or signature not in known:
        others = f"it has {listing(map(repr, known))}" if known else "it has none, so leave that out"
        raise InputError(f"The model has no signature {signature!r}: {others}.{guess(str(signature), known)}")
    return with_zip(swapped(data, 0, known[signature]), File(None, data))[0] if known[signature] else data


def swapped(data: bytes, one: int, other: int) -> bytes:
    """Two subgraphs change places, and all that refers to them follows."""
    order = list(range(len(parse(data, "The model").subgraphs)))
    order[one], order[other] = order[other], order[one]
    return keeping(data, order)


def keeping(data: bytes, order: Sequence[int]) -> bytes:
    """With only those subgraphs, in that order. An operator that calls another is left calling none."""
    model = editable(data)
    new = {old: number for number, old in enumerate(order)}
    plan, ends = planned_offsets(File(model, data)), list(accumulate(len(g.tensors) for g in model.subgraphs))
    offsets = [plan[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    model.subgraphs = [model.subgraphs[old] for old in order]
    for operator in (operator for subgraph in model.subgraphs for operator in subgraph.operators):
        for table in _OPTIONS:
            if references := _references(options := getattr(operator, table)):
                # Equal options are one object.
                setattr(operator, table, options := copy.copy(options))
                vars(options).update({key: new.get(old, -1) for key, old in references.items()})
    model.signatureDefs = [entry for entry in model.signatureDefs or () if entry.subgraphIndex in new]
    for entry in model.signatureDefs:
        entry.subgraphIndex = new[entry.subgraphIndex]
    model.metadata = [entry for entry in model.metadata or () if text(entry.name) not in _BY_SUBGRAPH]
    for entry in model.metadata:
        if text(entry.name) == MEMORY_PLAN:
            kept = [offset for old in order for offset in offsets[old]]
            # The plan begins with its version, the number of subgraphs and that of offsets.
            words = np.array([0, len(order), len(kept), *kept], "<i4")
            model.buffers[entry.buffer] = AlignedBuffer(words.view(np.uint8))
    return pack(model)
