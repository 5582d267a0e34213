"""The version of each operator that is written, and the oldest runtime that has it.

A runtime refuses a version that it does not know. Given one that is too low, it runs the operator and
ignores whatever it has not heard of, such as a fused activation. The numbers are those of TensorFlow's
converter, for the operators and types that the writer makes.
"""

from collections.abc import Iterable, Iterator

from offloadlab.formats.tflite.operators.writing import OperatorSpec
from offloadlab.formats.tflite.schema_values import TYPE_NAMES
from offloadlab.formats.tflite.serialized import SerializedTensor
from offloadlab.ir import Value

_INT8 = {"int8": 2}
_INT8_INT16 = {"int8": 2, "int16": 3}
_NARROW = {"int8": 2, "int16": 2}

# For each operator: the runtime that brought each of its versions, from version 1, and the version that
# each trait needs. `_traits` names them. A bare dtype is that of the operator's data.
_HISTORY: dict[str, tuple[str, dict[str, int]]] = {
    "ABS": ("1.13 2.4 2.5 2.6 2.12", {"int8": 2, "uint8": 2, "int16": 3, "plain int16": 4, "int32": 5}),
    "ADD": (
        "1.5 1.14 2.4 2.6 2.13 2.23",
        {"int8": 2, "int16": 3, "int64": 4, "plain int16": 5, "float16": 6},
    ),
    "ARG_MAX": ("1.9 1.14 2.9", {"int8": 2, "bool": 3}),
    "ARG_MIN": ("1.9 1.14 2.9", {"int8": 2, "bool": 3}),
    "AVERAGE_POOL_2D": ("1.5 1.14 2.3", _INT8_INT16),
    "BATCH_MATMUL": ("2.3 2.3 2.4", _INT8_INT16),
    "BROADCAST_TO": ("2.5 2.5 2.5", {"always": 2, "int8": 3, "int16": 3}),
    "CAST": (
        "1.5 2.7 2.8 2.9 2.12",
        {
            f"{end}{dtype}": version
            for dtype, version in {"uint32": 2, "int8": 3, "uint16": 4, "float16": 5, "float64": 5}.items()
            for end in ("", "to ")
        },
    ),
    "CEIL": ("1.14", {}),
    "CONCATENATION": ("1.5 1.14 2.3 2.14", {"int8": 2, "int16": 3, "uint32": 4}),
    "CONV_2D": (
        "1.5 1.14 1.14 2.3 2.4 2.9 2.11",
        {"hybrid": 2, "int8": 3, "int16": 4, "hybrid per channel": 5, "grouped": 6, "with int4": 7},
    ),
    "COS": ("1.14", {}),
    "DEPTHWISE_CONV_2D": (
        "1.5 1.12 1.14 2.2 2.3 2.3 2.11",
        {"dilated": 2, "int8": 3, "hybrid": 4, "int16": 5, "hybrid per channel": 6, "with int4": 7},
    ),
    "DEPTH_TO_SPACE": ("2.1 2.5", _INT8),
    "DEQUANTIZE": (
        "1.13.1 1.14 1.15 2.2 2.7 2.18",
        {"int8": 2, "int16": 3, "float16": 3, "per channel": 5, "int4": 6},
    ),
    "DIV": ("1.6 2.3", {"broadcast above 4-D": 2}),
    "ELU": ("1.14", {}),
    "EQUAL": ("1.14 1.14 2.3 2.13 2.21", {"int8": 2, "int16": 5}),
    "EXP": ("1.7 2.12", _NARROW),
    "FLOOR": ("1.9", {}),
    "FLOOR_DIV": ("1.14 1.14 2.13", {"float32": 2, "int8": 3, "int16": 3}),
    "FLOOR_MOD": ("1.13 2.13", _NARROW),
    "FULLY_CONNECTED": (
        "1.5 1.10 1.14 1.14 2.0 2.1 2.3 2.3 2.3 2.11 2.15 2.17 2.18 2.21",
        {
            "hybrid": 3,
            "int8": 4,
            "keepNumDims": 5,
            "int16": 7,
            "with int4": 10,
            "hybrid per channel": 12,
            "int16 with int4": 13,
            "with int2": 14,
        },
    ),
    "GATHER": (
        "1.6 1.14 1.15 2.4 2.5 2.13 2.15",
        {"int8": 2, "bool": 3, "int16": 4, "batchDims": 5, "with int16": 6, "int4": 7},
    ),
    "GATHER_ND": ("1.14 2.3 2.5 2.13 2.16", {"int16": 3, "with int16": 4, "bool": 5}),
    "GELU": ("2.9 2.9", {"int8": 2, "uint8": 2}),
    "GREATER": ("1.14 1.14", _INT8),
    "GREATER_EQUAL": ("1.14 1.14 2.13", _INT8_INT16),
    "HARD_SWISH": ("1.15", {}),
    "LEAKY_RELU": ("1.13.1 2.3", {"int16": 2}),
    "LESS": ("1.14 1.14 2.13", _INT8_INT16),
    "LESS_EQUAL": ("1.14 1.14", _INT8),
    "LOG": ("1.14 2.15", _NARROW),
    "LOGICAL_AND": ("1.11", {}),
    "LOGICAL_NOT": ("1.11", {}),
    "LOGICAL_OR": ("1.11", {}),
    "LOGISTIC": ("1.14 1.14 2.3", _INT8_INT16),
    "LOG_SOFTMAX": ("1.14 1.14", _INT8),
    "MAXIMUM": ("1.14 1.14 2.3 2.3", {"int8": 2, "broadcast above 4-D": 3, "int16": 4}),
    "MAX_POOL_2D": ("1.5 1.14 2.3", _INT8_INT16),
    "MEAN": ("1.6 1.14 2.4", _INT8_INT16),
    "MINIMUM": ("1.14 1.14 2.3 2.3", {"int8": 2, "broadcast above 4-D": 3, "int16": 4}),
    "MIRROR_PAD": ("1.13.1 2.3 2.12", _INT8_INT16),
    "MUL": (
        "1.5 1.14 1.15 2.3 2.6 2.11 2.13 2.23",
        {
            "int8": 2,
            "scales up": 3,
            "int16": 4,
            "int64": 5,
            "complex64": 6,
            "plain int16": 7,
            "uint32": 7,
            "float16": 8,
        },
    ),
    "NEG": ("1.9", {}),
    "NOT_EQUAL": ("1.14 1.14 2.3 2.21", {"int8": 2, "int16": 4}),
    "PACK": ("1.11 1.14 2.3 2.13", {"int8": 2, "int16": 3, "uint32": 4}),
    "PAD": ("1.5 1.14 2.4 2.6 2.20", {"int8": 2, "int16": 3, "above 4-D": 4, "bool": 5}),
    "PADV2": ("1.9 1.14 2.4 2.6 2.20", {"int8": 2, "int16": 3, "above 4-D": 4, "bool": 5}),
    "POW": ("1.10", {}),
    "PRELU": ("1.8", {}),
    "QUANTIZE": ("1.14 1.15 2.7", {"to int16": 2, "per channel": 3}),
    "REDUCE_MAX": ("1.11 1.14 2.5", _INT8_INT16),
    "REDUCE_MIN": ("1.11 1.14 2.5", _INT8_INT16),
    "REDUCE_PROD": ("1.11 2.6", _NARROW),
    "RELU": ("1.5 2.1 2.5", {"int8": 2, "uint8": 2, "int16": 3}),
    "RELU6": ("1.5 1.14 2.5", _INT8_INT16),
    "RELU_0_TO_1": ("2.10", {}),
    "RELU_N1_TO_1": ("1.5", {}),
    "RESHAPE": ("1.5", {}),
    "RESIZE_BILINEAR": ("1.7 1.14 2.2 2.5", {"int8": 2, "halfPixelCenters": 3, "int16": 4}),
    "RESIZE_NEAREST_NEIGHBOR": (
        "1.13.1 1.14 2.3 2.4",
        {"int8": 2, "halfPixelCenters": 3, "alignCorners": 3, "int16": 4},
    ),
    "ROUND": ("1.14", {}),
    "RSQRT": ("1.10 2.5 2.15", _INT8_INT16),
    "SELECT_V2": ("2.2", {}),
    "SHAPE": ("1.10", {}),
    "SIGN": ("2.11 2.12", {"int32": 2}),
    "SIN": ("1.9", {}),
    "SLICE": ("1.14 1.14 1.14 2.4 2.5 2.14", {"int8": 2, "int16": 4, "above 4-D": 5, "uint32": 6}),
    "SOFTMAX": ("1.5 1.14 2.3", _INT8_INT16),
    "SPACE_TO_DEPTH": ("1.5 1.14", _INT8),
    "SPLIT": ("1.5 1.14 1.14 2.3", {"int8": 2, "int32": 3, "int16": 4}),
    "SPLIT_V": ("1.13.1 2.3", _INT8),
    "SQRT": ("1.10 2.21", _NARROW),
    "SQUARE": ("1.12", {}),
    "SQUARED_DIFFERENCE": ("1.13.1 2.5", _INT8),
    "STRIDED_SLICE": ("1.6 1.14 2.1 2.2 2.5 2.6 2.14", {"int8": 2, "bool": 3, "above 4-D": 4, "uint32": 7}),
    "SUB": ("1.6 1.14 2.3 2.4 2.4", {"int8": 2, "broadcast above 4-D": 3, "int64": 4, "int16": 5}),
    "SUM": ("1.10 1.15", _INT8),
    "TANH": ("1.14 1.14 2.3", _INT8_INT16),
    "TILE": ("1.10.1 2.2 2.8", {"int8": 3}),
    "TRANSPOSE": (
        "1.6 1.14 1.15 2.3 2.4 2.12 2.14.4 2.22",
        {"int8": 2, "bool": 3, "above 4-D": 4, "int16": 5, "above 5-D": 6, "above 6-D": 8},
    ),
    # Version 3 brought the bias, which is always written.
    "TRANSPOSE_CONV": ("1.9 2.2 2.3 2.13", {"always": 3, "fusedActivationFunction": 4}),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": ("1.13.1 1.14 2.3 2.12 2.12", {"int16": 5}),
    "UNPACK": ("1.11 1.14 2.2 2.3 2.22", {"int8": 2, "uint8": 2, "bool": 3, "int16": 4, "float16": 5}),
}


