"""Reading and writing model files. Each format has a folder, and a record in `registry`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from offloadlab.base import collector, limits
from offloadlab.base.errors import InputError
from offloadlab.base.files import PathLike, searched, user_path, write_atomically
from offloadlab.base.words import listing
from offloadlab.formats.c_array import embedded_model
from offloadlab.formats.format import Format
from offloadlab.formats.open_axes import shape_advice
from offloadlab.formats.recognition import folder_advice, recognise
from offloadlab.formats.registry import EXECUTORCH, FORMATS, ONNX, TFLITE, TOSA, named, of
from offloadlab.formats.signatures import tensor_names
from offloadlab.ir import Graph, with_pairs

__all__ = ["EXECUTORCH", "FORMATS", "ONNX", "TFLITE", "TOSA", "Format", "load", "named", "of", "save"]


@collector.paused()
def load(
    model: PathLike | bytes,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, Any] | None = None,
    weights: bool = True,
    name: str = "",
    state: Mapping[str, str | int] | None = None,
    signature: str | None = None,
) -> Graph:
    """Reads the model once, and recognises it by its content. `name` is for one that is given as bytes."""
    for what, given in (("shapes", shapes), ("constants", constants)):
        if given is not None and not isinstance(given, Mapping):
            raise InputError(f"{what}= must be a dict by input name, not {type(given).__name__}.")
    if isinstance(model, bytes | bytearray | memoryview):
        data, folder = bytes(model), None
    elif isinstance(model, str | os.PathLike):
        path = user_path(model)
        data, name, folder = _read(path), path.name, path.absolute().parent
    else:
        raise InputError(f"A model is given as a path or as bytes, not as {type(model).__name__}.")
    title = name or "The model"
    limits.FILE_BYTES.check(len(data), title)
    if embedded := embedded_model(data, title):
        data = embedded.data
    format = named(recognise(data, title))
    if signature is not None and format is not TFLITE:
        raise InputError(f"Only TFLite models have signatures, and {name or 'this one'} is {format.title}.")
    read = format.read if signature is None else partial(format.read, signature=signature)
    graph = read(data, name=name, folder=folder, shapes=shapes, constants=constants, weights=weights)
    if state is not None:
        pairs = _by_tensor_names(graph, state)

        def advice() -> str:
            declared = format.declared_inputs(data) if signature is None else {}
            settled = [*(shapes or ()), *(constants or ())]
            # What is open in a state input is usually the batch, so the other inputs come first.
            return shape_advice(declared, [*settled, *pairs]) or shape_advice(declared, settled)

        graph = with_pairs(graph, pairs, advice)
    if embedded and embedded.notes:
        return replace(graph, origin=replace(graph.origin, notes=(*embedded.notes, *graph.origin.notes)))
    return graph


def _by_tensor_names(graph: Graph, state: Mapping[str, str | int]) -> Mapping[str, str | int]:
    if not isinstance(state, Mapping):
        return state
    inputs = tensor_names(graph, "inputs", state)
    outputs = tensor_names(graph, "outputs", [name for name in state.values() if isinstance(name, str)])
    return {inputs.get(x, x): outputs.get(y, y) if isinstance(y, str) else y for x, y in state.items()}


def _read(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder, not a model file. {folder_advice(path)}")
        limits.FILE_BYTES.check(path.stat().st_size, path.name)
        if path.is_file():
            return path.read_bytes()
        # A pipe has no size to check beforehand.
        content = bytearray()
        with path.open("rb") as stream:
            while piece := stream.read(1 << 20):
                content += piece
                limits.FILE_BYTES.check(len(content), path.name)
        return bytes(content)
    except FileNotFoundError:
        absent = path if path.is_absolute() else f"{path.name}{searched(path)}"
        raise InputError(f"There is no file {absent}. Check the path of the model.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def save(graph: Graph, path: PathLike) -> None:
    """Writes the graph in the format that the path's suffix names."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A model is saved to a path, not to {type(path).__name__}.")
    by_suffix = {format.suffix: format for format in FORMATS.values()}
    format = by_suffix.get(Path(path).suffix.lower())
    if format is None:
        raise InputError(
            f"Cannot tell which format {Path(path).name!r} is to have: end it in {listing(by_suffix, 'or')}."
        )
    write_atomically(path, format.write(graph))
