"""A reduced case: what is left of the model, and how it fails."""

from offloadlab.analysis import answer
from offloadlab.analysis.reduce import Case
from offloadlab.views import html
from offloadlab.views.display import view
from offloadlab.views.operator_table import operator_table


@view.register
def _(case: Case) -> html.Panel:
    fault = next(answer.findings(case.result))
    return html.panel(
        html.banner(str(case), [fault, *case.result.plan.notes], "fault"), operator_table(case.result)
    )
