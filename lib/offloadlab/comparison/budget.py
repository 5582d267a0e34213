"""What a board has, and how a plan stands against that. `plan.cost` decides, with how often loops ran."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from offloadlab import formats
from offloadlab.base.docstrings import public
from offloadlab.base.errors import InputError, TargetError
from offloadlab.base.quantities import as_bytes, as_rate, in_bytes, in_digits, in_hertz, in_milliseconds
from offloadlab.base.words import count, listing
from offloadlab.ir import Graph
from offloadlab.partitioning import Cost, Plan

_SLOWEST_CLOCK = 100_000
"""Below this, someone has left out "MHz"."""


@public
@dataclass(frozen=True, init=False)
class Budget:
    """What your board has, for `ol.compare` and `ol.fit`. Each part is optional.

    Args:
        sram: The SRAM that the model may take: bytes, or text such as "512K", "512 KiB" or "2MB". K is 1,024
            bytes, however it is spelled.
        flash: The most that the compiled file may take, in the same forms.
        fps: The fewest runs a second.
        clock: The accelerator's clock: hertz, or text such as "400MHz". By default, that of the target's
            configuration.

    Example:
        >>> ol.Budget(sram="512K", clock="400MHz").sram
        524288
    """

    sram: int | None
    flash: int | None
    fps: float | None
    clock: float | None

    def __init__(
        self,
        sram: int | str | None = None,
        flash: int | str | None = None,
        fps: float | str | None = None,
        clock: float | str | None = None,
    ) -> None:
        vars(self).update(
            sram=None if sram is None else as_bytes(sram, "sram"),
            flash=None if flash is None else as_bytes(flash, "flash"),
            fps=None if fps is None else as_rate(fps, "fps", "15"),
            clock=None if clock is None else as_rate(clock, "clock", "400MHz"),
        )
        if self.clock is not None and self.clock < _SLOWEST_CLOCK:
            raise InputError(f"clock is in hertz, and {clock!r} is too few. Did you mean {self.clock:g}MHz?")


@dataclass(frozen=True)
class Limit:
    """One of a budget's limits, with what a plan needs. Both are in bytes or milliseconds."""

    name: Literal["sram", "flash", "fps"]
    allowed: float
    needed: float
    sentence: str
    shortfall: str
    """What is over, as the end of a sentence."""

    @property
    def margin(self) -> float:
        return self.allowed - self.needed

    @property
    def is_met(self) -> bool:
        return self.margin >= 0


def check_budget(subject: Plan | Graph, budget: Budget | None) -> None:
    """Raises at once what judging it after a long comparison would."""
    limits_of(subject if isinstance(subject, Plan) else Plan(subject, (), (), {}), budget)


def limits_of(plan: Plan, budget: Budget | None, cycles: int = 0) -> tuple[Limit, ...]:
    """Raises TargetError for a figure that is unknown. A plan that offloads nothing has failed already.

    `cycles` are those of a run with all the iterations of its loops, which the plan alone cannot know.
    """
    if budget is None:
        return ()
    if not isinstance(budget, Budget):
        raise InputError(f'budget takes an ol.Budget, such as ol.Budget(sram="512KiB"), not {budget!r}.')
    return () if plan.targets and not plan.regions else tuple(_limits(plan, budget, cycles))


def _limits(plan: Plan, budget: Budget, cycles: int) -> Iterator[Limit]:
    cost, time = plan.cost, milliseconds(plan.cost, budget)
    if budget.sram is not None:
        if cost.ram_bytes is None:
            raise _unknown(plan, "sram", "the SRAM that it needs")
        yield _memory("sram", "SRAM", budget.sram, cost.ram_bytes)
    if budget.flash is not None:
        if cost.file_bytes is None:
            raise _unknown(plan, "flash", "the size of its compiled file")
        yield _memory("flash", "flash", budget.flash, cost.file_bytes)
    if time is None and (budget.fps or budget.clock):
        raise _unknown(plan, "fps" if budget.fps else "clock", "its time")
    if time is not None and budget.fps:
        once = cost.npu_cycles
        if plan.bodies and once and cycles > once:
            yield _time(plan, budget.fps, time * cycles / once, cycles)
        else:
            yield _time(plan, budget.fps, time, once)


