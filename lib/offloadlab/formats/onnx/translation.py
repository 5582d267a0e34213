"""Our operators in ONNX's words, for nodes that no ONNX file has spelled. Valid from opset 22 on."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.formats.onnx.draft import Draft, Operand, element_type, int64s
from offloadlab.ir import Node, Value
from offloadlab.ops import Trait, has
from offloadlab.ops.kernel_steps import REAL_BOUNDS
from offloadlab.ops.unary import clip_bounds

Translator = Callable[[Draft, Node], Operand | Sequence[str]]
_TRANSLATORS: dict[str, Translator] = {}

# Operators that mean the same on both sides, and have no attributes.
SAME_MEANING = {
    **{name: name.title() for name in ("abs", "ceil", "cos", "equal", "erf", "exp", "floor", "greater")},
    **{name: name.title() for name in ("less", "log", "reciprocal", "relu", "round", "sigmoid", "sign")},
    **{name: name.title() for name in ("sin", "softplus", "sqrt", "tanh", "where")},
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "prelu": "PRelu",
    "maximum": "Max",
    "minimum": "Min",
    "negative": "Neg",
    "hard_swish": "HardSwish",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_not": "Not",
}
REDUCTIONS = {
    "mean": "ReduceMean",
    "reduce_sum": "ReduceSum",
    "reduce_max": "ReduceMax",
    "reduce_min": "ReduceMin",
    "reduce_prod": "ReduceProd",
}


def can_translate(node: Node) -> bool:
    return node.op in _TRANSLATORS and not is_quantized(node)


def is_quantized(node: Node) -> bool:
    """Whether the node computes on quantized data, and so rounds in a way of its own."""
    if has(node, Trait.MOVES, Trait.CONVERTS) and node.op != "requantize":
        return False
    return any(value.quant for value in (*node.operands, *node.outputs))


def translate(draft: Draft, node: Node) -> list[str]:
    """Adds what computes the node, and gives the names of its results."""
    if not can_translate(node):
        why = "it is quantized, and only float operators are converted" if is_quantized(node) else None
        raise _inexpressible(node, why or "it has no counterpart there")
    result = _TRANSLATORS[node.op](draft, node)
    if isinstance(result, list):
        return result
    assert not isinstance(result, Sequence) or isinstance(result, str)
    return [draft.name(_activated(draft, result, node.attrs.get("activation", "none"), node.output))]


def _inexpressible(node: Node, why: str) -> ModelError:
    return ModelError(f"ONNX cannot express {node}: {why}. Export the model to ONNX from its framework.")


def _translates(*names: str) -> Callable[[Translator], Translator]:
    def register(translator: Translator) -> Translator:
        _TRANSLATORS.update(dict.fromkeys(names, translator))
        return translator

    return register


def _direct(name: str, op: str, **renamed: str) -> None:
    """Operands as they are. Each keyword is an ONNX attribute, and names ours."""

    def translator(draft: Draft, node: Node) -> str:
        return draft.add(op, *node.inputs, **{key: node.attrs[ours] for key, ours in renamed.items()})

    _TRANSLATORS[name] = translator


for _name, _op in SAME_MEANING.items():
    _direct(_name, _op)
_direct("reinterpret", "Identity")
_direct("leaky_relu", "LeakyRelu", alpha="alpha")
_direct("elu", "Elu", alpha="alpha")
_direct("hard_sigmoid", "HardSigmoid", alpha="alpha", beta="beta")
_direct("concatenate", "Concat", axis="axis")
_direct("log_softmax", "LogSoftmax", axis="axis")
_direct("layer_norm", "LayerNormalization", axis="axis", epsilon="epsilon")
_direct("batch_norm", "BatchNormalization", epsilon="epsilon")


def _number(number: float, like: Value) -> Operand:
    return np.array(number, like.dtype)


def _clipped(draft: Draft, x: Operand, bounds: Sequence[float], like: Value) -> str:
    return draft.add("Clip", x, *(None if math.isinf(bound) else _number(bound, like) for bound in bounds))


def _activated(draft: Draft, x: Operand, activation: str, like: Value) -> Operand:
    if activation in ("relu", "tanh"):
        return draft.add(activation.title(), x)
    return x if activation == "none" else _clipped(draft, x, REAL_BOUNDS[activation], like)


@_translates("relu6", "relu_n1_to_1", "relu_0_to_1", "clip")
def _clip(draft: Draft, node: Node) -> Operand:
    bounds = clip_bounds(node) if node.op == "clip" else REAL_BOUNDS[node.op]
    return _clipped(draft, node.input(0), bounds, node.output)


def _floor_divide(draft: Draft, node: Node) -> str:
    a, b = node.operands
    if a.type.is_float:
        return draft.add("Floor", draft.add("Div", a, b))
    return draft.add("Div", draft.add("Sub", a, draft.add("Mod", a, b)), b)


def _floor_mod(draft: Draft, node: Node) -> str:
    a, b = node.operands
    if a.type.is_float:
        return draft.add("Sub", a, draft.add("Mul", _floor_divide(draft, node), b))
    return draft.add("Mod", a, b)


def _squared(draft: Draft, x: Operand) -> str:
    return draft.add("Mul", x, x)


_TRANSLATORS.update(
    floor_divide=_floor_divide,
    floor_mod=_floor_mod,
    square=lambda d, n: _squared(d, n.input(0)),
    squared_difference=lambda d, n: _squared(d, d.add("Sub", *n.inputs)),
    rsqrt=lambda d, n: d.add("Reciprocal", d.add("Sqrt", *n.inputs)),
    not_equal=lambda d, n: d.add("Not", d.add("Equal", *n.inputs)),
    gelu=lambda d, n: d.add("Gelu", *n.inputs, approximate="tanh" if n.attrs["approximate"] else None),
    cast=lambda d, n: d.add("Cast", *n.inputs, to=element_type(n.output.dtype)),
    reshape=lambda d, n: d.reshape(n.input(0), n.output.shape),
    transpose=lambda d, n: d.transpose(n.input(0), n.attrs["axes"]),
    tile=lambda d, n: d.add("Tile", *n.inputs, int64s(n.attrs["repeats"])),
    broadcast_to=lambda d, n: d.add("Expand", *n.inputs, int64s(n.output.shape)),
    split=lambda d, n: d.several(
        len(n.outputs), "Split", *n.inputs, int64s(n.attrs["sizes"]), axis=n.attrs["axis"]
    ),
)


@_translates("prelu")
def _prelu(draft: Draft, node: Node) -> Operand:
    x, slope = node.operands
    widened = x if x.shape == node.output.shape else draft.add("Expand", x, int64s(node.output.shape))
    return draft.add("PRelu", widened, slope)


@_translates("quantize", "dequantize")
def _change_of_units(draft: Draft, node: Node) -> Operand:
    x, y = node.input(0), node.output
    stored = y if node.op == "quantize" else x
    if stored.quant is None:
        return _TRANSLATORS["cast"](draft, node)  # type: ignore[return-value]
    quant, shape = stored.quant, -1 if stored.quant.per_channel else ()
    scales = np.array(quant.scales, (x if stored is y else y).dtype).reshape(shape)
    zero_points = np.array(quant.zero_points, stored.dtype).reshape(shape)
    return draft.add(f"{node.op.title()}Linear", x, scales, zero_points, axis=quant.axis)


@_translates("softmax")
def _softmax(draft: Draft, node: Node) -> Operand:
    x, beta = node.input(0), node.attrs["beta"]
    sharpened = x if beta == 1 else draft.add("Mul", x, _number(beta, x))
    return draft.add("Softmax", sharpened, axis=node.attrs["axis"])


@_translates(*REDUCTIONS)
def _reduction(draft: Draft, node: Node) -> Operand:
    axes, keep_dims = node.attrs["axes"], int(node.attrs["keep_dims"])
    x = node.input(0)
    return draft.add(REDUCTIONS[node.op], x, int64s(axes), keepdims=keep_dims) if axes else x


@_translates("arg_max", "arg_min")
def _position(draft: Draft, node: Node) -> Operand:
    op = "ArgMax" if node.op == "arg_max" else "ArgMin"
    found = draft.add(op, node.input(0), axis=node.attrs["axis"], keepdims=int(node.attrs["keep_dims"]))
    dtype = node.output.dtype
    return found if dtype == "int64" else draft.add("Cast", found, to=element_type(dtype))


@_translates("gather", "gather_nd")
def _gather(draft: Draft, node: Node) -> Operand:
    x, indices = node.operands
    if node.attrs.get("batch_dims"):
        raise _inexpressible(node, "it has batch axes")
    fits = indices.dtype == "int64" or (indices.dtype, node.op) == ("int32", "gather")
    wide = indices if fits else draft.add("Cast", indices, to=element_type("int64"))
    return draft.add("Gather" if node.op == "gather" else "GatherND", x, wide, axis=node.attrs.get("axis"))


@_translates("slice")
def _slice(draft: Draft, node: Node) -> Operand:
    x, (begin, end, strides) = node.input(0), (node.attrs[key] for key in ("begin", "end", "strides"))
    kept = tuple(map(len, map(range, begin, end, strides)))
    # To us an end of -1 lies before the first cell, to ONNX it is the last.
    ends = int64s(np.iinfo(np.int64).min if stop < 0 else stop for stop in end)
    cut = draft.add("Slice", x, int64s(begin), ends, int64s(range(len(kept))), int64s(strides)) if kept else x
    return cut if kept == node.output.shape else draft.reshape(cut, node.output.shape)


@_translates("stack")
def _stack(draft: Draft, node: Node) -> Operand:
    axis = node.attrs["axis"]
    return draft.add("Concat", *(draft.add("Unsqueeze", x, int64s([axis])) for x in node.inputs), axis=axis)


@_translates("unstack")
def _unstack(draft: Draft, node: Node) -> list[str]:
    x, axis = node.input(0), node.attrs["axis"]
    return [draft.add("Gather", x, np.array(i, np.int64), axis=axis) for i in range(len(node.outputs))]


@_translates("pad")
def _pad(draft: Draft, node: Node) -> Operand:
    x, widths, mode = node.input(0), node.attrs["widths"], node.attrs["mode"]
    if mode == "symmetric":
        padded: Operand = x
        for axis, (size, pair) in enumerate(zip(x.shape, widths, strict=True)):
            if any(pair):
                padded = draft.add("Gather", padded, int64s(np.pad(np.arange(size), pair, mode)), axis=axis)
        return padded
    value = _number(node.attrs["value"], x) if mode == "constant" else None
    return draft.add("Pad", x, int64s(np.transpose(widths).ravel()), value, mode=mode)


@_translates("bias_add")
def _bias_add(draft: Draft, node: Node) -> Operand:
    x, bias = node.operands
    return _biased(draft, x, bias, x.type.rank - 1 - node.attrs["axis"])


def _biased(draft: Draft, x: Operand, bias: Value | None, later_axes: int) -> Operand:
    return (
        x if bias is None else draft.add("Add", x, _shaped(draft, bias, (bias.type.size, *[1] * later_axes)))
    )


def _shaped(draft: Draft, x: Value, shape: tuple[int, ...]) -> Operand:
    if x.shape == shape:
        return x
    return draft.data(x).reshape(shape) if draft.is_unwritten_constant(x) else draft.reshape(x, shape)


@_translates("dense")
def _dense(draft: Draft, node: Node) -> Operand:
    x, w, bias = node.input(0), node.input(1), node.optional_input(2)
    if not x.type.is_float:
        raise _inexpressible(node, "its data is not float")
    if node.output.type.rank != 2:
        return _biased(draft, draft.add("MatMul", x, draft.transpose(w, (1, 0))), bias, 0)
    rows = _shaped(draft, x, (node.output.shape[0], w.shape[1]))
    return draft.add("Gemm", rows, w, bias and _shaped(draft, bias, w.shape[:1]), transB=1)


@_translates("batch_matmul")
def _batch_matmul(draft: Draft, node: Node) -> Operand:
    def matrices(x: Value, transposed: bool) -> Operand:
        rank = x.type.rank
        return draft.transpose(x, (*range(rank - 2), rank - 1, rank - 2)) if transposed and rank > 1 else x

    a, b = node.operands
    return draft.add("MatMul", matrices(a, node.attrs["transpose_a"]), matrices(b, node.attrs["transpose_b"]))


@_translates("instance_norm")
def _instance_norm(draft: Draft, node: Node) -> Operand:
    (x, gamma, beta), rank = node.operands, node.output.type.rank
    axis, epsilon = node.attrs["axis"] % rank, node.attrs["epsilon"]

    def normalized(data: Operand) -> str:
        return draft.add("InstanceNormalization", data, gamma, beta, epsilon=epsilon)

    if axis == 0 or rank == 2:
        shape = (1, x.shape[0], math.prod(x.shape[1:])) if axis == 0 else (*x.shape, 1)
        return draft.reshape(normalized(draft.reshape(x, shape)), x.shape)
    order = [0, axis, *(other for other in range(1, rank) if other != axis)]
    return draft.transpose(normalized(draft.transpose(x, order)), map(order.index, range(rank)))


def _on_images(*names: str) -> Callable[[Callable[[Draft, Node, Operand], Operand]], None]:
    """For translators that take and give data with its channels first, as ONNX has it."""

    def register(translator: Callable[[Draft, Node, Operand], Operand]) -> None:
        @_translates(*names)
        def in_own_layout(draft: Draft, node: Node) -> Operand:
            layout = node.attrs["layout"]
            first = "NC" + layout[1:].replace("C", "")
            return draft.relaid(
                translator(draft, node, draft.relaid(node.input(0), layout, first)), first, layout
            )

    return register


def _window(node: Node) -> dict[str, Any]:
    rank, attrs = node.output.type.rank - 2, node.attrs
    return {
        "strides": attrs["strides"][:rank],
        "dilations": attrs["dilation"][:rank],
        "pads": attrs["padding"],
    }


def _weights(draft: Draft, node: Node, leading: str) -> Operand:
    layout = node.attrs["kernel_layout"]
    return draft.relaid(node.input(1), layout, leading + "DHW"[5 - len(layout) :])


def _bias(draft: Draft, node: Node) -> Operand:
    bias = node.optional_input(2)
    return bias and _shaped(draft, bias, (bias.type.size,))


@_on_images("conv1d", "conv2d", "conv3d")
def _convolution(draft: Draft, node: Node, x: Operand) -> Operand:
    if not node.input(0).type.is_float:
        raise _inexpressible(node, "its data is not float")
    weights, groups = _weights(draft, node, "OI"), node.attrs["groups"]
    return draft.add("Conv", x, weights, _bias(draft, node), group=groups, **_window(node))


@_on_images("conv1d_transpose", "conv2d_transpose", "conv3d_transpose")
def _transposed_convolution(draft: Draft, node: Node, x: Operand) -> Operand:
    window, extra = {**_window(node), "group": node.attrs["groups"]}, node.attrs["output_padding"]
    weights, pads, rank = _weights(draft, node, "IO"), window["pads"], len(extra)
    if min(*pads, *extra) >= 0 and all(e < s for e, s in zip(extra, window["strides"], strict=True)):
        return draft.add("ConvTranspose", x, weights, _bias(draft, node), output_padding=extra, **window)
    whole = draft.add("ConvTranspose", x, weights, **{**window, "pads": None})
    widths = np.concatenate([(0, 0), np.negative(pads[:rank]), (0, 0), np.subtract(extra, pads[rank:])])
    return _biased(draft, draft.add("Pad", whole, int64s(widths)), node.optional_input(2), rank)


@_on_images(*(f"{kind}_pool{rank}d" for kind in ("max", "avg") for rank in (1, 2, 3)))
def _pool(draft: Draft, node: Node, x: Operand) -> Operand:
    attrs, op = node.attrs, "MaxPool" if node.op.startswith("max") else "AveragePool"
    size = attrs["size"][: node.output.type.rank - 2]
    counted = 1 if attrs.get("count_include_pad") else None
    ceil_mode = int(attrs["ceil_mode"])
    return draft.add(
        op, x, kernel_shape=size, ceil_mode=ceil_mode, count_include_pad=counted, **_window(node)
    )


@_on_images("depth_to_space", "space_to_depth")
def _blocks(draft: Draft, node: Node, x: Operand) -> Operand:
    op = node.op.title().replace("_", "")
    return draft.add(op, x, blocksize=node.attrs["block"], mode=node.attrs.get("mode"))


@_on_images("resize")
def _resize(draft: Draft, node: Node, x: Operand) -> Operand:
    shape, coordinates = node.output.shape, node.attrs["coordinates"]
    sizes = int64s((shape[0], shape[node.attrs["layout"].index("C")], *node.attrs["size"]))
    rounding = "floor" if coordinates == "asymmetric" else "round_prefer_ceil"
    method = {"nearest_mode": rounding} if node.attrs["method"] == "nearest" else {"mode": "linear"}
    return draft.add("Resize", x, None, None, sizes, coordinate_transformation_mode=coordinates, **method)
