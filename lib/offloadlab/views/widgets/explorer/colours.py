"""The three ways to colour a graph, each with its legend."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from offloadlab.base.errors import InputError
from offloadlab.base.words import count, listing
from offloadlab.comparison.measurements import OperatorResult
from offloadlab.comparison.result import Comparison
from offloadlab.views import captions, style

Group = Sequence[OperatorResult]


@dataclass(frozen=True)
class Colouring:
    fill: Callable[[Group], str | None]
    """For one operator, or all of a region's. None leaves the drawing's own colour."""
    legend: Mapping[str, str]


def colouring(result: Comparison, by: str) -> Colouring:
    if not isinstance(by, str) or by not in SCHEMES:
        raise InputError(f"The colour shows {listing(map(repr, SCHEMES), 'or')}, not {by!r}.")
    return SCHEMES[by](result)


def fills(result: Comparison, colours: Colouring) -> dict[str, str]:
    """By the id of the box in a drawing."""
    groups: dict[str, list[OperatorResult]] = {}
    for operator in result.operators:
        groups[f"op-{operator.index}"] = [operator]
        if operator.region is not None:
            groups.setdefault(f"region-{operator.region}", []).append(operator)
    return {box: fill for box, group in groups.items() if (fill := colours.fill(group))}


def _placement(result: Comparison) -> Colouring:
    plan = result.plan
    legend = {f"on {s.target.name}": style.tint(captions.colour_of(plan, s.target), 0.4) for s in plan.splits}
    if plan.targets and plan.host_rows:
        legend["on the host"] = style.tint(style.HOST, 0.4)
    if any(split.blockers for split in plan.splits):
        legend["keeps regions apart"] = style.PATH
    if captions.gaps(result):
        legend["dotted: not exercised or not compared"] = style.UNKNOWN
    if result.culprits:
        legend["beyond tolerance"] = style.FAULT
    return Colouring(lambda group: None, legend)


_ERRORS = {
    "exact": style.tint(style.GOOD, 0.25),
    "up to half the limit": style.tint(style.ACCELERATOR, 0.4),
    "up to the limit": style.tint(style.ACCELERATOR, 0.85),
    "beyond tolerance": style.FAULT,
    "not exercised": style.tint(style.PATH, 0.3),
    "not compared": style.UNKNOWN,
}


def _local_error(result: Comparison) -> Colouring:
    """As a share of each operator's tolerance, the one scale that integers and floats have in common."""
    gaps = captions.gaps(result)

    def grade(group: Group) -> str:
        shares = [operator.local.excess for operator in group if operator.local]
        if max(shares, default=0) <= 1 and (found := [gaps[op.index] for op in group if op.index in gaps]):
            return found[0]
        return list(_ERRORS)[sum(max(shares) > edge for edge in (0, 0.5, 1)) if shares else -1]

    used = {grade([operator]) for operator in result.operators if operator.placement != "folded"}
    legend = {name: colour for name, colour in _ERRORS.items() if name in used or name == "beyond tolerance"}
    return Colouring(lambda group: _ERRORS[grade(group)], legend)


def _cycles(result: Comparison) -> Colouring:
    most = max(_known_cycles(result.operators), default=0)

    def shade(cycles: int) -> str:
        # On a linear scale, one costly operator would leave all the others white.
        return style.tint(style.PATH, 0.04 + 0.96 * (cycles / max(most, 1)) ** 0.5)

    def fill(group: Group) -> str:
        # A region shows its costliest operator, so that one scale serves open and collapsed regions.
        known = _known_cycles(group)
        return shade(max(known)) if known else style.UNKNOWN

    if not most:
        return Colouring(fill, {"unknown: this target gives no estimate": style.UNKNOWN})
    steps = {f"{part:,}": shade(part) for part in (0, most // 4)} | {count(most, "cycle"): shade(most)}
    return Colouring(fill, steps | {"unknown": style.UNKNOWN})


def _known_cycles(operators: Iterable[OperatorResult]) -> list[int]:
    return [operator.cycles for operator in operators if operator.cycles is not None]


SCHEMES = {"placement": _placement, "local error": _local_error, "cycles": _cycles}
