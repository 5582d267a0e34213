"""Elementwise operators of one operand. On 8-bit data each becomes a lookup table."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from offloadlab.ir import Array, Node, TensorType, Value
from offloadlab.ops import activation_tables, kernel_steps
from offloadlab.ops.arithmetic import Arithmetic
from offloadlab.ops.building import Operand, build, number, operand
from offloadlab.ops.docstrings import documented
from offloadlab.ops.kernel_steps import REAL_BOUNDS, Transform, dtype_range
from offloadlab.ops.registry import Kernel, Op, no_kernel, only_first_varies, register
from offloadlab.ops.traits import Trait

OnFloats = Callable[..., Array]
"""The kernel for floats. It takes the data, and the node's attributes by keyword."""
OnIntegers = Callable[[Node, Arithmetic, Transform], Transform]
"""Makes the kernel for quantized data from the node, the arithmetic and the kernel for floats."""


class UnaryBuilder(Protocol):
    def __call__(self, x: Operand, *, scale: float | None = None, zero_point: int | None = None) -> Value: ...


def register_unary(
    name: str, function: OnFloats, on_integers: OnIntegers | None = None, traits: Trait = Trait.NONE
) -> None:
    """Without `on_integers`, quantized data is dequantized, computed in floats and quantized again."""

    def prepare(node: Node, arithmetic: Arithmetic) -> Kernel:
        x = node.input(0)

        def real(data: Array) -> Array:
            return function(data, **node.attrs)

        if x.quant is None:
            if x.type.is_integer and name not in _ON_PLAIN_INTEGERS:
                raise no_kernel(node, f"{x.dtype} data that has no scale")
            return real
        if arithmetic.through_floats or on_integers is None:
            return kernel_steps.tabulated(x, kernel_steps.through_floats(node, arithmetic, real))
        return kernel_steps.tabulated(x, on_integers(node, arithmetic, real))

    register(name, Op(_infer, prepare, batches=only_first_varies, traits=traits | Trait.ELEMENTWISE))


_ON_PLAIN_INTEGERS = {"abs", "negative", "square", "sign", *REAL_BOUNDS}


def _infer(node: Node) -> TensorType:
    """Sigmoid and tanh fill the whole range of their dtype; the others keep their input's scale."""
    type = node.input(0).type
    return activation_tables.full_range(node) if type.quant and node.op in ("sigmoid", "tanh") else type


def _unary(
    on_integers: OnIntegers | None = None, traits: Trait = Trait.NONE
) -> Callable[[OnFloats], UnaryBuilder]:
    """Registers the decorated function on floats as an operator, and puts its builder in its place."""

    def define(function: OnFloats) -> UnaryBuilder:
        name = function.__name__

        def builder(x: Operand, *, scale: float | None = None, zero_point: int | None = None) -> Value:
            return build(name, (operand(x),), {}, scale, zero_point)

        register_unary(name, function, on_integers, traits)
        builder.__name__ = builder.__qualname__ = name
        builder.__doc__ = function.__doc__
        usual = "the scale that spans its dtype" if Trait.FIXED_SCALE in traits else "the scale of x"
        return documented(
            builder, f"A value of the same shape. If quantized without `scale`, it has {usual}."
        )

    return define


def erf(x: Array) -> Array:
    """The error function, within 1.2e-7 by Numerical Recipes' Chebyshev fit. For float64, math.erf."""
    if x.dtype == np.float64:
        return np.vectorize(math.erf, otypes=[np.float64])(x)
    z = np.abs(x, dtype=np.float64)
    t = 1 / (1 + z / 2)
    fit = [0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807]
    fit += [-0.18628806, 0.09678418, 0.37409196, 1.00002368, -1.26551223]
    return (np.sign(x) * (1 - t * np.exp(np.polyval(fit, t) - z * z))).astype(x.dtype)


def _gelu(x: Array, approximate: bool) -> Array:
    gate = (
        np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)) if approximate else erf(x / math.sqrt(2))
    )
    return 0.5 * x * (1 + gate)


@_unary(activation_tables.clamped, Trait.RESCALES)
def relu(x: Array) -> Array:
    """max(x, 0).

    Example:
        >>> ops.relu([-1.0, 2.0]).data.tolist()
        [0.0, 2.0]
    """
    return x.clip(0, None)


@_unary(activation_tables.clamped, Trait.RESCALES)
def relu6(x: Array) -> Array:
    """x clamped to the range from 0 to 6."""
    return x.clip(0, 6)


@_unary(activation_tables.sigmoid_or_tanh, Trait.FIXED_SCALE | Trait.COMPUTE_HEAVY)
def sigmoid(x: Array) -> Array:
    """The logistic function, 1 ÷ (1 + exp(-x))."""
    return 1 / (1 + np.exp(-x))


