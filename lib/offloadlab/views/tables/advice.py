"""Advice, and two plans side by side."""

from collections.abc import Mapping

from markupsafe import Markup

from offloadlab.base.words import index_ranges
from offloadlab.tools.advise import Advice, Suggestion, WhatIf
from offloadlab.views import captions, html

Figure = int | str | None

_GAINS = ("Regions", "Boundary bytes", "Compute offloaded")


def panel(advice: Advice) -> html.Panel:
    if not advice.suggestions:
        return html.panel(html.banner("Nothing is left on the host.", [advice.plan.summary], "good"))
    return html.panel(html.banner(advice.plan.summary), table(advice))


def table(advice: Advice) -> Markup:
    rows = [
        (
            rank,
            html.sentences([html.tag("b", item.problem), item.remedy, *_how(item)]),
            index_ranges(item.operators, most=8),
            _signed(-item.regions_saved),
            _signed(-item.boundary_bytes_saved),
            f"{item.compute_gained:+.1%}" if abs(item.compute_gained) >= 5e-4 else _signed(0),
        )
        for rank, item in enumerate(advice.suggestions, 1)
    ]
    return html.table(
        ("#", "Cause and remedy", "Your operators", *_GAINS),
        rows,
        right=("#", *_GAINS),
        caption=f"{advice.basis} Placement: {captions.evidence(advice.plan)}.",
    )


def _how(item: Suggestion) -> list[object]:
    pins = [f"To pin: {index_ranges(item.pin, most=len(item.pin))}."] if item.pin else []
    return [*pins, html.tag("i", item.automatic)] if item.automatic else [*pins]


def what_if_panel(plans: WhatIf) -> html.Panel:
    pinned = index_ranges(plans.after.host, most=len(plans.after.host))
    headline = f"With {pinned} pinned to the host" if pinned else "Nothing is pinned, so the plan is the same"
    caption = (
        "Both plans are real. Cycles and memory are the toolchain's estimates, and leave out the host, "
        f"whose time is unknown. {captions.evidence(plans.after)}."
    )
    return html.panel(html.banner(headline, [plans.after.summary]), before_and_after(plans.figures, caption))


def before_and_after(figures: Mapping[str, tuple[Figure, Figure]], caption: str) -> Markup:
    def known(figure: Figure) -> object:
        return f"{figure:,}" if isinstance(figure, int) else figure or html.muted("unknown")

    rows = [
        (
            name,
            known(old),
            known(new),
            _signed(new - old) if isinstance(old, int) and isinstance(new, int) else "",
        )
        for name, (old, new) in figures.items()
    ]
    numbers = ("Before", "After", "Change")
    return html.table(("", *numbers), rows, right=numbers, caption=caption)


def _signed(change: int) -> object:
    return f"{change:+,}".replace("-", "−") if change else html.muted("same")
