"""A TFLite signature has names of its own for inputs and outputs, and users of signatures know only those."""

from collections.abc import Collection
from typing import Any, Literal

from offloadlab.formats.registry import TFLITE, of
from offloadlab.ir import Graph


def has_signature(graph: Graph) -> bool:
    file = graph.origin.encoding
    return of(graph) is TFLITE and file is not None and bool(file.model.signatureDefs)


def tensor_names(graph: Graph, ends: Literal["inputs", "outputs"], keys: Collection[Any]) -> dict[Any, str]:
    """The tensor's name for each key. Empty unless all keys are the signature's, and not all tensors' too."""
    if not has_signature(graph) or {x.name for x in getattr(graph, ends)}.issuperset(keys):
        return {}
    from offloadlab.formats.tflite.subgraphs import names_in_signature

    known = names_in_signature(graph.origin.encoding.model, ends)
    return {key: known[key] for key in keys} if known.keys() >= set(keys) else {}
