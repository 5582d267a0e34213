"""The integer operators that only TOSA has, apart from those with windows or weights.

TOSA's arithmetic neither wraps around nor saturates unless it says so. A result that does not fit is
"unpredictable", and here it is an error that names the operator.
"""

from collections.abc import Callable, Collection

import numpy as np

from offloadlab.base.errors import Error, InputError, ModelError
from offloadlab.ir import Array, Node, TensorType
from offloadlab.ops.arithmetic import Arithmetic
from offloadlab.ops.binary import broadcast_shape
from offloadlab.ops.indexing import check_range
from offloadlab.ops.kernel_steps import dtype_range, same_dtype
from offloadlab.ops.registry import Kernel, Op, register
from offloadlab.ops.traits import Trait

NARROW, WIDE = ("int8", "int16"), ("int32",)


class UnpredictableError(Error):
    """An operator overflows, so that the specification gives it no result."""

    def __init__(self, message: str, node: Node | None = None) -> None:
        super().__init__(message)
        self.node = node


def within(node: Node, values: Array, bits: Array | int, what: str = "its result") -> Array:
    """The values, if each fits a signed integer of that many bits."""
    limit = np.left_shift(np.int64(1), np.subtract(bits, 1))
    beyond = (values < -limit) | (values >= limit)
    if not beyond.any():
        return values
    values, limit = (np.broadcast_to(array, beyond.shape)[beyond] for array in (values, limit))
    worst = np.argmax(np.abs(values / limit))
    subject = f"Operator {node.index} ({node.label}){f' in {node.name}' * bool(node.name)}"
    raise UnpredictableError(
        f"{subject} overflows: {what} reaches {values[worst]:,}, and must lie from {-limit[worst]:,} to "
        f"{limit[worst] - 1:,}. TOSA leaves the result unpredictable, so no accelerator can be held to one. "
        "The fault is in the graph, or its inputs are not ones that it is meant for: export it with a newer "
        "version of the exporter, or quantize that part with fewer bits.",
        node,
    )


def typed(node: Node, dtypes: Collection[str]) -> TensorType:
    """The type of the first operand, which must have one of these dtypes."""
    type = node.input(0).type
    if type.dtype not in dtypes:
        raise ModelError(f"It takes {' or '.join(dtypes)}, not {type.dtype}.")
    return type


def scaled(node: Node, x: Array, multiplier: Array, shift: Array, twice: bool = False) -> Array:
    """x × multiplier ÷ 2^shift, rounded. All are int64, and the multiplier has 32 bits."""
    within(node, x, shift, "the value that it scales")
    nudge = 1 << (shift - 1)
    if twice:
        nudge = nudge + np.where(shift > 31, np.where(x < 0, -(1 << 30), 1 << 30), 0)
    return np.asarray((x * multiplier + nudge) >> shift)


def _require(node: Node, holds: Array, complaint: str) -> None:
    if not np.all(holds):
        raise InputError(f"The model's {node} {complaint}. Give inputs that the model is meant for.")


def _bits(node: Node) -> int:
    return 8 * np.dtype(node.input(0).dtype).itemsize


def _elementwise(name: str, dtypes: Collection[str], function: Kernel, result: str | None = None) -> None:
    """`function` takes the node and the operands as int64. What it gives is cut to the result's dtype."""

    def infer(node: Node) -> TensorType:
        same_dtype(node, *node.operands)
        return TensorType(broadcast_shape(node), result or typed(node, dtypes).dtype)

    def prepare(node: Node, arithmetic: Arithmetic) -> Kernel:
        typed(node, dtypes)
        dtype = node.output.dtype
        return lambda *xs: np.asarray(function(node, *(x.astype(np.int64) for x in xs))).astype(dtype)

    register(f"tosa_{name}", Op(infer, prepare, traits=Trait.ELEMENTWISE))


def _multiply(node: Node, a: Array, b: Array) -> Array:
    shift = node.attrs["shift"]
    if not 0 <= shift < 64:
        raise ModelError(f"The shift of {node} is {shift}, and must lie from 0 to 63.")
    # Without a shift, the low 32 bits are the result. With one, rounding comes last, to stay within 64.
    return within(node, ((a * b >> shift - 1) + 1) >> 1, 32) if shift else a * b


