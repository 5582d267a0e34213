"""A reduced case: what is left of the model, and how it fails."""

from offloadlab.comparison import answer
from offloadlab.tools.reduce import Case
from offloadlab.views import html
from offloadlab.views.tables.operators import operator_table


def panel(case: Case) -> html.Panel:
    fault = next(answer.findings(case.result))
    return html.panel(
        html.banner(str(case), [fault, *case.result.plan.notes], "fault"), operator_table(case.result)
    )
