"""Matrix products, and the bias that may follow one."""

import numpy as np
from numpy.typing import DTypeLike

from offloadlab.base.errors import ModelError
from offloadlab.ir import Array, Node, TensorType, Value
from offloadlab.ops import products
from offloadlab.ops.arithmetic import Arithmetic
from offloadlab.ops.building import Operand, axis_of, build, constant, one_of, operand
from offloadlab.ops.kernel_steps import ACTIVATIONS, Transform
from offloadlab.ops.registry import Kernel, Op, only_first_varies, register
from offloadlab.ops.traits import Trait


def dense(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    *,
    keep_dims: bool = False,
    activation: str = "none",
    scale: float | None = None,
    zero_point: int | None = None,
    dtype: DTypeLike | None = None,
) -> Value:
    """x · wᵀ + bias, with w of shape (units, inputs). Unless `keep_dims`, x is flattened to rows first."""
    x, w = operand(x), operand(w)
    attrs = {"activation": one_of(activation, ACTIVATIONS, "activation"), "keep_dims": bool(keep_dims)}
    return build("dense", (x, w, products.bias_operand(bias, x, w)), attrs, scale, zero_point, dtype)


def _infer_dense(node: Node) -> TensorType:
    x, w, keep_dims = node.input(0), node.input(1), node.attrs["keep_dims"]
    if (
        w.type.rank != 2
        or not w.shape[1]
        or (x.shape[-1:] != w.shape[1:] if keep_dims else x.type.size % w.shape[1])
    ):
        raise ModelError(
            f"Weights of shape {w.shape}, read as (units, inputs), do not fit data of shape {x.shape}."
        )
    if w.quant is not None and w.quant.per_channel and w.quant.axis != 0:
        raise ModelError(f"The weights' scales run along axis {w.quant.axis}, not along the units, axis 0.")
    rows = x.shape[:-1] if keep_dims else (x.type.size // w.shape[1],)
    return products.result_type(node, (*rows, w.shape[0]), -1)


def _bind_dense(node: Node, weights: Array) -> Transform:
    shape = (-1, *node.output.shape[1:]) if node.output.type.rank > 1 else node.output.shape
    return lambda x: (x.reshape(-1, weights.shape[1]) @ weights.T).reshape(shape)


def batch_matmul(
    a: Operand,
    b: Operand,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    scale: float | None = None,
    zero_point: int | None = None,
    dtype: DTypeLike | None = None,
) -> Value:
    """The product of the matrices in the last two axes; the other axes broadcast."""
    attrs = {"transpose_a": bool(transpose_a), "transpose_b": bool(transpose_b)}
    return build("batch_matmul", (operand(a), operand(b)), attrs, scale, zero_point, dtype)


def _matrices(x: Array, transposed: bool) -> Array:
    return x.swapaxes(-1, -2) if transposed and x.ndim > 1 else x


def _inner_axis(node: Node, position: int) -> int:
    """The axis of that operand which is summed over."""
    rank, transposed = node.input(position).type.rank, node.attrs[("transpose_a", "transpose_b")[position]]
    return max(0, rank - 1 - (position != transposed))


def _infer_matmul(node: Node) -> TensorType:
    a, b = node.input(0).shape, node.input(1).shape
    inner_a, inner_b = _inner_axis(node, 0), _inner_axis(node, 1)
    if not a or not b or a[inner_a] != b[inner_b]:
        raise ModelError(
            f"Matrices of shapes {a} and {b} cannot be multiplied with "
            f"transpose_a={node.attrs['transpose_a']} and transpose_b={node.attrs['transpose_b']}."
        )
    rows, columns = (a[:inner_a] + a[inner_a + 1 :])[-1:], (b[:inner_b] + b[inner_b + 1 :])[-1:]
    return products.result_type(node, (*np.broadcast_shapes(a[:-2], b[:-2]), *rows, *columns), -1)


def _bind_matmul(node: Node, b: Array) -> Transform:
    right = _matrices(b, node.attrs["transpose_b"])
    return lambda a: np.matmul(_matrices(a, node.attrs["transpose_a"]), right)


def bias_add(x: Operand, bias: Operand, axis: int = -1) -> Value:
    """Adds one number to each slice along `axis`. For integers, the bias is in the stored units of x."""
    x = operand(x)
    bias = bias if isinstance(bias, Value) else constant(bias, x.dtype)
    return build("bias_add", (x, bias), {"axis": axis_of(axis, x.type.rank)})


def _infer_bias_add(node: Node) -> TensorType:
    x, bias, axis = node.input(0), node.input(1), node.attrs["axis"]
    if bias.shape != (x.shape[axis],):
        raise ModelError(f"A bias of shape {bias.shape} does not fit axis {axis} of shape {x.shape}.")
    if bias.type.is_integer != x.type.is_integer:
        raise ModelError(f"A {bias.dtype} bias cannot be added to {x.dtype} data.")
    return x.type


def _prepare_bias_add(node: Node, arithmetic: Arithmetic) -> Kernel:
    shape = (-1,) + (1,) * (node.output.type.rank - 1 - node.attrs["axis"])
    return lambda x, bias: x + bias.reshape(shape)


products.PRODUCTS["dense"] = products.Product(
    _bind_dense, lambda node: node.input(1).shape[1], lambda node: (0,)
)
products.PRODUCTS["batch_matmul"] = products.Product(
    _bind_matmul,
    terms=lambda node: node.input(1).shape[_inner_axis(node, 1)],
    weight_axes=lambda node: tuple(set(range(node.input(1).type.rank)) - {_inner_axis(node, 1)}),
)
register(
    "dense",
    Op(
        _infer_dense,
        products.prepare_product,
        products.product_macs,
        lambda node: only_first_varies(node) and node.output.type.rank > 1,
        products.LAYER,
    ),
)
register(
    "batch_matmul",
    Op(
        _infer_matmul,
        products.prepare_product,
        products.product_macs,
        traits=Trait.RESCALES | Trait.COMPUTE_HEAVY,
    ),
)
register(
    "bias_add",
    Op(
        _infer_bias_add,
        _prepare_bias_add,
        batches=lambda node: only_first_varies(node) and node.attrs["axis"] > 0,
    ),
)
