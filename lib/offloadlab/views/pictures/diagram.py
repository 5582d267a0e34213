"""One graph or plan as a Graphviz drawing.

Element ids: `op-12` for operator 12, `region-0` for a region (its cluster, or its box when collapsed),
`run-12-40` for the operators from 12 to 40 in one box, `input-0`, `output-0`, `subgraph` for the frame
around that of a loop or branch, and `glue` for what a pass added. An id that would repeat gets
`_2`, `_3` and so on.
"""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from html import escape
from itertools import groupby
from typing import Any

import graphviz

from offloadlab.base.words import count, index_ranges
from offloadlab.comparison.result import Comparison
from offloadlab.comparison.stats import amount
from offloadlab.ir import CALL, Graph, Node, Value
from offloadlab.ir.control import Body, Role, all_by_index, all_nodes, control_of, is_unknown, with_subgraphs
from offloadlab.partitioning import Plan, Region
from offloadlab.views import captions, style
from offloadlab.views.html import printable
from offloadlab.views.pictures.boxes import Box, Flow, Item, boxes_of, flow_of, too_long, with_neighbours
from offloadlab.views.pictures.render import Drawing, render

_WHOLE_PLAN = 40
_WHOLE_GRAPH = 120
"""Up to this many operators, every one has a box."""
_MOST_GAPS_APART = 12
"""If more operators than this were not exercised or not compared, their runs only count them."""
_MOST_TERMINALS = 24
_LINE_LENGTH = 40
_NEUTRAL = "#F1F3F5"

_Sheet = tuple[Flow, Sequence[Box]]


def diagram(
    subject: Graph | Plan | Comparison,
    *,
    fills: Mapping[int, str] | None = None,
    collapsed: Collection[int] | None = None,
    show: Collection[int] = (),
    before: bool = False,
) -> Drawing:
    """A graph as it is, or a plan after partitioning (or `before` it, with ids that start `before-`).

    `fills` gives operators a "#rrggbb" colour, by index. `collapsed` lists the regions to draw as one box,
    and opens all others; without it, a large graph has its uneventful runs joined. The operators in `show`
    stay visible in an open region, and a graph too large for one picture is drawn around them.
    """
    graph = subject if isinstance(subject, Graph) else captions.plan_of(subject).graph
    plan = None if isinstance(subject, Graph) else captions.plan_of(subject)
    faults = _faults(subject) if isinstance(subject, Comparison) else {}
    gaps = captions.gaps(subject)
    by_index = all_by_index(graph)
    centre = {by_index[index] for index in show or faults if index in by_index}
    if plan is None or before:
        calls = {node for node in graph.nodes if node.op == CALL and plan is None}
        flows = {part: flow_of(part, calls) for part in with_subgraphs(graph)}
    else:
        flows = {part.graph: flow_of(part.main, _region_calls(part)) for part in plan.parts}
    items = [item for flow in flows.values() for item in flow.items]
    visible = None
    if collapsed is None and len(items) > (_WHOLE_PLAN if plan else _WHOLE_GRAPH):
        hosts = [node for node in all_nodes(graph) if node not in plan.home] if plan and plan.regions else []
        glue = [item.node for item in items if item.node.index is None]
        visible = set[Node]().union(
            *(with_neighbours(flow, {*centre, *hosts, *glue}) for flow in flows.values())
        )
        visible |= {by_index[index] for index in gaps if len(gaps) <= _MOST_GAPS_APART}
        visible |= {item.node for item in items if control_of(item.node)}
    painter = (
        _Painter(None, fills or {}, {}, {}, "before-")
        if before
        else _Painter(plan, fills or {}, faults, gaps, "")
    )
    closed = {call for call, region in painter.regions.items() if region.index in (collapsed or ())}
    sheets = {part: (flow, boxes_of(flow, visible, closed, centre)) for part, flow in flows.items()}
    return painter.paint(graph, sheets, closed)


def _region_calls(plan: Plan) -> dict[Node, Region]:
    calls = (node for node in plan.main.nodes if node.op == CALL and node not in plan.graph.position)
    return dict(zip(calls, plan.regions, strict=False))


def _faults(result: Comparison) -> dict[int, str]:
    if result.failures.overflowing:
        return {operator.index: "it overflows" for operator in result.culprits}
    return {
        operator.index: f"error: {amount(stats.largest, stats.integer)}"
        f" (limit {amount(stats.tolerance, stats.integer)})"
        for operator in result.culprits
        if (stats := operator.local)
    }


