"""The import path under which the first release listed ONNX's operators."""

from offloadlab.formats.onnx.operators.registry import OPERATORS

CONVERTERS = OPERATORS
