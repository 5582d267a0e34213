"""Layers that subtract a mean and divide by a standard deviation, then scale and shift."""

from collections.abc import Callable

import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.ir import Array, Node, TensorType, Value
from offloadlab.ops import kernel_steps
from offloadlab.ops.arithmetic import Arithmetic
from offloadlab.ops.building import Operand, axis_of, build, operand
from offloadlab.ops.docstrings import documented
from offloadlab.ops.registry import Kernel, Op, only_first_varies, register
from offloadlab.ops.traits import Trait


@documented
def instance_norm(
    x: Operand, gamma: Operand, beta: Operand, *, axis: int = 1, epsilon: float = 1e-5
) -> Value:
    """Normalizes each channel of each sample to mean 0 and variance 1, then scales and shifts it.

    Args:
        gamma: The factor for each channel.
        beta: The offset for each channel.
        axis: The channel axis.

    Returns:
        A value of the same type as x.
    """
    x = operand(x)
    axis_of(axis, x.type.rank)
    # The axis is kept as it is given, because a target may object to a negative one.
    attrs = {"axis": int(axis), "epsilon": float(np.float32(epsilon))}
    return build("instance_norm", (x, operand(gamma, x), operand(beta, x)), attrs)


@documented
def layer_norm(
    x: Operand, gamma: Operand, beta: Operand | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> Value:
    """Normalizes the last axes to mean 0 and variance 1, then scales and shifts them.

    Args:
        gamma: The factors, which broadcast against x.
        beta: The offsets, likewise, or None.
        axis: The first of the axes that are normalized together.

    Returns:
        A value of the same type as x.
    """
    x = operand(x)
    attrs = {"axis": axis_of(axis, x.type.rank), "epsilon": float(np.float32(epsilon))}
    return build("layer_norm", (x, operand(gamma, x), None if beta is None else operand(beta, x)), attrs)


def _infer_per_channel(node: Node) -> TensorType:
    (x, *vectors), axis = node.operands, node.attrs["axis"]
    for vector in vectors:
        if vector.shape != (x.shape[axis],):
            raise ModelError(f"A vector of shape {vector.shape} does not fit axis {axis} of shape {x.shape}.")
    return x.type


def _infer_layer(node: Node) -> TensorType:
    x, *others = node.operands
    if np.broadcast_shapes(x.shape, *(value.shape for value in others)) != x.shape:
        raise ModelError(f"gamma and beta do not broadcast to shape {x.shape}.")
    return x.type


def _wide(x: Array) -> Array:
    return x.astype(np.promote_types(x.dtype, np.float32), copy=False)


def _standardized(x: Array, axes: tuple[int, ...], epsilon: float) -> Array:
    # Summed in float64: along an axis that is not contiguous, NumPy adds one by one and drifts.
    x = _wide(x)
    centred = x - x.mean(axes, np.float64, keepdims=True).astype(x.dtype)
    variance = np.square(centred).mean(axes, np.float64, keepdims=True)
    return centred / np.sqrt(variance + epsilon).astype(x.dtype)


def _channel_shape(node: Node) -> tuple[int, ...]:
    rank = node.output.type.rank
    return (-1,) + (1,) * (rank - 1 - node.attrs["axis"] % rank)


def _instance(node: Node) -> Kernel:
    rank, shape, epsilon = node.output.type.rank, _channel_shape(node), node.attrs["epsilon"]
    axes = tuple(axis for axis in range(1, rank) if axis != node.attrs["axis"] % rank)
    return lambda x, gamma, beta: _standardized(x, axes, epsilon) * gamma.reshape(shape) + beta.reshape(shape)


def _layer(node: Node) -> Kernel:
    axes = tuple(range(node.attrs["axis"], node.output.type.rank))

    def kernel(x: Array, gamma: Array, beta: Array | None = None) -> Array:
        scaled = _standardized(x, axes, node.attrs["epsilon"]) * gamma
        return scaled if beta is None else scaled + beta

    return kernel


def _batch(node: Node) -> Kernel:
    shape, epsilon = _channel_shape(node), node.attrs["epsilon"]

    def kernel(x: Array, gamma: Array, beta: Array, mean: Array, variance: Array) -> Array:
        gain = gamma / np.sqrt(_wide(variance) + epsilon)
        result = x * gain.reshape(shape)
        result += (beta - mean * gain).reshape(shape)
        return result

    return kernel


def _register(
    name: str,
    infer: Callable[[Node], TensorType],
    on_floats: Callable[[Node], Kernel],
    traits: Trait = Trait.NONE,
) -> None:
    def prepare(node: Node, arithmetic: Arithmetic) -> Kernel:
        if node.input(0).type.is_float:
            return on_floats(node)
        kernel_steps.quant_of(node, node.input(0))
        kernel = kernel_steps.through_floats(node, arithmetic, on_floats(node))
        return lambda *arrays: kernel(*(array for array in arrays if array is not None))

    def batches(node: Node) -> bool:
        x, *others = node.operands
        spares_first_axis = node.attrs["axis"] % x.type.rank > 0
        return (
            spares_first_axis and only_first_varies(node) and all(v.type.rank < x.type.rank for v in others)
        )

    register(name, Op(infer, prepare, batches=batches, traits=traits))


_register("instance_norm", _infer_per_channel, _instance, Trait.COMPUTE_HEAVY)
_register("batch_norm", _infer_per_channel, _batch)
_register("layer_norm", _infer_layer, _layer, Trait.COMPUTE_HEAVY)
