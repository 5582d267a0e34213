"""All that is known about one operator."""

from collections.abc import Iterator

from markupsafe import Markup

from offloadlab import ops
from offloadlab.base.words import count, index_ranges
from offloadlab.comparison.measurements import OperatorResult
from offloadlab.comparison.result import Comparison
from offloadlab.comparison.stats import ErrorStats, amount
from offloadlab.ir import Node, Quant
from offloadlab.ir.control import is_unknown
from offloadlab.ir.text import attribute_text
from offloadlab.views import captions, html, style
from offloadlab.views.coverage import GAPS
from offloadlab.views.plots import chart, errors
from offloadlab.views.tables.operators import gap
from offloadlab.views.widgets.explorer.heat_map import heat_map


def detail(result: Comparison, operator: OperatorResult) -> html.Panel:
    node = operator.row.node
    return html.panel(
        html.facts(
            {
                "Subgraph": operator.subgraph,
                "Placement": _placement(result, operator),
                "Why": _why(operator),
                "Error": _errors(operator),
                "Coverage": gap(operator) if operator.coverage in GAPS else operator.coverage,
                "Cost": _cost(result, operator),
                "Result": html.sentences(str(value.type) for value in node.outputs[:2]) or html.muted("none"),
                "Attributes": _attributes(node),
            }
        ),
        _plots(result, operator) if operator.accumulated else None,
        html.facts(dict(_tensors(node))),
    )


def _placement(result: Comparison, operator: OperatorResult) -> object:
    if operator.placement == "folded":
        return html.swatch(style.RULE, "folded into a constant")
    if not result.plan.targets:
        return html.muted("unknown: the outputs were recorded elsewhere")
    runs = html.muted(f" · runs on {operator.runs_on or 'no runtime here'}")
    if operator.placement == "host":
        return html.join(html.swatch(style.HOST, "host"), runs)
    target = result.plan.home[operator.row.node][0].target
    where = f"{target.name}, region {operator.region}"
    return html.join(html.swatch(captions.colour_of(result.plan, target), where), runs)


def _why(operator: OperatorResult) -> Markup | None:
    lines = [*filter(None, [operator.row.accepted]), *map(captions.without_keywords, operator.reasons)]
    return html.sentences(lines) if lines else None


def _errors(operator: OperatorResult) -> object:
    if operator.placement == "folded":
        return None
    lines: list[object] = [_local(operator.local) if operator.local else html.muted("local: not compared")]
    if stats := operator.accumulated:
        lines.append(f" · accumulated {amount(stats.largest, stats.integer)}")
    if operator.fused_with:
        lines.append(html.muted(f" · one error with {index_ranges(operator.fused_with, most=4)}"))
    return html.join(*lines)


def _local(stats: ErrorStats) -> Markup:
    text = f"local {amount(stats.largest, stats.integer)} (limit {amount(stats.tolerance, stats.integer)})"
    bias = f", biased {stats.bias:+.2f}" if stats.biased else None
    return html.join(text if stats.within_tolerance else html.tag("b", f"✗ {text}"), bias)


def _cost(result: Comparison, operator: OperatorResult) -> str | None:
    if operator.placement == "folded":
        return None
    time = "time unknown"
    if operator.cycles is not None:
        total = sum(result.plan.cost.cycles.values())
        share = f", {operator.cycles / total:.1%} of all" if total else ""
        time = f"{count(operator.cycles, 'cycle')} (estimated){share}"
    macs = ops.macs(operator.row.node)
    return time if not macs else f"{time} · {count(macs, 'MAC')}"


def _attributes(node: Node) -> Markup:
    pairs = [
        html.tag("span", html.muted(f"{key} "), attribute_text(value)[:200], style="display:inline-block")
        for key, value in node.attrs.items()
    ]
    opaque = [html.tag("i", "opaque")] if is_unknown(node) else []
    return Markup(" &ensp;").join([*opaque, *pairs]) or html.muted("none")


def _tensors(node: Node) -> Iterator[tuple[str, Markup]]:
    for role, values in (("Input", node.inputs), ("Output", node.outputs)):
        for place, value in enumerate(values):
            if value is not None:
                kind = f"{'constant ' * value.is_constant}{value.type.brief}, {_quantization(value.quant)}"
                # What follows a semicolon names the operators that the converter fused into this one.
                name = html.tag("div", html.muted(value.name.partition(";")[0]), title=value.name)
                yield f"{role} {place}", html.join(kind, name)


def _quantization(quant: Quant | None) -> str:
    if quant is None or not quant.per_channel:
        return str(quant or "not quantized")
    points = " to ".join(map(str, sorted({min(quant.zero_points), max(quant.zero_points)})))
    return f"{quant}, from {min(quant.scales):.3g} to {max(quant.scales):.3g}, zero point {points}"


def _plots(result: Comparison, operator: OperatorResult) -> Markup:
    figure, (left, right) = chart.subplots(2, size=(7.0, 2.2))
    # Automatic layout and minor ticks would make every click half again as slow.
    figure.set_layout_engine(None)
    figure.subplots_adjust(left=0.08, right=0.93, bottom=0.21, top=0.76, wspace=0.26)
    errors.histogram(result, left, operator=operator.index)
    # The operator and the engine are named right above, and room is short.
    for remark in list(left.texts):
        remark.remove()
    chart.finish(
        left, "Error histogram", f"Over {count(result.samples, 'sample')}.", left.get_xlabel(), "values"
    )
    left.minorticks_off()
    left.set_ylim(top=left.get_ylim()[1] * 8)
    close = {"borderaxespad": 0, "columnspacing": 1, "handlelength": 1.4, "handletextpad": 0.4}
    left.legend(loc="upper center", ncols=3, edgecolor="none", framealpha=1, fontsize=8.5, **close)
    sample = f"Sample {result.example.sample}." if result.example and result.samples > 1 else ""
    heat_map(result, operator, right, sample)
    return html.figure(figure, f"Error histogram and heat map of operator {operator.index}")
