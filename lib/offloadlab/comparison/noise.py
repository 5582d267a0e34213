"""Tolerances for models that enlarge harmless differences.

Two correct float implementations differ in the last bits. A quantizer turns some of those into whole steps,
float16 adds more at every operator, and later layers enlarge both. No fixed tolerance can judge such outputs.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from offloadlab import reference
from offloadlab.comparison.float_bounds import DEVIATIONS
from offloadlab.comparison.indices import is_index
from offloadlab.comparison.limits import last_bit, scale_of
from offloadlab.comparison.stats import ErrorStats, measure
from offloadlab.ir import OPAQUE, Array, Graph, Node, Value
from offloadlab.ir.control import all_nodes, all_producers
from offloadlab.ops import Trait, has
from offloadlab.ops.kernel_steps import centred
from offloadlab.ops.products import PRODUCTS
from offloadlab.partitioning import Tolerance
from offloadlab.partitioning.interfaces import LAST_BITS

_QUANTIZER_NOISE = 1e-5
"""Before a quantizer. It is enough to flip the values that lie on the edge of a step."""
_FLOAT32_NOISE = 1e-6
"""Before any other operator. It is about what another order of a few hundred additions changes."""
_DRAWS = 4099
_SEEDS_FOR_FEW_BITS = 4
_INT8_LEVEL = 4
"""The `accuracy_level` with which a file lets a runtime round an operator's data to 8 bits."""


def is_dynamic_range(node: Node) -> bool:
    """Whether it multiplies float data by quantized weights, for which a runtime quantizes the data too."""
    if node.attrs.get("accuracy_level") == _INT8_LEVEL:
        return node.input(2).data is not None
    if node.op not in PRODUCTS:
        return False
    data, weights = node.input(0), node.input(1)
    return data.type.is_float and weights.quant is not None and weights.data is not None


def dynamic_range_error(node: Node, values: Mapping[Value, Array]) -> float:
    """How far two correct runtimes can differ on such an operator; 0 for any other.

    The file leaves the 8-bit grid to them: LiteRT often centres it on 0, and XNNPACK spans the data's range.
    Either way a step is at most max|x| / 127, and each side is off by a uniform error within half a step.
    Values below half a step are the exception: they all become 0, as the floor of a spectrum does beside its
    peak, so their errors add up and do not cancel.
    """
    if not is_dynamic_range(node) or node.input(0) not in values:
        return 0
    if node.op not in PRODUCTS:
        return _blocked_error(node, values[node.input(0)])
    given, weights, product = values[node.input(0)], node.input(1), PRODUCTS[node.op]
    data = np.abs(given)
    assert weights.quant is not None and weights.data is not None
    step = float(data.max(initial=0, where=np.isfinite(data))) / 127
    real = centred(weights, np.float32)(weights.data) * weights.quant.arrays(weights.type.rank)[0]
    summed = tuple(set(range(real.ndim)) - set(product.weight_axes(node)))
    at_worst, deviation = np.abs(real).sum(summed), np.sqrt(np.square(real).sum(summed) * 2 / 12)
    lost = product.bind(node, real.astype(np.float32))(np.where(data < step / 2, given, 0).astype(np.float32))
    likely = step * DEVIATIONS * deviation + np.abs(lost).max(initial=0)
    return float(np.minimum(step * at_worst, likely).max(initial=0))


def _blocked_error(node: Node, data: Array) -> float:
    """For weights in blocks, whose file asks for 8-bit data. Only the runtime's side rounds it.

    The step is that of the ordinary values, so the damage that an outlier does to its block is not excused.
    """
    scales = np.asarray(node.input(2).data, np.float64).reshape(node.attrs["units"], -1)
    largest_weights = scales * 2 ** (node.attrs["bits"] - 1)
    deviation = np.sqrt(node.attrs["block_size"] * np.square(largest_weights).sum(1) / 12)
    return float(np.min(scale_of(data)) / 127 * DEVIATIONS * deviation.max(initial=0))


