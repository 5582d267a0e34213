"""Operators that only ONNX files bring: other ranks of shared kernels, a few curves, dynamic quantization."""

import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.ir import Array, Node, TensorType
from offloadlab.ops import unary
from offloadlab.ops.arithmetic import Arithmetic
from offloadlab.ops.building import reshaped
from offloadlab.ops.convolution import register_convolution
from offloadlab.ops.indexing import check_range
from offloadlab.ops.registry import Kernel, Op, lookup, register

for _rank in (1, 3):
    register_convolution(f"conv{_rank}d")
    register_convolution(f"conv{_rank}d_transpose", transposed=True)
    for _kind in ("max", "avg"):
        _pool = lookup(f"{_kind}_pool2d")
        assert _pool is not None
        register(f"{_kind}_pool{_rank}d", _pool)

unary.register_unary("erf", unary.erf)
unary.register_unary("reciprocal", np.reciprocal)
unary.register_unary("softplus", lambda x: np.logaddexp(x, 0))
unary.register_unary("hard_sigmoid", lambda x, alpha, beta: (x * alpha + beta).clip(0, 1))


def _infer_dynamic_quantize(node: Node) -> list[TensorType]:
    x = node.input(0)
    if x.dtype != "float32":
        raise ModelError(f"Only float32 is quantized dynamically, not {x.dtype}.")
    return [TensorType(x.shape, "uint8"), TensorType((), "float32"), TensorType((), "uint8")]


def _dynamic_quantize(x: Array) -> list[Array]:
    """The stored values, scale and zero point that cover the range of x, and zero."""
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.float32(1) if low == high else (high - low) / np.float32(255)
    zero_point = np.rint((-low / scale).clip(0, 255))
    return [(np.rint(x / scale) + zero_point).clip(0, 255), np.asarray(scale), zero_point]


def _prepare_gather_elements(node: Node, arithmetic: Arithmetic) -> Kernel:
    axis, shape = node.attrs["axis"], node.output.shape
    covered = tuple(slice(None if other == axis else size) for other, size in enumerate(shape))

    def kernel(x: Array, indices: Array) -> Array:
        check_range(node, indices, x.shape[axis])
        return np.take_along_axis(x[covered], indices, axis)

    return kernel


register("dynamic_quantize", Op(_infer_dynamic_quantize, lambda node, arithmetic: _dynamic_quantize))
register(
    "gather_elements",
    Op(lambda node: reshaped(node.input(0).type, node.input(1).shape), _prepare_gather_elements),
)
register(
    "cumulative_sum",
    Op(lambda node: node.input(0).type, lambda node, arithmetic: lambda x: x.cumsum(node.attrs["axis"])),
)
