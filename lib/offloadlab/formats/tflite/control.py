"""Reads the subgraphs of WHILE and IF."""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from offloadlab.base.errors import ModelError
from offloadlab.formats.tflite.inputs import dynamic_axes
from offloadlab.formats.tflite.schema_values import numbers, text
from offloadlab.formats.tflite.serialized import File
from offloadlab.formats.tflite.subgraphs import reachable
from offloadlab.ir import OPAQUE, Graph, TensorType, Value
from offloadlab.ir.control import Body, Control, Role
from offloadlab.ops.variables import is_variable_operator

_FIELDS: dict[str, dict[Role, str]] = {
    "WHILE": {"condition": "condSubgraphIndex", "body": "bodySubgraphIndex"},
    "IF": {"then": "thenSubgraphIndex", "else": "elseSubgraphIndex"},
}


class Bodies:
    """Reads each subgraph of a file once. `read` takes a file that has it first, and its first index."""

    def __init__(self, file: File, read: Callable[[File, int, "Bodies"], Graph]) -> None:
        self._file, self._read = file, read
        subgraphs, used = file.model.subgraphs, reachable(file.model)
        sizes = (len(subgraphs[number].operators or ()) for number in used)
        self._first_index = dict(zip(used, accumulate(sizes, initial=0), strict=False))
        names = Counter(text(subgraphs[number].name) for number in used)
        self._names = {
            number: name if name and names[name] == 1 else f"{name or 'subgraph'} {number}"
            for number in used
            for name in [text(subgraphs[number].name)]
        }
        self._graphs: dict[int, Graph | None] = {0: None}
        self._bodies: dict[tuple[int, tuple[int, ...]], Body] = {}

    def any_used(self, test: Callable[[Any], bool]) -> bool:
        """Whether it holds for the main subgraph, or for one that this may run."""
        return any(test(self._file.model.subgraphs[number]) for number in self._first_index)

    def control(
        self, name: str, options: Any, operands: Sequence[Value | None], results: Sequence[TensorType]
    ) -> Control | None:
        """None for any other operator, and for one that only LiteRT can run, together with its subgraphs."""
        if name not in _FIELDS or not operands or None in operands:
            return None
        given = [value.type for value in operands if value][name == "IF" :]
        captured = tuple(range(1, len(operands))) if name == "IF" else ()
        found = {}
        for role, field in _FIELDS[name].items():
            number = getattr(options, field, 0)
            graph = self._graph(number)
            expected = [TensorType((), "bool")] if role == "condition" else results
            if graph is None or not (_fit(graph.inputs, given) and _fit(graph.outputs, expected)):
                return None
            if name == "WHILE" and not _fit(graph.inputs, results):
                return None
            found[role] = self._bodies.setdefault(
                (number, captured), Body(self._names[number], graph, captured)
            )
        return Control("if" if name == "IF" else "while", found)

    def from_zero(self, number: int) -> Graph:
        """One that has been read, with its operators numbered as they are in the file."""
        return self._read(_with_first(self._file, number), 0, self)

    def _graph(self, number: int) -> Graph | None:
        if number in self._first_index and number not in self._graphs:
            # This is what a subgraph that calls itself finds.
            self._graphs[number] = None
            view = _with_first(self._file, number)
            try:
                graph = self._read(view, self._first_index[number], self)
            except ModelError:
                # Converters leave placeholders for the shapes that change from one iteration to the next.
                return None
            self._graphs[number] = graph if _is_plain(graph, view) else None
        return self._graphs.get(number)


def _with_first(file: File, number: int) -> File:
    """The subgraph takes the place of the first, which nothing calls, so the others keep their numbers."""
    model = copy.copy(file.model)
    model.subgraphs = [model.subgraphs[number], *model.subgraphs[1:]]
    model.signatureDefs = model.metadata = model.metadataBuffer = None
    return File(model, file.data, whole=file, number=number)


def _fit(values: Sequence[Value], types: Sequence[TensorType]) -> bool:
    return [(value.type.size, value.dtype) for value in values] == [(type.size, type.dtype) for type in types]


def _is_plain(graph: Graph, file: File) -> bool:
    """Whether its results follow from its inputs alone, in shapes that are known beforehand."""
    subgraph = file.model.subgraphs[0]

    def open_axes(indices: Any) -> int:
        return max((len(dynamic_axes(subgraph.tensors[t])) for t in numbers(indices) if t >= 0), default=0)

    if graph.state or any(map(is_variable_operator, graph.nodes)):
        return False
    in_order = (node for _, node in sorted(graph.by_index.items()))
    return all(
        node.outputs
        and all(value.dtype != "object" for value in (*node.operands, *node.outputs))
        and (node.op != OPAQUE or open_axes(operator.outputs) <= open_axes(operator.inputs))
        for node, operator in zip(in_order, subgraph.operators, strict=True)
    )
