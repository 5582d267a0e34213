"""The graph: immutable typed values, nodes, and the graphs made of them."""

from offloadlab.ir.equality import first_difference, structural_equal
from offloadlab.ir.graph import Graph, Origin, collect, running_order, topological
from offloadlab.ir.node import CALL, OPAQUE, Array, Node, Source, Value, missing_weights
from offloadlab.ir.rewrite import rewrite, with_indices
from offloadlab.ir.sequences import Carrier, in_sequence, with_pairs
from offloadlab.ir.state import State
from offloadlab.ir.types import Quant, TensorType

__all__ = [
    "CALL",
    "OPAQUE",
    "Array",
    "Carrier",
    "Graph",
    "Node",
    "Origin",
    "Quant",
    "Source",
    "State",
    "TensorType",
    "Value",
    "collect",
    "first_difference",
    "in_sequence",
    "missing_weights",
    "rewrite",
    "running_order",
    "structural_equal",
    "topological",
    "with_indices",
    "with_pairs",
]
