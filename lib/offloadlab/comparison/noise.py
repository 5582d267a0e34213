"""Tolerances for models that quantize floats at run time.

Two correct float implementations differ in the last bits. In front of a quantizer that flips some
values by a whole step, and later layers enlarge it, so no fixed tolerance can judge such outputs.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

import numpy as np

from offloadlab import ops, reference
from offloadlab.comparison.stats import difference
from offloadlab.ir import OPAQUE, Array, Graph, Node, Value, rewrite
from offloadlab.ops.kernel_steps import centred
from offloadlab.ops.products import PRODUCTS
from offloadlab.ops.registry import make_node

RELATIVE_NOISE = 1e-5
# A sum of independent uniform errors passes this many standard deviations less often than once in 10^13.
_DEVIATIONS = 8


def is_dynamic_range(node: Node) -> bool:
    """Whether it multiplies float data by quantized weights, for which a runtime quantizes the data too."""
    if node.op not in PRODUCTS:
        return False
    data, weights = node.input(0), node.input(1)
    return data.type.is_float and weights.quant is not None and weights.data is not None


def dynamic_range_error(node: Node, values: Mapping[Value, Array]) -> float:
    """How far two correct runtimes can differ on such an operator; 0 for any other.

    The file leaves the 8-bit grid to them: LiteRT often centres it on 0, and XNNPACK spans the data's range.
    Either way a step is at most max|x| / 127, and each side is off by a uniform error within half a step.
    """
    if not is_dynamic_range(node) or node.input(0) not in values:
        return 0
    data, weights = np.abs(values[node.input(0)]), node.input(1)
    assert weights.quant is not None and weights.data is not None
    step = float(data.max(initial=0, where=np.isfinite(data))) / 127
    real = np.abs(centred(weights, np.float32)(weights.data)) * weights.quant.arrays(weights.type.rank)[0]
    summed = tuple(set(range(real.ndim)) - set(PRODUCTS[node.op].weight_axes(node)))
    at_worst, deviation = real.sum(summed), np.sqrt(np.square(real).sum(summed) * 2 / 12)
    return step * float(np.minimum(at_worst, _DEVIATIONS * deviation).max(initial=0))


def sensitivity(
    graph: Graph, arithmetic: str, inputs: Sequence[Array], outputs: Sequence[Array]
) -> list[float]:
    """For each output, the largest change that the noise causes. All 0 without such a quantizer."""
    largest = [0.0] * len(outputs)
    quantizers = {node for node in graph.nodes if _quantizes_computed_floats(graph, node)}
    # A value on the very edge of a step is flipped by one of the two signs, however small the model.
    for sign in (1, -1) if quantizers else ():
        moved = reference.prepare(_disturbed(graph, quantizers, sign), arithmetic).run(inputs)
        changes = (np.abs(difference(a, b)) for a, b in zip(moved, outputs, strict=True))
        largest = [
            float(change.max(initial=so_far, where=np.isfinite(change)))
            for change, so_far in zip(changes, largest, strict=True)
        ]
    return largest


def _disturbed(graph: Graph, quantizers: Set[Node], sign: int) -> Graph:
    rng = np.random.default_rng(0)

    def with_noise(node: Node) -> list[Node]:
        data = node.input(0)
        factor = ops.constant(1 + sign * RELATIVE_NOISE * rng.standard_normal(data.shape), data.dtype)
        noise = make_node("multiply", (data, factor), {"activation": "none"})
        return [noise, replace(node, inputs=(noise.output, *node.inputs[1:]))]

    return rewrite(graph, {node: with_noise(node) for node in graph.nodes if node in quantizers})


def _quantizes_computed_floats(graph: Graph, node: Node) -> bool:
    data = node.optional_input(0)
    if data is None or not data.type.is_float or data.is_constant or data not in graph.producer:
        return False
    # Between two opaque operators, the shape may be known only at run time.
    if node.op == graph.producer[data].op == OPAQUE:
        return False
    gives_steps = any(value.dtype in ("int8", "uint8", "int16", "uint16") for value in node.outputs)
    has_integer_weights = any(
        value.is_constant and value.dtype in ("int8", "uint8") for value in node.operands
    )
    return gives_steps or has_integer_weights
