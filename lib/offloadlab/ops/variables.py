"""A runtime's variables. Their contents are values like any other, so reading and assigning only copy.

The graph's `state` pairs the contents that a frame starts with and those that it ends with.
"""

from offloadlab.ir import Node
from offloadlab.ops.registry import Op, register

READ, ASSIGN = "read_variable", "assign_variable"
DECLARE, INITIALISE = "declare_variable", "initialise_variables"
"""These two compute nothing. They keep the rows of the file's operators, which the runtime needs."""


def is_variable_operator(node: Node) -> bool:
    return node.op in (READ, ASSIGN, DECLARE, INITIALISE)


for name in (READ, ASSIGN):
    register(name, Op(lambda node: node.input(0).type, lambda node, arithmetic: lambda x: x))
for name in (DECLARE, INITIALISE):
    register(name, Op(lambda node: (), lambda node, arithmetic: list))
