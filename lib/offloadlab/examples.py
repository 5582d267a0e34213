"""The bundled model (a small CNN for 8×8 handwritten digits), its test set, and random samples."""

from __future__ import annotations

from pathlib import Path

from offloadlab.base.errors import InputError
from offloadlab.base.files import shipped
from offloadlab.base.words import listing
from offloadlab.datasets import Dataset, inputs
from offloadlab.ir import Graph

__all__ = ["dataset", "model", "random_dataset"]

_MODELS = {
    "int8": "digits_int8.tflite",
    "float32": "digits_float32.tflite",
    "onnx": "digits_float32.onnx",
    "executorch": "digits_u55.pte",
    "tosa": "digits_tosa",
}


def model(kind: str = "int8") -> Path:
    """The path of the bundled model.

    Args:
        kind: "int8" or "float32" for TFLite, or "onnx" for the float model in ONNX. "executorch" is a program
            for ethos-u55-128, and "tosa" the folder with the graphs of its delegates.

    Returns:
        The file, to pass to `ol.load`.
    """
    if kind not in _MODELS:
        raise InputError(f"The bundled model comes as {listing(map(repr, _MODELS), 'or')}, not {kind!r}.")
    return shipped("data") / _MODELS[kind]


def dataset(limit: int | None = None) -> Dataset:
    """500 labelled digits that the bundled model was not trained on. They fit every kind of it.

    Args:
        limit: How many to keep, from the first on. By default, all.

    Returns:
        The samples, with their labels.
    """
    return Dataset(shipped("data") / "digits_test.npz", limit=limit)


def random_dataset(graph: Graph, size: int = 4) -> Dataset:
    """Seeded random samples for any model, for when there is no real data.

    Args:
        graph: The model whose inputs they fit.
        size: How many samples to generate.

    Returns:
        A dataset without labels. The same arguments always give the same values.
    """
    if not isinstance(graph, Graph):
        raise InputError(f"random_dataset takes a graph (a plan has .graph), not {type(graph).__name__}.")
    if not isinstance(size, int) or size < 1:
        raise InputError(f"size must be a number of samples, 1 or more, not {size!r}.")
    return inputs.random_dataset(graph, size)
