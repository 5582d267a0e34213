"""`composite`: one operator of a file that decomposes into several of ours, such as a Gemm with alpha.

Attribute `body` is the Graph that does so. Its inputs pair with the node's first inputs; the node's other
inputs are the constants that the body was made from.
"""

from offloadlab.ir import Array, Node
from offloadlab.ops import registry
from offloadlab.ops.arithmetic import Arithmetic
from offloadlab.ops.registry import Kernel, Op

COMPOSITE = "composite"


def _prepare(node: Node, arithmetic: Arithmetic) -> Kernel:
    body = node.attrs["body"]
    pairs = (*zip(body.inputs, node.inputs, strict=False), *zip(body.outputs, node.outputs, strict=True))
    if any(outer is None or inner.type != outer.type for inner, outer in pairs):
        raise registry.no_kernel(node, "other types than it has in its file")
    steps = [(inner, registry.prepare(inner, arithmetic)) for inner in body.nodes]

    def kernel(*arrays: Array) -> list[Array | None]:
        values = dict(zip(body.inputs, arrays, strict=False))
        for inner, step in steps:
            operands = [value and values.get(value, value.data) for value in inner.inputs]
            values.update(zip(inner.outputs, registry.evaluate(inner, step, operands), strict=True))
        return [values.get(value, value.data) for value in body.outputs]

    return kernel


def _macs(node: Node) -> int:
    return sum(registry.macs(inner) or 0 for inner in node.attrs["body"].nodes)


registry.register(
    COMPOSITE, Op(lambda node: [value.type for value in node.attrs["body"].outputs], _prepare, _macs)
)
