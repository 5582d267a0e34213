"""Which tensor of the original each tensor of a model stands for, as far as names and structure tell."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from offloadlab.base.errors import InputError
from offloadlab.base.words import listing
from offloadlab.comparison.fidelity.layouts import Match, usual_layouts
from offloadlab.comparison.fidelity.twin import CONVERSIONS
from offloadlab.ir import OPAQUE, Graph, Node, Value
from offloadlab.ops.kernel_steps import REAL_BOUNDS
from offloadlab.ops.quantization import real_range
from offloadlab.passes.fusion import fuse_followers

# Converters fold these into the operator before them, whose result then takes their name.
_FOLDED_AWAY = frozenset({*REAL_BOUNDS, "clip", "bias_add", "add", "multiply", "batch_norm"})
# The activation has a rule of its own; the others are in stored units, or for integers alone.
_NOT_COMPARED = frozenset({"activation", "value", "min", "max", "rounding"})


def match_inputs(graph: Graph, original: Graph) -> list[dict[Value, Match]]:
    """Every input is matched, or it is an error. Where shapes leave the layout open, there are two ways."""
    matches = match_interface(graph.inputs, original.inputs)
    if len(matches) != len(graph.inputs) or len(matches) != len(original.inputs):
        mine, theirs = (listing(map(repr, each.inputs), most=4) for each in (graph, original))
        raise InputError(f"The model takes {mine}, but the original {theirs}. They are not a pair.")
    options = {x: usual_layouts(x.shape, match.original.shape)[:2] for x, match in matches.items()}
    ways = [{x: replace(matches[x], axes=axes[pick]) for x, axes in options.items()} for pick in (0, -1)]
    return ways[: 1 + (ways[0] != ways[1])]


class Hints:
    def __init__(self, graph: Graph, original: Graph) -> None:
        self._original, self._fused = original, fuse_followers(original)
        self._named = _by_unique_name(tuple(original.producer))
        self._own_names = _by_unique_name(tuple(graph.producer))

    def of(self, node: Node, value: Value, matches: Mapping[Value, Match]) -> Match | None:
        """For a result of the node, given the matches of all that comes before it."""
        if node.op in CONVERSIONS and node.input(0) in matches:
            return matches[node.input(0)]
        same = self._named.get(value.name) if value.name in self._own_names else None
        if same and _fits(value, same) and _is_plausible(node, self._original.producer[same], matches):
            return Match(same, "name")
        counterpart = _same_operator(node, matches, (self._fused, self._original))
        return Match(counterpart.outputs[node.outputs.index(value)], "structure") if counterpart else None


def _by_unique_name(values: Sequence[Value]) -> dict[str, Value]:
    times = Counter(value.name for value in set(values))
    return {value.name: value for value in values if value.name and times[value.name] == 1}


def _fits(mine: Value, theirs: Value) -> bool:
    are_real = [bool(value.quant or value.type.is_float) for value in (mine, theirs)]
    return (
        are_real[0] == are_real[1]
        and bool(usual_layouts(mine.shape, theirs.shape))
        and not theirs.is_constant
    )


def match_interface(mine: Sequence[Value], theirs: Sequence[Value]) -> dict[Value, Match]:
    """Inputs or outputs. Converters reorder them, so without names the shapes must leave no choice."""
    found: dict[Value, Match] = {}
    for by, belong in (
        ("name", lambda a, b: a.name == b.name != ""),
        # As in "serving_default_image:0".
        ("name", lambda a, b: b.name and re.search(rf"(^|[_/]){re.escape(b.name)}(:\d+)?$", a.name)),
        ("position", lambda a, b: a.shape == b.shape),
        ("position", lambda a, b: True),
    ):
        left, right = set(mine) - found.keys(), set(theirs) - {match.original for match in found.values()}
        pairs = [(a, b) for a in left for b in right if _fits(a, b) and belong(a, b)]
        times = Counter(value for pair in pairs for value in set(pair))
        found |= {a: Match(b, by) for a, b in pairs if times[a] == times[b] == 1}
    return {value: found[value] for value in mine if value in found}


def _is_plausible(node: Node, producer: Node, matches: Mapping[Value, Match]) -> bool:
    """Whether a match by name fits the operators. Exporters number tensors, so names can agree by chance."""
    if node.op != producer.op:
        return producer.op in _FOLDED_AWAY or OPAQUE in (node.op, producer.op) or node.op in CONVERSIONS
    given = [matches[value] for value in node.varying if value in matches]
    return all(match.original in producer.operands for match in given)


def _same_operator(node: Node, matches: Mapping[Value, Match], graphs: Sequence[Graph]) -> Node | None:
    if not node.varying or any(value not in matches for value in node.varying):
        return None
    inputs = [matches[value].original for value in _data(node)]
    for graph in graphs:
        readers = graph.consumers.get(inputs[0], ())
        same = [other for other in readers if _data(other) == inputs and _same_computation(node, other)]
        if len(same) == 1:
            return same[0]
    return None


def _data(node: Node) -> list[Value]:
    """With a tensor that it reads twice listed twice."""
    return [value for value in node.operands if not value.is_constant]


def _same_computation(node: Node, other: Node) -> bool:
    if node.op != other.op or len(node.outputs) != len(other.outputs):
        return False
    mine, theirs = ({k: v for k, v in n.attrs.items() if k not in _NOT_COMPARED} for n in (node, other))
    # A bias may be added or left out, and is too coarse to compare where the input's scale is wide.
    weights = zip(node.inputs[:2], other.inputs[:2], strict=False)
    return (
        mine == theirs
        and all(a.shape == b.shape and _fits(a, b) for a, b in zip(node.outputs, other.outputs, strict=True))
        and _same_activation(node, other)
        and all(_same_constant(a, b) for a, b in weights if a and b and (a.is_constant or b.is_constant))
    )


def _same_activation(node: Node, other: Node) -> bool:
    """A converter may drop a ReLU whose work the result's range does."""
    mine, theirs = (n.attrs.get("activation", "none") for n in (node, other))
    if mine == theirs or mine != "none" or theirs not in REAL_BOUNDS or not node.output.quant:
        return bool(mine == theirs)
    (low, high), step = real_range(node.output.type), max(node.output.quant.scales)
    return REAL_BOUNDS[theirs][0] - step <= low and high <= REAL_BOUNDS[theirs][1] + step


def _same_constant(stored: Value, original: Value) -> bool:
    """Whether the constant is the original one to within a step."""
    if stored.data is None or original.data is None or stored.shape != original.shape:
        return False
    step = max(stored.quant.scales) if stored.quant else 0
    mine, theirs = stored.type.real(stored.data), original.type.real(original.data)
    # Weights that are read through a dequantize have lost their scale, but show it by their largest value.
    step = step or float(np.abs(mine).max(initial=0)) / 127 * stored.type.is_float
    return bool(np.allclose(mine, theirs, rtol=0, atol=step))
