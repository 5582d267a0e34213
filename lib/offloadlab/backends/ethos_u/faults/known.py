"""The known faults of Vela. Each has a smallest model in the tests, with the evidence that it is Vela's."""

import math

import numpy as np

from offloadlab.backends.ethos_u.faults.patterns import Fault, Npus, Step, is_dropped, is_reshape
from offloadlab.ir import Graph, Node

VELA_VERSION = "5.2.0"

_ALL = Npus("all", ("ethos-u",))
_U55 = Npus("U55, U65", ("ethos-u55", "ethos-u65"))
_SMALL_U55 = Npus("U55-32, U55-64", ("ethos-u55-32", "ethos-u55-64"))
_U85 = Npus("U85", ("ethos-u85",))

_SLICES = ("STRIDED_SLICE", "SLICE", "SPLIT", "SPLIT_V", "UNPACK")
_PADDINGS = ("PAD", "PADV2", "MIRROR_PAD", "CONCATENATION", "PACK")
_TABLES = ("LOGISTIC", "TANH", "HARD_SWISH", "LEAKY_RELU", "PRELU", "EXP", "ELU", "GELU", "LOG", "RSQRT")
_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_WINDOWS = (*_CONVOLUTIONS, "AVERAGE_POOL_2D", "MAX_POOL_2D")
_WEIGHTED = (*_CONVOLUTIONS, "TRANSPOSE_CONV", "FULLY_CONNECTED")
_EXTREMES = ("REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL")
_COMPARISONS = ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
_TWO_OPERANDS = ("ADD", "SUB", "MUL", "MINIMUM", "MAXIMUM", "SQUARED_DIFFERENCE", "PRELU", "SOFTMAX")


def _multiplies(node: Node, _: Graph) -> bool:
    return node.label == "DEPTHWISE_CONV_2D" and node.output.shape[3] > node.input(0).shape[3]


def _is_padded(node: Node, _: Graph) -> bool:
    return any(node.attrs.get("padding", ()))


def _has_long_stride(node: Node, _: Graph) -> bool:
    return max(node.attrs.get("strides", [1])) > 3


def _resizes(name: str, coordinates: str) -> Step:
    return Step([name], lambda node, _: node.attrs.get("coordinates") == coordinates)


def _overflows(node: Node, _: Graph) -> bool:
    x, y = node.input(0).quant, node.output.quant
    if x is None or y is None or not node.input(0).type.is_integer:
        return False
    return (np.iinfo(node.input(0).dtype).max - x.zero_point) * x.scale > math.log((2**31 - 256) * y.scale)


def _drops_axes(node: Node, _: Graph) -> bool:
    return node.output.type.rank < node.input(0).type.rank


def _sums_several_axes(node: Node, _: Graph) -> bool:
    return len(node.attrs.get("axes", ())) > 1


def _resizes_by_a_fraction(node: Node, _: Graph) -> bool:
    sizes = zip(node.input(0).shape[1:3], node.output.shape[1:3], strict=True)
    return node.attrs.get("coordinates") == "asymmetric" and any(new % old for old, new in sizes)


def _shrinks_sixteenfold(node: Node, _: Graph) -> bool:
    ends = node.attrs.get("coordinates") == "align_corners"
    sizes = zip(node.input(0).shape[1:3], node.output.shape[1:3], strict=True)
    return any(old - ends >= 16 * (new - ends) > 0 for old, new in sizes)


def _gathers_batches_by_int64(node: Node, _: Graph) -> bool:
    indices = node.input(1)
    return indices.dtype == "int64" and math.prod(indices.shape[: node.attrs.get("batch_dims", 0)]) > 1


def _has_narrow_bias(node: Node, _: Graph) -> bool:
    return node.output.dtype == "int16" and any(value.dtype == "int32" for value in node.operands[2:])


def _has_computed_weights(node: Node, _: Graph) -> bool:
    return not node.input(1).is_constant


