"""Captions, labels and colours that pictures, plots and tables share."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict

from offloadlab.base.errors import Error, InputError
from offloadlab.comparison.distance import far_outputs
from offloadlab.comparison.recording import RECORDED
from offloadlab.comparison.result import Comparison
from offloadlab.ir import Node
from offloadlab.partitioning import BaseTarget, Plan
from offloadlab.views import coverage, html, style

Subject = Plan | Comparison


def plan_of(subject: Subject) -> Plan:
    if not isinstance(subject, Plan | Comparison):
        raise InputError(
            "This takes a plan (from ol.partition) or a result (from ol.compare), "
            f"not {type(subject).__name__}."
        )
    return subject.plan if isinstance(subject, Comparison) else subject


def engine_of(subject: Subject, target: BaseTarget) -> str:
    """Its name, version and evidence. A plan can be shown where its engine is not installed."""
    if isinstance(subject, Comparison):
        return str(subject.engines[target])
    try:
        return str(target.engine.info())
    except Error as error:
        return f"no engine here ({error})"


def evidence(subject: Subject) -> str:
    """The line that every table and picture carries."""
    if isinstance(subject, Comparison) and not subject.plan.targets:
        return str(RECORDED)
    return "; ".join(f"{target.name}: {engine_of(subject, target)}" for target in plan_of(subject).targets)


def coverage_of(result: Comparison) -> str | None:
    return coverage.summary(asdict(result.coverage))


def gaps(subject: object) -> dict[int, str]:
    """By index, the offloaded operators that a result does not vouch for, each with the words for that."""
    operators = subject.operators if isinstance(subject, Comparison) else ()
    return {op.index: coverage.GAPS[op.coverage] for op in operators if op.coverage in coverage.GAPS}


def without_keywords(sentence: object) -> str:
    """A reason or an error for those who pin with a button or a flag, and so never see Python's `host=`."""
    text = re.sub(r"host=\[([\d, ]+)\]", r"\1 pinned to the host", str(sentence))
    return re.sub(r" with host=|, with ol\.partition\(.*?\)", "", text)


def model_name(plan: Plan) -> str:
    origin = plan.graph.origin
    return (
        html.printable(origin.name) or f"{'an' if origin.format[0] in 'aeiou' else 'a'} {origin.format} graph"
    )


def named_plans(plans: Iterable[Subject] | Mapping[str, Subject], caller: str) -> dict[str, Subject]:
    """Each by its target, and by the options in which it differs from the others on that target."""
    if isinstance(plans, Mapping):
        named = {str(name): subject for name, subject in plans.items()}
    else:
        subjects = list(plans) if isinstance(plans, Iterable) else [plans]
        placed = [plan_of(subject) for subject in subjects]
        named = {}
        for subject, plan in zip(subjects, placed, strict=True):
            name = _plan_name(plan, placed)
            named[f"{name} ({len(named) + 1})" if name in named else name] = subject
    if not named:
        raise InputError(f"{caller} needs at least one plan.")
    return named


def _plan_name(plan: Plan, others: list[Plan]) -> str:
    target = plan.targets[0]
    peers = [other.targets[0].settings for other in others if other.targets[0].name == target.name]
    own = [str(value) for key, value in target.settings.items() if any(p.get(key) != value for p in peers)]
    model = (
        [plan.graph.origin.name] if any(o.graph.origin.name != plan.graph.origin.name for o in others) else []
    )
    return ", ".join([*model, target.name, *own])


def tone_of(result: Comparison) -> html.Tone:
    cannot_start = result.plan.host_support and result.plan.host_support.refused
    if result.passed and (cannot_start or far_outputs(result)):
        return "warning"
    return "good" if result.passed else "fault" if result.verdict == "mismatch" else "warning"


def colour_of(plan: Plan, target: BaseTarget) -> str:
    return style.SERIES[plan.targets.index(target) % 4]


def operator_counts(nodes: Iterable[Node], most: int | None = None) -> list[str]:
    """Such as ["9 × CONV_2D", "3 × ADD"], the commonest first."""
    kinds = Counter(node.label for node in nodes).most_common()
    shown = kinds if most is None or len(kinds) <= most else kinds[: most - 1]
    rest = sum(times for _, times in kinds[len(shown) :])
    return [f"{times:,}\u00a0×\u00a0{label}" for label, times in shown] + (
        [f"{rest:,} others"] if rest else []
    )


def short_names(names: Iterable[str]) -> dict[str, str]:
    """The part of each name that tells it from the others.

    A converter joins the names of all that it fuses with semicolons, the result's first. Of that one, the
    scopes that most names are in are left out: "model/" in a Keras export.
    """
    paths = {name: tuple((name.partition(";")[0] or name).split("/")) for name in names}
    scopes = Counter(path[:depth] for path in paths.values() for depth in range(1, len(path)))
    majority = max(1, sum(len(path) > 1 for path in paths.values()) / 2)

    def shared(path: tuple[str, ...]) -> int:
        return sum(scopes[path[:depth]] > majority for depth in range(1, len(path)))

    return {name: "/".join(path[shared(path) :]) or name for name, path in paths.items()}


def size(nbytes: int | None) -> str:
    if nbytes is None:
        return "unknown"
    if nbytes < 1024:
        return f"{nbytes:,} B"
    return f"{nbytes / 1024:,.1f} KiB" if nbytes < 1024**2 else f"{nbytes / 1024**2:,.2f} MiB"
