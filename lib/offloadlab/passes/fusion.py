"""Fusing a bias, a batch norm or a ReLU into the operator before it, as int8 kernels expect.

A ReLU that stood alone would also waste the steps of its input on values that it cuts off.
"""

from collections.abc import Iterator
from dataclasses import replace

from offloadlab.ir import Graph, Node
from offloadlab.units.fusion import absorb

_FOLLOWERS = ("bias_add", "batch_norm", "relu", "relu6", "relu_n1_to_1", "clip")


def fuse_followers(graph: Graph) -> Graph:
    """The float graph with those operators fused. It shares its values with `graph`."""
    return replace(graph, nodes=tuple(_fused_nodes(graph)), origin=graph.origin.derived())


def _fused_nodes(graph: Graph) -> Iterator[Node]:
    absorbed = set()

    def only_reader(node: Node) -> Node | None:
        gives_floats = not node.is_folded and len(node.outputs) == 1 and node.output.type.is_float
        return graph.only_reader(node.output) if gives_floats else None

    for node in graph.nodes:
        if node in absorbed:
            continue
        while (
            (follower := only_reader(node))
            and follower.op in _FOLLOWERS
            and (longer := absorb(node, follower))
        ):
            absorbed.add(follower)
            node = longer
        yield node
