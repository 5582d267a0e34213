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
from offloadlab.ops.docstrings import documented
from offloadlab.ops.kernel_steps import ACTIVATIONS, Transform, centred, finisher, quant_of, tabulated
from offloadlab.ops.registry import Kernel, Op, no_kernel, register
from offloadlab.ops.traits import Trait

Prepare = Callable[[Node, Arithmetic], Kernel]


class BinaryBuilder(Protocol):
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
    """The `Op.batches` rule of elementwise operators: no running operand is broadcast along axis 0."""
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


def _kernel_maker(function: Kernel, on_integers: Prepare | None) -> Prepare:
    """`function` serves floats and plain integers, and `on_integers` quantized data."""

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

    return prepare


def _binary(
    on_integers: Prepare | None = None, traits: Trait = Trait.NONE
) -> Callable[[Kernel], BinaryBuilder]:
    """Registers the decorated function on arrays as an operator, and puts its builder in its place."""
    fuses = Trait.FUSES_ACTIVATION in traits

    def define(function: Kernel) -> BinaryBuilder:
        name = function.__name__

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
            attrs = {"activation": activation} if fuses else {}
            return build(name, (a, operand(b, a)), attrs, scale, zero_point, dtype)

        prepare = _kernel_maker(function, on_integers)
        register(name, Op(_infer, prepare, batches=broadcasts_batches, traits=traits | Trait.ELEMENTWISE))
        builder.__name__ = builder.__qualname__ = name
        builder.__doc__ = function.__doc__
        returns = "A value of the broadcast shape. If quantized without `scale`, it has the scale of `a`."
        texts = {} if fuses else {"activation": 'Only "none": this operator fuses no activation.'}
        return documented(builder, returns, **texts)

    return define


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


def _prelu(node: Node, arithmetic: Arithmetic) -> Kernel:
    a, slope, y = _scales(node)
    positive, negative = arithmetic.rounding(a / y), arithmetic.rounding(a * slope / y)
    left, right, finish = centred(node.input(0)), centred(node.input(1)), finisher(node)

    def kernel(data: Array, slopes: Array) -> Array:
        x = left(data)
        return finish(np.where(x >= 0, positive(x), negative(x * right(slopes))))

    return kernel


_ARITHMETIC = Trait.RESCALES | Trait.FUSES_ACTIVATION
_CHOICE = Trait.KEEPS_SCALE | Trait.JOINS | Trait.COMMUTATIVE


@_binary(_sum(np.add), _ARITHMETIC | Trait.COMMUTATIVE)
def add(a: Array, b: Array) -> Array:
    """a + b.

    Example:
        >>> x = ol.input("x", (1, 4), "int8", scale=0.5)
        >>> ops.add(x, x, activation="relu", scale=1.0).quant.scale
        1.0
    """
    return np.add(a, b)


@_binary(_sum(np.subtract), _ARITHMETIC)
def subtract(a: Array, b: Array) -> Array:
    """a - b."""
    return np.subtract(a, b)


@_binary(_product, _ARITHMETIC | Trait.COMMUTATIVE)
def multiply(a: Array, b: Array) -> Array:
    """a × b.

    Example:
        >>> ops.multiply([1.0, 2.0], 3.0).data.tolist()
        [3.0, 6.0]
    """
    return np.multiply(a, b)


@_binary(traits=Trait.FUSES_ACTIVATION)
def divide(a: Array, b: Array) -> Array:
    """a ÷ b. Plain integers are rounded towards zero, as in C."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


@_binary()
def floor_divide(a: Array, b: Array) -> Array:
    """a ÷ b, rounded down."""
    return np.floor(a.astype(np.float64) / b) if a.dtype.kind == "f" else a // b


@_binary()
def floor_mod(a: Array, b: Array) -> Array:
    """The remainder of a ÷ b, with the sign of b."""
    return np.mod(a, b)


@_binary(_extreme(np.maximum), _CHOICE)
def maximum(a: Array, b: Array) -> Array:
    """The larger of a and b."""
    return np.maximum(a, b)


@_binary(_extreme(np.minimum), _CHOICE)
def minimum(a: Array, b: Array) -> Array:
    """The smaller of a and b."""
    return np.minimum(a, b)


@_binary()
def power(a: Array, b: Array) -> Array:
    """a to the power of b.

    Args:
        b: The exponent, likewise. It may have another dtype, and the two shapes broadcast.
    """
    return np.power(a, b)


@_binary(_squared_difference, Trait.RESCALES)
def squared_difference(a: Array, b: Array) -> Array:
    """(a - b)²."""
    return np.square(a - b)


@_binary(_prelu, Trait.RESCALES)
def prelu(a: Array, b: Array) -> Array:
    """Parametric ReLU: a where it is positive, else a × b."""
    return np.where(a >= 0, a, a * b)


def _register_predicate(name: str, function: np.ufunc) -> None:
    def infer(node: Node) -> TensorType:
        kernel_steps.same_dtype(node, node.input(0), node.input(1))
        return TensorType(broadcast_shape(node), "bool")

    def prepare(node: Node, arithmetic: Arithmetic) -> Kernel:
        if node.input(0).quant or node.input(1).quant:
            raise no_kernel(node, "quantized data")
        return function

    register(name, Op(infer, prepare, batches=broadcasts_batches, traits=Trait.ELEMENTWISE))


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
    Op(
        _infer_where,
        lambda node, arithmetic: np.where,
        batches=broadcasts_batches,
        traits=Trait.JOINS | Trait.ELEMENTWISE,
    ),
)
