"""A unit: nodes that are placed together, both as the file has them and in fused form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from offloadlab.base.docstrings import public
from offloadlab.ir import Node, Value
from offloadlab.ops import Trait, has
from offloadlab.units.fusion import fuse


@public
@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Unit:
    """Operators that are placed together: a single one, a pattern's match, or a QDQ group.

    A constraint gets one of these. It sees the fused form, in which a convolution carries its bias,
    activation and result type, whether or not the model has them as separate operators.

    Attributes:
        view: The main operator, in fused form.
        op: The main operator's type, as `ol.ops` names it.
        attrs: The main operator's attributes, such as "strides".
        data: Its first operand, before any outer pad.
        weights: Its second operand.
        bias: Its third operand, or None.
        result: The unit's first output.
        outer_pad: A separate pad operator in front of the main one, or None.
        nodes: The operators as the model has them, in execution order, without constant-folded ones.
    """

    nodes: tuple[Node, ...]
    fused: tuple[Node, ...]
    """The same computation in as few nodes as possible. Reads and gives the same non-constant values."""
    pattern: str = ""
    captures: Mapping[str, Value] = field(default_factory=dict)
    shared: tuple[Node, ...] = ()
    """The leading dequantize nodes of a QDQ group, which other units may list too."""
    inputs: tuple[Value, ...] = field(init=False)
    """The non-constant values that it reads from outside, each once."""
    outputs: tuple[Value, ...] = field(init=False)
    view: Node = field(init=False)

    def __post_init__(self) -> None:
        inner = [value for node in self.fused[:-1] for value in node.outputs]
        read = (value for node in self.fused for value in node.inputs if value is not None)
        outer = dict.fromkeys(value for value in read if not value.is_constant and value not in inner)
        object.__setattr__(self, "inputs", tuple(outer))
        object.__setattr__(self, "outputs", self.fused[-1].outputs)
        object.__setattr__(self, "view", self.fused[0] if len(self.fused) == 1 else _main(self.fused))

    @staticmethod
    def of(node: Node) -> Unit:
        return Unit((node,), (node,))

    @staticmethod
    def joining(parts: Sequence[Unit], pattern: str, captures: Mapping[str, Value]) -> Unit:
        if len(parts) == 1:
            return Unit(parts[0].nodes, parts[0].fused, pattern, captures, parts[0].shared)
        nodes = tuple(dict.fromkeys(node for part in parts for node in part.nodes))
        own = {node for part in parts for node in part.own}
        fused = fuse([node for part in parts for node in part.fused])
        return Unit(nodes, fused, pattern, captures, tuple(node for node in nodes if node not in own))

    @property
    def own(self) -> tuple[Node, ...]:
        """Its nodes, without the dequantizes that it shares with other units."""
        return tuple(node for node in self.nodes if node not in self.shared) if self.shared else self.nodes

    @property
    def outer_pad(self) -> Node | None:
        first = self.fused[0]
        return first if first.op == "pad" and first is not self.view else None

    @property
    def op(self) -> str:
        return self.view.op

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.view.attrs

    @property
    def data(self) -> Value:
        return (self.outer_pad or self.view).input(0)

    @property
    def weights(self) -> Value:
        return self.view.input(1)

    @property
    def bias(self) -> Value | None:
        return self.view.optional_input(2)

    @property
    def result(self) -> Value:
        return self.outputs[0]

    def __repr__(self) -> str:
        return f"<unit: {' → '.join(node.label for node in self.nodes)}>"


def _main(nodes: Sequence[Node]) -> Node:
    linear = (node for node in nodes if has(node, Trait.WEIGHTED))
    return next(linear, None) or next((node for node in nodes if node.op != "pad"), nodes[0])
