"""The operators. Each family's module holds builder functions, type inference and NumPy kernels."""

from offloadlab.ops.binary import (
    add,
    divide,
    floor_divide,
    floor_mod,
    maximum,
    minimum,
    multiply,
    power,
    prelu,
    squared_difference,
    subtract,
)
from offloadlab.ops.building import call, constant, input
from offloadlab.ops.conversion import cast, dequantize, quantize, reinterpret, requantize
from offloadlab.ops.convolution import conv2d, conv2d_transpose
from offloadlab.ops.indexing import gather, slice
from offloadlab.ops.matmul import batch_matmul, bias_add, dense
from offloadlab.ops.normalization import instance_norm, layer_norm
from offloadlab.ops.pooling import avg_pool2d, max_pool2d
from offloadlab.ops.products import accumulator as accumulator
from offloadlab.ops.reduction import arg_max, mean, reduce_max, reduce_sum
from offloadlab.ops.registry import has as has
from offloadlab.ops.registry import is_known as is_known
from offloadlab.ops.registry import macs as macs
from offloadlab.ops.resize2d import resize
from offloadlab.ops.shaping import concatenate, depth_to_space, pad, reshape, space_to_depth, split, transpose
from offloadlab.ops.softmaxes import softmax
from offloadlab.ops.traits import Trait as Trait
from offloadlab.ops.unary import (
    abs,
    clip,
    cos,
    exp,
    gelu,
    hard_swish,
    leaky_relu,
    log,
    negative,
    relu,
    relu6,
    rsqrt,
    sigmoid,
    sin,
    sqrt,
    tanh,
)

__all__ = [
    "abs",
    "add",
    "arg_max",
    "avg_pool2d",
    "batch_matmul",
    "bias_add",
    "call",
    "cast",
    "clip",
    "concatenate",
    "constant",
    "conv2d",
    "conv2d_transpose",
    "cos",
    "dense",
    "depth_to_space",
    "dequantize",
    "divide",
    "exp",
    "floor_divide",
    "floor_mod",
    "gather",
    "gelu",
    "hard_swish",
    "input",
    "instance_norm",
    "layer_norm",
    "leaky_relu",
    "log",
    "max_pool2d",
    "maximum",
    "mean",
    "minimum",
    "multiply",
    "negative",
    "pad",
    "power",
    "prelu",
    "quantize",
    "reduce_max",
    "reduce_sum",
    "reinterpret",
    "relu",
    "relu6",
    "requantize",
    "reshape",
    "resize",
    "rsqrt",
    "sigmoid",
    "sin",
    "slice",
    "softmax",
    "space_to_depth",
    "split",
    "sqrt",
    "squared_difference",
    "subtract",
    "tanh",
    "transpose",
]


def __dir__() -> list[str]:
    return __all__
