"""Changes that move work out of the model, into a head before it and a tail behind it."""

from dataclasses import dataclass, replace
from typing import Any

from offloadlab import ops, reference
from offloadlab.base.errors import UnsupportedError
from offloadlab.datasets.inputs import of_own_arrays, samples_for
from offloadlab.ir import Graph, Node, Value, rewrite, with_indices
from offloadlab.ir.rewrite import with_output_names
from offloadlab.ops import Trait, has
from offloadlab.passes.edits import apart
from offloadlab.passes.ends import Pieces, cut
from offloadlab.passes.layout import cancel_transposes
from offloadlab.passes.layout.axes import inverse, takes_any_order, transposed_type
from offloadlab.tools.fix.changes import Version, kinds
from offloadlab.tools.remedies.choosing import placed
from offloadlab.tools.remedies.processing import around_the_network
from offloadlab.tools.remedies.saving import as_saved, has_a_file, written
from offloadlab.tools.remedies.standing import Outcome, Standing

_PROOF = "the same operators run in the same order, only in separate models"
_TO_LAST = (0, 2, 3, 1)


@dataclass(frozen=True)
class Cut:
    """A version whose graph is the body, with what runs before and after it."""

    version: Version
    head: Graph | None = None
    tail: Graph | None = None

    @property
    def graphs(self) -> list[Graph]:
        return [graph for graph in (self.head, self.version.plan.graph, self.tail) if graph]


def cut_off_processing(inputs: Any, whole: Cut) -> Cut:
    plan = whole.version.plan
    head, tail = around_the_network(plan.alone, (row.node for row in plan.alone.host_rows))
    if not head and not tail:
        return whole
    sentences = [
        f"Moved the {'conversions' if all(has(n, Trait.CONVERTS) for n in nodes) else work} {where} "
        f"({kinds(sorted(nodes, key=plan.graph.position.__getitem__))}) into the {piece}."
        for nodes, work, where, piece in (
            (head, "pre-processing", "at the inputs", "head"),
            (tail, "post-processing", "at the outputs", "tail"),
        )
        if nodes
    ]
    pieces = cut(plan.graph, head, tail)
    pieces = replace(pieces, body=_with_old_names(pieces.body, plan.graph))
    return _if_better(inputs, whole, pieces, " ".join(sentences), [*head, *tail], _PROOF)


def _with_old_names(body: Graph, whole: Graph) -> Graph:
    """Where each input or output has one that stands in for it, the application can keep its name."""
    if len(body.inputs) == len(whole.inputs) and body.inputs != whole.inputs:
        named = {x: Value(x.type, old.name) for x, old in zip(body.inputs, whole.inputs, strict=True)}
        body = rewrite(body, named, inputs=list(named.values()))
    return with_output_names(body, whole.outputs) if len(body.outputs) == len(whole.outputs) else body


def images_channels_last(inputs: Any, before: Cut) -> Cut:
    """Leaves it to the head and the tail to transpose channels-first inputs and outputs."""
    head, body, tail = before.head, before.version.plan.graph, before.tail
    entering = {x: node for x in body.inputs if (node := _transpose_after(body, x))}
    leaving = {y: node for y in body.outputs if (node := _transpose_before(body, y))}
    if not entering and not leaving:
        return before
    last = {x: Value(transposed_type(x.type, _TO_LAST), x.name) for x in (*entering, *leaving)}
    first = {x: ops.transpose(last[x], inverse(_TO_LAST)) for x in last}
    changed = rewrite(
        body,
        {x: first[x] for x in entering},
        inputs=[last[x] if x in entering else x for x in body.inputs],
    )
    changed = cancel_transposes(_transposing_outputs(changed, [y in leaving for y in body.outputs]))
    if entering:
        head = _transposing_outputs(
            head or _passing_on(body, body.inputs), [x in entering for x in body.inputs]
        )
    if leaving:
        tail = tail or _passing_on(body, body.outputs)
        pairs = list(zip(tail.inputs, body.outputs, strict=True))
        tail = rewrite(
            tail,
            {x: first[y] for x, y in pairs if y in leaving},
            inputs=[last[y] if y in leaving else x for x, y in pairs],
        )
    sides = [side for side, found in (("input", entering), ("output", leaving)) if found]
    description = f"Made the {' and '.join(sides)} channels-last, so that the model no longer transposes it."
    proof = "the head and the tail make the transposes that the model has lost"
    nodes = [*entering.values(), *leaving.values()]
    return _if_better(inputs, before, Pieces(head, changed, tail), description, nodes, proof)


