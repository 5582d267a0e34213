"""Advice, and two plans side by side."""

from offloadlab.tools.advise import Advice, Suggestion, WhatIf
from offloadlab.views import captions, html

_GAINS = ("Regions", "Boundary bytes", "Compute offloaded")


def panel(advice: Advice) -> html.Panel:
    if not advice.suggestions:
        return html.panel(html.banner("Nothing is left on the host.", [advice.plan.summary], "good"))
    rows = [
        (
            rank,
            html.sentences([html.tag("b", item.problem), item.remedy, *_pins(item)]),
            captions.index_ranges(item.operators, most=8),
            _signed(-item.regions_saved),
            _signed(-item.boundary_bytes_saved),
            f"{item.compute_gained:+.1%}" if abs(item.compute_gained) >= 5e-4 else _signed(0),
        )
        for rank, item in enumerate(advice.suggestions, 1)
    ]
    return html.panel(
        html.banner(advice.plan.summary),
        html.table(
            ("#", "Cause and remedy", "Host operators", *_GAINS),
            rows,
            right=("#", *_GAINS),
            caption=f"{advice.basis} Placement: {captions.evidence(advice.plan)}.",
        ),
    )


def _pins(item: Suggestion) -> list[str]:
    return [f"To pin: {captions.index_ranges(item.pin, most=len(item.pin))}."] if item.pin else []


def what_if_panel(plans: WhatIf) -> html.Panel:
    def known(figure: int | None) -> object:
        return html.muted("unknown") if figure is None else f"{figure:,}"

    rows = [
        (
            name,
            known(before),
            known(after),
            "" if before is None or after is None else _signed(after - before),
        )
        for name, (before, after) in plans.figures.items()
    ]
    pinned = captions.index_ranges(plans.after.host, most=len(plans.after.host))
    headline = f"With {pinned} pinned to the host" if pinned else "Nothing is pinned, so the plan is the same"
    numbers = ("Before", "After", "Change")
    caption = (
        "Both plans are real. Cycles and memory are the toolchain's estimates, and leave out the host, "
        f"whose time is unknown. {captions.evidence(plans.after)}."
    )
    return html.panel(
        html.banner(headline, [plans.after.summary]),
        html.table(("", *numbers), rows, right=numbers, caption=caption),
    )


def _signed(change: int) -> object:
    return f"{change:+,}".replace("-", "−") if change else html.muted("same")
