"""Turns the schema's objects into a file."""

from typing import Any

import flatbuffers
from ai_edge_litert import schema_py_generated as schema

from offloadlab.base.errors import ModelError

_ALIGNMENT = 16


class AlignedBuffer(schema.BufferT):
    """Runtimes read constants in place, and the generated code would align them to one byte."""

    def Pack(self, builder: Any) -> Any:
        builder.Prep(_ALIGNMENT, len(self.data))
        return super().Pack(builder)


def pack(model: Any) -> bytes:
    # The builder would otherwise double its room until the weights fit, with a copy each time.
    stored = [buffer.data for buffer in model.buffers or () if buffer.data is not None]
    weights = sum(len(data) + 2 * _ALIGNMENT for data in stored)
    builder = flatbuffers.Builder(min(weights + weights // 16 + 1024, flatbuffers.Builder.MAX_BUFFER_SIZE))
    try:
        builder.Finish(model.Pack(builder), b"TFL3")
    except flatbuffers.builder.BuilderSizeError:
        raise ModelError("The model is larger than the 2 GB that a TFLite flatbuffer can hold.") from None
    return bytes(memoryview(builder.Bytes)[builder.Head() :])
