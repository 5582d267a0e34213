"""A graph: its inputs and outputs, and its operators."""

from markupsafe import Markup

from offloadlab import ops
from offloadlab.base.words import count
from offloadlab.ir import Graph, Node, Value
from offloadlab.ir.control import all_nodes, all_producers, bodies_of, is_unknown, with_subgraphs
from offloadlab.views import captions, html
from offloadlab.views.tables.operators import MOST_ROWS


def panel(graph: Graph) -> html.Panel:
    title = f"{graph.origin.name or 'Graph'}: {count(len(list(all_nodes(graph))), 'operator')}"
    return html.panel(html.banner(title, graph.origin.notes), summary(graph), _operators(graph))


def summary(graph: Graph) -> html.Panel:
    """What the model takes and gives, and what it is made of."""
    running = [node for node in all_nodes(graph) if not node.is_folded]
    folded = sum(node.is_folded for node in all_nodes(graph))
    macs = [ops.macs(node) for node in running if not bodies_of(node)]
    constants = {value for part in with_subgraphs(graph) for value in part.constants}
    work = f"{sum(filter(None, macs)):,} multiply-accumulates"
    named = {
        "Inputs": _values(graph.inputs),
        "Outputs": _values(graph.outputs),
        "Operators": ", ".join(
            captions.operator_counts(running) + [f"{folded:,} folded into constants"] * bool(folded)
        ),
        "Work": work + (f", without {count(macs.count(None), 'opaque operator')}" if None in macs else ""),
        "Constants": captions.size(sum(value.type.nbytes for value in constants)),
    }
    return html.panel(html.facts(named))


def _values(values: tuple[Value, ...]) -> Markup:
    shown = [html.join(html.tag("code", value.name), " ", value.type) for value in values[:20]]
    return html.sentences([*shown, f"and {len(values) - 20:,} more"] if values[20:] else shown or ["none"])


def _operators(graph: Graph) -> Markup:
    every = list(all_nodes(graph))
    nodes, rest = every[:MOST_ROWS], len(every[MOST_ROWS:])
    within = {inner: body.name for node in every for body in bodies_of(node) for inner in body.graph.nodes}
    short = captions.short_names(node.shown_name for node in nodes)
    return html.table(
        ["#", "Operator", "Name", "Reads", "Result", "MACs"],
        (_row(graph, node, short[node.shown_name], within.get(node)) for node in nodes),
        right={"#", "MACs"},
        tones=["muted" if node.is_folded else "" for node in nodes],
        caption=f"And {count(rest, 'more operator')}; print(graph) lists them all." if rest else None,
    )


def _row(graph: Graph, node: Node, short_name: str, subgraph: str | None) -> list[object]:
    producers = [all_producers(graph).get(value) for value in node.operands if not value.is_constant]
    reads = ["input" if m is None else m.label if m.index is None else str(m.index) for m in producers]
    macs = 0 if node.is_folded or bodies_of(node) else ops.macs(node)
    remark = " (folded)" if node.is_folded else " (opaque)" if is_unknown(node) else ""
    return [
        node.index,
        html.join(
            html.tight(node.label, html.muted(remark)),
            subgraph and html.tag("div", html.muted(f"in {subgraph}")),
        ),
        html.clipped(node.shown_name, short_name),
        ", ".join(reads),
        html.sentences(value.type for value in node.outputs),
        html.muted("unknown") if macs is None else f"{macs:,}" if macs else "",
    ]
