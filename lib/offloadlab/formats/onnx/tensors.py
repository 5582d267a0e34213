"""Decodes initializers and other stored tensors, from the model or from its external data files."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from offloadlab.base import limits
from offloadlab.base.errors import ModelError
from offloadlab.formats.onnx.serialized import subgraphs, with_inner_nodes
from offloadlab.ir import TensorType, Value

OBJECT = "object"
"""The dtype of text, and of sequences, maps and optional values."""
_PLACEMENT_ONLY = "For placement alone, load the model with weights=False, or pass --no-weights."


def dtype_of(element_type: int) -> str:
    try:
        return helper.tensor_dtype_to_np_dtype(element_type).name
    except KeyError:
        raise ModelError(f"ONNX {onnx.__version__} has no element type {element_type}.") from None


def is_ordinary(dtype: str) -> bool:
    """Whether NumPy itself computes in it, unlike bfloat16, int4 or text."""
    return np.dtype(dtype).kind in "biuf" and np.dtype(dtype).isbuiltin == 1


class Tensors:
    """Decodes tensors. Each external data file is read once, and only from the model's own folder."""

    def __init__(self, folder: Path | None, model_name: str, weights: bool) -> None:
        self._folder, self._model_name, self._weights = folder, model_name, weights
        self.external_files: dict[Path, bytes] = {}

    def value(self, tensor: TensorProto, name: str) -> Value:
        type = TensorType(tuple(tensor.dims), dtype_of(tensor.data_type))
        limits.TENSOR_BYTES.check(type.nbytes, f"Tensor {name!r}, {type.brief},")
        if tensor.data_location == TensorProto.EXTERNAL:
            if not self._weights:
                return Value(type, name, missing="Its weights were left out with weights=False.")
            stored = self._stored(tensor, name, type)
            if is_ordinary(type.dtype):
                return Value(type, name, np.frombuffer(stored, type.dtype).reshape(type.shape))
            tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(stored))
        try:
            return Value(type, name, numpy_helper.to_array(tensor))
        except (ValueError, TypeError) as error:
            raise ModelError(
                f"Tensor {name!r} does not hold {type.brief}: {error}. The file is damaged."
            ) from None

    def sparse_value(self, tensor: onnx.SparseTensorProto, name: str) -> Value:
        values, indices = self.value(tensor.values, name), self.value(tensor.indices, name)
        type = TensorType(tuple(tensor.dims), values.dtype)
        limits.TENSOR_BYTES.check(type.nbytes, f"Tensor {name!r}, {type.brief},")
        if values.data is None or indices.data is None:
            return Value(type, name, missing=values.missing or indices.missing)
        dense = np.zeros(type.shape, type.dtype)
        places = np.unravel_index(indices.data, type.shape) if indices.type.rank == 1 else indices.data.T
        dense[tuple(places)] = values.data
        return Value(type, name, dense)

    def embed(self, proto: onnx.NodeProto) -> Value | None:
        """Copies the external data of the operator's attributes and subgraphs into the operator itself.

        Left-out weights become zeros, which serve for placement alone. One of those weights is returned.
        """
        left_out = None
        for tensor in _tensors_of(proto):
            if tensor.data_location == TensorProto.EXTERNAL:
                value = self.value(tensor, tensor.name)
                data = np.zeros(value.shape, value.dtype) if value.data is None else value.data
                tensor.CopyFrom(numpy_helper.from_array(data, tensor.name))
                left_out = value if value.missing else left_out
        return left_out

    def _stored(self, tensor: TensorProto, name: str, type: TensorType) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset", 0))
        size = math.ceil(type.size * _bits(type.dtype) / 8)
        wanted = f"Tensor {name!r} keeps {size:,} bytes in the external data file {location!r}"
        if offset < 0 or int(entries.get("length", size)) not in (0, size):
            raise ModelError(f"{wanted}, but the model gives a wrong place or length. The file is damaged.")
        content = self._content(location, wanted)
        if len(content) < offset + size:
            raise ModelError(
                f"{wanted}, which is cut short: it has {len(content):,} bytes, and needs {offset + size:,}. "
                f"Copy or download it again. {_PLACEMENT_ONLY}"
            )
        return memoryview(content)[offset : offset + size]

    def _content(self, location: str, wanted: str) -> bytes:
        if self._folder is None:
            raise ModelError(f"{wanted}, so the model must be loaded by its path. {_PLACEMENT_ONLY}")
        try:
            path = (self._folder / location).resolve()
            if not self._is_beside_model(self._folder, location, path):
                raise ModelError(
                    f"{wanted}, which is outside the model's folder, and is therefore not read. "
                    "Save the model again with its data beside it."
                )
            if not path.is_file():
                raise ModelError(f"{wanted}, which is missing. Put it beside the model. {_PLACEMENT_ONLY}")
            if path not in self.external_files:
                limits.FILE_BYTES.check(path.stat().st_size, f"The external data file {location!r}")
                self.external_files[path] = path.read_bytes()
        except (OSError, RuntimeError) as error:
            raise ModelError(f"{wanted}, which cannot be read: {error}. {_PLACEMENT_ONLY}") from None
        return self.external_files[path]

    def _is_beside_model(self, folder: Path, location: str, resolved: Path) -> bool:
        """Whether a file is in the model's folder, or in the download cache that the model links into."""
        if Path(location).is_absolute() or ".." in Path(location).parts:
            return False
        store = (folder / self._model_name).resolve().parent if self._model_name else None
        return resolved.is_relative_to(folder.resolve()) or resolved.parent == store


def _bits(dtype: str) -> int:
    packed = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "float4": 4, "float6": 6}
    return packed.get(dtype.split("_")[0], 8 * np.dtype(dtype).itemsize)


def _tensors_of(proto: onnx.NodeProto) -> Iterator[TensorProto]:
    bodies = list(subgraphs(proto))
    sparse = [tensor for body in bodies for tensor in body.sparse_initializer]
    for body in bodies:
        yield from body.initializer
    for node in with_inner_nodes(proto):
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.tensors)
            sparse += (attribute.sparse_tensor, *attribute.sparse_tensors)
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)
