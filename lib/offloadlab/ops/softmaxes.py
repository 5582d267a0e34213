"""Softmax, in floats and in TFLite's two integer forms."""

from dataclasses import replace

import numpy as np

from offloadlab.ir import Array, Node, Quant, TensorType, Value
from offloadlab.ops import gemmlowp, kernel_steps
from offloadlab.ops.activation_tables import interpolated_table
from offloadlab.ops.arithmetic import Arithmetic, double_rounding, double_rounding_by, fixed_point
from offloadlab.ops.building import Operand, axis_of, build, number, operand
from offloadlab.ops.docstrings import documented
from offloadlab.ops.kernel_steps import Transform, dtype_range
from offloadlab.ops.registry import Kernel, Op, no_kernel, register
from offloadlab.ops.traits import Trait


@documented
def softmax(
    x: Operand,
    axis: int = -1,
    *,
    beta: float = 1.0,
    scale: float | None = None,
    zero_point: int | None = None,
) -> Value:
    """exp(beta × x), scaled to sum to 1 along an axis.

    Args:
        axis: The axis that holds the classes.
        beta: The factor on the logits, which is 1 ÷ temperature.

    Returns:
        The probabilities. For quantized data without `scale`, 0 to 1 spans the dtype, as in TFLite.

    Example:
        >>> ops.softmax([3.0, 3.0]).data.tolist()
        [0.5, 0.5]
    """
    x = operand(x)
    attrs = {"axis": axis_of(axis, x.type.rank), "beta": float(np.float32(number(beta, "beta")))}
    return build("softmax", (x,), attrs, scale, zero_point)


def _unit_range(dtype: str, source_dtype: str) -> Quant:
    low, high = (0, 32767) if source_dtype == "int16" else dtype_range(dtype)
    return Quant.of(1 / (high - low + 1), low)


def _infer(node: Node) -> TensorType:
    type = node.input(0).type
    axis_of(node.attrs["axis"], type.rank)
    return replace(type, quant=_unit_range(type.dtype, type.dtype)) if type.quant else type


def _minus_max(x: Array, axis: int, dtype: np.dtype) -> Array:
    x = x.astype(dtype, copy=False)
    return x - x.max(axis, keepdims=True) if x.size else x


def _prepare(node: Node, arithmetic: Arithmetic) -> Kernel:
    x, y, axis, beta = node.input(0), node.output, node.attrs["axis"], node.attrs["beta"]

    def real(data: Array) -> Array:
        shifted = _minus_max(data, axis, np.promote_types(data.dtype, np.float32))
        powers = np.exp(shifted if beta == 1 else shifted * beta)
        return powers / powers.sum(axis, keepdims=True)

    if x.type.is_float:
        return real
    scale, wanted = kernel_steps.quant_of(node, x).scale, kernel_steps.quant_of(node, y)
    usual = _unit_range(y.dtype, x.dtype)
    is_usual = wanted.zero_point == usual.zero_point and abs(wanted.scale / usual.scale - 1) < 1e-3
    if arithmetic.through_floats or not is_usual or x.dtype not in ("int8", "uint8", "int16"):
        return kernel_steps.through_floats(node, arithmetic, real)
    if x.dtype == "int16":
        return _softmax_16_bit(scale * beta, axis, arithmetic.table_dtype)
    if scale * beta * 2**26 <= 1:
        raise no_kernel(node, f"a scale × beta as small as {scale * beta:.3g}")
    return _softmax_8_bit(scale * beta, axis, y.dtype)


def _softmax_8_bit(gain: float, axis: int, dtype: str) -> Transform:
    """TFLite's 8-bit kernel: a table of exp(x - max) in Q0, its sum in Q12, then the reciprocal."""
    multiplier, exponent = fixed_point(min(gain * 2**26, 2**30 - 1))
    distances = np.arange(256)
    near = distances <= (31 << 26) >> exponent
    table = gemmlowp.exp_of_negative(double_rounding_by(multiplier, exponent)(-distances * near), 5) * near
    low, high = dtype_range(dtype)
    bits = 8 * np.dtype(dtype).itemsize

    def kernel(x: Array) -> Array:
        powers = table[-_minus_max(x, axis, np.dtype(np.int64))]
        total = ((powers + (1 << 11)) >> 12).sum(axis, keepdims=True)
        inverse, length = gemmlowp.reciprocal(total)
        steps = gemmlowp.shift_right(gemmlowp.multiply(inverse, powers), length + 11 - bits)
        return np.minimum(steps + low, high)

    return kernel


def _softmax_16_bit(gain: float, axis: int, dtype: type) -> Transform:
    exp = interpolated_table(np.exp, -10, 0, 32768, dtype)
    inverse = interpolated_table(lambda x: 1 / (1 + x), 0, 1, 32768, dtype)
    rescale = double_rounding(gain / (10 / 65535))

    def kernel(x: Array) -> Array:
        powers = exp((rescale(_minus_max(x, axis, np.dtype(np.int64))) + 32767).clip(-32768, 32767))
        total = powers.sum(axis, keepdims=True)
        length = np.frexp(total)[1].astype(np.int64)
        normal = ((total << (31 - length)) + (1 << 13)) >> 14
        share = powers * inverse((normal - (1 << 15) - (1 << 16)).clip(-32768, 32767))
        return ((share + (1 << (length - 2))) >> (length - 1)).clip(0, 32767)

    return kernel


def _prepare_log(node: Node, arithmetic: Arithmetic) -> Kernel:
    axis = node.attrs["axis"]
    if not node.input(0).type.is_float:
        raise no_kernel(node, f"{node.input(0).dtype} data")

    def kernel(x: Array) -> Array:
        shifted = _minus_max(x, axis, np.promote_types(x.dtype, np.float32))
        # The peak's own 1 is left out of the sum, so that a very small rest is not lost in it.
        peaks = shifted == 0
        rest = np.where(peaks, 0, np.exp(shifted)).sum(axis, keepdims=True)
        return shifted - np.log1p(rest + (peaks.sum(axis, keepdims=True) - 1))

    return kernel


register(
    "softmax", Op(_infer, _prepare, batches=lambda node: node.attrs["axis"] > 0, traits=Trait.FIXED_SCALE)
)
register("log_softmax", Op(_infer, _prepare_log, batches=lambda node: node.attrs["axis"] > 0))
