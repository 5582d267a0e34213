"""Which part of the graph is drawn: the regions that are open, and the middle of a graph too large to fit."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property

from offloadlab.base.errors import InputError
from offloadlab.comparison.result import Comparison
from offloadlab.ir import Graph
from offloadlab.ir.control import all_by_index
from offloadlab.views.pictures.diagram import diagram

_MOST_UNCOLLAPSED = 100
_SMALLEST_COLLAPSED = 4
_OPERATOR_ID = re.compile(r'<g id="op-(\d+)"')


def drawable(result: Comparison) -> Comparison | Graph:
    """Outputs that were recorded for a bare graph come with no placement to draw."""
    return result if result.plan.targets else result.plan.graph


@dataclass(frozen=True, eq=False)
class GraphView:
    result: Comparison
    collapsed: frozenset[int]
    centre: int | None = None

    @staticmethod
    def of(result: Comparison) -> GraphView:
        """A large graph starts with its regions collapsed, but for those that hold a fault."""
        view = GraphView(result, frozenset())
        if sum(operator.placement != "folded" for operator in result.operators) <= _MOST_UNCOLLAPSED:
            return view
        faulty = {operator.region for operator in result.culprits}
        large = (r.index for r in result.plan.regions if len(r.nodes) >= _SMALLEST_COLLAPSED)
        return GraphView(result, frozenset(index for index in large if index not in faulty))

    def showing(self, result: Comparison, selected: int | None) -> GraphView:
        """Another result for the same model, in which the operators that were in sight still are.

        Regions are numbered afresh in each plan, so they are told by their operators.
        """
        if result.plan is self.result.plan:
            return replace(self, result=result)
        was_collapsed = {
            operator.index: operator.region in self.collapsed
            for operator in self.result.operators
            if operator.region is not None
        }
        opened = {op.region for op in result.operators if was_collapsed.get(op.index) is False}
        opened |= {op.region for op in result.operators if op.index == selected or op.beyond_tolerance}
        closed = {op.region for op in result.operators if was_collapsed.get(op.index)}
        collapsed = (GraphView.of(result).collapsed | closed) - opened
        return GraphView(result, frozenset(index for index in collapsed if index is not None), selected)

    @cached_property
    def svg(self) -> str:
        show = () if self.centre is None else [self.centre]
        return diagram(drawable(self.result), collapsed=self.collapsed, show=show).svg

    def revealing(self, index: int) -> GraphView:
        """One in which that operator has a box of its own. Folded operators never have."""
        plan = self.result.plan
        node = all_by_index(plan.graph)[index]
        # Laying a graph out is the slow part, so a drawing that exists is kept if it will do.
        if node.is_folded or ("svg" in vars(self) and str(index) in _OPERATOR_ID.findall(self.svg)):
            return self
        opened = {plan.home[node][0].index} if node in plan.home else set()
        return GraphView(self.result, self.collapsed - opened, index)

    def toggling(self, region: int) -> GraphView:
        regions = self.result.plan.regions
        if region not in range(len(regions)):
            raise InputError(f"There is no region {region!r}.")
        first = next(node.index for node in regions[region].nodes if not node.is_folded)
        return GraphView(self.result, self.collapsed ^ {region}, first)

    def with_all(self, collapsed: bool) -> GraphView:
        return replace(self, collapsed=frozenset(range(len(self.result.plan.regions)) if collapsed else ()))
