"""The search: each step proposes rewrites, compiles the whole model with them, and keeps those that help."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from offloadlab.ir import Graph
from offloadlab.ops import Trait, has
from offloadlab.partitioning import Plan
from offloadlab.passes import layout, movement
from offloadlab.passes.edits import Edit, Finder, apply, disjoint, sweeps
from offloadlab.reference.overwrites import overwritten_tensors
from offloadlab.tools.fix.changes import Version, relaying, replacing
from offloadlab.tools.remedies import sites
from offloadlab.tools.remedies.choosing import Chooser, placed
from offloadlab.tools.remedies.evidence import arithmetics_of, holds
from offloadlab.tools.remedies.saving import as_saved, has_a_file
from offloadlab.tools.remedies.standing import Outcome, Standing

Step = Callable[[Version], Version]
"""Gives the same version back if it finds nothing."""

_MOST_CHANGES_A_STEP = 3
"""Each costs a compilation of the whole model, so the rarer forms of a step share one."""
_MOST_RETRIES = 4
"""How many halves of a step's edits are tried, when all together do not help."""


@dataclass
class Search:
    inputs: Any
    chooser: Chooser
    _rejected: set[Hashable] = field(default_factory=set)

    @property
    def steps(self) -> list[Step]:
        """Refused chains come first, since another order of the axes could cut them in two."""
        finders = (sites.costly_chains, sites.pads, sites.tables, sites.operators)
        return [
            partial(self.site_by_site, sites.refused_chains),
            self.relayout,
            *(partial(self.site_by_site, find) for find in finders),
            self.repair,
        ]

    def judged(self, before: Version, plan: Plan | None) -> Outcome | None:
        """The plan's comparison, if the plan is better. It is run only if it could be."""
        if plan is None or overwritten_tensors(plan.graph) > overwritten_tensors(before.plan.graph):
            return None
        old, new = Standing.of(before.plan), Standing.of(plan)
        if not (new.improves_on(old) or (before.outcome.faults and new.is_no_worse_placed(old))):
            return None
        outcome = before.outcome.then(plan, self.inputs)
        is_better = outcome.mends(before.outcome) or (
            new.improves_on(old) and outcome.is_no_worse(before.outcome)
        )
        return outcome if is_better else None

    def site_by_site(self, find: sites.Sites, version: Version) -> Version:
        plan = version.plan
        return self._with_edits(version, (self.chooser.best(plan, site) for site in find(plan)))

    def repair(self, version: Version) -> Version:
        """Breaks the patterns that the toolchain compiles wrong."""
        plan, outcome = version.plan, version.outcome
        if not outcome.faults:
            return version
        # Where no operator is to blame, any that a compiler likes to fuse could be.
        groups = outcome.wrong_groups or [(node,) for node in plan.home if not has(node, Trait.WEIGHTED)]
        tensors = outcome.result and outcome.result.tensors
        values = tensors.expected if tensors else {}
        edits = (self.chooser.repair(plan, site, values) for site in sites.faulty(plan, groups))
        return self._with_edits(version, edits)

    def _with_edits(self, start: Version, proposed: Iterable[Edit | None]) -> Version:
        edits = disjoint(edit for edit in proposed if edit and _key(start, edit) not in self._rejected)
        pending, retries = deque(_batches(edits)), _MOST_RETRIES
        version, kept, spare = start, list[Edit](), list[Edit]()
        while pending:
            batch = pending.popleft()
            plan = placed(start.plan, apply(start.plan.graph, [*kept, *batch]))
            if plan and (outcome := self.judged(version, plan)):
                version, kept = (
                    version.edited(plan, outcome, batch, replacing(start.plan.graph, batch)),
                    [*kept, *batch],
                )
            elif len(batch) > 1 and retries and not _only_gains_too_little(version, plan):
                retries -= 2
                pending += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
            else:
                spare += batch
        # Edits can need one another, as when each mends one of two faults that stop a model from running.
        if len({edit.form for edit in spare}) > 1:
            plan = placed(start.plan, apply(start.plan.graph, [*kept, *spare]))
            if plan and (outcome := self.judged(version, plan)):
                return version.edited(plan, outcome, spare, replacing(start.plan.graph, spare))
        self._rejected.update(_key(start, edit) for edit in spare)
        return version

    def relayout(self, version: Version) -> Version:
        """Cancels all transposes at once, since moving one gains nothing until it meets another."""
        graph, edits = self._laid_out(version.plan)
        key = tuple(_key(version, edit) for edit in edits)
        if not edits or key in self._rejected:
            return version
        self._rejected.add(key)
        if plan := placed(version.plan, graph):
            description = relaying(version.plan.graph, graph)
            if outcome := self.judged(version, plan):
                return version.edited(plan, outcome, edits, description)
            # The target may refuse or miscompile an operator in its new order, yet take another form of it.
            if not _only_gains_too_little(version, plan):
                mended = version.edited(plan, version.outcome.then(plan, self.inputs), edits, description)
                for find in sites.FOR_REFUSALS:
                    mended = self.site_by_site(find, mended)
                mended = self.repair(mended)
                is_better = Standing.of(mended.plan).improves_on(Standing.of(version.plan))
                if is_better and mended.outcome.is_no_worse(version.outcome):
                    return mended
        return self.site_by_site(sites.islands, version)

    def _laid_out(self, plan: Plan) -> tuple[Graph, list[Edit]]:
        def usable(find: Finder, graph: Graph) -> Iterator[Edit]:
            for edit in find(graph):
                if self.chooser.may_touch(plan, edit.nodes) and _can_be_saved(graph, edit):
                    yield from [edit] if holds(graph, edit, arithmetics_of(plan)) else []

        graph, edits = plan.graph, list(usable(partial(_to_the_wanted_layout, plan), plan.graph))
        graph = apply(graph, edits)
        for finders in ((sites.inner_orders, movement.merged_transposes), (layout.folded_pads,)):
            for swept, found in sweeps(graph, *(partial(usable, find) for find in finders)):
                graph, edits = swept, [*edits, *found]
            if not edits:
                break
        return graph, edits


