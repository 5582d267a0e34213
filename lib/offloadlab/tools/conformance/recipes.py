"""A graph for a pattern of a rule target, built from the settings of some knobs."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from offloadlab import ops
from offloadlab.base.errors import ModelError
from offloadlab.ir import Graph, Value, collect
from offloadlab.ops import windows
from offloadlab.tools.conformance.knobs import Knob, Knobs, Settings
from offloadlab.units import Op
from offloadlab.units.fusion import is_accumulator

_MOST_VALUES = 2**22
_MOST_PRODUCTS = 2**27
_EIGHT_BITS = ("int8", "uint8")
_WEIGHTS_SCALE = 0.0078
"""About 1/128, but no power of two, which would spare the rescaling its rounding."""


def build(tree: Op, settings: Settings, seed: int | None = None) -> tuple[Graph, Mapping[str, Knob]]:
    """Raises ModelError if the settings make no model, or one too large to be a test."""
    knobs = Knobs(settings, None if seed is None else np.random.default_rng(seed))
    links: list[Op] = []
    while tree:
        links, tree = [tree, *links], tree.below  # type: ignore[assignment]
    names = [
        knobs.choice(f"step {place}", *link.names, *[None] * link.optional, is_mode=True)
        for place, link in enumerate(links, 1)
    ]
    present = [name for name in names if name]
    if not present:
        raise ModelError("Every step is left out.")
    x = _input(knobs, present)
    for place, name in enumerate(present):
        x = _step(knobs, x, name, present[place + 1 :])
        _check_size(math.prod(x.shape), _MOST_VALUES)
    return collect(x.made_by.outputs if x.made_by else [x]), knobs.met


def _check_size(size: int, most: int) -> None:
    if size > most:
        raise ModelError("It is too large for a test.")


def _input(k: Knobs, steps: Sequence[str]) -> Value:
    dtype = k.choice("dtype", "int8", "uint8", "float32", "int16", "float16", "int32", is_mode=True)
    has_windows = any(name.endswith(("2d", "2d_transpose", "resize", "_space", "_depth")) for name in steps)
    rank = 4 if has_windows else k.choice("rank", *((2, 3, 4) if "dense" in steps else (4, 3, 2, 1, 5, 6)))
    sizes = (k.number("height", 6), k.number("width", 6)) if rank > 2 else ()
    layout = k.choice("layout", "NHWC", "NCHW") if has_windows else "NHWC"
    shape = windows.laid_out(
        k.number("batch", 1), (*[2] * (rank - 4), *sizes), k.number("channels", 4), layout
    )
    shape = shape[-rank:]
    _check_size(math.prod(shape), _MOST_VALUES)
    if "float" in dtype or dtype == "int32":
        return ops.input("x", shape, dtype)
    scale = k.number("scale", 0.03 / 256 ** (dtype == "int16"), 1e-9, 1e4)
    zero_point = _zero_point(k, "zero point", dtype)
    if k.choice("data scale per channel", False, True):
        return ops.input("x", shape, dtype, scale=[scale] * shape[-1], zero_point=zero_point, axis=rank - 1)
    return ops.input("x", shape, dtype, scale=scale, zero_point=zero_point)


def _zero_point(k: Knobs, name: str, dtype: str) -> int:
    limits = np.iinfo(dtype)
    return int(k.number(name, {"int8": -3, "uint8": 125}.get(dtype, 0), int(limits.min), int(limits.max)))


def _stored(k: Knobs, shape: Sequence[int], low: int, high: int) -> Any:
    _check_size(math.prod(shape), _MOST_VALUES)
    return k.numbers.integers(low, high + 1, shape) if k.numbers else np.broadcast_to(high, shape)


def _operand(k: Knobs, name: str, data: Any, dtype: str, constant_first: bool = True, **quant: Any) -> Value:
    if k.choice(f"constant {name}", constant_first, not constant_first):
        return ops.constant(data.astype(dtype), **quant)
    return ops.input(name, data.shape, dtype, **quant)


def _weights(k: Knobs, x: Value, shape: Sequence[int], axis: int) -> tuple[Value, float]:
    """With how many times the scale of the data the result's must be, for the sums to fill its range."""
    terms, reach = math.prod(shape) // shape[axis], 2 ** (8 * np.dtype(x.dtype).itemsize)
    # The reference has 32 bits for the sums of bytes, as the standard says.
    is_full = k.choice("weights", "random", "one-signed") == "one-signed" and (reach > 256 or terms < 2**16)
    data = _stored(k, shape, 120 if is_full else -127, 127)
    if is_full:
        data = data * np.resize([1, -1], shape[axis]).reshape(
            [-1 if a == axis else 1 for a in range(len(shape))]
        )
    growth = 1.3 * terms if is_full else 1.1 * math.sqrt(terms)
    if x.quant is None:
        return _operand(k, "weights", data / (127 * growth) if x.type.is_float else data, x.dtype), 1
    dtype = k.choice(
        "weights dtype", *((x.dtype, "int8") if x.dtype == "uint8" else ("int8", "uint8")), "int16"
    )
    scales = _WEIGHTS_SCALE * (
        np.linspace(0.9, 1, shape[axis]) if k.choice("scale per channel", False, True) else 1
    )
    zero = 128 * (dtype == "uint8")
    given = k.number("weights zero point", zero, zero - 128, zero + 127)
    quant = {"scale": scales, "zero_point": given, "axis": axis if np.size(scales) > 1 else None}
    if dtype == "int16":
        # As an input they would get the whole range, and overflow the 32 bits of a sound backend.
        return ops.constant(data.astype(dtype), **quant), growth
    return _operand(k, "weights", data.astype(np.int16) + zero, dtype, **quant), growth


