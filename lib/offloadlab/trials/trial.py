"""A trial is a graph, a target, and what must come of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from offloadlab import api
from offloadlab.base.docstrings import public
from offloadlab.base.errors import TargetError
from offloadlab.base.words import count, listing
from offloadlab.comparison.stats import difference
from offloadlab.comparison.verify import verify
from offloadlab.ir import Array, Graph, first_difference
from offloadlab.partitioning import BaseTarget, Plan
from offloadlab.views import html

if TYPE_CHECKING:
    from offloadlab.workers.device import Device


@public
@dataclass(frozen=True, eq=False, repr=False)
class Trial:
    """A test case for a target: a graph, how it must be partitioned, and how closely the results must agree.

    Args:
        name: What tables and failures call it.
        graph: The model.
        target: A target, or a target's name.
        inputs: Arrays by input name. A name that the graph lacks is ignored.
        regions: How many regions the plan must have.
        host_operators: How many operators must stay on the host.
        atol: The absolute tolerance on the outputs, as for `ol.verify`.
        rtol: The relative tolerance on the outputs.
        saturation: Whether to fail if a quarter of an integer output is at one limit of its type.
        runs: How often the accelerator runs. All runs are compared with the reference and with each other.
        checksum: The sum that the reference's outputs must have, where that is known from elsewhere.
        packed: The graph that `ol.pack_io` must make of the plan, which then also runs packed.
        error: For a graph that the target must refuse, text that compiling it with `force=True` must raise.

    Methods:
        run: Partition, run and assert.

    Example:
        >>> graph = ol.graph(ops.relu(ol.input("x", (1, 2))))
        >>> trial = ol.trials.Trial("relu", graph, "xnnpack", {"x": np.array([[-1.0, 2.0]])})
        >>> trial.run().errors.tolist()
        [0.0, 0.0]
    """

    name: str
    graph: Graph
    target: str | BaseTarget
    inputs: Mapping[str, Array]
    regions: int = 1
    host_operators: int = 0
    atol: float = 0
    rtol: float = 0
    saturation: bool = False
    runs: int = 1
    checksum: int | None = None
    packed: Graph | None = None
    error: str | None = None

    def run(self, device: Device | None = None) -> Outcome:
        """Partition the graph, run it on both sides, and assert all that the trial expects.

        Args:
            device: The machine on which the engine runs. By default, this one.

        Returns:
            The plan and the results.

        Raises:
            AssertionError: If anything is not as expected.
        """
        inputs = [self.inputs[value.name] for value in self.graph.inputs]
        plan = api.partition(self.graph, self.target)
        if self.error is not None:
            self._expect("regions", len(plan.regions), 0)
            return Outcome(self, plan, error=self._compile_by_force(inputs, device))
        self._expect("regions", len(plan.regions), self.regions, plan)
        self._expect("host operators", len(plan.host_rows), self.host_operators, plan)
        results = [
            api.run(self.graph, inputs),
            *(api.run(plan, inputs, device=device) for _ in range(self.runs)),
        ]
        if self.checksum is not None:
            self._expect("checksum", sum(int(output.sum()) for output in results[0]), self.checksum)
        if self.packed is not None:
            plan = api.pack_io(plan)
            self._expect("difference from the packed graph", first_difference(plan.main, self.packed), None)
            results.append(api.run(plan, inputs, device=device))
            verify(results[-2:], config={"trial": self.name})
        verify(results, self.atol, self.rtol, self.saturation, {"trial": self.name})
        return Outcome(self, plan, results, engine=str(plan.targets[0].engine.info(device)))

    def _compile_by_force(self, inputs: Sequence[Array], device: Device | None) -> str:
        try:
            api.run(api.partition(self.graph, self.target, force=True), inputs, device=device)
        except TargetError as error:
            if str(self.error) in str(error):
                return str(error)
            raise AssertionError(f"{self.name}: expected {self.error!r} in {str(error)!r}.") from None
        raise AssertionError(f"{self.name}: it compiled, but should have failed with {self.error!r}.")

    def _expect(self, what: str, found: Any, wanted: Any, plan: Plan | None = None) -> None:
        if found != wanted:
            rows = plan.operators if plan else ()
            reasons = "".join(f"\n{row.node}: {reason}" for row in rows for reason in row.reasons)
            raise AssertionError(f"{self.name}: {what}: expected {wanted}, found {found}.{reasons}")

    def __repr__(self) -> str:
        return f"<trial {self.name}>"


@public
@dataclass(frozen=True, eq=False)
class Outcome:
    """What a trial that passed has shown. `Trial.run` makes one.

    Attributes:
        trial: The trial.
        plan: The plan that it made.
        results: The reference's outputs, then those of each run on the accelerator.
        errors: Accelerator minus reference, for every output value, in one flat array.
        engine: The engine that ran it, with its version and evidence.
        error: For a graph that was refused as expected, the error's message; otherwise empty.
    """

    trial: Trial
    plan: Plan
    results: Sequence[Sequence[Array]] = field(default=(), repr=False)
    engine: str = ""
    error: str = ""

    @property
    def errors(self) -> Array:
        pairs = zip(self.results[-1], self.results[0], strict=True) if self.results else ()
        return np.concatenate([np.empty(0), *(difference(found, wanted).ravel() for found, wanted in pairs)])


def table(outcomes: Sequence[Outcome]) -> html.Panel:
    """Show the outcomes of trials.

    Args:
        outcomes: What each trial's `run` returned.

    Returns:
        One table for the trials that ran, and one for those that were refused.
    """
    ran, refused = [o for o in outcomes if not o.error], [o for o in outcomes if o.error]
    tables = []
    if ran:
        counts = ["Regions", "Host operators", "Values", "Distinct", "Differing", "Largest error"]
        caption = f"{count(len(ran), 'trial')} passed on {listing(dict.fromkeys(o.engine for o in ran))}."
        tables.append(html.table(["Trial", *counts], map(_row, ran), right=set(counts), caption=caption))
    if refused:
        rows = [(outcome.trial.name, outcome.error) for outcome in refused]
        caption = f"{count(len(refused), 'trial')} refused as expected."
        tables.append(html.table(["Trial", "Compiling it by force says"], rows, caption=caption))
    return html.panel(*tables)


def _row(outcome: Outcome) -> list[str]:
    errors, plan = np.abs(outcome.errors), outcome.plan
    distinct = len(np.unique(np.concatenate([output.ravel() for output in outcome.results[0]])))
    counts = len(plan.regions), len(plan.host_rows), errors.size, distinct, np.count_nonzero(errors)
    return [outcome.trial.name, *(f"{number:,}" for number in counts), f"{errors.max(initial=0):.2g}"]
