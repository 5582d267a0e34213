"""Layout: where the channels are, and the transposes and pads that a change of layout leaves behind."""

from offloadlab.ir import Graph
from offloadlab.passes.edits import apply, exhaustively
from offloadlab.passes.layout.channels import with_channels
from offloadlab.passes.layout.islands import better_orders
from offloadlab.passes.layout.padding import folded_pad, folded_pads
from offloadlab.passes.movement import merged_transposes

__all__ = [
    "better_orders",
    "cancel_transposes",
    "channels_last",
    "fold_pads",
    "folded_pad",
    "folded_pads",
    "with_channels",
]


def channels_last(graph: Graph) -> Graph:
    """The graph with every window working channels-last, and as few transposes as can be found.

    Its inputs and outputs keep their layout, and convolutions the layout of their weights.
    """
    edits = (edit for node in graph.nodes if (edit := with_channels(node, last=True)))
    return cancel_transposes(apply(graph, edits))


def cancel_transposes(graph: Graph) -> Graph:
    """The graph with transposes moved through the operators that take any order, and merged."""
    return exhaustively(graph, better_orders, merged_transposes)


def fold_pads(graph: Graph) -> Graph:
    """The graph without the pads that the convolutions and pools behind them can do themselves."""
    return exhaustively(graph, folded_pads)
