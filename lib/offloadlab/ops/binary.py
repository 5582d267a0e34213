"""Elementwise operators of two or three operands, which broadcast."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from offloadlab.base.errors import ModelError
from offloadlab.ir import Array, Node, TensorType, Value
from offloadlab.ops import kernel_steps
from offloadlab.ops.arithmetic import Arithmetic, Rescale
from offloadlab.ops.building import Operand, build, one_of, operand
from offloadlab.ops.kernel_steps import ACTIVATIONS, Transform, centred, finisher, quant_of, tabulated
from offloadlab.ops.registry import Kernel, Op, no_kernel, register
from offloadlab.ops.traits import Trait

Prepare = Callable[[Node, Arithmetic], Kernel]


class Builder(Protocol):
    def __call__(
        self,
        a: Operand,
        b: Operand,
        *,
        activation: str = "none",
        scale: float | None = None,
        zero_point: int | None = None,
        dtype: DTypeLike | None = None,
    ) -> Value: ...


def broadcast_shape(node: Node) -> tuple[int, ...]:
    shapes = {value.shape for value in node.operands}
    try:
        return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        found = " and ".join(str(value.shape) for value in node.operands)
        raise ModelError(f"{node.op} cannot broadcast shapes {found}.") from None


def broadcasts_batches(node: Node) -> bool:
    shape = node.output.shape

    def fits(value: Value) -> bool:
        if value.is_constant:
            return value.type.rank < len(shape) or value.shape[0] == 1
        return value.type.rank == len(shape) and value.shape[0] == shape[0]

    return bool(shape) and all(map(fits, node.operands))


def _infer(node: Node) -> TensorType:
    a, b = node.input(0), node.input(1)
    if node.op != "power":
        kernel_steps.same_dtype(node, a, b)
    return TensorType(broadcast_shape(node), a.dtype, a.quant or b.quant)


def _define(
    name: str, summary: str, function: Kernel, on_integers: Prepare | None = None, traits: Trait = Trait.NONE
) -> Builder:
    """`function` serves floats and plain integers, and `on_integers` quantized data."""
    fuses = Trait.FUSES_ACTIVATION in traits

    def prepare(node: Node, arithmetic: Arithmetic) -> Kernel:
        if node.attrs.get("ignores_scales"):
            return function
        if not any(value.quant for value in node.operands):
            finish = finisher(node)
            return lambda a, b: finish(function(a, b))
        if arithmetic.through_floats:
            return kernel_steps.through_floats(node, arithmetic, function)
        if on_integers is None or node.output.dtype not in ("int8", "uint8", "int16"):
            raise no_kernel(node, f"quantized {node.output.dtype} data")
        return on_integers(node, arithmetic)

    def builder(
        a: Operand,
        b: Operand,
        *,
        activation: str = "none",
        scale: float | None = None,
        zero_point: int | None = None,
        dtype: DTypeLike | None = None,
    ) -> Value:
        a = operand(a, b if isinstance(b, Value) else None)
        one_of(activation, ACTIVATIONS if fuses else ("none",), "activation")
        return build(
            name, (a, operand(b, a)), {"activation": activation} if fuses else {}, scale, zero_point, dtype
        )

    builder.__name__ = builder.__qualname__ = name
    builder.__doc__ = f"{summary} A quantized result has the scale of `a` unless one is given."
    register(name, Op(_infer, prepare, batches=broadcasts_batches, traits=traits))
    return builder


def _scales(node: Node) -> tuple[float, float, float]:
    a, b, y = (quant_of(node, value).scale for value in (*node.operands, node.output))
    return a, b, y


def _rescaled(value: Value, rescale: Rescale, shift: int = 0) -> Transform:
    centre = centred(value)
    return tabulated(value, lambda x: rescale(centre(x) << shift))


def _common_scale(node: Node, arithmetic: Arithmetic, shift: int) -> tuple[Transform, Transform, float]:
    """Steps that bring both operands to one scale, 2^shift times finer than needed, and that scale."""
    a, b, _ = _scales(node)
    common = 2 * max(a, b)
    left = _rescaled(node.input(0), arithmetic.rounding(a / common), shift)
    return left, _rescaled(node.input(1), arithmetic.rounding(b / common), shift), common / 2**shift


def _sum(combine: np.ufunc) -> Prepare:
    def prepare(node: Node, arithmetic: Arithmetic) -> Kernel:
        (a, b, y), finish = _scales(node), finisher(node)
        if arithmetic.rescales_addends:
            left = _rescaled(node.input(0), arithmetic.rounding(a / y))
            right = _rescaled(node.input(1), arithmetic.rounding(b / y))
            return lambda p, q: finish(combine(left(p), right(q)))
        left, right, fine = _common_scale(node, arithmetic, 15 if node.output.dtype == "int16" else 20)
        rescale = arithmetic.rounding(fine / y)
        return lambda p, q: finish(rescale(combine(left(p), right(q))))

    return prepare


def _product(node: Node, arithmetic: Arithmetic) -> Kernel:
    (a, b, y), finish = _scales(node), finisher(node)
    rescale = arithmetic.rounding(
        arithmetic.product_ratio(np.array(a, np.float32), np.array(b, np.float32), y)
    )
    left, right = centred(node.input(0)), centred(node.input(1))
    return lambda p, q: finish(rescale(left(p) * right(q)))


def _squared_difference(node: Node, arithmetic: Arithmetic) -> Kernel:
    left, right, fine = _common_scale(node, arithmetic, 0 if node.output.dtype == "int16" else 7)
    rescale, finish = arithmetic.rounding(fine * fine / _scales(node)[2]), finisher(node)
    return lambda p, q: finish(rescale(np.square(left(p) - right(q))))


def _extreme(function: np.ufunc) -> Prepare:
    def prepare(node: Node, arithmetic: Arithmetic) -> Kernel:
        if node.input(0).quant == node.input(1).quant == node.output.quant:
            return function
        return kernel_steps.through_floats(node, arithmetic, function)

    return prepare


def _parametric(node: Node, arithmetic: Arithmetic) -> Kernel:
    a, slope, y = _scales(node)
    positive, negative = arithmetic.rounding(a / y), arithmetic.rounding(a * slope / y)
    left, right, finish = centred(node.input(0)), centred(node.input(1)), finisher(node)

    def kernel(data: Array, slopes: Array) -> Array:
        x = left(data)
        return finish(np.where(x >= 0, positive(x), negative(x * right(slopes))))

    return kernel


def _divide(a: Array, b: Array) -> Array:
    """Integers are divided as in C, towards zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _floor_divide(a: Array, b: Array) -> Array:
    return np.floor(a.astype(np.float64) / b) if a.dtype.kind == "f" else a // b


