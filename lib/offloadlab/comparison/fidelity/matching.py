"""Which tensor of the float model each tensor of the quantized one stands for, where that is certain."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from offloadlab.base.errors import InputError
from offloadlab.base.words import listing
from offloadlab.ir import OPAQUE, Graph, Node, Value
from offloadlab.ops.kernel_steps import REAL_BOUNDS
from offloadlab.ops.quantization import real_range
from offloadlab.passes.fusion import fuse_followers

CONVERSIONS = frozenset({"quantize", "dequantize", "requantize"})
"""They change how a tensor is stored, not what it stands for."""

# Converters fold these into the operator before them, whose result then takes their name.
_FOLDED_AWAY = frozenset({*REAL_BOUNDS, "clip", "bias_add", "add", "multiply", "batch_norm"})
# The activation has a rule of its own; the others are in stored units, or for integers alone.
_NOT_COMPARED = frozenset({"activation", "value", "min", "max", "rounding"})


@dataclass(frozen=True)
class Match:
    original: Value
    by: str
    """ "name", "structure" (the same operator with the same weights, on matched inputs) or "position"."""


def match(quantized: Graph, original: Graph) -> dict[Value, Match]:
    """Every input is matched, or it is an error."""
    matches = _match_interface(quantized.inputs, original.inputs)
    if len(matches) != len(quantized.inputs) or len(matches) != len(original.inputs):
        mine, theirs = (listing(map(repr, graph.inputs), most=4) for graph in (quantized, original))
        raise InputError(f"The quantized model takes {mine}, but the original {theirs}. They are not a pair.")
    outputs = _match_interface(quantized.outputs, original.outputs)
    fused = fuse_followers(original)
    named = _by_unique_name(tuple(original.producer))
    own_names = _by_unique_name(tuple(quantized.producer))
    for node in quantized.nodes:
        if node.is_folded:
            continue
        if node.op in CONVERSIONS and node.input(0) in matches:
            matches[node.output] = matches[node.input(0)]
            continue
        counterpart = _same_operator(node, matches, (fused, original))
        for place, value in enumerate(node.outputs):
            same_name = named.get(value.name) if value.name in own_names else None
            if (
                same_name
                and _fits(value, same_name)
                and _is_plausible(node, original.producer[same_name], matches)
            ):
                matches[value] = Match(same_name, "name")
            elif counterpart:
                matches[value] = Match(counterpart.outputs[place], "structure")
    return outputs | matches


def _by_unique_name(values: Sequence[Value]) -> dict[str, Value]:
    times = Counter(value.name for value in set(values))
    return {value.name: value for value in values if value.name and times[value.name] == 1}


def _fits(mine: Value, theirs: Value) -> bool:
    alike = theirs.type.is_float if mine.quant or mine.type.is_float else mine.dtype == theirs.dtype
    return mine.shape == theirs.shape and alike and not theirs.is_constant


def _match_interface(mine: Sequence[Value], theirs: Sequence[Value]) -> dict[Value, Match]:
    """Inputs or outputs. Converters reorder them, so without names the shapes must leave no choice."""
    named, own = _by_unique_name(theirs), _by_unique_name(mine)
    found = {v: Match(named[n], "name") for n, v in own.items() if n in named and _fits(v, named[n])}
    taken = {pair.original for pair in found.values()}
    left, right = set(mine) - found.keys(), set(theirs) - taken
    shapes = Counter(value.shape for value in left)
    for value in left:
        fitting = [other for other in right if _fits(value, other)]
        if len(fitting) == 1 and shapes[value.shape] == 1:
            found[value] = Match(fitting[0], "position")
    return found


def _varying(node: Node) -> list[Value]:
    return [value for value in node.operands if not value.is_constant]


def _is_plausible(node: Node, producer: Node, matches: Mapping[Value, Match]) -> bool:
    """Whether a match by name fits the operators. Exporters number tensors, so names can agree by chance."""
    if node.op != producer.op:
        return producer.op in _FOLDED_AWAY or OPAQUE in (node.op, producer.op) or node.op in CONVERSIONS
    return all(matches[value].original in producer.operands for value in _varying(node) if value in matches)


def _same_operator(node: Node, matches: Mapping[Value, Match], graphs: Sequence[Graph]) -> Node | None:
    if not _varying(node) or any(value not in matches for value in _varying(node)):
        return None
    inputs = [matches[value].original for value in _varying(node)]
    for graph in graphs:
        readers = graph.consumers.get(inputs[0], ())
        same = [other for other in readers if _varying(other) == inputs and _same_computation(node, other)]
        if len(same) == 1:
            return same[0]
    return None


def _same_computation(node: Node, other: Node) -> bool:
    if node.op != other.op or len(node.outputs) != len(other.outputs):
        return False
    mine, theirs = ({k: v for k, v in n.attrs.items() if k not in _NOT_COMPARED} for n in (node, other))
    # A bias may be added or left out, and is too coarse to compare where the input's scale is wide.
    weights = zip(node.inputs[:2], other.inputs[:2], strict=False)
    return (
        mine == theirs
        and all(map(_fits, node.outputs, other.outputs))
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