class _Painter:
    def __init__(
        self,
        plan: Plan | None,
        fills: Mapping[Any, str],
        faults: Mapping[Any, str],
        gaps: Mapping[Any, str],
        prefix: str,
    ) -> None:
        self._plan, self._fills, self._faults, self._prefix = plan, fills, faults, prefix
        self._gaps = gaps
        self.regions = (
            {call: r for part in plan.parts for call, r in _region_calls(part).items()} if plan else {}
        )
        splits = [split for split in plan.splits if split.blockers] if plan else []
        self._paths = [{node: place for place, node in enumerate(split.path)} for split in splits]
        self._blockers = {node for split in splits for node in split.blockers}
        self._explained: dict[Item | Value, tuple[list[str], Node]] = {}
        self._tooltips: dict[str, str] = {}
        self._used: Counter[str] = Counter()

    def paint(self, main: Graph, sheets: Mapping[Graph, _Sheet], closed: Collection[Node]) -> Drawing:
        font = {"fontname": "Helvetica", "fontcolor": style.INK}
        dot = graphviz.Digraph(
            graph_attr={"ranksep": "0.2", "nodesep": "0.22", "pad": "0.08", "bgcolor": "white", **font},
            node_attr={"shape": "box", "fontsize": "12", "margin": "0.11,0.06", "height": "0.3", **font},
            edge_attr={"fontsize": "10", "arrowsize": "0.6", **font, "fontcolor": style.MUTED},
        )
        pending = self._graph(dot, *sheets[main], closed)[1]
        entrances: dict[Graph, tuple[str, str]] = {}
        for caller, role, body in pending:
            # One that gives only constants has nothing to draw.
            if not sheets[body.graph][1] and not body.graph.inputs:
                continue
            if body.graph not in entrances:
                frame = self._subgraph_frame(body.name)
                first, inner = self._graph(frame, *sheets[body.graph], closed)
                dot.subgraph(frame)
                entrances[body.graph] = first, frame.name
                pending += inner
            first, frame_name = entrances[body.graph]
            look = {"style": "dashed", "color": style.MUTED, "lhead": frame_name, "minlen": "2"}
            dot.edge(caller, first, f"  {role}", **look)
        dot.graph_attr.update({"compound": "true"} if entrances else {})
        return render(dot.source, self._tooltips)

    def _subgraph_frame(self, title: str) -> graphviz.Digraph:
        name = self._name("subgraph", [f"subgraph {title}"])
        label = f"<<b>{_text(textwrap.shorten(title, 200)[:_LINE_LENGTH])}</b>>"
        attributes = {"id": name, "label": label, "labeljust": "l", "fontsize": "11", "margin": "10"}
        return graphviz.Digraph(
            f"cluster_{name}", graph_attr=attributes | {"style": "rounded,dashed", "color": style.MUTED}
        )

    def _graph(
        self, dot: graphviz.Digraph, flow: Flow, boxes: Sequence[Box], closed: Collection[Node]
    ) -> tuple[str, list[tuple[str, Role, Body]]]:
        """Draws one graph. Gives its first box, and each subgraph with the box that runs it."""
        name_of: dict[Item | Value, str] = {}
        name_of.update(zip(flow.graph.inputs, self._terminals(dot, "input", flow.graph.inputs), strict=True))
        for cluster, group in groupby(boxes, lambda box: box.cluster):
            framed = cluster is not None and cluster not in closed
            parent = self._frame(cluster) if cluster and framed else dot
            for box in group:
                name = self._box(parent, box, cluster in closed)
                name_of.update(dict.fromkeys(box.items, name))
            if framed:
                dot.subgraph(parent)
        self._connect(dot, flow, name_of)
        callers = ((name_of[item], control) for item in flow.items if (control := control_of(item.node)))
        called = [(name, role, body) for name, control in callers for role, body in control.bodies.items()]
        return next(iter(name_of.values()), ""), called

    def _connect(self, dot: graphviz.Digraph, flow: Flow, name_of: Mapping[Item | Value, str]) -> None:
        edges: dict[tuple[str, str], dict[Value, None]] = {}
        marked = set()
        for item in flow.items:
            for source, value in item.sources:
                if name_of[source] != name_of[item]:
                    edges.setdefault((name_of[source], name_of[item]), {})[value] = None
            marked |= {(name_of[source], name_of[item]) for source in self._before_on_paths(item)}
        outputs = self._terminals(dot, "output", flow.graph.outputs)
        for name, value, producer in zip(outputs, flow.graph.outputs, flow.results, strict=True):
            if producer is not None:
                edges.setdefault((name_of[producer], name), {})[value] = None
        stubbed = too_long(list(edges))
        for place, ((tail, head), values) in enumerate(edges.items()):
            start = tail
            if (tail, head) in stubbed:
                start, origin = (
                    f"stub{place}-{head}",
                    self._tooltips[tail].partition("\n")[0].partition(" (")[0],
                )
                dot.node(
                    start, f"<from {_text(origin)}>", shape="plain", fontsize="10", fontcolor=style.MUTED
                )
            _edge(dot, (start, head), list(values), (tail, head) in marked)

    def _before_on_paths(self, item: Item) -> Iterable[Item]:
        for path in self._paths:
            steps = {path[s.node]: s for s, _ in item.sources if isinstance(s, Item) and s.node in path}
            if steps and item.node in path:
                yield steps[max(steps)]

    def _name(self, stem: str, tooltip: Iterable[str]) -> str:
        self._used[stem] += 1
        name = self._prefix + stem + (f"_{self._used[stem]}" if self._used[stem] > 1 else "")
        self._tooltips[name] = "\n".join(filter(None, tooltip))
        return name

    def _terminals(self, dot: graphviz.Digraph, kind: str, values: Sequence[Value]) -> list[str]:
        """The box of each input or output. Past a number that fits across a page, they share one."""
        names = [
            self._terminal(dot, kind, place, value) for place, value in enumerate(values[:_MOST_TERMINALS])
        ]
        if rest := len(values) - len(names):
            title = count(rest, f"more {kind}")
            names += [self._name(f"{kind}s", [title])] * rest
            dot.node(names[-1], title, id=names[-1], style="rounded", color=style.RULE, fontsize="11")
        return names

    def _terminal(self, dot: graphviz.Digraph, kind: str, place: int, value: Value) -> str:
        name = self._name(f"{kind}-{place}", [f"{kind} {place}", value.name, str(value.type)])
        shown = value.name if len(value.name) <= 24 else f"{value.name[:10]}…{value.name[-13:]}"
        title = f"{kind} {place}" + (" (constant)" if value.is_constant else "")
        label = f'<<font color="{style.MUTED}">{title}</font>{_text(f"  {shown}") if shown else ""}>'
        dot.node(name, label, id=name, style="rounded", color=style.RULE, fontsize="11")
        return name

    def _frame(self, call: Node) -> graphviz.Digraph:
        region = self.regions.get(call)
        title = (
            f"region {region.index} · {region.target.name}" if region else call.attrs.get("name") or "call"
        )
        tooltip = [title, f"{captions.size(region.boundary_bytes)} cross its boundary" if region else ""]
        name = self._name(f"region-{region.index}" if region else "call", tooltip)
        colour = self._colour(call)
        # Graphviz lets edges run through a cluster's label. They come in near the middle, so it is short
        # and stands at the left. The legend names a lone target.
        parts = title.split(" · ", 1)[: 1 if self._plan and len(self._plan.targets) == 1 else 2]
        label = "".join(f'{_text(part)}<br align="left"/>' for part in parts)
        attributes = {"id": name, "label": f"<<b>{label}</b>>", "labeljust": "l", "fontsize": "11"}
        attributes |= {"style": "rounded,filled", "fillcolor": style.tint(colour, 0.07), "margin": "10"}
        return graphviz.Digraph(
            f"cluster_{name}", graph_attr=attributes | {"color": colour, "fontcolor": colour}
        )

    def _colour(self, cluster: Node | None) -> str:
        if self._plan and cluster in self.regions:
            return captions.colour_of(self._plan, self.regions[cluster].target)
        return style.HOST if self._plan else style.MUTED

    def _box(self, dot: graphviz.Digraph, box: Box, closed: bool) -> str:
        nodes = [item.node for item in box.items]
        single = len(nodes) == 1 and not closed and not box.overflow
        stem, title, lines, tooltip = self._operator(box) if single else self._run(box, closed)
        colour = style.MUTED if box.overflow else self._colour(box.cluster)
        fill = _NEUTRAL if colour == style.MUTED else style.tint(colour, 0.22)
        look = {"style": "filled,rounded"} if single else {"style": "filled", "shape": "box3d"}
        if single and nodes[0].index is None and self._plan:
            look, fill = {"style": "filled,rounded,dashed"}, "#FFFFFF"
        if any(node.index in self._gaps for node in nodes):
            look |= {"style": f"{look['style']},dotted", "penwidth": "1.6"}
            fill = style.UNKNOWN if all(node.index in self._gaps for node in nodes) else fill
        if any(node.index in self._faults for node in nodes):
            colour = fill = style.FAULT
        if single and nodes[0] in self._blockers:
            colour, look = style.PATH, look | {"penwidth": "2.4"}
        if single and nodes[0].index in self._fills:
            fill = self._fills[nodes[0].index]
        if box.cluster and "dashed" not in look["style"]:
            # Wide enough for an edge to pass beside the frame's label.
            look["width"] = "1.4"
        name = self._name(stem, tooltip)
        label = _label(title, lines)
        dot.node(name, label, id=name, color=colour, fillcolor=fill, fontcolor=style.ink_on(fill), **look)
        return name

    def _operator(self, box: Box) -> tuple[str, str, list[str], list[str]]:
        node = box.items[0].node
        title = node.label if node.index is None else f"{node.index}  {node.label}"
        remarks = [self._faults[node.index]] if node.index in self._faults else []
        remarks += [self._gaps[node.index]] if node.index in self._gaps else []
        remarks += ["opaque"] if is_unknown(node) else []
        reasons = self._reasons([node])
        tooltip = [str(node), node.name, *(f"→ {value.type}" for value in node.outputs), *remarks, *reasons]
        if self._plan and box.cluster is None and node.index is not None:
            title, remarks = f"{title} · host", [*remarks, *self._host_lines(box.items[0], reasons)]
        return "glue" if node.index is None else f"op-{node.index}", title, remarks, tooltip

    def _host_lines(self, item: Item, reasons: list[str]) -> list[str]:
        """Along a chain of host operators, long reasons are written once."""
        lines, first = _abridged(reasons), item.node
        for source, _ in item.sources:
            if len(lines) > 2 and source in self._explained and self._explained[source][0] == reasons:
                first = self._explained[source][1]
        self._explained[item] = reasons, first
        return lines if first is item.node else [f"for the same reasons as {first.index}"]

    def _run(self, box: Box, closed: bool) -> tuple[str, str, list[str], list[str]]:
        nodes = [item.node for item in box.items]
        indices = [node.index for node in nodes if node.index is not None] or [0]
        first, last = min(indices), max(indices)
        stem, title = f"run-{first}-{last}", f"{count(len(nodes), 'operator')} in {first}–{last}"
        lines = captions.operator_counts(nodes, most=4)
        gaps = Counter(self._gaps[index] for index in indices if index in self._gaps)
        lines += [f"{times:,} {words}" for words, times in gaps.items()]
        if closed and box.cluster:
            region = self.regions[box.cluster]
            lines.insert(0, title)
            stem, title = f"region-{region.index}", f"region {region.index} · {region.target.name}"
        elif box.overflow:
            title = f"{title}, not drawn"
            if self._plan:
                lines.append(f"{sum(item.cluster is None for item in box.items):,} of them on the host")
        elif self._plan and box.cluster is None:
            title, lines = f"{title} · host", [*lines, *_abridged(self._reasons(nodes))]
        return stem, title, lines, [title, index_ranges(indices), *captions.operator_counts(nodes)]

    def _reasons(self, nodes: Sequence[Node]) -> list[str]:
        refusals = self._plan.refusals if self._plan else {}
        given = Counter(
            captions.without_keywords(reason) for node in nodes for reason in refusals.get(node, ())
        )
        return [reason for reason, _ in given.most_common()]


