"""Finds the chains of operators that only move data, and every other form that each can take."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from offloadlab.base.words import listing
from offloadlab.ir import Graph, Node, Value
from offloadlab.passes.edits import Edit, effort, in_shape, nodes_behind
from offloadlab.passes.movement import views, weights
from offloadlab.passes.movement.indices import Rearrangement, moved_operands, only_moves, origins

PROOF = "a tensor of indices shows where each value goes, and the new form puts it in the same place"

_READERS, _PRODUCER = "new weights in the next layer", "new weights in the layer before"
_FORMS: dict[str, views.Form] = {
    "view": views.as_view,
    "convolution": weights.as_convolution,
    "flat view": views.as_flat_view,
    "pieces": views.as_pieces,
    "split": views.as_split,
}
# For each edit, the forms to try for each of a chain's results, in order.
_PREFERENCES = (
    (_PRODUCER,),
    (_READERS, "view", "pieces"),
    (_READERS, "convolution"),
    ("view", "pieces", "convolution"),
    ("convolution", "view"),
    ("flat view", "pieces"),
    ("split", "pieces", "view"),
)
_WORDS = {
    "slice": "a slice",
    "split": "a split",
    "transpose": "one transpose",
    "concatenate": "a concatenation",
    "conv2d": "a convolution of zeros and ones",
}


@dataclass(frozen=True, eq=False)
class Chain:
    """The operators that rearrange one tensor, and those of their results that the graph needs."""

    graph: Graph
    results: dict[Value, Rearrangement]

    @property
    def nodes(self) -> tuple[Node, ...]:
        found = {node for wanted in self.results.values() for node in wanted.nodes}
        return tuple(sorted(found, key=self.graph.position.__getitem__))

    def edits(self) -> Iterator[Edit]:
        """Its other forms. Which is the quickest, or is taken at all, is for a target to say."""
        return filter(None, map(self.edit, _PREFERENCES))

    def in_weights(self) -> Edit | None:
        """The chain taken in by the layers that read it. None if they cannot, or it moves nothing."""
        moves = not all(wanted.is_reshape for wanted in self.results.values())
        return self.edit((_READERS,)) if moves else None

    def edit(self, preference: Sequence[str]) -> Edit | None:
        """Each result in the first of those forms that it has. None if one has none."""
        graph, nodes = self.graph, self.nodes
        replacements: dict[Value, Value] = {}
        layers: dict[Node, str] = {}
        for value, wanted in self.results.items():
            if free := self._for_free(wanted, replacements):
                replacements[value] = free
                continue
            for form in preference:
                if form == _READERS and (results := self._in_readers(value, wanted)):
                    replacements |= results
                    layers |= {graph.producer[result]: form for result in results}
                    break
                if (
                    form == _PRODUCER
                    and self._owns(wanted.source)
                    and (new := weights.into_producer(graph, wanted))
                ):
                    replacements[value], layers[graph.producer[wanted.source]] = new, form
                    break
                if form in _FORMS and (new := _FORMS[form](wanted)):
                    replacements[value] = new
                    break
            else:
                return None
        moving = [node for node in nodes_behind(graph, replacements.values()) if node.index is None]
        words = [*layers.values(), *(_WORDS[node.op] for node in moving if node.op in _WORDS)]
        text = listing(dict.fromkeys(words)) or ("a reshape" if moving else "nothing")
        sums_floats = any(layer.output.type.is_float for layer in layers)
        return Edit((*nodes, *layers), replacements, text, None if sums_floats else PROOF)

    def _for_free(self, wanted: Rearrangement, made: dict[Value, Value]) -> Value | None:
        """A reshape of the source, or of an earlier result."""
        if wanted.is_reshape:
            return in_shape(wanted.source, wanted.indices.shape)
        for value, other in self.results.items():
            if value in made and np.array_equal(other.indices.ravel(), wanted.indices.ravel()):
                return in_shape(made[value], wanted.indices.shape)
        return None

    def _in_readers(self, value: Value, wanted: Rearrangement) -> dict[Value, Value] | None:
        graph, nodes = self.graph, self.nodes
        readers = [node for node in graph.consumers.get(value, ()) if node not in nodes]
        results = {
            node.output: new for node in readers if (new := weights.into_reader(graph, node, value, wanted))
        }
        return results if len(results) == len(readers) and value not in graph.outputs else None

    def _owns(self, source: Value) -> bool:
        """Whether nothing else needs the source as it is."""
        shared = source in self.graph.outputs or any(wanted.is_reshape for wanted in self.results.values())
        return not shared and set(self.nodes).issuperset(self.graph.consumers[source])


def is_no_resize(node: Node) -> bool:
    """A nearest resize only moves data too, but has no better form where it is taken as it is."""
    return node.op != "resize"


def chains(graph: Graph, including: Callable[[Node], bool] = is_no_resize) -> list[Chain]:
    """In running order. A join of several tensors ends the chains before it, and starts one of its own."""
    moving = {node for node in graph.nodes if including(node) and only_moves(node)}
    used = {*graph.outputs, *(x for node in graph.nodes if node not in moving for x in node.operands)}
    needed = set(used)
    by_source: dict[Value, dict[Value, Rearrangement]] = {}
    for node in (node for node in reversed(graph.nodes) if node in moving):
        for value in (value for value in reversed(node.outputs) if value in needed):
            if wanted := _best_origin(graph, value, moving, used):
                by_source.setdefault(wanted.source, {})[value] = wanted
                needed.add(wanted.source)
            else:
                needed.update(moved_operands(node))
    return [Chain(graph, dict(reversed(results.items()))) for results in reversed(by_source.values())]


def _best_origin(graph: Graph, value: Value, moving: set[Node], used: set[Value]) -> Rearrangement | None:
    """The farthest that has some form, unless it is cheaper to start from one that is there anyway."""
    found: list[tuple[int, Rearrangement]] = []
    for wanted in reversed(list(origins(graph, value, moving))):
        if found and (wanted.source not in used):
            continue
        if new := next(filter(None, (form(wanted) for form in _FORMS.values())), None):
            found.append((effort(nodes_behind(graph, [new])), wanted))
        elif len(wanted.nodes) == 1 and not found:
            # Only a neighbour's weights can take it in.
            return wanted
    return min(found, key=lambda pair: pair[0])[1] if found else None


def simpler_chains(graph: Graph) -> Iterator[Edit]:
    """For each chain that has one, a form of reshapes, slices and transposes that moves less data."""
    return _with_less_effort(graph, chains(graph))


def merged_transposes(graph: Graph) -> Iterator[Edit]:
    """Each run of reshapes and transposes as one transpose at most, whatever stands around it."""
    runs = chains(graph, lambda node: node.op in ("reshape", "transpose"))
    return _with_less_effort(
        graph, (run for run in runs if any(node.op == "transpose" for node in run.nodes))
    )


def _with_less_effort(graph: Graph, found: Iterable[Chain]) -> Iterator[Edit]:
    edits = (chain.edit(("view",)) for chain in found)
    return (edit for edit in edits if edit and effort(edit.new_nodes(graph)) < effort(edit.nodes))
