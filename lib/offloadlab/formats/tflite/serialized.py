"""What the reader keeps of a file, so that the writer can copy whatever no pass has changed."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from offloadlab.formats.tflite.schema_values import text
from offloadlab.ir import Array, Graph, Value


@dataclass(eq=False)
class File:
    """A parsed TFLite file, kept as the `encoding` of the graph's origin. Only the reader changes it."""

    model: Any
    """The schema's ModelT."""
    data: bytes = field(repr=False)
    tensor_index: dict[Value, int] = field(default_factory=dict)
    """Where each value stands among the tensors of the main subgraph."""
    boundary: tuple[tuple[Value, ...], tuple[Value, ...]] = ((), ())
    """The inputs and outputs of the whole graph."""
    bound: set[int] = field(default_factory=set)
    """The input tensors whose shape or contents the caller chose. They have no dynamic axis any more."""
    is_resized: bool = False
    """Whether any of those has another size than in the file."""
    used_too_early: set[str] = field(default_factory=set)
    """The variables whose first frames go wrong, as they are used before CALL_ONCE initialises them."""
    whole: "File | None" = None
    """Set if this only shows one of its other subgraphs in the place of the main one."""
    number: int = 0
    """Which of the whole file's subgraphs that is."""

    @property
    def first_tensor(self) -> int:
        """How many tensors the whole file has before this subgraph's."""
        return sum(len(graph.tensors or ()) for graph in (self.whole or self).model.subgraphs[: self.number])

    def is_all_of(self, graph: Graph) -> bool:
        """Whether the graph is as it was read from this file, and no piece or rewrite of that."""
        operators = self.model.subgraphs[0].operators or ()
        return self.boundary == (graph.inputs, graph.outputs) and len(graph.nodes) == len(operators)

    def detached(self, operator: Any) -> Any:
        """A copy of an operator for another file. Options that lie after the flatbuffer move into it."""
        operator = copy.copy(operator)
        start, size = operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize
        if start > 1:
            operator.customOptions = np.frombuffer(self.data, np.uint8, size, start)
            operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0
        return operator

    def buffer(self, index: int) -> Array:
        """The bytes of a buffer. In a file above 2 GB they lie after the flatbuffer."""
        buffers = self.model.buffers or ()
        if not index and not buffers:
            return np.empty(0, np.uint8)
        entry = buffers[index]
        if entry.offset > 1:
            return np.frombuffer(self.data, np.uint8, entry.size, entry.offset)
        return np.empty(0, np.uint8) if entry.data is None else entry.data

    @property
    def metadata(self) -> dict[str, bytes]:
        return {text(entry.name): self.buffer(entry.buffer).tobytes() for entry in self.model.metadata or ()}


@dataclass(frozen=True, eq=False, slots=True)
class SerializedTensor:
    """A tensor that a Value cannot fully describe: state, scratch memory or packed data. Its `encoding`."""

    file: File
    tensor: Any
    """The schema's TensorT."""


@dataclass(frozen=True, eq=False, slots=True)
class SerializedOperator:
    """An operator as its file has it, with the node that was made of it. The `encoding` of a Source."""

    file: File
    operator: Any
    """The schema's OperatorT."""
    operands: tuple[Value | None, ...]
    """All of the operator's inputs, including those that became attributes."""
    input_positions: tuple[int, ...]
    """Where each of the node's inputs stands among them."""
    op: str
    attrs: Mapping[str, Any]
    results: tuple[Any, ...]
    """The types of the node's outputs."""
    updated: tuple[int, ...] = ()
    """Which operands are variable tensors that it writes to. The node's last outputs are their new values."""
