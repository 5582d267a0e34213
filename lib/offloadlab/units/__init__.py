"""Units: the groups of nodes that a target takes or refuses whole, and the patterns that find them."""

from offloadlab.units.grouping import base_units, fuse_graph, fused_units
from offloadlab.units.patterns import Op, Operand, chain, op, operand
from offloadlab.units.search import Search
from offloadlab.units.unit import Unit

__all__ = [
    "Op",
    "Operand",
    "Search",
    "Unit",
    "base_units",
    "chain",
    "fuse_graph",
    "fused_units",
    "op",
    "operand",
]
