"""Matrix products, and the bias that may follow one."""

import numpy as np
from numpy.typing import DTypeLike

from offloadlab.base.errors import ModelError
from offloadlab.ir import Array, Node, TensorType, Value
from offloadlab.ops import products
from offloadlab.ops.arithmetic import Arithmetic
from offloadlab.ops.building import Operand, axis_of, build, constant, one_of, operand
from offloadlab.ops.docstrings import documented
from offloadlab.ops.kernel_steps import ACTIVATIONS, Transform
from offloadlab.ops.registry import Kernel, Op, only_first_varies, register
from offloadlab.ops.traits import Trait


@documented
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
    """A fully connected layer: x · wᵀ + bias.

    Args:
        w: The weights, of shape (units, inputs).
        keep_dims: Whether x keeps its leading axes. Otherwise it is flattened to rows of `inputs` numbers.

    Returns:
        A value of shape (rows, units), unless `keep_dims`. For quantized data without `scale`, it is the
        accumulator: int32, or int64 for int16 data.

    Example:
        >>> ops.dense([[1.0, 2.0]], [[1.0, 1.0], [0.0, 2.0]], [10.0, 20.0]).data.tolist()
        [[13.0, 24.0]]
    """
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


@documented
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
    """The product of the matrices in the last two axes. The other axes broadcast.

    Args:
        a: The left matrices: a value, or an array that becomes a constant.
        b: The right matrices, likewise.
        transpose_a: Whether to swap the last two axes of `a` first.
        transpose_b: Whether to swap the last two axes of `b` first.

    Returns:
        The matrix products. For quantized data without `scale`, it is the accumulator: int32, or int64 for
        int16 data.

    Example:
        >>> q = ol.input("q", (2, 5, 8))
        >>> ops.batch_matmul(q, q, transpose_b=True).shape
        (2, 5, 5)
    """
    attrs = {"transpose_a": bool(transpose_a), "transpose_b": bool(transpose_b)}
    return build("batch_matmul", (operand(a), operand(b)), attrs, scale, zero_point, dtype)


def _matrices(x: Array, transposed: bool) -> Array:
    return x.swapaxes(-1, -2) if transposed and x.ndim > 1 else x


def _inner_axis(node: Node, position: int) -> int:
    """The axis of operand 0 or 1 that is summed over."""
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


@documented
def bias_add(x: Operand, bias: Operand, axis: int = -1) -> Value:
    """Adds one number to each slice along an axis.

    Args:
        bias: A vector as long as that axis. For integers, it is in the stored units of x.
        axis: The channel axis.

    Returns:
        A value of the same type as x.
    """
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
