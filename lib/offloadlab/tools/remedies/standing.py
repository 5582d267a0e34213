"""When one plan is better than another: first a right result, then placement, then time."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from offloadlab import reference
from offloadlab.base.errors import Error, InputError, LimitError, SetupError
from offloadlab.comparison.compare_plan import compare_plan
from offloadlab.comparison.measurements import PASSING
from offloadlab.comparison.result import Comparison
from offloadlab.datasets.inputs import samples_for
from offloadlab.ir import Node
from offloadlab.partitioning import Plan
from offloadlab.passes.edits import effort
from offloadlab.tools.footprint import macs

WRONG = ("mismatch", "does not compile", "does not run")
"""The verdicts of a plan that cannot be shipped."""

# A smaller saving is within the error of a toolchain's estimate, and no reason to change a model.
_WORTHWHILE = 0.005
# Our own count is so much rougher, and is not trusted to trade arithmetic for moves at all.
_ROUGHNESS = 4
# What only saves time must save 2% of it for every 10% more SRAM, which is what a small device lacks most.
_PRICE_OF_SRAM = 0.2
# Offloading this share of the arithmetic repays one more region.
_REPAYS_A_REGION = 0.01


def sram_of(plan: Plan) -> int:
    """The true figure where the target has it, else the toolchain's own, else 0."""
    return plan.cost.ram_bytes or plan.cost.sram_bytes or 0


@dataclass(frozen=True)
class Standing:
    host_operators: int
    regions: int
    macs: int
    offloaded_share: float
    cycles: int | None
    sram_bytes: int
    effort: int
    """Stands in for cycles where the target has none."""
    merges: bool
    """False where each unit is a region of its own, so that offloading more always adds regions."""

    @staticmethod
    def of(plan: Plan) -> Standing:
        offloaded = macs(unit for region in plan.regions for unit in region.units)
        total = macs(plan.units)
        return Standing(
            len(plan.host_rows),
            len(plan.regions),
            total,
            offloaded / max(total, 1),
            plan.cost.npu_cycles,
            sram_of(plan),
            effort(plan.graph.nodes),
            all(target.merge != "none" for target in plan.targets),
        )

    @property
    def rank(self) -> tuple[int, ...]:
        return self.host_operators, self.regions, self.cycles or 0, self.effort

    def is_no_worse_placed(self, before: Standing) -> bool:
        if self.host_operators > before.host_operators or self.offloaded_share < before.offloaded_share / 2:
            return False
        repays = self.offloaded_share - before.offloaded_share >= _REPAYS_A_REGION
        may_add = self.host_operators < before.host_operators and (
            repays or not before.regions or not self.merges
        )
        return self.regions <= before.regions or may_add

    def improves_on(self, before: Standing, by: float = _WORTHWHILE) -> bool:
        """`by` is the least share of the time that it must save, if the placement is the same."""
        if not self.is_no_worse_placed(before):
            return False
        if (self.host_operators, self.regions) != (before.host_operators, before.regions):
            return True
        if self.cycles is None or before.cycles is None:
            return self.macs <= before.macs and self.effort < (1 - _ROUGHNESS * by) * before.effort
        growth = max(0, self.sram_bytes / before.sram_bytes - 1) if before.sram_bytes else 0
        return self.cycles < (1 - by - _PRICE_OF_SRAM * growth) * before.cycles


@dataclass(frozen=True)
class Outcome:
    """What came of comparing a plan with the reference."""

    result: Comparison | None
    error: str = ""
    """Why there is no result."""
    is_broken: bool = False
    """Whether that is because what the toolchain compiled does not run, although the model does."""

    @staticmethod
    def of(plan: Plan, inputs: Any = None) -> Outcome:
        try:
            return Outcome(compare_plan(plan, inputs))
        except (InputError, LimitError, SetupError):
            raise
        except Error as error:
            return Outcome(None, str(error), _runs_on_the_reference(plan, inputs))

    def then(self, plan: Plan, inputs: Any) -> Outcome:
        """The outcome of a changed plan. Generated inputs follow the model, so the failing one is run too."""
        outcome, example = Outcome.of(plan, inputs), self.result.example if self.result else None
        if inputs is None and self.faults and not outcome.faults and example:
            again = Outcome.of(plan, list(example.inputs))
            return again if again.faults else outcome
        return outcome

    @property
    def verdict(self) -> str:
        if self.result is None:
            return "does not run" if self.is_broken else "unchecked"
        return "does not compile" if self.failing else self.result.verdict

    @property
    def passes(self) -> bool:
        return self.verdict in PASSING

    @property
    def failing(self) -> list[Node]:
        """The operators that the toolchain stops on. The plan is that of the rest."""
        return [row.node for row in self.result.plan.failing_rows] if self.result else []

    @property
    def wrong_groups(self) -> list[tuple[Node, ...]]:
        """The operators whose error, measured together, is beyond tolerance, and each that fails."""
        culprits = self.result.culprits if self.result else ()
        wrong = (each.probe.nodes if each.probe else (each.row.node,) for each in culprits)
        return [*dict.fromkeys(wrong), *((node,) for node in self.failing)]

    @property
    def faults(self) -> float:
        if self.is_broken:
            return math.inf
        return max(len(self.wrong_groups), 1) if self.verdict in WRONG else 0

    def is_no_worse(self, before: Outcome) -> bool:
        return self.faults <= before.faults and not (before.passes and self.verdict == "unchecked")

    def mends(self, before: Outcome) -> bool:
        """A plan that could not be run shows no faults, and has not lost them for that."""
        has_run = self.result is not None and (self.result.samples > 0 or not self.result.plan.regions)
        return has_run and self.faults < before.faults


def _runs_on_the_reference(plan: Plan, inputs: Any) -> bool:
    try:
        reference.prepare(plan.graph, plan.arithmetic).run(next(iter(samples_for(plan.graph, inputs))))
    except Error:
        return False
    return True
