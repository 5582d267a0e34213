"""Cases on both sides of a rule target's limits.

A limit reads whatever it likes from a unit, so it cannot be solved for. Instead, one graph that the pattern
takes is found, and each knob is turned from there until the pattern refuses.
"""

import heapq
import itertools
import math
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from offloadlab import reference
from offloadlab.base.errors import Error
from offloadlab.base.words import listing
from offloadlab.ir import Graph
from offloadlab.partitioning import BaseTarget, Pattern, Refusal, Target
from offloadlab.partitioning.constraints import declared
from offloadlab.tools.conformance.knobs import Knob, Settings
from offloadlab.tools.conformance.recipes import build
from offloadlab.units import Search, base_units

_MOST_TRIES = 1000
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?:e-?\d+)?")
_MOST_RANDOM = {"channels": 1024, "filters": 40, "units": 40, "height": 16, "width": 16}


@dataclass(frozen=True)
class Probe:
    """What a pattern says to one setting of the knobs."""

    settings: Settings
    knobs: Mapping[str, Knob]
    refusals: Sequence[Refusal]


@dataclass(frozen=True)
class AtLimit:
    pattern: int
    settings: Settings
    seed: int
    side: str
    limits: list[str] = field(default_factory=list)
    kind = "limit"

    def graph(self, target: BaseTarget) -> Graph:
        return build(_patterns(target)[self.pattern].tree, self.settings, self.seed)[0]


@dataclass(frozen=True)
class WithinLimits:
    """A random walk from a graph that the pattern takes, by steps that it takes too."""

    pattern: int
    start: Settings
    seed: int
    kind = "pattern"

    def graph(self, target: BaseTarget) -> Graph:
        chance, pattern = random.Random(self.seed), _patterns(target)[self.pattern]
        here = _probe(pattern, self.start)
        assert here is not None, "the start was found by probing"
        for name in chance.sample(list(here.knobs), len(here.knobs)):
            if name in here.knobs and (name in _MOST_RANDOM or chance.random() < 0.6):
                there = _probe(pattern, {**here.settings, name: _random(name, here.knobs[name], chance)})
                here = there if there and not there.refusals and _can_be_checked(pattern, there) else here
        return build(pattern.tree, here.settings, self.seed)[0]


def _can_be_checked(pattern: Pattern, probe: Probe) -> bool:
    """A pattern with few limits also takes graphs that mean nothing, such as those with a stride too many."""
    return all(map(reference.runtime_of, build(pattern.tree, probe.settings)[0].running))


def _random(name: str, knob: Knob, chance: random.Random) -> Any:
    if knob.choices:
        return chance.choice(knob.choices)
    if isinstance(knob.usual, float):
        return knob.usual * 2 ** chance.uniform(-1, 1)
    if name in _MOST_RANDOM:
        return round(_MOST_RANDOM[name] ** chance.random())
    if name.endswith("zero point"):
        return chance.randint(int(knob.low), int(knob.high))
    return int(min(max(knob.usual + chance.randint(-2, 2), knob.low), knob.high))


def _patterns(target: BaseTarget) -> Sequence[Pattern]:
    assert isinstance(target, Target), "only a rule target has patterns"
    return [pattern for pattern in target.patterns if isinstance(pattern, Pattern)]


def _probe(pattern: Pattern, settings: Settings) -> Probe | None:
    """None if the settings make no graph, or one that is not the pattern's."""
    try:
        graph, knobs = build(pattern.tree, settings)
    except Error:
        return None
    try:
        units = base_units(graph)
        found = Search(graph, units, units).take(pattern.tree, pattern.name)
        whole = [unit for unit in found if len(unit.nodes) == len(graph.running)]
        return Probe(settings, knobs, pattern.refusals(whole[0])) if whole else None
    except Exception:
        # A rule that raises is for the random cases to show.
        return None


def _numbers_in(limits: Sequence[str | None]) -> set[float]:
    return {float(number) for limit in limits for number in _NUMBER.findall(limit or "")}


def _values(knob: Knob, hints: set[float], goes_far: bool) -> list[Any]:
    """What to try for a knob: the small numbers, those around any that a limit names, and a few far out."""
    if knob.choices:
        return list(knob.choices)
    if isinstance(knob.usual, float):
        near = {hint * factor for hint in hints for factor in (0.99, 1, 1.01)}
        values: set[Any] = {*near, *(knob.usual * 10.0**power for power in range(-9, 10, 3) if goes_far)}
    else:
        near = {int(hint) + step for hint in hints for step in (-1, 0, 1)}
        far = (knob.high, *(4**power + 1 for power in range(2, 9))) if goes_far else ()
        values = {*near, *range(10 if goes_far else 5), *far}
    return sorted(value for value in {*values, knob.usual, knob.low} if knob.low <= value <= knob.high)


def _first_taken(pattern: Pattern) -> Probe | None:
    """Turns one knob at a time, and goes on from wherever the fewest refusals are left."""
    steps = [f"step {place}" for place in range(1, 8)]
    firsts = [{"dtype": "float32"}, {"dtype": "uint8"}, {"layout": "NCHW", "dtype": "float32"}]
    starts = [first | dict.fromkeys(absent) for first in ({}, *firsts) for absent in ([], steps, *zip(steps))]
    order, seen = itertools.count(), set[frozenset[str]]()
    queue: list[tuple[int, int, Probe]] = []
    candidates: Iterator[Settings] = iter(starts)
    for _ in range(_MOST_TRIES):
        settings = next(candidates, None)
        if settings is None:
            if not queue:
                return None
            candidates = _neighbours(heapq.heappop(queue)[2])
        elif probe := _probe(pattern, settings):
            if not probe.refusals:
                return probe
            if (reasons := frozenset(f"{r.rule} {r.limit}" for r in probe.refusals)) not in seen:
                seen.add(reasons)
                heapq.heappush(queue, (len(reasons), next(order), probe))
    return None


