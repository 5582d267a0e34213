"""Why Vela left an operator on the host.

Vela names only the first constraint that an operator breaks, so mending that one often just reveals the
next. The common ones are checked here as well. They only explain: placement is always Vela's, and each
rule fires only where Vela is certain to refuse.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

from offloadlab.backends.ethos_u.configurations import is_u85
from offloadlab.base.words import listing
from offloadlab.ir import Graph, Node, Value
from offloadlab.ops import Trait, has
from offloadlab.partitioning import Refusal

FLOAT_MODEL = Refusal(
    "a float model, and Ethos-U runs only quantized ones: quantize it with ol.quantize(graph, dataset)",
    "float model",
)

_WINDOWED = {"conv2d", "avg_pool2d", "max_pool2d"}
_NARROW = {*_WINDOWED, "conv2d_transpose", "softmax", "mean", "resize", "concatenate", "stack", "unstack"}
_NARROW |= {"split", "slice", "pad", "tile", "sigmoid", "tanh", "relu", "relu6", "minimum", "maximum", "abs"}
# The start of Vela's sentence for a rule that is checked here too, where ours has the values and the limit.
_RESTATED = {
    "Operation has tensor with unsupported DataType": "dtype",
    "Unsupported dataType": "dtype",
    "Unsupported kernel stride": "stride",
    "kernel width": "kernel",
    "kernel height": "kernel",
    "Batch > 1": "batch",
    "Unsupported transpose-shape": "rank",
    "32-bit transpose with rank": "rank",
    "height scale-factor": "factor",
    "width scale-factor": "factor",
    "axis: ": "axis",
    "non-constant index tensor": "indices",
}
_ONLY_ON_U85 = {
    *("CAST", "DIV", "GATHER", "SCATTER_ND", "SELECT", "SELECT_V2", "REDUCE_ALL", "REDUCE_ANY"),
    *("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"),
    *("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT"),
}
_RESIZE_LIMIT = "Both axes must grow by one factor of 2, 4 or 8; only 2 if bilinear with half-pixel centers"
_LONGEST_QUOTED = 160
"""Vela states some constraints as a page of nested conditions, which would bury the finding."""


def is_float_model(graph: Graph) -> bool:
    """Whether its layers, or all its operators if it has none, compute in floats.

    Quantized weights alone do not help an Ethos-U.
    """
    layers = [node for node in graph.running if has(node, Trait.WEIGHTED)] or graph.running
    maps = [value for node in layers for value in _feature_maps(node)]
    return any(value.type.is_float for value in maps) and not any(
        value.quant and value.type.is_integer for value in maps
    )


def reasons(node: Node, accelerator: str, finding: str | None = None, constraint: str = "") -> list[Refusal]:
    """Vela's `finding` about a fused node, if it gave one, and then every other rule that the node breaks."""
    ours = list(violations(node, accelerator))
    if finding is None:
        return ours
    rule = next((rule for start, rule in _RESTATED.items() if finding.startswith(start)), "Vela")
    if restated := next((refusal for refusal in ours if refusal.rule == rule), None):
        ours.remove(restated)
        # Vela ends with a tensor's name in brackets, which converters make hundreds of characters long.
        return [
            replace(restated, message=f"{restated} (Vela: {finding.partition(' (')[0]})"),
            *ours,
        ]
    if finding == "Unsupported opType":
        lack = "only Ethos-U85 has" if node.label in _ONLY_ON_U85 else "Ethos-U has no"
        message = f"{lack} {node.label} (Vela: {finding})"
        return [Refusal(message, "operator", found=node.label, kind="operator"), *ours]
    if node.op == "resize" and not is_u85(accelerator):
        constraint = _RESIZE_LIMIT if len(constraint) > _LONGEST_QUOTED else constraint
    sentence = ". ".join(
        part.rstrip(".") for part in (finding, constraint * (len(constraint) <= _LONGEST_QUOTED)) if part
    )
    return [
        Refusal(f"Vela: {sentence}", constraint.rstrip(".") or finding, constraint or None, finding),
        *ours,
    ]


def violations(node: Node, accelerator: str) -> Iterator[Refusal]:
    for rule in _U85_RULES if is_u85(accelerator) else _U55_RULES:
        yield from rule(node)


def _refusal(subject: str, found: str, limit: str) -> Refusal:
    return Refusal(f"{subject}={found}, {subject} must {limit}", subject, limit, found)


def _feature_maps(node: Node) -> list[Value]:
    return [value for value in (*node.operands, *node.outputs) if not value.is_constant]


def _u55_dtype(node: Node) -> Iterator[Refusal]:
    allowed = ["int8", "uint8", "int16", *([] if node.op in _NARROW else ["int32"])]
    return _dtype(node.operands[:1] if node.op == "arg_max" else _feature_maps(node), allowed)


