"""Reads a TOSA file. A node's index is its operator's position in the block, where constants count too."""

import hashlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from offloadlab.base import limits
from offloadlab.base.errors import ModelError, UnsupportedError
from offloadlab.formats import flatbuffer
from offloadlab.formats.flatbuffer import Buffer, Table
from offloadlab.formats.tosa import schema
from offloadlab.formats.tosa.operators import CHOOSES_DTYPE, READERS, Reading
from offloadlab.formats.variants import UnsupportedVariantError
from offloadlab.ir import OPAQUE, Array, Graph, Node, Origin, Source, TensorType, Value, running_order
from offloadlab.ops import registry

_MODULE_PATH = re.compile(r"[\w.\[\]'-]{1,200}")
_DTYPE_NAMES = dict(enumerate(schema.DTYPES, 1))
_OPERATOR_NAMES = dict(enumerate(schema.OPERATORS, 1))


class _Entry(NamedTuple):
    """An operator whose tensors are still names."""

    position: int
    name: str
    fields: Mapping[str, Any]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    module: str

    def __str__(self) -> str:
        return f"operator {self.position} ({self.name})"


def read(data: bytes, name: str = "") -> Graph:
    title, buffer = name or "The model", Buffer(data)
    with flatbuffer.reading(title, "TOSA file"):
        notes = _version_notes(buffer.root.required(0), title)
        block = _main(_main(buffer.root.tables(1)).tables(1))
        entries = [_entry(*pair) for pair in enumerate(block.tables(1, limits.OPERATORS, title))]
        stored = {tensor for e in entries if e.name in ("CONST", "CONST_SHAPE") for tensor in e.outputs}
        declared = [*(_tensor(table, buffer, stored) for table in block.tables(2))]
        declared += map(_shape, block.tables(5))
        ends = block.strings(3), block.strings(4)
    computing = [entry for entry in entries if entry.name not in ("CONST", "CONST_SHAPE")]
    origin = Origin("tosa", name, hashlib.sha256(data).hexdigest(), data, notes)
    try:
        return _graph({value.name: value for value in declared}, computing, *ends, origin)
    except ModelError as error:
        raise ModelError(f"{title} is not a valid TOSA graph. {error}") from None


def _version_notes(version: Table, title: str) -> tuple[str, ...]:
    major, minor = (version.number(field, "i", -1) for field in (0, 1))
    if major != 1:
        raise UnsupportedError(
            f"{title} is TOSA {major}.{minor}, and only TOSA 1.0 can be read. Export the model with "
            "ExecuTorch 1.0 or later."
        )
    return (f"The file is TOSA 1.{minor}. Operators that TOSA 1.0 lacks are not run.",) if minor else ()


def _main(tables: Sequence[Table]) -> Table:
    """Of regions or blocks. The others are the bodies of loops and branches."""
    if not tables:
        raise IndexError("it holds no graph")
    return next((table for table in tables if table.string(0) == "main"), tables[0])


def _entry(position: int, table: Table) -> _Entry:
    code = table.number(0, "I")
    name = _OPERATOR_NAMES.get(code, f"OPERATOR_{code}")
    fields = {
        field: _field(table.required(2), number, kind)
        for number, (field, kind) in enumerate(schema.ATTRIBUTES.get(name, {}).items())
    }
    location = table.table(5)
    module = _module(location.string(0)) if location and not name.startswith("CONST") else ""
    return _Entry(position, name, fields, table.strings(3), table.strings(4), module)


def _field(table: Table, number: int, kind: str) -> Any:
    if kind == schema.BYTES:
        return bytes(table.numbers(number, kind))
    return table.numbers(number) if kind == schema.INTEGERS else table.number(number, kind)


