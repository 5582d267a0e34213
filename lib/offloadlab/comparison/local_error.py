"""Judges what one probe computed from the inputs that it was given."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from offloadlab import reference
from offloadlab.base.cache import cached
from offloadlab.base.errors import ModelError, UnsupportedError
from offloadlab.comparison import float_bounds, hidden_steps, indices, noise
from offloadlab.comparison.limits import allowed_error, last_bit, scale_of
from offloadlab.comparison.probes import Probe
from offloadlab.comparison.stats import ErrorStats, measure
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.ops.arithmetic import FLOAT32_RATIOS, LITERT, TFLITE_MICRO
from offloadlab.partitioning import Tolerance
from offloadlab.partitioning.interfaces import LAST_BITS

_LARGEST_FLOAT16 = float(np.finfo(np.float16).max)


@cached
def _with_float32_ratios(graph: Graph) -> reference.Program:
    return reference.Program(graph, FLOAT32_RATIOS, fallback=True, second_opinion=False)


@dataclass(frozen=True)
class Judge:
    """For one traced sample of a model."""

    model: Graph
    traced: Mapping[Value, Array]
    arithmetic: str
    sample: int

    def against(self, probe: Probe, expected: Sequence[Array]) -> ErrorStats:
        """The error of the probe's results, by its stated tolerance alone."""
        return reduce(add, self.each_against(probe, expected))

    def each_against(self, probe: Probe, expected: Sequence[Array]) -> list[ErrorStats]:
        pairs = zip(probe.graph.outputs, expected, strict=True)
        return [self._measure(probe, value, self.traced[value], wanted) for value, wanted in pairs]

    def local(self, probe: Probe, alone: Sequence[Array]) -> ErrorStats:
        """The same, but an error beyond that is allowed if ties or float rounding explain it."""
        found = []
        for place, (value, wanted) in enumerate(zip(probe.graph.outputs, alone, strict=True)):
            stats = self._measure(probe, value, self.traced[value], wanted)
            if not stats.within_tolerance and self.traced[value].shape == wanted.shape:
                if chooser := indices.chooser_of(value, probe.graph):
                    stats = self._measure(
                        probe, value, self._ties_aside(probe, chooser, value, wanted), wanted
                    )
                elif (
                    value.quant
                    and self.arithmetic == FLOAT32_RATIOS.name
                    and any(node.op == "lstm" for node in probe.nodes)
                ):
                    stats = self._with_other_rounding(probe, value, wanted, place)
                elif value.quant:
                    stats = self._with_hidden_step(probe, value, wanted, place) or stats
                elif bounds := self._float_bounds(probe):
                    stats = self._with_bound(probe, value, wanted, bounds[place])
            found.append(stats)
        return reduce(add, found)

    def tolerance(self, probe: Probe, value: Value) -> Tolerance:
        tolerance = probe.tolerance
        if slack := sum(noise.dynamic_range_error(node, self.traced) for node in probe.nodes):
            tolerance = replace(tolerance, absolute=tolerance.absolute + slack)
        return indices.for_value(tolerance, value, self.model)

    def overflows(self, probe: Probe, alone: Sequence[Array]) -> bool:
        """Whether a result is infinite only because float16 cannot hold it."""
        in_float16 = probe.tolerance.precision == "float16"
        infinite = {
            place: np.isinf(self.traced[value])
            for place, value in enumerate(probe.graph.outputs)
            if value.dtype == "float16" or (in_float16 and value.type.is_float)
        }
        if not any(map(np.any, infinite.values())):
            return False
        given = self._given(probe)
        if not all(np.isfinite(x).all() for x in given):
            return False
        with suppress(ModelError, UnsupportedError):
            alone = float_bounds.exact(probe.graph, given, self.arithmetic)
        return any(
            (where & np.isfinite(alone[place]) & (np.abs(alone[place]) > _LARGEST_FLOAT16)).any()
            for place, where in infinite.items()
        )

    def _measure(self, probe: Probe, value: Value, actual: Array, expected: Array) -> ErrorStats:
        return measure(actual, expected, value.type, self.tolerance(probe, value), self.sample)

    def _ties_aside(self, probe: Probe, chooser: Node, value: Value, expected: Array) -> Array:
        # Both sides chose from the very same scores only if the trace shows them, and with all their bits.
        are_same = chooser.input(0) in self.traced and probe.tolerance.precision == "float32"
        known = reference.prepare(probe.graph, self.arithmetic).trace(self._given(probe))
        slack = None if are_same else probe.tolerance
        return indices.ties_aside(self.traced[value], expected, value, probe.graph, known, slack)

    def _float_bounds(self, probe: Probe) -> list[Array]:
        if any(value.type.is_float for value in probe.graph.inputs):
            with suppress(ModelError, UnsupportedError):
                return float_bounds.bounds(probe.graph, self._given(probe), probe.tolerance, self.arithmetic)
        return []

    def _with_bound(self, probe: Probe, value: Value, expected: Array, bound: Array) -> ErrorStats:
        tolerance = self.tolerance(probe, value)
        if value.type.is_float and last_bit(value.dtype, tolerance) > LAST_BITS["float32"]:
            # With so few bits, the steps inside an operator cost a last bit besides.
            bound = bound + last_bit(value.dtype, tolerance) * scale_of(expected)
        allowed = np.maximum(allowed_error(expected, tolerance), bound)
        stats = measure(self.traced[value], expected, value.type, tolerance, self.sample, allowed)
        return replace(stats, explained=int(stats.within_tolerance))

    def _with_other_rounding(self, probe: Probe, value: Value, expected: Array, place: int) -> ErrorStats:
        """An LSTM enlarges one step of rounding in a gate, at once and again with every time step.

        So it may be as far off as it is when its multipliers are worked out in float32, which is as right.
        """
        other = _with_float32_ratios(probe.graph).run(self._given(probe))[place]
        tolerance = self.tolerance(probe, value)
        allowed = tolerance.steps + np.abs(other.astype(np.int64) - expected)
        stats = measure(self.traced[value], expected, value.type, tolerance, self.sample, allowed)
        is_that = measure(self.traced[value], other, value.type, tolerance, self.sample).within_tolerance
        return (
            replace(stats, explained=1)
            if is_that
            else self._measure(probe, value, self.traced[value], expected)
        )

    def _with_hidden_step(self, probe: Probe, value: Value, expected: Array, place: int) -> ErrorStats | None:
        """The error, if every value beyond tolerance is what another rounding inside the probe makes of it.

        One hidden step must explain it, and so must a known arithmetic: a small fault can mimic the first.
        """
        tolerance, found = self.tolerance(probe, value), self.traced[value]
        error = np.abs(found.astype(np.int64) - expected)
        given = self._given(probe)
        nearby = [y[place] == found for y in hidden_steps.nearby_results(probe, given, self.arithmetic)]
        if not nearby:
            return None
        programs = [reference.prepare(probe.graph, each.name) for each in (LITERT, TFLITE_MICRO)]
        known = [each.run(given)[place] == found for each in (*programs, _with_float32_ratios(probe.graph))]
        is_explained = np.any(nearby, axis=0) & np.any(known, axis=0)
        allowed = np.maximum(error * is_explained, tolerance.steps)
        stats = measure(found, expected, value.type, tolerance, self.sample, allowed)
        return replace(stats, explained=1) if stats.within_tolerance else None

    def _given(self, probe: Probe) -> list[Array]:
        return [self.traced[value] for value in probe.graph.inputs]