def _u85_dtype(node: Node) -> Iterator[Refusal]:
    wide = [] if node.op == "mean" else ["int32", "int64", "bool"]
    return _dtype(_feature_maps(node), ["int8", "uint8", "int16", *wide])


def _dtype(maps: Sequence[Value], allowed: Sequence[str]) -> Iterator[Refusal]:
    if wrong := dict.fromkeys(value.dtype for value in maps if value.dtype not in allowed):
        refusal = _refusal("dtype", listing(wrong), f"be {listing(allowed, 'or')}")
        yield replace(refusal, kind="float" if any(value.type.is_float for value in maps) else "dtype")


def _weights(node: Node) -> Iterator[Refusal]:
    if not has(node, Trait.WEIGHTED):
        return
    weights, bias = node.input(1), node.optional_input(2)
    if weights.type.is_integer and weights.dtype not in ("int8", "uint8"):
        yield replace(_refusal("weights' dtype", weights.dtype, "be int8 or uint8"), kind="dtype")
    if bias and not bias.is_constant:
        yield _refusal("bias", "computed at run time", "be a constant")


def _stride(node: Node) -> Iterator[Refusal]:
    if node.op not in _WINDOWED:
        return
    strides, padding, dilation = (node.attrs[name] for name in ("strides", "padding", "dilation"))
    found = "×".join(map(str, strides))
    # A window that has only one position along an axis never takes a stride along it.
    if all(stride <= 3 or size == 1 for stride, size in zip(strides, node.output.shape[1:3], strict=False)):
        return
    if node.attrs.get("groups", 1) > 1 and node.attrs["kernel_layout"] == "IHWO":
        yield _refusal("stride", found, "be <= 3 in a depthwise convolution")
    elif any(padding):
        yield _refusal("stride", f"{found} with SAME padding", "be <= 3 unless the padding is VALID")
    elif max(dilation) > 1:
        yield _refusal("stride", f"{found} with dilation", "be <= 3 unless the dilation is 1")


def _kernel(node: Node) -> Iterator[Refusal]:
    if node.op not in ("avg_pool2d", "max_pool2d"):
        return
    size = node.attrs["size"]
    found = "×".join(map(str, size))
    if node.op == "avg_pool2d" and any(node.attrs["padding"]) and max(size) > 8:
        yield _refusal("kernel", f"{found} with SAME padding", "be at most 8×8 unless the padding is VALID")
    elif size[0] > 256 or math.prod(size) > 256 * 256:
        yield _refusal("kernel", found, "be at most 256 high and 65,536 in area")


def _batch(node: Node) -> Iterator[Refusal]:
    shape = node.input(0).shape if node.op == "mean" else ()
    if len(shape) == 4 and shape[0] > 1:
        yield _refusal("batch", str(shape[0]), "be 1 for a mean")


def _rank(node: Node, most: int = 8) -> Iterator[Refusal]:
    if node.op == "transpose" and (x := node.input(0)).type.rank > most:
        yield _refusal("rank", str(x.type.rank), f"be <= {most} for a transpose of {x.dtype}")


def _u55_rank(node: Node) -> Iterator[Refusal]:
    return _rank(node, 4 if node.operands and node.input(0).dtype == "int32" else 8)


def _u85_resize(node: Node) -> Iterator[Refusal]:
    if node.op != "resize" or node.attrs["method"] != "bilinear" or node.input(0).shape[1:3] == (1, 1):
        return
    aligned = node.attrs["coordinates"] == "align_corners"
    sizes = zip(node.input(0).shape[1:3], node.output.shape[1:3], strict=True)
    # With aligned corners, it is the gaps between the values that are multiplied.
    factors = [
        Fraction(new - 1, old - 1) if aligned and old > 1 else Fraction(new, old) for old, new in sizes
    ]
    if any(factor.denominator > 1 or factor.numerator.bit_count() != 1 for factor in factors):
        found = "×".join(f"{float(factor):.4g}" for factor in factors)
        yield _refusal("factor", found, "be 1, 2, 4 or a higher power of two in a bilinear resize")


def _u85_indices(node: Node) -> Iterator[Refusal]:
    if node.op == "gather" and node.attrs["axis"] != node.attrs["batch_dims"]:
        limit = f"be {node.attrs['batch_dims']}, the first after the batch dimensions, in a gather"
        yield _refusal("axis", str(node.attrs["axis"]), limit)
    if node.op == "scatter_nd" and not node.input(1).is_constant:
        yield _refusal("indices", "computed at run time", "be a constant in a scatter")


_U55_RULES = (_u55_dtype, _weights, _stride, _kernel, _batch, _u55_rank)
_U85_RULES = (_u85_dtype, _weights, _kernel, _batch, _rank, _u85_resize, _u85_indices)
