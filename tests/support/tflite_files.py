"""TFLite files made and changed with the schema alone, apart from the writer under test."""

from ai_edge_litert import schema_py_generated as schema

from offloadlab.formats.tflite.sketch import Sketch, pack

__all__ = ["Sketch", "pack", "unpack"]


def unpack(data):
    return schema.ModelT.InitFromPackedBuf(bytearray(data))
