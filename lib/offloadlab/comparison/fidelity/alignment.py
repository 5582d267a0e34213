"""Finds which tensor of the original each tensor of a converted model is, by the values that they hold.

The model is run operator by operator. Once a result is matched, the original's exact values take its
place, so that the next operator is judged alone. Behind an operator that is wrong nothing would match any
more. There, each likely tensor of the original is put in its place, and the one that mends the rest is it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice

import numpy as np

from offloadlab.comparison.accuracy import in_real_units
from offloadlab.comparison.fidelity import twin
from offloadlab.comparison.fidelity.layouts import Match, Shape, all_layouts, usual_layouts
from offloadlab.comparison.fidelity.matching import Hints
from offloadlab.comparison.fidelity.twin import CONVERSIONS, Values, is_quantized
from offloadlab.ir import OPAQUE, Array, Graph, Node, Value
from offloadlab.ops import Trait, has
from offloadlab.ops.kernel_steps import MASK_MAGNITUDE, REAL_BOUNDS
from offloadlab.ops.quantization import real_range
from offloadlab.passes.ends import downstream

# Up to this error, as a share of the signal, two tensors are the same: in floats, and with rounded weights.
_EXACT, _COARSE = 3e-5, 0.08
_SPOTS = 256
_LOOK_AHEAD = 16
_MOST_GUESSES = 18


@dataclass
class Alignment:
    matches: dict[Value, Match]
    known: dict[Value, Array]
    confirmed: set[Value] = field(default_factory=set)
    """The matched tensors whose values agree."""
    coarse: set[Value] = field(default_factory=set)
    """The unmatched tensors that rounded weights went into."""

    def copy(self) -> "Alignment":
        return Alignment(dict(self.matches), dict(self.known), set(self.confirmed), set(self.coarse))


def unmatched_before(graph: Graph, value: Value, matched: Mapping[Value, object] | set[Value]) -> list[Node]:
    """The operators that lead to the value from the nearest matched tensors, in running order."""
    found, pending = set[Node](), [value]
    while pending:
        if (node := graph.producer.get(pending.pop())) and node not in found:
            found.add(node)
            pending += [x for x in node.varying if x not in matched]
    return sorted(found, key=graph.position.__getitem__)


def computes(node: Node) -> bool:
    return not has(node, Trait.MOVES) and node.op not in CONVERSIONS


class Aligner:
    """`traced` and `exact` are the runs of both models on a few samples, and `ends` their matched outputs."""

    def __init__(
        self, graph: Graph, original: Graph, traced: Values, exact: Values, ends: Mapping[Value, Match]
    ) -> None:
        self._graph, self._original, self._traced, self._exact = graph, original, traced, exact
        self._ends, self._hints = ends, Hints(graph, original)
        self._makers_by_name = {y.name: n for n in graph.running if computes(n) for y in n.outputs if y.name}
        self._inner = _inside_one_operator(graph, original)
        self._by_size: dict[int, list[Value]] = defaultdict(list)
        for value in (value for value in exact if value.type.size and exact[value].dtype.kind in "fiub"):
            self._by_size[value.type.size].append(value)
        halves = any(value.dtype == "float16" for value in (*graph.producer, *original.producer))
        self._is_coarse = halves or any(map(is_quantized, exact))
        self._is_coarse |= any(map(twin.has_coarse_constants, original.nodes))

    def aligned(self, inputs: Mapping[Value, Match]) -> Alignment:
        start = Alignment(
            {}, {x: in_real_units(x, self._traced[x]) for x in self._graph.initial if x in self._traced}
        )
        for value, match in inputs.items():
            self._take(start, value, match, True)
        pins: dict[Value, Match] = {}
        tried = set(self._inner)
        while True:
            found = self._walk(start.copy(), self._graph.running, pins)
            wrong = (y for y in (*found.matches, *self._graph.outputs) if self._is_doubtful(found, y))
            if not (pin := next(self._mends(found, wrong, tried), None)):
                return found
            pins[pin[0]] = pin[1]

    def _is_doubtful(self, state: Alignment, value: Value) -> bool:
        """It disagrees, or it may agree only because a mean, say, has hidden a wrong layer before it."""
        before = [node for node in unmatched_before(self._graph, value, state.matches) if computes(node)]
        return value not in state.confirmed or any(has(node, Trait.WEIGHTED) for node in before[:-1])

    def _take(self, state: Alignment, value: Value, match: Match, agrees: bool) -> None:
        state.matches[value] = match
        state.known[value] = match.arranged(self._exact[match.original], value.shape)
        state.coarse.discard(value)
        if agrees:
            state.confirmed.add(value)

    def _walk(self, state: Alignment, nodes: Iterable[Node], pins: Mapping[Value, Match]) -> Alignment:
        for node in nodes:
            if (
                node.op in CONVERSIONS
                and (x := node.input(0)) in state.matches
                and self._passes_on(node, state)
            ):
                self._take(state, node.output, state.matches[x], x in state.confirmed)
                continue
            results = twin.results_of(node, state.known, self._traced)
            is_coarse = twin.has_coarse_constants(node) or not state.coarse.isdisjoint(node.operands)
            for value, real in results.items():
                state.known[value] = _with_implied_relu(value, real)
                state.matches.pop(value, None)
                if is_coarse:
                    state.coarse.add(value)
                if value in pins:
                    self._take(state, value, pins[value], False)
                elif value.type.size and real.dtype.kind in "fiub" and value not in self._inner:
                    self._match(state, node, value, real, _COARSE if is_coarse or self._is_coarse else _EXACT)
        return state

    def _passes_on(self, node: Node, state: Alignment) -> bool:
        """A conversion stands for the same tensor, unless it is a named output, or its range is a ReLU."""
        real = state.known[node.input(0)]
        return node.output not in self._ends and _with_implied_relu(node.output, real) is real

    def _match(self, state: Alignment, node: Node, value: Value, real: Array, limit: float) -> None:
        hint = self._ends.get(value) or self._hints.of(node, value, state.matches)
        held = state.known[value]
        forms = [held, real.clip(*real_range(value.type))] if is_quantized(value) else [held]
        match, error = self._closest(node, value, forms, hint, limit)
        if error > limit and held is not real:
            # The range cuts off what it should not.
            match, error = min(
                (match, error), self._closest(node, value, [real], hint, limit), key=lambda p: p[1]
            )
        is_loose = match and match.by == "values" and error > _EXACT
        if (
            match
            and is_loose
            and (self._is_own_source(state, value, match) or self._comes_later(node, match))
        ):
            match, error = hint, np.inf
        if match:
            self._take(state, value, match, error <= limit)

    def _comes_later(self, node: Node, match: Match) -> bool:
        """A step on the way to a tensor may be close to it already. Its name shows where it is reached."""
        maker = self._makers_by_name.get(match.original.name)
        return maker is not None and self._graph.position[maker] > self._graph.position[node]

    def _is_own_source(self, state: Alignment, value: Value, match: Match) -> bool:
        """A result may be close to what it is computed from, as x - mean(x) is, but it comes after that."""

        def place(x: Value) -> int:
            while (maker := self._original.producer.get(x)) and not computes(maker) and maker.varying:
                x = maker.varying[0]
            return self._original.position[maker] if maker else -1

        steps = unmatched_before(self._graph, value, state.matches)
        sources = (state.matches[x].original for node in steps for x in node.operands if x in state.matches)
        return any(map(computes, steps)) and place(match.original) <= max(map(place, sources), default=-2)

    def _closest(
        self, node: Node, value: Value, forms: Sequence[Array], hint: Match | None, limit: float
    ) -> tuple[Match | None, float]:
        """The hint in its best layout, unless the values agree much better with another tensor."""

        def error(match: Match) -> float:
            theirs = match.arranged(self._exact[match.original], value.shape)
            return min(_distance(form, theirs, _step(match.original)) for form in forms)

        best, least = None, np.inf
        if hint and hint.original in self._exact:
            layouts = usual_layouts(value.shape, hint.original.shape) or (hint.axes,)
            hinted = {match: error(match) for match in (replace(hint, axes=axes) for axes in layouts)}
            best, least = min(hinted.items(), key=lambda pair: pair[1])
        if value in self._ends or least <= _EXACT:
            return best, least
        others = {match: error(match) for match in self._likely(value, *forms)}
        closest = min(others.values(), default=np.inf)
        if closest > limit or least <= 1.5 * closest:
            return best, least
        return self._of_equals(node, [match for match in others if others[match] <= closest + 1e-7]), closest

    def _likely(self, value: Value, *forms: Array) -> list[Match]:
        """The few tensors of the original that are closest at some spots."""
        if not np.ptp(_tame(forms[0])):
            return []
        spots, found = _spots(value.type.size), {}
        mine = [form.reshape(len(form), -1)[:, spots] for form in forms]
        for other in self._by_size[value.type.size]:
            stack = self._exact[other]
            for axes in all_layouts(value.shape, other.shape):
                moved = stack if axes is None else stack.transpose(0, *(axis + 1 for axis in axes))
                theirs = np.moveaxis(moved, 0, -1)[_places(moved.shape[1:])].reshape(-1, len(stack)).T
                found[Match(other, "values", axes)] = min(_distance(x, theirs, _step(other)) for x in mine)
        return sorted((match for match in found if found[match] < 0.5), key=found.__getitem__)[:8]

    def _of_equals(self, node: Node, tied: Sequence[Match]) -> Match:
        """These samples may not tell a layer's result from that of the activation behind it."""
        activation = node.attrs.get("activation", "none")
        clamps = activation != "none" or node.op in (*REAL_BOUNDS, "clip") or is_quantized(node.output)

        def rank(match: Match) -> tuple[bool, bool, int]:
            maker = self._original.producer.get(match.original)
            place = self._original.position[maker] if maker else -1
            alike = maker is not None and (
                maker.op == node.op or (computes(maker) and not has(node, Trait.MOVES))
            )
            return not alike, match.axes is not None, -place if clamps or not computes(node) else place

        return min(tied, key=rank)

    def _mends(
        self, state: Alignment, wrong: Iterable[Value], tried: set[Value]
    ) -> Iterator[tuple[Value, Match]]:
        """Unmatched tensors before the wrong ones, each with the original's that makes what follows agree."""
        for end in wrong:
            before = unmatched_before(self._graph, end, state.matches)
            fresh = (y for node in before for y in node.outputs if y not in state.matches and y not in tried)
            for value in fresh:
                tried.add(value)
                following = downstream(self._graph, self._graph.consumers.get(value, ()))
                ahead = [node for node in self._graph.running if node in following][:_LOOK_AHEAD]
                guesses = {
                    match: self._gain(state, value, match, ahead) for match in self._guesses(state, value)
                }
                if any(guesses.values()):
                    yield value, max(guesses, key=guesses.__getitem__)

    def _guesses(self, state: Alignment, value: Value) -> Iterator[Match]:
        """The original's unmatched tensors of that shape that come soonest after the value's sources."""
        steps = unmatched_before(self._graph, value, state.matches)
        sources = {state.matches[x].original for node in steps for x in node.operands if x in state.matches}
        for source in list(sources):
            while (maker := self._original.producer.get(source)) and not computes(maker) and maker.varying:
                sources.add(source := maker.input(0))
        readers = (node for source in sources for node in self._original.consumers.get(source, ()))
        after = downstream(self._original, readers)
        taken = {state.matches[each].original for each in state.confirmed}

        def is_distinct(other: Value) -> bool:
            """A quantized tensor is tried once, and not again as the floats before and behind it."""
            readers = {node.op for node in self._original.consumers.get(other, ())}
            return self._original.producer[other].op != "dequantize" and readers != {"quantize"}

        guesses = (
            Match(other, "values", axes)
            for other in self._by_size[value.type.size]
            if other not in taken and self._original.producer.get(other) in after and is_distinct(other)
            for axes in usual_layouts(value.shape, other.shape)
        )
        return islice(guesses, _MOST_GUESSES if value in state.known else 0)

    def _gain(self, state: Alignment, value: Value, match: Match, ahead: Sequence[Node]) -> int:
        """How many more operators agree with the original if the value is that tensor of it."""
        trial = state.copy()
        self._take(trial, value, match, False)
        self._walk(trial, ahead, {})
        gained = trial.confirmed - state.confirmed
        return sum(y in gained for node in ahead for y in node.outputs if computes(node) or y in self._ends)


