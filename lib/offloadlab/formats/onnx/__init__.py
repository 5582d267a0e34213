"""ONNX files. Importing this imports the `onnx` package, which takes a second, so do it on first use."""

from offloadlab.formats.onnx.writer import for_runtime, operator_index, write

__all__ = ["for_runtime", "operator_index", "write"]
