"""What Vela 5.2.0 gets wrong: the smallest model for each fault, and how to spot one in a larger model."""

import math
from functools import partial

from tests.support import vela_models as models
from tests.support.vela_models import SAME, VALID

SMALL_BUFFER = ("ethos-u55-32", "ethos-u55-64")
_TABLES = {"LOGISTIC", "TANH", "HARD_SWISH", "LEAKY_RELU", "PRELU", "EXP", "ELU", "GELU"}
_FOLDED_INTO = {
    "RESHAPE": {"TRANSPOSE"},
    "TRANSPOSE": {"TRANSPOSE"},
    "PAD": {"CONV_2D", "DEPTHWISE_CONV_2D", "AVERAGE_POOL_2D"},
}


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


def _swap(net, x):
    return models.transpose(net, x, [0, 2, 1, 3])


def _steep_exp(net, x):
    steep = net.op("QUANTIZE", [x], net.tensor(x.shape, 0.5, 100))
    return net.op("EXP", [steep], net.tensor(x.shape, 1e-12))


def _squared_difference(net, x):
    y = net.tensor(x.shape, 0.3)
    return net.op("SQUARED_DIFFERENCE", [x, models.unary(net, x, "LEAKY_RELU")], y, "SquaredDifference")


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

# Each operator of these is exact when it is compiled alone.
WRONG_TOGETHER = {
    "slice, matmul": partial(chain, _slice, models.matmul),
    "split, matmul": partial(chain, _second_half, models.matmul),
    "slice, transposed convolution": partial(chain, _slice, _transposed),
    "slice, depth multiplier": partial(chain, _slice, _multiplied),
    "slice, maximum": partial(chain, _slice, _largest),
    "steps, padded window": partial(chain, _stepped, partial(models.pool, kernel=(3, 3), padding=SAME)),
    "steps, two operands": partial(chain, _stepped, models.softmax),
    "matmul, pad": partial(chain, models.matmul, _pad),
    "matmul, concatenation": partial(chain, models.matmul, _join),
    "depth multiplier, pad": partial(chain, _multiplied, partial(_pad, widths=(0, 2))),
    "bilinear, pad": partial(chain, _bilinear, _pad),
    "minimum, reshape": partial(chain, _smallest, partial(models.reshape, shape=(1, 8, 4, 1))),
    "mirror, reshape": partial(
        chain, partial(_pad, name="MIRROR_PAD", options="MirrorPad"), partial(models.reshape, shape=(1, 264))
    ),
}
WRONG_ALONE = {
    "sum of two axes": partial(chain, partial(models.reduction, name="SUM", axes=[1, 2])),
    "steep exp": partial(chain, _steep_exp),
    "uint8 transpose": partial(chain, _swap, dtype="uint8"),
    "uint8 depth multiplier": partial(chain, _multiplied, dtype="uint8", activation=1),
}
# With what the error says.
UNUSABLE = {
    "depth multiplier, table": (partial(chain, _multiplied, _logistic), "shram has 0x4000"),
    "maximum, pad": (partial(chain, _largest, _pad), "out of range: arena"),
    "transpose, table": (partial(chain, _swap, _logistic), "shram has 0x4000"),
    "output between transposes": (partial(_with_inner_output, _swap, _rotate), "nothing gives it"),
    "output between reshape and transpose": (
        partial(_with_inner_output, _add_axes, _rotate, (48, 4)),
        "nothing gives it",
    ),
    "output between pad and window": (partial(_with_inner_output, _pad, _window), "nothing gives it"),
    "nearest, pad": (partial(chain, _nearest, _pad), "could not run on NPU"),
    "slice, squared difference": (partial(chain, _slice, _squared_difference), "could not run on NPU"),
}


def has_known_fault(graph, accelerator):
    """Whether an int8 model from `vela_models` has one of the patterns above."""
    return any(
        _overflows(node) or any(_clash(maker, node, graph, accelerator) for maker in _makers(graph, node))
        for node in graph.nodes
    )


def _overflows(node):
    if node.label != "EXP":
        return False
    x, y = node.input(0).quant, node.output.quant
    return (127 - x.zero_point) * x.scale > math.log((2**31 - 256) * y.scale)


def _makers(graph, node):
    """The operators before `node`, looking through those that Vela can drop or fold."""
    pending = list(node.operands)
    while pending:
        if maker := graph.producer.get(pending.pop()):
            yield maker
            if _vanishes(maker):
                pending.append(maker.input(0))


def _reshapes(node):
    """A transpose that moves only axes of size 1 is a reshape to Vela."""
    if node.label != "TRANSPOSE":
        return node.label == "RESHAPE"
    moved = [axis for axis in node.attrs["axes"] if node.input(0).shape[axis] > 1]
    return moved == sorted(moved)


def _vanishes(node):
    same_shape = node.input(0).shape == node.outputs[0].shape
    return _reshapes(node) or (same_shape and node.op in ("pad", "tile", "resize"))


def _multiplies(node):
    return node.label == "DEPTHWISE_CONV_2D" and node.output.shape[3] > node.input(0).shape[3]


def _ignores_slices(node):
    """Vela breaks these into smaller operations, as if they read and wrote whole tensors."""
    return _multiplies(node) or node.label in ("BATCH_MATMUL", "REDUCE_MAX")


def _clash(first, second, graph, accelerator):
    if first.label in ("STRIDED_SLICE", "SPLIT"):
        shared = second.label == "SQUARED_DIFFERENCE" and len(graph.consumers[first.outputs[-1]]) > 1
        return shared or _ignores_slices(second) or second.label == "TRANSPOSE_CONV"
    if first.output in graph.outputs and second.label in _FOLDED_INTO.get(first.label, ()):
        return True
    if second.label in _TABLES and accelerator in SMALL_BUFFER:
        return first.label == "TRANSPOSE" or _multiplies(first)
    if second.label in ("PAD", "MIRROR_PAD", "CONCATENATION"):
        resizing = (first.attrs.get("method"), first.attrs.get("coordinates"))
        return _ignores_slices(first) or resizing in (
            ("bilinear", "half_pixel"),
            ("nearest", "align_corners"),
        )
    return first.label in ("MIRROR_PAD", "REDUCE_MIN") and _reshapes(second)
