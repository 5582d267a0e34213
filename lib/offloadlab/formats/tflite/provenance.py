"""The metadata by which a converted file remembers its original's operators and the layout of its inputs.

Operators go by the names of their results, which stay true when the file is mended or quantized later.
Compilers copy metadata into the file that is flashed, so it is compressed.
"""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from offloadlab.formats.tflite.serialized import File
from offloadlab.ir import Node, Origin

NAME = "offloadlab_conversion"
_MOST_BYTES = 1 << 26


@dataclass(frozen=True)
class Provenance:
    model: str = ""
    channels_moved: tuple[str, ...] = ()
    operators: Mapping[str, str] = field(default_factory=dict)
    """By the name of a result: the type and index of the original's operator, such as "Conv 3"."""
    is_damaged: bool = False

    @property
    def notes(self) -> tuple[str, ...]:
        if self.is_damaged:
            return ("Its record of its conversion is damaged, so samples must have this file's own layout.",)
        note = f"It was converted from {self.model}. Each row also names the operator that it is there."
        return (note,) if self.operators else ()


def packed(origin: Origin, makers: Mapping[str, Node]) -> bytes:
    """For a graph that `convert` made. `makers` are its nodes, by the names of their results in the file."""
    operators = {
        name: f"{node.label} {_original_index(node)}"
        for name, node in makers.items()
        if node.source and node.source_indices
    }
    content = {
        "model": origin.converted_from,
        "channels_moved": origin.channels_moved,
        "operators": operators,
    }
    return zlib.compress(json.dumps(content, separators=(",", ":")).encode(), 9)


def _original_index(node: Node) -> int | None:
    return node.index if node.index in node.source_indices else node.source_indices[0]


def of(file: File) -> Provenance:
    """Nothing that the model computes depends on it, so a damaged entry costs only a note."""
    if NAME not in file.metadata:
        return Provenance()
    try:
        content = json.loads(zlib.decompressobj().decompress(file.metadata[NAME], _MOST_BYTES))
        operators = {name: str(operator) for name, operator in content["operators"].items()}
        return Provenance(str(content["model"]), tuple(map(str, content["channels_moved"])), operators)
    except (LookupError, ValueError, TypeError, AttributeError, zlib.error):
        return Provenance(is_damaged=True)
