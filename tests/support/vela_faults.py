"""What Vela 5.2.0 gets wrong: the smallest model for each fault that the library knows."""

from functools import partial

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from offloadlab.tools.conformance import models
from offloadlab.tools.conformance.models import SAME, VALID
from offloadlab.tools.conformance.models import rare_layers as u85
from tests.support import streaming


def chain(*layers, shape=(1, 6, 8, 4), dtype="int8", activation=0):
    """The bytes of a model with these layers in a row."""
    net = models.Net(0, dtype)
    net.activation = lambda: activation
    x = net.input(shape)
    for layer in layers:
        x = layer(net, x)
    return net.finish(x)


def _with_inner_output(first, second, shape=(1, 6, 8, 4)):
    net = models.Net()
    inner = first(net, models.unary(net, net.input(shape), "ABS"))
    return net.finish(inner, second(net, inner))


def _slice(net, x, steps=(1, 1, 1, 1)):
    begin = (0, 2, 2, 1)
    y = net.like(x, [len(range(*bounds)) for bounds in zip(begin, x.shape, steps, strict=True)])
    return net.op("STRIDED_SLICE", [x, *map(net.integers, (begin, x.shape, steps))], y, "StridedSlice")


def _second_half(net, x):
    halves = [net.like(x, (*x.shape[:3], x.shape[3] // 2)) for _ in range(2)]
    return net.op("SPLIT", [net.integers(3), x], halves, "Split", numSplits=2)[1]


def _pad(net, x, name="PAD", options="Pad", widths=(1, 2)):
    y = net.like(x, (*x.shape[:2], x.shape[2] + sum(widths), x.shape[3]))
    return net.op(name, [x, net.integers([(0, 0), (0, 0), widths, (0, 0)])], y, options)


def _join(net, x):
    return models.concatenate(net, x, [net.input(x.shape, scale=x.scale, zero_point=x.zero_point), x], 2)


def _relu(net, x):
    """It keeps the scale, so that Vela fuses it with the operator before."""
    return net.op("RELU", [x], net.like(x))


def _swap(net, x):
    return models.transpose(net, x, [0, 2, 1, 3])


def _steep_exp(net, x):
    steep = net.op("QUANTIZE", [x], net.tensor(x.shape, 0.5, 100))
    return net.op("EXP", [steep], net.tensor(x.shape, 1e-12))


def _squared_difference(net, x):
    y = net.tensor(x.shape, 0.3)
    return net.op("SQUARED_DIFFERENCE", [x, models.unary(net, x, "LEAKY_RELU")], y, "SquaredDifference")


def _last_batch_matmul(net, x):
    last = models.unstack(net, x, 0)[-1]
    return net.op("BATCH_MATMUL", [last, net.constant((4, 3))], net.tensor((6, 8, 3), 0.4), "BatchMatMul")


def _dropping_axis(net, x):
    return net.op("REDUCE_MAX", [x, net.integers([3])], net.like(x, x.shape[:3]), "Reducer")


def _unsigned(net, x):
    net.graph.tensors[x.index].quantization.zeroPoint = [0]
    return net.op("QUANTIZE", [x], net.tensor(x.shape, x.scale, 128, "uint8"))


def _square_of_whole_numbers(net, x):
    wide = net.op("CAST", [x], net.tensor(x.shape, 1.0, 0, "int32"))
    return net.op("MUL", [wide, wide], net.like(wide), "Mul")


def _given_weights(layer):
    def build(net, x):
        net.weights = "input"
        return layer(net, x)

    return build


def _narrow_bias(layer):
    def build(net, x):
        y = layer(net, x)
        bias = net.graph.tensors[net.graph.operators[0].inputs[2]]
        buffer = net.sketch.model.buffers[bias.buffer]
        bias.type, buffer.data = schema.TensorType.INT32, buffer.data.view("<i8").astype("<i4").view(np.uint8)
        return y

    return build


def _quotient(net, x):
    divisor = net.tensor(x.shape[3:], x.scale, 0, data=[30, 50, 70, 90])
    return net.op("DIV", [x, divisor], net.tensor(x.shape), "Div")


def _greater(net, x, scale=None):
    return net.op("GREATER", [x, net.input(x.shape, scale=scale or x.scale)], u85.booleans(net, x.shape))


def _coarse(net, x, scale=9):
    return net.op("QUANTIZE", [x], net.tensor(x.shape, scale, 0))


def _select_by_the_host(net, x):
    real = net.op("DEQUANTIZE", [x], net.tensor(x.shape, dtype="float32"))
    zero = net.tensor((1,), dtype="float32", data=[0])
    return u85.select(net, x, net.op("GREATER", [real, zero], u85.booleans(net, x.shape)))


def _boolean_as_float(net, x):
    return net.op("CAST", [_greater(net, x)], net.tensor(x.shape, dtype="float32"))


def _boolean_output_reused():
    net = models.Net()
    x = net.input((1, 6, 8, 4))
    condition = _greater(net, x)
    return net.finish(u85.select(net, x, condition), condition)


def _reverse(net, x):
    return net.op("REVERSE_V2", [x, net.integers([3])], net.like(x), "ReverseV2")


def _gather_by_int64(net, x):
    indices = net.integers([[4, 1, 2], [0, 5, 3]], "int64")
    return net.op("GATHER", [x, indices], net.like(x, (2, 3, *x.shape[2:])), "Gather", axis=1, batchDims=1)


def _add(net, x):
    return net.op("ADD", [x, net.input(x.shape)], net.tensor(x.shape), "Add")


_stepped = partial(_slice, steps=(1, 2, 2, 1))
_multiplied = partial(
    models.depthwise, kernel=(3, 3), strides=(1, 1), padding=SAME, dilation=(1, 1), multiplier=2
)
_transposed = partial(models.transpose_conv, kernel=(3, 3), stride=2, padding=VALID)
_largest = partial(models.reduction, name="REDUCE_MAX", axes=[1])
_smallest = partial(models.reduction, name="REDUCE_MIN", axes=[1])
_add_axes = partial(models.reshape, shape=(1, 1, 48, 4))
_logistic = partial(models.unary, name="LOGISTIC")
_rotate = partial(models.transpose, axes=[0, 3, 1, 2])
_window = partial(models.conv, kernel=(5, 5), strides=(1, 1), padding=VALID, dilation=(1, 1))
_bilinear = partial(models.resize, factor=2, name="ResizeBilinear", mode="halfPixelCenters")
_nearest = partial(models.resize, factor=2, name="ResizeNearestNeighbor", mode="alignCorners")

_same = partial(models.conv, kernel=(3, 3), strides=(1, 1), padding=SAME, dilation=(1, 1), channels=8)
_by_nearest = partial(models.resize, name="ResizeNearestNeighbor")
_of_depth = partial(models.reduction, axes=[3])

EXAMPLES = {
    "slice-then-matmul": {
        "slice, matmul": partial(chain, _slice, models.matmul),
        "split, matmul": partial(chain, _second_half, models.matmul),
        "unpack, matmul": partial(chain, _last_batch_matmul, shape=(2, 6, 8, 4)),
    },
    "slice-then-extreme": {
        "slice, maximum": partial(chain, _slice, partial(_of_depth, name="REDUCE_MAX")),
    },
    "slice-then-sum": {"slice, sum": partial(chain, _slice, partial(_of_depth, name="SUM"), dtype="int16")},
    "slice-loses-padding": {
        "slice, transposed convolution": partial(chain, _slice, _transposed),
        "slice, depth multiplier": partial(chain, _slice, _multiplied),
    },
    "slice-then-long-stride": {
        "slice, long stride": partial(chain, _slice, partial(_same, strides=(1, 5))),
    },
    "steps-then-window": {
        "steps, padded window": partial(chain, _stepped, partial(models.pool, kernel=(3, 3), padding=SAME)),
    },
    "steps-then-two-operands": {"steps, two operands": partial(chain, _stepped, models.softmax)},
    "matmul-then-padding": {
        "matmul, pad": partial(chain, models.matmul, _pad),
        "matmul, concatenation": partial(chain, models.matmul, _join),
    },
    "extreme-then-padding": {"maximum, pad": partial(chain, partial(_of_depth, name="REDUCE_MAX"), _pad)},
    "transposed-convolution-then-padding": {"transposed convolution, pad": partial(chain, _transposed, _pad)},
    "bilinear-then-padding": {"bilinear, pad": partial(chain, _bilinear, _pad)},
    "multiplier-then-padding": {
        "depth multiplier, pad": partial(chain, _multiplied, partial(_pad, widths=(0, 2))),
    },
    "transpose-table-padding": {
        "transpose, table, pad": partial(chain, _rotate, _logistic, _pad),
        "transpose, relu, pad": partial(chain, _rotate, _relu, _pad),
    },
    "mirror-then-reshape": {
        "mirror, reshape": partial(
            chain,
            partial(_pad, name="MIRROR_PAD", options="MirrorPad"),
            partial(models.reshape, shape=(1, 264)),
        ),
    },
    "minimum-then-reshape": {
        "minimum, reshape": partial(chain, _smallest, partial(models.reshape, shape=(1, 8, 4, 1))),
    },
    "extreme-drops-axis": {"maximum without keep_dims": partial(chain, _dropping_axis)},
    "sum-of-several-axes": {
        "sum of two axes": partial(chain, partial(models.reduction, name="SUM", axes=[1, 2])),
    },
    "exp-overflows": {"steep exp": partial(chain, _steep_exp)},
    "int32-multiply": {"int32 square": partial(chain, _square_of_whole_numbers)},
    "quantize-to-uint8": {"convolution, uint8": partial(chain, _same, _unsigned)},
    "uint8-as-int8": {
        "uint8 transpose": partial(chain, _swap, dtype="uint8"),
        "uint8 depth multiplier": partial(chain, _multiplied, dtype="uint8", activation=1),
    },
    "dense-computed-weights": {"dense, given weights": partial(chain, _given_weights(models.dense))},
    "convolution-computed-weights": {"convolution, given weights": partial(chain, _given_weights(_same))},
    "int16-with-int32-bias": {
        "convolution, int32 bias": partial(chain, _narrow_bias(_same), dtype="int16"),
        "dense, int32 bias": partial(chain, _narrow_bias(models.dense), dtype="int16"),
    },
    "quantized-divide": {"int8 quotient": partial(chain, _quotient)},
    "nearest-by-fraction": {"nearest to 9×11": partial(chain, partial(_by_nearest, mode="", sizes=(9, 11)))},
    "nearest-shrinks-sixteenfold": {
        "nearest to a twentieth": partial(
            chain, partial(_by_nearest, mode="halfPixelCenters", sizes=(2, 2)), shape=(1, 40, 40, 4)
        ),
    },
    "batched-int64-gather": {"two batches, gather": partial(chain, _gather_by_int64, shape=(2, 6, 8, 4))},
    "chained-tables": {
        "logistic, add, exp": partial(
            chain, _logistic, _add, partial(models.unary, name="EXP"), dtype="int16"
        ),
    },
    "comparison-rounding": {"int16 greater": partial(chain, _greater, shape=(1, 64, 64, 8), dtype="int16")},
    "boolean-from-host": {"host, select": partial(chain, _select_by_the_host)},
    "boolean-to-host": {"greater, host": partial(chain, _boolean_as_float)},
    "boolean-output-reused": {"output, select": _boolean_output_reused},
    "fractional-cell-clip": {"lstm": partial(streaming.lstm, steps=8, clip=0.7)},
    "table-past-buffer": {
        "depth multiplier, table": partial(chain, _multiplied, _logistic),
        "transpose, table": partial(chain, _swap, _logistic),
    },
    "output-folded-into-transpose": {
        "output between transposes": partial(_with_inner_output, _swap, _rotate),
        "output between reshape and transpose": partial(_with_inner_output, _add_axes, _rotate, (48, 4)),
    },
    "output-folded-into-window": {
        "output between pad and window": partial(_with_inner_output, _pad, _window)
    },
    "nearest-then-padding": {"nearest, pad": partial(chain, _nearest, _pad)},
    "slice-then-squared-difference": {
        "slice, squared difference": partial(chain, _slice, _squared_difference)
    },
    "convolution-transpose-padding": {
        "convolution, transpose, table, pad": partial(
            chain, _same, _rotate, _logistic, _pad, shape=(1, 24, 32, 4)
        ),
        "convolution, transpose, relu, pad": partial(
            chain, _same, _rotate, _relu, _pad, shape=(1, 24, 32, 4)
        ),
    },
    "long-stride-accumulators": {
        "deep, long stride": partial(
            chain,
            partial(
                models.depthwise, kernel=(5, 8), strides=(4, 4), padding=SAME, dilation=(2, 1), multiplier=1
            ),
            shape=(1, 2, 10, 34),
        ),
    },
    "convolution-then-reverse": {
        "convolution, reverse": partial(chain, partial(_same, channels=40), _reverse)
    },
    "coarse-curve": {"coarse logistic": partial(chain, _coarse, _logistic)},
    "coarse-comparison": {"coarse greater": partial(chain, partial(_coarse, scale=1.1), _greater)},
}
"""By the fault's name, and then by a few words: functions that give a model's bytes."""
