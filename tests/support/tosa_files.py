"""Small TOSA files, with a case for each operator of the integer profile."""

import numpy as np

from offloadlab.formats import tosa
from offloadlab.formats.tosa import schema
from offloadlab.ir import OPAQUE, Node, Source, TensorType, Value, collect

_DEFAULTS = {"nan_mode": 1, "local_bound": False, "acc_type": 5}
SINGLE_ROUND, DOUBLE_ROUND = 1, 3


def tensor(shape, dtype="int8", name=""):
    return Value(TensorType(tuple(shape), dtype), name)


def const(data, dtype="int8", kind=None):
    data = np.atleast_1d(np.asarray(data, dtype))
    return Value(TensorType(data.shape, dtype), data=data, encoding=kind)


def shape(*sizes):
    return const(sizes, "int64", "SHAPE")


def noise(sizes, dtype="int8", most=None, seed=0, kind=None):
    most = most or np.iinfo(dtype).max
    return const(np.random.default_rng(seed).integers(-most, most, sizes, endpoint=True), dtype, kind)


def op(name, *operands, sizes=None, dtype=None, module="", **fields):
    """The result has the shape and dtype of the first operand, unless they are given."""
    result = tensor(operands[0].shape if sizes is None else sizes, dtype or operands[0].dtype)
    source = Source("tosa", name, schema.Operator(name, _DEFAULTS | fields, operands))
    return Node(OPAQUE, operands, (result,), name=module, source=source).defining().output


def file(*outputs):
    return tosa.write(collect(outputs))


def rescale(x, shift, dtype="int8", zeros=(0, 0), multiplier=1_500_000_001, rounding=SINGLE_ROUND, **more):
    wide = x.dtype != "int64" and np.max(multiplier) > 2**15
    factors = const(multiplier, "int32" if wide else "int16")
    fields = {"scale32": wide, "rounding_mode": rounding, "per_channel": factors.type.size > 1}
    fields |= {"input_unsigned": False, "output_unsigned": False, **more}
    operands = (
        factors,
        const(np.broadcast_to(shift, factors.shape)),
        const(zeros[0], x.dtype),
        const(zeros[1], dtype),
    )
    return op("RESCALE", x, *operands, dtype=dtype, **fields)


def widened(x, shift=20):
    return rescale(x, shift, "int32", multiplier=2**30)


def convolution(name, x, weights, sizes, zero=3, module="", **fields):
    is_wide = x.dtype == "int16"
    dtype = "int64" if is_wide else "int32"
    rank = len(sizes) - 2
    fields = {"pad": (0, 0) * rank, "stride": (1,) * rank, "dilation": (1,) * rank, **fields}
    operands = (
        x,
        weights,
        noise(sizes[-1], dtype, 3000),
        const(0 if is_wide else zero, x.dtype),
        const(0, kind=weights.encoding),
    )
    return op(
        name, *operands, sizes=sizes, dtype=dtype, module=module, acc_type=6 if is_wide else 5, **fields
    )


def conv(x, channels=8, seed=0, module=""):
    """3×3, keeping the size of an int8 image."""
    weights = noise((channels, 3, 3, x.shape[3]), seed=seed)
    sums = convolution("CONV2D", x, weights, (*x.shape[:3], channels), module=module, pad=(1, 1, 1, 1))
    return rescale(sums, 41, zeros=(0, -5), module=module)


def table(x, seed=0):
    if x.dtype == "int8":
        return op("TABLE", x, noise(256, seed=seed))
    return op("TABLE", x, noise(513, "int16", 16000, seed), dtype="int32")


def clamp(x, low, high):
    return op("CLAMP", x, min_val=np.array(low, x.dtype).tobytes(), max_val=np.array(high, x.dtype).tobytes())


def transpose(x, *axes):
    return op("TRANSPOSE", x, sizes=[x.shape[axis] for axis in axes], perms=axes)


def pad(x, *ends, fill=7):
    sizes = np.add(x.shape, np.reshape(ends, (-1, 2)).sum(1)).tolist()
    return op("PAD", x, shape(*ends), const(fill, x.dtype), sizes=sizes)


def _image(dtype="int8"):
    return tensor((1, 6, 5, 4), dtype)


def _wide():
    return widened(_image())


def _mask():
    return op("GREATER", _wide(), _wide(), dtype="bool")


