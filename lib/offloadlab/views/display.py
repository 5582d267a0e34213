"""How each kind of value shows itself in a notebook."""

from collections.abc import Callable
from typing import Any

from offloadlab.comparison.accuracy import Accuracy
from offloadlab.comparison.fidelity.fidelity import Fidelity
from offloadlab.comparison.recording import Recording
from offloadlab.comparison.result import Comparison
from offloadlab.ir import Graph
from offloadlab.partitioning import Plan
from offloadlab.tools.advise import Advice, WhatIf
from offloadlab.tools.baseline import Changes
from offloadlab.tools.check import Check
from offloadlab.tools.export.firmware import Firmware
from offloadlab.tools.fit import FittedPlan
from offloadlab.tools.fix.result import Fixed
from offloadlab.tools.reduce import Case
from offloadlab.views.html import Panel
from offloadlab.views.tables import (
    accuracy,
    advice,
    baseline,
    check,
    comparison,
    fidelity,
    firmware,
    fit,
    fix,
    graph,
    plan,
    recording,
    reduction,
)

VIEWS: dict[type, Callable[[Any], Panel]] = {
    Accuracy: accuracy.accuracy_tables,
    Advice: advice.panel,
    Case: reduction.panel,
    Changes: baseline.panel,
    Check: check.panel,
    Comparison: comparison.panel,
    Fidelity: fidelity.panel,
    Firmware: firmware.panel,
    FittedPlan: fit.panel,
    Fixed: fix.panel,
    Graph: graph.panel,
    Plan: plan.panel,
    Recording: recording.candidate_table,
    WhatIf: advice.what_if_panel,
}


def mimebundle(value: object) -> dict[str, str]:
    shown = next((view(value) for kind, view in VIEWS.items() if isinstance(value, kind)), None)
    return {"text/plain": repr(value)} | ({"text/html": shown.html} if shown else {})
