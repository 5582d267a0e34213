"""TFLite files made and changed with the schema alone, apart from the writer under test."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


def unpack(data):
    return schema.ModelT.InitFromPackedBuf(bytearray(data))


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class Sketch:
    """Tensors and operators go into the subgraph that was started last."""

    def __init__(self):
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
        self.start_subgraph()

    def start_subgraph(self):
        self.graph = schema.SubGraphT(tensors=[], operators=[], inputs=[], outputs=[])
        self.model.subgraphs.append(self.graph)

    def tensor(self, shape, dtype="float32", scale=None, zero_point=0, **fields):
        fields.setdefault("name", f"t{len(self.graph.tensors)}")
        tensor = schema.TensorT(list(shape), getattr(schema.TensorType, dtype.upper()), **fields)
        if scale is not None:
            scales = np.atleast_1d(scale).tolist()
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[zero_point] * len(scales)
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *args, **fields):
        self.graph.inputs.append(self.tensor(*args, **fields))
        return self.graph.inputs[-1]

    def output(self, *args, **fields):
        self.graph.outputs.append(self.tensor(*args, **fields))
        return self.graph.outputs[-1]

    def buffer(self, data):
        self.model.buffers.append(schema.BufferT(np.frombuffer(data, np.uint8)))
        return len(self.model.buffers) - 1

    def constant(self, values, dtype="int32", **fields):
        array = np.array(values, dtype)
        return self.tensor(array.shape, dtype, buffer=self.buffer(array.tobytes()), **fields)

    def operator(self, name, inputs, outputs, table=None, version=1, custom_options=None, **options):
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
    def data(self):
        return pack(self.model)
