"""Finds where patterns match among a graph's units."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from offloadlab.ir import Graph, Value
from offloadlab.ops import Trait, has
from offloadlab.units.patterns import Op, Operand
from offloadlab.units.unit import Unit

# What each subtree stands for, and the unit that it matched (None for a leaf or an absent operator).
_Bindings = dict[Op | Operand, tuple[Value, Unit | None]]


class Search:
    """Finds matches that do not overlap.

    Only a match's last unit is read from outside it, so merging a match can never create a cycle.
    """

    def __init__(self, graph: Graph, units: Sequence[Unit], free: Iterable[Unit]) -> None:
        self.free = set(free)
        self._position = {unit: position for position, unit in enumerate(units)}
        self._producer = {value: unit for unit in units for value in unit.outputs}
        self._returned = set(graph.outputs)
        self._readers: dict[Value, list[Unit]] = {}
        self._by_op: dict[str, list[Unit]] = {}
        for unit in units:
            self._by_op.setdefault(unit.op, []).append(unit)
            for value in unit.inputs:
                self._readers.setdefault(value, []).append(unit)

    def take(self, tree: Op, name: str = "", accept: Callable[[Unit], bool] | None = None) -> list[Unit]:
        """Every match among the free units that `accept` agrees to. Their parts are free no more."""
        roots = [unit for op in tree.roots for unit in self._by_op.get(op, ()) if unit.outputs]
        taken = []
        # From the end backwards, so that a chain is met at its last operator and matched at full length.
        for root in sorted(roots, key=self._position.__getitem__, reverse=True):
            if root in self.free and (found := self._first_match(tree, root)):
                parts, captures = found
                unit = Unit.joining(parts, name, captures)
                if accept is None or accept(unit):
                    self.free.difference_update(parts)
                    taken.append(unit)
        return taken

    def _first_match(self, tree: Op, root: Unit) -> tuple[list[Unit], dict[str, Value]] | None:
        for bindings in self._match(tree, root.result, {}):
            parts = {unit for _, unit in bindings.values() if unit}
            if root in parts and all(self._is_private(unit, parts) for unit in parts - {root}):
                captures = {
                    pattern.capture: value for pattern, (value, _) in bindings.items() if pattern.capture
                }
                return sorted(parts, key=self._position.__getitem__), captures
        return None

    def _is_private(self, unit: Unit, parts: set[Unit]) -> bool:
        return all(
            value not in self._returned and parts.issuperset(self._readers.get(value, ()))
            for value in unit.outputs
        )

    def _match(self, pattern: Op | Operand, value: Value, bound: _Bindings) -> Iterator[_Bindings]:
        if pattern in bound:
            if bound[pattern][0] is value:
                yield bound
        elif isinstance(pattern, Operand):
            if pattern.where is None or pattern.where(value):
                yield {**bound, pattern: (value, None)}
        else:
            yield from self._match_op(pattern, value, bound)

    def _match_op(self, pattern: Op, value: Value, bound: _Bindings) -> Iterator[_Bindings]:
        unit = self._producer.get(value)
        if unit is not None and unit in self.free:
            node = unit.view
            if node.op in pattern.names and (pattern.where is None or pattern.where(node)):
                swappable = pattern.inputs and has(node, Trait.COMMUTATIVE)
                for operands in (node.inputs, node.inputs[::-1]) if swappable else (node.inputs,):
                    yield from self._match_all(pattern.inputs, operands, {**bound, pattern: (value, unit)})
        if pattern.optional:
            yield from self._match_all(pattern.inputs[:1], (value,), {**bound, pattern: (value, None)})

    def _match_all(
        self, patterns: Sequence[Op | Operand], values: Sequence[Value | None], bound: _Bindings
    ) -> Iterator[_Bindings]:
        if not patterns:
            yield bound
        elif values and values[0] is not None:
            for partial in self._match(patterns[0], values[0], bound):
                yield from self._match_all(patterns[1:], values[1:], partial)
