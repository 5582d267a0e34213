"""Outputs as the exported self-test prints them, in whatever a terminal has captured around them."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from offloadlab.base.errors import InputError
from offloadlab.base.words import count
from offloadlab.datasets import raw, stacked_arrays
from offloadlab.ir import Array, Value

MARKER = "offloadlab-output"
_LINE = re.compile(rb"%s (\d{1,9}) (\d{1,9}) (\d{1,12}) ((?:[0-9a-f]{2})+) ;" % MARKER.encode())

Pieces = Mapping[int, bytes]
"""Of one tensor, by offset."""


def read(path: Path) -> dict[tuple[int, int], Pieces] | None:
    """By sample and output. None if the file has no such line."""
    with stacked_arrays.reading(str(path)):
        # A serial line adds null bytes when a board resets.
        content = path.read_bytes().replace(b"\0", b"")
    if MARKER.encode() not in content:
        return None
    found: dict[tuple[int, int], dict[int, bytes]] = defaultdict(dict)
    for line in _LINE.finditer(content):
        sample, output, offset = map(int, line.groups()[:3])
        piece = bytes.fromhex(line[4].decode())
        if found[sample, output].setdefault(offset, piece) != piece:
            raise InputError(
                f"{path} holds several runs, which differ in output {output} of sample {sample}. "
                "Keep one run in the file."
            )
    if not found:
        raise InputError(f"Every line of outputs in {path} is damaged or cut short. Capture it again.")
    return dict(found)


def size(log: Mapping[tuple[int, int], Pieces]) -> int:
    return 1 + max(sample for sample, _ in log)


def samples(path: Path, log: Mapping[tuple[int, int], Pieces], values: Sequence[Value]) -> list[list[Array]]:
    if (printed := 1 + max(output for _, output in log)) > len(values):
        raise InputError(
            f"{path} holds {count(printed, 'output')} for a sample, and the model has {len(values)}."
        )
    return [
        [
            _tensor(log.get((sample, place), {}), value, f"In {path}, output {place} of sample {sample}")
            for place, value in enumerate(values)
        ]
        for sample in range(size(log))
    ]


def _tensor(pieces: Pieces, value: Value, subject: str) -> Array:
    data = bytearray()
    for offset in sorted(pieces):
        if offset != len(data):
            raise InputError(
                f"{subject} has lost a line or characters near byte {len(data):,}. Capture it again."
            )
        data += pieces[offset]
    if len(data) != value.type.nbytes:
        raise InputError(
            f"{subject} has {count(len(data), 'byte')}, where {value.type.brief} takes "
            f"{value.type.nbytes:,}. The log is cut short, or is another model's."
        )
    return raw.array_of(bytes(data), value)