def _memory(name: Literal["sram", "flash"], memory: str, allowed: int, needed: int) -> Limit:
    gap = count(abs(allowed - needed), "byte")
    outcome = f"{gap} over" if needed > allowed else f"{gap} to spare"
    sentence = (
        f"{memory[0].upper()}{memory[1:]}: {in_bytes(allowed)} allowed, {in_bytes(needed)} needed: {outcome}."
    )
    return Limit(name, allowed, needed, sentence, f"the model needs {gap} more {memory} than the budget has.")


def _time(plan: Plan, fps: float, time: float, cycles: int | None) -> Limit:
    allowed, hosts = 1000 / fps, len(plan.host_rows)
    gap = in_milliseconds(abs(allowed - time))
    if time > allowed:
        outcome = f"{'at least ' * bool(hosts)}{gap} over, or at most {in_digits(1000 / time)} fps"
    elif hosts:
        outcome = f"{gap} remain for {count(hosts, 'host operator')}, whose time is unknown"
    else:
        outcome = f"{gap} to spare"
    sentence = (
        f"Time: {in_milliseconds(allowed)} allowed for {fps:,g} fps, "
        f"{time_phrase(cycles, time, bool(hosts))} estimated: {outcome}."
    )
    shortfall = f"a run takes {'at least ' * bool(hosts)}{gap} longer than {fps:,g} fps allows."
    return Limit("fps", allowed, time, sentence, shortfall)


def milliseconds(cost: Cost, budget: Budget | None) -> float | None:
    """The accelerator's time at the budget's clock, or else at that of the target's configuration."""
    if budget is None or budget.clock is None:
        return cost.npu_ms
    return None if cost.npu_cycles is None else 1000 * cost.npu_cycles / budget.clock


def time_phrase(cycles: int | None, time: float, has_host_operators: bool) -> str:
    """Such as "at least 2.5 ms at 500 MHz"."""
    clock = f" at {in_hertz(1000 * cycles / time)}" if cycles and time else ""
    return f"{'at least ' * has_host_operators}{in_milliseconds(time)}{clock}"


def cost_record(plan: Plan, budget: Budget | None = None) -> dict[str, Any]:
    """The `cost` of a result file."""
    cost = plan.cost
    return {
        "npu_cycles": cost.npu_cycles,
        "npu_ms": milliseconds(cost, budget),
        "ram_bytes": cost.ram_bytes,
        "file_bytes": cost.file_bytes,
        "sram_bytes": cost.sram_bytes,
        "flash_bytes": cost.flash_bytes,
        "boundary_bytes": plan.boundary_bytes,
    }


def cost_phrases(
    cost: Mapping[str, Any], has_host_operators: bool, size: Callable[[int], str]
) -> Iterator[str]:
    """What people are shown of such a record. Where a true figure is unknown, the toolchain's bounds it."""
    if cost["npu_cycles"] is not None:
        yield f"{cost['npu_cycles']:,} NPU cycles"
    if cost.get("npu_ms") is not None:
        yield time_phrase(cost["npu_cycles"], cost["npu_ms"], has_host_operators)
    for true, own, memory in (("ram_bytes", "sram_bytes", "SRAM"), ("file_bytes", "flash_bytes", "flash")):
        if cost.get(true) is not None:
            yield f"{size(cost[true])} of {memory}"
        elif cost[own] is not None:
            yield f"at least {size(cost[own])} of {memory}"


def _unknown(plan: Plan, limit: str, figure: str) -> TargetError:
    if not plan.targets:
        why = "Without a target there are no figures: name the one that the outputs come from."
    elif plan.cost.sram_bytes is not None and not plan.whole:
        why = (
            "Its regions are compiled one by one, so there is no one file to measure. If it is pruned, "
            "forced, packed or injected, leave that out."
        )
    elif formats.of(plan.graph).is_compiled and plan.cost.sram_bytes is not None:
        why = "A program does not hold it: give its TOSA, and any .ini file that it was compiled with."
    elif plan.deployment or (plan.no_reference and not formats.of(plan.graph).is_compiled):
        why = "A compiled file does not hold it: give its source, and the options that it was compiled with."
    else:
        why = f"{listing(target.name for target in plan.targets)} gives no such figure."
    return TargetError(
        f"The budget's {limit} cannot be checked, because the plan does not know {figure}. {why}"
    )
