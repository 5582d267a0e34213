"""A fitted plan: the trade-off that the search saw, and then the plan."""

from markupsafe import Markup

from offloadlab.base.quantities import in_milliseconds
from offloadlab.base.words import listing
from offloadlab.comparison.budget import limits_of, milliseconds
from offloadlab.tools.fit import FittedPlan, extra_time
from offloadlab.views import captions, html
from offloadlab.views.tables import plan as plans

_NUMBERS = ("SRAM bytes", "Flash bytes", "Cycles", "Change", "Time")
_MISSED = {"sram": "SRAM", "flash": "flash", "fps": "time"}


def panel(plan: FittedPlan) -> html.Panel:
    limits = limits_of(plan, plan.budget)
    fits = all(limit.is_met for limit in limits)
    return html.panel(
        html.banner(
            f"It {'fits' if fits else 'does not fit'}: {plan.summary}",
            [*(limit.sentence for limit in limits), *plan.notes],
            "good" if fits and not plan.alerts else "warning",
        ),
        _trade_off(plan),
        html.facts(plans.target_facts(plan) | plans.cost_facts(plan, plan.budget)),
    )


def _trade_off(fitted: FittedPlan) -> Markup:
    given = next(iter(fitted.tried.values()))
    rows, tones = [], list[html.Tone]()
    for name, plan in sorted(fitted.tried.items(), key=lambda pair: -(pair[1].cost.ram_bytes or 0)):
        cost, time = plan.cost, milliseconds(plan.cost, fitted.budget)
        missed = [_MISSED[limit.name] for limit in limits_of(plan, fitted.budget) if not limit.is_met]
        outcome = f"over in {listing(missed)}" if missed else "chosen" if name == fitted.choice else "fits"
        amounts = (
            "unknown" if n is None else f"{n:,}" for n in (cost.ram_bytes, cost.file_bytes, cost.npu_cycles)
        )
        shown = "unknown" if time is None else "at least " * bool(plan.host_rows) + in_milliseconds(time)
        rows.append((name, *amounts, f"{extra_time(plan, given):+.1%}", html.tight(shown), outcome))
        tones.append("good" if name == fitted.choice else "muted" if missed else "")
    caption = f"The toolchain's estimates. {captions.evidence(fitted)}."
    return html.table(("Options", *_NUMBERS, "Budget"), rows, right=_NUMBERS, tones=tones, caption=caption)
