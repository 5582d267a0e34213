"""TFLite's names for element types, activations and operators, next to ours."""

from typing import Any

from ai_edge_litert import schema_py_generated as schema


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


OPERATOR_NAMES = _names(schema.BuiltinOperator)
TYPE_NAMES = _names(schema.TensorType)

_PLAIN_TYPES = (
    "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool complex64 complex128"
)
TYPE_CODES = {dtype: getattr(schema.TensorType, dtype.upper()) for dtype in _PLAIN_TYPES.split()}
DTYPES = {code: dtype for dtype, code in TYPE_CODES.items()}

ACTIVATIONS = ("none", "relu", "relu_n1_to_1", "relu6")
"""By their number in a file. LiteRT ignores those that come later, such as tanh."""

# Operator: our op, and its options table. Where several share an op, the writer prefers the first.
OPERATORS: dict[str, tuple[str, str | None]] = {
    "CONV_2D": ("conv2d", "Conv2D"),
    "DEPTHWISE_CONV_2D": ("conv2d", "DepthwiseConv2D"),
    "TRANSPOSE_CONV": ("conv2d_transpose", "TransposeConv"),
    "FULLY_CONNECTED": ("dense", "FullyConnected"),
    "BATCH_MATMUL": ("batch_matmul", "BatchMatMul"),
    "MAX_POOL_2D": ("max_pool2d", "Pool2D"),
    "AVERAGE_POOL_2D": ("avg_pool2d", "Pool2D"),
    "QUANTIZE": ("quantize", "Quantize"),
    "DEQUANTIZE": ("dequantize", "Dequantize"),
    "CAST": ("cast", "Cast"),
    "ADD": ("add", "Add"),
    "SUB": ("subtract", "Sub"),
    "MUL": ("multiply", "Mul"),
    "DIV": ("divide", "Div"),
    "FLOOR_DIV": ("floor_divide", "FloorDiv"),
    "FLOOR_MOD": ("floor_mod", "FloorMod"),
    "MAXIMUM": ("maximum", "MaximumMinimum"),
    "MINIMUM": ("minimum", "MaximumMinimum"),
    "POW": ("power", "Pow"),
    "SQUARED_DIFFERENCE": ("squared_difference", "SquaredDifference"),
    "PRELU": ("prelu", None),
    "EQUAL": ("equal", "Equal"),
    "NOT_EQUAL": ("not_equal", "NotEqual"),
    "LESS": ("less", "Less"),
    "LESS_EQUAL": ("less_equal", "LessEqual"),
    "GREATER": ("greater", "Greater"),
    "GREATER_EQUAL": ("greater_equal", "GreaterEqual"),
    "LOGICAL_AND": ("logical_and", "LogicalAnd"),
    "LOGICAL_OR": ("logical_or", "LogicalOr"),
    "LOGICAL_NOT": ("logical_not", "LogicalNot"),
    "SELECT_V2": ("where", "SelectV2"),
    "RELU": ("relu", None),
    "RELU6": ("relu6", None),
    "RELU_N1_TO_1": ("relu_n1_to_1", None),
    "RELU_0_TO_1": ("relu_0_to_1", None),
    "LEAKY_RELU": ("leaky_relu", "LeakyRelu"),
    "ELU": ("elu", None),
    "GELU": ("gelu", "Gelu"),
    "LOGISTIC": ("sigmoid", None),
    "TANH": ("tanh", None),
    "HARD_SWISH": ("hard_swish", "HardSwish"),
    "ABS": ("abs", "Abs"),
    "NEG": ("negative", "Neg"),
    "EXP": ("exp", "Exp"),
    "LOG": ("log", None),
    "SQRT": ("sqrt", None),
    "RSQRT": ("rsqrt", None),
    "SQUARE": ("square", "Square"),
    "SIN": ("sin", None),
    "COS": ("cos", "Cos"),
    "FLOOR": ("floor", None),
    "CEIL": ("ceil", None),
    "ROUND": ("round", None),
    "SIGN": ("sign", "Sign"),
    "SOFTMAX": ("softmax", "Softmax"),
    "LOG_SOFTMAX": ("log_softmax", "LogSoftmax"),
    "MEAN": ("mean", "Reducer"),
    "SUM": ("reduce_sum", "Reducer"),
    "REDUCE_MAX": ("reduce_max", "Reducer"),
    "REDUCE_MIN": ("reduce_min", "Reducer"),
    "REDUCE_PROD": ("reduce_prod", "Reducer"),
    "ARG_MAX": ("arg_max", "ArgMax"),
    "ARG_MIN": ("arg_min", "ArgMin"),
    "RESHAPE": ("reshape", "Reshape"),
    "SQUEEZE": ("reshape", "Squeeze"),
    "EXPAND_DIMS": ("reshape", "ExpandDims"),
    "TRANSPOSE": ("transpose", "Transpose"),
    "CONCATENATION": ("concatenate", "Concatenation"),
    "SPLIT": ("split", "Split"),
    "SPLIT_V": ("split", "SplitV"),
    "PACK": ("stack", "Pack"),
    "UNPACK": ("unstack", "Unpack"),
    "PAD": ("pad", "Pad"),
    "PADV2": ("pad", "PadV2"),
    "MIRROR_PAD": ("pad", "MirrorPad"),
    "DEPTH_TO_SPACE": ("depth_to_space", "DepthToSpace"),
    "SPACE_TO_DEPTH": ("space_to_depth", "SpaceToDepth"),
    "TILE": ("tile", "Tile"),
    "BROADCAST_TO": ("broadcast_to", "BroadcastTo"),
    "FILL": ("broadcast_to", "Fill"),
    "SLICE": ("slice", "Slice"),
    "STRIDED_SLICE": ("slice", "StridedSlice"),
    "REVERSE_V2": ("slice", "ReverseV2"),
    "GATHER": ("gather", "Gather"),
    "GATHER_ND": ("gather_nd", "GatherNd"),
    "RESIZE_BILINEAR": ("resize", "ResizeBilinear"),
    "RESIZE_NEAREST_NEIGHBOR": ("resize", "ResizeNearestNeighbor"),
    "DENSIFY": ("reinterpret", "Densify"),
    "SHAPE": ("shape", "Shape"),
}


def options_class(name: str) -> Any:
    table = OPERATORS[name][1]
    return table and getattr(schema, f"{table}OptionsT")


def operator_name(code: Any) -> str:
    """Old files fill only the deprecated field, and new operators do not fit in it."""
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    if number == schema.BuiltinOperator.CUSTOM:
        return text(code.customCode) or "CUSTOM"
    return OPERATOR_NAMES.get(number, f"BUILTIN_{number}")


def is_custom(code: Any) -> bool:
    return bool(max(code.builtinCode, code.deprecatedBuiltinCode) == schema.BuiltinOperator.CUSTOM)


def text(name: bytes | str | None) -> str:
    return name.decode(errors="replace") if isinstance(name, bytes) else name or ""


def numbers(vector: Any) -> list[int]:
    """A vector of the schema, which may be absent."""
    return [] if vector is None else vector.tolist() if hasattr(vector, "tolist") else list(vector)
