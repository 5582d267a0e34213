"""Batch, instance and layer normalization."""

import math

from offloadlab.formats.onnx.draft import Draft, Operand
from offloadlab.formats.onnx.operators.reading import ReadContext, Results, as_float32, constant
from offloadlab.formats.onnx.operators.registry import register, with_attributes
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import Node, Value
from offloadlab.ops.building import axis_of


def _read_batch_norm(
    ctx: ReadContext,
    x: Value,
    gamma: Value,
    beta: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Value:
    opaque_unless(spatial and not training_mode and x.type.rank > 1)
    return ctx.emit("batch_norm", x, gamma, beta, mean, variance, axis=1, epsilon=as_float32(epsilon))


register("BatchNormalization", "batch_norm", read=_read_batch_norm, write=with_attributes("epsilon"))


def _read_instance_norm(
    ctx: ReadContext, x: Value, gamma: Value, beta: Value, *, epsilon: float = 1e-5
) -> Value:
    return ctx.emit("instance_norm", x, gamma, beta, axis=1, epsilon=as_float32(epsilon))


def _write_instance_norm(draft: Draft, node: Node) -> Operand:
    (x, gamma, beta), rank = node.operands, node.output.type.rank
    axis, epsilon = node.attrs["axis"] % rank, node.attrs["epsilon"]

    def normalized(data: Operand) -> str:
        return draft.add("InstanceNormalization", data, gamma, beta, epsilon=epsilon)

    if axis == 0 or rank == 2:
        shape = (1, x.shape[0], math.prod(x.shape[1:])) if axis == 0 else (*x.shape, 1)
        return draft.reshape(normalized(draft.reshape(x, shape)), x.shape)
    order = [0, axis, *(other for other in range(1, rank) if other != axis)]
    return draft.transpose(normalized(draft.transpose(x, order)), map(order.index, range(rank)))


register("InstanceNormalization", "instance_norm", read=_read_instance_norm, write=_write_instance_norm)


def _read_layer_norm(
    ctx: ReadContext,
    x: Value,
    gamma: Value,
    beta: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Results:
    opaque_unless(stash_type == 1)
    axis = axis_of(axis, x.type.rank)
    result = ctx.emit("layer_norm", x, gamma, beta, axis=axis, epsilon=as_float32(epsilon))
    if not any(ctx.wanted[1:]):
        return result
    wide, over = ctx.cast(x, "float32"), tuple(range(axis, x.type.rank))
    mean = ctx.emit("mean", wide, axes=over, keep_dims=True)
    variance = ctx.emit("mean", ctx.emit("squared_difference", wide, mean), axes=over, keep_dims=True)
    return result, mean, ctx.emit("rsqrt", ctx.emit("add", variance, constant(epsilon, "float32")))


register("LayerNormalization", "layer_norm", read=_read_layer_norm, write=with_attributes("axis", "epsilon"))
