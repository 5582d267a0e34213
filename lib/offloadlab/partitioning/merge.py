"""Merging without cycles. Vertices are numbered in running order, and each lists its predecessors."""

from collections import deque
from collections.abc import Sequence

Edges = Sequence[Sequence[int]]


def stages(predecessors: Edges, inside: Sequence[bool]) -> list[int]:
    """For each vertex, the most times that a path ending there enters the accelerator."""
    stage: list[int] = []
    for vertex, sources in enumerate(predecessors):
        if inside[vertex]:
            stage.append(max((stage[source] + (not inside[source]) for source in sources), default=1))
        else:
            stage.append(max((stage[source] for source in sources), default=0))
    return stage


def fewest(predecessors: Edges, inside: Sequence[bool]) -> list[list[int]]:
    """One region per stage, in O(V + E).

    No edge leads to an earlier stage, so there is no cycle; and a path that enters k times needs k
    regions in any valid answer, so there are none to spare.
    """
    regions: dict[int, list[int]] = {}
    for vertex, stage in enumerate(stages(predecessors, inside)):
        if inside[vertex]:
            regions.setdefault(stage, []).append(vertex)
    return list(regions.values())


def certificate(predecessors: Edges, inside: Sequence[bool]) -> list[int]:
    """The proof of the region count: a path that enters the accelerator as often as any path does."""
    stage = stages(predecessors, inside)
    members = [vertex for vertex, flag in enumerate(inside) if flag]
    if not members:
        return []
    path = [max(members, key=stage.__getitem__)]
    while not (inside[path[-1]] and stage[path[-1]] == 1):
        vertex = path[-1]
        entering = inside[vertex]
        path.append(
            next(s for s in predecessors[vertex] if stage[s] + (entering and not inside[s]) == stage[vertex])
        )
    return path[::-1]


def connected(predecessors: Edges, inside: Sequence[bool]) -> list[list[int]]:
    """Regions joined along edges until any further join would close a cycle.

    Edges within a stage are always safe, which settles nearly all in linear time. Only those that
    cross stages need a search.
    """
    stage = stages(predecessors, inside)
    dag = _Contraction(predecessors)
    edges = [(s, v) for v, sources in enumerate(predecessors) if inside[v] for s in sources if inside[s]]
    for source, vertex in edges:
        if stage[source] == stage[vertex]:
            dag.join(source, vertex)
    crossing = [(source, vertex) for source, vertex in edges if stage[source] != stage[vertex]]
    while crossing:
        refused = [edge for edge in crossing if not dag.join_if_safe(*edge)]
        crossing = refused if len(refused) < len(crossing) else []
    regions: dict[int, list[int]] = {}
    for vertex, flag in enumerate(inside):
        if flag:
            regions.setdefault(dag.find(vertex), []).append(vertex)
    return list(regions.values())


class _Contraction:
    """Union-find over a DAG. Each set's root holds the predecessors of the whole set."""

    def __init__(self, predecessors: Edges) -> None:
        self._parent = list(range(len(predecessors)))
        self._sources = [set(sources) for sources in predecessors]

    def find(self, vertex: int) -> int:
        while self._parent[vertex] != vertex:
            self._parent[vertex] = self._parent[self._parent[vertex]]
            vertex = self._parent[vertex]
        return vertex

    def join(self, a: int, b: int) -> None:
        small, large = sorted((self.find(a), self.find(b)), key=lambda root: len(self._sources[root]))
        if small != large:
            self._parent[small] = large
            self._sources[large] |= self._sources[small]

    def join_if_safe(self, source: int, vertex: int) -> bool:
        source, vertex = self.find(source), self.find(vertex)
        if source != vertex and self._has_detour(source, vertex):
            return False
        self.join(source, vertex)
        return True

    def _before(self, root: int) -> set[int]:
        self._sources[root] = {self.find(source) for source in self._sources[root]} - {root}
        return self._sources[root]

    def _has_detour(self, source: int, vertex: int) -> bool:
        """Whether `source` reaches `vertex` other than by their direct edges."""
        seen = self._before(vertex) - {source}
        pending = deque(seen)
        while pending:
            earlier = self._before(pending.popleft()) - seen
            if source in earlier:
                return True
            seen |= earlier
            pending.extend(earlier)
        return False
