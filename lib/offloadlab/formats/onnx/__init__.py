"""ONNX files. Importing this imports the `onnx` package, which takes a second, so do it on first use."""

from offloadlab.formats.onnx.reader import read
from offloadlab.formats.onnx.serialized import is_unsized
from offloadlab.formats.onnx.tensors import is_ordinary
from offloadlab.formats.onnx.writer import for_runtime, foreign_quantized, operator_index, write

__all__ = ["for_runtime", "foreign_quantized", "is_ordinary", "is_unsized", "operator_index", "read", "write"]
