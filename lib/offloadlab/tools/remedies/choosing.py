"""Chooses among the forms of a site by compiling each with its neighbours, without the rest of the model."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from offloadlab.base.errors import Error, SetupError
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.ir.control import all_producers
from offloadlab.partitioning import Plan, repartition
from offloadlab.passes.edits import Edit, apart, apply, is_plain
from offloadlab.tools.remedies.evidence import arithmetics_of, holds
from offloadlab.tools.remedies.saving import as_saved
from offloadlab.tools.remedies.sites import FOR_REFUSALS, Site
from offloadlab.tools.remedies.standing import Outcome, Standing
from offloadlab.workers.timeouts import impatiently

# The neighbours' time counts too, so a site's own gain may be a small share of its trial's.
_LEAST_GAIN = 0.02


def placed(plan: Plan, graph: Graph) -> Plan | None:
    """A plan like that one for a rewrite of its graph. None if that cannot be saved, or compiled."""
    saved = as_saved(graph)
    try:
        again = saved and repartition(plan, graph=saved)
        # Some targets compile only when they are asked for the cost.
        return again if again and again.cost else None
    except SetupError:
        raise
    except Error:
        return None


@dataclass(frozen=True, eq=False)
class _Trial:
    plan: Plan
    inputs: list[Array] | None

    @cached_property
    def standing(self) -> Standing:
        return Standing.of(self.plan)

    @cached_property
    def outcome(self) -> Outcome:
        return Outcome.of(self.plan, self.inputs)


@dataclass
class Chooser:
    """A model repeats its blocks, so each trial is kept for all the sites that are built alike."""

    untouchable: frozenset[int] = frozenset()
    """The indices of operators that no edit may touch, besides those that are pinned."""
    _trials: dict[Hashable, _Trial | None] = field(default_factory=dict)

    def may_touch(self, plan: Plan, nodes: Iterable[Node]) -> bool:
        barred = self.untouchable.union(plan.host)
        return all(barred.isdisjoint(node.source_indices) for node in nodes)

    def mendable(self, plan: Plan) -> set[Node]:
        """The host operators that have a form which the target takes. Forms are compiled, but not run."""
        found: set[Node] = set()
        for site in (site for find in FOR_REFUSALS for site in find(plan)):
            if any(node not in plan.home and node not in found for node in site.nodes):
                base, trials = self._ranked(plan, site)
                better = (edit for edit, trial in trials if base and _frees(trial.standing, base.standing))
                found.update(
                    node for edit in islice(better, 1) for node in edit.nodes if node not in plan.home
                )
        return found

    def best(self, plan: Plan, site: Site) -> Edit | None:
        """The form that the target places best, of those that improve on the site and are compiled right."""
        base, trials = self._ranked(plan, site)
        is_refused = not any(node in plan.home for node in site.nodes)
        for edit, trial in trials:
            if base is None or not trial.standing.improves_on(base.standing, _LEAST_GAIN):
                continue
            # A form that is refused too could still join two regions with its reshapes, and mend nothing.
            if is_refused and not _frees(trial.standing, base.standing):
                continue
            faults = trial.outcome.faults
            if (not faults or faults <= base.outcome.faults < math.inf) and _holds(plan, edit):
                return edit
        return None

    def repair(self, plan: Plan, site: Site, values: Mapping[Value, Array]) -> Edit | None:
        """The best form that is compiled right, where the site is not. `values` are a failing run's."""
        base = self._trial(plan, _with_neighbours(plan, site.nodes, 2), values)
        if base is None or not base.outcome.faults:
            return None
        base, trials = self._ranked(plan, site, values)
        for edit, trial in trials:
            is_placed = base and trial.standing.is_no_worse_placed(base.standing)
            if base and is_placed and trial.outcome.mends(base.outcome) and _holds(plan, edit):
                return edit
        return None

    def _ranked(
        self, plan: Plan, site: Site, values: Mapping[Value, Array] | None = None
    ) -> tuple[_Trial | None, list[tuple[Edit, _Trial]]]:
        """The site as it is, and its forms that compile, the best first."""
        if not self.may_touch(plan, site.nodes):
            return None, []
        edits = [edit for edit in site.edits() if self.may_touch(plan, edit.nodes)]
        if not edits:
            return None, []
        # A fault can take three operators to show.
        reach = 1 if values is None else 2
        part = _with_neighbours(plan, {*site.nodes, *(node for edit in edits for node in edit.nodes)}, reach)
        tried = ((edit, self._trial(plan, apply(part, [edit]), values)) for edit in edits)
        trials = sorted(
            ((edit, trial) for edit, trial in tried if trial), key=lambda pair: pair[1].standing.rank
        )
        return self._trial(plan, part, values), trials

    def _trial(self, plan: Plan, part: Graph, values: Mapping[Value, Array] | None) -> _Trial | None:
        faulty = tuple(all_producers(plan.graph)[value].index in part.by_index for value in plan.faults)
        key = (_structure(part, with_scales=values is not None), plan.targets, faulty)
        if key not in self._trials:
            inputs = (
                [values[x] for x in part.inputs] if values and values.keys() >= set(part.inputs) else None
            )
            # A compiler can hang on a form that nobody has given it before.
            with impatiently():
                trial = placed(plan, part)
            self._trials[key] = _Trial(trial, inputs) if trial else None
        return self._trials[key]


def _holds(plan: Plan, edit: Edit) -> bool:
    return holds(plan.graph, edit, arithmetics_of(plan))


def _frees(after: Standing, before: Standing) -> bool:
    return after.host_operators < before.host_operators and after.is_no_worse_placed(before)


def _with_neighbours(plan: Plan, nodes: Iterable[Node], reach: int) -> Graph:
    """Those operators and the offloaded ones around them, since a toolchain fuses moves with neighbours."""
    graph, chosen = plan.graph, set(nodes)
    for _ in range(reach):
        near = {graph.producer.get(x) for node in chosen for x in node.varying}
        near |= {reader for node in chosen for y in node.outputs for reader in graph.consumers.get(y, ())}
        chosen |= {node for node in near if node and node in plan.home and is_plain(node)}
    chosen |= {member for node in chosen if node in plan.home for member in plan.home[node][1].nodes}
    return apart(graph.part(chosen))


def _structure(graph: Graph, with_scales: bool) -> Hashable:
    """The same for graphs that differ only in their weights and, unless asked, their scales."""
    numbers: dict[Value, int] = {}
    quants: dict[Hashable, int] = {}

    def tensor(value: Value | None) -> Hashable:
        if value is None:
            return None
        # Which tensors share a scale can decide a placement, where its size seldom does.
        scale = value.quant if with_scales else quants.setdefault(value.quant, len(quants))
        storage = value.dtype, value.is_constant, value.encoding is None
        return numbers.setdefault(value, len(numbers)), value.shape, storage, scale

    nodes = tuple(
        (node.op, repr(sorted(node.attrs.items())), *map(tensor, (*node.inputs, *node.outputs)))
        for node in graph.nodes
        if not node.is_folded
    )
    return nodes, tuple(map(tensor, graph.outputs))