def _resize(x, mode, scale, offset, border, dtype=None):
    axes = zip(x.shape[1:3], scale[::2], scale[1::2], offset, border, strict=True)
    sizes = (1, *(((size - 1) * n - start + end) // d + 1 for size, n, d, start, end in axes), x.shape[3])
    return op("RESIZE", x, shape(*scale), shape(*offset), shape(*border), sizes=sizes, dtype=dtype, mode=mode)


def _pool(name, x, *zeros, pad=(1, 1, 1, 0)):
    sizes = (1, 4 + pad[0] + pad[1], (2 + pad[2] + pad[3]) // 1 + 1, 4)
    return op(
        name, x, *(const(z, x.dtype) for z in zeros), sizes=sizes, kernel=(3, 3), stride=(1, 1), pad=pad
    )


def _amounts(dtype, most):
    return const(np.arange(120).reshape(1, 6, 5, 4) % most, dtype)


def _reduction(name, x, axis):
    return op(name, x, sizes=[1 if i == axis else n for i, n in enumerate(x.shape)], axis=axis)


CASES = {
    "conv2d": lambda: conv(_image()),
    "conv2d strided and dilated": lambda: rescale(
        convolution(
            "CONV2D",
            _image(),
            noise((3, 2, 2, 4)),
            (1, 3, 5, 3),
            pad=(0, 1, 0, 1),
            stride=(2, 1),
            dilation=(2, 1),
        ),
        (39, 40, 41),
        multiplier=(2**30, 2**30 + 99, 2**31 - 1),
        rounding=DOUBLE_ROUND,
    ),
    "conv2d int16": lambda: rescale(
        convolution("CONV2D", _image("int16"), noise((5, 3, 3, 4)), (1, 4, 3, 5)),
        24,
        "int16",
        multiplier=20001,
    ),
    "conv2d int4": lambda: rescale(
        convolution("CONV2D", _image(), noise((3, 3, 3, 4), most=7, kind="INT4"), (1, 4, 3, 3)), 36
    ),
    "conv2d unscaled": lambda: convolution("CONV2D", _image(), noise((3, 1, 1, 4)), (1, 6, 5, 3)),
    "conv3d": lambda: rescale(
        convolution(
            "CONV3D", tensor((1, 3, 4, 4, 2)), noise((3, 2, 3, 3, 2)), (1, 3, 2, 3, 3), pad=(1, 0, 0, 0, 0, 1)
        ),
        40,
    ),
    "depthwise": lambda: rescale(
        convolution("DEPTHWISE_CONV2D", _image(), noise((3, 3, 4, 2)), (1, 4, 3, 8)), 39
    ),
    "transposed": lambda: rescale(
        convolution(
            "TRANSPOSE_CONV2D",
            _image(),
            noise((3, 3, 3, 4)),
            (1, 12, 12, 3),
            out_pad=(-1, 0, 0, 1),
            stride=(2, 2),
        ),
        40,
    ),
    "matmul": lambda: rescale(
        op(
            "MATMUL",
            tensor((2, 3, 8)),
            tensor((2, 8, 5)),
            const(3),
            const(-9),
            sizes=(2, 3, 5),
            dtype="int32",
        ),
        39,
    ),
    "average": lambda: _pool("AVG_POOL2D", _image(), 4, -3, pad=(0, 0, 0, 0)),
    "average padded": lambda: _pool("AVG_POOL2D", _image(), 4, 4),
    "average int16": lambda: _pool("AVG_POOL2D", _image("int16"), 0, 0),
    "max pool": lambda: _pool("MAX_POOL2D", _image()),
    "argmax": lambda: op("ARGMAX", _image(), sizes=(1, 6, 5), dtype="int32", axis=3),
    "clamp": lambda: clamp(_image("int16"), -9000, 20000),
    "table": lambda: table(_image()),
    "table int16": lambda: table(_image("int16")),
    "rescale": lambda: rescale(_image(), 31, zeros=(5, -7)),
    "rescale twice": lambda: rescale(_image("int16"), 39, rounding=DOUBLE_ROUND),
    "rescale from unsigned": lambda: rescale(_image(), 31, zeros=(-100, 3), input_unsigned=True),
    "rescale to unsigned": lambda: rescale(_image(), 30, zeros=(0, -128), output_unsigned=True),
    **{
        name.lower(): lambda name=name: op(name, _wide(), widened(tensor((1, 1, 5, 4))))
        for name in ("ADD", "SUB", "MAXIMUM", "MINIMUM")
    },
    **{name.lower(): lambda name=name: op(name, _wide()) for name in ("ABS", "CLZ")},
    "mul": lambda: op("MUL", _image(), _image(), const(0), dtype="int32"),
    "mul shifted": lambda: op("MUL", _wide(), _wide(), const(13)),
    "mul wrapping": lambda: op("MUL", _wide(), _wide(), const(0)),
    "intdiv": lambda: op("INTDIV", _wide(), const(np.reshape([7, -3, 1000, -77], (1, 1, 1, 4)), "int32")),
    "negate": lambda: op("NEGATE", _image(), const(9), const(-4)),
    **{
        name.lower(): lambda name=name: op(name, _image(), _image())
        for name in ("BITWISE_AND", "BITWISE_OR", "BITWISE_XOR")
    },
    "bitwise_not": lambda: op("BITWISE_NOT", _image("int16")),
    "right shift": lambda: op("ARITHMETIC_RIGHT_SHIFT", _image(), _amounts("int8", 8), round=False),
    "right shift rounded": lambda: op("ARITHMETIC_RIGHT_SHIFT", _wide(), _amounts("int32", 19), round=True),
    "logical left shift": lambda: op("LOGICAL_LEFT_SHIFT", _wide(), _amounts("int32", 32)),
    "logical right shift": lambda: op("LOGICAL_RIGHT_SHIFT", _image("int16"), _amounts("int16", 16)),
    **{
        name.lower(): lambda name=name: op(name, _mask(), _mask())
        for name in ("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_XOR")
    },
    "logical_not": lambda: op("LOGICAL_NOT", _mask()),
    "equal": lambda: op(
        "EQUAL", widened(clamp(_image(), 0, 1)), widened(clamp(_image(), 0, 1)), dtype="bool"
    ),
    "greater_equal": lambda: op("GREATER_EQUAL", _wide(), _wide(), dtype="bool"),
    "select": lambda: op("SELECT", _mask(), _image(), _image(), dtype="int8"),
    **{name.lower(): lambda name=name: _reduction(name, _mask(), 3) for name in ("REDUCE_ALL", "REDUCE_ANY")},
    **{
        name.lower(): lambda name=name: _reduction(name, _image(), 1) for name in ("REDUCE_MAX", "REDUCE_MIN")
    },
    "reduce_sum": lambda: _reduction("REDUCE_SUM", _wide(), 2),
    "concat": lambda: op("CONCAT", _image(), _image(), sizes=(1, 6, 10, 4), axis=2),
    "pad": lambda: pad(_image(), 0, 0, 1, 2, 0, 1, 3, 0),
    "reshape": lambda: op("RESHAPE", table(_image()), shape(30, 4), sizes=(30, 4)),
    "identity": lambda: op("IDENTITY", table(_image())),
    "reverse": lambda: op("REVERSE", _image(), axis=2),
    "slice": lambda: op("SLICE", _image(), shape(0, 1, 2, 0), shape(1, 4, 3, 3), sizes=(1, 4, 3, 3)),
    "tile": lambda: op("TILE", _image(), shape(1, 2, 1, 3), sizes=(1, 12, 5, 12)),
    "transpose": lambda: transpose(_image(), 0, 3, 1, 2),
    "gather": lambda: op("GATHER", tensor((2, 9, 4)), tensor((2, 5), "int32"), sizes=(2, 5, 4)),
    "scatter": lambda: op(
        "SCATTER", tensor((2, 9, 4)), const([[8, 0, 3], [1, 2, 7]], "int32"), tensor((2, 3, 4))
    ),
    "nearest": lambda: _resize(_image(), 1, (4, 2, 4, 2), (-1, -1), (1, 1)),
    "nearest by a fraction": lambda: _resize(_image(), 1, (7, 5, 3, 2), (0, 0), (0, 0)),
    "bilinear": lambda: rescale(
        _resize(_image(), 2, (4, 2, 4, 2), (-1, -1), (1, 1), "int32"), 34, multiplier=2**30
    ),
    "cast up": lambda: op("CAST", _image(), dtype="int32"),
    "cast down": lambda: op("CAST", _image("int16"), dtype="int8"),
    "cast from bool": lambda: op("CAST", _mask(), dtype="int8"),
    "cast to bool": lambda: op("CAST", clamp(_image(), 0, 90), dtype="bool"),
}
