"""What a file asks of TFLite Micro: its operators, and memory for its tensors. All subgraphs count."""

import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from offloadlab.formats.tflite import editing
from offloadlab.formats.tflite.packing import AlignedBuffer, pack
from offloadlab.formats.tflite.parsing import parse
from offloadlab.formats.tflite.schema_values import DTYPES, numbers, operator_name, text
from offloadlab.formats.tflite.serialized import File

MEMORY_PLAN = "OfflineMemoryAllocation"
_MEMORY_PLAN_HEADER = 3


def operators(file: File) -> list[str]:
    """The name of each operator that is used, once. The file's table may list more."""
    return sorted({name for _, name, _ in _operators(file)})


def planned_offsets(file: File) -> list[int]:
    """Where a compiler has put each tensor in the arena, subgraph after subgraph; or -1."""
    plan = file.metadata.get(MEMORY_PLAN, b"")
    return list(np.frombuffer(plan, "<i4", len(plan) // 4)[_MEMORY_PLAN_HEADER:].tolist())


def planned_bytes(file: File) -> int:
    """How far into the arena those tensors reach. A constant stays in the file, whatever its offset."""
    computed = ((tensor, offset) for tensor, offset in _placed(file) if not len(file.buffer(tensor.buffer)))
    return max((offset + _nbytes(tensor) for tensor, offset in computed if offset >= 0), default=0)


def variables(file: File) -> dict[bytes, int]:
    """The bytes of each resource variable, by its shared name."""
    sizes: dict[bytes, int] = {}
    handles: dict[tuple[int, int], bytes] = {}
    for subgraph, name, operator in _operators(file):
        inputs, outputs = numbers(operator.inputs), numbers(operator.outputs)
        if name == "VAR_HANDLE":
            handles[id(subgraph), outputs[0]] = getattr(operator.builtinOptions, "sharedName", None) or b""
            sizes.setdefault(handles[id(subgraph), outputs[0]], 0)
        elif name == "ASSIGN_VARIABLE" and (id(subgraph), inputs[0]) in handles:
            sizes[handles[id(subgraph), inputs[0]]] = _nbytes(subgraph.tensors[inputs[1]])
    return sizes


def unplanned_state_bytes(file: File) -> int:
    """The state that TFLite Micro puts in the arena beside the compiler's plan."""
    tensors = (tensor for tensor, offset in _placed(file) if tensor.isVariable and offset < 0)
    return sum(variables(file).values()) + sum(map(_nbytes, tensors))


def host_part(data: bytes, left_out: Collection[str]) -> bytes:
    """The file without those operators, for measuring what the others add to the arena.

    A further tensor fills the planned part from start to end, so that nothing is put in its gaps.
    """
    file, model = File(parse(data, "The model"), data), editing.editable(data)
    for subgraph in model.subgraphs:
        names = (operator_name(model.operatorCodes[operator.opcodeIndex]) for operator in subgraph.operators)
        subgraph.operators = [
            op for op, name in zip(subgraph.operators, names, strict=True) if name not in left_out
        ]
    main, offsets = model.subgraphs[0], planned_offsets(file)
    filler = len(main.tensors)
    main.tensors.append(schema.TensorT([planned_bytes(file)], schema.TensorType.UINT8))
    main.inputs, main.outputs = [*numbers(main.inputs), filler], [*numbers(main.outputs), filler]
    offsets.insert(filler, 0)
    header = np.frombuffer(file.metadata[MEMORY_PLAN], "<i4", _MEMORY_PLAN_HEADER - 1).tolist()
    plan = np.array([*header, len(offsets), *offsets], "<i4").view(np.uint8)
    model.buffers[next(e.buffer for e in model.metadata if text(e.name) == MEMORY_PLAN)] = AlignedBuffer(plan)
    return pack(model)


def _operators(file: File) -> Iterator[tuple[Any, str, Any]]:
    for subgraph in file.model.subgraphs:
        for operator in subgraph.operators or ():
            yield subgraph, operator_name(file.model.operatorCodes[operator.opcodeIndex]), operator


def _placed(file: File) -> Iterator[tuple[Any, int]]:
    tensors = (tensor for subgraph in file.model.subgraphs for tensor in subgraph.tensors or ())
    return zip(tensors, planned_offsets(file), strict=False)


def _nbytes(tensor: Any) -> int:
    # What has no plain type is the handle of a variable, which is an int32.
    return math.prod(numbers(tensor.shape)) * np.dtype(DTYPES.get(tensor.type, "int32")).itemsize
