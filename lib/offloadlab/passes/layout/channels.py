"""Moves the channels of operators that have a layout, with transposes around each that keep its meaning."""

from offloadlab import ops
from offloadlab.ir import Node
from offloadlab.passes.edits import Edit, is_plain, rebuilt
from offloadlab.passes.layout.axes import inverse, moved_last, transposed_type

# These have no layout, but runtimes that put channels last can only work along the last axis.
_ALONG_CHANNELS = ("softmax", "log_softmax", "instance_norm")


def with_channels(node: Node, last: bool) -> Edit | None:
    """None if the node has no layout, or has that one already."""
    if not is_plain(node):
        return None
    rank, layout = node.input(0).type.rank, node.attrs.get("layout")
    to_last = moved_last(1, rank)
    changes: dict[str, object]
    if layout and layout.endswith("C") != last:
        axes = to_last if last else inverse(to_last)
        changes = {"layout": "".join(layout[axis] for axis in axes)}
    elif last and node.op in _ALONG_CHANNELS and rank > 2 and node.attrs["axis"] % rank == 1:
        axes, changes = to_last, {"axis": rank - 1}
    else:
        return None
    inputs = (ops.transpose(node.input(0), axes), *node.inputs[1:])
    moved = rebuilt(node, inputs, [transposed_type(value.type, axes) for value in node.outputs], **changes)
    replacements = {
        old: ops.transpose(new, inverse(axes)) for old, new in zip(node.outputs, moved.outputs, strict=True)
    }
    form = f"the same operators with their channels {'last' if last else 'first'}"
    proof = None if node.output.type.is_float else "the transposes around each operator undo its new layout"
    return Edit((node,), replacements, form, proof)
