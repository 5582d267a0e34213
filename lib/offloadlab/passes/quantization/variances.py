"""A variance whose squares 16 bits cannot hold, as a product that sums them before it rounds."""

from collections.abc import Mapping

from offloadlab import ops
from offloadlab.ir import Graph, Node, Value
from offloadlab.passes.expansion import in_place_of, with_nodes
from offloadlab.passes.quantization.calibration import Observed

_FEWEST_STEPS = 4
"""One outlier sets the squares' scale. Below this many steps, too many of the other rows' round to 0."""


def with_summed_squares(graph: Graph, seen: Mapping[Value, Observed]) -> Graph:
    """Only where the samples need it, since some accelerators have no product of two tensors."""
    replacements: dict[Node, list[Node]] = {}
    for mean in (node for node in graph.nodes if node.op == "mean" and node.output in seen):
        square = _square_before(graph, mean)
        if square and seen[mean.output].least < _FEWEST_STEPS * seen[square.output].greatest / 32767:
            x, width = square.input(0), square.output.shape[-1]
            total = ops.batch_matmul(ops.reshape(x, (-1, 1, width)), ops.reshape(x, (-1, width, 1)))
            variance = ops.multiply(ops.reshape(total, mean.output.shape), 1 / width)
            replacements |= {square: [], mean: in_place_of(graph, [mean], variance)}
    return with_nodes(graph, replacements)


def _square_before(graph: Graph, mean: Node) -> Node | None:
    """The product of a tensor with itself, if nothing but this mean of its rows reads it."""
    squares = mean.input(0)
    node = graph.producer.get(squares)
    if node is None or node.op != "multiply" or node.inputs[0] is not node.inputs[1]:
        return None
    is_of_rows = tuple(mean.attrs["axes"]) == (squares.type.rank - 1,)
    return node if graph.only_reader(squares) and is_of_rows and node.attrs["activation"] == "none" else None