@_unary(activation_tables.sigmoid_or_tanh, Trait.FIXED_SCALE)
def tanh(x: Array) -> Array:
    """The hyperbolic tangent."""
    return np.tanh(x)


@_unary(activation_tables.hard_swish, Trait.RESCALES)
def hard_swish(x: Array) -> Array:
    """x × relu6(x + 3) ÷ 6."""
    return x * (x + 3).clip(0, 6) / 6


@_unary(activation_tables.absolute, Trait.RESCALES)
def abs(x: Array) -> Array:
    """The absolute value."""
    return np.abs(x)


@_unary()
def negative(x: Array) -> Array:
    """The negation, -x."""
    return np.negative(x)


@_unary(activation_tables.lookup_table)
def exp(x: Array) -> Array:
    """e to the power of x."""
    return np.exp(x)


@_unary(activation_tables.lookup_table)
def log(x: Array) -> Array:
    """The natural logarithm."""
    return np.log(x)


@_unary(activation_tables.truncated)
def sqrt(x: Array) -> Array:
    """The square root."""
    return np.sqrt(x)


@_unary(activation_tables.rsqrt)
def rsqrt(x: Array) -> Array:
    """The reciprocal of the square root."""
    return 1 / np.sqrt(x)


@_unary()
def sin(x: Array) -> Array:
    """The sine."""
    return np.sin(x)


@_unary()
def cos(x: Array) -> Array:
    """The cosine."""
    return np.cos(x)


register_unary("relu_n1_to_1", lambda x: x.clip(-1, 1), activation_tables.clamped, Trait.RESCALES)
register_unary("relu_0_to_1", lambda x: x.clip(0, 1), activation_tables.clamped, Trait.RESCALES)
for _name in ("square", "floor", "ceil", "round", "sign", "logical_not"):
    register_unary(_name, getattr(np, _name))
register_unary(
    "elu",
    lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    activation_tables.from_floats,
    Trait.RESCALES,
)
register_unary("gelu", _gelu, activation_tables.gelu, Trait.RESCALES)
register_unary("erf", erf)
register_unary("reciprocal", np.reciprocal)
register_unary("softplus", lambda x: np.logaddexp(x, 0))
register_unary("hard_sigmoid", lambda x, alpha, beta: (x * alpha + beta).clip(0, 1))
register_unary(
    "leaky_relu", lambda x, alpha: np.where(x < 0, x * alpha, x), activation_tables.leaky_relu, Trait.RESCALES
)


@documented
def leaky_relu(
    x: Operand, alpha: float = 0.01, *, scale: float | None = None, zero_point: int | None = None
) -> Value:
    """x where it is positive, else alpha × x.

    Args:
        alpha: The slope for negative x.

    Returns:
        A value of the same shape. If quantized without `scale`, it has the scale of x.
    """
    return build(
        "leaky_relu", (operand(x),), {"alpha": float(np.float32(number(alpha, "alpha")))}, scale, zero_point
    )


@documented
def gelu(
    x: Operand, *, approximate: bool = False, scale: float | None = None, zero_point: int | None = None
) -> Value:
    """The Gaussian error linear unit, x × Φ(x).

    Args:
        approximate: Whether to use the formula with tanh, and not the exact one.

    Returns:
        A value of the same shape. If quantized without `scale`, it has the scale of x.
    """
    return build("gelu", (operand(x),), {"approximate": bool(approximate)}, scale, zero_point)


@documented
def clip(x: Operand, min: float = -math.inf, max: float = math.inf) -> Value:
    """x clamped to a range.

    Args:
        min: The lower bound, in stored units.
        max: The upper bound, in stored units. If it is below `min`, every result is `max`.

    Returns:
        A value of the same type as x.

    Example:
        >>> ops.clip([-5, 3, 9], 0, 6).data.tolist()
        [0, 3, 6]
    """
    return build("clip", (operand(x),), {"min": number(min, "min"), "max": number(max, "max")})


def clip_bounds(node: Node) -> tuple[float, float]:
    """The bounds of a clip node, brought within what its dtype holds."""
    bounds = node.attrs["min"], node.attrs["max"]
    if not node.output.type.is_integer:
        return bounds
    lowest, highest = dtype_range(node.output.dtype)
    low, high = (int(min(max(bound, lowest), highest)) for bound in bounds)
    return low, high


def _prepare_clip(node: Node, arithmetic: Arithmetic) -> Kernel:
    low, high = clip_bounds(node)
    return lambda x: np.minimum(np.maximum(x, low), high)


register(
    "clip",
    Op(
        _infer,
        _prepare_clip,
        batches=only_first_varies,
        traits=Trait.SELECTS | Trait.ELEMENTWISE,
        stored_attributes=("min", "max"),
    ),
)
