"""Plants faults in every offloaded operator of a plan, and asks the verifier about each.

An operator's local error depends only on its own traced inputs and results. So the plan is compiled and
traced once, each fault goes into a copy of that trace, and the verifier's own judge sees the operator again.
`end_to_end` does the same through `ol.inject` and `ol.compare`, which takes a whole run for each fault.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

import offloadlab as ol
from offloadlab import formats, reference
from offloadlab.comparison.local_error import Judge
from offloadlab.datasets.inputs import generated_samples
from offloadlab.datasets.random_inputs import random_inputs
from offloadlab.ir import Graph
from offloadlab.partitioning import compile_plan


@dataclass(frozen=True)
class Site:
    """An operator's result, with what a fault needs to know of it."""

    value: ol.Value
    channel_axis: int
    is_index: bool
    seed: int

    @property
    def zero(self):
        return self.value.quant.zero_points[0] if self.value.quant else 0

    def pick(self, among, how_many=None):
        return np.random.default_rng(self.seed).choice(among, how_many, replace=False)

    def size_of(self, y, steps, share):
        """So many steps for integers, and that share of the largest magnitude for floats."""
        return steps if self.value.type.is_integer else share * np.abs(y[np.isfinite(y)]).max(initial=0)


def offset(y, site):
    return y + site.size_of(y, 3, 1e-3)


def wrong_scale(y, site):
    return (y - site.zero) * (1.1 if site.value.type.is_integer else 1.01) + site.zero


def wrong_zero_point(y, site):
    """It is left out or, where it is 0, it is that of the type with the other sign."""
    return y - (site.zero or 128) if site.value.quant else y


def swapped_channels(y, site):
    channels = np.moveaxis(y.copy(), site.channel_axis, 0)
    if len(channels) > 1:
        pair = site.pick(len(channels), 2)
        channels[pair] = channels[pair[::-1]]
    return np.moveaxis(channels, 0, site.channel_axis)


def dropped_channel(y, site):
    channels = np.moveaxis(y.copy(), site.channel_axis, 0)
    channels[site.pick(len(channels))] = site.zero
    return np.moveaxis(channels, 0, site.channel_axis)


def stuck_output(y, site):
    return np.full_like(y, site.zero)


def one_wrong_value(y, site):
    changed, place = y.copy(), site.pick(y.size)
    changed.flat[place] = (
        y.flat[place] ^ 16 if site.value.type.is_integer else y.flat[place] + site.size_of(y, 0, 0.01)
    )
    return changed


def index_off_by_one(y, site):
    """An index is one too high. Other results are written one place further along their longest axis."""
    return y + 1 if site.is_index else np.roll(y, 1, int(np.argmax(y.shape)))


CHANGES = (
    offset,
    wrong_scale,
    wrong_zero_point,
    swapped_channels,
    dropped_channel,
    stuck_output,
    one_wrong_value,
    index_off_by_one,
)
WRONG_PADDING = "wrong_padding"
"""All of a window's padding is put in front, or behind if it was there. It needs the operator's inputs."""
KINDS = (*(change.__name__ for change in CHANGES), WRONG_PADDING)


def site_of(graph, node):
    value = node.output
    is_first = formats.of(graph).layout == "NCHW" and value.type.rank == 4
    return Site(value, 1 if is_first else -1, node.op in ("arg_max", "arg_min"), node.index)


def changed(change, array, site):
    """In the array's own dtype, with integers saturating as in `ol.inject`."""
    if array.dtype.kind == "f":
        return np.asarray(change(np.atleast_1d(array), site), array.dtype).reshape(array.shape)
    limits = np.iinfo(array.dtype)
    wide = np.rint(change(np.atleast_1d(array).astype(np.int64), site))
    return wide.clip(limits.min, limits.max).astype(array.dtype).reshape(array.shape)