def _transpose_after(graph: Graph, x: Value) -> Node | None:
    """The transpose to channels-last that the input meets, after any operators that take either order."""
    readers = list(graph.consumers.get(x, ())) if x not in graph.outputs else []
    while len(readers) == 1 and takes_any_order(readers[0]):
        readers = list(graph.consumers.get(readers[0].output, ()))
    found = (node for node in readers if node.op == "transpose" and node.attrs["axes"] == _TO_LAST)
    return next(found, None) if x.type.rank == 4 else None


def _transpose_before(graph: Graph, y: Value) -> Node | None:
    """Likewise, the transpose to channels-first that an output comes from."""
    node = graph.producer.get(y)
    while node and takes_any_order(node):
        node = graph.producer.get(node.input(0))
    is_one = node and node.op == "transpose" and node.attrs["axes"] == inverse(_TO_LAST)
    return node if is_one and y.type.rank == 4 and graph.outputs.count(y) == 1 else None


def _passing_on(like: Graph, values: tuple[Value, ...]) -> Graph:
    copies = tuple(Value(value.type, value.name) for value in values)
    return apart(Graph(copies, copies, (), like.origin))


def _transposing_outputs(graph: Graph, chosen: list[bool]) -> Graph:
    moved = {y: ops.transpose(y, _TO_LAST) for y, flag in zip(graph.outputs, chosen, strict=True) if flag}
    named = {
        y: replace(new, name=y.name if y not in graph.inputs else f"{y.name}_nhwc")
        for y, new in moved.items()
    }
    nodes = (Node("transpose", (y,), (new,), {"axes": _TO_LAST}).defining() for y, new in named.items())
    extended = replace(
        graph, outputs=tuple(named.get(y, y) for y in graph.outputs), nodes=(*graph.nodes, *nodes)
    )
    return with_indices(extended)


def _if_better(
    inputs: Any, before: Cut, pieces: Pieces, description: str, nodes: list[Node], proof: str
) -> Cut:
    version = before.version
    head, tail = (piece and as_saved(piece) for piece in (pieces.head, pieces.tail))
    plan = placed(version.plan, pieces.body)
    if (bool(head), bool(tail)) != (bool(pieces.head), bool(pieces.tail)):
        return before
    if plan is None or not Standing.of(plan).improves_on(Standing.of(version.plan), by=0):
        return before
    if _other_subgraphs_lost(plan.graph):
        return before
    outcome = Outcome.of(plan, behind(head, inputs))
    if not outcome.is_no_worse(version.outcome):
        return before
    return Cut(version.then(plan, outcome, description, nodes, proof), head, tail)


def _other_subgraphs_lost(body: Graph) -> bool:
    """A body with none of the model's outputs is saved as a piece, without the file's other entry points."""
    return has_a_file(body) and any("other subgraph" in loss for loss in written(body)[1])


def behind(head: Graph | None, inputs: Any) -> Any:
    """The user's samples as the body gets them. None if there are none, or the head cannot run."""
    if head is None or inputs is None:
        return inputs
    try:
        samples = samples_for(head, inputs)
        results = list(reference.prepare(head).run_many(samples))
    except UnsupportedError:
        return None
    return of_own_arrays(results, samples.sequence)
