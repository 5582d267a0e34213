"""Where LiteRT would spoil a tensor of a sound graph. A rewrite must not add such a place."""

from offloadlab import formats
from offloadlab.ir import Graph, Node
from offloadlab.ops import Trait, has


def overwritten_tensors(graph: Graph) -> int:
    """At how many places the graph's own runtime could overwrite a tensor that is still needed.

    LiteRT lets a reshape share its operand's buffer, and an elementwise operator work in place. Before it
    does, it counts the readers of the first and the last tensor in that buffer, but of none between them.
    """
    if formats.of(graph).runtime != "litert":
        return 0

    def shares_buffer(node: Node | None) -> bool:
        return node is not None and (node.op in ("reshape", "softmax") or _computes_in_place(node))

    def is_overwritten(reshape: Node) -> bool:
        reader = graph.only_reader(reshape.output)
        return is_overwritten(reader) if reader and reader.op == "reshape" else shares_buffer(reader)

    return sum(
        is_overwritten(node)
        for node in graph.nodes
        if node.op == "reshape"
        and len(graph.consumers[node.input(0)]) + (node.input(0) in graph.outputs) > 1
        and shares_buffer(graph.producer.get(node.input(0)))
    )


def _computes_in_place(node: Node) -> bool:
    return has(node, Trait.ELEMENTWISE) and not has(node, Trait.CONVERTS)
