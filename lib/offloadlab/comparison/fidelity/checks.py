"""Measures each matched tensor: in the model's real run, and computed from the original's exact tensors."""

from collections.abc import Mapping

import numpy as np

from offloadlab.comparison.accuracy import in_real_units
from offloadlab.comparison.fidelity import twin
from offloadlab.comparison.fidelity.alignment import computes, unmatched_before
from offloadlab.comparison.fidelity.discarded import EVERYTHING, Bounds
from offloadlab.comparison.fidelity.layer import Layer, Stretch
from offloadlab.comparison.fidelity.layouts import Match
from offloadlab.comparison.fidelity.twin import CONVERSIONS, Values, is_quantized, rounded
from offloadlab.comparison.stats import ErrorStats, measure
from offloadlab.ir import Array, Graph, Node, TensorType, Value
from offloadlab.ops import Trait, has
from offloadlab.ops.kernel_steps import REAL_BOUNDS
from offloadlab.ops.quantization import quantized, real_range
from offloadlab.partitioning import Tolerance
from offloadlab.passes.quantization.scales import Range
from offloadlab.units.qdq import stored_constant

_HALF_PRECISION = Tolerance(relative=1e-2, absolute=1e-4)


def errors(actual: Array, expected: Array, tolerance: Tolerance | None = None) -> ErrorStats:
    kind = TensorType(expected.shape, "float64")
    return measure(actual.astype(np.float64), expected.astype(np.float64), kind, tolerance or Tolerance())


def stored_form(graph: Graph, value: Value) -> Value:
    node = graph.producer.get(value)
    return node.input(0) if node and node.op == "dequantize" else value


