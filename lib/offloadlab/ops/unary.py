"""Elementwise operators of one operand. On 8-bit data each becomes a lookup table."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.ir import Array, Node, Quant, TensorType, Value
from offloadlab.ops import gemmlowp, numerics
from offloadlab.ops.arithmetic import Arithmetic, fixed_point, round_away, twice
from offloadlab.ops.building import Operand, build, operand
from offloadlab.ops.numerics import REAL_BOUNDS, Step, centred, dtype_range, finisher, quant_of
from offloadlab.ops.registry import Kernel, Op, no_kernel, only_first_varies, register

OnFloats = Callable[..., Array]
"""Takes the data, and the node's attributes by name."""
OnIntegers = Callable[[Node, Arithmetic, Step], Step]
"""Given also the function on floats, makes the one on quantized data."""


class Builder(Protocol):
    def __call__(self, x: Operand, *, scale: float | None = None, zero_point: int | None = None) -> Value: ...


def register_unary(name: str, function: OnFloats, on_integers: OnIntegers | None = None) -> None:
    def prepare(node: Node, arithmetic: Arithmetic) -> Kernel:
        x = node.input(0)

        def real(data: Array) -> Array:
            return function(data, **node.attrs)

        if x.quant is None:
            if x.type.is_integer and name not in _ON_PLAIN_INTEGERS:
                raise no_kernel(node, f"{x.dtype} data that has no scale")
            return real
        # An operator that no runtime has for quantized data means what it does for floats.
        if arithmetic.through_floats or (on_integers is None and node.source is None):
            return numerics.tabulated(x, numerics.through_floats(node, arithmetic, real))
        if on_integers is None:
            raise no_kernel(node, "quantized data")
        return numerics.tabulated(x, on_integers(node, arithmetic, real))

    register(name, Op(_infer, prepare, batches=only_first_varies))


_ON_PLAIN_INTEGERS = {"abs", "negative", "square", "sign", *REAL_BOUNDS}


def _infer(node: Node) -> TensorType:
    """Sigmoid and tanh fill the whole range of their dtype; the others keep their input's scale."""
    type = node.input(0).type
    if type.quant is None or node.op not in ("sigmoid", "tanh"):
        return type
    low, high = dtype_range(type.dtype)
    if node.op == "sigmoid" and type.dtype != "int16":
        return replace(type, quant=Quant.of(1 / (high - low + 1), low))
    return replace(type, quant=Quant.of(2 / (high - low + 1), (low + high + 1) // 2))


def _define(name: str, summary: str, function: OnFloats, on_integers: OnIntegers | None = None) -> Builder:
    def builder(x: Operand, *, scale: float | None = None, zero_point: int | None = None) -> Value:
        return build(name, (operand(x),), {}, scale, zero_point)

    builder.__name__ = builder.__qualname__ = name
    builder.__doc__ = summary
    register_unary(name, function, on_integers)
    return builder


def _scales(node: Node) -> tuple[float, float]:
    return quant_of(node, node.input(0)).scale, quant_of(node, node.output).scale


def _eight_bits_only(node: Node) -> None:
    if node.input(0).dtype not in ("int8", "uint8"):
        raise no_kernel(node, f"quantized {node.input(0).dtype} data")


def _from_floats(node: Node, arithmetic: Arithmetic, real: Step) -> Step:
    """As LiteRT fills a table: it multiplies by the reciprocal of the result's scale."""
    if node.source:
        _eight_bits_only(node)
    read, finish, inverse = (
        numerics.dequantizer(node.input(0)),
        finisher(node),
        1 / np.float32(_scales(node)[1]),
    )
    return lambda x: finish(round_away(real(read(x)) * inverse))


def _curve(fixed: Step, fraction_bits: int) -> OnIntegers:
    def prepare(node: Node, arithmetic: Arithmetic, real: Step) -> Step:
        if not arithmetic.fixed_point_curves or node.input(0).dtype != "int8":
            return _from_floats(node, arithmetic, real)
        ratio = _scales(node)[0] * 2**27
        radius = math.floor(15 * 2.0 ** (27 - math.frexp(ratio)[1]))
        centre, to_q4 = centred(node.input(0)), twice(ratio)

        def kernel(data: Array) -> Array:
            x = centre(data)
            y = gemmlowp.shift_right(fixed(to_q4(x.clip(-radius, radius))), 31 - fraction_bits)
            y = y - 128 if node.op == "sigmoid" else y
            return np.where(x <= -radius, -128, np.where(x >= radius, 127, y.clip(-128, 127))).astype(np.int8)

        return kernel

    return prepare


def _clamped(node: Node, arithmetic: Arithmetic, real: Step) -> Step:
    if numerics.keeps_quantization(node):
        bounds = numerics.stored_bounds(node.op, node.output.type)
        return lambda x: x.clip(*bounds)
    before, after = _scales(node)
    centre, rescale = centred(node.input(0)), arithmetic.rounding(before / after)
    finish = finisher(node, node.op)
    return lambda x: finish(rescale(centre(x)))


def _bounded(name: str) -> OnFloats:
    low, high = (None if math.isinf(bound) else int(bound) for bound in REAL_BOUNDS[name])
    return lambda x: x.clip(low, high)


def _leaky(node: Node, arithmetic: Arithmetic, real: Step) -> Step:
    before, after = _scales(node)
    positive = arithmetic.rounding(before / after)
    negative = arithmetic.rounding(before * node.attrs["alpha"] / after)
    centre, finish = centred(node.input(0)), finisher(node)

    def kernel(data: Array) -> Array:
        x = centre(data)
        return finish(np.where(x >= 0, positive(x), negative(x)))

    return kernel


def _magnitude(node: Node, arithmetic: Arithmetic, real: Step) -> Step:
    before, after = _scales(node)
    centre, rescale, finish = centred(node.input(0)), arithmetic.rounding(before / after), finisher(node)
    return lambda x: finish(rescale(np.abs(centre(x))))


def _hard_swish(node: Node, arithmetic: Arithmetic, real: Step) -> Step:
    """TFLite's 16-bit fixed-point steps: x at a finer scale, times a gate that runs from 0 to 1."""
    before, after = map(np.float32, _scales(node))
    fine = before / np.float32(128)
    (gain, gain_exponent), (gate_gain, gate_exponent) = (
        (min((int(multiplier) + (1 << 15)) >> 16, 32767), int(exponent))
        for multiplier, exponent in map(fixed_point, (fine / after, fine / np.float32(3 / 32768)))
    )
    if gain_exponent > 0 or node.input(0).dtype == "int16":
        return _from_floats(node, arithmetic, real)
    centre, finish = centred(node.input(0)), finisher(node)

    def multiply(a: Array, b: int) -> Array:
        return (a * b + (1 << 14)) >> 15

    def kernel(data: Array) -> Array:
        x = centre(data) << 7
        if gate_exponent > 0:
            gate = (multiply((x << (gate_exponent - 1)).clip(-32768, 32767), gate_gain) << 1).clip(
                -32768, 32767
            )
        else:
            gate = gemmlowp.shift_right(multiply(x, gate_gain), -gate_exponent)
        product = ((gate + (1 << 15)) >> 1) * multiply(x, gain)
        return finish(gemmlowp.shift_right(np.sign(product) * (np.abs(product) >> 15), -gain_exponent))

    return kernel


def erf(x: Array) -> Array:
    """Within 1.2e-7 of the truth, by Numerical Recipes' Chebyshev fit; float64 data gets the C library's."""
    if x.dtype == np.float64:
        return np.vectorize(math.erf, otypes=[np.float64])(x)
    z = np.abs(x, dtype=np.float64)
    t = 1 / (1 + z / 2)
    fit = (0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807)
    fit += (-0.18628806, 0.09678418, 0.37409196, 1.00002368, -1.26551223)  # type: ignore[assignment]
    return (np.sign(x) * (1 - t * np.exp(np.polyval(fit, t) - z * z))).astype(x.dtype)


def _gelu(x: Array, approximate: bool) -> Array:
    gate = (
        np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)) if approximate else erf(x / math.sqrt(2))
    )
    return 0.5 * x * (1 + gate)