def _abridged(reasons: Sequence[str]) -> list[str]:
    """The tooltip and the table have them in full."""
    shown = reasons if len(reasons) <= 3 else [*reasons[:2], f"and {len(reasons) - 2} more reasons"]
    indents = ("• ", "   ") if len(shown) > 1 else ("", "")
    wrapper = textwrap.TextWrapper(_LINE_LENGTH, *indents, max_lines=4, placeholder=" …")
    return [line for reason in shown for line in wrapper.wrap(reason)]


def _text(text: str) -> str:
    """For an HTML-like label, where Graphviz still expands backslash escapes."""
    return escape(printable(text).replace("\\", "\\\\").replace("\n", "↵"), quote=False).replace("]", "&#93;")


def _label(title: str, lines: Sequence[str]) -> str:
    if not lines:
        return f"<{_text(title[:80]) or ' '}>"
    cells = [
        f"<b>{_text(title[:80])}</b>",
        *(f'<font point-size="10.5">{_text(x[:80])} </font>' for x in lines),
    ]
    rows = "".join(f'<tr><td align="left">{cell}</td></tr>' for cell in cells)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{rows}</table>>'


def _edge(dot: graphviz.Digraph, ends: tuple[str, str], values: Sequence[Value], marked: bool) -> None:
    types = [value.type.brief for value in values]
    shown = types if len(types) <= 3 else [*types[:2], f"and {len(types) - 2} more"]
    label = "".join(f'  {_text(line)}<br align="left"/>' for line in shown)
    look = {"color": style.PATH, "penwidth": "2.4"} if marked else {"color": "#8A94A0"}
    dot.edge(*ends, f"<{label}>", **look)