def _inside_one_operator(graph: Graph, original: Graph) -> set[Value]:
    """What a conversion made in spelling out an opaque operator, as by unrolling an LSTM.

    The original has no such tensors, and there can be thousands to look for.
    """
    opaque = {((node.index,), node.label) for node in original.nodes if node.op == OPAQUE}

    def source(node: Node) -> tuple[tuple[int | None, ...], str]:
        return tuple(node.stands_for), node.label

    return {
        value
        for node in graph.nodes
        if source(node) in opaque
        for value in node.outputs
        if value not in graph.outputs and {source(node)} == set(map(source, graph.consumers.get(value, ())))
    }


def _with_implied_relu(value: Value, real: Array) -> Array:
    """Quantizers drop a ReLU whose work a range that starts at 0 does."""
    return (
        real.clip(0) if is_quantized(value) and not real_range(value.type)[0] and (real < 0).any() else real
    )


def _step(value: Value) -> float:
    return max(value.quant.scales) if value.quant else 0


def _tame(data: Array) -> Array:
    data = data.astype(np.float32, copy=False)
    return np.where(np.abs(data) < MASK_MAGNITUDE**0.5, data, 0)


def _distance(mine: Array, theirs: Array, step: float) -> float:
    """The error as a share of the signal, without what rounding to that step explains."""
    mine, theirs = _tame(mine), _tame(theirs)
    errors = np.maximum(np.abs(mine - theirs) - np.float32(step / 2), 0)
    noise, signal = (np.square(x).sum(dtype=np.float64) for x in (errors, theirs))
    return float(np.sqrt(noise / signal)) if signal else np.inf if noise else 0


@cache
def _spots(size: int) -> Array:
    return np.random.default_rng(0).integers(size, size=_SPOTS) if size > _SPOTS else np.arange(size)


@cache
def _places(shape: Shape) -> tuple[Array, ...]:
    return np.unravel_index(_spots(int(np.prod(shape))), shape) if shape else ()