relu = _define("relu", "max(x, 0).", _bounded("relu"), _clamped)
relu6 = _define("relu6", "x held within 0 and 6.", _bounded("relu6"), _clamped)
sigmoid = _define(
    "sigmoid", "1 ÷ (1 + exp(-x)).", lambda x: 1 / (1 + np.exp(-x)), _curve(gemmlowp.sigmoid, 8)
)
tanh = _define("tanh", "The hyperbolic tangent.", np.tanh, _curve(gemmlowp.tanh, 7))
hard_swish = _define("hard_swish", "x × relu6(x + 3) ÷ 6.", lambda x: x * (x + 3).clip(0, 6) / 6, _hard_swish)
abs = _define("abs", "The magnitude.", np.abs, _magnitude)
negative = _define("negative", "-x.", np.negative)
exp = _define("exp", "e to the power of x.", np.exp, _from_floats)
log = _define("log", "The natural logarithm.", np.log)
sqrt = _define("sqrt", "The square root.", np.sqrt)
rsqrt = _define("rsqrt", "1 ÷ √x.", lambda x: 1 / np.sqrt(x))
sin = _define("sin", "The sine.", np.sin)
cos = _define("cos", "The cosine.", np.cos)
for _name in ("relu_n1_to_1", "relu_0_to_1"):
    register_unary(_name, _bounded(_name), _clamped)
for _name in ("square", "floor", "ceil", "round", "sign", "logical_not"):
    register_unary(_name, getattr(np, _name))
register_unary("elu", lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x), _from_floats)
register_unary("gelu", _gelu, _from_floats)
register_unary("leaky_relu", lambda x, alpha: np.where(x < 0, x * alpha, x), _leaky)


def leaky_relu(
    x: Operand, alpha: float = 0.01, *, scale: float | None = None, zero_point: int | None = None
) -> Value:
    """x where it is positive, else alpha × x."""
    return build("leaky_relu", (operand(x),), {"alpha": float(np.float32(alpha))}, scale, zero_point)


def gelu(
    x: Operand, *, approximate: bool = False, scale: float | None = None, zero_point: int | None = None
) -> Value:
    """x × Φ(x); with `approximate`, by the tanh formula."""
    return build("gelu", (operand(x),), {"approximate": bool(approximate)}, scale, zero_point)


def clip(x: Operand, min: float = -math.inf, max: float = math.inf) -> Value:
    """x held within bounds, which are in stored units. Where min > max, every result is max."""
    if not all(isinstance(bound, int | float | np.number) and bound == bound for bound in (min, max)):
        raise ModelError(f"The bounds of clip must be numbers, not {min!r} and {max!r}.")
    return build("clip", (operand(x),), {"min": np.asarray(min).item(), "max": np.asarray(max).item()})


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


register("clip", Op(_infer, _prepare_clip, batches=only_first_varies))