def _neighbours(probe: Probe) -> Iterator[Settings]:
    hints = _numbers_in([refusal.limit for refusal in probe.refusals])
    for name, knob in probe.knobs.items():
        numbers = (type(knob.usual)(n) for n in sorted({*hints, 1, 2, 3}) if knob.low <= n <= knob.high)
        yield from ({**probe.settings, name: value} for value in knob.choices or numbers)
    # Some limits are on the height and the width together.
    yield from ({**probe.settings, "height": int(n), "width": int(n)} for n in sorted(hints) if 1 <= n <= 64)


def _edges(
    pattern: Pattern, base: Probe, hints: set[float], goes_far: bool
) -> Iterator[tuple[Probe, Probe, str]]:
    """Pairs that differ by the least turn of one knob: taken, refused, and which way it went."""
    for name, knob in base.knobs.items():

        def at(value: Any, name: str = name) -> Probe | None:
            return _probe(pattern, {**base.settings, name: value})

        here = base.settings.get(name, knob.usual)
        values = _values(knob, hints, goes_far)
        if knob.choices:
            yield from ((base, other, "") for other in map(at, values) if other and other.refusals)
            continue
        probes = [probe for probe in map(at, sorted({*values, here})) if probe]
        for low, high in itertools.pairwise(probes):
            if bool(low.refusals) == bool(high.refusals):
                continue
            while (between := _between(low.settings[name], high.settings[name])) is not None and (
                middle := at(between)
            ):
                low, high = (middle, high) if bool(middle.refusals) == bool(low.refusals) else (low, middle)
            yield (low, high, "above") if high.refusals else (high, low, "below")


def _between(low: Any, high: Any) -> Any:
    if isinstance(low, float) or isinstance(high, float):
        return math.sqrt(low * high) if high > low * 1.001 else None
    return (low + high) // 2 if high > low + 1 else None


def _limit(refusal: Refusal) -> str:
    return f"{refusal.rule} must {refusal.limit}" if refusal.rule and refusal.limit else refusal.message


@dataclass
class Survey:
    at_limits: list[AtLimit] = field(default_factory=list)
    starts: list[tuple[int, Settings]] = field(default_factory=list)
    """For each pattern's number, settings that it takes."""
    notes: list[str] = field(default_factory=list)
    """The patterns and limits that no case reaches."""


def survey(target: BaseTarget, seed: int) -> Survey:
    found, unbuilt, unreached = Survey(), list[str](), list[str]()
    for number, pattern in enumerate(_patterns(target) if isinstance(target, Target) else ()):
        first = _first_taken(pattern)
        if first is None:
            unbuilt.append(pattern.name)
            continue
        modes = (
            {**first.settings, n: v}
            for n, k in first.knobs.items()
            if k.is_mode
            for v in k.choices
            if v != first.settings.get(n, k.usual)
        )
        bases = [
            first,
            *(probe for settings in modes if (probe := _probe(pattern, settings)) and not probe.refusals),
        ]
        found.starts += [(number, base.settings) for base in bases]
        cases = _at_limits(pattern, number, bases, seed)
        found.at_limits += cases
        reached = {limit for case in cases for limit in case.limits}
        named = (
            f"{pattern.name}: {limit.subject} must {limit.limit}" for limit in declared(pattern.constraints)
        )
        unreached += [limit for limit in dict.fromkeys(named) if limit not in reached]
    if unbuilt := [
        name for name in unbuilt if name not in {_patterns(target)[n].name for n, _ in found.starts}
    ]:
        found.notes.append(f"No graph was found that these patterns take: {listing(dict.fromkeys(unbuilt))}.")
    if unreached:
        found.notes.append(f"No case crosses these limits: {'; '.join(unreached)}.")
    return found


def _at_limits(pattern: Pattern, number: int, bases: Sequence[Probe], seed: int) -> list[AtLimit]:
    """A case that serves several limits is there once."""
    cases: dict[str, AtLimit] = {}
    done: set[tuple[str, str]] = set()
    hints = _numbers_in([limit.limit for limit in declared(pattern.constraints)])
    for base in bases:
        # Large graphs are slow to build, so only the first base looks for limits that name no number.
        edges = _edges(pattern, base, hints, goes_far=base is bases[0])
        # Where a knob breaks one limit alone, its case says the most.
        for inside, outside, way in sorted(edges, key=lambda edge: len(edge[1].refusals)):
            crossed = [f"{pattern.name}: {_limit(refusal)}" for refusal in outside.refusals]
            if not (new := [limit for limit in dict.fromkeys(crossed) if (limit, way) not in done]):
                continue
            done.update((limit, way) for limit in new)
            sides = [("inside", inside.settings), ("outside", outside.settings)]
            if way == "above" and "weights" in inside.knobs:
                # The largest size that is allowed is where an accumulator is the fullest.
                sides.insert(1, ("inside", {**inside.settings, "weights": "one-signed"}))
            for side, settings in sides:
                case = cases.setdefault(repr(sorted(settings.items())), AtLimit(number, settings, seed, side))
                case.limits.extend(limit for limit in new if limit not in case.limits)
    return list(cases.values())