def wrongly_padded(graph, node):
    """The graph with that fault in the node, or None if the node pads no window."""
    padding = node.attrs.get("padding") if "strides" in node.attrs and "transpose" not in node.op else None
    if not padding or not any(padding):
        return None
    half = len(padding) // 2
    totals = tuple(before + after for before, after in zip(padding[:half], padding[half:], strict=True))
    moved = totals + (0,) * half if any(padding[half:]) else (0,) * half + totals
    wrong = replace(node, attrs={**node.attrs, "padding": moved})
    return Graph(
        graph.inputs, graph.outputs, tuple(wrong if n is node else n for n in graph.nodes), graph.origin
    )


@dataclass(frozen=True)
class Planted:
    index: int
    kind: str
    coverage: str
    exceeds: bool
    """Whether it takes the operator past the manual's tolerance on the default inputs."""
    can_exceed: bool
    """Whether it does so on those, on a real sample or on other noise."""
    caught: bool
    """Whether the operator is a culprit on the default inputs."""


class Bench:
    """A sound run with default inputs, and its traces. `real_samples` help to tell which faults matter."""

    def __init__(self, plan, real_samples=()):
        self.result = ol.compare(plan)
        self.plan, self._arithmetic = self.result.part or plan, plan.arithmetic
        used = [inputs for name, inputs in generated_samples(plan.graph) if name in self.result.source]
        others = [*real_samples, random_inputs(plan.graph, 1)]
        self._defaults = len(used)
        self._traces = (
            [compile_plan(self.plan).trace(x) for x in (*used, *others)] if self.result.samples else []
        )

    def plant(self, operator, kinds=KINDS):
        node, probe = operator.row.node, operator.probe
        alone = cache(lambda sample: probe.alone(self._traces[sample], self._arithmetic))
        for kind in kinds:
            if not node.output.type.size or node.output.dtype == "bool":
                continue
            caught = exceeds = can_exceed = False
            for sample, trace in enumerate(self._traces):
                faulty = self._with_fault(kind, node, probe, trace, alone(sample))
                if faulty is None:
                    break
                is_past = any(map(self._is_past_tolerance, faulty, faulty.values(), alone(sample)))
                exceeds, can_exceed = exceeds or (is_past and sample < self._defaults), can_exceed or is_past
                if sample < self._defaults and not caught:
                    judge = Judge(self.plan.graph, {**trace, **faulty}, self._arithmetic, sample)
                    caught = not judge.local(probe, alone(sample)).within_tolerance
                if can_exceed and (caught or sample >= self._defaults - 1):
                    break
            if faulty is not None:
                yield Planted(operator.index, kind, operator.coverage, exceeds, can_exceed, caught)

    def _with_fault(self, kind, node, probe, trace, alone):
        """The probe's results. A fault that the trace cannot show is carried to them by the reference."""
        graph, site = probe.graph, site_of(self.plan.graph, node)
        change = next((change for change in CHANGES if change.__name__ == kind), None)
        if change and site.value in graph.outputs:
            return {
                y: changed(change, trace[y], site) if y is site.value else trace[y] for y in graph.outputs
            }

        def disturb(reader, arrays):
            pairs = zip(reader.inputs, arrays, strict=True)
            return [changed(change, array, site) if value is site.value else array for value, array in pairs]

        if not change and (graph := wrongly_padded(graph, node)) is None:
            return None
        program = reference.prepare(graph, self._arithmetic)
        results = program.run([trace[value] for value in graph.inputs], disturb if change else None)
        triples = zip(graph.outputs, results, alone, strict=True)
        return {y: np.where(wrong == right, trace[y], wrong) for y, wrong, right in triples}

    def _is_past_tolerance(self, value, actual, expected):
        """The manual's table, restated without the verifier's code."""
        error = np.abs(actual.astype(np.float64) - expected).max()
        if value.type.is_float:
            return error > 1e-4 * np.abs(expected).max() + 1e-6
        return error > (0 if value.quant is None and value.dtype in ("int32", "int64") else 1)


def end_to_end(plan, index, change):
    """Whether `ol.compare` names the operator, with the fault injected into the running plan."""
    site = site_of(plan.graph, plan.graph.by_index[index])
    result = ol.compare(ol.inject(plan, index, lambda y: changed(change, y.astype(site.value.dtype), site)))
    return result.verdict == "mismatch" and index in [culprit.index for culprit in result.culprits]
