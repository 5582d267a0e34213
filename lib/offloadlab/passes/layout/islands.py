"""Cancels transposes, by choosing the order of the axes for each island of operators that take any order.

An island's shore is the reshapes and transposes that lead to it and away from it. The best order is the one
for which they move the fewest values, once those in a row are merged. Where two orders tie, the transposes
sink towards the outputs, where they may meet others.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from offloadlab import ops
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.passes.edits import Edit, in_shape
from offloadlab.passes.layout.axes import (
    Axes,
    data_operands,
    inverse,
    permuted,
    rank_of,
    result_axes,
    sums_floats,
    takes_any_order,
)
from offloadlab.passes.movement.indices import Rearrangement, numbered, only_moves
from offloadlab.passes.movement.views import as_view

_PROOF = (
    "these operators treat every order of the axes alike, and a tensor of indices confirms each transpose"
)


def better_orders(graph: Graph, including: Callable[[Node], bool] = takes_any_order) -> Iterator[Edit]:
    """Transposes move only through the operators that take any order and that `including` accepts."""
    for members in _islands(graph, including):
        island = _Island(graph, members)
        as_it_is = tuple(range(rank_of(members[0])))
        if candidates := island.candidates():
            best = min([as_it_is, *candidates], key=island.cost)
            if best != as_it_is and (edit := island.edit(best)):
                yield edit


def _islands(graph: Graph, including: Callable[[Node], bool]) -> Iterator[list[Node]]:
    """Nodes belong together if they share a tensor that has all their axes."""
    left = {node: rank_of(node) for node in graph.nodes if takes_any_order(node) and including(node)}
    while left:
        first = next(iter(left))
        rank, members = left.pop(first), [first]
        for node in members:
            for value in (*data_operands(node), *node.outputs):
                if value.type.rank == rank and not value.is_constant:
                    others = (graph.producer.get(value), *graph.consumers.get(value, ()))
                    joining = [other for other in others if other and left.get(other) == rank]
                    members += [other for other in joining if left.pop(other) == rank]
        yield sorted(members, key=graph.position.__getitem__)


def _is_shore(node: Node | None) -> bool:
    return node is not None and node.op in ("reshape", "transpose") and only_moves(node)


@dataclass(frozen=True, eq=False)
class _Island:
    graph: Graph
    members: Sequence[Node]

    @cached_property
    def _own(self) -> dict[Value, Node]:
        return {value: node for node in self.members for value in node.outputs}

    @cached_property
    def _read(self) -> list[Value]:
        operands = (value for node in self.members for value in data_operands(node))
        return [value for value in dict.fromkeys(operands) if not value.is_constant]

    def _behind(self, value: Value) -> tuple[Value, list[Node]]:
        """Where the reshapes and transposes that lead to the value start, and those in running order."""
        steps: list[Node] = []
        while (node := self.graph.producer.get(value)) and _is_shore(node):
            value, steps = node.input(0), [node, *steps]
        return value, steps

    @cached_property
    def _wanted_as_they_are(self) -> list[Value]:
        """What the rest of the graph reads of the island's results, and of the shore that leads to it."""
        graph, members = self.graph, set(self.members)
        values = list(self._own)
        for value in values:
            values += [node.output for node in graph.consumers.get(value, ()) if _is_shore(node)]
        values += [node.output for value in self._read for node in self._behind(value)[1]]
        known = dict.fromkeys(values)

        def is_outsider(node: Node, value: Value) -> bool:
            if node in members:
                return value not in data_operands(node)
            return not (_is_shore(node) and node.output in known)

        return [
            value
            for value in known
            if value in graph.outputs or any(is_outsider(n, value) for n in graph.consumers.get(value, ()))
        ]

    def candidates(self) -> list[Axes]:
        """The orders that would cancel one of the transposes beside it."""
        rank = rank_of(self.members[0])
        before = (self.graph.producer.get(value) for value in self._read)
        after = (node for value in (*self._own, *self._read) for node in self.graph.consumers.get(value, ()))
        orders = [inverse(node.attrs["axes"]) for node in before if node and node.op == "transpose"]
        orders += [tuple(node.attrs["axes"]) for node in after if node.op == "transpose"]
        return [axes for axes in dict.fromkeys(orders) if len(axes) == rank]

    def _rearrangement(self, value: Value, axes: Axes, for_member: bool) -> tuple[Value, Array]:
        """Where the value comes from, and its indices there, once the island works in that order."""
        source, steps = self._behind(value)
        indices = numbered(source)
        if source in self._own:
            order = result_axes(self._own[source], axes)
            indices = indices.reshape([source.shape[axis] for axis in order]).transpose(inverse(order))
        for node in steps:
            is_reshape = node.op == "reshape"
            indices = (
                indices.reshape(node.output.shape) if is_reshape else indices.transpose(node.attrs["axes"])
            )
        if for_member:
            indices = indices.reshape(_broadcast(value, len(axes))).transpose(axes)
        return source, indices

    def _is_inner(self, value: Value) -> bool:
        return value in self._own and value.type.rank == rank_of(self.members[0])

    def cost(self, axes: Axes) -> tuple[int, int]:
        """How many values the shore moves in all, and how many of them on the way in."""
        demands = [(value, True) for value in self._read if not self._is_inner(value)]
        demands += [(value, False) for value in self._wanted_as_they_are]
        costs: dict[tuple[Value, bytes], int] = {}
        for value, for_member in demands:
            source, indices = self._rearrangement(value, axes, for_member)
            order = result_axes(self._own[source], axes) if source in self._own else range(source.type.rank)
            if Rearrangement(source, indices).is_reshape:
                cost = int(indices.shape != tuple(source.shape[axis] for axis in order))
            else:
                cost = 2 * indices.size * (1 + self._splits_a_quantized_operator(source, value, for_member))
            costs[source, indices.tobytes()] = cost
        return sum(costs.values()), sum(
            cost for (source, _), cost in costs.items() if source not in self._own
        )

    def _splits_a_quantized_operator(self, source: Value, value: Value, for_member: bool) -> bool:
        """Whether a transpose here would stand between a layer and its dequantize or quantize."""
        if for_member:
            readers = self.graph.consumers[value]
            return source in self.graph.producer and any(node.op == "quantize" for node in readers)
        return (
            source in self._own and self._own[source].op == "dequantize" and value not in self.graph.outputs
        )

    def edit(self, axes: Axes) -> Edit | None:
        """None if some part of the shore cannot be merged into one transpose."""
        new: dict[Value, Value] = {}
        made: dict[tuple[Value, bytes], Value] = {}

        def fetch(value: Value, for_member: bool) -> Value | None:
            if for_member and self._is_inner(value):
                return new[value]
            if value.is_constant or (value.quant and value.quant.per_channel):
                return _plainly_transposed(new.get(value, value), axes, for_member, value in new)
            source, indices = self._rearrangement(value, axes, for_member)
            key = (source, indices.tobytes())
            if key not in made and (found := as_view(Rearrangement(new.get(source, source), indices))):
                made[key] = found
            return in_shape(made[key], indices.shape) if key in made else None

        for node in self.members:
            data = [found for value in data_operands(node) if (found := fetch(value, True))]
            if len(data) < len(data_operands(node)):
                return None
            new.update(zip(node.outputs, permuted(node, data, axes).outputs, strict=True))
        leaving = [value for value in self._wanted_as_they_are if self._behind(value)[0] in self._own]
        replacements = {value: found for value in leaving if (found := fetch(value, False))}
        if not leaving or len(replacements) < len(leaving):
            return None
        shore = {node for value in (*self._read, *leaving) for node in self._behind(value)[1]}
        nodes = tuple(sorted({*self.members, *shore}, key=self.graph.position.__getitem__))
        proof = None if any(map(sums_floats, self.members)) else _PROOF
        return Edit(nodes, replacements, "another order of the axes", proof)


def _broadcast(value: Value, rank: int) -> tuple[int, ...]:
    return (1,) * (rank - value.type.rank) + value.shape


def _plainly_transposed(value: Value, axes: Axes, for_member: bool, is_own: bool) -> Value | None:
    """For a constant, or a tensor with a scale for each channel. Neither has a shore to merge with."""
    if not for_member:
        return ops.transpose(value, inverse(axes)) if value.type.rank == len(axes) else None
    if value.type.size == 1 and value.type.rank < len(axes):
        return value
    return None if is_own else ops.transpose(in_shape(value, _broadcast(value, len(axes))), axes)
