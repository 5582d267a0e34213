"""Copies that help a compiler: of a result, so that it fuses nothing there, and of packed weights."""

import math
from collections.abc import Iterator

import numpy as np

from offloadlab import ops
from offloadlab.ir import Node, Value
from offloadlab.passes.edits import Edit, in_shape, is_plain, rebuilt
from offloadlab.passes.movement.weights import copying, has_exact_convolution, with_data

_PROOF = "a window of one value, with a weight of one and no change of scale, copies that value"


def copies_behind(node: Node) -> Iterator[Edit]:
    """Its results passed through a 1×1 pool, or a 1×1 convolution. Compilers remove a plain identity."""
    if not is_plain(node) or not all(map(has_exact_convolution, node.outputs)):
        return
    for form, copy in (("pool", _pooled), ("convolution", _convolved)):
        replacements = {value: in_shape(copy(_as_image(value)), value.shape) for value in node.outputs}
        yield Edit((node,), replacements, f"a 1×1 {form} that only copies", _PROOF)


def unpacked(node: Node) -> Iterator[Edit]:
    """A layer whose file has its weights in a form of its own, such as four bits each, with plain ones."""
    w = node.input(1) if ops.has(node, ops.Trait.WEIGHTED) else None
    if w is not None and w.encoding is not None and w.data is not None:
        layer = rebuilt(node, (node.inputs[0], with_data(w, w.data), *node.inputs[2:]))
        form = f"the same layer with its weights stored as {w.dtype}"
        yield Edit((node,), {node.output: layer.output}, form, "every weight keeps its value")


def _as_image(value: Value) -> Value:
    shape = (1, 1, *value.shape) if value.shape else (1, 1)
    return in_shape(value, (1, math.prod(shape[:-2]), *shape[-2:]))


def _pooled(x: Value) -> Value:
    return ops.max_pool2d(x, 1)


def _convolved(x: Value) -> Value:
    return copying(x, np.ones((1, 1, 1, x.shape[3])), depthwise=True)
