"""A check: the answer with its objections, the changes since the baseline, and the comparison's tables."""

from offloadlab.tools.check import Check
from offloadlab.views import html
from offloadlab.views.tables import baseline, comparison


def panel(check: Check) -> html.Panel:
    return html.panel(
        comparison.answer(check.result, check.objections),
        baseline.panel(check.changes) if check.changes else None,
        comparison.all_tables(check.result),
    )
