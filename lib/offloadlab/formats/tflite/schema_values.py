"""The enumerations, strings and vectors of TFLite's generated schema, as plain Python values."""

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
"""The fused activations, by their number in a file. LiteRT ignores those that come later, such as tanh."""


def operator_name(code: Any) -> str:
    """The name in an OperatorCode. Old files fill only its deprecated field, which new codes overflow."""
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    if number == schema.BuiltinOperator.CUSTOM:
        return text(code.customCode) or "CUSTOM"
    return OPERATOR_NAMES.get(number, f"BUILTIN_{number}")


def is_custom(code: Any) -> bool:
    return bool(max(code.builtinCode, code.deprecatedBuiltinCode) == schema.BuiltinOperator.CUSTOM)


def text(name: bytes | str | None) -> str:
    return name.decode(errors="replace") if isinstance(name, bytes) else name or ""


def numbers(vector: Any) -> list[int]:
    """A vector of the schema as a list, which is empty if the vector is absent."""
    return [] if vector is None else vector.tolist() if hasattr(vector, "tolist") else list(vector)
