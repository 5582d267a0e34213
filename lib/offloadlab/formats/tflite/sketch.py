"""TFLite files put together from the schema alone, so that a generated test does not rest on our writer."""

from collections.abc import Iterable
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


def pack(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class Sketch:
    """Tensors and operators go into the subgraph that was started last."""

    def __init__(self) -> None:
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
        self.start_subgraph()

    def start_subgraph(self) -> None:
        self.graph = schema.SubGraphT(tensors=[], operators=[], inputs=[], outputs=[])
        self.model.subgraphs.append(self.graph)

    def tensor(
        self,
        shape: Iterable[int],
        dtype: str = "float32",
        scale: Any = None,
        zero_point: int = 0,
        **fields: Any,
    ) -> int:
        fields.setdefault("name", f"t{len(self.graph.tensors)}")
        tensor = schema.TensorT(list(shape), getattr(schema.TensorType, dtype.upper()), **fields)
        if scale is not None:
            scales = np.atleast_1d(scale).tolist()
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[zero_point] * len(scales)
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *args: Any, **fields: Any) -> int:
        self.graph.inputs.append(index := self.tensor(*args, **fields))
        return index

    def output(self, *args: Any, **fields: Any) -> int:
        self.graph.outputs.append(index := self.tensor(*args, **fields))
        return index

    def buffer(self, data: bytes) -> int:
        self.model.buffers.append(schema.BufferT(np.frombuffer(data, np.uint8)))
        return len(self.model.buffers) - 1

    def constant(self, values: Any, dtype: str = "int32", **fields: Any) -> int:
        array = np.array(values, dtype)
        return self.tensor(array.shape, dtype, buffer=self.buffer(array.tobytes()), **fields)

    def operator(
        self,
        name: str,
        inputs: Iterable[int],
        outputs: Iterable[int],
        table: str | None = None,
        version: int = 1,
        custom_options: bytes | None = None,
        **options: Any,
    ) -> "Sketch":
        number = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        custom = name if number == schema.BuiltinOperator.CUSTOM else None
        self.model.operatorCodes.append(schema.OperatorCodeT(min(number, 127), custom, version, number))
        operator = schema.OperatorT(len(self.model.operatorCodes) - 1, list(inputs), list(outputs))
        operator.customOptions = custom_options and list(custom_options)
        if table:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            operator.builtinOptions = getattr(schema, f"{table}OptionsT")(**options)
        self.graph.operators.append(operator)
        return self

    @property
    def data(self) -> bytes:
        return pack(self.model)