def _module(location: str) -> str:
    """The innermost PyTorch module, where ExecuTorch recorded it. The rest holds the user's source paths."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        *_, (path, _) = json.loads(location)["torch_info"]["nn_module_stack"].values()
        if _MODULE_PATH.fullmatch(path):
            return str(path)
    return ""


def _tensor(table: Table, buffer: Buffer, stored: set[str]) -> Value:
    name, shape, code = table.string(0), table.shape(1), table.number(2, "I")
    if code not in _DTYPE_NAMES:
        raise UnsupportedError(f"Tensor {name!r} has an element type (code {code}) that TOSA 1.0 lacks.")
    if table.number(4, "?"):
        raise UnsupportedError(f"Tensor {name!r} is a variable, and TOSA graphs with state cannot be read.")
    if table.number(5, "?") or min(shape, default=0) < 0:
        raise UnsupportedError(f"Tensor {name!r} has a dynamic shape. Export the model with static shapes.")
    kind = _DTYPE_NAMES[code]
    if kind.startswith(("BF", "FP8")):
        import ml_dtypes  # noqa: F401  It teaches NumPy their names.
    type = TensorType(shape, schema.DTYPES[kind])
    limits.TENSOR_BYTES.check(type.nbytes, f"Tensor {name!r}, {type.brief},")
    if name not in stored:
        return Value(type, name, encoding=kind)
    # The constants of a file above 2 GB lie after the flatbuffer.
    offset, size = table.number(7, "Q"), table.number(8, "Q")
    content = np.frombuffer(buffer.part(offset, size), np.uint8) if offset > 1 else table.array(3)
    buffer.spend(content.size * (kind in ("INT4", "INT48", "BOOL")))
    return Value(type, name, _unpacked(content, kind, math.prod(shape)).reshape(shape), encoding=kind)


def _unpacked(content: Array, kind: str, size: int) -> Array:
    if kind == "INT4":
        pairs = np.frombuffer(content, np.int8, -(-size // 2))
        return np.stack([pairs << 4 >> 4, pairs >> 4], -1).ravel()[:size]
    if kind == "INT48":
        sixes = np.frombuffer(content, np.uint8, 6 * size).reshape(size, 6)
        return np.pad(sixes, [(0, 0), (2, 0)]).view("<i8") >> 16
    if kind == "BOOL":
        return np.frombuffer(content, np.uint8, size) != 0
    return np.frombuffer(content, schema.DTYPES[kind], size)


def _shape(table: Table) -> Value:
    name, rank, content = table.string(0), table.number(1, "I"), table.array(2)
    data = np.frombuffer(content, "<i8", rank) if content.size or not rank else None
    return Value(TensorType((rank,), "int64"), name, data, encoding="SHAPE")


def _graph(
    declared: Mapping[str, Value],
    entries: Sequence[_Entry],
    inputs: Sequence[str],
    outputs: Sequence[str],
    origin: Origin,
) -> Graph:
    for name in (*inputs, *outputs, *(name for e in entries for name in (*e.inputs, *e.outputs))):
        if name not in declared:
            raise ModelError(f"It uses a tensor {name!r} that it does not declare.")
    producer = {name: place for place, entry in enumerate(entries) for name in entry.outputs}
    order = running_order([[producer[x] for x in entry.inputs if x in producer] for entry in entries])
    if len(order) < len(entries):
        raise ModelError("Its operators depend on one another in a cycle.")
    if not outputs:
        raise ModelError("It has no outputs.")
    values, nodes = dict(declared), []
    for entry in map(entries.__getitem__, order):
        if any(name in inputs or values[name].is_constant or values[name].made_by for name in entry.outputs):
            raise ModelError(f"The result of {entry} is given twice.")
        nodes.append(_node(entry, [values[x] for x in entry.inputs], [declared[y] for y in entry.outputs]))
        values.update(zip(entry.outputs, nodes[-1].outputs, strict=True))
    if any(values[name].is_constant for name in inputs):
        raise ModelError("One of its inputs is a constant.")
    return Graph(
        tuple(map(values.__getitem__, inputs)), tuple(values[y] for y in outputs), tuple(nodes), origin
    )


def _node(entry: _Entry, operands: Sequence[Value], results: Sequence[Value]) -> Node:
    if not results:
        raise UnsupportedError(f"The model has {entry}, which gives no result and so cannot be read.")
    try:
        reading = _reading(entry, operands, results)
    except (ModelError, *registry.NONSENSE) as error:
        cause = error if isinstance(error, ModelError) else "Its operands or attributes do not fit."
        raise ModelError(f"See {entry}. {cause}") from None
    node = registry.make_node(
        reading.op,
        operands[: reading.inputs],
        reading.attrs,
        [value.type for value in results],
        names=entry.outputs,
        index=entry.position,
        name=entry.module,
        source=Source("tosa", entry.name, schema.Operator(entry.name, entry.fields, tuple(operands))),
    )
    # The values keep TOSA's own name for their type, which tells int4 from int8.
    named = (replace(y, encoding=result.encoding) for y, result in zip(node.outputs, results, strict=True))
    return replace(node, outputs=tuple(named)).defining()


def _reading(entry: _Entry, operands: Sequence[Value], results: Sequence[Value]) -> Reading:
    opaque = Reading(OPAQUE, None, entry.fields)
    if entry.name not in READERS or any(value.type.is_float for value in (*operands, *results)):
        return opaque
    (result,) = results
    try:
        reading = READERS[entry.name](entry.fields, result.type, *operands)
    except UnsupportedVariantError:
        return opaque
    (type,) = registry.infer(reading.op, operands[: reading.inputs], reading.attrs)
    if type.shape != result.shape or (type.dtype != result.dtype and entry.name not in CHOOSES_DTYPE):
        raise ModelError(f"It gives {type.brief}, where the file says {result.type.brief}.")
    return reading