def _has_computed_channel_weights(node: Node, graph: Graph) -> bool:
    quant = node.input(1).quant
    return _has_computed_weights(node, graph) and quant is not None and len(quant.scales) > 1


def _makes_unsigned(node: Node, _: Graph) -> bool:
    x = node.input(0)
    return (x.dtype, x.type.zero_point, node.output.dtype) == ("int8", 0, "uint8")


def _scales(node: Node) -> list[float]:
    return [value.quant.scales[0] for value in node.operands if value.quant]


def _rounds_operands(node: Node, _: Graph) -> bool:
    """Operands are compared in units of 1/256. Above a scale of 1, it is TFLite that errs."""
    scales = _scales(node) or [1]
    return max(scales) < 1 and (len(set(scales)) > 1 or min(scales) < 2**-8)


def _passes_booleans_on(node: Node) -> bool:
    return all(value.dtype == "bool" for value in (*node.operands[:1], *node.outputs))


def _gives_booleans(node: Node, _: Graph) -> bool:
    return any(value.dtype == "bool" for value in node.outputs)


def _takes_booleans(node: Node, _: Graph) -> bool:
    return any(value.dtype == "bool" for value in node.operands)


def _is_output(node: Node, graph: Graph) -> bool:
    return node.output in graph.outputs


def _is_shared(node: Node, graph: Graph) -> bool:
    return any(len(graph.consumers.get(value, ())) > 1 for value in node.outputs)


_SLICE, _PADDING, _TABLE = Step(_SLICES), Step(_PADDINGS), Step(_TABLES)
_STEPPED = Step(["STRIDED_SLICE"], lambda node, _: max(node.attrs.get("strides", [1]), default=1) > 1)
_MULTIPLIER = Step(["DEPTHWISE_CONV_2D"], _multiplies)
_RESHAPE = Step(["RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE"], lambda node, _: is_reshape(node))
_TRANSPOSE = Step(["TRANSPOSE"])
_ACTIVATION = Step((*_TABLES, "RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"))

