"""The fastest plan within a budget."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Protocol, runtime_checkable

from offloadlab.backends.planning import plan_for
from offloadlab.base.docstrings import public
from offloadlab.base.errors import InputError, LimitError, TargetError
from offloadlab.base.words import count
from offloadlab.comparison import overruns
from offloadlab.comparison.budget import Budget, Limit, limits_of
from offloadlab.ir import Graph
from offloadlab.partitioning import BaseTarget, Cost, Plan, repartition

_SHRINK = {
    "sram": "The tensors at the peak would have to shrink: a smaller input, earlier strides, fewer channels.",
    "flash": "The weights would have to shrink: fewer channels, or pruning and clustering, which compress.",
    "fps": "It takes a faster clock, a larger accelerator, or less work in those operators.",
}


@runtime_checkable
class Tunable(Protocol):
    """A target with options that trade memory for time."""

    def tune(self, graph: Graph, ram_bytes: int | None, cost_on: Callable[[Any], Cost]) -> None:
        """Calls `cost_on` with each variant of itself that is worth trying for that much SRAM."""


@public
@dataclass(frozen=True, eq=False, repr=False)
class FittedPlan(Plan):
    """The plan that `ol.fit` chose. It is a `Plan`, and also shows the others that were tried.

    Attributes:
        budget: What it fits.
        tried: Every plan that was compiled, by its options. `ol.plot.memory` takes this.
    """

    budget: Budget = field(default_factory=Budget)
    tried: Mapping[str, Plan] = field(default_factory=dict)
    choice: str = ""
    """Its own key in `tried`."""


def fit(graph: Graph, target: str | BaseTarget, budget: Budget, *, host: Iterable[int] = ()) -> FittedPlan:
    """Search the target's options for the fastest plan within a budget.

    Only options that trade memory for time are changed. The memory system stays as it was given.

    Args:
        graph: The model.
        target: A target's name, or a target from `ol.target` with your board's memory system.
        budget: What the board has.
        host: The indices of operators to keep on the host.

    Returns:
        The plan, whose target has the options that were chosen. Its numbers are yet to be compared.

    Raises:
        LimitError: If nothing fits. It says by how much, and what would have to shrink.

    Example:
        >>> plan = ol.fit(ol.load(ol.examples.model()), "ethos-u55-128", ol.Budget(sram="3.5K"))
        >>> plan.cost.ram_bytes <= 3584
        True
    """
    if not isinstance(graph, Graph) or not isinstance(budget, Budget):
        raise InputError('fit takes a graph, a target and a budget, such as ol.Budget(sram="512KiB").')
    given = plan_for(graph, [target], {}, host=host)
    if not given.regions:
        why = next((f" {row.node}: {row.reasons[0]}." for row in given.host_rows if row.reasons), "")
        raise TargetError(f"There is nothing to fit: {given.summary}{why}")
    plan = fitted(given, budget)
    if missed := _missed(plan, budget):
        raise LimitError(" ".join(_why_not(plan, missed)))
    return plan


def fitted(given: Plan, budget: Budget) -> FittedPlan:
    """The fastest variant of the plan within the budget or, if there is none, the nearest."""
    limits_of(given, budget)
    tried = _search(given, budget)

    def rank(name: str) -> tuple[float, ...]:
        plan = tried[name]
        missed = _missed(plan, budget)
        excess = sum(limit.needed / limit.allowed for limit in missed)
        # A plan with a further alert has gone over the size that its own options name.
        speed = (_time(plan), len(plan.alerts))
        # Of equally fast ones, the smallest leaves the most for what the runtime adds.
        return len(missed), excess, *speed, plan is not given, plan.cost.ram_bytes or 0

    choice = min(tried, key=rank)
    parts = {part.name: getattr(tried[choice], part.name) for part in fields(Plan)}
    parts["notes"] = (_outcome(tried, choice, budget), *parts["notes"])
    return FittedPlan(**parts, budget=budget, tried=tried, choice=choice)


def _missed(plan: Plan, budget: Budget) -> list[Limit]:
    return [limit for limit in limits_of(plan, budget) if not limit.is_met]


def _search(given: Plan, budget: Budget) -> dict[str, Plan]:
    """The plan as given comes first."""
    (target,) = given.targets
    tried = {"as given": given}
    known = [(target.settings, given)]

    def cost_on(variant: BaseTarget) -> Cost:
        plan = next((plan for settings, plan in known if settings == variant.settings), None)
        if plan is None:
            plan = tried[_differences(variant, target)] = repartition(given, targets=[variant])
            known.append((variant.settings, plan))
        return plan.cost

    if isinstance(target, Tunable):
        target.tune(given.graph, budget.sram, cost_on)
    return tried


def _differences(variant: BaseTarget, given: BaseTarget) -> str:
    own, before = variant.settings, given.settings
    changed = [f"{key}={value}" for key, value in own.items() if before.get(key) != value]
    return ", ".join([*changed, *(f"no {key}" for key in before if key not in own)])


def _time(plan: Plan) -> float:
    return plan.cost.npu_cycles or plan.cost.npu_ms or 0


def extra_time(plan: Plan, given: Plan) -> float:
    """As a share of the given plan's."""
    return _time(plan) / _time(given) - 1 if _time(given) else 0


def _outcome(tried: Mapping[str, Plan], choice: str, budget: Budget) -> str:
    given, plan, plans = next(iter(tried.values())), tried[choice], count(len(tried), "plan")
    options = "the options as given" if plan is given else choice
    if _missed(plan, budget):
        return f"Nothing fits the budget, of {plans} tried. The nearest has {options}."
    extra = extra_time(plan, given)
    cycles = (
        f"{abs(extra):.1%} {'fewer' if extra < 0 else 'more'} cycles than"
        if round(extra, 3)
        else f"{'about ' * bool(extra)}as many cycles as"
    )
    change = f", and takes {cycles} the plan as given"
    return f"Of {plans} tried, the fastest within the budget has {options}{change * (plan is not given)}."


def _why_not(plan: FittedPlan, missed: Sequence[Limit]) -> Iterator[str]:
    yield plan.notes[0]
    yield from (limit.sentence for limit in missed)
    yield from overruns.causes(plan, missed)
    memory = plan.deployment.memory if plan.deployment else None
    resident = sum(memory.resident.values()) if memory else 0
    for limit in missed:
        if limit.name == "sram" and resident > limit.needed / 2:
            yield "What SRAM holds all the time would have to shrink, or to lie in another memory."
        else:
            yield _SHRINK[limit.name]
