"""The explorer's comparison, and running it again with another target, sample, pin or model."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from numbers import Integral
from typing import Any

from offloadlab import backends, examples, formats, partitioning
from offloadlab.backends.planning import plan_for
from offloadlab.base.errors import InputError
from offloadlab.base.words import count
from offloadlab.comparison.budget import check_budget
from offloadlab.comparison.compare_plan import compare_plan
from offloadlab.comparison.result import Comparison
from offloadlab.datasets.inputs import generated_sequence, samples_for
from offloadlab.datasets.random_inputs import random_inputs
from offloadlab.ir import Graph
from offloadlab.partitioning import BaseTarget, Plan
from offloadlab.partitioning.partitioner import node_at
from offloadlab.views.html import printable


@dataclass(frozen=True)
class Selection:
    """Which inputs run: all of `data`, one `sample` of it, or random values if there is a `seed`.

    With none of these, the comparison generates its own.
    """

    data: Any = None
    sample: int | None = None
    seed: int | None = None


@dataclass(frozen=True, eq=False)
class Experiment:
    result: Comparison
    selection: Selection
    first: Comparison
    """How this model was first shown. Its target's options, faults and packing exist nowhere else."""

    @property
    def plan(self) -> Plan:
        return self.result.plan

    @cached_property
    def available(self) -> int:
        """How many samples there are to choose from."""
        data = self.selection.data
        return 0 if data is None else len(samples_for(self.plan.graph, data))

    @property
    def noun(self) -> str:
        """What one of them is called."""
        return "frame" if getattr(self.selection.data, "sequence", False) else "sample"

    def with_target(self, target: str | BaseTarget) -> Experiment:
        if target == name_of(self.first.plan):
            return self._replanned(self.first.plan.targets, self.plan.host)
        if target == name_of(self.plan):
            return self._replanned(self.plan.targets, self.plan.host)
        return self._replanned([_resolved(target)], self.plan.host)

    def with_host(self, host: Collection[int]) -> Experiment:
        if not isinstance(host, Collection) or isinstance(host, str):
            raise InputError(f"host is a list of operator indices, not {host!r}.")
        for index in host:
            node_at(self.plan.graph, index, "host")
        return self._replanned(self.plan.targets, tuple(sorted(host)))

    def with_sample(self, sample: int | str) -> Experiment:
        if sample == "all":
            return self._run(self.plan, Selection(self.selection.data))
        if not self.available:
            raise InputError("There are no samples to choose from. Pass inputs to ol.explore, or set a seed.")
        if not isinstance(sample, Integral) or not 0 <= int(sample) < self.available:
            which = "without a number" if sample == "" else sample
            there = count(self.available, self.noun)
            raise InputError(f"There is no {self.noun} {which}: the inputs have {there}, from 0.")
        return self._run(self.plan, Selection(self.selection.data, sample=int(sample)))

    def with_seed(self, seed: int) -> Experiment:
        if not isinstance(seed, Integral) or seed < 0:
            raise InputError(f"A seed is a whole number, 0 or more, not {'a blank' if seed == '' else seed}.")
        return self._run(self.plan, Selection(self.selection.data, seed=int(seed)))

    def with_model(self, graph: Graph) -> Experiment:
        """On generated inputs. The target stays, unless the model is of another format."""
        same = formats.of(graph) is formats.of(self.plan.graph) and self.plan.targets
        # A compiled file says itself what it is for.
        is_free = not (backends.compiled_by(graph) or backends.compiled_by(self.plan.graph))
        return _first_run(plan_for(graph, self.plan.targets if same and is_free else [None], {}), Selection())

    def _replanned(self, chosen: Sequence[BaseTarget], host: tuple[int, ...]) -> Experiment:
        first = self.first.plan
        own = tuple(chosen) == first.targets
        if own and set(host) == set(first.host):
            return self._run(first, self.selection)
        backends.check_is_source(first.graph)
        return self._run(partitioning.repartition(first, targets=chosen, host=host), self.selection)

    def _run(self, plan: Plan, selection: Selection) -> Experiment:
        first = self.first
        if (
            plan is first.plan
            and first.inputs is selection.data
            and selection.sample is selection.seed is None
        ):
            return Experiment(first, selection, first)
        if not plan.targets:
            raise InputError("These outputs were recorded, so nothing here can run again. Choose a target.")
        result = _compared(
            plan,
            selection,
            atol=first.atol,
            rtol=first.rtol,
            allow_unchecked=first.allow_unchecked,
            min_agreement=first.min_agreement,
            arithmetic=None if first.arithmetic == first.plan.arithmetic else first.arithmetic,
            device=first.device if plan.targets == first.plan.targets else None,
        )
        if plan.targets == first.plan.targets:
            check_budget(plan, first.budget)
            result = replace(result, budget=first.budget)
        return Experiment(result, selection, first)


def experiment_of(subject: Any, inputs: Any, target: str | BaseTarget | None) -> Experiment:
    selection = Selection(inputs)
    if isinstance(subject, Comparison):
        experiment = Experiment(subject, Selection(subject.inputs), subject)
        experiment = experiment if inputs is None else experiment._run(subject.plan, selection)
        return experiment if target is None else experiment.with_target(target)
    if isinstance(subject, Plan):
        experiment = _first_run(subject, selection)
        return experiment if target is None else experiment.with_target(target)
    if subject is None and inputs is None:
        selection = Selection(examples.dataset(), sample=0)
    graph = graph_of(examples.model() if subject is None else subject)
    return _first_run(plan_for(graph, [target], {}), selection)


def graph_of(model: Any) -> Graph:
    if isinstance(model, Graph):
        return model
    if not isinstance(model, str | os.PathLike | bytes):
        raise InputError(
            f"The explorer takes a result, a plan, a graph, or a model's path; not {type(model).__name__}."
        )
    return formats.load(model)


def name_of(plan: Plan) -> str:
    """What the list of targets calls that plan's."""
    return printable(" + ".join(target.name for target in plan.targets)) or "recorded outputs"


def _resolved(target: str | BaseTarget) -> BaseTarget:
    return target if isinstance(target, BaseTarget) else backends.target(target)


def _first_run(plan: Plan, selection: Selection) -> Experiment:
    result = _compared(plan, selection)
    return Experiment(result, selection, result)


def _compared(plan: Plan, selection: Selection, **options: Any) -> Comparison:
    if selection.seed is not None and plan.graph.state:
        return compare_plan(plan, generated_sequence(plan.graph, selection.seed), **options)
    if selection.seed is not None:
        arrays, source = random_inputs(plan.graph, selection.seed), f"random (seed {selection.seed})"
    elif selection.sample is not None:
        samples = samples_for(plan.graph, selection.data)
        if samples.sequence:
            result = compare_plan(plan, selection.data, only_frame=selection.sample, **options)
            return replace(
                result, source=f"frame {selection.sample} of {samples.source}, after those before it"
            )
        arrays = next(islice(samples, selection.sample, None))
        source = f"{samples.name(selection.sample) or f'number {selection.sample}'} of {samples.source}"
    else:
        return compare_plan(plan, selection.data, **options)
    return replace(compare_plan(plan, arrays, **options), source=source)
