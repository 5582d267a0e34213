"""Values and nodes. Both are compared by identity: names need not be unique, or present."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from types import MappingProxyType
from typing import Any

from numpy.typing import NDArray

from offloadlab.base.errors import ModelError
from offloadlab.ir.types import Quant, TensorType

Array = NDArray[Any]

OPAQUE = "opaque"
"""An operator we do not know. Its `source` holds all that is needed to write it back."""
CALL = "call"
"""Runs the Graph in attribute `graph`. Attributes `name` and `target` say which region that is."""

_serials = itertools.count()


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    type: TensorType
    name: str = ""
    data: Array | None = None
    """The contents of a constant, read-only."""
    missing: str | None = None
    """Why a constant has no contents, such as an absent side file."""
    made_by: Node | None = field(default=None, init=False)
    """The first node to give this value, by which a graph is collected from its outputs.

    Within a graph, ask `Graph.producer`: a pass may give the same value from another node.
    """
    serial: int = field(default_factory=_serials.__next__, init=False)

    def __post_init__(self) -> None:
        if self.data is not None and self.data.flags.writeable:
            view = self.data.view()
            view.flags.writeable = False
            object.__setattr__(self, "data", view)

    def __getstate__(self) -> dict[str, Any]:
        """For another process, in which it is older than every value made there.

        Following `made_by` would recurse as deep as the graph, which therefore restores it. A constant
        keeps it, because the steps that rearranged weights at load are in no graph.
        """
        maker = self.made_by if self.is_constant else None
        return {**vars(self), "made_by": maker, "serial": self.serial - 2**62}

    @property
    def shape(self) -> tuple[int, ...]:
        return self.type.shape

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def quant(self) -> Quant | None:
        return self.type.quant

    @property
    def is_constant(self) -> bool:
        return self.data is not None or self.missing is not None

    def __repr__(self) -> str:
        name = f" {self.name!r}" if self.name else ""
        return f"<{'constant' if self.is_constant else 'value'}{name}: {self.type}>"


@dataclass(frozen=True, eq=False, slots=True)
class Source:
    """How a node was spelled in its file."""

    format: str
    op: str
    """The file's name for the operator, such as "CONV_2D" or "QLinearConv"."""
    encoding: Any = field(default=None, repr=False)
    """Whatever that format's writer needs to write the operator back."""


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    op: str
    inputs: tuple[Value | None, ...]
    """None stands for an optional operand that is left out."""
    outputs: tuple[Value, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    index: int | None = None
    """The operator's position in the user's file or built graph; None for nodes that a pass added."""
    name: str = ""
    source: Source | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "attrs", MappingProxyType(dict(self.attrs)))
        for value in self.outputs:
            # A pass may give an older value, such as the user's input, which must remain a free input.
            if value.made_by is None and all(x.serial < value.serial for x in self.inputs if x):
                object.__setattr__(value, "made_by", self)

    def __getstate__(self) -> dict[str, Any]:
        return own_fields(self) | {"attrs": dict(self.attrs)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, attrs=MappingProxyType(state["attrs"]))

    @property
    def label(self) -> str:
        """The operator as the user knows it: their file's name for it, else the builder's."""
        return self.source.op if self.source else self.op

    @property
    def shown_name(self) -> str:
        """Its own name, or else that of its result."""
        return self.name or (self.output.name if self.outputs else "")

    @property
    def operands(self) -> tuple[Value, ...]:
        """The inputs that are present."""
        return tuple(value for value in self.inputs if value is not None)

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def is_folded(self) -> bool:
        """Whether the result is known without running: it depends only on constants and shapes."""
        return bool(self.outputs) and all(value.is_constant for value in self.outputs)

    def input(self, position: int) -> Value:
        """An input that must be present."""
        value = self.optional_input(position)
        if value is None:
            raise ModelError(f"Input {position} of {self} is missing.")
        return value

    def optional_input(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def __str__(self) -> str:
        return self.label if self.index is None else f"operator {self.index} ({self.label})"

    def __repr__(self) -> str:
        return f"<{self}>"


def missing_weights(values: Iterable[Value]) -> str | None:
    """Why one of these constants has no contents; None if all have."""
    return next((value.missing for value in values if value.missing), None)


def own_fields(owner: Any) -> dict[str, Any]:
    """Without what has been cached on it, such as kernels that are loaded in this process's workers."""
    return {entry.name: getattr(owner, entry.name) for entry in fields(owner)}
