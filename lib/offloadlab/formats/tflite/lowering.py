"""Spells canonical nodes as TFLite operators, where TFLite can express them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offloadlab import ops
from offloadlab.base.errors import ModelError
from offloadlab.formats.tflite.meanings import transposed_offset
from offloadlab.formats.tflite.vocabulary import ACTIVATIONS, OPERATORS, TYPE_CODES, options_class
from offloadlab.ir import Node, TensorType, Value
from offloadlab.ops import Trait, has, kernel_steps, products, registry, unary, windows


@dataclass(frozen=True)
class Step:
    name: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    options: Any


Steps = Iterator[Step]
_NAMES = {op: name for name, (op, _) in reversed(OPERATORS.items())} | {"requantize": "QUANTIZE"}


def lower(node: Node) -> Steps:
    if node.attrs.get("layout", "NHWC") != "NHWC":
        raise _refusal(node, f"its layout is {node.attrs['layout']}, and TFLite has only NHWC")
    if node.op not in _NAMES and node.op not in _LOWERINGS:
        raise _refusal(node, "TFLite has no such operator")
    activation = node.attrs.get("activation", "none")
    if activation == "tanh" or (activation != "none" and node.op == "concatenate"):
        if activation == "tanh" and not node.output.type.is_float:
            raise _refusal(node, "TFLite has no fused tanh on integers")
        return _followed_by(
            replace(node, attrs={**node.attrs, "activation": "none"}), node.output.type, activation
        )
    if _fixes_scale(node) and node.output.quant and node.input(0).quant:
        usual = registry.infer(node.op, node.inputs, node.attrs)[0]
        if usual.quant != node.output.quant and usual.dtype == node.output.dtype:
            return _followed_by(node, usual, "requantize")
    return _LOWERINGS.get(node.op, _direct)(node)


def _fixes_scale(node: Node) -> bool:
    """Whether TFLite leaves no choice in the quantization of the node's one result."""
    follows_operand = has(node, Trait.KEEPS_SCALE) and not has(node, Trait.JOINS)
    return len(node.outputs) == 1 and (follows_operand or has(node, Trait.FIXED_SCALE))


def _followed_by(node: Node, between: TensorType, op: str) -> Steps:
    middle = Value(between)
    yield from lower(replace(node, outputs=(middle,)))
    yield _step(_NAMES[op], [middle], node.outputs)


def _refusal(node: Node, reason: str) -> ModelError:
    return ModelError(f"Cannot write {node} as TFLite: {reason}.")


def _step(name: str, inputs: Sequence[Value], outputs: Sequence[Value], **fields: Any) -> Step:
    table = options_class(name)
    return Step(name, tuple(inputs), tuple(outputs), table and table(**fields))


def _ints(values: Any) -> Value:
    return ops.constant(np.array(values, np.int32))


def _scalar(number: float, like: Value) -> Value:
    return Value(TensorType((), like.dtype, like.quant), data=np.array(number, like.dtype))


def _activation(node: Node) -> dict[str, int]:
    return {"fusedActivationFunction": ACTIVATIONS.index(node.attrs.get("activation", "none"))}


def _direct(node: Node) -> Steps:
    """One operator, whose extra operands and options follow from the attributes."""
    extra, fields = _DIRECT[node.op](node, node.attrs) if node.op in _DIRECT else ([], {})
    yield _step(_NAMES[node.op], [*node.operands, *map(_ints, extra)], node.outputs, **fields)


def _only(node: Node, key: str, supported: Any) -> None:
    if node.attrs[key] != supported:
        raise _refusal(node, f"its {key} is {node.attrs[key]}, and TFLite has only {supported}")


def _last_axis(node: Node, attrs: Any) -> tuple[list[Any], dict[str, Any]]:
    _only(node, "axis", node.output.type.rank - 1)
    return [], {"beta": attrs["beta"]} if "beta" in attrs else {}


def _blocks(node: Node, attrs: Any) -> tuple[list[Any], dict[str, Any]]:
    if "mode" in attrs:
        _only(node, "mode", "DCR")
    return [], {"blockSize": attrs["block"]}


def _elu(node: Node, attrs: Any) -> tuple[list[Any], dict[str, Any]]:
    _only(node, "alpha", 1.0)
    return [], {}


