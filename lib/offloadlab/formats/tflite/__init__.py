"""TFLite files, read and written through LiteRT's generated schema."""

from offloadlab.formats.tflite.reader import initialiser, numbered_from_zero, read
from offloadlab.formats.tflite.serialized import File
from offloadlab.formats.tflite.writer import Written, as_loaded, write

__all__ = ["File", "Written", "as_loaded", "initialiser", "numbered_from_zero", "read", "write"]
