"""Elementwise operators of one operand. On 8-bit data each becomes a lookup table."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from offloadlab.ir import Array, Node, TensorType, Value
from offloadlab.ops import activation_tables, kernel_steps
from offloadlab.ops.arithmetic import Arithmetic
from offloadlab.ops.building import Operand, build, number, operand
from offloadlab.ops.kernel_steps import REAL_BOUNDS, Transform, dtype_range
from offloadlab.ops.registry import Kernel, Op, no_kernel, only_first_varies, register
from offloadlab.ops.traits import Trait

OnFloats = Callable[..., Array]
"""Takes the data, and the node's attributes by name."""
OnIntegers = Callable[[Node, Arithmetic, Transform], Transform]
"""Given also the function on floats, makes the one on quantized data."""


class Builder(Protocol):
    def __call__(self, x: Operand, *, scale: float | None = None, zero_point: int | None = None) -> Value: ...


def register_unary(
    name: str, function: OnFloats, on_integers: OnIntegers | None = None, traits: Trait = Trait.NONE
) -> None:
    def prepare(node: Node, arithmetic: Arithmetic) -> Kernel:
        x = node.input(0)

        def real(data: Array) -> Array:
            return function(data, **node.attrs)

        if x.quant is None:
            if x.type.is_integer and name not in _ON_PLAIN_INTEGERS:
                raise no_kernel(node, f"{x.dtype} data that has no scale")
            return real
        # An operator that no runtime has for quantized data means what it does for floats.
        if arithmetic.through_floats or on_integers is None:
            return kernel_steps.tabulated(x, kernel_steps.through_floats(node, arithmetic, real))
        return kernel_steps.tabulated(x, on_integers(node, arithmetic, real))

    register(name, Op(_infer, prepare, batches=only_first_varies, traits=traits))


_ON_PLAIN_INTEGERS = {"abs", "negative", "square", "sign", *REAL_BOUNDS}


def _infer(node: Node) -> TensorType:
    """Sigmoid and tanh fill the whole range of their dtype; the others keep their input's scale."""
    type = node.input(0).type
    return activation_tables.full_range(node) if type.quant and node.op in ("sigmoid", "tanh") else type


def _define(
    name: str,
    summary: str,
    function: OnFloats,
    on_integers: OnIntegers | None = None,
    traits: Trait = Trait.NONE,
) -> Builder:
    def builder(x: Operand, *, scale: float | None = None, zero_point: int | None = None) -> Value:
        return build(name, (operand(x),), {}, scale, zero_point)

    builder.__name__ = builder.__qualname__ = name
    builder.__doc__ = summary
    register_unary(name, function, on_integers, traits)
    return builder


def _bounded(name: str) -> OnFloats:
    low, high = (None if math.isinf(bound) else int(bound) for bound in REAL_BOUNDS[name])
    return lambda x: x.clip(low, high)


def erf(x: Array) -> Array:
    """Within 1.2e-7 of the truth, by Numerical Recipes' Chebyshev fit; float64 data gets the C library's."""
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


relu = _define("relu", "max(x, 0).", _bounded("relu"), activation_tables.clamped, Trait.RESCALES)
relu6 = _define(
    "relu6", "x held within 0 and 6.", _bounded("relu6"), activation_tables.clamped, Trait.RESCALES
)
sigmoid = _define(
    "sigmoid",
    "1 ÷ (1 + exp(-x)).",
    lambda x: 1 / (1 + np.exp(-x)),
    activation_tables.s_curve,
    Trait.FIXED_SCALE | Trait.COMPUTE_HEAVY,
)
tanh = _define("tanh", "The hyperbolic tangent.", np.tanh, activation_tables.s_curve, Trait.FIXED_SCALE)
hard_swish = _define(
    "hard_swish",
    "x × relu6(x + 3) ÷ 6.",
    lambda x: x * (x + 3).clip(0, 6) / 6,
    activation_tables.hard_swish,
    Trait.RESCALES,
)
abs = _define("abs", "The magnitude.", np.abs, activation_tables.magnitude, Trait.RESCALES)
negative = _define("negative", "-x.", np.negative)
exp = _define("exp", "e to the power of x.", np.exp, activation_tables.lookup_table)
log = _define("log", "The natural logarithm.", np.log, activation_tables.lookup_table)
sqrt = _define("sqrt", "The square root.", np.sqrt, activation_tables.truncated)
rsqrt = _define("rsqrt", "1 ÷ √x.", lambda x: 1 / np.sqrt(x), activation_tables.inverse_root)
sin = _define("sin", "The sine.", np.sin)
cos = _define("cos", "The cosine.", np.cos)
for _name in ("relu_n1_to_1", "relu_0_to_1"):
    register_unary(_name, _bounded(_name), activation_tables.clamped, Trait.RESCALES)
for _name in ("square", "floor", "ceil", "round", "sign", "logical_not"):
    register_unary(_name, getattr(np, _name))
register_unary(
    "elu",
    lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    activation_tables.from_floats,
    Trait.RESCALES,
)
register_unary("gelu", _gelu, activation_tables.lookup_table, Trait.RESCALES)
register_unary("erf", erf)
register_unary("reciprocal", np.reciprocal)
register_unary("softplus", lambda x: np.logaddexp(x, 0))
register_unary("hard_sigmoid", lambda x, alpha, beta: (x * alpha + beta).clip(0, 1))
register_unary(
    "leaky_relu", lambda x, alpha: np.where(x < 0, x * alpha, x), activation_tables.leaky, Trait.RESCALES
)


def leaky_relu(
    x: Operand, alpha: float = 0.01, *, scale: float | None = None, zero_point: int | None = None
) -> Value:
    """x where it is positive, else alpha × x."""
    return build(
        "leaky_relu", (operand(x),), {"alpha": float(np.float32(number(alpha, "alpha")))}, scale, zero_point
    )


def gelu(
    x: Operand, *, approximate: bool = False, scale: float | None = None, zero_point: int | None = None
) -> Value:
    """x × Φ(x); with `approximate`, by the tanh formula."""
    return build("gelu", (operand(x),), {"approximate": bool(approximate)}, scale, zero_point)


def clip(x: Operand, min: float = -math.inf, max: float = math.inf) -> Value:
    """x held within bounds, which are in stored units. Where min > max, every result is max."""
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
        traits=Trait.SELECTS,
        stored_attributes=("min", "max"),
    ),
)
