"""ONNX's operators in our words, a family to a module. Importing a module registers its converters."""

from offloadlab.formats.onnx.converters import elementwise, layers, quantized, resizing, shaping

__all__ = ["elementwise", "layers", "quantized", "resizing", "shaping"]
