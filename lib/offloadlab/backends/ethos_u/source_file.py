"""The file that Vela is given: the user's own, or the one that `ol.save` would write, under plain names.

Of several signatures it has only the graph's own, with the subgraphs that this runs.
Vela reports by tensor name and escapes none, and nothing else in its answer depends on names.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from offloadlab import reference
from offloadlab.backends.ethos_u.vela.compiler import FILLER
from offloadlab.base.errors import ModelError, TargetError
from offloadlab.formats import tflite
from offloadlab.formats.tflite import editing, subgraphs, variables
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.ir.control import all_nodes, with_subgraphs

PLAIN_NAME = re.compile(r"\b((?:s\d+)?t\d+)(?:_\w+)?\b")
"""With any suffix that Vela gave to a tensor derived from it."""


@dataclass(frozen=True, eq=False)
class SourceFile:
    graph: Graph
    written: tflite.Written
    """The file under its real names."""
    data: bytes
    """The same under plain names."""
    serialized: Graph
    """That file, read back. Its operators are the ones that Vela reports on."""
    with_other_signatures: bytes | None = None
    """`written` as it was, if it had any."""

    @staticmethod
    def of(graph: Graph) -> SourceFile:
        try:
            written = tflite.as_loaded(graph) or tflite.write(graph)
        except ModelError as error:
            raise TargetError(f"Vela compiles only TFLite models. {error}") from None
        data = editing.plainly_named(written.data)
        source = SourceFile(graph, written, data, tflite.read(data))
        model = source.file.model
        used = subgraphs.reachable(model)
        if set(subgraphs.signatures(model).values()).issubset(used):
            return source
        alone = replace(written, data=subgraphs.keeping(written.data, used))
        data = editing.plainly_named(alone.data)
        return SourceFile(graph, alone, data, tflite.read(data), written.data)

    @cached_property
    def parts(self) -> tuple[SourceFile, ...]:
        """This, then the same file for each subgraph of a loop or branch, in which that is the graph."""
        pairs = list(zip(with_subgraphs(self.graph), with_subgraphs(self.serialized), strict=False))[1:]
        return (self, *(self._for_body(*pair) for pair in pairs))

    def _for_body(self, body: Graph, copy: Graph) -> SourceFile:
        operators = [(node,) for _, node in sorted(body.by_index.items())]
        written = tflite.Written(self.written.data, body.origin.encoding.tensor_index, operators)
        return SourceFile(body, written, self.data, tflite.numbered_from_zero(copy))

    @property
    def has_unread_subgraphs(self) -> bool:
        return any(map(reference.has_body, (*all_nodes(self.graph), *all_nodes(self.serialized))))

    def part_in(self, model: Graph) -> Graph | None:
        """The same subgraph in a compiled model. None if Vela has dropped it as unused."""
        return next((g for g in with_subgraphs(model) if g.origin.encoding.number == self.file.number), None)

    @property
    def file(self) -> tflite.File:
        file: tflite.File = self.serialized.origin.encoding
        return file

    @cached_property
    def by_name(self) -> Mapping[str, Value]:
        serialized = self.serialized
        return {value.name: value for value in (*serialized.step.inputs, *serialized.producer)}

    @cached_property
    def originals(self) -> Mapping[str, Value]:
        """The graph's own values, by plain name."""
        # An update of state has no tensor of its own, and nor has a resource variable.
        updates = {}
        for operator in self.serialized.nodes:
            for place, value in enumerate(reversed(operator.outputs), 1):
                if value.name.endswith(variables.NEXT):
                    updates[value.name] = self.nodes_of(operator)[0].outputs[-place]
        stem = f"s{self.file.number}t" if self.file.number else "t"
        tensors = {f"{stem}{i}": x for x, i in self.written.tensors.items() if x not in updates.values()}
        hidden = (state for state in self.graph.hidden_state if state.before not in self.written.tensors)
        return tensors | updates | {state.name: state.before for state in hidden}

    def means(self, model: Graph, by_name: Mapping[str, Value]) -> dict[Value, Value]:
        """For the tensors of a compiled model that have those names, the file's.

        Vela gives the name of a variable tensor to each of the results that it writes there.
        """
        tensors = self.file.model.subgraphs[0].tensors
        state = {x for x, index in self.file.tensor_index.items() if tensors[index].isVariable}
        state -= self.serialized.producer.keys()
        results = (y for y in model.producer if by_name.get(y.name) not in state)
        return {value: by_name[value.name] for value in (*model.inputs, *results) if value.name in by_name}

    @cached_property
    def constant_outputs(self) -> Sequence[Value]:
        """The outputs that are stored in the file. Vela keeps them, but drops their contents."""
        parts = with_subgraphs(self.serialized)
        return [
            y
            for part in parts
            for y in dict.fromkeys(part.outputs)
            if y.is_constant and y not in part.producer
        ]

    def nodes_of(self, operator: Node) -> tuple[Node, ...]:
        """The graph's own nodes behind an operator of the file."""
        assert operator.index is not None
        return self.written.operators[operator.index]

    def in_graph(self, values: Mapping[Value, Array]) -> dict[Value, Array]:
        """Results of the file, by the graph's own values."""
        return {self.originals[v.name]: array for v, array in values.items() if v.name in self.originals}

    @cached_property
    def _real_names(self) -> Mapping[str, str]:
        return editing.real_names(self.written.data)

    def with_real_names(self, text: str) -> str:
        return PLAIN_NAME.sub(lambda match: self._real_names.get(match[1], match[0]) or "unnamed", text)

    @cached_property
    def filled(self) -> bytes:
        """`data` with names as long as the real ones, so that it compiles to the same size."""
        lengths = {plain: len(real.encode()) for plain, real in self._real_names.items()}
        return editing.renamed(self.data, lambda plain: plain.ljust(lengths[plain], FILLER))

    def fills(self, model: Graph) -> bool:
        """Whether the names in a compiled model were as long as the real ones, and those are as distinct."""
        real, tensors = self._real_names, editing.real_names(model.origin.encoding.data).values()
        stems = [match[1] for match in map(PLAIN_NAME.match, tensors) if match]
        return len(set(real.values())) == len(real) and all(len(real.get(x, "")) >= len(x) for x in stems)

    def hiding(self, hidden: Collection[editing.Place]) -> bytes:
        """The file in a form in which Vela leaves those operators to the host, and reads nothing of them."""
        return editing.with_placeholders(self.data, hidden) if hidden else self.data

    def read_output(self, compiled: bytes, has_placeholders: bool = False) -> Graph:
        """What Vela made of the file, with all that it was not shown or has dropped."""
        if has_placeholders:
            compiled = editing.without_placeholders(compiled, self.data)
        if self.constant_outputs:
            compiled = editing.with_constant_outputs(compiled, self.data)
        model = tflite.read(compiled, "its output")
        if not self.has_unread_subgraphs and (broken := list(filter(reference.has_body, all_nodes(model)))):
            raise ModelError(f"The subgraphs of its {broken[0].label} do not fit that operator any more.")
        return model
