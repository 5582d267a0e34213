"""The range of each float tensor that matters to what follows. Error beyond it is discarded, and harmless."""

import math
from collections.abc import Mapping, Sequence

from offloadlab.comparison.metrics import Metric, numbers_of
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.ops import Trait, has
from offloadlab.ops.kernel_steps import REAL_BOUNDS

Bounds = tuple[float, float]
EVERYTHING: Bounds = REAL_BOUNDS["none"]

_LOGIT = math.log(2**17)
"""Past this logit a probability is within half a 16-bit step of 0 or 1."""
_EIGHT_BIT_LOGIT = math.log(2**9)
_KEEP_ORDER = ("max_pool1d", "max_pool2d", "max_pool3d", "reduce_max", "reduce_min")
_METRIC_NOISE = 1e-3


def useful_ranges(
    graph: Graph, exact: Mapping[Value, Array], outputs: Mapping[Value, Bounds], is_eight_bit: bool
) -> dict[Value, Bounds]:
    """For each value that is read or returned, a range to which it can be clipped without harm.

    `exact` holds the graph's tensors, stacked by sample. `outputs` has the ranges that matter of its outputs.
    """
    logit = _EIGHT_BIT_LOGIT if is_eight_bit else _LOGIT
    useful = {value: outputs.get(value, EVERYTHING) for value in graph.outputs}
    for node in reversed(graph.nodes):
        for place, value in enumerate(node.operands):
            if value.is_constant:
                continue
            if has(node, Trait.JOINS) or (place == 0 and (has(node, Trait.MOVES) or node.op in _KEEP_ORDER)):
                needed = _hull([useful.get(result, EVERYTHING) for result in node.outputs])
            else:
                needed = _read_by(node, exact.get(value), logit)
            useful[value] = _hull([needed, useful.get(value, needed)])
    return useful


def _hull(ranges: Sequence[Bounds]) -> Bounds:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _read_by(node: Node, data: Array | None, logit: float) -> Bounds:
    match node.op:
        case "clip":
            return min(node.attrs["min"], node.attrs["max"]), node.attrs["max"]
        case "sigmoid":
            return -logit, logit
        case "tanh":
            return -logit / 2, logit / 2
        case "hard_swish":
            return -3, math.inf
        case "softmax" if data is not None and data.size and node.attrs.get("beta", 1) == 1:
            # Scores so far below their row's best that all of them together would round to 0.
            axis = node.attrs["axis"] % node.input(0).type.rank + 1
            floor = float(data.max(axis).min()) - logit - math.log(data.shape[axis])
            return (floor, math.inf) if math.isfinite(floor) else EVERYTHING
    return REAL_BOUNDS.get(node.op, EVERYTHING)


def ignored_by(metric: Metric, outputs: Sequence[Array], held: Sequence[Bounds]) -> list[Bounds]:
    """For each output, the range that it can hold if clipping to that leaves the metric as it is.

    The two ends are tried apart. `outputs` are the exact ones, stacked by sample.
    """
    samples = [list(arrays) for arrays in zip(*outputs, strict=True)]
    perfect = [numbers_of(metric, sample, sample) for sample in samples]

    def notices(place: int, bounds: Bounds) -> bool:
        for sample, best in zip(samples, perfect, strict=True):
            clipped = [y.clip(*bounds) if at == place else y for at, y in enumerate(sample)]
            found = numbers_of(metric, sample, clipped)
            if found.keys() != best.keys() or not all(_is_as_good(found[key], best[key]) for key in best):
                return True
        return False

    def ignored(place: int, low: float, high: float) -> Bounds:
        clips_low, clips_high = (outputs[place] < low).any(), (outputs[place] > high).any()
        # A metric that does not notice a stuck output says nothing about that output.
        if not (clips_low or clips_high) or not any(notices(place, (end, end)) for end in (low, high)):
            return EVERYTHING
        return (
            low if clips_low and not notices(place, (low, math.inf)) else -math.inf,
            high if clips_high and not notices(place, (-math.inf, high)) else math.inf,
        )

    return [ignored(place, *bounds) for place, bounds in enumerate(held)]


def _is_as_good(found: float, best: float) -> bool:
    return found >= best - _METRIC_NOISE * max(abs(best), 1)
