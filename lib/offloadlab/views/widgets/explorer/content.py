"""What the explorer shows of a result: its verdict, its rows, and a view for where there is no kernel."""

import math
from collections.abc import Mapping
from typing import Any

from markupsafe import Markup

from offloadlab import backends
from offloadlab.base.words import count
from offloadlab.comparison.answer import findings, headline
from offloadlab.comparison.measurements import OperatorResult
from offloadlab.comparison.result import Comparison
from offloadlab.comparison.stats import ErrorStats
from offloadlab.views import captions, html
from offloadlab.views.pictures.diagram import diagram
from offloadlab.views.pictures.draw import Picture
from offloadlab.views.tables.operators import operator_table
from offloadlab.views.tables.plan import cost_facts, target_facts
from offloadlab.views.widgets.explorer import colours
from offloadlab.views.widgets.explorer.detail import detail
from offloadlab.views.widgets.explorer.experiment import Experiment, name_of
from offloadlab.views.widgets.explorer.graph_view import drawable


def choices(experiment: Experiment) -> dict[str, Any]:
    """What the controls offer, and where they stand."""
    names = [name_of(experiment.first.plan), name_of(experiment.plan), *backends.names()]
    return {
        "model": captions.model_name(experiment.plan),
        "sha256": experiment.plan.graph.origin.sha256,
        "targets": sorted(set(names)),
        "target": name_of(experiment.plan),
        "samples": experiment.available,
        "noun": experiment.noun,
        "sample": experiment.selection.sample,
        "seed": experiment.selection.seed,
        "host": list(experiment.plan.host),
        "regions": len(experiment.plan.regions),
        "colours": list(colours.SCHEMES),
    }


def verdict(result: Comparison) -> Markup:
    """The lines that are always in sight, and the grounds behind a click."""
    plan = result.plan
    tone = captions.tone_of(result)
    parts = [captions.model_name(plan), plan.summary.removesuffix(".") if plan.targets else None]
    if result.samples:
        parts.append(f"{count(result.samples, 'frame' if result.frames else 'sample')}, {result.source}")
    if plan.faults:
        parts.append("fault injected")
    notes = [engine.note for engine in result.engines.values() if engine.note]
    grounds = html.tag(
        "details",
        html.tag("summary", " · ".join(filter(None, parts))),
        html.tag("ul", *(html.tag("li", text) for text in (*findings(result), *notes))),
        html.facts(target_facts(result) | cost_facts(plan, result.budget)) if plan.targets else None,
    )
    title = html.tag("p", f"{'✓' if result.passed else '✗'} {headline(result)}")
    engine = html.tag("div", captions.evidence(result), class_="evidence")
    covered = captions.coverage_of(result)
    return html.tag(
        "div",
        title,
        engine,
        covered and html.tag("div", f"Coverage: {covered}"),
        grounds,
        class_=f"banner {tone}",
    )


def rows(result: Comparison) -> list[dict[str, Any]]:
    """Plain text and numbers, of which the browser makes only the rows in sight."""
    short = captions.short_names(operator.name for operator in result.operators)
    gaps = captions.gaps(result)
    return [
        {
            "index": operator.index,
            "op": html.printable(operator.op),
            "name": html.printable(operator.name),
            "short": html.printable(short[operator.name]),
            "place": _place(operator) if result.plan.targets else "unknown",
            "why": html.printable("; ".join(map(captions.without_keywords, operator.reasons))),
            "gap": gaps.get(operator.index, ""),
            "error": ("✗ " if operator.beyond_tolerance else "? " * (operator.index in gaps))
            + _error_text(operator.local),
            "excess": min(operator.local.excess, 1e300) if operator.local else None,
            "cycles": operator.cycles,
        }
        for operator in result.operators
    ]


def _place(operator: OperatorResult) -> str:
    return operator.placement if operator.region is None else f"region {operator.region}"


def _error_text(stats: ErrorStats | None) -> str:
    if stats is None:
        return "–"
    if math.isinf(stats.largest):
        return "undefined" if stats.integer else "NaN/Inf"
    return f"{stats.largest:,.0f}" if stats.integer or not stats.largest else f"{stats.largest:.1e}"


def most_relevant(result: Comparison) -> OperatorResult | None:
    """A fault if there is one; else one not compared, the largest error, a host operator or the costliest."""

    def interest(operator: OperatorResult) -> tuple[bool, float, bool, int]:
        return (
            operator.coverage == "not_compared",
            operator.local.excess if operator.local else 0,
            operator.placement == "host",
            operator.cycles or 0,
        )

    return result.culprits[0] if result.culprits else max(result.operators, key=interest, default=None)


def legend(keys: Mapping[str, str]) -> Markup:
    return html.join(*(html.swatch(colour, name) for name, colour in keys.items()))


def static_view(result: Comparison, colour_by: str, selected: OperatorResult | None) -> html.Panel:
    colouring = colours.colouring(result, colour_by)
    fills = {op.index: fill for op in result.operators if (fill := colouring.fill([op]))}
    show = [operator.index for operator in (selected, *result.culprits) if operator]
    # A box of joined operators could take none of their colours.
    drawing = diagram(drawable(result), fills=fills, show=show, collapsed=() if fills else None)
    picture = Picture({"": drawing}, colouring.legend, ())
    columns = [html.tag("div", picture, style=f"flex:2 1 {max(280, 0.75 * drawing.width):.0f}px;min-width:0")]
    if selected:
        short = captions.short_names(operator.name for operator in result.operators)[selected.name]
        name = html.muted(html.clipped(selected.name, short))
        title = html.tag("h4", f"{selected.index} {selected.op} ", name)
        columns.append(html.tag("div", title, detail(result, selected), style="flex:3 1 420px;min-width:0"))
    return html.panel(
        html.note("A static view of the explorer as it opened. Run the cell in JupyterLab to use it."),
        verdict(result),
        html.tag("div", *columns, style="display:flex;flex-wrap:wrap;gap:0 20px;margin-bottom:12px"),
        operator_table(result) if result.plan.targets else None,
    )
