"""Which boxes a picture has: an operator each in a small graph, and runs of operators in a large one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

from offloadlab.ir import CALL, Graph, Node, Value

MOST_BOXES = 520
"""Graphviz lays out this many in about a second."""
_MOST_DETOUR = 500
"""Rows that edges may skip, in all. Layout time grows with this far faster than with the boxes."""
_SHORTEST_RUN = 3
_RUNS_PER_GRAPH = 8


@dataclass(frozen=True, eq=False)
class Item:
    """One unfolded operator, where it runs. A node that two regions share is two items."""

    node: Node
    cluster: Node | None
    """The call that it is inside of."""
    sources: tuple[tuple[Item | Value, Value], ...]
    """What it reads, each with the item that gives it, or with the graph's input itself."""


@dataclass(frozen=True, eq=False)
class Box:
    items: tuple[Item, ...]
    cluster: Node | None
    overflow: bool = False
    """Whether it stands for all that lies before or after the part that fits in the picture."""


@dataclass(frozen=True)
class Flow:
    graph: Graph
    items: tuple[Item, ...]
    results: tuple[Item | Value | None, ...]
    """What gives each of the graph's outputs; None for a constant."""


def flow_of(graph: Graph, opened: Collection[Node] = ()) -> Flow:
    """The unfolded operators in order, with the calls in `opened` replaced by what they call."""
    items: list[Item] = []

    def add(node: Node, cluster: Node | None, producer: dict[Value, Item | Value]) -> None:
        if not node.is_folded:
            read = dict.fromkeys(value for value in node.operands if value in producer)
            items.append(Item(node, cluster, tuple((producer[value], value) for value in read)))
            producer.update(dict.fromkeys(node.outputs, items[-1]))

    outer: dict[Value, Item | Value] = {value: value for value in graph.inputs}
    for node in graph.nodes:
        if node.op != CALL or node not in opened:
            add(node, None, outer)
            continue
        callee = node.attrs["graph"]
        inner = {to: outer[of] for to, of in zip(callee.inputs, node.operands, strict=True) if of in outer}
        for member in callee.nodes:
            add(member, node, inner)
        outer |= {to: inner[of] for to, of in zip(node.outputs, callee.outputs, strict=True) if of in inner}
    return Flow(graph, tuple(items), tuple(outer.get(value) for value in graph.outputs))


def with_neighbours(flow: Flow, focus: Collection[Node]) -> set[Node]:
    """Those nodes, the ones they read from and give to, and the ones at the graph's inputs and outputs."""
    near = {*focus, *(end.node for end in flow.results if isinstance(end, Item))}
    for item in flow.items:
        for source, _ in item.sources:
            if isinstance(source, Value) or source.node in focus:
                near.add(item.node)
            elif item.node in focus:
                near.add(source.node)
    return near


def boxes_of(
    flow: Flow, visible: Collection[Node] | None, closed: Collection[Node] = (), centre: Collection[Node] = ()
) -> list[Box]:
    """A box for each `closed` cluster, each `visible` node (None: all), and each run of the others.

    A run is consecutive in running order, so that joining it never makes a cycle.
    """
    crossing = _crossing(flow)
    length = max(12, len(flow.items) // _RUNS_PER_GRAPH)

    def kind(item: Item) -> tuple[Node | None, bool]:
        return item.cluster, item.cluster not in closed and (visible is None or item.node in visible)

    boxes = []
    for (cluster, shown), group in groupby(flow.items, kind):
        items = tuple(group)
        if cluster in closed:
            boxes.append(Box(items, cluster))
        elif shown or len(items) < _SHORTEST_RUN:
            boxes += [Box((item,), cluster) for item in items]
        else:
            boxes += [Box(run, cluster) for run in _runs(items, length, crossing)]
    return _window(boxes, centre)


def too_long(edges: Sequence[tuple[str, str]]) -> set[tuple[str, str]]:
    """The edges to draw as a stub at their end: the longest, if there are too many long ones.

    Each box's incoming edges must be listed before its outgoing ones.
    """
    row: Counter[str] = Counter()
    for tail, head in edges:
        row[head] = max(row[head], row[tail] + 1)
    detours = sorted((row[head] - row[tail] - 1, tail, head) for tail, head in edges)
    totals = accumulate(detour for detour, _, _ in detours)
    return {edge[1:] for edge, total in zip(detours, totals, strict=True) if total > _MOST_DETOUR}


def _crossing(flow: Flow) -> Mapping[Item, int]:
    """How many earlier results are still needed when each item starts."""
    place = {item: position for position, item in enumerate(flow.items)}
    last_read = {s: place[item] for item in flow.items for s, _ in item.sources if isinstance(s, Item)}
    change = [0] * (len(flow.items) + 1)
    for source, reader in last_read.items():
        change[place[source] + 1] += 1
        change[reader + 1] -= 1
    return dict(zip(flow.items, accumulate(change), strict=False))


def _runs(items: tuple[Item, ...], length: int, crossing: Mapping[Item, int]) -> Iterator[tuple[Item, ...]]:
    """Pieces of about `length`, cut where the graph is narrowest: between its blocks, not through them."""
    start = 0
    while len(items) - start > 2 * length:
        choices = range(start + length, start + length * 3 // 2)
        cut = min(choices, key=lambda place: crossing[items[place]])
        yield items[start:cut]
        start = cut
    yield items[start:]


def _window(boxes: Sequence[Box], centre: Collection[Node]) -> list[Box]:
    if len(boxes) <= MOST_BOXES:
        return list(boxes)
    width = MOST_BOXES // 2
    wanted = (place for place, box in enumerate(boxes) if any(item.node in centre for item in box.items))
    start = max(0, min(next(wanted, 0) - width // 2, len(boxes) - width))

    def overflow(rest: Sequence[Box]) -> list[Box]:
        return [Box(tuple(item for box in rest for item in box.items), None, overflow=True)] if rest else []

    return [*overflow(boxes[:start]), *boxes[start : start + width], *overflow(boxes[start + width :])]