def _result(k: Knobs, scale: float, dtype: str) -> dict[str, Any]:
    scale *= k.number("result scale factor", 1.0, 1e-9, 1e9)
    return {"scale": scale, "zero_point": _zero_point(k, "result zero point", dtype)}


def _result_dtype(k: Knobs, usual: str) -> str:
    return str(k.choice("result dtype", usual, *(d for d in (*_EIGHT_BITS, "int16") if d != usual)))


def _product(k: Knobs, x: Value, name: str, later: Sequence[str]) -> Value:
    if name == "dense":
        filters = k.number("units", 4)
        weights, growth = _weights(k, x, (filters, x.shape[-1]), 0)
        attrs: dict[str, Any] = {}
    else:
        channels, attrs = x.shape[k.choice("layout", "NHWC", "NCHW").index("C")], _window(k)
        groups = {"one": 1, "depthwise": channels, "two": 2}[
            k.choice("groups", "one", "depthwise", "two", is_mode=True)
        ]
        filters = (
            channels * k.number("multiplier", 1, 1, 64) if groups == channels > 1 else k.number("filters", 4)
        )
        letters = k.choice("kernel layout", *(("OHWI", "HWIO") if attrs["layout"] == "NHWC" else ("OIHW",)))
        kernel = k.pair("kernel", 3)
        sizes = {"O": filters, "I": channels // groups, "H": kernel[0], "W": kernel[1]}
        weights, growth = _weights(k, x, [sizes[letter] for letter in letters], letters.index("O"))
        attrs |= {"groups": groups, "kernel_layout": letters}
    _check_size(
        weights.type.size * x.type.size // x.shape[1 if attrs.get("layout") == "NCHW" else -1], _MOST_PRODUCTS
    )
    k.growth = growth
    if not {"bias_add", "add"}.intersection(later) and k.choice("bias", True, False):
        attrs["bias"] = _bias(k, x, filters)
    if "requantize" not in later:
        attrs["activation"] = k.choice("activation", "none", "relu", "relu6")
        if x.quant:
            dtype = _result_dtype(k, x.dtype)
            attrs |= {"dtype": dtype, **_result(k, x.quant.scale * growth, dtype)}
    return getattr(ops, name)(x, weights, **attrs)


def _window(k: Knobs) -> dict[str, Any]:
    padding = k.choice("padding", "valid", "same", "given", is_mode=True)
    return {
        "strides": (*k.pair("stride", 1), *[1] * k.choice("a third stride", 0, 1)),
        "dilation": (*k.pair("dilation", 1), *[1] * k.choice("a third dilation", 0, 1)),
        "padding": k.number("pad", 1, 0, 300) if padding == "given" else padding,
        "layout": k.choice("layout", "NHWC", "NCHW"),
    }


def _bias(k: Knobs, x: Value, size: int) -> Any:
    data = _stored(k, (size,), -999, 999)
    if x.type.is_float:
        return _operand(k, "bias", data / 999, x.dtype)
    if k.choice("constant bias", True, False):
        return data
    scale = x.quant.scales[0] * (1 if is_accumulator(x) else _WEIGHTS_SCALE) if x.quant else None
    return ops.input("bias", (size,), "int64" if x.dtype == "int16" else "int32", scale=scale)


def _bias_add(k: Knobs, x: Value) -> Value:
    axis = 1 if k.settings.get("layout") == "NCHW" else -1
    return ops.bias_add(x, _bias(k, x, x.shape[axis]), axis)


def _requantize(k: Knobs, x: Value) -> Value:
    dtype = k.settings.get("dtype", "int8")
    growth = k.growth / _WEIGHTS_SCALE if is_accumulator(x) else 1.3
    dtype = _result_dtype(k, dtype if dtype in (*_EIGHT_BITS, "int16") else "int8")
    return ops.requantize(x, dtype=dtype, **_result(k, growth * (x.quant.scales[0] if x.quant else 1), dtype))


def _second(k: Knobs, x: Value, shape: Sequence[int]) -> Value:
    if x.quant is None or is_accumulator(x):
        data = _stored(k, shape, 1, 127) / (64 if x.type.is_float else 1)
        return _operand(k, "operand", data, x.dtype, constant_first=False)
    dtype = k.choice("operand dtype", x.dtype, *(other for other in _EIGHT_BITS if other != x.dtype))
    limits, scale = np.iinfo(dtype), x.quant.scales[0] * k.number("operand scale factor", 1.0, 1e-6, 1e6)
    data = _stored(k, shape, limits.min, limits.max)
    zero = _zero_point(k, "operand zero point", dtype)
    return _operand(k, "operand", data, dtype, constant_first=False, scale=scale, zero_point=zero)


def _binary(k: Knobs, x: Value, name: str) -> Value:
    channels = (x.shape[1], 1, 1) if k.settings.get("layout") == "NCHW" else x.shape[-1:]
    kind = k.choice("operand shape", "same", "channels", "one")
    other = _second(k, x, {"same": x.shape, "channels": channels, "one": ()}[kind])
    if not x.quant or not other.quant or name in ("maximum", "minimum"):
        return getattr(ops, name)(x, other)
    largest = other.quant.scale * 2 ** (8 * np.dtype(x.dtype).itemsize - 1)
    scale = x.quant.scale * largest if name == "multiply" else x.quant.scale + other.quant.scale
    dtype = _result_dtype(k, x.dtype)
    return getattr(ops, name)(x, other, dtype=dtype, **_result(k, scale, dtype))


def _matmul(k: Knobs, x: Value) -> Value:
    other = _second(k, x, (*x.shape[:-2], x.shape[-1], k.number("columns", 3)))
    _check_size(x.type.size * other.shape[-1], _MOST_PRODUCTS)
    if not (x.quant and other.quant):
        return ops.batch_matmul(x, other)
    largest = other.quant.scale * 2 ** (8 * np.dtype(x.dtype).itemsize - 1)
    return ops.batch_matmul(x, other, **_result(k, x.quant.scale * largest * math.sqrt(x.shape[-1]), x.dtype))


def _unary(k: Knobs, x: Value, name: str, **attrs: Any) -> Value:
    if x.quant and not is_accumulator(x) and k.choice("own result scale", False, True):
        attrs |= _result(k, 1.3 * x.quant.scale, x.dtype)
    return getattr(ops, name)(x, **attrs)


def _axis(k: Knobs, x: Value) -> int:
    return int(k.choice("axis", *reversed(range(x.type.rank))))


def _reduction(k: Knobs, x: Value, name: str) -> Value:
    axes = k.choice(
        "axes", *([(1, 2)] * (x.type.rank > 2)), *((axis,) for axis in reversed(range(x.type.rank)))
    )
    return getattr(ops, name)(x, axes, keep_dims=k.choice("keep dims", True, False))


def _pad(k: Knobs, x: Value) -> Value:
    around, across = (k.number("pad width", 1, 0, 300),) * 2, (0, k.number("pad channels", 0, 0, 300))
    widths = [(0, 0), *[around] * (x.type.rank - 2), across][-x.type.rank :]
    return ops.pad(x, widths, mode=k.choice("pad mode", "constant", "reflect"))


def _clip(k: Knobs, x: Value) -> Value:
    zero, reach = (x.type.zero_point, 100) if x.type.is_integer else (0, 6)
    return ops.clip(
        x,
        k.number("lowest", zero - reach // 2, -(2**15), 2**15),
        k.number("highest", zero + reach, -(2**15), 2**15),
    )


def _resize(k: Knobs, x: Value) -> Value:
    layout = k.choice("layout", "NHWC", "NCHW")
    sizes = [
        n * times + k.number("extra cells", 0, -1, 9)
        for n, times in zip(windows.spatial(x.shape, layout), k.pair("factor", 2), strict=True)
    ]
    coordinates = k.choice("coordinates", "asymmetric", "half_pixel", "align_corners")
    return ops.resize(
        x, sizes, method=k.choice("method", "nearest", "bilinear"), coordinates=coordinates, layout=layout
    )


def _normalization(k: Knobs, x: Value, name: str) -> Value:
    axis = k.choice("axis", *((1, 0, -1) if name == "instance_norm" else (-1, 1))) % x.type.rank
    shape = x.shape[axis:] if name == "layer_norm" else (x.shape[axis],)
    gamma, beta = (_operand(k, part, _stored(k, shape, 1, 127) / 64, x.dtype) for part in ("gamma", "beta"))
    return getattr(ops, name)(x, gamma, beta, axis=axis)


def _pool(k: Knobs, x: Value, name: str) -> Value:
    size, ceil_mode = k.pair("pool size", 2), k.choice("ceil mode", False, True)
    attrs = {"count_include_pad": k.choice("count the padding", False, True)} if name == "avg_pool2d" else {}
    return getattr(ops, name)(x, size, **_window(k), ceil_mode=ceil_mode, **attrs)


_STEPS: dict[str, Callable[[Knobs, Value], Value]] = {
    "bias_add": _bias_add,
    "requantize": _requantize,
    "batch_matmul": _matmul,
    "pad": _pad,
    "clip": _clip,
    "resize": _resize,
    "cast": lambda k, x: ops.cast(
        x, k.settings.get("dtype", "int8") if x.made_by else k.choice("cast to", "int32", "float32")
    ),
    "power": lambda k, x: ops.power(x, k.number("exponent", 2, 0, 4)),
    "quantize": lambda k, x: ops.quantize(
        x, dtype=(dtype := _result_dtype(k, "int8")), **_result(k, 0.06, dtype)
    ),
    "dequantize": lambda k, x: ops.dequantize(x),
    "leaky_relu": lambda k, x: _unary(k, x, "leaky_relu", alpha=k.number("alpha", 0.1, 1e-6, 16.0)),
    "gelu": lambda k, x: _unary(k, x, "gelu", approximate=k.choice("approximate", False, True)),
    "softmax": lambda k, x: _unary(k, x, "softmax", axis=_axis(k, x)),
    "arg_max": lambda k, x: ops.arg_max(x, _axis(k, x)),
    "reshape": lambda k, x: ops.reshape(
        x, (k.number("new batch", 1), *[1] * (k.number("new rank", 2, 2, 8) - 2), -1)
    ),
    "transpose": lambda k, x: ops.transpose(
        x,
        np.roll(range(x.type.rank), k.choice("roll", 0, 1, 2))
        .take([*range(x.type.rank - 2), -1, -2])
        .tolist(),
    ),
    "concatenate": lambda k, x: ops.concatenate(
        [x, *[_second(k, x, x.shape)] * (k.number("inputs", 2, 1, 300) - 1)], axis=_axis(k, x)
    ),
    "split": lambda k, x: ops.split(x, k.number("pieces", 2, 1, 300), _axis(k, x))[0],
    "slice": lambda k, x: ops.slice(
        x,
        [0] * (x.type.rank - 1) + [k.number("begin", 1, 0, 300)],
        x.shape,
        [1] * (x.type.rank - 1) + [k.number("step", 1, 1, 300)],
    ),
    "gather": lambda k, x: ops.gather(x, [0, 0], _axis(k, x)),
    "depth_to_space": lambda k, x: ops.depth_to_space(
        x,
        k.number("block", 2, 1, 16),
        layout=k.choice("layout", "NHWC", "NCHW"),
        mode=k.choice("mode", "DCR", "CRD"),
    ),
    "space_to_depth": lambda k, x: ops.space_to_depth(
        x, k.number("block", 2, 1, 16), layout=k.choice("layout", "NHWC", "NCHW")
    ),
}
_FAMILIES: dict[Callable[[Knobs, Value, str], Value], str] = {
    _binary: "add subtract multiply divide maximum minimum squared_difference prelu floor_divide floor_mod",
    _unary: "abs cos exp hard_swish log negative relu relu6 rsqrt sigmoid sin sqrt tanh",
    _reduction: "mean reduce_max reduce_sum",
    _normalization: "instance_norm layer_norm",
    _pool: "avg_pool2d max_pool2d",
}


def _step(k: Knobs, x: Value, name: str, later: Sequence[str]) -> Value:
    if name in ("conv2d", "conv2d_transpose", "dense"):
        return _product(k, x, name, later)
    if family := next((step for step, names in _FAMILIES.items() if name in names.split()), None):
        return family(k, x, name)
    if name not in _STEPS:
        raise ModelError(f"The builder has no {name}.")
    return _STEPS[name](k, x)
