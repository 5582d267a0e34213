"""Vela plans the memory of each subgraph as if it ran alone, and TFLite Micro gives them all one arena."""

from collections.abc import Iterator

from offloadlab.backends.ethos_u import compiled
from offloadlab.backends.ethos_u.build import Build
from offloadlab.base.words import listing
from offloadlab.ir import Node, Value
from offloadlab.ir.control import bodies_of, with_subgraphs


def hazards(build: Build) -> Iterator[tuple[Node, str]]:
    """Each loop or branch of the graph that may overwrite what is still needed, with a sentence on that."""
    loops = {copy: operator for operator, copy in build.alignment.on_host.items() if bodies_of(copy)}
    model, offsets = build.model.step, compiled.arena_offsets(build.model) if loops else {}
    for copy, operator in loops.items():
        inside = (compiled.arena_offsets(g) for body in bodies_of(copy) for g in with_subgraphs(body.graph))
        reach = max((at + x.type.nbytes for places in inside for x, at in places.items()), default=0)
        exposed = {value for value, at in offsets.items() if at < reach and not value.is_constant}
        before, after = model.nodes[: model.position[copy]], model.nodes[model.position[copy] + 1 :]
        needed = {*model.outputs, *(value for node in after for value in node.operands)}
        known = (*model.inputs, *(value for node in before for value in node.outputs))
        victims = [_named(build, value) for value in known if value in exposed and value in needed]
        remedy = "Pass that through it instead, as one more operand and result, and check again."
        if not victims and len(exposed.intersection(copy.outputs or copy.operands)) > 1:
            victims = ["one of its own tensors while it copies another"]
            remedy = "Another order of its operands may avoid that."
        if victims:
            node = build.source.nodes_of(operator)[0]
            yield (
                node,
                (
                    f"Vela gives every subgraph the same addresses in the arena, so {node} can overwrite "
                    f"{listing(victims, most=3)}. {remedy}"
                ),
            )


def _named(build: Build, value: Value) -> str:
    original = build.meaning.get(value)
    if maker := original and build.source.serialized.producer.get(original):
        return f"the result of {build.source.nodes_of(maker)[0]}"
    return f"the tensor {build.source.with_real_names(value.name)!r}"