def version_of(spec: OperatorSpec) -> int:
    _, needs = _HISTORY.get(spec.name, ("", {}))
    return max(needs.get(trait, 1) for trait in _traits(spec))


def oldest_runtime(operators: Iterable[tuple[str, int]]) -> tuple[int, ...]:
    """The first release of TFLite with all these operators, by name and version. Unknown ones are skipped."""
    releases = [
        (*map(int, release.split(".")), 0)[:3]
        for name, version in operators
        if name in _HISTORY
        for release in _HISTORY[name][0].split()[version - 1 : version]
    ]
    return max(releases, default=())


def _traits(spec: OperatorSpec) -> Iterator[str]:
    x, y = spec.data, spec.outputs[0]
    yield from ("always", _stored_dtype(x), f"to {y.dtype}")
    yield from (option for option, value in spec.options.items() if value)
    yield from (f"above {rank}-D" for rank in range(4, x.type.rank))
    if x.quant is None:
        yield f"plain {x.dtype}"
    if any(value.quant and value.quant.per_channel for value in (x, y)):
        yield "per channel"
    if max(spec.options.get(f"dilation{axis}Factor", 1) for axis in "HW") > 1:
        yield "dilated"
    if len(spec.inputs) > 1:
        yield from _traits_of_pair(x, spec.inputs[1], y)


def _traits_of_pair(x: Value, other: Value, y: Value) -> Iterator[str]:
    """`other` is the second operand: weights, indices or a second tensor."""
    yield from (f"with {_stored_dtype(other)}", f"{x.dtype} with {_stored_dtype(other)}")
    if x.type.is_float and other.dtype == "int8":
        yield "hybrid per channel" if other.quant and other.quant.per_channel else "hybrid"
    if x.shape[-1:] != other.shape[-1:]:
        yield "grouped"
    if x.shape != other.shape and max(x.type.rank, other.type.rank) > 4:
        yield "broadcast above 4-D"
    if x.quant and other.quant and y.quant and x.quant.scales[0] * other.quant.scales[0] >= y.quant.scales[0]:
        yield "scales up"


def _stored_dtype(value: Value) -> str:
    """A value has a byte for each number even where its file packs them."""
    packed = isinstance(value.encoding, SerializedTensor)
    return TYPE_NAMES[value.encoding.tensor.type].lower() if packed else value.dtype
