"""A mended model: before and after, each change, and what is left."""

from markupsafe import Markup

from offloadlab.base.words import index_ranges
from offloadlab.partitioning import Plan
from offloadlab.tools.fix.result import Fixed
from offloadlab.views import captions, html, style
from offloadlab.views.pictures.diagram import diagram
from offloadlab.views.pictures.draw import Picture
from offloadlab.views.tables import advice


def panel(fixed: Fixed) -> html.Panel:
    is_checked = fixed.result is not None and fixed.result.passed
    tone: html.Tone = (
        "fault" if fixed.is_wrong else "good" if is_checked and not fixed.cannot_start else "warning"
    )
    banner = html.banner(fixed.summary, filter(None, (fixed.evidence, *fixed.notes)), tone)
    left = [html.tag("h4", "What is left"), advice.table(fixed.advice)] if fixed.advice else []
    if not fixed.changes:
        return html.panel(banner, *left)
    caption = (
        "Cycles and memory are the toolchain's estimates, and leave out the host, whose time is unknown. "
        f"{captions.evidence(fixed.plan)}."
    )
    figures = {name: pair for name, pair in fixed.figures.items() if pair != (None, None)}
    return html.panel(
        banner,
        _changes(fixed),
        *([html.tag("h4", "Run these in a row"), html.facts(fixed.pieces)] if fixed.pieces else []),
        html.tag("h4", "Before and after"),
        advice.before_and_after(figures, caption),
        _picture(fixed.before, fixed.plan),
        *left,
    )


def _changes(fixed: Fixed) -> Markup:
    rows = [
        (
            place,
            html.sentences([html.tag("b", change.description), html.muted(change.evidence)]),
            index_ranges(change.operators, most=8),
            html.sentences(map(html.tight, change.gains)),
        )
        for place, change in enumerate(fixed.changes, 1)
    ]
    return html.table(("#", "Change, and why it is right", "Your operators", "Gain"), rows, right=("#",))


def _picture(before: Plan, after: Plan) -> Picture:
    drawings = {"Before the changes": diagram(before), "After the changes": diagram(after)}
    legend = {f"on {target.name}": captions.colour_of(after, target) for target in after.targets}
    if before.host_rows or after.host_rows:
        legend["on the host, with the reason"] = style.HOST
    if any(split.blockers for split in (*before.splits, *after.splits)):
        legend["thick line: the path that keeps the regions apart"] = style.PATH
    note = "An operator keeps its number. A new one has that of one it replaces, or one above the highest."
    return Picture(drawings, legend, (note,))