def with_allowance(
    errors: Sequence[ErrorStats],
    graph: Graph,
    arithmetic: str,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    tolerance: Tolerance,
) -> list[ErrorStats]:
    """The outputs' errors, each held to twice what noise causes if that is more than its tolerance."""
    allowed = list(errors)
    for changes in _changes(graph, arithmetic, inputs, outputs, tolerance):
        for place, (stats, change) in enumerate(zip(errors, changes, strict=True)):
            factor = 2 * change
            if not allowed[place].within_tolerance and stats.excess / allowed[place].excess < factor < np.inf:
                allowed[place] = replace(
                    stats, tolerance=stats.tolerance * factor, excess=stats.excess / factor
                )
        if all(stats.within_tolerance for stats in allowed):
            break
    return allowed


def _changes(
    graph: Graph, arithmetic: str, inputs: Sequence[Array], outputs: Sequence[Array], tolerance: Tolerance
) -> Iterator[list[float]]:
    """For each run with noise in the floats, how far each output moves, as a multiple of its tolerance."""

    def change(value: Value, moved: Array, output: Array) -> float:
        if moved.shape != output.shape or is_index(value, graph):
            return 0
        both_finite = np.where(np.isfinite(moved) & np.isfinite(output), moved, output)
        return measure(both_finite, output, value.type, tolerance).excess

    bits = [last_bit(value.dtype, tolerance) for value in all_producers(graph) if value.type.is_float]
    # With few bits the noise is no larger than the real rounding, so one draw of it can fall short.
    seeds = 0 if not bits else _SEEDS_FOR_FEW_BITS if max(bits) > LAST_BITS["float32"] else 1
    # A value on the very edge of a step is flipped by one of the two signs, however small the model.
    for seed, sign in product(range(seeds), (1, -1)):
        disturb = partial(_disturbed, graph, tolerance, sign, np.random.default_rng(seed))
        moved = reference.prepare(graph, arithmetic).run(inputs, disturb)
        yield list(map(change, graph.outputs, moved, outputs))


def quantizes_floats(graph: Graph) -> bool:
    return any(_quantizes_computed_floats(graph, node) for node in all_nodes(graph))


def _disturbed(
    graph: Graph, tolerance: Tolerance, sign: int, rng: np.random.Generator, node: Node, arrays: list[Any]
) -> list[Any]:
    if has(node, Trait.MOVES, Trait.JOINS):
        return arrays
    least = _QUANTIZER_NOISE if _quantizes_computed_floats(graph, node) else _FLOAT32_NOISE

    def with_noise(value: Value | None, array: Any) -> Any:
        if value is None or not value.type.is_float:
            return array
        is_rounded = tolerance.precision != "float32"
        if not is_rounded and (value.is_constant or value not in all_producers(graph)):
            return array
        size = max(least, last_bit(value.dtype, tolerance) / 2)
        return np.asarray(array * (1 + sign * size * _noise_for(array, rng)), array.dtype)

    # The other operands of an unknown operator may be sizes or scales, which nothing rounds.
    count = 1 if node.op == OPAQUE else len(arrays)
    return [*map(with_noise, node.inputs[:count], arrays), *arrays[count:]]


def _noise_for(array: Array, rng: np.random.Generator) -> Array:
    """Equal values get equal noise, as they round alike. In a flat area it then adds up."""
    draws = rng.standard_normal(_DRAWS)
    with np.errstate(over="ignore"):
        leading_bits = array.astype(np.float32).view(np.uint32) >> 13
    return np.asarray(draws[leading_bits % _DRAWS])


def _quantizes_computed_floats(graph: Graph, node: Node) -> bool:
    data = node.optional_input(0)
    if data is None or not data.type.is_float or data.is_constant or data not in all_producers(graph):
        return False
    # Between two opaque operators, the shape may be known only at run time.
    if node.op == all_producers(graph)[data].op == OPAQUE:
        return False
    gives_steps = any(value.dtype in ("int8", "uint8", "int16", "uint16") for value in node.outputs)
    has_integer_weights = any(
        value.is_constant and value.dtype in ("int8", "uint8") for value in node.operands
    )
    return gives_steps or has_integer_weights
