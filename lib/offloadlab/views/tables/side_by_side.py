"""Several plans, a column each: placement, time and memory."""

from collections.abc import Mapping

from offloadlab.comparison.budget import time_phrase
from offloadlab.comparison.result import Comparison
from offloadlab.views import captions, html
from offloadlab.views.captions import Subject


def panel(named: Mapping[str, Subject]) -> html.Panel:
    columns = [_figures(subject) for subject in named.values()]
    rows = [
        (figure, *(column[figure] or html.muted("unknown") for column in columns))
        for figure in columns[0]
        if any(column[figure] for column in columns)
    ]
    caption = "; ".join(dict.fromkeys(map(captions.evidence, named.values())))
    notes = [f"{name}: {note}" for name, each in named.items() for note in captions.plan_of(each).notes]
    return html.panel(
        html.table(
            ("", *named),
            rows,
            right=list(named),
            caption=f"Cycles, time and memory are the toolchain's estimates. {caption}.",
        ),
        *map(html.note, notes),
    )


def _figures(subject: Subject) -> dict[str, object]:
    """None is unknown."""
    plan = captions.plan_of(subject)
    cost, on_host = plan.cost, [row.node for row in plan.host_rows]
    offloaded = sum(row.placement == "accelerator" for row in plan.operators)
    cycles, ms = (cost.npu_cycles, cost.npu_ms) if plan.regions else (None, None)
    return {
        "Verdict": subject.verdict if isinstance(subject, Comparison) else None,
        "Operators offloaded": f"{offloaded:,} of {offloaded + len(on_host):,}",
        "On the host": html.sentences(captions.operator_counts(on_host, most=6)) if on_host else "none",
        "Regions": f"{len(plan.regions):,}",
        "Accelerator cycles": f"{cycles:,}" if cycles else None,
        "Time": time_phrase(cycles, ms, bool(on_host)) if ms else None,
        "SRAM": captions.size(cost.ram_bytes) if cost.ram_bytes is not None else None,
        "Compiled file": captions.size(cost.file_bytes) if cost.file_bytes is not None else None,
    }