def _to_the_wanted_layout(plan: Plan, graph: Graph) -> Iterator[Edit]:
    """A file has the one layout of its format, so only a graph that was built can be given the other."""
    for node in () if has_a_file(graph) else graph.nodes:
        if (
            any(refusal.rule == "layout" for refusal in plan.refusals.get(node, ()))
            and "layout" in node.attrs
        ):
            yield from filter(None, [layout.with_channels(node, not node.attrs["layout"].endswith("C"))])


def _can_be_saved(graph: Graph, edit: Edit) -> bool:
    return as_saved(edit.alone(graph)[1]) is not None


def _only_gains_too_little(before: Version, plan: Plan | None) -> bool:
    """Whether nothing went wrong, so that a part of the edits would only gain less."""
    if plan is None or before.outcome.faults:
        return False
    old, new = Standing.of(before.plan), Standing.of(plan)
    return new.rank[:3] <= old.rank[:3] and new.is_no_worse_placed(old) and not new.improves_on(old)


def _key(version: Version, edit: Edit) -> Hashable:
    return edit.form, tuple(node.source_indices for node in edit.nodes), bool(version.outcome.faults)


def _batches(edits: Sequence[Edit]) -> list[list[Edit]]:
    """By form, so that each gets a gain of its own."""
    by_form: dict[str, list[Edit]] = {}
    for edit in edits:
        by_form.setdefault(edit.form, []).append(edit)
    batches, own = sorted(by_form.values(), key=len, reverse=True), _MOST_CHANGES_A_STEP - 1
    return [batch for batch in (*batches[:own], [edit for rest in batches[own:] for edit in rest]) if batch]
