"""A plan: how much is offloaded, at what cost, and why not the rest."""

from markupsafe import Markup

from offloadlab import ops
from offloadlab.base.words import count, listing
from offloadlab.comparison.budget import Budget, cost_phrases, cost_record
from offloadlab.partitioning import BaseTarget, Plan
from offloadlab.views import captions, html
from offloadlab.views.captions import Subject
from offloadlab.views.tables.operators import operator_table, reason_table

_ROWS_IN_SIGHT = 24


def panel(plan: Plan) -> html.Panel:
    splits = [split for split in plan.splits if split.regions > 1]
    return html.panel(
        html.banner(
            plan.summary, [*splits, *plan.notes], "" if plan.regions and not plan.alerts else "warning"
        ),
        html.facts(target_facts(plan) | cost_facts(plan)),
        tables(plan),
    )


def tables(subject: Subject) -> Markup:
    """Where the operator table scrolls, the reasons in it are gathered above it."""
    long = len(captions.plan_of(subject).operators) > _ROWS_IN_SIGHT
    return html.join(reason_table(subject) if long else None, operator_table(subject))


def target_facts(subject: Subject) -> dict[str, object]:
    targets = captions.plan_of(subject).targets
    return {
        "Target": html.sentences(map(_with_settings, targets)),
        "Engine": html.sentences(captions.engine_of(subject, target) for target in targets),
    }


def _with_settings(target: BaseTarget) -> Markup:
    settings = ", ".join(f"{key}={value}" for key, value in target.settings.items() if value is not None)
    return html.join(target.name, html.muted(f" ({settings})") if settings else None)


def cost_facts(plan: Plan, budget: Budget | None = None) -> dict[str, object]:
    if not plan.regions:
        return {}
    known = list(cost_phrases(cost_record(plan, budget), bool(plan.host_rows), captions.size))
    estimate = f"{listing(known)}, as the toolchain estimates" if known else "unknown: no estimate is given"
    macs = [ops.macs(row.node) for row in plan.host_rows]
    work = f"{'at least ' * (None in macs)}{count(sum(filter(None, macs)), 'multiply-accumulate')}"
    return {
        "Accelerator cost": estimate,
        "Host cost": f"time unknown: {count(len(macs), 'operator')}, {work}" if macs else None,
        "Boundaries": f"{captions.size(plan.boundary_bytes)} cross between host and accelerator in one run",
    }
