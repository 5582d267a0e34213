"""Other forms of one operator that give the same results. Which of them a target takes is for it to say."""

from collections.abc import Iterator
from contextlib import suppress

from offloadlab.base.errors import ModelError
from offloadlab.ir import Graph, Node
from offloadlab.passes.edits import Edit, is_plain
from offloadlab.passes.equivalents import pools, shapes, windows
from offloadlab.passes.equivalents.copies import copies_behind, unpacked
from offloadlab.passes.equivalents.tables import integer_forms

__all__ = ["copies_behind", "integer_forms", "other_forms"]

_FORMS = (
    windows.padded_apart,
    pools.in_stages,
    windows.with_smaller_strides,
    windows.undilated,
    windows.with_larger_kernel,
    windows.ungrouped,
    pools.in_pieces,
    shapes.on_four_axes,
    shapes.flattened,
    shapes.along_the_last_axis,
    shapes.sample_by_sample,
    shapes.as_signed,
)


def other_forms(graph: Graph, node: Node) -> Iterator[Edit]:
    yield from unpacked(node)
    for form in _FORMS if is_plain(node) else ():
        # A form that the operator's shapes or scales rule out is no form of it.
        with suppress(ModelError):
            yield from form(graph, node)
