"""ONNX Runtime, with any installed execution provider."""

from offloadlab.backends.onnxruntime.target import OnnxRuntime

TARGETS = {"onnxruntime": OnnxRuntime}
