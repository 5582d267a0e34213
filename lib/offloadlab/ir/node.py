"""Values and nodes. Both are compared by identity: names need not be unique, or present."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from types import MappingProxyType
from typing import Any

from numpy.typing import NDArray

from offloadlab.base.cache import Caching
from offloadlab.base.docstrings import public
from offloadlab.base.errors import ModelError
from offloadlab.ir.types import Quant, TensorType

Array = NDArray[Any]

OPAQUE = "opaque"
"""An operator we do not know. Its `source` holds all that is needed to write it back."""
CALL = "call"
"""Runs the Graph in attribute `graph`. Attributes `name` and `target` say which region that is."""

_serials = itertools.count()


@public
@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A tensor in a graph: an input, a constant, or the result of an operator.

    `ol.input`, `ol.constant` and the functions of `ol.ops` make them, and `ol.graph` collects them.

    Attributes:
        name: Its name in the model, which need not be unique and may be empty.
        shape: Its static shape.
        dtype: NumPy's name for its element type, such as "int8".
        quant: Its scales and zero points, or None if it is not quantized.
        type: The shape, dtype and quantization together.
        is_constant: Whether it is known without running the model.
        data: A constant's contents, read-only; otherwise None.
    """

    type: TensorType
    name: str = ""
    data: Array | None = None
    missing: str | None = None
    """Why a constant has no contents, such as missing external data."""
    encoding: Any = None
    """What its file says about it beyond the above, for that format's writer."""
    made_by: Node | None = field(default=None, init=False)
    """The node that defines it, set once. `ol.graph` follows these links from the outputs.

    A view of a graph, such as a fused unit or a plan's calls, may compute the same value with another node.
    """
    serial: int = field(default_factory=_serials.__next__, init=False)
    """Rises with each value made, so that `ol.graph` can keep the order in which the user wrote things."""

    def __post_init__(self) -> None:
        if self.data is not None and self.data.flags.writeable:
            view = self.data.view()
            view.flags.writeable = False
            object.__setattr__(self, "data", view)

    def __getstate__(self) -> dict[str, Any]:
        """Pickles it for another process.

        Following `made_by` would recurse as deep as the graph, so the graph restores that link instead. A
        constant keeps it, because the nodes that rearranged weights at load belong to no graph. The serial
        is lowered, so that values made in the other process still come after this one.
        """
        producer = self.made_by if self.is_constant else None
        return {**vars(self), "made_by": producer, "serial": self.serial - 2**62}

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
    """How a node was serialized in its file."""

    format: str
    op: str
    """The file's name for the operator, such as "CONV_2D" or "QLinearConv"."""
    encoding: Any = field(default=None, repr=False)
    """Whatever that format's writer needs to write the operator back."""
    original: str = ""
    """In a file that `convert` made: the type and index of the operator that it came from."""


@public
@dataclass(frozen=True, eq=False, repr=False)
class Node(Caching):
    """One operator of a graph.

    Attributes:
        index: Its position in the user's file or built graph, which a rewrite keeps. None for a node that
            only partitioning adds, such as the call of a region.
        op: Its type as `ol.ops` names it, such as "conv2d"; "opaque" if offloadlab does not know it.
        label: Its type as the user's file names it, such as "CONV_2D"; `op` in a built graph.
        name: Its name in the file, which may be empty.
        attrs: Its attributes by name, such as "strides".
        inputs: The values that it reads. None stands for an optional operand that is left out.
        outputs: The values that it produces.
        is_folded: Whether its result depends only on constants and shapes, and so was computed at load.

    Methods:
        input: One of its inputs, which must be present.
    """

    op: str
    inputs: tuple[Value | None, ...]
    outputs: tuple[Value, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    index: int | None = None
    name: str = ""
    source: Source | None = None
    stands_for: tuple[int, ...] = ()
    """For a node that a pass made, the indices of the user's operators that it replaces or serves."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "attrs", MappingProxyType(dict(self.attrs)))

    def defining(self) -> Node:
        """This node, recorded as the one that defines its outputs. They must be new."""
        for value in self.outputs:
            assert value.made_by is None, f"{value!r} is already defined"
            object.__setattr__(value, "made_by", self)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return own_fields(self) | {"attrs": dict(self.attrs)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, attrs=MappingProxyType(state["attrs"]))

    @property
    def label(self) -> str:
        return self.source.op if self.source else self.op

    @property
    def original(self) -> str | None:
        return self.source.original or None if self.source else None

    @property
    def source_indices(self) -> tuple[int, ...]:
        """The operators of the user's file that it is, or stands for."""
        return self.stands_for or (() if self.index is None else (self.index,))

    @property
    def shown_name(self) -> str:
        """Its own name, or else that of its result."""
        return self.name or (self.output.name if self.outputs else "")

    @property
    def operands(self) -> tuple[Value, ...]:
        """The inputs that are present."""
        return tuple(value for value in self.inputs if value is not None)

    @property
    def varying(self) -> tuple[Value, ...]:
        """The operands that are no constants, each once. They are its inputs when it runs alone."""
        return tuple(dict.fromkeys(value for value in self.operands if not value.is_constant))

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def is_folded(self) -> bool:
        return bool(self.outputs) and all(value.is_constant for value in self.outputs)

    def input(self, position: int) -> Value:
        """One of the inputs. It is an error if that one is left out.

        Args:
            position: Which input, from 0.

        Returns:
            The value that the operator reads there.
        """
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