_ARITHMETIC = Trait.RESCALES | Trait.FUSES_ACTIVATION
_CHOICE = Trait.KEEPS_SCALE | Trait.JOINS | Trait.COMMUTATIVE

add = _define("add", "a + b.", np.add, _sum(np.add), _ARITHMETIC | Trait.COMMUTATIVE)
subtract = _define("subtract", "a - b.", np.subtract, _sum(np.subtract), _ARITHMETIC)
multiply = _define("multiply", "a × b.", np.multiply, _product, _ARITHMETIC | Trait.COMMUTATIVE)
divide = _define(
    "divide", "a ÷ b; for plain integers, rounded towards zero.", _divide, traits=Trait.FUSES_ACTIVATION
)
floor_divide = _define("floor_divide", "a ÷ b, rounded down.", _floor_divide)
floor_mod = _define("floor_mod", "The remainder of a ÷ b, with the sign of b.", np.mod)
maximum = _define("maximum", "The larger of a and b.", np.maximum, _extreme(np.maximum), _CHOICE)
minimum = _define("minimum", "The smaller of a and b.", np.minimum, _extreme(np.minimum), _CHOICE)
power = _define("power", "a to the power of b.", np.power)
squared_difference = _define(
    "squared_difference", "(a - b)².", lambda a, b: np.square(a - b), _squared_difference, Trait.RESCALES
)
prelu = _define(
    "prelu",
    "a where it is positive, else a × b.",
    lambda a, b: np.where(a >= 0, a, a * b),
    _parametric,
    Trait.RESCALES,
)


def _register_predicate(name: str, function: np.ufunc) -> None:
    def infer(node: Node) -> TensorType:
        kernel_steps.same_dtype(node, node.input(0), node.input(1))
        return TensorType(broadcast_shape(node), "bool")

    def prepare(node: Node, arithmetic: Arithmetic) -> Kernel:
        if node.input(0).quant or node.input(1).quant:
            raise no_kernel(node, "quantized data")
        return function

    register(name, Op(infer, prepare, batches=broadcasts_batches))


for _name in (
    "equal",
    "not_equal",
    "less",
    "less_equal",
    "greater",
    "greater_equal",
    "logical_and",
    "logical_or",
):
    _register_predicate(_name, getattr(np, _name))


def _infer_where(node: Node) -> TensorType:
    a, b = node.input(1), node.input(2)
    kernel_steps.same_dtype(node, a, b)
    return TensorType(broadcast_shape(node), a.dtype, a.quant)


register(
    "where",
    Op(_infer_where, lambda node, arithmetic: np.where, batches=broadcasts_batches, traits=Trait.JOINS),
)
