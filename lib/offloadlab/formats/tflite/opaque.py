"""The attributes and result types of operators that load as opaque nodes."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from offloadlab.formats.labels import DETECTOR
from offloadlab.ir import TensorType


def attributes(operator: Any, custom_code: str | None) -> dict[str, Any]:
    """The operator's options in a form that can be shown and compared."""
    attrs: dict[str, Any] = {} if custom_code is None else {"custom_code": custom_code}
    for options in (operator.builtinOptions, operator.builtinOptions2):
        for key, value in vars(options).items() if options else ():
            attrs[key] = tuple(np.ravel(value).tolist()) if isinstance(value, np.ndarray | list) else value
    if operator.customOptions is not None:
        attrs["custom_options"] = hashlib.sha256(bytes(operator.customOptions)).hexdigest()[:16]
    return attrs


def calls_subgraphs(operator: Any) -> bool:
    tables = (operator.builtinOptions, operator.builtinOptions2)
    return any("subgraph" in key.lower() for options in tables if options for key in vars(options))


def result_types(name: str, operator: Any, declared: list[TensorType]) -> list[TensorType]:
    """The declared types, except for an SSD's post-processing, whose shapes converters leave out."""
    if name != DETECTOR or len(declared) != 4 or operator.customOptions is None:
        return declared
    from flatbuffers import flexbuffers

    options = flexbuffers.GetRoot(bytes(operator.customOptions)).AsMap
    boxes = options["max_detections"].AsInt * options["max_classes_per_detection"].AsInt
    return [TensorType(shape, "float32") for shape in ((1, boxes, 4), (1, boxes), (1, boxes), (1,))]


def rebatched(type: TensorType, sizes: Mapping[int, int]) -> TensorType:
    """The type with its first axis mapped through `sizes`. It is a guess, which a run then checks."""
    return replace(type, shape=(*(sizes.get(size, size) for size in type.shape[:1]), *type.shape[1:]))
