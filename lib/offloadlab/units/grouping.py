"""The units that a graph has before any target looks at it."""

from offloadlab.ir import Graph
from offloadlab.units.fusion import is_accumulator
from offloadlab.units.patterns import chain
from offloadlab.units.qdq import quantized_units
from offloadlab.units.search import Search
from offloadlab.units.unit import Unit

# Chains that pass through a wide integer tensor, which no runtime computes on its own.
_UNFUSED = (
    chain("conv2d|conv2d_transpose|dense", "bias_add|add?", "relu?", "requantize"),
    chain("cast", "avg_pool2d", "cast"),
    chain("cast", "mean", "requantize"),
)


def base_units(graph: Graph, qdq: bool = True) -> list[Unit]:
    """In running order: one unit per QDQ group, unless `qdq` is false, and one per other unfolded node."""
    groups = {unit.nodes[-1]: unit for unit in quantized_units(graph)} if qdq else {}
    if not groups:
        return [Unit.of(node) for node in graph.running]
    grouped = {node for unit in groups.values() for node in unit.nodes}
    # A dequantize that groups share has a unit of its own only if something else reads it.
    wanted = {
        *graph.outputs,
        *(value for node in graph.running if node not in grouped for value in node.operands),
    }
    return [
        groups.get(node) or Unit.of(node)
        for node in graph.running
        if node in groups or node not in grouped or (node.op == "dequantize" and node.output in wanted)
    ]


def fused_units(graph: Graph, qdq: bool = True) -> list[Unit]:
    """The base units, with each unfused quantized operator, such as conv2d → requantize, as one.

    Operators that a file has serialized one by one stay apart, since a toolchain is given that very file.
    """
    units = base_units(graph, qdq)
    if not any(node.source is None and node.op in ("requantize", "cast") for node in graph.nodes):
        return units
    search = Search(graph, units, units)
    joined = [unit for tree in _UNFUSED for unit in search.take(tree, accept=_is_one_wide_operator)]
    return sorted([*joined, *search.free], key=lambda unit: graph.position[unit.nodes[-1]])


def _is_one_wide_operator(unit: Unit) -> bool:
    return len(unit.fused) == 1 and is_accumulator(unit.nodes[0].output) and unit.view.source is None


def fuse_graph(graph: Graph, qdq: bool = True) -> Graph:
    """A view of the graph with its units fused. A fused node keeps the index of its main operator."""
    units = fused_units(graph, qdq)
    if all(unit.nodes == unit.fused for unit in units):
        return graph
    folded = [node for node in graph.nodes if node.is_folded and all(x.is_constant for x in node.operands)]
    running = [node for unit in units for node in unit.fused]
    return Graph(graph.inputs, graph.outputs, (*folded, *running), graph.origin.derived(), graph.state)
