"""The C and C++ files. Of what a user has named, only identifiers made here reach them."""

import hashlib
import re
import unicodedata
from collections.abc import Iterator, Sequence
from importlib.resources import files
from string import Template

import numpy as np

from offloadlab.base.errors import UnsupportedError
from offloadlab.comparison.arena import Arena
from offloadlab.comparison.limits import allowed_error
from offloadlab.datasets.board_log import MARKER
from offloadlab.formats.labels import DETECTOR
from offloadlab.formats.tflite import needs
from offloadlab.ir import Array, Graph, Value
from offloadlab.partitioning import Tolerance
from offloadlab.partitioning.deployment import CompiledFile
from offloadlab.tools.export.vectors import Vectors, stored

_LONGEST_IDENTIFIER = 40
_BYTES_PER_LINE = 16
_LITERALS = [f"0x{byte:02x}," for byte in range(256)]
_C_TYPES = {"float32": "float", "float64": "double", "float16": "uint16_t", "bool": "uint8_t"}


def identifier(name: str) -> str:
    """Lower-case ASCII words with single underscores between them. It may be empty, or start with a digit."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    return "_".join(re.findall("[a-z0-9]+", plain))[:_LONGEST_IDENTIFIER].rstrip("_")


def prefix(name: str) -> str:
    """What every name in the code starts with. More always follows it, so it may be a keyword."""
    words = identifier(name)
    return words if words[:1].isalpha() else f"model_{words}".rstrip("_")


def filled(template: str, name: str, **fields: object) -> str:
    text = files(__package__).joinpath("templates", f"{template}.in").read_text("utf-8")
    return Template(text).substitute(fields, name=name, NAME=name.upper())


def sources(
    name: str, file: CompiledFile, arena: Arena, methods: Sequence[str], vectors: Vectors, graph: Graph
) -> dict[str, str]:
    """By file name. `graph` is the source model."""
    model = file.model
    fields: dict[str, dict[str, object]] = {
        "model.h": {
            "sha256": hashlib.sha256(file.data).hexdigest(),
            "model_bytes": len(file.data),
            "arena_bytes": arena.size,
            "arena_parts": "\n".join(f" * {size:>9} for {what}" for what, size in arena.parts.items()),
            "variables": len(needs.variables(model.origin.encoding)),
            "tensors": "\n".join(
                (*_macros(name, "input", model.inputs), "", *_macros(name, "output", model.outputs))
            ),
        },
        "model.c": {"numbers": _numbers(file.data)},
        "resolver.h": {
            "size": len(methods),
            "additions": "\n".join(f"  TF_LITE_ENSURE_STATUS(resolver.{method}());" for method in methods),
        },
        "runtime.cc": {},
        "self_test.h": {},
        "self_test.c": {"marker": MARKER},
        "test_vectors.h": {
            "samples": len(vectors.inputs),
            "inputs": len(vectors.fed),
            "outputs": len(vectors.read),
            "restarts": int(bool(graph.hidden_state) and not vectors.is_sequence),
        },
        "test_vectors.c": _vector_tables(vectors, graph),
    }
    return {f"{name}_{template}": filled(template, name, **given) for template, given in fields.items()}


def _numbers(data: bytes) -> str:
    # C has no empty arrays.
    data = data or b"\0"
    lines = (data[at : at + _BYTES_PER_LINE] for at in range(0, len(data), _BYTES_PER_LINE))
    return "\n".join("  " + " ".join(map(_LITERALS.__getitem__, line)) for line in lines)


def _macros(name: str, role: str, values: Sequence[Value]) -> Iterator[str]:
    words = [identifier(value.name) for value in values]
    yield f"#define {f'{name}_{role}s'.upper()} {len(values)}"
    for place, value in enumerate(values):
        yield ""
        # A name that repeats says nothing.
        if words[place] and words.count(words[place]) == 1:
            yield f"#define {f'{name}_index_of_{role}_{words[place]}'.upper()} {place}"
        yield from (f"#define {f'{name}_{role}_{place}'.upper()}_{key} {text}" for key, text in _facts(value))


def _facts(value: Value) -> Iterator[tuple[str, object]]:
    if np.dtype(value.dtype).kind not in "iufb":
        raise UnsupportedError(f"Nothing was exported: C has no type for {value.type.brief}.")
    yield "TYPE", _C_TYPES.get(value.dtype, f"{value.dtype}_t")
    yield "RANK", len(value.shape)
    if value.shape:
        yield "SHAPE", _braced(value.shape)
    yield "BYTES", f"{value.type.nbytes}u"
    if value.quant:
        scales, zero_points = quantization(value)
        if len(scales) > 1:
            yield "QUANTIZED_AXIS", value.quant.axis
            yield "SCALES", _braced(list(map(_float, scales)))
            yield "ZERO_POINTS", _braced(zero_points)
        else:
            yield "SCALE", _float(scales[0])
            yield "ZERO_POINT", f"({zero_points[0]})"


def quantization(value: Value) -> tuple[list[float], list[int]]:
    """The scales and the zero points, which are none for a tensor that is not quantized."""
    if value.quant is None:
        return [], []
    scales, zero_points = np.broadcast_arrays(*value.quant.arrays(value.type.rank))
    return scales.ravel().tolist(), zero_points.ravel().tolist()


def _braced(items: Sequence[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def _float(number: float) -> str:
    """The shortest literal that gives the same float."""
    return np.format_float_scientific(np.float32(number), trim="0") + "f"


def _vector_tables(vectors: Vectors, graph: Graph) -> dict[str, object]:
    arrays: dict[bytes, str] = {}

    def named(array: Array) -> str:
        return arrays.setdefault(stored(array), f"array_{len(arrays)}")

    def expectations(outputs: Sequence[Array]) -> Iterator[str]:
        for place, (array, index) in enumerate(zip(outputs, vectors.read, strict=True)):
            kind = "f" if array.dtype == "float32" else array.dtype.kind if array.dtype.kind in "iu" else "x"
            tolerance = np.min(allowed_error(array, Tolerance())) if kind == "f" and array.size else 0
            sizes = (array.nbytes, _defined_bytes(graph, outputs, place), index, array.itemsize)
            yield _braced([named(array), *sizes, f"'{kind}'", _float(tolerance)])

    stimuli = [[_braced([named(x[at]), x[at].nbytes]) for at in vectors.fed] for x in vectors.inputs]
    expected = [list(expectations(outputs)) for outputs in vectors.outputs]
    declared = (f"static const uint8_t {name}[] = {{\n{_numbers(data)}\n}};" for data, name in arrays.items())
    return {
        "arrays": "\n".join(declared),
        "stimuli": "\n".join(f"  {_braced(row)}," for row in stimuli),
        "expectations": "\n".join(f"  {_braced(row)}," for row in expected),
    }


def _defined_bytes(graph: Graph, outputs: Sequence[Array], place: int) -> int:
    """A detector's last result counts the rows that it has filled in the others."""
    value, array = graph.outputs[place], outputs[place]
    node = graph.producer.get(value)
    if (
        node
        and node.label == DETECTOR
        and value is not node.outputs[-1]
        and node.outputs[-1] in graph.outputs
    ):
        return int(array[:, : int(outputs[graph.outputs.index(node.outputs[-1])].item())].nbytes)
    return int(array.nbytes)