def _divide(node: Node, a: Array, b: Array) -> Array:
    _require(node, b != 0, "divides by zero")
    return within(node, np.sign(a * b) * (np.abs(a) // np.abs(b)), 32)


def _negate(node: Node, x: Array) -> Array:
    before, after = node.attrs["zero_points"]
    return within(node, before - x + after, 32).clip(*dtype_range(node.output.dtype))


def _shifting(function: Callable[[Node, Array, Array], Array]) -> Kernel:
    def shift(node: Node, x: Array, by: Array) -> Array:
        _require(
            node, (by >= 0) & (by < _bits(node)), f"shifts by less than 0 or more than {_bits(node) - 1}"
        )
        return function(node, x, by)

    return shift


def _signed_right(node: Node, x: Array, by: Array) -> Array:
    return np.asarray((x + ((1 << by) >> 1) * node.attrs["round"]) >> by)


def _unsigned(node: Node, x: Array) -> Array:
    return np.asarray(x & ((1 << _bits(node)) - 1))


_ANY = (*NARROW, *WIDE)
_elementwise("add", WIDE, lambda node, a, b: within(node, a + b, 32))
_elementwise("sub", WIDE, lambda node, a, b: within(node, a - b, 32))
_elementwise("abs", WIDE, lambda node, x: within(node, np.abs(x), 32))
_elementwise("mul", _ANY, _multiply, "int32")
_elementwise("intdiv", WIDE, _divide)
_elementwise("negate", _ANY, _negate)
_elementwise("clz", WIDE, lambda node, x: 32 - np.frexp(_unsigned(node, x))[1])
_elementwise("bitwise_and", _ANY, lambda node, a, b: a & b)
_elementwise("bitwise_or", _ANY, lambda node, a, b: a | b)
_elementwise("bitwise_xor", _ANY, lambda node, a, b: a ^ b)
_elementwise("bitwise_not", _ANY, lambda node, x: ~x)
_elementwise("logical_not", ("bool",), lambda node, x: x == 0)
_elementwise("arithmetic_right_shift", _ANY, _shifting(_signed_right))
_elementwise("logical_left_shift", _ANY, _shifting(lambda node, x, by: x << by))
_elementwise("logical_right_shift", _ANY, _shifting(lambda node, x, by: _unsigned(node, x) >> by))


def _infer_rescale(node: Node) -> TensorType:
    x, multiplier, shift = typed(node, (*_ANY, "int64")), node.input(1), node.input(2)
    if node.attrs["dtype"] not in _ANY or (x.dtype, multiplier.dtype) == ("int64", "int32"):
        raise ModelError(f"It cannot scale {x.dtype} to {node.attrs['dtype']} by an {multiplier.dtype}.")
    if shift.shape != multiplier.shape or shift.shape not in ((1,), x.shape[-1:]):
        raise ModelError(f"Multipliers {multiplier.shape} and shifts {shift.shape} do not fit {x.shape}.")
    return TensorType(x.shape, node.attrs["dtype"])


def _prepare_rescale(node: Node, arithmetic: Arithmetic) -> Kernel:
    (before, after), (from_unsigned, to_unsigned) = node.attrs["zero_points"], node.attrs["unsigned"]
    dtype, twice = node.output.dtype, node.attrs["rounding"] == "double"
    bounds = dtype_range("u" * to_unsigned + dtype)

    def kernel(x: Array, multiplier: Array, shift: Array) -> Array:
        if multiplier.min() < 0 or shift.min() < 2 or shift.max() > 62:
            raise UnpredictableError(
                f"The model's {node} has a negative multiplier, or a shift outside 2 to 62. TOSA leaves the "
                "result unpredictable: export the model with a newer version of the exporter.",
                node,
            )
        x = (_unsigned(node, x.astype(np.int64)) if from_unsigned else x.astype(np.int64)) - before
        factor, shift = multiplier.astype(np.int64), shift.astype(np.int64)
        if multiplier.dtype == np.int32:
            y = scaled(node, x, factor, shift, twice)
        else:
            y = within(node, (x * factor + (1 << (shift - 1))) >> shift, 32)
        return within(node, y + after, 32).clip(*bounds).astype(dtype)

    return kernel


def _infer_table(node: Node) -> TensorType:
    x, table = typed(node, NARROW), node.input(1)
    entries, dtype = (256, "int8") if x.dtype == "int8" else (513, "int32")
    if (table.shape, table.dtype) != ((entries,), x.dtype):
        raise ModelError(f"A table for {x.dtype} is {x.dtype}[{entries}], not {table.type.brief}.")
    return TensorType(x.shape, dtype)


def _prepare_table(node: Node, arithmetic: Arithmetic) -> Kernel:
    def interpolate(x: Array, table: Array) -> Array:
        entry, fraction = np.divmod(x.astype(np.int64) + 32768, 128)
        wide = table.astype(np.int64)
        slope = within(node, wide[entry + 1] - wide[entry], 16, "the step between two entries")
        return np.asarray((wide[entry] << 7) + slope * fraction)

    return interpolate if node.input(0).dtype == "int16" else lambda x, table: table[x.astype(np.int64) + 128]


def _infer_sum(node: Node) -> TensorType:
    shape = typed(node, WIDE).shape
    return TensorType(tuple(1 if i in node.attrs["axes"] else n for i, n in enumerate(shape)), "int32")


def _prepare_sum(node: Node, arithmetic: Arithmetic) -> Kernel:
    (axis,) = node.attrs["axes"]
    return lambda x: within(node, x.cumsum(axis, np.int64), 32, "its sum").take([-1], axis)


def _infer_scatter(node: Node) -> TensorType:
    values, indices, updates = node.operands
    same_dtype(node, values, updates)
    batch, _, channels = values.shape
    if indices.dtype != "int32" or updates.shape != (batch, indices.shape[1], channels):
        raise ModelError(f"{indices.type.brief} cannot place {updates.shape} in {values.shape}.")
    return values.type


def _prepare_scatter(node: Node, arithmetic: Arithmetic) -> Kernel:
    def kernel(values: Array, indices: Array, updates: Array) -> Array:
        _require(node, indices >= 0, "is given a negative index")
        check_range(node, indices, values.shape[1])
        _require(node, np.diff(np.sort(indices)) != 0, "is given one index twice")
        result = values.copy()
        result[np.arange(len(values))[:, None], indices] = updates
        return result

    return kernel


register("tosa_rescale", Op(_infer_rescale, _prepare_rescale))
register("tosa_table", Op(_infer_table, _prepare_table))
register("tosa_reduce_sum", Op(_infer_sum, _prepare_sum))
register("tosa_scatter", Op(_infer_scatter, _prepare_scatter))