FAULTS = (
    Fault(
        "slice-then-matmul",
        _U55,
        "mismatch",
        "slice, then BATCH_MATMUL",
        "the stream sums over the unsliced tensor",
        (_SLICE, Step(["BATCH_MATMUL"])),
    ),
    Fault(
        "slice-then-extreme",
        _ALL,
        "mismatch",
        "slice, then REDUCE_MAX or REDUCE_MIN",
        "the stream pools over the unsliced tensor",
        (_SLICE, Step(_EXTREMES)),
    ),
    Fault(
        "slice-then-sum",
        _ALL,
        "mismatch",
        "slice, then SUM",
        "the stream sums over the unsliced tensor",
        (_SLICE, Step(["SUM"])),
    ),
    Fault(
        "slice-loses-padding",
        _ALL,
        "mismatch",
        "slice, then TRANSPOSE_CONV or a depthwise convolution with a depth multiplier",
        "the stream loses the padding at the top and left",
        (
            _SLICE,
            Step(["TRANSPOSE_CONV", "DEPTHWISE_CONV_2D"], lambda n, g: n.op != "conv2d" or _multiplies(n, g)),
        ),
    ),
    Fault(
        "slice-then-long-stride",
        _U85,
        "mismatch",
        "slice, then a padded window with a stride above 3",
        "the stream loses the padding at the top and left",
        (_SLICE, Step(_WINDOWS, lambda n, g: _has_long_stride(n, g) and _is_padded(n, g))),
    ),
    Fault(
        "steps-then-window",
        _ALL,
        "mismatch",
        "slice with a step above 1, then a padded window",
        "the stream starts at the wrong row, or pads the wrong amount",
        (_STEPPED, Step(_WINDOWS, _is_padded)),
    ),
    Fault(
        "steps-then-two-operands",
        _U55,
        "mismatch",
        "slice with a step above 1, then an operator with two operands, or SOFTMAX",
        "the stream broadcasts one element of the other operand",
        (_STEPPED, Step(_TWO_OPERANDS)),
    ),
    Fault(
        "matmul-then-padding",
        _U55,
        "mismatch",
        "BATCH_MATMUL, then padding",
        "the stream computes with the padded shape",
        (Step(["BATCH_MATMUL"]), _PADDING),
    ),
    Fault(
        "extreme-then-padding",
        _ALL,
        "mismatch",
        "REDUCE_MAX or REDUCE_MIN, then padding",
        "the stream computes with the padded shape, and can reach outside the arena, which is an error",
        (Step(_EXTREMES), _PADDING),
    ),
    Fault(
        "transposed-convolution-then-padding",
        _U85,
        "mismatch",
        "TRANSPOSE_CONV, then padding",
        "the stream writes as if there were no padding at the top and left",
        (Step(["TRANSPOSE_CONV"]), _PADDING),
    ),
    Fault(
        "bilinear-then-padding",
        _U55,
        "mismatch",
        "half-pixel RESIZE_BILINEAR, then padding",
        "the stream computes with the padded shape",
        (_resizes("RESIZE_BILINEAR", "half_pixel"), _PADDING),
    ),
    Fault(
        "multiplier-then-padding",
        _ALL,
        "mismatch",
        "depthwise convolution with a depth multiplier, then padding",
        "the stream writes as if there were no padding",
        (_MULTIPLIER, _PADDING),
    ),
    Fault(
        "transpose-table-padding",
        _U55,
        "mismatch",
        "TRANSPOSE, then an activation such as RELU or LEAKY_RELU, then padding",
        "the stream writes as if there were no padding",
        (_TRANSPOSE, _ACTIVATION, _PADDING),
    ),
    Fault(
        "mirror-then-reshape",
        _ALL,
        "mismatch",
        "MIRROR_PAD, then RESHAPE",
        "the stream mirrors memory that nothing has written",
        (Step(["MIRROR_PAD"]), _RESHAPE),
    ),
    Fault(
        "minimum-then-reshape",
        _U55,
        "mismatch",
        "REDUCE_MIN, then RESHAPE",
        "the stream broadcasts one element of the result",
        (Step(["REDUCE_MIN"]), _RESHAPE),
    ),
    Fault(
        "extreme-drops-axis",
        _ALL,
        "mismatch",
        "REDUCE_MAX, REDUCE_MIN, REDUCE_ANY or REDUCE_ALL without `keep_dims`",
        "the stream's result has the wrong shape if one of the last two axes is reduced",
        (Step(_EXTREMES, _drops_axes),),
    ),
    Fault(
        "sum-of-several-axes",
        _ALL,
        "mismatch",
        "SUM over several axes",
        "the stream sums the first only",
        (Step(["SUM"], _sums_several_axes),),
    ),
    Fault(
        "exp-overflows",
        _ALL,
        "mismatch",
        "EXP whose result is beyond 2³¹ steps",
        "the table gives the lowest value, not the highest",
        (Step(["EXP"], _overflows),),
    ),
    Fault(
        "int32-multiply",
        _ALL,
        "mismatch",
        "int32 MUL with scales",
        "the stream has a multiplier and a shift, but for 32 bits only the shift applies",
        (Step(["MUL"], lambda node, _: node.input(0).dtype == "int32" and bool(_scales(node))),),
    ),
    Fault(
        "quantize-to-uint8",
        _ALL,
        "mismatch",
        "an operator such as CONV_2D that gives int8 with a zero point of 0, then QUANTIZE to uint8",
        "the stream keeps the clamp of int8, so that no result is above 127",
        (Step(None), Step(["QUANTIZE"], _makes_unsigned)),
    ),
    Fault(
        "uint8-as-int8",
        _U55,
        "mismatch",
        "uint8 TRANSPOSE; uint8 depthwise convolution with a depth multiplier and an activation",
        "the stream clamps the bytes as int8, so that no result is above 127",
        (
            Step(
                ["TRANSPOSE", "DEPTHWISE_CONV_2D"],
                lambda n, g: n.output.dtype == "uint8" and (n.op == "transpose" or _multiplies(n, g)),
            ),
        ),
    ),
    Fault(
        "dense-computed-weights",
        _ALL,
        "mismatch",
        "FULLY_CONNECTED whose weights are not constant",
        "the stream has no bias, and misreads an input of more than two axes",
        (Step(["FULLY_CONNECTED"], _has_computed_weights),),
    ),
    Fault(
        "convolution-computed-weights",
        _U85,
        "mismatch",
        "a convolution whose weights are not constant and have a scale for each channel",
        "the stream gives every channel the first one's scale",
        (Step(_CONVOLUTIONS, _has_computed_channel_weights),),
    ),
    Fault(
        "int16-with-int32-bias",
        _U85,
        "mismatch",
        "int16 convolution or FULLY_CONNECTED with an int32 bias",
        "the stream has only the low 15 bits of each 31-bit multiplier",
        (Step(_WEIGHTED, _has_narrow_bias),),
    ),
    Fault(
        "quantized-divide",
        _U85,
        "mismatch",
        "DIV of 8 or 16 bits",
        "the stream divides the stored integers, without their scales",
        (Step(["DIV"], lambda node, _: node.output.dtype != "int32"),),
    ),
    Fault(
        "nearest-by-fraction",
        _U85,
        "mismatch",
        "RESIZE_NEAREST_NEIGHBOR by a fraction, without half-pixel centres or aligned corners",
        "the stream is the one for half-pixel centres",
        (Step(["RESIZE_NEAREST_NEIGHBOR"], _resizes_by_a_fraction),),
    ),
    Fault(
        "nearest-shrinks-sixteenfold",
        _U85,
        "mismatch",
        "RESIZE_NEAREST_NEIGHBOR to a sixteenth of the size or less",
        "the stream has only the low 4 bits of the step",
        (Step(["RESIZE_NEAREST_NEIGHBOR"], _shrinks_sixteenfold),),
    ),
    Fault(
        "batched-int64-gather",
        _U85,
        "mismatch",
        "GATHER with batch dimensions and int64 indices",
        "the stream gathers from the first batch only, and misreads the indices",
        (Step(["GATHER"], _gathers_batches_by_int64),),
    ),
    Fault(
        "chained-tables",
        _U85,
        "mismatch",
        "an int16 table such as LOGISTIC, then elementwise operators, then another such as EXP",
        "the stream loads the second table over the first before that is used",
        (Step(_TABLES, lambda node, _: node.output.dtype == "int16"), _TABLE),
        lambda node: node.label in (*_TWO_OPERANDS, "ABS") or is_dropped(node),
    ),
    Fault(
        "comparison-rounding",
        _U85,
        "mismatch",
        "a comparison of int16, or of operands with different scales",
        "the stream rounds the scaled operands in another way, which matters where they are nearly equal",
        (Step(_COMPARISONS, _rounds_operands),),
    ),
    Fault(
        "boolean-from-host",
        _U85,
        "mismatch",
        "a boolean from the host, then an operator such as SELECT",
        "the stream takes the host's 1 for a mask of all ones",
        (Step(None, _gives_booleans, on_host=True), Step(None, _takes_booleans)),
        _passes_booleans_on,
    ),
    Fault(
        "boolean-to-host",
        _U85,
        "mismatch",
        "a boolean for an operator on the host",
        "the stream gives 255 for true, which is not a valid boolean there",
        (Step(None, _gives_booleans), Step(None, _takes_booleans, on_host=True)),
    ),
    Fault(
        "boolean-output-reused",
        _U85,
        "mismatch",
        "a boolean that is a model output, then an operator such as SELECT",
        "the stream takes the output's 1 for a mask of all ones",
        (Step(None, lambda n, g: _gives_booleans(n, g) and _is_output(n, g)), Step(None, _takes_booleans)),
        _passes_booleans_on,
    ),
    Fault(
        "fractional-cell-clip",
        _ALL,
        "mismatch",
        "an LSTM whose cell_clip is not a whole number",
        "the clip is rounded down, and below 1 the cell is not clipped at all",
        (Step(["UNIDIRECTIONAL_SEQUENCE_LSTM"], lambda node, _: node.attrs.get("cell_clip", 0) % 1 > 0),),
    ),
    Fault(
        "table-past-buffer",
        _SMALL_U55,
        "error",
        "TRANSPOSE or a depth multiplier, then a table such as LOGISTIC",
        "the table is loaded past the end of the on-chip buffer",
        (
            Step(["TRANSPOSE", "DEPTHWISE_CONV_2D"], lambda n, g: n.op == "transpose" or _multiplies(n, g)),
            _TABLE,
        ),
        symptom="shram has",
    ),
    Fault(
        "output-folded-into-transpose",
        _ALL,
        "error",
        "a model output from RESHAPE or TRANSPOSE, then TRANSPOSE",
        "no operator of the compiled model writes that output",
        (Step(["RESHAPE", "TRANSPOSE"], _is_output), _TRANSPOSE),
    ),
    Fault(
        "output-folded-into-window",
        _ALL,
        "error",
        "a model output from PAD, then a window",
        "no operator of the compiled model writes that output",
        (Step(["PAD"], _is_output), Step([*_CONVOLUTIONS, "AVERAGE_POOL_2D"])),
    ),
    Fault(
        "nearest-then-padding",
        _U55,
        "error",
        "RESIZE_NEAREST_NEIGHBOR with aligned corners, then padding",
        'Vela stops with "could not run on NPU"',
        (_resizes("RESIZE_NEAREST_NEIGHBOR", "align_corners"), _PADDING),
    ),
    Fault(
        "slice-then-squared-difference",
        _ALL,
        "error",
        "slice, then SQUARED_DIFFERENCE and another reader",
        'Vela stops with "could not run on NPU"',
        (Step(_SLICES, _is_shared), Step(["SQUARED_DIFFERENCE"])),
    ),
    Fault(
        "convolution-transpose-padding",
        _U85,
        "error",
        "a convolution, then a TRANSPOSE that moves the channels, then an activation, then padding",
        "the weights are encoded for as many channels as the transposed tensor has",
        (Step(_WEIGHTED), _TRANSPOSE, _ACTIVATION, _PADDING),
        symptom="does not fit a",
    ),
    Fault(
        "long-stride-accumulators",
        _U85,
        "error",
        "a convolution with a stride above 3",
        "a sum that one operation began is continued by several, each for some of the channels",
        (Step(_CONVOLUTIONS, _has_long_stride),),
        symptom="from the accumulators",
    ),
    Fault(
        "convolution-then-reverse",
        _U85,
        "error",
        "a convolution, then REVERSE_V2",
        'Vela stops with "Failed to find block configuration"',
        (Step(_WEIGHTED), Step(["REVERSE_V2"])),
    ),
    Fault(
        "coarse-curve",
        _ALL,
        "reference",
        "int8 LOGISTIC or TANH with an input scale of 4 or more",
        "TFLite Micro saturates too early. The stream agrees with `--arithmetic litert`",
        (Step(["LOGISTIC", "TANH"], lambda node, _: max(_scales(node), default=0) >= 4),),
    ),
    Fault(
        "coarse-comparison",
        _U85,
        "reference",
        "a comparison of quantized values with a scale of 1 or more",
        "TFLite's kernels overflow. The stream agrees with real arithmetic",
        (Step(_COMPARISONS, lambda node, _: max(_scales(node), default=0) >= 1),),
    ),
)
