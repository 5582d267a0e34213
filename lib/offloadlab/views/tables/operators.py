"""The operator table: where each operator of the user's file runs, why, its error and its cost."""

from collections.abc import Callable, Sequence

from markupsafe import Markup

from offloadlab import ops
from offloadlab.base.words import count, index_ranges, listing
from offloadlab.comparison.measurements import OperatorResult
from offloadlab.comparison.result import Comparison
from offloadlab.comparison.stats import ErrorStats
from offloadlab.ir.control import bodies_of, is_unknown
from offloadlab.partitioning import Plan, Row
from offloadlab.views import captions, html, style
from offloadlab.views.captions import Subject
from offloadlab.views.coverage import GAPS

MOST_ROWS = 600
_NUMBERS = {"#", "Local error", "Accum. error", "Cycles"}


def operator_table(subject: Subject) -> html.Panel:
    plan = captions.plan_of(subject)
    results = {op.index: op for op in subject.operators} if isinstance(subject, Comparison) else {}
    rows = _most_relevant(plan.operators, results)
    short = captions.short_names(row.name for row in rows)
    most_cycles = max(plan.cost.cycles.values(), default=0)
    columns: dict[str, Callable[[Row], object]] = {
        "#": lambda row: row.index,
        "Operator": lambda row: html.join(
            html.tight(row.op),
            row.node.original and html.tag("div", html.muted(f"was {row.node.original}")),
            row.subgraph and html.tag("div", html.muted(f"in {row.subgraph}")),
        ),
        "Name": lambda row: html.clipped(row.name, short[row.name]),
        "Result": lambda row: html.join(*(html.tag("div", v.type.brief) for v in row.node.outputs[:4])),
        "Placement": lambda row: _placement(plan, row),
        "Why": lambda row: _why(row, results.get(row.index)),
    }
    measured = any(operator.accumulated for operator in results.values())
    if measured:
        columns["Local error"] = lambda row: _local(results[row.index])
        columns["Accum. error"] = lambda row: _error(row, results[row.index].accumulated)
    columns["Cycles"] = lambda row: _cycles(plan, row, most_cycles)
    notes = [captions.evidence(subject) + "."]
    if measured:
        notes.append("Errors are the largest absolute differences: whole steps for integer tensors.")
    if captions.gaps(subject):
        notes.append("A striped row was not exercised or not compared, so a fault there could go unseen.")
    if len(rows) < len(plan.operators):
        notes.append(
            f"{len(rows):,} of {count(len(plan.operators), 'operator')} are listed, faults and host "
            "operators before others; plan.operators and result.to_frame() have them all."
        )
    return html.panel(
        html.table(
            list(columns),
            ([cell(row) for cell in columns.values()] for row in rows),
            right=_NUMBERS,
            tones=[_tone(row, results.get(row.index)) for row in rows],
            caption=" ".join(notes),
        )
    )


def reason_table(subject: Subject) -> html.Panel:
    """The host operators by reason, the commonest first. Empty if there is none."""
    by_reason: dict[str, list[Row]] = {}
    for row in captions.plan_of(subject).host_rows:
        for reason in dict.fromkeys(map(str, row.reasons)):
            by_reason.setdefault(reason, []).append(row)
    if not by_reason:
        return html.panel()
    groups = sorted(by_reason.items(), key=lambda group: -len(group[1]))
    rows = (
        [
            html.sentences([reason]),
            ", ".join(captions.operator_counts((row.node for row in refused), most=4)),
            index_ranges(row.index for row in refused),
        ]
        for reason, refused in groups[:12]
    )
    rest = f" The operator table has {count(len(groups) - 12, 'more reason')}." if groups[12:] else ""
    columns = ["Why it stays on the host", "Operators", "Indices"]
    return html.panel(html.table(columns, rows, caption=f"{captions.evidence(subject)}.{rest}"))


def _most_relevant(rows: Sequence[Row], results: dict[int, OperatorResult]) -> Sequence[Row]:
    def priority(row: Row) -> tuple[bool, ...]:
        result = results.get(row.index)
        return (
            not (result and result.beyond_tolerance),
            not (result and result.coverage in GAPS),
            row.placement != "host",
            not (result and result.biased),
        )

    return sorted(sorted(rows, key=priority)[:MOST_ROWS], key=lambda row: row.index)


def _tone(row: Row, result: OperatorResult | None) -> html.Tone:
    if result and result.beyond_tolerance:
        return "fault"
    if result and result.coverage in GAPS:
        return "gap"
    return "warning" if row.placement == "host" else "muted" if row.placement == "folded" else ""


def _placement(plan: Plan, row: Row) -> Markup:
    if row.placement != "accelerator":
        return html.swatch(style.HOST if row.placement == "host" else style.RULE, row.placement)
    target = plan.home[row.node][0].target
    where = f"region {row.region}" + (f" · {target.name}" if len(plan.targets) > 1 else "")
    return html.swatch(captions.colour_of(plan, target), where)


def _why(row: Row, result: OperatorResult | None) -> Markup:
    lines: list[object] = [html.muted(row.accepted)] if row.accepted else []
    lines += row.reasons
    if names := [body.name for body in bodies_of(row.node)]:
        lines.append(html.muted(f"runs {listing(names)}"))
    if row.placement == "folded":
        lines.append("a constant")
    elif is_unknown(row.node):
        ran = f"; runs on {result.runs_on or 'no runtime here'}" if result else ""
        lines.append(html.tag("i", f"opaque{ran}"))
    if result and result.coverage in GAPS:
        lines.append(gap(result))
    if result and result.fused_with:
        lines.append(html.muted(f"one error with {index_ranges(result.fused_with, most=4)}"))
    return html.sentences(lines)


def gap(result: OperatorResult) -> Markup:
    """For an operator that was not exercised or not compared: that, and why."""
    idle = (
        "no sample ran its subgraph"
        if result.runs == 0
        else "its results were constant, saturated or not finite"
    )
    why = result.why_not_compared or idle
    return html.join(html.tag("b", GAPS[str(result.coverage)]), f": {why}")


def _error(row: Row, stats: ErrorStats | None) -> object:
    if stats is None:
        return "" if row.placement == "folded" else html.muted("not compared")
    if stats.non_finite_mismatches:
        return "NaN or Inf"
    return (
        f"{stats.largest:,.0f}"
        if stats.integer
        else html.tight(f"{stats.largest:.1e}" if stats.largest else "0.0")
    )


def _local(result: OperatorResult) -> object:
    text = _error(result.row, result.local)
    if result.beyond_tolerance:
        text = html.tag("b", html.tight("✗ ", text))
    if result.local and result.biased:
        text = html.join(text, html.tag("div", html.tag("i", html.tight(f"biased {result.local.bias:+.2f}"))))
    return text


def _cycles(plan: Plan, row: Row, most: int) -> object:
    if row.placement == "folded":
        return ""
    if row.placement == "host":
        macs = ops.macs(row.node)
        work = None if macs is None else html.tag("div", html.tight(count(macs, "MAC")))
        return html.join(html.muted(html.tight("time unknown")), work)
    cycles = plan.cost.cycles.get(row.index)
    if cycles is None:
        return html.muted("unknown")
    bar = html.tag("span", style=f"width:{cycles / max(most, 1):.0%}")
    return html.tight(f"{cycles:,}", html.tag("span", bar, class_="bar"))