class Checks:
    def __init__(self, graph: Graph, original: Graph, matches: Mapping[Value, Match]) -> None:
        self._graph, self._original, self._matches = graph, original, matches
        self._has_scales = any(map(is_quantized, graph.producer))
        self._their_scales = {
            x.quant.scales for x in (*original.inputs, *original.producer) if x.quant and is_quantized(x)
        }
        tensors = (x for each in (graph, original) for x in (*each.producer, *each.consumers))
        self._tolerance = _HALF_PRECISION if any(x.dtype == "float16" for x in tensors) else Tolerance()
        judged = [x for x in (*graph.inputs, *graph.producer) if x in matches and self._is_judged(x)]
        self._exact = {*judged, *graph.inputs}
        """The tensors in whose place the next operator gets the original's."""
        theirs = {matches[value].original for value in self._exact}
        self._stretches = {value: self._stretch(value, theirs) for value in judged}

    def _is_judged(self, value: Value) -> bool:
        """Floats that are about to be quantized belong to that layer."""
        graph, node = self._graph, self._graph.producer.get(value)
        if is_quantized(value) or node is None:
            return is_quantized(value)
        if not self._has_scales:
            return value.type.is_float or value in graph.outputs

        def is_about_to_be_quantized(x: Value) -> bool:
            return any(
                reader.op == "quantize"
                or (reader.op in (*REAL_BOUNDS, "clip") and is_about_to_be_quantized(reader.output))
                for reader in graph.consumers.get(x, ())
            )

        return value.type.is_float and node.op not in CONVERSIONS and not is_about_to_be_quantized(value)

    def _stretch(self, value: Value, theirs: set[Value]) -> Stretch:
        nodes = unmatched_before(self._graph, value, self._exact)
        others = unmatched_before(self._original, self._matches[value].original, theirs)
        constants = [x for node in (*nodes, *others) for x in node.operands if x.is_constant]
        is_rounded = any((stored_constant(x) or x).quant for x in constants)
        return Stretch(
            tuple(nodes),
            tuple(node for node in others if node.op not in CONVERSIONS) or tuple(others),
            any(x.is_constant for node in nodes if has(node, Trait.RESCALES) for x in node.operands),
            is_exact=not (self._has_scales or is_rounded),
            keeps_scale=value.quant is not None and value.quant.scales in self._their_scales,
        )

    def run(self, traced: Values, exact: Values, useful: Mapping[Value, Bounds]) -> list[Layer]:
        """`useful` has the bounds of the original's tensors, beyond which what follows discards error."""
        graph, layers = self._graph, []
        # Both hold the original's tensors. Those between are rounded to their scales in the first only.
        known = {x: in_real_units(x, traced[x]) for x in graph.initial if x in traced}
        unrounded = dict(known)

        def keep(value: Value, own: Array | None, ideal: Array | None) -> None:
            if value not in self._exact:
                assert own is not None and ideal is not None
                known[value], unrounded[value] = rounded(value, own), ideal
                return
            match = self._matches[value]
            wanted = match.arranged(exact[match.original], value.shape)
            if value in self._stretches:
                wanted = rounded(value, wanted) if self._stretches[value].keeps_scale else wanted
                bounds = useful.get(match.original, EVERYTHING) if self._has_scales else EVERYTHING
                own, ideal = (wanted if each is None else each for each in (own, ideal))
                layers.append(
                    self._layer(value, in_real_units(value, traced[value]), own, ideal, wanted, bounds)
                )
            known[value] = unrounded[value] = wanted

        for value in graph.inputs:
            keep(value, None, None)
        for node in graph.running:
            results = twin.results_of(node, known, traced)
            is_same = all(known.get(x) is unrounded.get(x) for x in node.operands)
            ideals = results if is_same else twin.results_of(node, unrounded, traced)
            for value, own in results.items():
                keep(value, own, ideals[value])
        return layers

    def _layer(
        self, value: Value, actual: Array, own: Array, ideal: Array, wanted: Array, bounds: Bounds
    ) -> Layer:
        graph, stretch = self._graph, self._stretches[value]

        def within(real: Array) -> Array:
            return real if bounds == EVERYTHING else np.asarray(real.clip(*bounds))

        wanted, stored = within(wanted), within(rounded(value, own))
        finite = np.nan_to_num(wanted.astype(np.float64), posinf=0, neginf=0)
        clipped, clipping, rounding = 0, 0.0, 0.0
        if value.quant:
            held = finite.clip(*real_range(value.type))
            clipped, clipping = quantized(finite, value.type)[1], float(np.square(finite - held).sum())
            rounding = float(np.square(within(rounded(value, wanted)) - held).sum())
        node = _layer_node(graph, value, stretch)
        keeps = value.quant and node and (has(node, Trait.KEEPS_SCALE) or node.op in CONVERSIONS)
        operands = [stored_form(graph, operand) for operand in node.operands] if node and keeps else []
        return Layer(
            value,
            node,
            self._matches[value],
            accumulated=errors(within(actual), wanted, self._tolerance),
            own=errors(stored, wanted, self._tolerance),
            inner_noise=0 if own is ideal else errors(stored, within(rounded(value, ideal))).square_sum,
            stretch=stretch,
            span=Range.of(wanted),
            clipped=clipped,
            clipping_noise=clipping,
            rounding_noise=rounding,
            inherits_from=next((x for x in operands if x.quant == value.quant and not x.is_constant), None),
            joined_by=_scale_sharing_node(graph, value) if value.quant else None,
        )


def _scale_sharing_node(graph: Graph, value: Value) -> Node | None:
    """The operator, such as a concatenation a few nodes on, that gives this and other values one scale."""
    for _ in range(4):
        readers = graph.consumers.get(value, ())
        node = next((n for n in readers if has(n, Trait.KEEPS_SCALE) and n.output.quant == value.quant), None)
        if node is None or sum(not operand.is_constant for operand in node.operands) > 1:
            return node
        value = node.output
    return None


def _layer_node(graph: Graph, value: Value, stretch: Stretch) -> Node | None:
    """The operator that does the work, and not a reshape or a quantize behind it."""
    for fits in (
        computes,
        lambda node: node.op not in (*CONVERSIONS, "reshape"),
        lambda node: node.op == "reshape",
    ):
        if node := next(filter(fits, reversed(stretch.nodes)), None):
            return node
    return graph.producer.get(value)
