"""An int16 1 ÷ √x that holds for small x too, which a layer norm with outliers needs.

Runtimes look it up in a table with 128 steps between entries, and are far off among the first few. So the
values below a threshold T get a table of their own: 1 ÷ √x = 1 ÷ √min(x, T) × 1 ÷ √(max(x, T) ÷ T).
"""

from offloadlab import ops
from offloadlab.ir import Quant, TensorType, Value
from offloadlab.ops.registry import make_node

_TOP = 32767
_THRESHOLD = 1024
"""In steps. From here on, the plain table is within 0.1%."""


def int16_rsqrt(x: Value, result: Quant) -> Value | None:
    """None if the result's range shows that x stays above the threshold, so that one table will do."""
    assert x.quant is not None
    threshold = _THRESHOLD * x.quant.scale
    if result.scale * _TOP <= threshold**-0.5:
        return None

    def apply(op: str, value: Value, scale: float) -> Value:
        return make_node(op, (value,), {}, [TensorType(x.shape, "int16", Quant.of(scale))]).output

    bound = ops.constant(_THRESHOLD, "int16", scale=x.quant.scale)
    low = ops.requantize(ops.minimum(x, bound), scale=threshold / _TOP, zero_point=0, dtype="int16")
    high = ops.maximum(x, bound)
    factor = apply("rsqrt", high, threshold**-0.5 / _TOP)
    root = ops.constant(_TOP, "int16", scale=threshold**0.5 / _TOP)
    return ops.multiply(
        apply("rsqrt", low, result.scale), ops.multiply(factor, root, scale=1 / _TOP), scale=result.scale
    )
