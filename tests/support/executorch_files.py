"""Small ExecuTorch programs, put together from their parts."""

import struct

import flatbuffers
import numpy as np

import offloadlab as ol
from offloadlab.backends.ethos_u.tosa.build import RawOptions, build_of
from offloadlab.ops.aten import DTYPES

_NUMBERS = {"b": "Int8", "B": "Uint8", "?": "Bool", "i": "Int32", "I": "Uint32", "q": "Int64", "d": "Float64"}
_CODES = {dtype: code for code, dtype in DTYPES.items()}


def _packed(builder, item):
    """A dict is a table by field number, a list holds tables, and a number comes with its `struct` code."""
    if isinstance(item, str | bytes):
        return builder.CreateString(item)
    if isinstance(item, np.ndarray):
        return builder.CreateNumpyVector(item)
    if isinstance(item, list):
        offsets = [_packed(builder, member) for member in item]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    fields = {
        key: value if isinstance(value, tuple) else _packed(builder, value) for key, value in item.items()
    }
    builder.StartObject(max(fields, default=-1) + 1)
    for number, field in fields.items():
        if isinstance(field, tuple):
            getattr(builder, f"Prepend{_NUMBERS[field[0]]}Slot")(number, field[1], None)
        else:
            builder.PrependUOffsetTRelativeSlot(number, field, 0)
    return builder.EndObject()


def blocks(stream, **replaced):
    """A delegate's data."""

    def ports(ends):
        rows = (struct.pack("<9i", *port.shape, *port[1:]) for port in ends)
        return struct.pack("<i", len(ends)) + b"".join(rows)

    contents = {
        "vela_bin_stream": b"",
        "cmd_data": stream.payload,
        "weight_data": stream.weights,
        "scratch_size": struct.pack("<I", stream.arena_bytes),
        "inputs": ports(stream.inputs),
        "outputs": ports(stream.outputs),
        **replaced,
        "vela_end_stream": b"",
    }
    return b"".join(
        struct.pack("<16sI12x", name.encode(), len(data)) + data + bytes(-len(data) % 16)
        for name, data in contents.items()
    )


def compiled(tosa, target="ethos-u55-128", **options):
    return build_of(ol.load(tosa), RawOptions(target, **options)).stream


class Program:
    """Methods that make a value give its number."""

    def __init__(self):
        self.values, self.instructions, self.operators, self.delegates, self.data = [], [], [], [], []
        self.inputs, self.planned = [], 0

    def _value(self, tag, table):
        self.values.append({0: ("B", tag), 1: table})
        return len(self.values) - 1

    def tensor(self, shape, dtype="int8", at=None, order=None):
        """`at` is the number of a tensor whose address it shares."""
        place = {0: ("I", 1), 1: ("I", self.planned)} if at is None else self.values[at][1][6]
        self.planned += int(np.prod(shape)) * np.dtype(dtype).itemsize * (at is None)
        order = np.array(order or range(len(shape)), np.uint8)
        return self._value(5, {0: ("b", _CODES[dtype]), 2: np.array(shape, np.int32), 3: order, 6: place})

    def input(self, *type, **more):
        self.inputs.append(self.tensor(*type, **more))
        return self.inputs[-1]

    def number(self, value):
        return (
            self._value(4, {0: ("d", value)})
            if isinstance(value, float)
            else self._value(2, {0: ("q", value)})
        )

    def _instruction(self, tag, callee, arguments):
        self.instructions.append({0: ("B", tag), 1: {0: ("i", callee), 1: np.array(arguments, np.int32)}})

    def kernel(self, name, arguments, result):
        self.operators.append({0: name, 1: "out"})
        self._instruction(1, len(self.operators) - 1, [*arguments, result, result])
        return result

    def delegate(self, data, inputs, *results, backend="EthosUBackend", flags="--memory-mode=Shared_Sram"):
        self.data.append({0: data})
        self.delegates.append(
            {0: backend, 1: {1: ("I", len(self.data) - 1)}, 2: [{0: "compile_flags", 1: flags}]}
        )
        self._instruction(2, len(self.delegates) - 1, [*inputs, *results])
        return results[0]

    def file(self, *outputs):
        ends = {3: np.array(self.inputs, np.int32), 4: np.array(outputs, np.int32)}
        code = {5: [{2: self.instructions}], 6: self.operators, 7: self.delegates}
        plan = {0: "forward", 2: self.values, **ends, **code, 8: np.array([0, self.planned], np.int64)}
        builder = flatbuffers.Builder()
        builder.Finish(_packed(builder, {1: [plan], 3: self.data}), b"ET12")
        return bytes(builder.Output())
