"""`aten`: a call of one of PyTorch's kernels, as an ExecuTorch program makes on the host.

Attribute `kernel` names it, and `arguments` are PyTorch's, in order, with an Operand for each tensor. A value
of the graph has the shape that it has in memory. `orders` gives the order of the axes for each result.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.ir import Array, Node, TensorType
from offloadlab.ops.arithmetic import Arithmetic
from offloadlab.ops.aten_kernels import KERNELS
from offloadlab.ops.registry import Kernel, Op, register

ATEN = "aten"

DTYPES = {
    **dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"))),
    **{11: "bool", 15: "bfloat16", 22: "uint16", 27: "uint16", 28: "uint32", 29: "uint64"},
}
"""By PyTorch's codes."""

# They define kernels that have the names and the meaning of others.
_NAMESPACES = ("aten", "quantized_decomposed", "cortex_m", "dim_order_ops", "executorch_prim")


class Operand(NamedTuple):
    position: int
    """Among the node's inputs."""
    order: tuple[int, ...]
    """For each of its axes, the one that it is to PyTorch."""

    def __repr__(self) -> str:
        return f"input {self.position}"


def kernel_name(operator: str, overload: str) -> str | None:
    """Our name for the kernel of an operator such as "aten::topk". None if there is none."""
    namespace, _, name = operator.partition("::")
    names = (f"{name}.{overload}", name) if namespace in _NAMESPACES else ()
    return next((name for name in names if name in KERNELS), None)


def _filled(argument: Any, arrays: Sequence[Array]) -> Any:
    if isinstance(argument, Operand):
        return arrays[argument.position].transpose(np.argsort(argument.order))
    return tuple(_filled(member, arrays) for member in argument) if isinstance(argument, tuple) else argument


def _prepare(node: Node, arithmetic: Arithmetic) -> Kernel:
    function, orders = KERNELS[node.attrs["kernel"]], node.attrs["orders"]
    types = [
        TensorType(tuple(value.shape[axis] for axis in np.argsort(order)), value.dtype)
        for value, order in zip(node.outputs, orders, strict=True)
    ]

    def kernel(*arrays: Array) -> list[Array]:
        try:
            found = function(types[0], *_filled(node.attrs["arguments"], arrays))
        except AttributeError:
            raise ModelError(f"The arguments of {node} do not fit. The program may be damaged.") from None
        results = map(np.asarray, found if isinstance(found, list | tuple) else [found])
        return [_stored(node, *each) for each in zip(results, types, orders, strict=True)]

    return kernel


def _stored(node: Node, result: Array, type: TensorType, order: tuple[int, ...]) -> Array:
    if result.size != type.size:
        raise ModelError(f"A result of {node} has shape {result.shape}, where the file says {type.shape}.")
    return result.reshape(type.shape).astype(type.dtype, copy=False).transpose(order)


def _infer(node: Node) -> TensorType:
    raise ModelError("Only a program says what its kernels give.")


register(ATEN, Op(_infer, _prepare))
