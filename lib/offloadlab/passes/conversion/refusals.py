"""What TFLite cannot express, gathered into one error."""

from collections.abc import Iterator

from offloadlab.base.errors import ModelError, UnsupportedError
from offloadlab.base.words import count, listing
from offloadlab.ir import OPAQUE, Graph, Node
from offloadlab.ir.control import bodies_of
from offloadlab.ops import Trait, has

_DYNAMIC = "it is quantized dynamically or in blocks, so convert the float model and quantize that"


def why_not(node: Node) -> str | None:
    """Why the node cannot be written as it is; None if it can."""
    from offloadlab.formats.onnx import recurrent
    from offloadlab.formats.onnx.serialized import is_unsized
    from offloadlab.formats.tflite.lowering import lower
    from offloadlab.formats.tflite.schema_values import TYPE_CODES

    tensors = (*node.operands, *node.outputs)
    if bodies_of(node) or node.label in ("If", "Loop", "Scan"):
        return "branches and loops are not converted"
    if any(map(is_unsized, node.operands)):
        return "it reads a result whose shape depends on the data"
    if any(map(is_unsized, node.outputs)):
        return "the shape of its result depends on the data"
    if node.op == OPAQUE and node.label in recurrent.LAYERS:
        return (
            f"it is unrolled only in float32, for up to {recurrent.MOST_STEPS} steps of whole sequences, "
            "with time first, constant weights, the usual activations, and no clipping or peepholes"
        )
    if node.op == OPAQUE:
        return "offloadlab does not know it, or not in this form"
    on_plain_integers = node.op == "batch_matmul" or has(node, Trait.WEIGHTED)
    if node.op.startswith(("dynamic_", "blocked_")) or (
        on_plain_integers and node.input(0).type.is_integer and node.input(0).quant is None
    ):
        return _DYNAMIC
    if odd := next((value for value in tensors if value.dtype not in TYPE_CODES), None):
        return f"TFLite has no {odd.dtype}"
    if node.attrs.get("layout", "").count("D"):
        return "it has three spatial axes, and only one or two are converted"
    try:
        list(lower(node))
    except ModelError as error:
        return str(error).partition("as TFLite: ")[2].rstrip(".") or str(error)
    return None


def check_all_convert(graph: Graph, source: Graph) -> None:
    """`graph` is the converted one, whose nodes stand for those of `source`."""
    refused: dict[tuple[str, str], list[int]] = {}
    for old, reason in dict(_refusals(graph, source)).items():
        refused.setdefault((old.label, reason), []).append(old.index or 0)
    if refused:
        lines = [
            f"  {label}, operator{'s' * (len(indices) > 1)} {listing(sorted(indices))}: {reason}."
            for (label, reason), indices in refused.items()
        ]
        title = source.origin.name or "the model"
        first = (
            f"{count(sum(map(len, refused.values())), 'operator')} of {title} cannot be converted to TFLite:"
        )
        last = "Replace them, or export the model without them and do their work outside it."
        raise UnsupportedError("\n".join([first, *lines, last]))


def _refusals(graph: Graph, source: Graph) -> Iterator[tuple[Node, str]]:
    for node in graph.nodes:
        if reason := why_not(node):
            served = [source.by_index[index] for index in node.source_indices if index in source.by_index]
            same = (old for old in served if old.op == node.op)
            yield next(same, served[0] if served else node), reason
