"""What a TOSA 1.0 file holds, in plain records."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from offloadlab.ir import Value

# In the order of their codes, from 1. An operator's attribute table has the same number as its tag.
OPERATORS = (
    *("ARGMAX", "AVG_POOL2D", "CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "FFT2D", "MATMUL", "MAX_POOL2D"),
    *("RFFT2D", "TRANSPOSE_CONV2D", "CLAMP", "ERF", "SIGMOID", "TANH", "ADD", "ARITHMETIC_RIGHT_SHIFT"),
    *("BITWISE_AND", "BITWISE_OR", "BITWISE_XOR", "INTDIV", "LOGICAL_AND", "LOGICAL_LEFT_SHIFT"),
    *("LOGICAL_RIGHT_SHIFT", "LOGICAL_OR", "LOGICAL_XOR", "MAXIMUM", "MINIMUM", "MUL", "POW", "SUB", "TABLE"),
    *("ABS", "BITWISE_NOT", "CEIL", "CLZ", "COS", "EXP", "FLOOR", "LOG", "LOGICAL_NOT", "NEGATE"),
    *("RECIPROCAL", "RSQRT", "SIN", "SELECT", "EQUAL", "GREATER", "GREATER_EQUAL", "REDUCE_ALL"),
    *("REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PRODUCT", "REDUCE_SUM", "CONCAT", "PAD", "RESHAPE"),
    *("REVERSE", "SLICE", "TILE", "TRANSPOSE", "GATHER", "SCATTER", "RESIZE", "CAST", "RESCALE", "CONST"),
    *("IDENTITY", "CUSTOM", "COND_IF", "WHILE_LOOP", "VARIABLE", "VARIABLE_WRITE", "VARIABLE_READ"),
    "CONST_SHAPE",
)

# By name, in the order of their codes from 1: the dtype that holds each.
DTYPES = {
    "BOOL": "bool",
    "INT4": "int8",
    "INT8": "int8",
    "INT16": "int16",
    "INT32": "int32",
    "INT48": "int64",
    "FP32": "float32",
    "FP16": "float16",
    "BF16": "bfloat16",
    "SHAPE": "int64",
    "FP8E4M3": "float8_e4m3fn",
    "FP8E5M2": "float8_e5m2",
}

INTEGERS, BYTES = "<i4", "u1"
"""Vectors. Any other field is a number, with its code for the `struct` module."""

_WINDOW = {"kernel": INTEGERS, "stride": INTEGERS, "pad": INTEGERS}
_ACCUMULATOR = {"local_bound": "?", "acc_type": "I"}
_CONVOLUTION = {"pad": INTEGERS, "stride": INTEGERS, "dilation": INTEGERS, **_ACCUMULATOR}
_NAN = {"nan_mode": "I"}

# The fields of each operator's attribute table, in order.
ATTRIBUTES: Mapping[str, Mapping[str, str]] = {
    "AVG_POOL2D": {**_WINDOW, "acc_type": "I"},
    "MAX_POOL2D": {**_WINDOW, **_NAN},
    **dict.fromkeys(("CONV2D", "CONV3D", "DEPTHWISE_CONV2D"), _CONVOLUTION),
    "TRANSPOSE_CONV2D": {"out_pad": INTEGERS, "stride": INTEGERS, **_ACCUMULATOR},
    "FFT2D": {"inverse": "?", "local_bound": "?"},
    "RFFT2D": {"local_bound": "?"},
    "CLAMP": {"min_val": BYTES, "max_val": BYTES, **_NAN},
    "ARITHMETIC_RIGHT_SHIFT": {"round": "?"},
    **dict.fromkeys(("MAXIMUM", "MINIMUM"), _NAN),
    **{name: {"axis": "i", **_NAN} for name in ("ARGMAX", "REDUCE_MAX", "REDUCE_MIN")},
    **{
        name: {"axis": "i"}
        for name in ("REDUCE_ALL", "REDUCE_ANY", "REDUCE_PRODUCT", "REDUCE_SUM", "CONCAT", "REVERSE")
    },
    "TRANSPOSE": {"perms": INTEGERS},
    "RESIZE": {"mode": "I"},
    "RESCALE": {
        "scale32": "?",
        "rounding_mode": "I",
        "per_channel": "?",
        "input_unsigned": "?",
        "output_unsigned": "?",
    },
}


class Operator(NamedTuple):
    """An operator as its file has it. The `encoding` of its node's Source."""

    name: str
    fields: Mapping[str, Any]
    operands: tuple[Value, ...]
    """All of them. The node's inputs are the first few, and the rest became attributes."""


def dtype_name(value: Value) -> str:
    """TOSA's name for the element type. A value that was read keeps it as its `encoding`."""
    if isinstance(value.encoding, str):
        return value.encoding
    return {dtype: name for name, dtype in DTYPES.items() if name not in ("INT4", "SHAPE")}[value.dtype]
