"""Small changes to a TFLite file that leave all else as it is, for asking a compiler about that very file.

Each change takes the bytes of a file and gives those of another.
"""

import copy
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from offloadlab.formats.tflite import tensors
from offloadlab.formats.tflite.packing import AlignedBuffer, pack
from offloadlab.formats.tflite.parsing import parse
from offloadlab.formats.tflite.schema_values import TYPE_NAMES, numbers, operator_name, text
from offloadlab.formats.tflite.serialized import File

_PLACEHOLDER = "offloadlab-placeholder "
_BOOL, _INT8, _UINT8 = schema.TensorType.BOOL, schema.TensorType.INT8, schema.TensorType.UINT8


class Place(NamedTuple):
    """An operator of a file, in any of its subgraphs."""

    subgraph: int
    position: int
    label: str
    dtypes: tuple[str, ...]
    """TFLite's names for the types of its operands and results."""
    has_packed_constant: bool
    """Whether it reads a constant with several numbers in a byte."""
    has_bool_end: bool
    """Whether it reads a bool input of its subgraph, or gives a bool output."""


def places(file: File) -> Iterator[Place]:
    for number, subgraph in enumerate(file.model.subgraphs):
        for position, operator in enumerate(subgraph.operators):
            used = [subgraph.tensors[index] for index in _used(operator)]
            yield Place(
                number,
                position,
                operator_name(file.model.operatorCodes[operator.opcodeIndex]),
                tuple(TYPE_NAMES.get(tensor.type, "") for tensor in used),
                any(tensors.is_packed(tensor) and len(file.buffer(tensor.buffer)) for tensor in used),
                bool(_bool_ends(subgraph, operator)),
            )


def plainly_named(data: bytes) -> bytes:
    """Tensor N of the main subgraph is called "tN", and that of subgraph K "sKtN"."""
    model = editable(data)
    for name, tensor in _by_plain_name(model).items():
        tensor.name = name
    return pack(model)


def renamed(data: bytes, new_name: Callable[[str], str]) -> bytes:
    model = editable(data)
    for tensor in _by_plain_name(model).values():
        tensor.name = new_name(text(tensor.name))
    return pack(model)


def real_names(data: bytes) -> dict[str, str]:
    """By the name that `plainly_named` gives."""
    return {name: text(tensor.name) for name, tensor in _by_plain_name(parse(data, "The model")).items()}


def _by_plain_name(model: Any) -> dict[str, Any]:
    return {
        f"s{number}t{index}" if number else f"t{index}": tensor
        for number, subgraph in enumerate(model.subgraphs)
        for index, tensor in enumerate(subgraph.tensors)
    }


def with_placeholders(data: bytes, hidden: Collection[Place]) -> bytes:
    """Each of those operators becomes a custom one, which a compiler passes through without a look.

    A compiler reads their tensors all the same, so the unusual ones are given as plain bytes.
    """
    model = editable(data)
    for number, subgraph in enumerate(model.subgraphs):
        chosen = {place.position for place in hidden if place.subgraph == number}
        others = (operator for position, operator in enumerate(subgraph.operators) if position not in chosen)
        shown = {index for operator in others for index in _used(operator)}
        for position in sorted(chosen):
            operator = subgraph.operators[position]
            for index in _bool_ends(subgraph, operator):
                subgraph.tensors[index].type = _INT8
            for tensor in (subgraph.tensors[index] for index in _used(operator) if index not in shown):
                if (content := model.buffers[tensor.buffer].data) is not None:
                    tensor.type, tensor.shape, tensor.shapeSignature = _UINT8, [len(content)], None
                    tensor.quantization = tensor.sparsity = None
            subgraph.operators[position] = schema.OperatorT(
                _add_code(model, schema.BuiltinOperator.CUSTOM, custom=f"{_PLACEHOLDER}{number} {position}"),
                [index for index in numbers(operator.inputs) if index >= 0],
                operator.outputs,
                intermediates=operator.intermediates,
            )
    return pack(model)