_DIRECT: dict[str, Callable[[Node, Any], tuple[list[Any], dict[str, Any]]]] = {
    **dict.fromkeys(("add", "subtract"), lambda n, a: ([], {**_activation(n), "potScaleInt16": False})),
    **dict.fromkeys(("multiply", "divide"), lambda n, a: ([], _activation(n))),
    **dict.fromkeys(("softmax", "log_softmax"), _last_axis),
    **dict.fromkeys(("depth_to_space", "space_to_depth"), _blocks),
    **dict.fromkeys(
        ("mean", "reduce_sum", "reduce_max", "reduce_min", "reduce_prod"),
        lambda n, a: ([a["axes"]], {"keepDims": a["keep_dims"]}),
    ),
    "cast": lambda n, a: (
        [],
        {"inDataType": TYPE_CODES[n.input(0).dtype], "outDataType": TYPE_CODES[n.output.dtype]},
    ),
    "leaky_relu": lambda n, a: ([], {"alpha": a["alpha"]}),
    "elu": _elu,
    "gelu": lambda n, a: ([], {"approximate": a["approximate"]}),
    "transpose": lambda n, a: ([a["axes"]], {}),
    "stack": lambda n, a: ([], {"axis": a["axis"], "valuesCount": len(n.inputs)}),
    "unstack": lambda n, a: ([], {"axis": a["axis"], "num": len(n.outputs)}),
    "tile": lambda n, a: ([a["repeats"]], {}),
    "broadcast_to": lambda n, a: ([a["shape"]], {}),
}


def _reshaped(x: Value, result: Value) -> Step:
    return _step("RESHAPE", [x, _ints(result.shape)], [result], newShape=list(result.shape))


def _giving(node: Node, shape: Sequence[int], make: Callable[[Value], Step]) -> Steps:
    """The step that `make` makes for a result of that shape, and a RESHAPE if the node's is another."""
    result = (
        node.output
        if tuple(shape) == node.output.shape
        else Value(replace(node.output.type, shape=tuple(shape)))
    )
    yield make(result)
    if result is not node.output:
        yield _reshaped(result, node.output)


def _padded(
    x: Value, widths: Sequence[Sequence[int]], fill: float | None, result: Value | None = None
) -> Step:
    shape = tuple(n + before + after for n, (before, after) in zip(x.shape, widths, strict=True))
    outputs = [result or Value(replace(x.type, shape=shape))]
    if fill is None or fill == x.type.zero_point:
        return _step("PAD", [x, _ints(widths)], outputs)
    return _step("PADV2", [x, _ints(widths), _scalar(fill, x)], outputs)


def _pad(node: Node) -> Steps:
    widths, mode = node.attrs["widths"], node.attrs["mode"]
    if np.min(widths, initial=0) < 0 or mode not in ("constant", "reflect", "symmetric"):
        raise _refusal(node, f"TFLite cannot pad by {widths} in mode {mode!r}")
    if mode == "constant":
        yield _padded(node.input(0), widths, node.attrs["value"], node.output)
    else:
        yield _step("MIRROR_PAD", [node.input(0), _ints(widths)], node.outputs, mode=int(mode == "symmetric"))


def _strides(node: Node) -> dict[str, int]:
    for key in ("strides", "dilation"):
        if len(node.attrs[key]) != 2:
            raise _refusal(node, f"its {key} are {node.attrs[key]}, and TFLite has two")
    return {"strideH": node.attrs["strides"][0], "strideW": node.attrs["strides"][1], **_activation(node)}


def _framed(
    node: Node, kernel: Sequence[int], padding: Sequence[int], fill: float | None, allow_same: bool = True
) -> tuple[list[Step], Value, int]:
    """The steps before a sliding window, its input, and its padding mode: 0 for SAME and 1 for VALID."""
    x, attrs = node.input(0), node.attrs
    if not any(padding):
        return [], x, 1
    if allow_same and tuple(padding) == windows.same_padding(
        x.shape[1:3], kernel, attrs["strides"], attrs["dilation"]
    ):
        return [], x, 0
    step = _padded(x, [(0, 0), padding[::2], padding[1::2], (0, 0)], fill)
    return [step], step.outputs[0], 1


def _relaid(node: Node, layout: str) -> tuple[list[Step], Value]:
    w, axes = node.input(1), [node.attrs["kernel_layout"].index(letter) for letter in layout]
    if axes == sorted(axes):
        return [], w
    moved = ops.transpose(w, axes)
    return [] if moved.is_constant else [_step("TRANSPOSE", [w, _ints(axes)], [moved])], moved


def _check_result(node: Node) -> None:
    if node.output.dtype in ("int32", "int64"):
        raise _refusal(node, f"its result is {node.output.dtype}; requantize it straight after the bias")


def _bias(node: Node, channels: int) -> Value:
    """Runtimes want one always, and in the units of the accumulator."""
    _check_result(node)
    x, bias = node.input(0), node.optional_input(2)
    if bias is not None and bias.data is None:
        return bias
    dtype = x.dtype if x.type.is_float else "int64" if products.has_wide_accumulator(node) else "int32"
    type = TensorType((channels,), dtype, products.accumulator_quant(x, node.input(1), 0))
    if bias is None or bias.data is None:
        return Value(type, data=np.zeros(channels, dtype))
    return bias if bias.type == type else Value(type, bias.name, bias.data.ravel().astype(dtype))


