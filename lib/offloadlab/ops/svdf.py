"""SVDF: a dense layer whose recent results are kept, and filtered over time.

Its inputs are the data, the feature weights, the time weights, a bias or None, and the state, which holds
each filter's recent results from the oldest on. Its outputs are the result and the next state.
"""

import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.ir import Array, Node, TensorType, Value
from offloadlab.ops.arithmetic import Arithmetic, Rescale, double_rounding
from offloadlab.ops.kernel_steps import centred, dtype_range, finisher, quant_of
from offloadlab.ops.registry import Kernel, Op, register
from offloadlab.ops.traits import Trait


def _infer(node: Node) -> list[TensorType]:
    x, features, times, state = (node.input(place) for place in (0, 1, 2, 4))
    (batch, width), (filters, memory), rank = x.shape, times.shape, node.attrs["rank"]
    bias = node.optional_input(3)
    if rank < 1 or filters % rank or (bias is not None and bias.shape != (filters // rank,)):
        raise ModelError(f"Its {filters} filters do not fit its rank of {rank} and its bias.")
    if features.shape != (filters, width) or state.shape != (batch, filters * memory):
        raise ModelError(
            f"Its weights or its state do not fit {filters} filters and data of shape {x.shape}."
        )
    return [TensorType((batch, filters // rank), x.dtype, x.quant), state.type]


def _prepare(node: Node, arithmetic: Arithmetic) -> Kernel:
    data, feature_weights, time_weights, memory = (node.input(place) for place in (0, 1, 2, 4))

    def advanced(state: Array, newest: Array) -> Array:
        return np.concatenate([state.reshape(*newest.shape, -1)[..., 1:], newest[..., None]], axis=2)

    def filtered(state: Array, times: Array, bias: Array | None) -> Array:
        sums = (state * times).reshape(*node.output.shape, -1).sum(axis=2)
        return np.asarray(sums if bias is None else sums + bias)

    if data.type.is_float:
        activate = finisher(node)

        def in_floats(
            x: Array, features: Array, times: Array, bias: Array | None, state: Array
        ) -> list[Array]:
            state = advanced(state, x @ features.T)
            return [activate(filtered(state, times, bias)), state]

        return in_floats

    def rescaler(a: Value, b: Value, result: Value) -> Rescale:
        return double_rounding(
            quant_of(node, a).scale * quant_of(node, b).scale / quant_of(node, result).scale
        )

    to_state, to_result = rescaler(data, feature_weights, memory), rescaler(memory, time_weights, node.output)
    # TFLite's integer kernels leave the activation to the range of the result.
    centre, centre_state, finish = centred(data), centred(memory), finisher(node, "none")

    def in_integers(x: Array, features: Array, times: Array, bias: Array | None, state: Array) -> list[Array]:
        newest = to_state(centre(x) @ features.T).clip(*dtype_range(memory.dtype))
        # TFLite Micro saturates before it adds the zero point, so this wraps around as it does there.
        state = advanced(state, (newest + memory.type.zero_point).astype(memory.dtype))
        return [finish(to_result(filtered(centre_state(state), times, bias).astype(np.int32))), state]

    return in_integers


def _macs(node: Node) -> int:
    return node.input(0).shape[0] * (node.input(1).type.size + node.input(2).type.size)


register("svdf", Op(_infer, _prepare, _macs, traits=Trait.COMPUTE_HEAVY))