def without_placeholders(compiled: bytes, source: bytes) -> bytes:
    """Puts the operators of `source`, whose tensors are plainly named, back into what a compiler made."""
    model, original = editable(compiled), editable(source)
    names = [operator_name(code) for code in model.operatorCodes]
    for subgraph, before in zip(model.subgraphs, original.subgraphs, strict=True):
        by_name = {tensor.name: tensor for tensor in before.tensors}
        for position, placeholder in enumerate(subgraph.operators):
            if not (name := names[placeholder.opcodeIndex]).startswith(_PLACEHOLDER):
                continue
            operator = copy.copy(before.operators[int(name.split()[-1])])
            model.operatorCodes[placeholder.opcodeIndex] = original.operatorCodes[operator.opcodeIndex]
            given = iter(numbers(placeholder.inputs))
            operator.inputs = [-1 if index < 0 else next(given) for index in numbers(operator.inputs)]
            operator.outputs, operator.intermediates = placeholder.outputs, placeholder.intermediates
            operator.opcodeIndex = placeholder.opcodeIndex
            subgraph.operators[position] = operator
            for index in _used(operator):
                tensor = subgraph.tensors[index]
                if (real := by_name.get(tensor.name)) and (real.type != tensor.type or tensor.buffer):
                    subgraph.tensors[index] = copy.copy(real)
                    subgraph.tensors[index].buffer = tensor.buffer
    return pack(model)


def with_constant_outputs(compiled: bytes, source: bytes) -> bytes:
    """Gives the constant outputs of `source`, whose tensors are plainly named, their contents again."""
    model, original = editable(compiled), editable(source)
    contents = {name: original.buffers[tensor.buffer] for name, tensor in _by_plain_name(original).items()}
    for tensor in (graph.tensors[index] for graph in model.subgraphs for index in numbers(graph.outputs)):
        if (buffer := contents.get(text(tensor.name))) and buffer.data is not None:
            tensor.buffer = len(model.buffers)
            model.buffers.append(buffer)
    return pack(model)


def with_unpacked_constants(data: bytes) -> bytes:
    """Constants of 4 or 2 bits get a byte for each number."""
    model = editable(data)
    for tensor in (tensor for subgraph in model.subgraphs for tensor in subgraph.tensors):
        if tensors.is_packed(tensor) and (content := model.buffers[tensor.buffer].data) is not None:
            unpacked = tensors.tensor_data(tensor, tensors.tensor_type(tensor, []), content)
            tensor.type, tensor.sparsity = (_INT8 if unpacked.dtype == np.int8 else _UINT8), None
            tensor.buffer = len(model.buffers)
            model.buffers.append(AlignedBuffer(unpacked.ravel().view(np.uint8)))
    return pack(model)


def with_int8_ends(data: bytes) -> bytes:
    """Each bool input and output of the main subgraph becomes an int8 one, with a CAST beside it."""
    model = editable(data)
    main, cast = model.subgraphs[0], _add_code(model, schema.BuiltinOperator.CAST, version=3)
    main.inputs, main.outputs = numbers(main.inputs), numbers(main.outputs)
    for ends in (main.inputs, main.outputs):
        for position, index in enumerate(ends):
            if (tensor := main.tensors[index]).type != _BOOL:
                continue
            ends[position] = new = len(main.tensors)
            main.tensors.append(schema.TensorT(tensor.shape, _INT8, name=f"t{new}"))
            if ends is main.inputs:
                main.operators.insert(0, schema.OperatorT(cast, [new], [index]))
            else:
                main.operators.append(schema.OperatorT(cast, [index], [new]))
    return pack(model)


def editable(data: bytes) -> Any:
    """The file's ModelT, which no longer needs anything that lay after the flatbuffer."""
    file = File(parse(data, "The model"), data)
    model = file.model
    contents = map(file.buffer, range(len(model.buffers)))
    model.buffers = [AlignedBuffer(content) if len(content) else schema.BufferT() for content in contents]
    model.buffers = model.buffers or [schema.BufferT()]
    model.operatorCodes = model.operatorCodes or []
    for subgraph in model.subgraphs:
        subgraph.operators = list(map(file.detached, subgraph.operators))
    return model


def _used(operator: Any) -> list[int]:
    return [index for index in (*numbers(operator.inputs), *numbers(operator.outputs)) if index >= 0]


def _bool_ends(subgraph: Any, operator: Any) -> set[int]:
    read = set(numbers(operator.inputs)).intersection(numbers(subgraph.inputs))
    given = set(numbers(operator.outputs)).intersection(numbers(subgraph.outputs))
    return {index for index in read | given if subgraph.tensors[index].type == _BOOL}


def _add_code(model: Any, number: int, version: int = 1, custom: str | None = None) -> int:
    model.operatorCodes.append(schema.OperatorCodeT(min(number, 127), custom, version, number))
    return len(model.operatorCodes) - 1