def _convolution(node: Node) -> Steps:
    fields, attrs, channels = _strides(node), node.attrs, node.input(0).shape[3]
    depthwise = attrs["groups"] == channels and (channels > 1 or attrs["kernel_layout"] == "IHWO")
    relaying, w = _relaid(node, "IHWO" if depthwise else "OHWI")
    padding, x, fields["padding"] = _framed(node, w.shape[1:3], attrs["padding"], None)
    fields["dilationHFactor"], fields["dilationWFactor"] = attrs["dilation"]
    if depthwise:
        fields["depthMultiplier"] = w.shape[3] // channels
    yield from (*relaying, *padding)
    name = "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D"
    yield _step(name, [x, w, _bias(node, node.output.shape[3])], node.outputs, **fields)


def _transposed_convolution(node: Node) -> Steps:
    fields, x, y, (top, left) = _strides(node), node.input(0), node.output, node.attrs["padding"][:2]
    _only(node, "groups", 1)
    _only(node, "dilation", (1, 1))
    if min(top, left) < 0:
        raise _refusal(node, "its padding is negative")
    relaying, w = _relaid(node, "OHWI")
    axes = list(zip(y.shape[1:3], w.shape[1:3], node.attrs["strides"], strict=True))
    same = (
        any(node.attrs["padding"])
        and [top, left] == [transposed_offset(*axis, same=True) for axis in axes]
        and tuple(-(-size // s) for size, _, s in axes) == x.shape[1:3]
    )
    # Otherwise the whole result is made, and then cut.
    uncut = [
        max(size + cut, (n - 1) * s + k)
        for (size, k, s), n, cut in zip(axes, x.shape[1:3], (top, left), strict=True)
    ]
    shape = (y.shape[0], *uncut, y.shape[3])
    whole = y if same or shape == y.shape else Value(replace(y.type, shape=shape))
    yield from relaying
    inputs = [_ints(whole.shape), w, x, _bias(node, y.shape[3])]
    yield _step("TRANSPOSE_CONV", inputs, [whole], padding=int(not same), **fields)
    if whole is not y:
        yield _step("SLICE", [whole, _ints([0, top, left, 0]), _ints(y.shape)], [y])


def _dense(node: Node) -> Steps:
    x, w = node.input(0), node.input(1)
    keep = node.attrs["keep_dims"] and x.type.rank != 2
    inputs = [x, w, _bias(node, w.shape[0])]
    yield _step("FULLY_CONNECTED", inputs, node.outputs, keepNumDims=keep, **_activation(node))


def _matmul(node: Node) -> Steps:
    if min(value.type.rank for value in node.operands) < 2:
        raise _refusal(node, "TFLite multiplies matrices, not vectors")
    _check_result(node)
    fields = {"adjX": node.attrs["transpose_a"], "adjY": node.attrs["transpose_b"]}
    yield _step("BATCH_MATMUL", node.operands, node.outputs, **fields)


def _pool(node: Node) -> Steps:
    fields, attrs, x = _strides(node), node.attrs, node.input(0)
    _only(node, "dilation", (1, 1))
    size, before = attrs["size"], attrs["padding"][:2]
    axes = zip(node.output.shape[1:3], attrs["strides"], size, x.shape[1:3], before, strict=True)
    after = tuple(max(0, (m - 1) * s + k - n - b) for m, s, k, n, b in axes)
    counts_padding = attrs.get("count_include_pad", False) and any(attrs["padding"])
    lowest = kernel_steps.dtype_range(x.dtype)[0] if x.type.is_integer else float(np.finfo(x.dtype).min)
    fill = lowest if node.op == "max_pool2d" else None
    steps, x, fields["padding"] = _framed(node, size, before + after, fill, allow_same=not counts_padding)
    overhangs = any(a > b for a, b in zip(after, attrs["padding"][2:], strict=True))
    if steps and node.op == "avg_pool2d" and (not counts_padding or overhangs):
        raise _refusal(node, f"TFLite averages only with SAME or no padding, not with {before + after}")
    yield from steps
    yield _step(_NAMES[node.op], [x], node.outputs, filterHeight=size[0], filterWidth=size[1], **fields)


def _bias_add(node: Node) -> Steps:
    x, bias = node.operands
    if x.quant is not None:
        raise _refusal(node, "a quantized bias_add must stand between a convolution and its requantize")
    if (trailing := x.type.rank - 1 - node.attrs["axis"]) > 0:
        vector, bias = bias, ops.reshape(bias, (-1,) + (1,) * trailing)
        if not bias.is_constant:
            yield _reshaped(vector, bias)
    yield _step("ADD", [x, bias], node.outputs)


def _clip(node: Node) -> Steps:
    x, y, bounds = node.input(0), node.output, unary.clip_bounds(node)
    for name in ACTIVATIONS[1:] if y.quant or y.type.is_float else ():
        if bounds == (
            kernel_steps.stored_bounds(name, y.type) if y.quant else kernel_steps.REAL_BOUNDS[name]
        ):
            yield _step(_NAMES[name], [x], [y])
            return
    raised = Value(x.type)
    yield _step("MAXIMUM", [x, _scalar(bounds[0], x)], [raised])
    yield _step("MINIMUM", [raised, _scalar(bounds[1], x)], [y])


def _at_result_scale(node: Node, name: str, **fields: Any) -> Steps:
    """For operators whose kernels take the stored values of all operands as they are."""
    inputs, quant = list(node.operands), node.output.quant
    for place, x in enumerate(node.operands):
        as_it_is = node.attrs.get("ignores_scales") or (name, x.dtype) == ("CONCATENATION", "uint8")
        if x.quant and quant and x.quant != quant and not as_it_is:
            inputs[place] = Value(replace(x.type, quant=quant))
            yield _step("QUANTIZE", [x], [inputs[place]])
    yield _step(name, inputs, node.outputs, **fields)


def _negative(node: Node) -> Steps:
    x = node.input(0)
    if x.quant is None:
        return _direct(node)
    # NEG would negate the stored values, whatever they stand for.
    return lower(Node("subtract", (_scalar(x.type.zero_point, x), x), node.outputs))


def _gather(node: Node) -> Steps:
    x, indices, axis = node.input(0), node.input(1), node.attrs["axis"]
    if indices.data is not None and (indices.data < 0).any():
        indices = ops.constant(indices.data + (indices.data < 0) * x.shape[axis], indices.dtype)
    yield _step("GATHER", [x, indices], node.outputs, axis=axis, batchDims=node.attrs["batch_dims"])


def _split(node: Node) -> Steps:
    x, axis, sizes = node.input(0), _ints(node.attrs["axis"]), node.attrs["sizes"]
    if len(set(sizes)) == 1:
        yield _step("SPLIT", [axis, x], node.outputs, numSplits=len(sizes))
    else:
        yield _step("SPLIT_V", [x, _ints(sizes), axis], node.outputs, numSplits=len(sizes))


def _slice(node: Node) -> Steps:
    x, begin, end, strides = node.input(0), node.attrs["begin"], node.attrs["end"], node.attrs["strides"]
    sizes = [len(range(*bounds)) for bounds in zip(begin, end, strides, strict=True)]
    if set(strides) <= {1}:
        return _giving(node, sizes, lambda y: _step("SLICE", [x, _ints(begin), _ints(sizes)], [y]))
    to_start = sum(1 << axis for axis, stop in enumerate(end) if stop < 0)
    inputs = [x, _ints(begin), _ints(end), _ints(strides)]
    return _giving(node, sizes, lambda y: _step("STRIDED_SLICE", inputs, [y], endMask=to_start))


def _position(node: Node) -> Steps:
    x, axis, code = node.input(0), node.attrs["axis"], TYPE_CODES[node.output.dtype]
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return _giving(node, shape, lambda y: _step(_NAMES[node.op], [x, _ints(axis)], [y], outputType=code))


def _resize(node: Node) -> Steps:
    name = "RESIZE_BILINEAR" if node.attrs["method"] == "bilinear" else "RESIZE_NEAREST_NEIGHBOR"
    coordinates = node.attrs["coordinates"]
    fields = {"alignCorners": coordinates == "align_corners", "halfPixelCenters": coordinates == "half_pixel"}
    yield _step(name, [node.input(0), _ints(node.attrs["size"])], node.outputs, **fields)


_LOWERINGS: dict[str, Callable[[Node], Steps]] = {
    "conv2d": _convolution,
    "conv2d_transpose": _transposed_convolution,
    "dense": _dense,
    "batch_matmul": _matmul,
    **dict.fromkeys(("max_pool2d", "avg_pool2d"), _pool),
    **dict.fromkeys(("reshape", "reinterpret"), lambda node: iter([_reshaped(node.input(0), node.output)])),
    **dict.fromkeys(("maximum", "minimum"), lambda node: _at_result_scale(node, _NAMES[node.op])),
    **dict.fromkeys(("arg_max", "arg_min"), _position),
    "concatenate": lambda node: _at_result_scale(node, "CONCATENATION", axis=node.attrs["axis"]),
    "bias_add": _bias_add,
    "clip": _clip,
    "gather": _gather,
    "negative": _negative,
    "pad": _pad,
    "split": _split,
    "slice": _slice,
    "resize": _resize,
}
