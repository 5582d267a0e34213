"""The bundled model, a small CNN that reads 8×8 handwritten digits, and its labelled test set."""

from pathlib import Path

from offloadlab.base.errors import InputError
from offloadlab.base.files import shipped
from offloadlab.base.words import listing
from offloadlab.datasets import Dataset

__all__ = ["dataset", "model"]

_MODELS = {"int8": "digits_int8.tflite", "float32": "digits_float32.tflite", "onnx": "digits_float32.onnx"}


def model(kind: str = "int8") -> Path:
    """The model's file: "int8" or "float32" for TFLite, or "onnx"."""
    if kind not in _MODELS:
        raise InputError(f"The bundled model comes as {listing(map(repr, _MODELS), 'or')}, not {kind!r}.")
    return shipped("data") / _MODELS[kind]


def dataset(limit: int | None = None) -> Dataset:
    """500 labelled digits that the model was not trained on, or the first `limit`. They fit every kind."""
    return Dataset(shipped("data") / "digits_test.npz", limit=limit)
