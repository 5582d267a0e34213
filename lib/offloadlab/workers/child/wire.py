"""The worker protocol: JSON, with the arrays and byte strings in it carried raw behind the text.

A message is a count of parts, the size of each, and the parts. The first part is the JSON.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

# The key that marks a JSON object as the placeholder of a raw part. No tensor name holds a NUL.
_PART = "\0part"


def encode(message: Any) -> list[memoryview]:
    """The buffers to write, in order. Contiguous arrays are not copied."""
    parts: list[memoryview] = []

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, (bytes, bytearray, memoryview)):
            parts.append(memoryview(value).cast("B"))
            return {_PART: len(parts)}
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            parts.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            return {_PART: len(parts), "dtype": value.dtype.str, "shape": value.shape}
        raise TypeError(f"Only JSON values, bytes and numeric arrays can be sent, not this {type(value)}.")

    text = json.dumps(message, default=set_aside).encode()
    sizes = [len(text), *map(len, parts)]
    return [memoryview(struct.pack(f"<{len(sizes) + 1}Q", len(sizes), *sizes) + text), *parts]


def decode(read_into: Callable[[memoryview], int]) -> Any:
    """Read one message. Each array in it is writable and shares memory with no other."""

    def read(size: int) -> np.ndarray:
        part = np.empty(size, np.uint8)
        missing = part.data
        while len(missing):
            count = read_into(missing)
            if not count:
                raise EOFError
            missing = missing[count:]
        return part

    def restore(fields: dict[str, Any]) -> Any:
        if _PART not in fields:
            return fields
        part = parts[fields[_PART]]
        return part.view(fields["dtype"]).reshape(fields["shape"]) if "dtype" in fields else part.tobytes()

    count = int(read(8).view("<u8")[0])
    parts = [read(size) for size in read(8 * count).view("<u8").tolist()]
    return json.loads(parts[0].tobytes(), object_hook=restore)
