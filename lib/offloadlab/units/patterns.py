"""Patterns are small trees of operator names. Using one subtree twice demands the same value twice."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from offloadlab.base.errors import TargetError
from offloadlab.ir import Node, Value


@dataclass(frozen=True, eq=False)
class Operand:
    """A leaf: any value from outside the match that passes `where`."""

    where: Callable[[Value], bool] | None = None
    capture: str | None = None


@dataclass(frozen=True, eq=False)
class Op:
    names: tuple[str, ...]
    inputs: tuple[Op | Operand, ...] = ()
    """Patterns for the leading inputs; further inputs may be anything."""
    optional: bool = False
    """If this operator is absent, its first input's pattern stands in its place."""
    where: Callable[[Node], bool] | None = None
    capture: str | None = None

    @property
    def below(self) -> Op | None:
        return next((pattern for pattern in self.inputs if isinstance(pattern, Op)), None)

    @property
    def roots(self) -> frozenset[str]:
        """The operators at which a match can end."""
        return frozenset(self.names) | (self.below.roots if self.optional and self.below else frozenset())

    @property
    def mentioned(self) -> frozenset[str]:
        return frozenset(self.names).union(*(p.mentioned for p in self.inputs if isinstance(p, Op)))

    def __str__(self) -> str:
        step = " or ".join(self.names)
        step = f"[{step}]" if self.optional else step
        return f"{self.below} → {step}" if self.below else step


def op(
    names: str, *inputs: Op | Operand, where: Callable[[Node], bool] | None = None, capture: str | None = None
) -> Op:
    """`names` is an operator, or several joined by "|"; a final "?" makes it optional."""
    alternatives = tuple(name.strip() for name in names.removesuffix("?").split("|"))
    return Op(alternatives, inputs, names.endswith("?"), where, capture)


def operand(where: Callable[[Value], bool] | None = None, capture: str | None = None) -> Operand:
    return Operand(where, capture)


def chain(*steps: str | Op) -> Op:
    """Operators that feed one another in turn, such as `chain("pad?", "conv2d", "relu|relu6?")`."""
    tree: Op | None = None
    for step in steps:
        link = op(step) if isinstance(step, str) else step
        inputs = (tree, *link.inputs[1:]) if tree else link.inputs
        tree = Op(link.names, inputs, link.optional, link.where, link.capture)
    if tree is None:
        raise TargetError("A pattern needs at least one operator.")
    return tree
